"""Fits that start from the model of the night before, beside fresh ones."""

from functools import partial

import numpy as np
from sklearn.preprocessing import MinMaxScaler

from common import best_time, table
from kernmill.sklearn import KernelSVC
from large import NEEDS_DATA, load_covtype
from later import error_on
from suite import estimator, tables_in, warm_up

NIGHTS, GROWTH = 30, 1.02


def _next_night(make, X, y, folder):
    """A fresh fit of all the rows, and one that starts from a model of all but the last 2%. Each with its seconds."""
    known = int(len(y) / GROWTH)
    make().fit(X[:known], y[:known]).save(folder)
    return [best_time(partial(make(**options).fit, X, y)) for options in ({}, {"start_from": folder})]


def starts(data, scratch):
    if not data:
        return NEEDS_DATA
    warm_up()
    lines = []

    def add(name, fits, figure_of):
        (fresh, _), (started, _) = fits
        figures = (figure_of(model) for _, model in fits)
        lines.append([name, f"{fresh:.3g} s", f"{started:.3g} s", f"**{started / fresh:.2f}×**", *figures])

    for name in ("telescope", "flights", "flights-later"):
        own = tables_in(data)[name]
        fits, test = _next_night(partial(estimator, own), *own.read("train"), scratch / name), own.read("test")
        add(f"{name}, 1 − AUC", fits, lambda model, test=test: f"{error_on(model, *test):.4f}")
    X, y, _, _ = load_covtype(data)
    order = np.random.default_rng(0).permutation(len(y))
    make = partial(KernelSVC, C=32, gamma=32, threads=1)
    fits = _next_night(make, MinMaxScaler().fit_transform(X)[order], y[order] == 2, scratch / "covtype")
    add("Exact SVM on covtype, dual objective", fits, lambda model: f"{model.details_['dual_objective']:,.0f}")
    return table(["2% more rows, on one thread", "Fresh", "`--start-from`", "Ratio", "Fresh", "`--start-from`"], lines)


def thirty(data, scratch):
    """The rows grow by 2% a night, so the kernel is that of 55% of them. Each figure is the mean of three seeds."""
    if not data:
        return NEEDS_DATA
    suite, later = tables_in(data), tables_in(data, "later")
    tables = {name: suite[name] for name in ("telescope", "protein", "diamond-price", "lectures")}
    lines = []
    for name, own in (tables | {name: later[name] for name in ("house-sales", "strikes")}).items():
        (X, y), test, folder, errors = own.read("train"), own.read("test"), scratch / name, []
        for seed in range(3):
            for left in range(NIGHTS, -1, -1):
                rows = round(len(y) / GROWTH**left)
                model = estimator(own, seed=seed, start_from=folder if left < NIGHTS else None)
                model.fit(X[:rows], y[:rows]).save(folder)
            errors.append([error_on(each, *test) for each in (estimator(own, seed=seed).fit(X, y), model)])
        fresh, started = np.mean(errors, axis=0)
        lines.append([name, f"{fresh:.4g}", f"{started:.4g}", f"**{started / fresh:.3f}×**"])
    return table(["Test error", "A fresh fit", "After thirty nights", "Ratio"], lines)
