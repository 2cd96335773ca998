"""Fitting fold models, and scoring their held-out rows.

A fit of a sample is one task, which gathers its rows: at most `Sizes.task_bytes`. Such fits share one job.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce

from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block
from kernmill.learner.held_out import HeldOut, joined_folds, quietly, scored
from kernmill.learner.model import Model
from kernmill.learner.problem import Problem, in_memory
from kernmill.learner.task import Budget

FoldFitter = Callable[[Problem, Budget], Sequence[Model]]


@dataclass(frozen=True)
class Selection:
    """Some rows of each block. Selections from the same blocks can share a pass."""

    source: Partitions[Block]
    take: Callable[[Block], Block]

    @property
    def blocks(self) -> Partitions[Block]:
        return self.source.map(self.take).filter(len)


@dataclass(frozen=True)
class Fold:
    problem: Problem
    fitted: Selection
    measured: Selection


@dataclass(frozen=True)
class Pending:
    """One trainer's fold models. `keep` is given their predictions, one for each variant."""

    folds: Sequence[Callable[[], Fold]]  # each may need an encoding of its own
    fitters: Sequence[FoldFitter]
    fits_in_tasks: bool  # else its rows stay in their partitions, and the driver runs one fit at a time
    keep: Callable[[list[HeldOut]], None]


def fit_folds(pending: Iterable[Pending | None], budget: Budget) -> None:
    """Those that fit in tasks take one job together."""
    due = list(filter(None, pending))
    together, others = [own for own in due if own.fits_in_tasks], [own for own in due if not own.fits_in_tasks]
    if together:
        _fit_in_tasks(together, budget.share(len(together) / len(due)))
    for place, own in enumerate(others):
        (fitter,), count, of_own = own.fitters, len(own.folds), budget.share(1 / (len(others) - place))
        folds = enumerate(make() for make in own.folds)
        by_fold = (
            _predictions(
                fold.problem, fitter, fold.fitted.blocks, fold.measured.blocks, of_own.share(1 / (count - done))
            )
            for done, fold in folds
        )
        own.keep(joined_folds(by_fold))


def _predictions(
    problem: Problem, fitter: FoldFitter, fitted: Partitions[Block], measured: Partitions[Block], budget: Budget
) -> list[list[HeldOut]]:
    """For each of the fitter's models, in parts. There is none if the rows are too few."""
    with quietly():
        rows = problem.only(fitted)
        return scored(fitter(rows, budget), measured) if rows else []


_Route = tuple[Callable[[Block], Block], bool, range]  # which rows, whether they are fitted, and their tasks
_Sent = tuple[bool, Block]


def _fit_in_tasks(pending: Sequence[Pending], budget: Budget) -> None:
    fits: list[tuple[Problem, FoldFitter]] = []
    routes: dict[Partitions[Block], list[_Route]] = defaultdict(list)
    for own in pending:
        for fold in (make() for make in own.folds):
            tasks = range(len(fits), len(fits) + len(own.fitters))
            fits += [(fold.problem.without_rows(), fitter) for fitter in own.fitters]
            for rows in (fold.fitted, fold.measured):
                routes[rows.source].append((rows.take, rows is fold.fitted, tasks))
    sent = reduce(
        lambda before, after: before.followed_by(after),
        (source.flat_map(partial(_sent, own)) for source, own in routes.items()),
    )
    level, seconds = budget.level, budget.seconds_left / math.ceil(len(fits) / sent.cores)

    def run(group: tuple[int, list[_Sent]]) -> tuple[int, list[list[HeldOut]]]:
        task, rows = group
        fitted, measured = (in_memory([block for mark, block in rows if mark is side]) for side in (True, False))
        return task, _predictions(*fits[task], fitted, measured, Budget(level).within(seconds))  # by its own clock

    by_task = dict(sent.group(len(fits)).map(run).collect())
    results = (by_task.get(task, []) for task in range(len(fits)))
    for own in pending:
        own.keep(joined_folds([[variant for _ in own.fitters for variant in next(results)] for _ in own.folds]))


def _sent(routes: Sequence[_Route], block: Block) -> Iterator[tuple[int, _Sent]]:
    for take, is_fitted, tasks in routes:
        if len(rows := take(block)):
            yield from ((task, (is_fitted, rows)) for task in tasks)
