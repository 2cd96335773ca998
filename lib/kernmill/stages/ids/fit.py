"""The effects as random effects: they minimise Σ w·loss + Σ penalty·effect² / 2, with a penalty for each regressor.

The categories are backfitted. A pass gives one's gradient and Hessian by value, for a Newton step on the driver.
A penalty is the noise's variance over the effects', and both are revised from all the rows (MacKay 1992).

Crossed and nested categories tie the effects in ways that no formula for leverage follows. So the measured rows are
really left out, a few at a time, by fits of their own.
"""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter

import numpy as np

from kernmill.core import progress
from kernmill.core.arrays import Array, positions_in
from kernmill.core.jit import jit
from kernmill.core.partitions import LocalPartitions, Partitions
from kernmill.core.threads import parallel_map, spans, stop_if_abandoned
from kernmill.learner.task import Sizes
from kernmill.learner.terms import Term, sum_of
from kernmill.stages.ids.effects import IdEffects, Regressors, codes_of
from kernmill.stages.ids.screen import screened
from kernmill.stages.losses import Loss
from kernmill.stages.stage import Fit, Rows, TrainingRows, folds_at

_MOST_SLOPES = 7
_LEFT_OUT_SHARE, _MOST_FOLDS = 0.05, 10  # of all the rows, at a time
_TOL, _MOST_SWEEPS = 2e-4, 20  # the share of the loss that a sweep over the categories may still gain
_REVISIONS = 4  # of the penalties, after each pass
_FIRST_PENALTY, _PENALTIES = 4.0, (1e-4, 1e9)
_LONGEST_STEP = 2.0  # logits; a value whose rows all look sure has hardly any curvature
_SHARE_SUMS, _TASK_VALUES = 1 << 19, 1 << 15


def ids_stage(
    value_counts: Mapping[int, int],
    warps: Sequence[tuple[Array, Array]],
    without_slopes: Sequence[int],
    variance_factor: float,
    sizes: Sizes,
    deadline: float,
    rows: TrainingRows,
    earlier: Fit,
) -> Fit:
    """`value_counts` are by the categories' places among the coordinates. A `variance_factor` under 1 shrinks more."""
    measured, loss, data = rows.measured, rows.loss, rows.data.filter(len)
    regressors, outputs = Regressors.of(warps, measured.X), measured.truth.shape[1]
    regressors = regressors.only(np.delete(regressors.places, without_slopes))
    with progress.step("Fitting the effects of ids"):
        if is_gathered := rows.count * measured.row_bytes <= sizes.id_rows_bytes:
            data = LocalPartitions(data.collect())
        kept = screened(data, value_counts, regressors, loss, outputs)
        if not kept:
            return Fit()
        zeros = [
            _zero_effects(place, value_counts[place], regressors, kept[place], outputs, sizes.id_sums // len(kept))
            for place in sorted(kept, key=value_counts.__getitem__)  # a coarse category explains a fine one's mean
        ]
        fold_count = min(math.ceil(len(measured) / rows.distinct / _LEFT_OUT_SHARE), _MOST_FOLDS)
        pieces = data.map(partial(_Piece.of, zeros, measured.keys, fold_count)).cache()
        whole = _Backfitting(pieces, loss, zeros, [np.full(own.regressors.count, _FIRST_PENALTY) for own in zeros])
        terms, left_out = whole.fit(deadline), np.zeros(measured.truth.shape)
        penalties = [own / variance_factor for own in whole.penalties]
        if variance_factor != 1:
            terms = _Backfitting(pieces, loss, zeros, penalties, fold_count).fit(deadline)  # no row is of that fold

        def leave_out(fold: int) -> list[IdEffects]:
            without = _Backfitting(pieces, loss, zeros, penalties, fold).fit(deadline)
            left_out[fold::fold_count] = sum_of(without, measured.X[fold::fold_count])
            return [replace(own, effects=own.effects - rest.effects) for own, rest in zip(terms, without, strict=True)]

        pulls = tuple((parallel_map if is_gathered else map)(leave_out, range(fold_count)))

    # The measured rows are few, so the screen's verdict stands unless they clearly contradict it.
    gains = replace(measured, earlier_sums=earlier.left_out).gains(loss, left_out, np.arange(len(measured)))
    if gains.sum() < -2 * np.linalg.norm(gains):
        return Fit()
    named: dict[str, Term] = {f"ids_{term.place}": term for term in terms}
    details = {"id_effects": sum(term.effects[1:].size for term in terms)}
    return Fit(named, left_out, details=details, fold_pulls=pulls)


def _zero_effects(place: int, count: int, regressors: Regressors, slopes: Array, outputs: int, sums: int) -> IdEffects:
    """Beyond the budget, the least clear slopes go first, and then the rarest values."""
    width = 1 + min(len(slopes), _MOST_SLOPES)
    while width > 1 and count * width * (width + outputs) > sums:
        width -= 1
    shape = min(count, sums // (width * (width + outputs))), width, outputs
    return IdEffects(place, regressors.only(slopes[: width - 1]), np.zeros(shape, np.float32))


@dataclass(frozen=True)
class _Piece:
    """What the passes need of a block. The lists have an entry for each category."""

    first_row: int
    present: list[Array]  # the codes, ascending
    positions: list[Array]  # of each row's code among those
    regressors: list[Array]
    sums: Array  # of the earlier stages
    truth: Array
    weights: Array
    folds: Array  # −1 for a row that is not measured

    @staticmethod
    def of(terms: Sequence[IdEffects], measured_keys: Array, fold_count: int, rows: Rows) -> _Piece:
        coded = [np.unique(codes_of(rows.X, term.place, len(term.effects)), return_inverse=True) for term in terms]
        return _Piece(
            int(rows.block.rows[0]),
            [present for present, _ in coded],
            [positions.astype(np.int32) for _, positions in coded],
            [term.regressors.values(rows.X) for term in terms],
            rows.sums,
            rows.truth,
            rows.weights,
            folds_at(positions_in(measured_keys, rows.keys), fold_count),
        )

    def value_sums(self, loss: Loss, effects: Sequence[Array], category: int, fold: int | None) -> tuple[Array, Array]:
        """Σ w·loss, Σ w, Σ w·residual² and Σ w·curvature; and by value, minus the gradient beside the Hessian."""
        sums, weights = np.array(self.sums, np.float64), self.weights
        for own in zip(self.present, self.positions, self.regressors, effects, strict=True):
            _add_effects(*own, sums)
        if fold is not None:
            weights = weights * (self.folds != fold)
        _, width, outputs = effects[category].shape
        result = np.zeros((len(self.present[category]), width, outputs + width))
        residuals, curvatures = loss.residuals(sums, self.truth), loss.curvatures(sums, self.truth)[:, 0].copy()
        _add_by_value(self.positions[category], self.regressors[category], weights, residuals, curvatures, result)
        totals = weights @ loss.values(sums, self.truth), weights.sum(), weights @ residuals[:, 0] ** 2
        return np.array([*totals, weights @ curvatures]), result


@jit
def _add_effects(present: Array, positions: Array, regressors: Array, effects: Array, sums: Array) -> None:
    for row, position in enumerate(positions):
        own = effects[present[position]]
        for regressor in range(own.shape[0]):
            for output in range(own.shape[1]):
                sums[row, output] += regressors[row, regressor] * own[regressor, output]


@jit
def _add_by_value(
    positions: Array, regressors: Array, weights: Array, residuals: Array, curvatures: Array, result: Array
) -> None:
    outputs = residuals.shape[1]
    for row, position in enumerate(positions):
        for regressor in range(regressors.shape[1]):
            own, a = result[position, regressor], weights[row] * regressors[row, regressor]
            for output in range(outputs):
                own[output] += a * residuals[row, output]
            for other in range(regressors.shape[1]):
                own[outputs + other] += a * curvatures[row] * regressors[row, other]


class _Backfitting:
    """Of all the rows, it revises the penalties. Without a fold's rows, it keeps them."""

    def __init__(
        self,
        pieces: Partitions[_Piece],
        loss: Loss,
        zeros: Sequence[IdEffects],
        penalties: Sequence[Array],
        fold: int | None = None,
    ) -> None:
        self._pieces, self._loss, self._terms, self._fold = pieces, loss, list(zeros), fold
        self.penalties, self._freedoms = list(penalties), np.zeros(len(zeros))  # each one's degrees of freedom

    def fit(self, deadline: float) -> list[IdEffects]:
        for _ in range(_MOST_SWEEPS):
            if sum(map(self._step, range(len(self._terms)))) < _TOL or time.monotonic() > deadline:
                break
        return self._terms

    def _step(self, category: int) -> float:
        """Returns the share of the loss that it should gain."""
        stop_if_abandoned()
        old = self._terms[category].effects
        (total_loss, weight, squares, curvature), sums = self._pass(category)
        sums[0] = 0  # the values that share the code 0 have nothing else in common
        for _ in range(_REVISIONS if self._fold is None else 0):
            self._revise(category, sums, total_loss, weight, squares / curvature)
        step = _newton(sums, old, self.penalties[category])
        new = step.effects if self._loss.is_quadratic else step.effects.clip(old - _LONGEST_STEP, old + _LONGEST_STEP)
        self._terms[category] = replace(self._terms[category], effects=new)
        return step.curved / 2 / max(total_loss, 1e-300)

    def _revise(self, category: int, sums: Array, total_loss: float, weight: float, dispersion: float) -> None:
        """penalty = noise · degrees of freedom / Σ effect²."""
        old, penalties = self._terms[category].effects, self.penalties[category]
        step = _newton(sums, old, penalties)
        # The other categories' effects are uncertain too, which leaves a row only this share of its information.
        share = max(weight - self._freedoms.sum(), 0.02 * weight) / max(
            weight - self._freedoms[category], 0.02 * weight
        )
        freedoms = step.freedoms if share > 0.99 else _newton(sums, old, penalties / share).freedoms
        self._freedoms[category], noise = freedoms.sum(), float(old.shape[2])
        if not self._loss.gives_logits:
            squares = max(2 * (total_loss - step.sloped) + step.curved, 0)
            squares = squares if self._loss.is_quadratic else squares / (2 * total_loss + 1e-300) * dispersion * weight
            noise = squares / max(weight - self._freedoms.sum(), 0.02 * weight)
        self.penalties[category] = (noise * freedoms / step.squares.clip(min=1e-300)).clip(*_PENALTIES)

    def _pass(self, category: int) -> tuple[Array, Array]:
        """As `_Piece.value_sums`, for all the values. Each range of them is added up by a task of its own."""
        loss, effects, fold = self._loss, [term.effects for term in self._terms], self._fold
        count, width, outputs = effects[category].shape
        shares = spans(count, max(_SHARE_SUMS // (width * (width + outputs)), 1))

        def cut(piece: _Piece) -> Iterator[tuple[int, tuple[int, Array, Array, Array]]]:
            (totals, sums), present = piece.value_sums(loss, effects, category, fold), piece.present[category]
            for number, share in enumerate(shares):
                own = slice(*np.searchsorted(present, [share.start, share.stop]))
                yield number, (piece.first_row, totals, present[own] - share.start, sums[own])

        def add_up(group: tuple[int, list[tuple[int, Array, Array, Array]]]) -> tuple[Array, Array]:
            share, parts = shares[group[0]], sorted(group[1], key=itemgetter(0))
            result = np.zeros((share.stop - share.start, width, outputs + width))
            for _, _, values, sums in parts:
                result[values] += sums
            return np.sum([totals for _, totals, _, _ in parts], axis=0), result

        totals, sums = zip(*self._pieces.flat_map(cut).group(len(shares)).map(add_up).collect(), strict=True)
        return totals[0], np.concatenate(sums)


@dataclass(frozen=True)
class _Step:
    """With Δ the change in the effects, the loss changes by `curved` / 2 − `sloped`."""

    effects: Array
    freedoms: Array  # for each regressor, Σ (1 − penalty · the effect's posterior variance)
    squares: Array  # for each regressor, Σ effect²
    sloped: float  # −gradient·Δ
    curved: float  # ΔᵀHΔ


def _newton(sums: Array, old: Array, penalties: Array) -> _Step:
    """For each value, the effects become (H + P)⁻¹·(H·old − gradient)."""
    new, width = np.empty_like(old), len(penalties)

    def solve(span: slice) -> Array:
        totals = np.zeros((4, width))
        _solve_values(sums[span], old[span], penalties, np.empty((width, width)), new[span], totals)
        return totals

    freedoms, squares, sloped, curved = np.sum(list(parallel_map(solve, spans(len(old), _TASK_VALUES))), axis=0)
    return _Step(new, freedoms, squares, sloped.sum(), curved.sum())


@jit
def _solve_values(sums: Array, old: Array, penalties: Array, inverse: Array, new: Array, totals: Array) -> None:
    width, outputs = old.shape[1:]
    for value in range(len(old)):
        for i in range(width):
            for j in range(width):
                inverse[i, j] = sums[value, i, outputs + j] + (i == j) * penalties[i]
        _invert(inverse)
        for i in range(width):
            totals[0, i] += 1 - penalties[i] * inverse[i, i]
            for output in range(outputs):
                effect = np.float64(old[value, i, output])
                for j in range(width):
                    effect += inverse[i, j] * (sums[value, j, output] - penalties[j] * old[value, j, output])
                new[value, i, output] = effect
                totals[1, i] += effect * effect
        for i in range(width):
            for output in range(outputs):
                change = new[value, i, output] - old[value, i, output]
                totals[2, i] += change * sums[value, i, output]
                for j in range(width):
                    totals[3, i] += (
                        change * sums[value, i, outputs + j] * (new[value, j, output] - old[value, j, output])
                    )


@jit
def _invert(matrix: Array) -> None:
    """Gauss and Jordan's method, for a small positive definite matrix. A call of LAPACK would take far longer."""
    for pivot in range(len(matrix)):
        factor, matrix[pivot, pivot] = 1 / matrix[pivot, pivot], 1
        for column in range(len(matrix)):
            matrix[pivot, column] *= factor
        for row in range(len(matrix)):
            if row != pivot:
                factor, matrix[row, pivot] = matrix[row, pivot], 0
                for column in range(len(matrix)):
                    matrix[row, column] -= factor * matrix[pivot, column]
