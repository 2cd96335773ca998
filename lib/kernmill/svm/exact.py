"""`svm`: smart sampling's second pass, repeated until no row violates the optimality conditions.

The driver holds the candidates, at most about three times `max_support_vectors` rows. It solves over a few itself, and
has many solved in tasks by `blocks`.
"""

from __future__ import annotations

import math
import time
from dataclasses import dataclass, field, replace

import numpy as np

from kernmill.core import progress
from kernmill.core.arrays import Array
from kernmill.core.errors import InputError, are_warnings_off, assume
from kernmill.core.hashing import lottery
from kernmill.core.partitions import Partitions
from kernmill.kernels.base import Kernel
from kernmill.learner.parts import Json
from kernmill.learner.sampling import TrainingSet
from kernmill.svm.blocks import BlockSolver
from kernmill.svm.cell_start import rule_of_cells
from kernmill.svm.examples import Examples, content_keys, keys_of
from kernmill.svm.fallback import best_within_budget
from kernmill.svm.history import History, Measured
from kernmill.svm.kmdr import STALLED, subsample_rules
from kernmill.svm.options import SvmParams
from kernmill.svm.passes import Findings, Pass, PassBlock, fetch
from kernmill.svm.pool import Pool
from kernmill.svm.rule import Rule
from kernmill.svm.twins import Twins

_START = 2000
_BATCH = 8000
_CELLS_FROM_MISTAKES = 4 * _BATCH
_TINY_CLASS = 50  # rows
_LONGEST_CHAIN = 25  # passes; Spark keeps the lineage of each, and its stack is finite
_WORTH_KEEPING = 2e9  # kernel values for each core; fewer are quicker to compute again than to cache
_WORTH_TASKS, _ROWS_A_TASK = 5e8, 16_384  # kernel values; fewer take the driver less time than a job
_ROUGH_TOL = 0.1  # while many violators are still to come, a finer solve would be thrown away
_STAYS_UNDER = 1.1  # the margin under which a candidate that is no support vector is kept

_OVER_BUDGET = "the exact SVM needs more than --max-support-vectors {0.budget:,}"
OUT_OF_PASSES = "--max-passes {0.max_passes} was reached"
OUT_OF_TIME = "the seconds of --time-limit or --effort were used up"


@dataclass(frozen=True)
class Fitted:
    rule: Rule
    details: Json = field(default_factory=dict)
    shortfall: str | None = None  # why the rule is not the exact SVM, if it is not
    steps: Array | None = None  # SMO's, for each pair of classes

    def tell_of_shortfall(self) -> None:
        """Within a budget, the best model is the one that was asked for. A stalled solver's may be anything."""
        if self.shortfall == STALLED and not are_warnings_off():
            raise InputError(STALLED)
        if self.shortfall:
            assume(self.shortfall)


def fit_exact(data: TrainingSet, kernel: Kernel, params: SvmParams, deadline: float) -> Fitted:
    if params.budget < len(data.counts):
        raise InputError(f"--max-support-vectors must be at least the number of classes, {len(data.counts)}.")
    history, obstacle = _run_passes(data, kernel, params, deadline)
    if obstacle is None:
        return Fitted(history.last.rule, history.certificate(True, history.last), steps=history.last.steps)
    best = history.most_trusted()
    rule, source = best.rule, f"pass {best.number}"
    if obstacle == _OVER_BUDGET and rule.support.goals is None:  # the others are judged as classifiers
        rule, source = best_within_budget(data, kernel, params, {source: rule}, deadline)
    shortfall = f"this is not the exact SVM: {obstacle.format(params)}. It is the best model measured, from {source}."
    details = history.certificate(False, best) | {"returned": source}
    warning = STALLED if obstacle == STALLED else shortfall
    return Fitted(rule, details, warning, history.last.steps)


def _run_passes(data: TrainingSet, kernel: Kernel, params: SvmParams, deadline: float) -> tuple[History, str | None]:
    """The passes, and what cut them short, if anything did."""
    blocks = unscored = data.blocks.map(PassBlock.of).cache()
    in_tasks = BlockSolver(blocks, params.seed)
    pool = Pool(kernel, _first_candidates(data, blocks, kernel, params), params.cost, in_tasks=in_tasks)
    fine = _takes_all_at_once(data, params)
    history: History | None = None
    while True:
        # 1. Solve over the candidates. With no time at all, the first solve would leave a constant.
        solved, band = _solve(
            blocks, pool, params.tol, fine, deadline if history else max(deadline, time.monotonic() + 1)
        )
        rule, late = pool.rule(), time.monotonic() > deadline
        if history and (len(rule) > params.budget or (late and not solved)):
            return history, OUT_OF_TIME if late else _OVER_BUDGET

        # 2. Score all the other rows.
        this = _next_pass(history, rule, pool, band, params)
        keeps_margins = blocks.caches_for_free or data.rows * len(rule) / blocks.cores > _WORTH_KEEPING
        scored = blocks.map(this.scored).cache() if keeps_margins else blocks.map(this.scored)
        findings = this.findings(scored)

        # 3. Record how good the rule is.
        measured = _measure(this, findings, pool, params.cost)
        _note(measured, findings, this.limit)
        if history is None:
            history = History.starting_with(measured)
        else:
            history.add(measured)

        # 4. Stop at the optimum, or at a limit.
        if fine and solved and not len(findings.drawn):
            return history, None
        if obstacle := _obstacle(params, solved, deadline, history):
            return history, obstacle

        # 5. Take in the violators, or at first the support vectors of cells.
        fine = len(findings.drawn) <= _START
        if _wants_cells(measured, params, deadline) and (start := _pool_of_cells(data, unscored, pool, params)):
            pool = start
        elif len(keys := np.sort(_newcomers(findings, this))):
            fetched = fetch(scored, keys) if keeps_margins else fetch(blocks, keys, this.scored)
            pool = _next_pool(pool, this, *fetched, params.cost)
        if keeps_margins:
            blocks = scored.succeeding(blocks) if this.number % _LONGEST_CHAIN else unscored


def _takes_all_at_once(data: TrainingSet, params: SvmParams) -> bool:
    """In tiny pairs nearly every row ends as a support vector, so passes would leave out none."""
    return data.rows <= min(max(_BATCH, _TINY_CLASS * len(data.counts)), params.budget)


def _first_candidates(data: TrainingSet, blocks: Partitions[PassBlock], kernel: Kernel, params: SvmParams) -> Examples:
    """Everything if that is little, else a smart sample; for many classes, whose pairs are small, a random one."""
    budget, examples = params.budget, blocks.map(lambda block: block.examples)
    if _takes_all_at_once(data, params):
        return Examples.concatenate(examples.collect()).merged()
    if len(data.counts) > 2 or budget < _START:
        sample = data.sample(min(_BATCH, 500 * len(data.counts), budget), params.seed, "start")
        keys = keys_of(sample)
    else:
        keys = _keys_of_likely_support(data, kernel, params)
    wanted = np.unique(keys)
    return Examples.concatenate(examples.map(lambda rows: rows.take(rows.among(wanted))).filter(len).collect()).merged()


def _keys_of_likely_support(data: TrainingSet, kernel: Kernel, params: SvmParams) -> Array:
    """A draw of the support vectors of a few quick subsamples, with at least one of each class."""
    quick = replace(params, sample_size=500, samples=12, scale_C="none", tol=max(params.tol, _ROUGH_TOL))
    supports = Examples.concatenate([rule.support for rule in subsample_rules(data, kernel, quick)])
    keys = content_keys(supports.X, supports.classes, supports.goals)
    order = np.argsort(lottery(keys, params.seed, "start"))
    one_of_each = order[np.unique(supports.classes[order], return_index=True)[1]]
    return keys[np.union1d(order[: _START - 2], one_of_each)]


def _wants_cells(first: Measured, params: SvmParams, deadline: float) -> bool:
    """Whether the first rule misclassifies more rows than several passes could take in, yet not hopelessly many.

    Under a deadline the passes go on as they are, since each of them leaves a model.
    """
    is_far_from_done = _CELLS_FROM_MISTAKES < first.mistakes <= 4 * params.budget
    return first.number == 1 and is_far_from_done and first.rule.kernel.is_radial and deadline == math.inf


def _pool_of_cells(data: TrainingSet, blocks: Partitions[PassBlock], first: Pool, params: SvmParams) -> Pool | None:
    rule = rule_of_cells(data, blocks.map(lambda block: block.examples), first.kernel, params)
    if rule is None:
        return None
    pool = Pool(first.kernel, rule.support, params.cost, in_tasks=first.in_tasks)
    pool.steps += first.steps
    pool.multipliers[:], pool.sums[:] = rule.multipliers, _margins_in_tasks(blocks, rule, rule.support)
    return pool


def _margins_in_tasks(engine: Partitions[PassBlock], rule: Rule, rows: Examples) -> Array:
    if len(rule) * len(rows) < _WORTH_TASKS:
        return rule.margins(rows)
    return np.concatenate(engine.spread(list(rows.pieces(_ROWS_A_TASK))).map(rule.margins).collect())


def _solve(engine: Partitions[PassBlock], pool: Pool, tol: float, fine: bool, deadline: float) -> tuple[bool, float]:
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
        sums = _margins_in_tasks(engine, unbiased, pool.rows.take(near))
        drift, pool.sums[near] = np.abs(sums - pool.sums[near]).max(), sums
        if drift > band / 4 and band < math.inf:
            band = math.inf
        elif (pool.violations() < tol).all():
            return True, band
    return False, 0.0


def _next_pass(history: History | None, rule: Rule, pool: Pool, band: float, params: SvmParams) -> Pass:
    change = None if history is None else Rule.combination([rule, history.last.rule], [1, -1])
    return Pass(
        1 if history is None else history.last.number + 1,
        rule,
        change if change is not None and len(change) < len(rule) else None,
        replace(rule, exact=True),
        band,
        pool.rows.keys,
        # With the bias in the middle of its range, tol / 2 on each side is LIBSVM's criterion.
        threshold=1 - params.tol / 2,
        limit=max(_BATCH, len(rule)),
        seed=params.seed,
        twins=None if pool.rows.goals is None else Twins.of(pool.rows, pool.sums + pool.bias_terms(rule.bias)),
    )


def _measure(this: Pass, findings: Findings, pool: Pool, C: float) -> Measured:
    """Primal: ½‖w‖² + C·Σ hinge. Dual: Σ λ·goal − ½‖w‖². The pass covered all the rows but the candidates."""
    margins, weights = pool.sums + pool.bias_terms(this.rule.bias), pool.rows.row_weights
    wrong = margins.min(axis=1) <= 0
    half_norm = float((pool.multipliers * (pool.sums - pool.rows.shifts)).sum()) / 2
    hinge = findings.hinge + float(weights @ (1 - margins).clip(min=0).sum(axis=1))
    return Measured(
        this.number,
        this.rule,
        error=findings.error + pool.rows.errors(margins).sum(),
        mistakes=findings.mistakes + int(wrong.sum()),
        primal=half_norm + C * hinge,
        dual=(pool.multipliers * (1 - pool.rows.shifts)).sum() - half_norm,
        steps=pool.steps,
    )


def _note(measured: Measured, findings: Findings, limit: int) -> None:
    violators = f"over {limit:,}" if len(findings.drawn) > limit else f"{len(findings.drawn):,}"
    progress.status(
        f"Pass {measured.number} of the exact SVM: {len(measured.rule):,} support vectors, "
        f"{violators} rows still to take in, duality gap {measured.duality_gap:.1e}"
    )


def _obstacle(params: SvmParams, solved: bool, deadline: float, history: History) -> str | None:
    before, last = history.before_last, history.last
    if time.monotonic() > deadline:
        return OUT_OF_TIME
    if not solved:
        return STALLED
    if last.number >= params.max_passes:
        return OUT_OF_PASSES
    # Every misclassified row ends as a support vector. If they are far too many and stay so, that is noise.
    if before and min(before.mistakes, last.mistakes) > max(4 * params.budget, before.mistakes / 2):
        return _OVER_BUDGET
    return None


def _newcomers(findings: Findings, this: Pass) -> Array:
    """Too many violators are drawn uniformly, because the worst of them are mostly noise."""
    violators = len(findings.drawn)
    if violators > this.limit or not violators:
        return findings.drawn
    return findings.nearest[np.argsort(findings.margins, kind="stable")[: max(_START, 4 * violators)]]


def _next_pool(pool: Pool, this: Pass, new: Examples, margins: Array, C: float) -> Pool:
    worst = (pool.sums + pool.bias_terms(this.rule.bias)).min(axis=1)
    spare = np.flatnonzero((worst < _STAYS_UNDER) & ~pool.multipliers.any(axis=1))
    spare = spare[np.argsort(worst[spare], kind="stable")[: this.limit]]
    kept = np.union1d(np.flatnonzero(pool.multipliers.any(axis=1)), spare)
    result = Pool(pool.kernel, Examples.concatenate([pool.rows.take(kept), new]), C, in_tasks=pool.in_tasks)
    result.steps += pool.steps
    old, added = (np.searchsorted(result.rows.keys, own) for own in (pool.rows.keys[kept], new.keys))
    result.multipliers[old], result.sums[old] = pool.multipliers[kept], pool.sums[kept]
    result.sums[added] = margins - result.bias_terms(this.rule.bias)[added]
    return result
