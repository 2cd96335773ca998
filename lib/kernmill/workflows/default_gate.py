"""The gate that every pipeline has: a new model must beat a constant, and be no worse than the live model.

Each difference is judged beside its standard error, from a jackknife over parts of the held-out rows.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block
from kernmill.data.predictions import Scored
from kernmill.learner.model import Model
from kernmill.metrics.evaluation import Evaluation
from kernmill.metrics.names import LOWER_IS_BETTER, in_figures, spoken
from kernmill.metrics.numbers import NumberEvaluation
from kernmill.workflows.evaluating import evaluated_in_parts, merged, whole_of
from kernmill.workflows.gates import Measure, Metrics, Rejected

PARTS = 20
# In standard errors: a lead that is proof by itself, one that confirms the fit's own validation, and a real drop.
_SURE_LEAD, _CONFIRMING_LEAD, _SURE_DROP = 3.5, 1.5, 2.5
_SHARE_OF_ERROR, _SHARE_OF_LEAD = 0.05, 0.25  # the usual tolerance is the lesser of these
_REMEDY = "To publish it all the same, set compare = false under [gate] for this run."


@dataclass(frozen=True)
class Measured:
    """One model on the held-out rows."""

    parts: Sequence[Evaluation]

    @cached_property
    def whole(self) -> Evaluation:
        return whole_of(self.parts)

    @cached_property
    def _without_each_part(self) -> list[Evaluation]:
        parts = list(self.parts)
        return [merged(parts[:place] + parts[place + 1 :]) for place in range(len(parts))] if parts[1:] else []

    def value(self, measure: Measure) -> float | None:
        return measure.value_in(self.whole)

    def lead_over(self, other: Measured, measure: Measure) -> tuple[float, float]:
        """By how much it is better, and the standard error of that. Both must have the metric."""
        pairs = zip([self.whole, *self._without_each_part], [other.whole, *other._without_each_part], strict=False)
        values = np.array([[measure.value_in(own) for own in pair] for pair in pairs], np.float64)
        lead, *others = (values[:, 0] - values[:, 1]) * (-1 if measure.metric in LOWER_IS_BETTER else 1)
        defined = np.array(others)[~np.isnan(others)]
        return float(lead), math.sqrt((len(defined) - 1) * defined.var()) if len(defined) else 0.0

    def error(self, measure: Measure) -> float:
        return _error(measure.metric, self.value(measure))


def _error(metric: str, value: float | None) -> float:
    """The distance from a perfect model."""
    return (value or 0.0) if metric in LOWER_IS_BETTER else 1 - (value or 0.0)


def constant_on(rows: Partitions[Block], model: Model, new: Measured) -> Measured:
    """The one answer that suits those rows best."""
    whole, size, is_median = new.whole, model.batch_rows, model.params.get("optimize") == "mae"

    def answered(block: Block) -> Scored:
        if isinstance(whole, NumberEvaluation):
            return block, whole.constant_predictions(len(block), is_median)
        return block, whole.constant_predictions(len(block))

    scored = rows.flat_map(lambda block: block.pieces(size)).map(answered)
    return Measured(evaluated_in_parts(model, [scored], PARTS, calibrated=True))


@dataclass(frozen=True)
class Comparison:
    """`measures` are the default ones that the new model has, the one that tells most first."""

    new: Measured
    constant: Measured
    measures: Sequence[Measure]

    @staticmethod
    def of(model: Model, new: Measured, constant: Measured) -> Comparison:
        names = ["mae"] if model.params.get("optimize") == "mae" else model.target_type.gate_metrics
        if model.target_label is not None:  # with a rare class, accuracy tells nothing and follows the threshold
            names = [name for name in names if name != "accuracy"]
        return Comparison(new, constant, [own for own in map(Measure, names) if new.value(own) is not None])

    @property
    def leads(self) -> dict[str, float]:
        """Over the constant, as shares of its error. A published model keeps them, for the next one's gate."""
        return self.leads_of(self.new.whole.metrics())

    def leads_of(self, metrics: Metrics) -> dict[str, float]:
        errors = {own.metric: self.constant.error(own) for own in self.measures if metrics.get(own.metric) is not None}
        return {name: 1 - _error(name, metrics[name]) / error for name, error in errors.items() if error}

    def enforce_beats_constant(self, has_validated: bool) -> None:
        """`has_validated` says that the fit's own validation found the same, on other rows."""
        if not self.leads:
            raise Rejected("the held-out rows all have one label, so the model cannot be measured. Add rows of others.")
        errors = _CONFIRMING_LEAD if has_validated else _SURE_LEAD
        for measure in self.measures:
            lead, noise = self.new.lead_over(self.constant, measure)
            # Few rows prove nothing, so halving the constant's error will do.
            if lead > min(errors * max(noise, self._noise_of_chance(measure)), self.constant.error(measure) / 2):
                return
        raise Rejected(
            f"{self.in_words(self.measures[0])}, which is not clearly better on {self.new.whole.rows:,} held-out rows. "
            "Check that the labels and the columns belong to the same rows; if they do, add rows or better columns."
        )

    def _noise_of_chance(self, measure: Measure) -> float:
        """Mann and Whitney's, for the AUC. A few rows of a rare class may agree by chance, and seem to have none."""
        counts = self.new.whole.actual
        return math.sqrt((counts.sum() + 1) / (12 * counts.prod())) if measure.metric == "auc" else 0.0

    def enforce_no_worse(self, live: Measured, measure: Measure, max_drop: float | None) -> None:
        if self.new.value(measure) is None or live.value(measure) is None:
            raise Rejected(
                f"{measure.name(self.new.whole)} is undefined on the held-out rows, so the models cannot be compared. "
                "Under [gate], state another metric, or compare = false."
            )
        lead, noise = self.new.lead_over(live, measure)
        if max_drop is None:
            tolerance = _SHARE_OF_ERROR * live.error(measure)
            if self.constant.value(measure) is not None:
                tolerance = min(tolerance, _SHARE_OF_LEAD * abs(self.constant.error(measure) - live.error(measure)))
            max_drop = max(tolerance, _SURE_DROP * noise)
        if -lead > max_drop:
            raise Rejected(f"{self.in_words(measure, live)}: worse by more than {max_drop:.3g}. {_REMEDY}")

    def enforce_keeps_lead(self, earlier_leads: Mapping[str, float]) -> None:
        """Data that is broken misleads the live model as well, so its figure of its own day counts too."""
        measure = self.measures[0]
        if (earlier := earlier_leads.get(measure.metric)) is None:
            return
        lead, noise = self.new.lead_over(self.constant, measure)
        if lead + _SURE_DROP * noise < earlier * self.constant.error(measure) / 2:
            raise Rejected(
                f"{self.in_words(measure)}. That is {self.leads[measure.metric]:.0%} less error, where the live model "
                f"had {earlier:.0%} less on rows of its own time. Check how the data was made. {_REMEDY}"
            )

    def in_words(self, measure: Measure, live: Measured | None = None) -> str:
        others = {"the live model": live, "a constant": self.constant}
        values = {name: own.value(measure) for name, own in others.items() if own}
        rivals = " and ".join(f"{in_figures(value)} for {name}" for name, value in values.items() if value is not None)
        name = measure.name(self.new.whole)
        name = spoken(name) if name == measure.metric else name
        return f"{name} is {in_figures(self.new.value(measure))}, against {rivals}"
