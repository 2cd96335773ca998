"""The SML paper's Tables I to VI and its sketch figure. Writes docs/sml-paper.md.

Usage: python scripts/benchmarks/sml_paper.py DATA_FOLDER [tables|sketches]...
"""

import sys
import warnings

import matplotlib.pyplot as plt
import numpy as np
from sklearn import metrics
from sklearn.preprocessing import MultiLabelBinarizer

from common import DOCS, data_file, load_split, machine, publish, table, timed
from kernmill.core.threads import use_threads
from kernmill.sklearn import SMLClassifier, read_libsvm
from kernmill.workflows.comparing import partial_order, total_order
from multilabel_peers import logistic_regression, ml_knn, rbf_svc

PAGE = DOCS / "sml-paper.md"
METRICS = ("hamming_loss", "one_error", "coverage", "ranking_loss", "average_precision")
TITLES = [name.replace("_", " ").capitalize() for name in METRICS]
YAHOO = {"arts": 26, "business": 30, "computers": 33, "education": 33, "entertainment": 21, "health": 32}
YAHOO |= {"recreation": 22, "reference": 33, "science": 40, "social": 39, "society": 27}


def measured(truth, scores, predicted):
    """By scikit-learn, for every method alike."""
    ranked = truth.any(axis=1) & ~truth.all(axis=1)
    Y, f = truth[ranked], scores[ranked]
    values = (
        metrics.hamming_loss(truth, predicted),
        np.mean(np.where(Y, f, -np.inf).max(axis=1) <= np.where(Y, -np.inf, f).max(axis=1)),
        metrics.coverage_error(Y, f) - 1,
        metrics.label_ranking_loss(Y, f),
        metrics.label_ranking_average_precision_score(Y, f),
    )
    return dict(zip(METRICS, values, strict=True))


def ours(method):
    def run(X, Y, Z):
        model = SMLClassifier(method=method).fit(X, Y)
        return model.decision_function(Z), model.predict(Z)

    return run


METHODS = {"`sml`": ours("sml"), "`sml-ridge`": ours("sml-ridge"), "ML-kNN": ml_knn}
METHODS |= {"Logistic regression": logistic_regression, "RBF SVC": rbf_svc}


def splits(folder, name):
    """Ten folds by row number modulo 10, or a Yahoo set's one standard split."""
    if name in YAHOO:
        X, y, Z, truth = load_split(folder, f"yahoo_{name}", multilabel=True)
        binariser = MultiLabelBinarizer(classes=range(YAHOO[name]))
        return [(X, binariser.fit_transform(y), Z, binariser.fit_transform(truth))]
    X, y = read_libsvm(data_file(folder, name, "all"), multilabel=True)
    X, Y, fold = X.toarray(), MultiLabelBinarizer().fit_transform(y), np.arange(len(y)) % 10
    return [(X[fold != k], Y[fold != k], X[fold == k], Y[fold == k]) for k in range(10)]


def tables(folder):
    for section, names in (("yeast", ["yeast"]), ("image", ["image"]), ("yahoo", YAHOO)):
        parts = [split for name in names for split in splits(folder, name)]
        results = {
            title: [measured(truth, *run(X, Y, Z)) for X, Y, Z, truth in parts] for title, run in METHODS.items()
        }
        order = partial_order(results, METRICS)
        scores, rows = total_order(list(results), order), []
        for title, folds in results.items():
            columns = np.array([list(fold.values()) for fold in folds]).T
            rows.append([title, *(f"{own.mean():.4f} ± {own.std(ddof=1):.3f}" for own in columns), scores[title]])
        beaten = [[a, *(", ".join(b for winner, b in order[name] if winner == a) for name in METRICS)] for a in results]
        text = table(["Method", *TITLES, "Total order"], rows) + "\n\n" + table(["Beats, in", *TITLES], beaten)
        if section == "yahoo":
            cells = ([" / ".join(f"{v:.3f}" for v in fold.values()) for fold in folds] for folds in results.values())
            text += "\n\n" + table(["Set: the five metrics in order", *results], zip(names, *cells, strict=True))
        publish(PAGE, section, text)


def sketch_trial(parts, **options):
    """Mean rows kept, seconds to score 20,000 rows, and average precision."""
    results = []
    for X, Y, Z, truth in parts:
        model = SMLClassifier(method="sml", threads=1, **options).fit(X, Y)
        precision = measured(truth, model.decision_function(Z), model.predict(Z))["average_precision"]
        many = Z[np.arange(20_000) % Z.shape[0]]
        seconds = timed(lambda model=model, many=many: model.decision_function(many))[0]
        results.append((model.details_["model_rows"], seconds, precision))
    return np.mean(results, axis=0)


def sketches(folder):
    figure, axes = plt.subplots(1, 4, figsize=(12, 3), layout="constrained")
    rows = []
    for name, plot in zip(("yeast", "image", "arts", "business"), axes, strict=True):
        parts, points = splits(folder, name), []
        size, full_seconds, full = sketch_trial(parts)
        for fraction in (0, 0.05, 0.1, 0.3):
            kept, seconds, centroid = sketch_trial(parts, sketch="centroid", sketch_fraction=fraction)
            uniform = sketch_trial(parts, sketch="uniform", sketch_fraction=kept / size)[2]
            points.append((kept / size, centroid, uniform))
            speed = f"{size / kept:.1f}×", f"{full_seconds / seconds:.1f}×"
            rows.append(
                [name, fraction, f"{kept:.0f}", *speed, *(f"{value:.3f}" for value in (full, centroid, uniform))]
            )
        shares, *curves = zip(*points, strict=True)
        for curve, label in zip(curves, ("centroid", "uniform"), strict=True):
            plot.plot(shares, curve, marker="o", label=label)
        plot.axhline(full, color="grey", linestyle=":", label="all rows")
        plot.set(title=name, xlabel="share of the rows kept")
    axes[0].set_ylabel("average precision")
    axes[0].legend()
    figure.savefig(DOCS / "images/sketches.png", dpi=90)
    header = ["Set", "Fraction", "Rows kept", "Fewer similarities", "Faster scoring", "All rows", "Centroid", "Uniform"]
    publish(PAGE, "sketches", f"{table(header, rows)}\n\n{machine()}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with use_threads(None):
        for part in sys.argv[2:] or ("tables", "sketches"):
            {"tables": tables, "sketches": sketches}[part](sys.argv[1])
