"""The user's say in how scores become predictions. The target applies it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from kernmill.core.errors import InputError
from kernmill.data.labels import Label, Vocabulary, loose_spelling

_COMMON_ABOVE = 0.55  # of two classes that are about even, neither is the common one
# Of labels like these, the larger is the one of interest even where it is common.
_YES, _NO = ("1", "true", "t", "yes", "y", "positive", "pos"), ("0", "-1", "false", "f", "no", "n", "negative", "neg")


class Interval(NamedTuple):
    """It reaches from the prediction + below · the row's spread to the prediction + above · that."""

    share: float  # of the true values that it should hold
    below: float
    above: float
    least: float | None  # no bound is lower
    zero_up_to: float | None = None  # for a prediction up to this, the label is often 0, so the interval starts there


@dataclass(frozen=True)
class Decision:
    """A threshold is a probability where the model has those, and otherwise a score."""

    target: Label | None = None  # of two classes; None is the larger, by default
    threshold: float | None = None
    by_label: dict[Label, float] = field(default_factory=dict)  # the labels that do not share `threshold`
    at_least_one: bool = False
    error_costs: tuple[float, float] | None = None  # of missing the target, and of a false alarm
    interval: Interval | None = None

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"by_label": [list(pair) for pair in self.by_label.items()]}

    @staticmethod
    def from_json(stored: dict[str, Any]) -> Decision:
        costs = tuple(stored.get("error_costs") or ()) or None
        interval = Interval(*stored["interval"]) if stored.get("interval") else None
        by_label = dict(stored["by_label"])
        return Decision(stored["target"], stored["threshold"], by_label, stored["at_least_one"], costs, interval)


def refuse_impossible_probability(threshold: float) -> None:
    if not 0 <= threshold <= 1:
        raise InputError(f"this model has probabilities, so --threshold must lie from 0 to 1, not at {threshold:g}.")


def refuse_unclear_target(subject: str, vocabulary: Vocabulary, share: float) -> None:
    """`share` is that of the larger of two labels, which is the target unless one is stated."""
    other, target = vocabulary.labels
    is_yes = loose_spelling(str(target)) in _YES and loose_spelling(str(other)) in _NO
    if share > _COMMON_ABOVE and not is_yes and vocabulary.positive is None:
        raise InputError(
            f"{subject} would be about {target!r}, the common class ({share:.0%} of the rows), only because that label "
            f"sorts last. Say which class it is about, with --target-label {other} or --target-label {target}."
        )
