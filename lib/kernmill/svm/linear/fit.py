"""`svm` with a linear kernel: one weight vector for each pair of classes, and so no budget of support vectors."""

from __future__ import annotations

import time
from dataclasses import replace
from itertools import islice

import numpy as np

from kernmill.core import progress
from kernmill.core.partitions import Partitions
from kernmill.core.threads import parallel_map
from kernmill.data.blocks import Block
from kernmill.data.matrix import compact, stack
from kernmill.kernels.base import Kernel
from kernmill.learner.sampling import TrainingSet
from kernmill.svm.exact import OUT_OF_PASSES, OUT_OF_TIME, Fitted
from kernmill.svm.examples import Examples
from kernmill.svm.history import relative_gap
from kernmill.svm.kmdr import STALLED
from kernmill.svm.linear.optimum import solve_rows
from kernmill.svm.linear.passes import Progress, held_bytes, signs, solve_in_passes
from kernmill.svm.linear.plane import Plane
from kernmill.svm.options import SvmParams
from kernmill.svm.pairs import pairs_of
from kernmill.svm.rule import Rule

DRIVER_BYTES = 384 << 20  # of rows
_ROWS_OF_A_CLASS = 1000  # on average; smaller pairs are solved as fast on their kernel values


def suits(kernel: Kernel, rows: int, classes: int) -> bool:
    return kernel.is_linear and rows >= _ROWS_OF_A_CLASS * classes


def fit_linear(data: TrainingSet, kernel: Kernel, params: SvmParams, deadline: float) -> Fitted:
    size = data.blocks.map(lambda block: held_bytes(Examples.by_number(block))).total(int.__add__)
    deadline = max(deadline, time.monotonic() + 1)  # with no time at all, the model would be a constant
    histories = (_on_the_driver if size <= DRIVER_BYTES else _in_passes)(data, params, deadline)
    rule = _rule_of(kernel, [history[-1].plane for history in histories], len(data.counts))
    entries = [_entry(histories, number) for number in range(max(map(len, histories)))]
    converged = all(history[-1].is_optimal for history in histories)
    details = entries[-1] | {"converged": converged, "passes": len(entries), "history": entries}
    if len(histories) > 1:  # a row may support several pairs
        details["support_vectors"] = _rows_up_to_the_margin(data.blocks, rule, params.tol)
    if converged:
        return Fitted(rule, details)
    shortfall, is_late = STALLED, time.monotonic() > deadline
    if is_late or (size > DRIVER_BYTES and len(entries) >= params.max_passes):
        obstacle = (OUT_OF_TIME if is_late else OUT_OF_PASSES).format(params)
        shortfall = f"this is not the exact SVM: {obstacle}. Its duality gap is {details['duality_gap']:.1e}."
    return Fitted(rule, details | {"returned": f"pass {len(entries)}"}, shortfall)


def _of_pair(rows: Examples, lower: int, upper: int) -> Examples:
    if rows.class_count > 2:
        rows = rows.take((rows.classes == lower) | (rows.classes == upper))
    return replace(rows, classes=(rows.classes == upper).astype(np.int32), class_count=2)


def _pairs(data: TrainingSet) -> list[tuple[int, int]]:
    pairs = pairs_of(len(data.counts))
    return list(zip(pairs.lower.tolist(), pairs.upper.tolist(), strict=True))


def _if_one_sided(data: TrainingSet, lower: int, upper: int) -> list[Progress]:
    """A fit on part of the rows may lack a class, which then loses all its pairs."""
    if data.counts[lower] and data.counts[upper]:
        return []
    constant = Plane(np.empty(0, np.int64), np.empty(0), 1.0 if data.counts[upper] else -1.0)
    return [Progress(constant, primal=0.0, dual=0.0, support_vectors=0, is_optimal=True)]


def _on_the_driver(data: TrainingSet, params: SvmParams, deadline: float) -> list[list[Progress]]:
    rows = Examples.concatenate(list(data.blocks.map(_by_number).stream("Solving the linear SVM")))

    def solve(pair: tuple[int, int]) -> list[Progress]:
        if constant := _if_one_sided(data, *pair):
            return constant
        own = _of_pair(rows, *pair)
        return [Progress.at(solve_rows(own.X, signs(own), params.cost * own.row_weights, params.tol, deadline))]

    return list(parallel_map(solve, _pairs(data)))


def _by_number(block: Block) -> Examples:
    return replace(Examples.by_number(block), origins=None)


def _in_passes(data: TrainingSet, params: SvmParams, deadline: float) -> list[list[Progress]]:
    blocks = data.blocks.map(lambda block: replace(Examples.by_content(block), origins=None)).cache()

    def solve(pair: tuple[int, int]) -> list[Progress]:
        if constant := _if_one_sided(data, *pair):
            return constant
        own, history = blocks.map(lambda rows: _of_pair(rows, *pair)).filter(len), []
        for reached in islice(solve_in_passes(own, params, DRIVER_BYTES, deadline), params.max_passes):
            history.append(reached)
            gap = relative_gap(reached.primal, reached.dual)
            progress.status(f"Pass {len(history)} of the linear SVM: duality gap {gap:.1e}")
            if time.monotonic() > deadline:
                break
        return history

    return list(map(solve, _pairs(data)))


def _rule_of(kernel: Kernel, planes: list[Plane], classes: int) -> Rule:
    """Each weight vector stands as a row of its pair's upper class, with a multiplier of 1 in that pair alone."""
    pairs, numbers = pairs_of(classes), np.arange(len(planes))
    width = 1 + max(int(plane.columns.max(initial=0)) for plane in planes)
    vectors = compact(stack([plane.as_row(width) for plane in planes]))
    multipliers = np.zeros((len(planes), classes - 1))
    multipliers[numbers, pairs.lower] = 1
    rows = Examples(numbers, vectors, pairs.upper.astype(np.int32), classes)
    return Rule(kernel, rows, multipliers, np.array([plane.bias for plane in planes]), holds_vectors=True)


def _entry(histories: list[list[Progress]], number: int) -> dict[str, float]:
    """A pass of every pair, or the last one of a pair that needed fewer."""
    reached = [history[min(number, len(history) - 1)] for history in histories]
    dual = sum(own.dual for own in reached)
    return {
        "duality_gap": relative_gap(sum(own.primal for own in reached), dual),
        "dual_objective": dual,
        "support_vectors": sum(own.support_vectors for own in reached),
    }


def _rows_up_to_the_margin(blocks: Partitions[Block], rule: Rule, tol: float) -> int:
    def count(block: Block) -> int:
        return int((rule.margins(Examples.by_number(block)).min(axis=1) < 1 + tol / 2).sum())

    return blocks.map(count).total(int.__add__)
