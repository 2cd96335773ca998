"""Choosing scaling, gamma and C on validation rows: one stratified sample, one task for each scaling and gamma."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass

import numpy as np

from kernmill.core.blocks import Block
from kernmill.core.hashing import lottery
from kernmill.core.kernels import Kernel
from kernmill.core.matrix import Array, row_norms
from kernmill.core.params import SvmParams, candidates
from kernmill.core.scaling import ColumnStats, Scaling
from kernmill.svm.pool import Pool
from kernmill.svm.sampling import TrainingSet

_SAMPLE_ROWS = 12_000
_SAMPLE_BYTES = 32 << 20  # what the driver gathers and broadcasts, though never under 1,000 rows
_FITTED_ROWS = 6000
_COSTS = (0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0)
_TOL, _STEPS_PER_ROW = 0.02, 50


@dataclass(frozen=True, order=True)
class Choice:
    loss: float
    C: float
    gamma: float
    scale: str


def scaling_is_open(params: SvmParams) -> bool:
    """A gamma belongs to one scale, as does the C of a linear kernel."""
    return params.scale is None and (params.C if params.kernel == "linear" else params.gamma) is None


def is_settled(params: SvmParams) -> bool:
    gammas = 1 if params.kernel == "linear" else len(candidates(params.gamma))
    return len(candidates(params.C)) == 1 and gammas == 1


@dataclass(frozen=True)
class _Trials:
    """What every task shares. `folds` are pairs of masks: rows to fit, rows to measure."""

    params: SvmParams
    sample: Block
    folds: list[tuple[Array, Array]]
    scalings: dict[str, Scaling]
    seconds: float

    def run(self, setting: tuple[str, float]) -> Choice:
        """Up the values of C, warm, until the loss has stopped falling."""
        (scale, gamma), params = setting, self.params
        deadline = time.monotonic() + self.seconds
        rows = self.sample.with_features(self.scalings[scale].apply(self.sample.X))
        kernel = Kernel(params.kernel, gamma, params.degree, params.coef0)
        costs = candidates(params.C) or [cost / _typical_value(kernel, rows) for cost in _COSTS]
        pools = [(Pool(kernel, rows.take(fitted), costs[0]), rows.take(measured)) for fitted, measured in self.folds]
        results: list[Choice] = []
        for previous, C in zip([costs[0], *costs], costs, strict=False):
            loss, solved = 0.0, True
            for pool, measured in pools:
                pool.rescale(C / previous)
                solved &= pool.solve(_TOL, deadline, _STEPS_PER_ROW)
                # A smoothed count of errors: the plain count is too noisy to tell neighbouring settings apart.
                loss += measured.row_weights @ (1 - np.tanh(4 * pool.rule().margins(measured).min(axis=1))) / 2
            results.append(Choice(round(loss / self.sample.row_weights.sum(), 5), C, gamma, scale))
            if not params.C and (not solved or (len(results) > 3 and min(results) not in results[-2:])):
                break
        return min(results)


def _typical_value(kernel: Kernel, rows: Block) -> float:
    """k(x, x) of an average row, which sets the scale of C."""
    gamma, coef0, degree = kernel.polynomial
    return 1.0 if kernel.is_rbf else (gamma * _mean_square(rows) + abs(coef0)) ** degree


def _mean_square(rows: Block) -> float:
    return float(np.average(row_norms(rows.X, "l2") ** 2, weights=rows.row_weights)) or 1.0


def _folds(sample: Block, fitted_rows: int, seed: int) -> list[tuple[Array, Array]]:
    """Stratified. A small sample is cross-validated; a large one is split once."""
    order = np.lexsort((lottery(sample.rows, seed, "folds"), sample.labels.codes))
    place = np.empty(len(sample))
    place[order] = np.arange(len(sample)) * (math.sqrt(5) - 1) / 2 % 1  # evenly spread within every class
    share = min(0.75, fitted_rows / len(sample))
    count = 4 if len(sample) <= 3000 else 2 if len(sample) <= 6000 else 1
    masks = [(place + fold / count) % 1 < share for fold in range(count)]
    return [(mask, ~mask) for mask in masks if mask.any() and not mask.all()]


def tune(data: TrainingSet, row_bytes: float, params: SvmParams, deadline: float) -> Choice:
    """Spends at most about half of the time that is left."""
    deadline = (time.monotonic() + deadline) / 2
    sample = data.sample(int(np.clip(_SAMPLE_BYTES / row_bytes, 1000, _SAMPLE_ROWS)), params.seed, "tuning")
    stats = ColumnStats.of(sample)
    names = stats.sensible_scalings() if scaling_is_open(params) else [params.scale or "none"]
    scalings = {name: Scaling.of(name, stats, centred=params.kernel != "rbf") for name in names}
    fitted_rows = min(params.subsample_rows, _FITTED_ROWS) if params.method == "kmdr" else _FITTED_ROWS
    folds = _folds(sample, fitted_rows, params.seed)
    given = (1.0,) if params.kernel == "linear" else candidates(params.gamma)

    def gammas(name: str) -> list[float]:
        rows = sample.with_features(scalings[name].apply(sample.X))
        unit = 2 / ColumnStats.of(rows).mean_squared_distance if params.kernel == "rbf" else 1 / _mean_square(rows)
        return [float(f"{unit:.3g}") * factor for factor in (0.25, 1, 4)]

    settings = [(name, gamma) for name in names for gamma in given or gammas(name)]
    results: list[Choice] = []
    for _ in range(1 if given else 4):
        waves = math.ceil(len(settings) / data.blocks.cores)
        trials = _Trials(params, sample, folds, scalings, (deadline - time.monotonic()) / waves)
        results += data.blocks.spread(settings).map(trials.run).collect("Choosing C and gamma")
        best, tried = min(results), {(result.scale, result.gamma) for result in results}
        settings = [
            (best.scale, best.gamma * step) for step in (0.5, 2) if (best.scale, best.gamma * step) not in tried
        ]
        if not settings or time.monotonic() > deadline:
            break
    return min(results)
