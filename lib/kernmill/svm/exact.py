"""`svm`: smart sampling's second pass, repeated until no row violates the optimality conditions.

The driver holds the candidates, at most about three times `max_support_vectors` rows. It solves over a few itself, and
has many solved in tasks by `blocks`.
"""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from kernmill.core import progress
from kernmill.core.arrays import Array, positions_by_value, positions_in
from kernmill.core.errors import InputError, are_warnings_off, assume
from kernmill.core.hashing import lottery, uniform
from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block
from kernmill.kernels.base import Kernel
from kernmill.kernels.cell_index import SAMPLE_ROWS_PER_CELL, CellIndex
from kernmill.learner.parts import Json
from kernmill.learner.sampling import TrainingSet
from kernmill.learner.start import Support
from kernmill.svm.blocks import BlockSolver
from kernmill.svm.examples import Examples, content_keys, keys_of
from kernmill.svm.kmdr import STALLED, fit_smart, subsample_rules
from kernmill.svm.options import SvmParams
from kernmill.svm.pairs import votes
from kernmill.svm.passes import Findings, History, Measured, Pass, PassBlock, Twins, fetch, smallest
from kernmill.svm.pool import Pool
from kernmill.svm.rule import Rule
from kernmill.svm.solver import SIZES, Sizes

_TINY_CLASS = 50  # rows
_LONGEST_CHAIN = 25  # passes; Spark keeps the lineage of each, and its stack is finite
_WORTH_KEEPING = 2e9  # kernel values for each core; fewer are quicker to compute again than to cache
_ROWS_A_TASK = 16_384
_ROUGH_TOL = 0.1  # while many violators are still to come, a finer solve would be thrown away
_STAYS_UNDER = 1.1  # the margin under which a candidate that is no support vector is kept
_MOST_CELLS = 500  # more rows than fill them are thinned
_VALIDATION_ROWS = 200_000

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


def fit_exact(
    data: TrainingSet,
    kernel: Kernel,
    params: SvmParams,
    deadline: float,
    sizes: Sizes = SIZES,
    start: Support | None = None,
) -> Fitted:
    """`start` has multipliers to begin with. They change the work, and not the optimum."""
    if params.budget < len(data.counts):
        raise InputError(f"--max-support-vectors must be at least the number of classes, {len(data.counts)}.")
    history, obstacle = _run_passes(data, kernel, params, deadline, sizes, start)
    if obstacle is None:
        return Fitted(history.last.rule, history.certificate(True, history.last), steps=history.last.steps)
    best = history.most_trusted()
    rule, source = best.rule, f"pass {best.number}"
    if obstacle == _OVER_BUDGET and rule.support.goals is None:  # the others are judged as classifiers
        rule, source = _best_within_budget(data, kernel, params, {source: rule}, deadline)
    shortfall = f"this is not the exact SVM: {obstacle.format(params)}. It is the best model measured, from {source}."
    details = history.certificate(False, best) | {"returned": source}
    return Fitted(rule, details, STALLED if obstacle == STALLED else shortfall, history.last.steps)


def _run_passes(
    data: TrainingSet, kernel: Kernel, params: SvmParams, deadline: float, sizes: Sizes, start: Support | None
) -> tuple[History, str | None]:
    """The passes, and what cut them short, if anything did."""
    blocks = unscored = data.blocks.map(lambda block: PassBlock.unscored(Examples.by_content(block))).cache()
    examples = blocks.map(lambda block: block.examples)
    # In tiny pairs nearly every row ends as a support vector, so passes would leave out none.
    fine = data.rows <= min(max(sizes.batch_rows, _TINY_CLASS * len(data.counts)), params.budget)
    earlier = _earlier_support(data, start) if start and not fine and len(start.rows) <= params.budget else None
    keys = None if fine else earlier[0] if earlier else _first_keys(data, kernel, params, sizes)
    first = examples if keys is None else _with_keys(examples, keys)
    in_tasks = BlockSolver(blocks, params.seed, sizes)
    pool = Pool(kernel, Examples.concatenate(first.collect()).merged(), params.cost, in_tasks=in_tasks)
    if earlier:
        pool.start_near(*earlier)
        unbiased = Rule.of(kernel, pool.rows, pool.multipliers, np.zeros(len(pool.pairs)))
        pool.sums[:] = _margins(blocks, unbiased, pool.rows, sizes) if len(unbiased) else pool.sums
    history = History()
    while True:
        # 1. Solve over the candidates. With no time at all, the first solve would leave a constant.
        until = deadline if history else max(deadline, time.monotonic() + 1)
        solved, band = _solve(blocks, pool, params.tol, fine, until)
        rule, late = pool.rule(), time.monotonic() > deadline
        if history and (len(rule) > params.budget or (late and not solved)):
            return history, OUT_OF_TIME if late else _OVER_BUDGET

        # 2. Score all the other rows.
        this = _next_pass(history, rule, pool, band, params)
        keeps_margins = blocks.caches_for_free or data.rows * len(rule) / blocks.cores > _WORTH_KEEPING
        scored = blocks.map(this.scored).cache() if keeps_margins else blocks.map(this.scored)
        findings = this.findings(scored)

        # 3. Record how good the rule is.
        history.add(_measure(this, findings, pool, params.cost))
        violators = len(findings.drawn)
        progress.status(
            f"Pass {this.number} of the exact SVM: {len(rule):,} support vectors, "
            f"{'over ' if violators > this.limit else ''}{min(violators, this.limit):,} rows still to take in, "
            f"duality gap {history.entries[-1]['duality_gap']:.1e}"
        )

        # 4. Stop at the optimum, or at a limit.
        if fine and solved and not violators:
            return history, None
        if obstacle := _obstacle(params, solved, deadline, history):
            return history, obstacle

        # 5. Take in the violators. If the first rule misclassifies more rows than several passes could take in, yet
        # not hopelessly many, start from cells. A deadline prefers passes, since each of them leaves a model.
        # New rows move an earlier optimum far, however few they are.
        fine = violators <= (0 if earlier and this.number == 1 else sizes.start_rows)
        is_far_off = this.number == 1 and sizes.cells_from_mistakes < history.last.mistakes <= 4 * params.budget
        wants_cells = is_far_off and kernel.is_radial and deadline == math.inf and not earlier
        if wants_cells and (cells := _rule_of_cells(data, examples, kernel, params, sizes.cell_rows)):
            pool = pool.succeeded_by(cells.support, params.cost)
            pool.multipliers[:], pool.sums[:] = cells.multipliers, _margins(unscored, cells, cells.support, sizes)
        elif len(keys := np.sort(_newcomers(findings, this.limit, sizes.start_rows))):
            fetched = fetch(scored, keys) if keeps_margins else fetch(blocks, keys, this.scored)
            pool = _next_pool(pool, this, *fetched, params.cost)
        if keeps_margins:
            blocks = scored.succeeding(blocks) if this.number % _LONGEST_CHAIN else unscored


def _with_keys(examples: Partitions[Examples], keys: Array) -> Partitions[Examples]:
    wanted = np.sort(keys)
    return examples.map(lambda rows: rows.take(rows.among(wanted))).filter(len)


def _earlier_support(data: TrainingSet, start: Support) -> tuple[Array, Array] | None:
    """The keys of those rows, and their multipliers. None unless they are of all the classes."""

    def found(block: Block) -> tuple[Array, Array, Array]:
        places = positions_in(start.rows, block.rows)
        known = block.take(places >= 0)
        return keys_of(known), places[places >= 0], known.labels.codes

    keys, places, classes = map(np.concatenate, zip(*data.blocks.map(found).collect(), strict=True))
    return (keys, start.coefficients[places]) if len(np.unique(classes)) == len(data.counts) else None


def _first_keys(data: TrainingSet, kernel: Kernel, params: SvmParams, sizes: Sizes) -> Array:
    """A smart sample with every class in it; for many classes, whose pairs are small, a random sample."""
    if len(data.counts) > 2 or params.budget < sizes.start_rows:
        return keys_of(data.sample(min(sizes.batch_rows, 500 * len(data.counts), params.budget), params.seed, "start"))
    quick = replace(params, sample_size=500, samples=12, scale_C="none", tol=max(params.tol, _ROUGH_TOL))
    supports = Examples.concatenate([rule.support for rule in subsample_rules(data, kernel, quick)])
    keys = content_keys(supports.X, supports.classes, supports.goals)
    order = np.argsort(lottery(keys, params.seed, "start"))
    one_of_each = order[np.unique(supports.classes[order], return_index=True)[1]]
    return keys[np.union1d(order[: sizes.start_rows - 2], one_of_each)]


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
        near = np.flatnonzero((np.abs(pool.margins() - 1) < band).any(axis=1))
        if not len(near):
            return True, band
        unbiased = replace(pool.rule(), bias=np.zeros(len(pool.pairs)), exact=True)
        sums = _margins(engine, unbiased, pool.rows.take(near), pool.sizes)
        drift, pool.sums[near] = np.abs(sums - pool.sums[near]).max(), sums
        if drift > band / 4 and band < math.inf:
            band = math.inf
        elif (pool.violations() < tol).all():
            return True, band
    return False, 0.0


def _margins(engine: Partitions[PassBlock], rule: Rule, rows: Examples, sizes: Sizes) -> Array:
    if len(rule) * len(rows) < sizes.values_worth_a_job:
        return rule.margins(rows)
    return np.concatenate(engine.spread(list(rows.pieces(_ROWS_A_TASK))).map(rule.margins).collect())


def _next_pass(history: History, rule: Rule, pool: Pool, band: float, params: SvmParams) -> Pass:
    change = Rule.combination([rule, history.last.rule], [1, -1]) if history else rule
    return Pass(
        len(history) + 1,
        rule,
        change if len(change) < len(rule) else None,
        band,
        pool.rows.keys,
        # With the bias in the middle of its range, tol / 2 on each side is LIBSVM's criterion.
        threshold=1 - params.tol / 2,
        limit=max(pool.sizes.batch_rows, len(rule)),
        seed=params.seed,
        twins=None if pool.rows.goals is None else Twins.of(pool.rows, pool.margins()),
    )


def _measure(this: Pass, of_others: Findings, pool: Pool, C: float) -> Measured:
    """Primal: ½‖w‖² + C·Σ hinge. Dual: Σ λ·goal − ½‖w‖². The pass covered all the rows but the candidates."""
    of_candidates = Findings.of(pool.rows, pool.margins(), this.threshold)
    half_norm = float((pool.multipliers * (pool.sums - pool.rows.shifts)).sum()) / 2
    return Measured(
        this.number,
        this.rule,
        error=of_others.error + of_candidates.error,
        mistakes=of_others.mistakes + of_candidates.mistakes,
        primal=half_norm + C * (of_others.hinge + of_candidates.hinge),
        dual=(pool.multipliers * (1 - pool.rows.shifts)).sum() - half_norm,
        steps=pool.steps,
    )


def _obstacle(params: SvmParams, solved: bool, deadline: float, history: History) -> str | None:
    if time.monotonic() > deadline:
        return OUT_OF_TIME
    if not solved:
        return STALLED
    if len(history) >= params.max_passes:
        return OUT_OF_PASSES
    # Every misclassified row ends as a support vector. If they are far too many and stay so, that is noise.
    if len(history) > 1 and min(history.mistakes[-2:]) > max(4 * params.budget, history.mistakes[-2] / 2):
        return _OVER_BUDGET
    return None


def _newcomers(findings: Findings, limit: int, fewest: int) -> Array:
    """Too many violators are drawn uniformly, because the worst of them are mostly noise."""
    violators = len(findings.drawn)
    if violators > limit or not violators:
        return findings.drawn
    return findings.nearest[smallest(findings.margins, max(fewest, 4 * violators))]


def _next_pool(pool: Pool, this: Pass, new: Examples, margins: Array, C: float) -> Pool:
    """The support vectors, the other candidates that lie near the margin, and the new rows."""
    worst, is_kept = pool.margins().min(axis=1), pool.multipliers.max(axis=1) > 0
    spare = np.flatnonzero((worst < _STAYS_UNDER) & ~is_kept)
    is_kept[spare[smallest(worst[spare], this.limit)]] = True
    kept = np.flatnonzero(is_kept)
    result = pool.succeeded_by(Examples.concatenate([pool.rows.take(kept), new]), C)
    added = np.searchsorted(result.rows.keys, new.keys)
    old = np.delete(np.arange(len(result.rows)), added)
    result.multipliers[old], result.sums[old] = pool.multipliers[kept], pool.sums[kept]
    result.sums[added] = margins - pool.pairs.bias_terms(this.rule.bias, new.classes)
    return result


def _rule_of_cells(
    data: TrainingSet, rows: Partitions[Examples], kernel: Kernel, params: SvmParams, cell_rows: int
) -> Rule | None:
    """A start for large data: the sum, with no bias, of cells of neighbours solved alone (Hsieh, Si & Dhillon 2014).

    Every cell's multipliers are feasible, so together they are too. Their support vectors are most of the final ones.
    It is None if they are none, or more than the budget.
    """
    cells, C, seed = min(data.rows / cell_rows, _MOST_CELLS), params.cost, params.seed
    index = CellIndex.build(data.sample(math.ceil(cells * SAMPLE_ROWS_PER_CELL), seed, "cells").X, cells, seed)
    share = _MOST_CELLS * cell_rows / data.rows

    def route(block: Examples) -> Iterator[tuple[int, Examples]]:
        kept = block.take(uniform(block.keys, seed, "cells") < share)
        return ((cell, kept.take(members)) for cell, members in positions_by_value(index.cell_of(kept.X)))

    def solve(group: tuple[int, list[Examples]]) -> Iterator[Rule]:
        cell = Examples.concatenate(group[1]).merged()
        drawn = np.argsort(lottery(cell.keys, seed, "within cells"))[: 4 * cell_rows]  # of a cell that cannot be split
        cell = cell.take(np.sort(drawn))
        if np.ptp(cell.classes):
            pool = Pool(kernel, cell, C, _ROUGH_TOL)
            pool.solve(_ROUGH_TOL)
            yield Rule.of(kernel, cell, pool.multipliers, np.zeros(len(pool.pairs)))

    groups = rows.flat_map(route).group(len(index), min(len(index), 8 * rows.cores))
    rules = groups.flat_map(solve).cache("Solving cells as a start")
    if not 0 < sum(rules.map(len).collect()) <= params.budget:
        return None
    gathered = rules.collect()
    return Rule.combination(gathered, [1] * len(gathered))


def _best_within_budget(
    data: TrainingSet, kernel: Kernel, params: SvmParams, rules: dict[str, Rule], deadline: float
) -> tuple[Rule, str]:
    """Chooses among the given rules, scaled-C KMDR and smart sampling, on rows that are no support vectors."""
    budget, rules = params.budget, dict(rules)
    if time.monotonic() < deadline:
        members = subsample_rules(
            data, kernel, replace(params, sample_size=min(budget, 5000), samples=20, scale_C="sqrt")
        )
        if fitting := int(np.searchsorted(np.cumsum(list(map(len, members))), budget, side="right")):
            rules["kmdr"] = Rule.mean(members[:fitting])
    if time.monotonic() < deadline:
        size = min(budget, 10_000)
        smart = replace(params, sample_size=500, samples=10, smart_size=size, smart_samples=min(budget // size, 3))
        if len(rule := fit_smart(data, kernel, smart)) <= budget:
            rules["ss-kmdr"] = rule
    fitted = np.unique(np.concatenate([content_keys(rule.support.X, rule.support.classes) for rule in rules.values()]))
    share, seed = _VALIDATION_ROWS / data.rows, params.seed

    def errors(block: Block) -> Array:
        block = block.take(uniform(block.rows, seed, "validation") < share)
        block = block.take(positions_in(fitted, content_keys(block.X, block.labels.codes)) < 0)
        return np.array([_error(rule, block) for rule in rules.values()])

    name = list(rules)[int(data.blocks.map(errors).total(np.add, "Comparing models").argmin())]
    return rules[name], name


def _error(rule: Rule, rows: Block) -> float:
    return sum(
        piece.row_weights[votes(rule.pairs, rule.decisions(piece.X)).argmax(axis=1) != piece.labels.codes].sum()
        for piece in rows.pieces(rule.batch_rows)
    )
