"""The learner options that the user stated, and the parameters that they make for each kind of target."""

from __future__ import annotations

from typing import Any

from kernmill.core.errors import InputError
from kernmill.core.options import options_of
from kernmill.learner.options import AutoParams, LearnerParams
from kernmill.methods import DEFAULT_METHODS, LEARNER_OPTIONS, METHODS
from kernmill.metrics.names import PROBABILITY_METRICS
from kernmill.sml.options import SmlParams
from kernmill.svm.options import SvmParams
from kernmill.targets.base import Target
from kernmill.targets.decision import refuse_impossible_probability
from kernmill.targets.names import OF_LOSS


class Request:
    """Each value is checked as it is given. The method can be settled only once the data has shown its target."""

    def __init__(self, **stated: Any) -> None:
        """An option that the user left alone is absent."""
        self._stated = {name: LEARNER_OPTIONS[name].read(value) for name, value in stated.items()}
        self.method: str | None = self._stated.get("method")
        shared = {entry.name for entry in options_of(LearnerParams)}
        self.common = LearnerParams(**{name: value for name, value in self._stated.items() if name in shared})

    def __contains__(self, name: str) -> bool:
        return name in self._stated

    @property
    def stated(self) -> dict[str, Any]:
        return dict(self._stated)

    def replaced(self, **changes: Any) -> Request:
        return Request(**self._stated | changes)

    def without(self, name: str) -> Request:
        return Request(**{key: value for key, value in self._stated.items() if key != name})

    def params_for(self, target_type: type[Target]) -> LearnerParams:
        """Of the method that was asked for, or of the default one."""
        target_type.refuse_meaningless(self._stated)
        method = self.method or self._default_method(target_type)
        if self.method in (None, "auto") and self._needs_gp:
            method = "gp"
        if self.common.optimize == "pinball" and method != "gp":
            raise InputError(f"--optimize pinball does not apply to --method {method}. Use --method gp.")
        learner, values = METHODS[method], dict[str, Any](self._stated, method=method)
        if method == "sml-ridge" and values.get("probability"):  # it always has them
            del values["probability"]
        own = {entry.name for entry in options_of(learner.params)}
        if foreign := [LEARNER_OPTIONS[name].flag for name in values if name not in own]:
            raise InputError(f"{foreign[0]} does not apply to --method {method}. Remove it, or change the method.")
        if target_type.task not in learner.trainers:
            able = " or ".join(name for name, other in METHODS.items() if target_type.task in other.trainers)
            needs = "needs one label a row" if target_type.has_names else "only classifies"
            raise InputError(f"the data has {target_type.plural}, and --method {method} {needs}. Use {able}.")
        params = learner.params(**values)
        if target_type.has_names and _needs_probabilities(params):
            values["probability"] = True
            params = learner.params(**values)
        _check_threshold(params)
        if params.scale == "learned" and not target_type.has_names:
            raise InputError(
                f"--scale learned is not for {target_type.plural}. Use --method gp, which learns its whole kernel."
            )
        return params

    @property
    def states_loss(self) -> bool:
        """Which only numbers have."""
        return bool(self._stated.keys() & OF_LOSS) or self.common.optimize in ("deviance", "pinball")

    @property
    def _needs_gp(self) -> bool:
        return bool(self._stated.keys() & {*OF_LOSS, "monotone"}) or self.common.optimize == "pinball"

    def _default_method(self, target_type: type[Target]) -> str:
        """C, class weights and the SVM's own options ask for an SVM. So does a threshold that can only be a score."""
        compared = {entry.name for entry in options_of(AutoParams)} - {"C", "class_weight"}
        of_svm = {entry.name for entry in options_of(SvmParams)} - compared
        is_score = self.common.threshold is not None and not 0 < self.common.threshold < 1
        default = DEFAULT_METHODS[target_type.task]
        return "svm" if default == "auto" and (of_svm & self._stated.keys() or is_score) else default


def _needs_probabilities(params: LearnerParams) -> bool:
    if params.method == "auto" or params.optimize in PROBABILITY_METRICS:
        return True
    if params.error_costs and params.threshold is None:
        return True
    if not isinstance(params, SmlParams) or callable(params.kernel):
        return False
    # Plain SML's sums differ between rows by orders of magnitude, so no one threshold would suit them.
    return params.tunes_threshold and params.kernel_class.is_radial and params.sketch != "centroid"


def _check_threshold(params: LearnerParams) -> None:
    if params.threshold is None:
        return
    if params.has_floor:
        raise InputError("--min-precision and --min-recall choose the threshold, so leave them or --threshold out.")
    if params.method in ("logistic", "gp", "sml-ridge") or getattr(params, "probability", False):
        refuse_impossible_probability(params.threshold)
