"""Rows that come after those of training, and fits that are given a number of seconds."""

import warnings

import numpy as np
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.metrics import log_loss, roc_auc_score
from threadpoolctl import threadpool_limits

from boosting import error_of, prepared
from common import table, timed
from kernmill.data.synthetic import waves
from kernmill.sklearn import KernelClassifier, KernelRegressor
from large import NEEDS_DATA
from suite import tables_in, warm_up

SEEDS = range(8)


def later_rows(data, scratch):
    if not data:
        return NEEDS_DATA
    own = tables_in(data)["flights-later"]
    (X, y), (Z, truth) = own.read("train"), own.read("test")
    y, truth, lines = y == "late", truth == "late", []
    programs = {
        "Kernmill, `--time-col`": (KernelClassifier(time_col=own.time_col, threads=1), X, Z),
        "Kernmill, no options": (KernelClassifier(threads=1), X, Z),
        "LightGBM, defaults": (LGBMClassifier(n_jobs=1, verbose=-1), *prepared(X, Z)),
    }
    warm_up()
    for name, (model, rows, later) in programs.items():
        with threadpool_limits(1):
            seconds = timed(lambda model=model, rows=rows: model.fit(rows, y))[0]
        chances = model.predict_proba(later)[:, 1]
        validation = f"{model.details_['validation']['auc']:.3f}" if hasattr(model, "details_") else ""
        figures = (
            f"{value:.3f}" for value in (roc_auc_score(truth, chances), log_loss(truth, chances), chances.mean())
        )
        lines.append([name, validation, *figures, f"{seconds:.0f} s"])
    title = f"{truth.mean():.3f} of the test rows are late"
    return table([title, "Validation AUC", "Test AUC", "Log loss", "Mean probability", "Fit"], lines)


def error_on(model, Z, truth):
    classes = getattr(model, "classes_", None)
    return error_of(model.predict(Z) if classes is None else model.predict_proba(Z), truth, classes)


def seeds(data, scratch):
    """Validation on later rows cannot show how much a forecast depends on the seed."""
    if not data:
        return NEEDS_DATA
    cases = [
        ("flights-later", "1 − AUC", KernelClassifier, LGBMClassifier),
        ("bikes-later", "RMSE", KernelRegressor, LGBMRegressor),
    ]
    lines = []
    for name, metric, estimator, peer in cases:
        own = tables_in(data)[name]
        (X, y), (Z, truth) = own.read("train"), own.read("test")
        models = (estimator(time_col=own.time_col, random_state=seed).fit(X, y) for seed in SEEDS)
        errors = np.array([error_on(model, Z, truth) for model in models])
        rows, later = prepared(X, Z)
        peer_error = error_on(peer(verbose=-1).fit(rows, y), later, truth)
        figures = f"**{errors.mean():.3g}**", f"{errors.min():.3g} to {errors.max():.3g}", f"{peer_error:.3g}"
        lines.append([f"{name}, {metric}", *figures, f"{np.sum(errors < peer_error)} of {len(SEEDS)}"])
    return table(["Test error with `--time-col`", "Mean", "Range", "LightGBM, defaults", "Seeds that beat it"], lines)


def seconds(data, scratch):
    if not data:
        return NEEDS_DATA
    flights, lines = tables_in(data)["flights"], []
    sets = {
        "flights": (*flights.read("train"), *flights.read("test")),
        "The noisy rows": (*waves(500_000)[:2], *waves(100_000, seed=1)[:2]),
    }
    warm_up()
    for name, (X, y, Z, truth) in sets.items():
        cells = []
        for effort in (10, 20, "normal"):
            model = KernelClassifier(effort=effort)
            with warnings.catch_warnings(action="ignore"):
                spent = timed(lambda model=model, X=X, y=y: model.fit(X, y))[0]
                cells.append(f"{spent:.1f} s, {100 * np.mean(model.predict(Z) == truth):.2f}")
        lines.append([name, *cells])
    return table(["Fit, accuracy", "`--effort 10`", "`--effort 20`", "`normal`"], lines)
