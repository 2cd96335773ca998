"""The learned kernel on labels that are nearly a function of the columns, and its inner loop. All on one thread."""

import cProfile
import pstats

import numpy as np
from threadpoolctl import threadpool_limits

from boosting import stopped_lightgbm
from common import best_time, load_split, table, timed
from kernmill.core.threads import use_threads
from kernmill.data.synthetic import waves
from kernmill.kernels.learned import LearnedKernel
from kernmill.kernels.operator import KernelExpansion
from kernmill.kernels.radial import Rbf
from kernmill.sklearn import KernelClassifier
from large import load_covtype

STAGES = {
    "Learning the kernels": "learn revised_kernel",
    "The exact or global fit": "exact_stage nystroem_stage",
    "Cells": "cells_stage",
}


def rules(rows, classes, depth=6, columns=10):
    """Uniform rows, labelled by a random tree."""
    random = np.random.default_rng(classes)
    X, node = random.random((rows, columns)), np.ones(rows, int)
    tested, limits = random.integers(columns, size=2**depth), random.uniform(0.25, 0.75, 2**depth)
    for _ in range(depth):
        node = 2 * node + (X[np.arange(rows), tested[node]] > limits[node])
    return X, random.integers(classes, size=2 ** (depth + 1))[node]


def sure_sets(data):
    for classes in (2, 5):
        X, y = rules(40_000, classes)
        yield f"Rules, {classes} classes", X[:20_000], y[:20_000], X[20_000:], y[20_000:]
    if data:
        X, y, Z, truth = load_split(data, "letter")
        yield "letter", X.toarray(), y, Z.toarray(), truth
        X, y, Z, truth = load_covtype(data)
        some = np.random.default_rng(0).permutation(len(y))[:50_000]
        yield "covtype, 7 classes, 50,000 rows", X[some], y[some], Z, truth


def sure_labels(data, scratch):
    lines = []
    with threadpool_limits(1):
        KernelClassifier(method="gp", centres=20, threads=1).fit(*rules(600, 2))  # compile
        for title, X, y, Z, truth in sure_sets(data):
            ours = timed(lambda X=X, y=y: KernelClassifier(method="gp", threads=1).fit(X, y))
            theirs = timed(lambda X=X, y=y: stopped_lightgbm(X, y, False))
            errors = [np.mean(model.predict(Z) != truth) for _, model in (ours, theirs)]
            cells = [f"{errors[0]:.2%} ({ours[0]:.0f} s)", f"{errors[1]:.2%} ({theirs[0]:.0f} s)"]
            lines.append([title, *cells, f"**{errors[0] / errors[1]:.2f}**"])
    return table(["Data", "`gp`", "LightGBM", "Ratio of errors"], lines)


def in_numpy(kernel, X, coefficients, Z):
    exponents = np.zeros((len(Z), len(X)), np.float32)
    for column, (rough, smooth) in enumerate(
        zip(kernel.linear_weights.tolist(), kernel.squared_weights.tolist(), strict=True)
    ):
        distances = np.abs(Z[:, column, None] - X[:, column]).clip(max=1)
        exponents -= distances * (rough + smooth * distances)
    return np.exp(exponents) @ coefficients


def loop_line(width):
    random = np.random.default_rng(0)
    X, Z = random.random((1000, width), np.float32), random.random((20_000, width), np.float32)
    coefficients = random.normal(size=(1000, 1))
    kernel = LearnedKernel(np.full(width, 2 / width), np.full(width, 4 / width), np.zeros(width), 1.0, width)
    ours, sums = best_time(lambda: KernelExpansion(kernel, X, coefficients)(Z))
    plain, expected = timed(lambda: in_numpy(kernel, X, coefficients, Z))
    np.testing.assert_allclose(sums, expected, atol=1e-3)
    expansion = KernelExpansion(Rbf(4 / width), X, coefficients)
    rbf = best_time(lambda: expansion.sums(Z))[0]
    return [width, f"{ours:.3f} s", f"{plain:.2f} s, **{plain / ours:.0f}×**", f"{rbf:.3f} s, **{rbf / ours:.2f}×**"]


def profile_line(rows):
    X, y, _ = waves(rows)
    with cProfile.Profile() as profile:
        seconds = timed(lambda: KernelClassifier(method="gp", threads=1).fit(X, y))[0]
    spent = {name: own[3] for (path, _, name), own in pstats.Stats(profile).stats.items() if "/kernmill/" in path}
    shares = [sum(spent.get(name, 0) for name in names.split()) / seconds for names in (*STAGES.values(), "_filled")]
    return [f"{rows:,}", f"{seconds:.1f} s", *(f"{share:.0%}" for share in shares)]


def kernel_loop(data, scratch):
    with threadpool_limits(1), use_threads(1):
        KernelClassifier(method="gp", centres=20, threads=1).fit(*rules(600, 2))  # compile
        loops = [loop_line(width) for width in (10, 50, 200)]
        profiles = [profile_line(rows) for rows in (3000, 200_000)]
    header = ["Noisy rows", "Fit", *STAGES, "Kernel values, in any of them"]
    return table(["Coordinates", "The learned kernel", "NumPy", "RBF"], loops) + "\n\n" + table(header, profiles)
