"""Columns that give the label away or only tell the time, and categories that are spelled in two ways."""

from __future__ import annotations

import shlex
from collections.abc import Sequence

import numpy as np

from kernmill.core.arrays import Array
from kernmill.core.errors import assume, warn
from kernmill.core.hashing import lottery
from kernmill.data.blocks import Block
from kernmill.data.columns.base import Column, Counts, Values, columns_of, map_columns
from kernmill.data.labels import Vocabulary

_JUDGED_ROWS = 5000
_LEAK_BELOW = 0.02  # of the changes of label that a column without information would show
_SHOWN = 5


def leaks_in(sample: Block, kinds: Sequence[Column]) -> list[int]:
    """The indices of the columns that alone give the label away, in a sample that is not yet encoded."""
    shuffled = sample.take(np.argsort(lottery(sample.rows, 0, "suspects"))[:_JUDGED_ROWS])
    if not len(shuffled):
        return []
    outcomes = _outcomes(shuffled)
    by_chance = len(outcomes) * (1 - np.sum((np.bincount(outcomes) / len(outcomes)) ** 2))

    def leaks(column: Column, values: Values) -> bool:
        keys = column.sort_keys(values)
        return keys is not None and _gives_away(keys, outcomes, by_chance)

    return np.flatnonzero(map_columns(leaks, len(shuffled), kinds, columns_of(shuffled, kinds))).tolist()


def warn_of_leaks(sample: Block, kinds: Sequence[Column]) -> None:
    """No data can tell a leak from a good predictor."""
    for name in [kinds[index].name for index in leaks_in(sample, kinds)][:_SHOWN]:
        warn(
            f"the column {name!r} alone gives the label away, so it may be a leak. "
            f"If it is not known at the time of prediction, pass --ignore-col {shlex.quote(name)}."
        )


def tell_of_near_spellings(counts: dict[int, Counts], kinds: Sequence[Column]) -> None:
    """Among each column's commonest values. They stay apart, since codes such as a and A may be."""
    for index, counted in counts.items():
        if alike := [" and ".join(map(repr, group[:3])) for group in kinds[index].near_spellings(counted)]:
            assume(
                f"the column {kinds[index].name!r} has values that differ only in case, blanks or a final period "
                f"({'; '.join(alike[:3])}), and they are separate categories. If they mean the same, spell them alike."
            )


def _outcomes(rows: Block) -> Array:
    """A number for each row's label, or set of labels. A quantity is high or low."""
    if rows.labels.numbers is not None:
        return (rows.labels.numbers > np.median(rows.labels.numbers)).astype(np.int64)
    if not rows.labels.names:
        return np.zeros(len(rows), np.int64)
    labels = rows.labels.without_unused()  # those of skipped rows may be no labels at all
    return np.unique(Vocabulary.of(labels.names).hashes(labels), return_inverse=True)[1]


def _gives_away(values: Array, outcomes: Array, by_chance: float) -> bool:
    """Whether the label hardly ever changes from one row to the next, once they are sorted by the column."""
    unavoidable = int(outcomes.max())
    if not unavoidable or by_chance < 20 * unavoidable:  # too few rows of the labels to tell
        return False
    changes = np.count_nonzero(np.diff(outcomes[np.argsort(values, kind="stable")]))
    return bool(changes <= unavoidable + _LEAK_BELOW * by_chance)


MOVES_FROM = 0.85  # a rank correlation; a column that steps once, half way, has 0.87
_FEWEST_ROWS, _CHECKED_ROWS = 30, 32


def telling_time(times: Array, sample: Block, kinds: Sequence[Column]) -> dict[int, float]:
    """The dates and numbers that only tell the time, as a year or a running number does: the closest first.

    Each index comes with its correlation. A column that rises on the whole and at times falls, as a price does, has
    more to say, so it is none of them.
    """
    in_order = np.argsort(times, kind="stable")[: np.count_nonzero(~np.isnan(times))]
    times = times[in_order]
    checked = np.unique(np.searchsorted(times, times[:: max(len(times) // _CHECKED_ROWS, 1)]))

    def correlation(column: Column, values: Values) -> float:
        if not (column.is_plain or column.is_date):
            return 0
        found, some = correlation_of_ranks(values[in_order], times), values[in_order[checked]]
        return 0 if (found * np.diff(some[~np.isnan(some)]) < 0).any() else found

    found = np.array(map_columns(correlation, len(sample), kinds, columns_of(sample, kinds)))
    closest = np.argsort(-np.abs(found), kind="stable")[: np.count_nonzero(np.abs(found) >= MOVES_FROM)]
    return {index: float(found[index]) for index in closest.tolist()}


def correlation_of_ranks(values: Array, order: Array) -> float:
    """Spearman's, over the rows that have a value; 0 if they are few."""
    is_present = ~np.isnan(values)
    ranks = [_ranks(values[is_present]), _ranks(order[is_present])]
    if is_present.sum() < _FEWEST_ROWS or not all(map(np.ptp, ranks)):
        return 0
    return float(np.corrcoef(ranks)[0, 1])


def _ranks(values: Array) -> Array:
    """Twice the mean rank of each value's equals."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((2 * counts.cumsum() - counts)[places])
