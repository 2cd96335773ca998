"""`svm`: smart sampling's second pass, repeated until no row violates the optimality conditions.

The driver holds the candidates, at most about three times `max_support_vectors` rows, and solves over them warm.
"""

from __future__ import annotations

import math
import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernmill.core import progress
from kernmill.core.blocks import Block
from kernmill.core.errors import InputError, warn
from kernmill.core.hashing import lottery
from kernmill.core.kernels import Kernel
from kernmill.core.matrix import Array, positions_in
from kernmill.core.params import SvmParams
from kernmill.core.partitions import Partitions
from kernmill.svm.fallback import best_within_budget
from kernmill.svm.kmdr import STALLED, subsample_rules
from kernmill.svm.passes import Findings, Pass, content_keys, distinct, keyed
from kernmill.svm.pool import Pool
from kernmill.svm.rule import Rule
from kernmill.svm.sampling import TrainingSet

_START = 2000
_BATCH = 8000
_ROUGH_TOL = 0.1  # while many violators are still to come, a finer solve would be thrown away
_STAYS_UNDER = 1.1  # the margin under which a candidate that is no support vector is kept

_OVER_BUDGET = "the exact SVM needs more than --max-support-vectors {0.max_support_vectors:,}"
_OUT_OF_PASSES = "--max-passes {0.max_passes} was reached"
_OUT_OF_TIME = "--time-limit {0.time_limit:g} was reached"


@dataclass(frozen=True)
class _Measured:
    number: int
    rule: Rule
    error: float
    mistakes: int
    primal: float
    dual: float


def fit_exact(data: TrainingSet, kernel: Kernel, params: SvmParams, deadline: float) -> tuple[Rule, dict[str, Any]]:
    """The rule and its certificate."""
    if params.max_support_vectors < len(data.counts):
        raise InputError(f"--max-support-vectors must be at least the number of classes, {len(data.counts)}.")
    blocks = data.blocks.map(keyed).cache()
    pool = Pool(kernel, _first_candidates(data, blocks, kernel, params), params.C)
    fine = data.rows <= min(_BATCH, params.max_support_vectors)
    history: list[dict[str, Any]] = []
    first: _Measured | None = None
    best: _Measured | None = None
    last: _Measured | None = None
    while True:
        # With no time at all, the first solve would leave a constant.
        solved, band = _solve(pool, params.tol, fine, deadline if best else max(deadline, time.monotonic() + 1))
        rule, late = pool.rule(), time.monotonic() > deadline
        if best and (len(rule) > params.max_support_vectors or (late and not solved)):
            obstacle = _OUT_OF_TIME if late else _OVER_BUDGET
            break
        this = _next_pass(len(history) + 1, rule, last.rule if last else None, pool, band, params)
        findings = this.run(blocks)
        before, last = last, _measure(this, findings, pool, params.C)
        first, best = first or last, last if best is None or last.error <= best.error else best
        history.append(_logged(last, findings, this.limit))
        if fine and solved and not len(findings.drawn):
            return rule, _certificate(True, last, history)
        if obstacle := _obstacle(params, solved, deadline, before, last):
            break
        fine = len(findings.drawn) <= _START
        pool = _next_pool(pool, this, findings, blocks, params.C)
    assert first is not None and best is not None
    if best is not first and not _also_better_unfitted(best, first):
        best = first
    rule, source = best.rule, f"pass {best.number}"
    if obstacle == _OVER_BUDGET:
        rule, source = best_within_budget(data, kernel, params, {source: rule}, deadline)
    if obstacle == STALLED:
        warn(STALLED)
    else:
        warn(f"this is not the exact SVM: {obstacle.format(params)}. It is the best model measured, from {source}.")
    return rule, _certificate(False, best, history) | {"returned": source}


def _first_candidates(data: TrainingSet, blocks: Partitions[Block], kernel: Kernel, params: SvmParams) -> Block:
    """Everything if that is little, else a smart sample; for many classes, whose pairs are small, a random one."""
    budget = params.max_support_vectors
    if data.rows <= min(_BATCH, budget):
        return distinct(blocks.collect())
    if len(data.counts) > 2 or budget < _START:
        keys = content_keys(data.sample(min(_BATCH, 500 * len(data.counts), budget), params.seed, "start"))
    else:
        quick = replace(params, sample_size=500, samples=12, scale_C="none", tol=max(params.tol, _ROUGH_TOL))
        supports = Block.concatenate([rule.support for rule in subsample_rules(data, kernel, quick)])
        keys = content_keys(supports)
        order = np.argsort(lottery(keys, params.seed, "start"))
        one_of_each = order[np.unique(supports.labels.codes[order], return_index=True)[1]]
        keys = keys[np.union1d(order[: _START - 2], one_of_each)]
    wanted = np.unique(keys)
    return distinct(blocks.map(lambda block: block.take(positions_in(wanted, block.rows) >= 0)).filter(len).collect())


def _solve(pool: Pool, tol: float, fine: bool, deadline: float) -> tuple[bool, float]:
    """Whether the pool was solved, and how near to 1 a float32 margin cannot be trusted (0: no matter).

    A fine solve ends with its certificate in float64: the rows near the margin are scored again, and the largest
    correction shows whether the others are far enough from it.
    """
    if not fine:
        return pool.solve(max(tol, _ROUGH_TOL), deadline), 0.0
    band = max(10 * tol, 0.01)
    for _ in range(6):
        if not pool.solve(0.85 * tol, deadline):
            return False, 0.0
        near = np.flatnonzero((np.abs(pool.sums + pool.bias_terms(pool.bias()) - 1) < band).any(axis=1))
        if not len(near):
            return True, band
        unbiased = replace(pool.rule(), bias=np.zeros(len(pool.pairs)), exact=True)
        sums = unbiased.margins(pool.rows.take(near))
        drift, pool.sums[near] = np.abs(sums - pool.sums[near]).max(), sums
        if drift > band / 4 and band < math.inf:
            band = math.inf
        elif (pool.violations() < tol).all():
            return True, band
    return False, 0.0


def _next_pass(number: int, rule: Rule, previous: Rule | None, pool: Pool, band: float, params: SvmParams) -> Pass:
    change = None if previous is None else Rule.combination([rule, previous], [1, -1])
    return Pass(
        number,
        rule,
        change if change is not None and len(change) < len(rule) else None,
        replace(rule, exact=True),
        band,
        pool.rows.rows,
        # With the bias in the middle of its range, tol / 2 on each side is LIBSVM's criterion.
        threshold=1 - params.tol / 2,
        limit=max(_BATCH, len(rule)),
        seed=params.seed,
    )


def _measure(this: Pass, findings: Findings, pool: Pool, C: float) -> _Measured:
    """The pass covered the other rows; the candidates' margins are at hand."""
    margins, weights = pool.sums + pool.bias_terms(this.rule.bias), pool.rows.row_weights
    wrong, half_norm = margins.min(axis=1) <= 0, float((pool.multipliers * pool.sums).sum()) / 2
    hinge = findings.hinge + float(weights @ (1 - margins).clip(min=0).sum(axis=1))
    error, mistakes = findings.error + weights[wrong].sum(), findings.mistakes + int(wrong.sum())
    return _Measured(this.number, this.rule, error, mistakes, half_norm + C * hinge, pool.multipliers.sum() - half_norm)


def _also_better_unfitted(later: _Measured, first: _Measured) -> bool:
    """Compares errors on rows that support neither rule: a pass can lower its total just by memorising its own."""
    own, others = first.rule.support, later.rule.support
    fitted = Block.concatenate([own, others.take(positions_in(own.rows, others.rows) < 0)])

    def error_elsewhere(measured: _Measured) -> float:
        return measured.error - fitted.row_weights[measured.rule.margins(fitted).min(axis=1) <= 0].sum()

    return error_elsewhere(later) <= error_elsewhere(first)


def _gap(primal: float, dual: float) -> float:
    return max(float(primal - dual) / primal, 0.0) if primal > 0 else 0.0


def _logged(measured: _Measured, findings: Findings, limit: int) -> dict[str, Any]:
    gap, size, violators = _gap(measured.primal, measured.dual), len(measured.rule), len(findings.drawn)
    count = f"over {limit:,}" if violators > limit else f"{violators:,}"
    progress.note(f"Pass {measured.number}: duality gap {gap:.2e}, {size:,} support vectors, {count} violators")
    return {"duality_gap": gap, "dual_objective": float(measured.dual), "support_vectors": size}


def _certificate(converged: bool, returned: _Measured, history: list[dict[str, Any]]) -> dict[str, Any]:
    dual = max(entry["dual_objective"] for entry in history[-1 if converged else 0 :])
    facts = {"converged": converged, "passes": len(history), "dual_objective": dual}
    return facts | {"duality_gap": _gap(returned.primal, dual), "history": history}


def _obstacle(params: SvmParams, solved: bool, deadline: float, before: _Measured | None, last: _Measured) -> str:
    if time.monotonic() > deadline:
        return _OUT_OF_TIME
    if not solved:
        return STALLED
    if last.number >= params.max_passes:
        return _OUT_OF_PASSES
    # Every misclassified row ends as a support vector. If they are far too many and stay so, that is noise.
    if before and min(before.mistakes, last.mistakes) > max(4 * params.max_support_vectors, before.mistakes / 2):
        return _OVER_BUDGET
    return ""


def _newcomers(findings: Findings, this: Pass) -> Array:
    """Too many violators are drawn uniformly, because the worst of them are mostly noise."""
    violators = len(findings.drawn)
    if violators > this.limit or not violators:
        return findings.drawn
    return findings.nearest[np.argsort(findings.margins, kind="stable")[: max(_START, 4 * violators)]]


def _next_pool(pool: Pool, this: Pass, findings: Findings, blocks: Partitions[Block], C: float) -> Pool:
    keys = np.sort(_newcomers(findings, this))
    if not len(keys):
        return pool
    new, margins = this.fetch(blocks, keys)
    worst = (pool.sums + pool.bias_terms(this.rule.bias)).min(axis=1)
    spare = np.flatnonzero((worst < _STAYS_UNDER) & ~pool.multipliers.any(axis=1))
    spare = spare[np.argsort(worst[spare], kind="stable")[: this.limit]]
    kept = np.union1d(np.flatnonzero(pool.multipliers.any(axis=1)), spare)
    result = Pool(pool.kernel, Block.concatenate([pool.rows.take(kept), new]), C)
    old, added = (np.searchsorted(result.rows.rows, rows) for rows in (pool.rows.rows[kept], new.rows))
    result.multipliers[old], result.sums[old] = pool.multipliers[kept], pool.sums[kept]
    result.sums[added] = margins - result.bias_terms(this.rule.bias)[added]
    return result
