"""What only the whole data set can decide about labels that may be sets, or may be missing."""

from __future__ import annotations

from kernmill.core.errors import assume
from kernmill.io.readers.chunks import MANY_WHOLE_LABELS, IssueKind
from kernmill.io.readers.survey import Survey
from kernmill.targets.base import Target

_SURE_FROM = 20  # rows. A model's test file with fewer may well have both the labels 0 and 1 in each.
_RARELY = 0.1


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
