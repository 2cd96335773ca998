"""The demo's picture: the boundaries of the three SVM methods on two half-moons."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import make_moons

from kernmill.core import progress
from kernmill.core.arrays import Array
from kernmill.core.partitions import LocalPartitions
from kernmill.data.blocks import Block
from kernmill.data.labels import Labels
from kernmill.data.matrix import as_matrix
from kernmill.learner.task import CLASSES
from kernmill.workflows.fit import fit_model
from kernmill.workflows.request import Request

_GRID_SIDE = 300
_POINTS_SHOWN = 3000
_EXACT = "The exact SVM, dashed in all three"
_PANELS: dict[str, dict[str, Any]] = {
    "KMDR: 50 samples of 100 rows": {"method": "kmdr", "sample_size": 100},
    "Smart sampling: 2,000 candidates": {"method": "ss-kmdr", "sample_size": 100, "smart_size": 2000},
    _EXACT: {"method": "svm"},
}


def draw_boundaries(path: Path) -> None:
    X, y = make_moons(20_000, noise=0.25, random_state=0)
    moons = Block(np.arange(len(X)), as_matrix(X), Labels((0, 1), y.astype(np.int32)))
    across, up = np.linspace(-1.7, 2.7, _GRID_SIDE), np.linspace(-1.3, 1.8, _GRID_SIDE)
    grid = np.stack(np.meshgrid(across, up), axis=-1).reshape(-1, 2)
    surfaces = {title: _decision_surface(moons, Request(C=1, gamma=2, **own), grid) for title, own in _PANELS.items()}

    figure = Figure(figsize=(12, 3.4), layout="constrained")
    points, colours = X[:_POINTS_SHOWN], np.where(y[:_POINTS_SHOWN], "#e08214", "#4393c3")
    for plot, title in zip(figure.subplots(1, len(surfaces)), surfaces, strict=True):
        plot.scatter(points[:, 0], points[:, 1], c=colours, s=3, alpha=0.5)
        plot.contour(across, up, surfaces[title], [0], colors="#b2182b", linewidths=2)
        plot.contour(across, up, surfaces[_EXACT], [0], colors="black", linewidths=1, linestyles="dashed")
        plot.set(title=title, xticks=[], yticks=[], xlim=(across[0], across[-1]), ylim=(up[0], up[-1]))
    figure.savefig(path, dpi=90)


def _decision_surface(rows: Block, request: Request, grid: Array) -> Array:
    with progress.listening(progress.Listener()):
        model = fit_model(LocalPartitions([rows]), request, CLASSES)
        predictions = model.scorer()(as_matrix(grid))
    return predictions.scores.reshape(_GRID_SIDE, _GRID_SIDE)
