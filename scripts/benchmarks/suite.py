"""The suite of real tables beside LightGBM and CatBoost. Two fits run at a time, each on one thread."""

import json
import multiprocessing
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import gmean
from threadpoolctl import threadpool_limits

import kernmill.sklearn
from boosting import default_catboost, error_of, prepared, stopped_lightgbm
from common import DOCS, table
from large import NEEDS_DATA

PEERS = {"LightGBM": stopped_lightgbm, "CatBoost": default_catboost}
OURS = {"No options": {}, "`--effort quick`": {"effort": "quick"}, "`--effort thorough`": {"effort": "thorough"}}


@dataclass(frozen=True)
class Table:
    folder: Path
    label: str
    is_regression: bool
    time_col: str | None

    def read(self, part):
        frame = pd.read_csv(self.folder / f"{part}.csv.gz", keep_default_na=False, na_values=[""], low_memory=False)
        return frame.drop(columns=self.label), frame[self.label].to_numpy()


@dataclass(frozen=True)
class Result:
    error: float
    seconds: float  # of the processor, for the fit
    rows: int


def tables_in(data, suite="tables"):
    index = json.loads(Path(data, suite, "index.json").read_text())
    return {
        name: Table(Path(data, suite, name), own["label"], own["task"] == "regression", own.get("time"))
        for name, own in index.items()
    }


def estimator(own, **options):
    name = "KernelRegressor" if own.is_regression else "KernelClassifier"
    return getattr(kernmill.sklearn, name)(threads=1, **options)


def measured(own, program):
    """`program` is a peer's name, or Kernmill's options."""
    (X, y), (Z, truth) = own.read("train"), own.read("test")
    if isinstance(program, str):
        X, Z = prepared(X, Z)
    with threadpool_limits(1):
        started = time.process_time()
        if isinstance(program, str):
            model = PEERS[program](X, y, own.is_regression)
        else:
            model = estimator(own, **program).fit(X, y)
        seconds = time.process_time() - started
        predicted = model.predict(Z) if own.is_regression else model.predict_proba(Z)
    result = Result(error_of(predicted, truth, None if own.is_regression else model.classes_), seconds, len(y))
    print(own.folder.name, program, result, flush=True)
    return result


def warm_up():
    """So that no fit is charged for imports, or for loading compiled code."""
    warnings.simplefilter("ignore")
    X = pd.DataFrame({"number": np.arange(600.0), "word": list("abc") * 200})
    kernmill.sklearn.KernelClassifier(method="gp", centres=20, cell_size=100, threads=1).fit(X, np.arange(600) % 2)


def results_of(tables, programs):
    """By table, and then by the program's title. The largest tables start first."""
    by_size = sorted(tables, key=lambda name: -(tables[name].folder / "train.csv.gz").stat().st_size)
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn"), warm_up) as pool:
        running = {
            name: {title: pool.submit(measured, tables[name], program) for title, program in programs.items()}
            for name in by_size
        }
    results = {name: {title: job.result() for title, job in jobs.items()} for name, jobs in running.items()}
    return dict(sorted(results.items(), key=lambda pair: next(iter(pair[1].values())).rows))


def ratios(results, title, field):
    return np.array([getattr(own[title], field) / getattr(own["LightGBM"], field) for own in results.values()])


def as_table(results, titles):
    lines = []
    for name, own in results.items():
        best = min(result.error for result in own.values())
        cells = [
            f"**{result.error:.4g}**" if result.error == best else f"{result.error:.4g}" for result in own.values()
        ]
        seconds = [f"({result.seconds:.1f} s)" for result in own.values()]
        lines.append([name, f"{own['LightGBM'].rows:,}", *map(" ".join, zip(cells, seconds, strict=True))])
    lines += [
        ["Error over LightGBM's", "", *(f"**{gmean(ratios(results, title, 'error')):.3f}**" for title in titles)],
        ["On the worst table", "", *(f"{ratios(results, title, 'error').max():.2f}" for title in titles)],
        ["Time over LightGBM's", "", *(f"**{gmean(ratios(results, title, 'seconds')):.1f}×**" for title in titles)],
    ]
    return table(["Table", "Rows", *titles], lines)


def plot(results, titles, path):
    from matplotlib import pyplot

    figure, axes = pyplot.subplots(figsize=(7, 4.2), layout="constrained")
    for title in titles:
        seconds, errors = ratios(results, title, "seconds"), ratios(results, title, "error")
        name = title if title in PEERS else f"Kernmill, {title.strip('`').lower()}"
        mean = axes.scatter(gmean(seconds), gmean(errors), s=130, edgecolors="black", zorder=3, label=name)
        axes.scatter(seconds, errors, s=14, alpha=0.5, color=mean.get_facecolor())
    axes.axhline(1, color="grey", linewidth=0.5)
    axes.set(xscale="log", xlabel="Time to fit, over LightGBM's", ylabel="Error, over LightGBM's")
    axes.set_title("Each table, and the geometric mean of all; lower and further left is better", fontsize=10)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110)


def _suite(data, is_regression, image):
    if not data:
        return NEEDS_DATA
    tables = {
        name: own for name, own in tables_in(data).items() if own.is_regression == is_regression and not own.time_col
    }
    programs = OURS | {name: name for name in PEERS}
    results = results_of(tables, programs)
    plot(results, programs, DOCS / "images" / image)
    return as_table(results, programs)


def classes(data, scratch):
    return _suite(data, False, "suite-classes.png")


def numbers(data, scratch):
    return _suite(data, True, "suite-numbers.png")
