"""What every reader notes of its labels."""

import math
from collections.abc import Callable

import numpy as np

from kernmill.core.arrays import Array
from kernmill.core.errors import quoted
from kernmill.data.labels import Labels, Name, as_number
from kernmill.io.readers.chunks import Issue, IssueKind

RecordIssue = Callable[[Array, Callable[[int], str]], Issue]
# --max-bad-rows alone would also make bad rows of those with an empty feature.
SKIP_THEM = "skip such rows with --max-bad-rows (and --missing impute, if features have gaps)"
_NOT_FINITE = (b"nan", b"inf", b"infinity")


def _fault(name: Name) -> str | None:
    number = as_number(name)
    if isinstance(name, bytes) and name.lower().lstrip(b"+-") in _NOT_FINITE:
        number = math.nan
    if isinstance(number, float) or (number is not None and abs(number) >= 2**63):
        spelling = name if isinstance(name, bytes) else str(name)
        return (
            f"the label {quoted(spelling)} is real-valued, so it is no class. "
            "Use whole numbers within 64 bits, or text. Finite numbers can also be predicted, with --task regression."
        )
    if isinstance(name, bytes) and name.decode(errors="replace").encode() != name:
        return f"the label {quoted(name)} is not UTF-8. Save the file as UTF-8."
    return None


def badly_labelled(labels: Labels) -> Array:
    return labels.count_by_row([_fault(name) is not None for name in labels.names]) > 0


def find_label_issues(
    labels: Labels,
    bad: Array,
    sets: Array,
    record_issue: RecordIssue,
    unlabelled: Callable[[int], str],
    with_hint: Callable[[str, int], str] = lambda message, row: message,
) -> dict[IssueKind, Issue]:
    """`bad` masks the rows already refused, and `sets` those written as label sets."""

    def first_fault(row: int) -> str:
        faults = filter(None, map(_fault, labels.names_in(row)))
        return with_hint(next(faults), row)

    def several(row: int) -> str:
        return "the row has a label set where one label is expected. Keep one label, or train with --task multilabel."

    refused = badly_labelled(labels) & ~bad
    good = ~(bad | refused)
    issues = {
        IssueKind.BAD_LABEL: record_issue(refused, first_fault),
        IssueKind.LABEL_SET: record_issue(sets & good, several),
    }
    if labels.indptr is not None:
        issues[IssueKind.NO_LABEL] = record_issue((np.diff(labels.indptr) == 0) & good & ~sets, unlabelled)

    has_text = good & (labels.count_by_row([as_number(name) is None for name in labels.names]) > 0)
    issues[IssueKind.TEXT_LABEL] = Issue(int(np.count_nonzero(has_text)), [])
    return issues
