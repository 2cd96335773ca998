"""What SML learns from leave-one-out scores: gamma, the threshold of Eq. 15, and its probabilities."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from kernmill.core.arrays import Array, positions_in
from kernmill.core.partitions import Partitions
from kernmill.core.threads import parallel_map
from kernmill.data.blocks import Block
from kernmill.data.matrix import matrix_bytes
from kernmill.data.scaling import ColumnStats
from kernmill.data.summary import training_rows
from kernmill.kernels.base import Kernel
from kernmill.kernels.operator import KernelExpansion, Sums
from kernmill.learner.options import candidates
from kernmill.learner.problem import check_validation_data, checked_target
from kernmill.learner.sampling import sample_rows
from kernmill.learner.splitter import HELD_SHARE, Splitter, sides
from kernmill.learner.task import Task
from kernmill.learner.tuner import Trial, best_of, climbed
from kernmill.metrics.calibration import fit_logits
from kernmill.metrics.estimates import Estimate
from kernmill.metrics.evaluation import Evaluation
from kernmill.metrics.label_sets import ranking_totals
from kernmill.metrics.names import LOWER_IS_BETTER
from kernmill.sml.options import SmlParams
from kernmill.sml.rule import MANY_LABELS, SmlRule, fit_threshold
from kernmill.sml.scoring import queries_per_batch, summed

_GAMMA_QUERIES = 2000
_THRESHOLD_QUERIES = 5000
_MOST_BATCHES = 12
_GRID = 2 ** (np.arange(-2, 17) / 2)  # 0.5 to 256
_STEPS = (2 ** (np.array([-1, *range(1, 9)]) / 2)).tolist()
_DEAR_ROW_BYTES = 400  # distances of such rows are computed once for all gammas; a block has few of them
_FEWEST_TO_SPLIT = 100


def query_count(rows: int, wanted: int, outputs: int) -> int:
    """How many queries to sample, so that their sums come back in a few batches."""
    return min(rows, wanted, max(100, _MOST_BATCHES * queries_per_batch(outputs)))


def _left_out(
    data: Partitions[Block], rule: SmlRule, queries: Block, gammas: Sequence[float], title: str
) -> Iterator[tuple[Block, list[Sums]]]:
    """For batches of the queries, their sums over all the other rows at each gamma."""
    for batch in queries.pieces(queries_per_batch(rule.outputs * len(gammas))):

        def sums_of(block: Block, batch: Block = batch) -> list[Sums]:
            weights, own = rule.indicators(block), positions_in(block.rows, batch.rows)
            expansions = [KernelExpansion(rule.kernel_at(gamma), block.X, weights, ranked=True) for gamma in gammas]
            if rule.kernel.is_radial and len(gammas) > 1 and matrix_bytes(block.X) >= _DEAR_ROW_BYTES * len(block):
                return expansions[np.argmax(gammas)].sums_at_gammas(batch.X, own, gammas)
            return list(parallel_map(lambda expansion: expansion.sums(batch.X, own), expansions))

        yield batch, summed(data, sums_of, title if batch.rows[0] == queries.rows[0] else None)


@dataclass(frozen=True)
class GammaTrial:
    """Queries, and the rows that they are scored against. A query that is among those is left out of its own sum."""

    rows: Partitions[Block]
    queries: Block


def gamma_trial(
    rows: Partitions[Block],
    count: int,
    numbered: int,
    rule: SmlRule,
    params: SmlParams,
    task: Task,
) -> GammaTrial:
    """The `count` rows have numbers below `numbered`."""
    size = query_count(count, _GAMMA_QUERIES, rule.outputs * len(_GRID))
    if task.validation is not None:
        data, summary = training_rows(task.validation)
        check_validation_data(summary, rule.target)
        sample = sample_rows(data, summary.rows, max(size, 100), params.seed, "gamma")
        return GammaTrial(rows, Block(numbered + sample.rows, rule.prepare(sample.X), sample.labels))
    return left_out_trial(rows, count, size, task.splitter, params.seed)


def left_out_trial(rows: Partitions[Block], count: int, size: int, splitter: Splitter, seed: int) -> GammaTrial:
    apart = held_out_trial(rows, count, size, splitter, seed)
    return apart or GammaTrial(rows, sample_rows(rows, count, size, seed, "gamma"))


def held_out_trial(rows: Partitions[Block], count: int, size: int, splitter: Splitter, seed: int) -> GammaTrial | None:
    """Where a row's copies, group or time would still speak for it, a fifth of the rows is left out together."""
    if (splitter.has_copies or not splitter.is_random) and count >= _FEWEST_TO_SPLIT:
        split = partial(sides, start=1 - HELD_SHARE, stop=1, by_time=splitter.kind == "time")
        rest = rows.map(lambda block: block.take(split(block)[0])).filter(len)
        held = rows.map(lambda block: block.take(split(block)[1])).filter(len)
        if (held_count := held.map(len).fold(operator.add)) and rest.map(len).fold(operator.add):
            return GammaTrial(rest, sample_rows(held, held_count, size, seed, "gamma"))
    return None


def choose_gamma(trial: GammaTrial, rule: SmlRule, params: SmlParams) -> float:
    """The gamma of best average precision, or `--optimize`. All the values share each pass."""
    allowed = candidates(params.gamma)
    spread = ColumnStats.of(trial.queries).mean_squared_distance
    unit = 1.0 if rule.norm == "l2" and spread > 0.01 else 2 / spread  # one large column makes unit rows alike

    def run(gammas: Sequence[float]) -> list[Trial]:
        merits = _merits(trial, rule, gammas, params)
        return [Trial("none", gamma, 1, Estimate(np.full(2, merit))) for gamma, merit in merits.items()]

    return best_of(run(allowed) if allowed else climbed(run((unit * _GRID).tolist()), run, _STEPS)).gamma


def _merits(trial: GammaTrial, rule: SmlRule, gammas: Sequence[float], params: SmlParams) -> dict[float, float]:
    """With many labels few sums fit a pass, and one gamma for many queries costs less than the reverse."""
    step = len(gammas) if len(rule.vocabulary) <= MANY_LABELS else 1
    merits: dict[float, float] = {}
    for first in range(0, len(gammas), step):
        merits |= _measured(trial, rule, gammas[first : first + step], params)
    return merits


def _measured(trial: GammaTrial, rule: SmlRule, gammas: Sequence[float], params: SmlParams) -> dict[float, float]:
    metric, target = params.optimize, checked_target(params, rule.target)
    precisions, evaluations = np.zeros(len(gammas)), [list[Evaluation]() for _ in gammas]
    for batch, sums in _left_out(trial.rows, rule, trial.queries, gammas, "Choosing gamma"):
        truth = rule.vocabulary.indicator(batch.labels)[0]
        precisions += [ranking_totals(part.values[:, : truth.shape[1]], truth).average_precision for part in sums]
        for own, part in zip(evaluations, sums, strict=True) if metric else ():
            own.append(target.evaluation(batch.labels, np.ones(len(batch)), rule.decide([part]), calibrated=True))
    if metric is None:
        return dict(zip(gammas, precisions.round(6), strict=True))
    sign = -1 if metric in LOWER_IS_BETTER else 1
    values = [sign * (reduce(type(own[0]).merge, own).metrics().get(metric) or 0.0) for own in evaluations]
    return dict(zip(gammas, np.round(values, 6), strict=True))


def learn_threshold(data: Partitions[Block], rule: SmlRule, rows: int, splitter: Splitter, seed: int) -> Array:
    """On shares of the total similarity: raw sums differ between rows by orders of magnitude."""
    trial = left_out_trial(data, rows, query_count(rows, _THRESHOLD_QUERIES, rule.outputs), splitter, seed)
    assert isinstance(rule.kernel, Kernel)
    batches = _left_out(trial.rows, rule, trial.queries, [rule.kernel.gamma], "Learning the threshold")
    shares = np.concatenate([rule.shares(sums[0]) for _, sums in batches])
    return fit_threshold(shares, rule.vocabulary.indicator(trial.queries.labels)[0].toarray() > 0)


def learn_calibration(data: Partitions[Block], rule: SmlRule, rows: int, splitter: Splitter, seed: int) -> Array:
    trial = left_out_trial(data, rows, query_count(rows, calibration_rows(rule), rule.outputs), splitter, seed)
    assert isinstance(rule.kernel, Kernel)
    batches = _left_out(trial.rows, rule, trial.queries, [rule.kernel.gamma], "Calibrating")
    return fit_calibration([rule.evidence(sums) for _, sums in batches], rule, trial.queries)


_ROWS, _SCORES = 4000, 2_000_000
_LABELS_OF_A_ROW, _LIKELIEST = 1000, 50  # that the fit holds
_RIDGE_ANCHOR = np.array([8.0, 0.0, 0.0, -4.0])  # r above ½ means yes
_PLAIN_ANCHOR = np.array([0.0, 1.0, 0.0, 0.0])  # the share is the probability
_PRECISION = 0.02  # of the prior at the anchor, so that a handful of rows cannot invert the fit
_LEAST = np.array([-np.inf, 0, -np.inf, -np.inf])  # more similarity must never count against a label


def calibration_rows(rule: SmlRule) -> int:
    return min(_ROWS, _SCORES // len(rule.vocabulary) + 100)


def fit_calibration(evidence: list[list[Array]], rule: SmlRule, queries: Block) -> Array:
    """`evidence` is the rule's, for each batch of the queries."""
    truth, weights = rule.vocabulary.indicator(queries.labels)[0], queries.row_weights / queries.row_weights.mean()
    stride, first, parts = math.ceil(truth.shape[1] / _LABELS_OF_A_ROW), 0, []
    for batch in evidence:
        rows = slice(first, first + len(batch[1]))
        parts.append(_thinned(batch, truth[rows].toarray(), weights[rows], stride, first))
        first = rows.stop
    features, answers, counts = map(np.concatenate, zip(*parts, strict=True))
    features = np.asfortranarray(features)  # products with four long columns are faster so
    anchor = _PLAIN_ANCHOR if rule.ridge is None else _RIDGE_ANCHOR
    return fit_logits(
        features,
        answers[:, None],
        counts,
        anchor,
        least_slopes=_LEAST,
        precisions=(_PRECISION, 0),
        tolerances=(1e-12, 1e-3),
    )[0]


def _thinned(
    evidence: list[Array], truth: Array, weights: Array, stride: int, first: int
) -> tuple[Array, Array, Array]:
    """The features, answers and weights of each row's true and likeliest labels, and of one in `stride` others."""
    is_sure = truth > 0
    for scores in evidence[:2] if stride > 1 else ():
        if scores.shape == truth.shape:
            is_sure |= scores > np.partition(scores, -_LIKELIEST, axis=1)[:, -_LIKELIEST, None]
    turns = np.arange(first, first + len(truth))[:, None] + np.arange(truth.shape[1])
    kept = np.nonzero(is_sure | (turns % stride == 0))
    features = np.stack([np.broadcast_to(term, truth.shape)[kept] for term in (*evidence, np.ones(1))], axis=1)
    return features, truth[kept], weights[kept[0]] * np.where(is_sure[kept], 1, stride)
