"""The peers of the SML paper's tables. Each maps (X, Y, Z) to label scores and a predicted 0/1 matrix."""

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import label_ranking_average_precision_score
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC


def ml_knn(X, Y, Z, neighbours=10):
    """Zhang and Zhou (2007), with their 10 neighbours and smoothing of 1."""
    index = NearestNeighbors(n_neighbors=neighbours).fit(X)
    own, found = (Y[index.kneighbors(rows, return_distance=False)].sum(axis=1) for rows in (None, Z))
    joint = np.empty((2, *found.shape))
    for label, present in np.ndindex(Y.shape[1], 2):
        rows = Y[:, label] == present
        counts = 1 + np.bincount(own[rows, label], minlength=neighbours + 1)
        joint[present, :, label] = (1 + rows.sum()) / (2 + len(Y)) * (counts / counts.sum())[found[:, label]]
    scores = joint[1] / joint.sum(axis=0)
    return scores, scores > 0.5


def _one_vs_rest(estimator, X, Y, Z):
    never = np.full(Z.shape[0], -1e3)
    return np.stack([estimator.fit(X, y).decision_function(Z) if y.any() else never for y in Y.T], axis=1)


def _tuned(score, settings, Y):
    """The setting of best average precision on every fourth training row, refitted on all of them."""
    rows, held = np.arange(len(Y)), np.arange(len(Y)) % 4 == 0
    best = max(
        settings, key=lambda own: label_ranking_average_precision_score(Y[held], score(own, rows[~held], rows[held]))
    )
    scores = score(best, rows, slice(len(Y), None))
    return scores, scores > 0


def _stacked(X, Z):
    """Dense features are standardised on the training rows."""
    return (
        sparse.vstack([X, Z], format="csr")
        if sparse.issparse(X)
        else StandardScaler().fit(X).transform(np.vstack([X, Z]))
    )


def logistic_regression(X, Y, Z):
    both = _stacked(X, Z)

    def score(C, fitted, scored):
        return _one_vs_rest(
            LogisticRegression(C=C, solver="newton-cg", tol=1e-3), both[fitted], Y[fitted], both[scored]
        )

    return _tuned(score, (1, 3, 10) if sparse.issparse(X) else (0.003, 0.03, 0.3), Y)


def rbf_svc(X, Y, Z):
    both = _stacked(X, Z)
    distances = euclidean_distances(both, both[: len(Y)], squared=True)
    distances /= distances[: len(Y)].mean()

    def score(setting, fitted, scored):
        gram = np.exp(-setting[1] * distances[:, fitted])
        return _one_vs_rest(SVC(C=setting[0], kernel="precomputed"), gram[fitted], Y[fitted], gram[scored])

    return _tuned(score, [(1, 2), (3, 2), (1, 4), (3, 4)], Y)
