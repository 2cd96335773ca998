"""The errors and warnings about labels that only the whole data set can decide."""

from __future__ import annotations

import numpy as np

from kernmill.core.errors import warn
from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block
from kernmill.data.label_spellings import warn_of_lookalikes
from kernmill.data.labels import MAX_LABELS, as_text
from kernmill.io.readers.chunks import MANY_WHOLE_LABELS, IssueKind
from kernmill.io.readers.survey import Survey
from kernmill.targets.base import Target

_SURE_FROM = 20  # rows. A model's test file with fewer may well have both the labels 0 and 1 in each.
_RARELY = 0.1


def refuse_misread_sets(survey: Survey, target_type: type[Target], has_model: bool) -> None:
    """These are faults of the whole file, so --max-bad-rows does not skip them."""
    if target_type.one_label_a_row:
        return
    if _are_indicator_lists(survey, has_model):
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


def warn_of_label_doubts(survey: Survey, target_type: type[Target]) -> None:
    _warn_at_first(survey, IssueKind.DOUBTFUL_LABEL)
    _warn_at_first(survey, IssueKind.JOINED_LABEL, _if_it_is_one(target_type))
    if not target_type.one_label_a_row and _is_likely_separator(survey, IssueKind.SPACED_LABEL):
        _warn_at_first(survey, IssueKind.SPACED_LABEL, _if_it_is_one(target_type))


def _warn_at_first(survey: Survey, kind: IssueKind, remark: str = "") -> None:
    if count := survey.count(kind):
        place, message = next(survey.places(kind))
        others = f" ({count:,} rows are like this.)" if count > 1 else ""
        warn(f"{place}: {message}{remark}{others}")


def warn_of_label_spellings(survey: Survey, blocks: Partitions[Block]) -> None:
    """For training data. Text labels cost a pass, which brings the driver little more than MAX_LABELS of them."""
    if survey.count(IssueKind.TEXT_LABEL) and survey.count(IssueKind.NUMBER_LABEL):
        place, label = next(survey.places(IssueKind.TEXT_LABEL))
        warn(f"{place}: the label {label} is text and others are numbers, so all are read as text. Is it a stray line?")
    if survey.count(IssueKind.TEXT_LABEL, IssueKind.WORD_LABEL):
        warn_of_lookalikes(blocks.map(_spellings).total(_gathered))


def _spellings(block: Block) -> set[str]:
    labels = block.labels if block.skipped is None else block.labels.take(np.flatnonzero(~block.skipped))
    return set(map(as_text, labels.used_names()))


def _gathered(spellings: set[str], more: set[str]) -> set[str]:
    if len(spellings) <= MAX_LABELS:  # past the limit the labels are refused
        spellings |= more
    return spellings


def has_many_whole_labels(survey: Survey) -> bool:
    if survey.count(IssueKind.TEXT_LABEL, IssueKind.WORD_LABEL):
        return False
    return len(frozenset().union(*(chunk.whole_labels for chunk in survey.chunks))) > MANY_WHOLE_LABELS


def warn_of_rare_fractions(fractions: int, rows: int, place: str) -> None:
    """Where those alone have made the labels quantities."""
    if fractions < _RARELY * rows:
        warn(
            f"{place}: only {fractions:,} of the {rows:,} labels have a fraction, and so all are taken as numbers. "
            "Confirm that with --task regression. If they are classes, --task single names the odd ones."
        )
