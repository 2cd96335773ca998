"""Counts, amounts and quantiles, monotone columns, and reasons. Two fits run at a time, each on one thread."""

import itertools
import json
import math
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.stats import gmean
from sklearn.metrics import mean_pinball_loss, mean_tweedie_deviance
from threadpoolctl import threadpool_limits

from boosting import error_of, prepared, stopped_lightgbm
from common import table
from large import NEEDS_DATA
from suite import Table, estimator, tables_in, warm_up

SEEDS, QUANTILES = range(5), (0.1, 0.5, 0.9)
LOSSES = {1: "poisson", 1.5: "tweedie", 2: "gamma"}


@dataclass(frozen=True)
class Amounts(Table):
    power: float = 0
    exposure: str | None = None

    def exposures(self, X):
        return X[self.exposure].to_numpy() if self.exposure else np.ones(len(X))

    def deviance(self, predicted):
        Z, truth = self.read("test")
        exposures = self.exposures(Z)
        if predicted.min() <= 0:
            return math.inf
        return mean_tweedie_deviance(
            truth / exposures, predicted / exposures, sample_weight=exposures, power=self.power
        )

    def fitted(self, **options):
        with threadpool_limits(1):
            return estimator(self, exposure_col=self.exposure, **options).fit(*self.read("train"))

    def by_lightgbm(self, **settings):
        """It is given the rates, weighted by their exposures."""
        (X, y), (Z, _) = self.read("train"), self.read("test")
        weights, features = self.exposures(X), [name for name in X if name != self.exposure]
        rows, others = prepared(X[features], Z[features])
        model = stopped_lightgbm(rows, y / weights, True, weights=weights, leaves=(4, 31), **settings)
        return model.predict(others) * self.exposures(Z)


def amounts_in(data):
    index = json.loads(Path(data, "amounts", "index.json").read_text())
    return {
        name: Amounts(**vars(own), power=index[name]["power"], exposure=index[name]["exposure"])
        for name, own in tables_in(data, "amounts").items()
    }


def all_numbers(data):
    suite = {name: own for name, own in tables_in(data).items() if own.is_regression and not own.time_col}
    return amounts_in(data) | {name: Amounts(**vars(own)) for name, own in suite.items()}


def results(function, tables, *others):
    """tables × each of the other arguments × what the function gives."""
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn"), warm_up) as pool:
        jobs = [pool.submit(function, *arguments) for arguments in itertools.product(tables.values(), *others)]
    found = np.array([job.result() for job in jobs])
    return found.reshape(len(tables), *map(len, others), *found.shape[1:])


def peer_deviance(own):
    return own.deviance(own.by_lightgbm(objective=LOSSES[own.power]))


def our_deviance(own, is_stated, seed):
    """Also the predicted total of the training rows over the true one, and the seconds of the fit."""
    (X, y), started = own.read("train"), time.process_time()
    model = own.fitted(loss=LOSSES[own.power] if is_stated else None, seed=seed)
    seconds = time.process_time() - started
    return own.deviance(model.predict(own.read("test")[0])), model.predict(X).sum() / y.sum(), seconds


def deviances(data, scratch):
    if not data:
        return NEEDS_DATA
    tables = amounts_in(data)
    peers, found = results(peer_deviance, tables), results(our_deviance, tables, (True, False), SEEDS)
    ratios = found[..., 0].mean(axis=2) / peers[:, None]
    lines = [
        [
            name,
            LOSSES[own.power],
            f"{peer:.4g}",
            *(f"{x:.3f}" for x in ratio),
            f"{np.abs(its[..., 1] - 1).max():.2%}",
            f"{its[0, :, 2].mean():.1f} s",
        ]
        for (name, own), peer, ratio, its in zip(tables.items(), peers, ratios, found, strict=True)
    ]
    lines.append(["**Mean**", "", "", *(f"**{x:.3f}**" for x in gmean(ratios)), "", ""])
    titles = ["Loss", "LightGBM's deviance", "Over that, loss stated", "No loss stated", "Total is off by", "Fit"]
    return table(["Table", *titles], lines)


def peer_pinball(own, quantile):
    return mean_pinball_loss(own.read("test")[1], own.by_lightgbm(objective="quantile", alpha=quantile), alpha=quantile)


def our_pinball(own, quantile, seed):
    Z, truth = own.read("test")
    return mean_pinball_loss(truth, own.fitted(quantile=quantile, seed=seed).predict(Z), alpha=quantile)


def coverage(own, seed):
    Z, truth = own.read("test")
    lower, upper = own.fitted(seed=seed).predict_interval(Z, 0.9).T
    return np.mean((lower <= truth) & (truth <= upper))


def quantiles(data, scratch):
    if not data:
        return NEEDS_DATA
    tables = all_numbers(data)
    ratios = results(our_pinball, tables, QUANTILES, SEEDS) / results(peer_pinball, tables, QUANTILES)[..., None]
    held = results(coverage, tables, SEEDS)

    def span(values, form):
        return f"{form.format(values.min())} to {form.format(values.max())}"

    lines = [
        [name, *(f"{x:.3f}" for x in own.mean(axis=1)), span(shares, "{:.1%}")]
        for name, own, shares in zip(tables, ratios, held, strict=True)
    ]
    lines.append(
        ["**Mean, by seed**", *(span(own, "{:.3f}") for own in gmean(ratios)), span(held.mean(axis=0), "{:.1%}")]
    )
    titles = [f"Pinball loss over LightGBM's at {QUANTILES[0]}", *(f"At {level}" for level in QUANTILES[1:])]
    return table(["Table", *titles, "In the default's 90% interval"], lines)


MONOTONE = {  # what a reviewer would ask for, before any fit, by the first words of the columns' names
    "ames": {"Gr_Liv_Area": "up", "Lot_Area": "up", "Year_Built": "up"},
    "diamond-price": {"carat": "up"},
    "concrete": {"Cement": "up", "Age": "up", "Water": "down"},
    "doctor-visits": {"chronic": "up", "hospital": "up"},
    "motorcycle-claims": {"fordald": "down"},
}


def errors_with(own, is_constrained):
    """Kernmill's and LightGBM's."""
    stated, (Z, truth) = MONOTONE[own.folder.name] if is_constrained else {}, own.read("test")
    ways = {name: stated[name.split()[0]] for name in Z if name.split()[0] in stated}
    assert len(ways) == len(stated)
    signs = [{"up": 1, "down": -1}.get(ways.get(name), 0) for name in Z if name != own.exposure]
    ours = own.fitted(monotone=ways, loss=LOSSES.get(own.power)).predict(Z)
    theirs = own.by_lightgbm(objective=LOSSES.get(own.power, "regression"), monotone_constraints=signs)
    return [own.deviance(each) if own.power else error_of(each, truth, None) for each in (ours, theirs)]


def monotone(data, scratch):
    if not data:
        return NEEDS_DATA
    tables = {name: all_numbers(data)[name] for name in MONOTONE}
    free, constrained = results(errors_with, tables, (False, True)).transpose(1, 0, 2)
    ratios = np.column_stack([constrained / free, constrained[:, 0] / constrained[:, 1]])
    lines = [[name, len(MONOTONE[name]), *(f"{x:.3f}" for x in own)] for name, own in zip(tables, ratios, strict=True)]
    lines.append(["**Mean**", "", *(f"**{x:.3f}**" for x in gmean(ratios))])
    titles = [
        "Kernmill's error, over its own without",
        "LightGBM's, over its own without",
        "Kernmill's over LightGBM's",
    ]
    return table(["Table", "Monotone columns", *titles], lines)


def exact_shapley(result_of, rows, background):
    """rows × columns, from every subset of the columns."""
    names, values = list(rows), np.zeros(rows.shape)
    others = background.iloc[np.tile(np.arange(len(background)), len(rows))].reset_index(drop=True)
    own = rows.iloc[np.repeat(np.arange(len(rows)), len(background))].reset_index(drop=True)
    for mask in itertools.product((False, True), repeat=len(names)):
        mixed = others.assign(**{name: own[name] for name in itertools.compress(names, mask)})
        worth, size = result_of(mixed).reshape(len(rows), -1).mean(axis=1), sum(mask)
        for place, is_in in enumerate(mask):
            values[:, place] += worth * (1 if is_in else -1) / len(names) / math.comb(len(names) - 1, size - is_in)
    return values


def reasons(data, scratch):
    if not data:
        return NEEDS_DATA
    lines, tables = [], tables_in(data) | amounts_in(data)
    for name in ("gifts", "concrete", "telescope", "diamond-price"):
        (X, y), (Z, _) = tables[name].read("train"), tables[name].read("test")
        X, Z = X.iloc[:, :6], Z.iloc[:, :6]
        model = estimator(tables[name]).fit(X, y)

        def result_of(frame, model=model):
            return model.predict_proba(frame)[:, 1] if hasattr(model, "classes_") else model.predict(frame)

        found = model.explain(Z[:50], top_k=6)["reasons"]
        effects = np.array(
            [[sum(own["effect"] for own in row if own["column"] == column) for column in X] for row in found]
        )
        drawn = X.sample(1000, replace=True, random_state=0)
        independent = drawn.assign(
            **{
                column: X[column].sample(1000, replace=True, random_state=place).to_numpy()
                for place, column in enumerate(X)
            }
        )
        exact = (exact_shapley(result_of, Z[:50], background) for background in (independent, drawn))
        lines.append([name, *(f"{np.linalg.norm(effects - own) / np.linalg.norm(own):.0%}" for own in exact)])
    return table(
        ["The first six columns of", "Distance from exact values, independent columns", "Whole training rows"], lines
    )
