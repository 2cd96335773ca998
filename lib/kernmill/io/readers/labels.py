"""What every reader notes of its labels, and what only the whole data set can then decide."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from kernmill.core.arrays import Array
from kernmill.core.errors import assume, quoted
from kernmill.data.labels import Labels, Name, as_number
from kernmill.io.readers.chunks import MANY_WHOLE_LABELS, IssueKind, RowIssues, Survey
from kernmill.targets.base import Target

# --max-bad-rows alone would also make bad rows of those with an empty feature.
SKIP_THEM = "skip such rows with --max-bad-rows (and --missing impute, if features have gaps)"
_SEVERAL = "the row has a label set where one label is expected. Keep one label, or train with --task multilabel."
_NOT_FINITE = (b"nan", b"inf", b"infinity")
_LARGEST = float(np.finfo(np.float32).max)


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


def note_label_issues(
    labels: Labels,
    sets: Array,
    issues: RowIssues,
    unlabelled: Callable[[int], str],
    hint: Callable[[int], str] = lambda row: "",
) -> None:
    """`sets` masks the rows that are written as label sets."""

    def first_fault(row: int) -> str:
        return next(filter(None, map(_fault, labels.names_in(row)))) + hint(row)

    refused = badly_labelled(labels) & ~issues.bad
    good = ~(issues.bad | refused)
    issues.note(IssueKind.BAD_LABEL, refused, first_fault)
    issues.note(IssueKind.LABEL_SET, sets & good, lambda row: _SEVERAL)
    if labels.indptr is not None:
        issues.note(IssueKind.NO_LABEL, (np.diff(labels.indptr) == 0) & good & ~sets, unlabelled)
    has_text = labels.count_by_row([as_number(name) is None for name in labels.names]) > 0
    issues.note(IssueKind.TEXT_LABEL, has_text & good)


def refuse_misread_sets(survey: Survey, target_type: type[Target], has_model: bool) -> None:
    """These are faults of the whole file, so --max-bad-rows does not skip them."""
    if not target_type.one_label_a_row and _are_indicator_lists(survey, has_model):
        survey.refuse(IssueKind.ZERO_ONE_LIST)
    if _is_likely_separator(survey, IssueKind.JOINED_LABEL):
        option = "--task single" if target_type.one_label_a_row else "--label-separator ','"
        survey.refuse(IssueKind.JOINED_LABEL, remark=f" If it is one label, say {option}.")


def _are_indicator_lists(survey: Survey, has_model: bool) -> bool:
    """[0, 1] alone could be a set. But sets rarely repeat a label, and not all rows have the same set."""
    lists, others = survey.count(IssueKind.ZERO_ONE_LIST), survey.count(IssueKind.OTHER_LIST)
    if survey.count(IssueKind.REPEATING_ZERO_ONE_LIST):
        return lists > others
    return not others and lists >= (20 if has_model else 1)  # a few test rows may well each have both labels


def _is_likely_separator(survey: Survey, kind: IssueKind) -> bool:
    """Where commas join labels, other marks belong to the labels, as in c#-4.0,java."""
    return 10 * survey.count(IssueKind.LABEL_SET) < survey.count(kind)


def tell_of_ambiguous_labels(survey: Survey, target_type: type[Target]) -> None:
    kinds = [IssueKind.PERHAPS_MISSING, IssueKind.JOINED_LABEL]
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


def numbers_of(labels: Labels) -> Array:
    """Each row's label; NaN unless it has one, and that is a number that float32 holds."""
    numbers, is_one = np.full(labels.rows, np.nan), np.diff(labels.pointers) == 1
    values = _parsed(labels.names)  # type: ignore[arg-type]  # the scanner's names are bytes
    numbers[is_one] = np.where(np.abs(values) <= _LARGEST, values, np.nan)[labels.codes[labels.pointers[:-1][is_one]]]
    return numbers


def _parsed(names: tuple[bytes, ...]) -> Array:
    if not b"".join(names).translate(None, b"0123456789+-.eE"):  # the usual case, and a quick one
        with suppress(ValueError):
            return np.array(names, "S").astype(np.float64)
    numbers = map(as_number, names)
    return np.array([np.nan if number is None or abs(number) > _LARGEST else number for number in numbers], np.float64)
