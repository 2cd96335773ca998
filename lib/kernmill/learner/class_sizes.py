"""Classes that have too few rows to be learned or validated."""

from __future__ import annotations

from kernmill.core.errors import InputError, warn
from kernmill.data.summary import Summary

_JUDGED_FROM = 100  # rows; fewer are plainly a toy
_FEWEST_OTHERS = 5


def check_class_sizes(summary: Summary) -> None:
    """For one label a row."""
    rows, counts = summary.rows, summary.counts
    if rows < _JUDGED_FROM or len(counts) < 2:
        return
    alone, (commonest, most) = sum(count == 1 for count in counts.values()), counts.most_common(1)[0]
    if 2 * alone > rows:
        raise InputError(
            f"{alone:,} of the {rows:,} rows have a label that no other row has, so they are no classes. "
            "Name another column with --label-col; or, if the labels are amounts, state --task regression."
        )
    if rows - most < _FEWEST_OTHERS:
        warn(
            f"all but {rows - most} of the {rows:,} rows have the label {commonest!r}, which leaves too few of the "
            "other classes to learn from or to validate on. Add rows of those."
        )
