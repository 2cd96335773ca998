"""The kernel mean decision rule and smart sampling (Makarova, Kurbakov & Sulimova)."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from kernmill.core.arrays import Array, positions_in
from kernmill.core.errors import warn
from kernmill.core.hashing import lottery
from kernmill.data.blocks import Block
from kernmill.kernels.base import Kernel
from kernmill.learner.sampling import TrainingSet
from kernmill.svm.examples import Examples
from kernmill.svm.options import SvmParams
from kernmill.svm.pool import Pool
from kernmill.svm.rule import Rule

STALLED = (
    "the solver stopped at its iteration limit, so the model is not optimal. "
    "Scale the features (--scale standard), or lower C, gamma or the degree."
)
_POOLING_ROUNDS = 20


def scaled_cost(params: SvmParams, rows: int, size: int) -> float:
    """A sample stands for more rows than it has; with C as it is, its SVM under-fits."""
    return float(params.cost * max(rows / size, 1) ** {"none": 0, "sqrt": 0.5, "linear": 1}[params.scale_C])


def _fit(kernel: Kernel, rows: Examples, C: float, tol: float) -> tuple[Rule, bool]:
    pool = Pool(kernel, rows, C)
    solved = pool.solve(tol)
    return pool.rule(), solved


def _rules(fits: list[tuple[Rule, bool]]) -> list[Rule]:
    if not all(solved for _, solved in fits):
        warn(STALLED)
    return [rule for rule, _ in fits]


def subsample_rules(data: TrainingSet, kernel: Kernel, params: SvmParams, round_number: int = 0) -> list[Rule]:
    """One SVM for each random subsample. The driver gets at most samples × sample size rows."""
    size, first = params.subsample_rows, round_number * params.samples
    count = params.samples if size < data.rows else 1  # every subsample would be the whole set
    draws = [data.draw(size, params.seed, "subsample", number) for number in range(first, first + count)]
    C, tol = scaled_cost(params, data.rows, size), params.tol

    def fit(sample: Block) -> tuple[Rule, bool]:
        return _fit(kernel, Examples.by_number(sample), C, tol)

    return _rules(data.on_samples(size, draws, fit, "Training subsamples"))


def fit_kmdr(data: TrainingSet, kernel: Kernel, params: SvmParams) -> Rule:
    return Rule.mean(subsample_rules(data, kernel, params))


def fit_smart(data: TrainingSet, kernel: Kernel, params: SvmParams) -> Rule:
    members = subsample_rules(data, kernel, params)
    anchors, C, tol = members[0].support, params.cost, params.tol
    if params.candidates == "pooled":
        supports, chosen = _pooled(data, kernel, params, members)
        rows = Examples.concatenate(supports)
        rows = rows.take(np.unique(rows.keys, return_index=True)[1])
        rows = replace(rows, weights=rows.row_weights / data.corrections(params.subsample_rows)[rows.classes])
    else:
        chosen, candidates = _inside_margin(data, Rule.mean(members), params)
        # With few rows inside the margin, those alone would forget where the classes lie.
        spare = _in_order_of_arrival([member.support for member in members])
        chosen = [_first_distinct(np.concatenate([keys, spare]))[: params.smart_size] for keys in chosen]
        rows = _fetch(data, np.unique(np.concatenate([*chosen, anchors.keys])))
        C = scaled_cost(params, candidates, params.smart_size)
    samples = [_with_every_class(rows, keys, anchors) for keys in chosen]
    fits = data.blocks.spread(samples).map(lambda sample: _fit(kernel, sample, C, tol))
    return Rule.mean(_rules(fits.collect("Training smart samples")))


def _first_distinct(rows: Array) -> Array:
    return rows[np.sort(np.unique(rows, return_index=True)[1])]


def _in_order_of_arrival(supports: list[Examples]) -> Array:
    """Row numbers subsample by subsample, shuffled within each so that a cut favours no part of the file."""
    return np.concatenate([rows.keys[np.argsort(lottery(rows.keys, 0, "arrival"))] for rows in supports])


def _pooled(
    data: TrainingSet, kernel: Kernel, params: SvmParams, members: list[Rule]
) -> tuple[list[Examples], list[Array]]:
    """Fill each smart sample with the support vectors of subsamples, drawing more while they bring new rows."""

    def supports() -> Iterator[Examples]:
        yield from (member.support for member in members)
        drawn_a_round = params.samples * params.subsample_rows
        wanted = min(_POOLING_ROUNDS * max(drawn_a_round, params.smart_size), 5 * data.rows) * params.smart_samples
        for round_number in range(1, wanted // drawn_a_round if params.subsample_rows < data.rows else 0):
            yield from (member.support for member in subsample_rules(data, kernel, params, round_number))

    used: list[Examples] = []
    chosen = [np.empty(0, np.int64)]
    for support in supports():
        used.append(support)
        chosen[-1] = _first_distinct(np.append(chosen[-1], _in_order_of_arrival([support])))[: params.smart_size]
        if len(chosen[-1]) == params.smart_size:
            if len(chosen) == params.smart_samples:
                break
            chosen.append(np.empty(0, np.int64))
    return used, [rows for rows in chosen if len(rows)] or chosen[:1]


def _inside_margin(data: TrainingSet, rule: Rule, params: SvmParams) -> tuple[list[Array], int]:
    """For each smart sample a uniform draw of the rows with y·f < 1, and how many such rows there are.

    The draw must be uniform: the worst violators are mostly noise, and training on them inverts the classifier.
    """
    seed, size, samples = params.seed, params.smart_size, params.smart_samples

    def winners(rows: Array, number: int) -> Array:
        return rows[np.argsort(lottery(rows, seed, "smart", number))[:size]]

    def candidates(block: Block) -> tuple[list[Array], int]:
        rows = block.rows[rule.margins(Examples.by_number(block)).min(axis=1) < 1]
        return [winners(rows, number) for number in range(samples)], len(rows)

    def merge(left: tuple[list[Array], int], right: tuple[list[Array], int]) -> tuple[list[Array], int]:
        return [winners(np.append(left[0][n], right[0][n]), n) for n in range(samples)], left[1] + right[1]

    return data.blocks.map(candidates).total(merge, "Filtering candidates")


def _fetch(data: TrainingSet, rows: Array) -> Examples:
    pieces = data.blocks.map(lambda block: block.take(positions_in(rows, block.rows) >= 0))
    return Examples.by_number(Block.concatenate(pieces.filter(len).collect()))


def _with_every_class(rows: Examples, chosen: Array, anchors: Examples) -> Examples:
    """The chosen rows, and for a class with none among them, its support vectors in the first subsample."""
    present = rows.classes[np.searchsorted(rows.keys, chosen)]
    wanted = np.union1d(chosen, anchors.keys[~np.isin(anchors.classes, present)])
    return rows.take(np.searchsorted(rows.keys, wanted))
