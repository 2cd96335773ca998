"""Rows that come after those of training, and fits that are given a number of seconds."""

import multiprocessing
import time
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from lightgbm import LGBMClassifier, LGBMRegressor
from scipy.stats import gmean
from sklearn.metrics import log_loss, roc_auc_score
from threadpoolctl import threadpool_limits

from boosting import error_of, prepared, stopped_lightgbm
from common import table, timed
from kernmill.data.synthetic import waves
from kernmill.sklearn import KernelClassifier, KernelRegressor
from large import NEEDS_DATA
from suite import estimator, tables_in, warm_up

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
    for name, metric, ours, peer in cases:
        own = tables_in(data)[name]
        (X, y), (Z, truth) = own.read("train"), own.read("test")
        models = (ours(time_col=own.time_col, random_state=seed).fit(X, y) for seed in SEEDS)
        errors = np.array([error_on(model, Z, truth) for model in models])
        rows, later = prepared(X, Z)
        peer_error = error_on(peer(verbose=-1).fit(rows, y), later, truth)
        figures = f"**{errors.mean():.3g}**", f"{errors.min():.3g} to {errors.max():.3g}", f"{peer_error:.3g}"
        lines.append([f"{name}, {metric}", *figures, f"{np.sum(errors < peer_error)} of {len(SEEDS)}"])
    return table(["Test error with `--time-col`", "Mean", "Range", "LightGBM, defaults", "Seeds that beat it"], lines)


def forecasts_of(own, seed):
    """Kernmill's errors in order and shuffled, its coverages likewise, and the time of the first over the second."""
    (X, y), (Z, truth) = own.read("train"), own.read("test")
    shuffled, errors, coverages, times = np.random.default_rng(seed).permutation(len(y)), [], [], []
    for rows in (np.arange(len(y)), shuffled):
        started = time.process_time()
        model = estimator(own, random_state=seed).fit(X.iloc[rows], y[rows])
        times.append(time.process_time() - started)
        errors.append(error_on(model, Z, truth))
        lower, upper = model.predict_interval(Z, 0.9).T if own.is_regression else (None, None)
        coverages.append(np.mean((lower <= truth) & (truth <= upper)) if own.is_regression else np.nan)
    return *errors, *coverages, times[0] / times[1]


def better_lightgbm(own):
    (X, y), (Z, truth) = own.read("train"), own.read("test")
    rows, later = prepared(X, Z)
    default = (LGBMRegressor if own.is_regression else LGBMClassifier)(n_jobs=1, verbose=-1).fit(rows, y)
    return min(error_on(model, later, truth) for model in (default, stopped_lightgbm(rows, y, own.is_regression)))


def suite(data, scratch):
    """Tables that are split by time, with no option. Two fits run at a time, each on one thread."""
    if not data:
        return NEEDS_DATA
    tables = tables_in(data, "later")
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn"), warm_up) as pool:
        peers = list(pool.map(better_lightgbm, tables.values()))
        running = [[pool.submit(forecasts_of, own, seed) for seed in range(3)] for own in tables.values()]
    found = np.array([[job.result() for job in jobs] for jobs in running]).mean(axis=1)
    found[:, :2] /= np.array(peers)[:, None]
    means = [*gmean(found[:, :2]), *np.nanmean(found[:, 2:4], axis=0), gmean(found[:, 4])]
    worst = [*found[:, :2].max(axis=0), *np.nanmin(found[:, 2:4], axis=0), found[:, 4].max()]

    def line(name, peer, figures):
        forms = "{:.2f}", "{:.2f}", "{:.0%}", "{:.0%}", "{:.1f}×"
        return [name, peer, *("" if np.isnan(x) else form.format(x) for form, x in zip(forms, figures, strict=True))]

    lines = [line(name, f"{peer:.4g}", own) for name, peer, own in zip(tables, peers, found, strict=True)]
    titles = [
        "Table",
        "LightGBM's error",
        "Error over that",
        "Shuffled",
        "In the 90% interval",
        "Shuffled",
        "Time over the shuffled file's",
    ]
    return table(titles, [*lines, line("**Mean**", "", means), line("Worst", "", worst)])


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
