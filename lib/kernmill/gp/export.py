"""One SVM that imitates a `gp`, for a format that holds no other kernel."""

from __future__ import annotations

from collections.abc import Callable
from itertools import product

import numpy as np

from kernmill.core.errors import InputError, warn
from kernmill.core.hashing import uniform
from kernmill.data.matrix import Matrix, to_dense
from kernmill.data.predictions import Predictions
from kernmill.data.scaling import Scaling
from kernmill.gp.model import GpModel
from kernmill.kernels.rbf import Rbf
from kernmill.svm.examples import Examples
from kernmill.svm.model import SvmModel
from kernmill.svm.pool import Pool
from kernmill.svm.voting import choose_classes

_MOST_ROWS, _TRIAL_ROWS = 20_000, 3000
_GAMMAS, _COSTS, _TOL = (0.25, 1.0, 4.0), (3.0, 100.0), 0.01


def imitating_svm(
    model: GpModel, complete: Callable[[Matrix, Predictions], Predictions] = lambda X, own: own
) -> SvmModel:
    """Fitted on the driver to the model's labels for the rows that it keeps. A fifth of them check it.

    `complete` is for a model of which this one is only a member.
    """
    if not model.target.one_label_a_row:
        raise InputError("LIBSVM's format holds one label a row, and this model predicts label sets.")
    share = _MOST_ROWS / model.details["model_rows"]
    drawn = model.stored_rows().shards.map(lambda shard: to_dense(shard.X)[uniform(shard.keys, 0, "export") < share])
    Z = np.unique(np.concatenate(drawn.collect()), axis=0)
    Z = Z[np.random.default_rng(0).permutation(len(Z))]
    sums = [
        term.values(Z) if term is not model.cells else model.cells.values_in_tasks(Z) for term in model.terms.values()
    ]
    features = model.coordinates.features
    X = model.coordinates.features_of(Z, int(features.max(initial=0)) + 1)
    predictions = complete(X, model.link(np.sum(sums, axis=0)))
    classes = model.target.decided(predictions, model.decision, has_probabilities=True).chosen
    kernel = model.centres.kernel
    relevances = np.sqrt(kernel.rough + kernel.smooth + kernel.alone / kernel.diagonal)[: len(features)]
    factors = relevances / np.linalg.norm(relevances) / X[:, features].std(axis=0).clip(min=1e-12)
    scaling = Scaling("learned", features, factors)
    rows = Examples(np.arange(len(X)), scaling.apply(X), classes.astype(np.int32), len(model.vocabulary))
    is_checked = np.arange(len(X)) % 5 == 4 if len(X) >= 5 else np.ones(len(X), bool)
    fitted = np.flatnonzero(~is_checked) if len(X) >= 5 else np.arange(len(X))

    def svm_of(places: np.ndarray, gamma: float, cost: float) -> SvmModel:
        pool = Pool(Rbf(gamma), rows.take(places), cost, _TOL)
        pool.solve(_TOL)
        return SvmModel(model.vocabulary, scaling, pool.rule(), None, model.params, {"imitates_labels": True})

    def agreement(svm: SvmModel, places: np.ndarray) -> float:
        return float(np.mean(choose_classes(svm.rule.pairs, svm.rule.decisions(rows.X[places])) == classes[places]))

    tried, measured = np.array_split(fitted[: 2 * _TRIAL_ROWS], 2)
    setting = max(product(_GAMMAS, _COSTS), key=lambda own: agreement(svm_of(tried, *own), measured))
    svm = svm_of(fitted, *setting)
    agreed = agreement(svm, np.flatnonzero(is_checked))
    warn(
        "the export is one SVM fitted to rows that the model keeps, and not the same model. "
        f"It agrees with the model on {agreed:.1%} of {is_checked.sum():,} other rows."
    )
    return svm
