"""What every reader notes of its labels, and what only the whole data set can then decide."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from kernmill.core.arrays import Array
from kernmill.core.errors import assume, quoted
from kernmill.data.labels import Labels, Name, as_number
from kernmill.io.readers.chunks import MANY_WHOLE_LABELS, Issue, IssueKind
from kernmill.io.readers.survey import Survey
from kernmill.targets.base import Target

RecordIssue = Callable[[Array, Callable[[int], str]], Issue]
# --max-bad-rows alone would also make bad rows of those with an empty feature.
SKIP_THEM = "skip such rows with --max-bad-rows (and --missing impute, if features have gaps)"
_NOT_FINITE = (b"nan", b"inf", b"infinity")
_SURE_FROM = 20  # rows. A model's test file with fewer may well have both the labels 0 and 1 in each.
_RARELY = 0.1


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


def refuse_misread_sets(survey: Survey, target_type: type[Target], has_model: bool) -> None:
    """These are faults of the whole file, so --max-bad-rows does not skip them."""
    if not target_type.one_label_a_row and _are_indicator_lists(survey, has_model):
        survey.refuse(IssueKind.ZERO_ONE_LIST)
    if _is_likely_separator(survey, IssueKind.JOINED_LABEL):
        survey.refuse(IssueKind.JOINED_LABEL, remark=_if_it_is_one(target_type))


def _are_indicator_lists(survey: Survey, has_model: bool) -> bool:
    """[0, 1] alone could be a set. But sets rarely repeat a label, and not all rows have the same set."""
    lists, others = survey.count(IssueKind.ZERO_ONE_LIST), survey.count(IssueKind.OTHER_LIST)
    if survey.count(IssueKind.REPEATING_ZERO_ONE_LIST):
        return lists > others
    return not others and lists >= (_SURE_FROM if has_model else 1)


def _is_likely_separator(survey: Survey, kind: IssueKind) -> bool:
    """Where commas join labels, other marks belong to the labels, as in c#-4.0,java."""
    return survey.count(IssueKind.LABEL_SET) < _RARELY * survey.count(kind)


def _if_it_is_one(target_type: type[Target]) -> str:
    return " If it is one label, say " + ("--task single." if target_type.one_label_a_row else "--label-separator ','.")


def tell_of_doubtful_labels(survey: Survey, target_type: type[Target]) -> None:
    kinds = [IssueKind.DOUBTFUL_LABEL, IssueKind.JOINED_LABEL]
    if not target_type.one_label_a_row and _is_likely_separator(survey, IssueKind.SPACED_LABEL):
        kinds.append(IssueKind.SPACED_LABEL)
    for kind in kinds:
        if count := survey.count(kind):
            place, message = next(survey.places(kind))
            others = f" ({count:,} rows are like this.)" if count > 1 else ""
            assume(f"{place}: {message}{others}")


def has_many_whole_labels(survey: Survey) -> bool:
    if survey.count(IssueKind.TEXT_LABEL):
        return False
    return len(frozenset().union(*(chunk.whole_labels for chunk in survey.chunks))) > MANY_WHOLE_LABELS
