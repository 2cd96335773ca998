"""Generated tables whose detail only many rows can show: error and model size against rows, beside LightGBM."""

import json
from contextlib import ExitStack
from functools import partial

import numpy as np
import pandas as pd

from cluster import Cluster
from common import DOCS, table, timed
from growth import growth_row
from kernmill.data.synthetic import checkerboard, waves
from kernmill.sklearn import KernelClassifier, KernelRegressor

SIZES, TEST_ROWS, TEST_SEED = (20_000, 200_000, 2_000_000), 200_000, 99


def _names(prefix, codes, count):
    return pd.Categorical.from_codes(codes, [f"{prefix}{code}" for code in range(count)])


def _smooth_part(random, rows, columns=6):
    X = random.normal(size=(rows, columns))
    return pd.DataFrame(X).add_prefix("x"), np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] / 2 + np.abs(X[:, 3])


def accounts(rows, seed, ids=20_000):
    """Each account has a level, and a slope on one number. The noise has a standard deviation of 1."""
    random, (levels, slopes) = np.random.default_rng([seed, 1]), np.random.default_rng(0).normal(0, 0.8, (2, ids))
    (frame, smooth), account = _smooth_part(random, rows), random.integers(ids, size=rows)
    y = smooth + levels[account] + slopes[account] * frame.x1.to_numpy() + random.normal(size=rows)
    return frame.assign(account=_names("a", account, ids)), y


def crossed(rows, seed, ids=100_000):
    """Four categories, each with a level for every value. The levels and the noise all have a deviation of 1."""
    random, levels = np.random.default_rng([seed, 1]), np.random.default_rng(0).normal(size=(4, ids))
    (frame, smooth), codes = _smooth_part(random, rows), random.integers(ids, size=(4, rows))
    y = smooth + np.take_along_axis(levels, codes, axis=1).sum(axis=0) + random.normal(size=rows)
    return frame.assign(**{name: _names(name, own, ids) for name, own in zip("abcd", codes, strict=True)}), y


def board(squares, rows, seed, flipped=0.03):
    X, y = checkerboard(rows, squares, 2, seed)
    return X, y ^ (np.random.default_rng([seed, 2]).random(rows) < flipped)


def smooth(rows, seed):
    """Waves in ten numbers, under noise of about their own size."""
    X, _, f = waves(rows, 10, seed)
    return X, f + np.random.default_rng([seed, 2]).normal(0, 3, rows)


GENERATORS = {  # each with the error that the noise alone gives
    "Accounts": (accounts, 1.0),
    "Four categories": (crossed, 1.0),
    "20 squares": (partial(board, 20), 0.03),
    "Smooth and noisy": (smooth, 3.0),
}


def _error(model, Z, truth):
    """The RMSE of numbers, or the share of wrong classes."""
    return (
        float(np.sqrt(np.mean((model.predict(Z) - truth) ** 2))) if truth.dtype == float else 1 - model.score(Z, truth)
    )


def _of_kernmill(X, y, Z, truth, scratch):
    """The test error, validation's, the stored model's megabytes, and the seconds."""
    is_number = y.dtype == float
    seconds, model = timed(lambda: (KernelRegressor if is_number else KernelClassifier)().fit(X, y))
    model.save(folder := scratch / f"large-{id(model)}-{seconds}")
    size, metrics = sum(path.stat().st_size for path in folder.rglob("*")), model.details_["validation"]
    return _error(model, Z, truth), metrics["rmse"] if is_number else 1 - metrics["accuracy"], size / 1e6, seconds


def _of_lightgbm(X, y, Z, truth):
    """It stops early on a tenth of the rows, or at 500 trees."""
    import lightgbm

    learner, cut = lightgbm.LGBMRegressor if y.dtype == float else lightgbm.LGBMClassifier, len(y) * 9 // 10
    model = learner(n_estimators=500, num_leaves=63, verbose=-1, random_state=0)
    stopping = {"eval_set": [(X[cut:], y[cut:])], "callbacks": [lightgbm.early_stopping(20, verbose=False)]}
    seconds = timed(lambda: model.fit(X[:cut], y[:cut], **stopping))[0]
    return _error(model, Z, truth), len(model.booster_.model_to_string()) / 1e6, seconds


def _plot(results):
    from matplotlib import pyplot

    figure, grid = pyplot.subplots(2, len(results), figsize=(10, 4.6), sharex=True, layout="constrained")
    for (name, lines), (errors, sizes) in zip(results.items(), grid.T, strict=True):
        figures = np.array(lines)
        for title, (error, size) in {"Kernmill": (0, 2), "LightGBM": (4, 5)}.items():
            errors.semilogx(SIZES, figures[:, error], "o-", label=title)
            sizes.loglog(SIZES, figures[:, size], "o-")
        errors.axhline(GENERATORS[name][1], color="grey", linestyle=":", label="The noise")
        errors.set_title(name, fontsize=10)
        sizes.set(xlabel="Training rows", ylim=(0.1, 300))
    grid[0, 0].set_ylabel("Test error")
    grid[1, 0].set_ylabel("Model, MB")
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(DOCS / "images/large-tables.png", dpi=90)


def _warm_up():
    KernelRegressor().fit(*accounts(6000, 0, 100))


def against_rows(data, scratch):
    _warm_up()
    lines, results = [], {}
    for name, (generator, _) in GENERATORS.items():
        for rows in SIZES:
            split = *generator(rows, 1), *generator(TEST_ROWS, TEST_SEED)
            ours, theirs = _of_kernmill(*split, scratch), _of_lightgbm(*split)
            results.setdefault(name, []).append(ours + theirs)
            errors = f"**{ours[0]:.4g}**", f"{ours[1]:.4g}", f"{theirs[0]:.4g}"
            costs = f"{ours[2]:.1f}; {theirs[1]:.1f}", f"{ours[3]:.0f}; {theirs[2]:.0f}"
            lines.append([name * (rows == SIZES[0]), f"{rows:,}", *errors, *costs])
            print(lines[-1], flush=True)
    _plot(results)
    return table(["Table", "Rows", "Error", "Validation's", "LightGBM's", "MB: ours; its", "Seconds: ours; its"], lines)


def boards(data, scratch, rows=300_000, seeds=5):
    """Each seed draws other rows, and is the fit's too. The test labels are not flipped."""
    lines = []
    for squares in (12, 20):
        test = board(squares, TEST_ROWS, TEST_SEED, flipped=0)
        found = [KernelClassifier(seed=seed).fit(*board(squares, rows, seed)).score(*test) for seed in range(seeds)]
        lines.append([squares, f"**{min(found):.1%}**", f"{max(found):.1%}"])
    return table([f"Squares a side, in {rows:,} rows", f"Accuracy: the worst of {seeds} seeds", "The best"], lines)


def ids_on_spark(data, scratch, sizes=(1_000_000, 10_000_000), ids=1_000_000):
    """On a standalone cluster, with 1 GB for the driver and for each of two executors."""
    reports = []

    def written(name, rows, seed):
        (folder := scratch / name).mkdir()
        for part, start in enumerate(range(0, rows, 500_000)):
            X, y = accounts(min(500_000, rows - start), 1000 * seed + part, ids)
            X.assign(account=X.account.astype(str), y=y).to_parquet(folder / f"{part:03}.parquet")
        return folder

    with ExitStack() as stack:
        cluster, test = Cluster(scratch, stack), written("ids-test", TEST_ROWS, TEST_SEED)
        for rows in sizes:
            options = "--label-col", "y", "--model", scratch / "m", "--test", test, "--report", scratch / "r.json"
            driver, worker = cluster.run("train", written(f"ids-{rows}", rows, 1), *options, executors=2)
            reports.append(json.loads((scratch / "r.json").read_text()) | {"driver": driver, "worker": worker})
            print(rows, reports[-1]["seconds"], driver, worker, flush=True)
    line = growth_row(f"Accounts, with {ids:,} ids", reports, ("read", "fit"), "rmse")
    return table(["1 → 10 million rows", "Time", "Ratio", "Driver's Python", "Largest worker", "RMSE"], [line])
