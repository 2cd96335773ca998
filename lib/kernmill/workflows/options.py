"""From the options that the user stated to a learner's checked parameters."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from kernmill.core.errors import InputError
from kernmill.core.options import options_of
from kernmill.learner.options import LearnerParams
from kernmill.methods import DEFAULT_METHODS, LEARNER_OPTIONS, METHODS
from kernmill.metrics.names import PROBABILITY_METRICS
from kernmill.search.options import AutoParams
from kernmill.sml.options import SmlParams
from kernmill.svm.options import SvmParams
from kernmill.targets.base import Target
from kernmill.targets.decision import refuse_impossible_probability

Stated = Mapping[str, Any]  # learner options by name; one that the user left alone is absent


def method_of(stated: Stated, target_type: type[Target]) -> str:
    method = LEARNER_OPTIONS["method"].read(stated.get("method"))
    if method is not None:
        return str(method)
    if DEFAULT_METHODS[target_type.task] != "auto":
        return DEFAULT_METHODS[target_type.task]
    # C, class weights and the SVM's own options ask for an SVM.
    compared = {entry.name for entry in options_of(AutoParams)} - {"C", "class_weight"}
    of_svm = {entry.name for entry in options_of(SvmParams)} - compared
    # So does a threshold that can only be a score.
    is_score = not 0 < LEARNER_OPTIONS["threshold"].read(stated.get("threshold", 0.5)) < 1
    return "svm" if of_svm & stated.keys() or is_score else "auto"


def learner_params(stated: Stated, target_type: type[Target]) -> LearnerParams:
    """The checked options of the method that was asked for, or of the default one."""
    target_type.refuse_meaningless(stated)
    method = method_of(stated, target_type)
    learner = METHODS[method]
    if method == "sml-ridge":  # it always has probabilities
        stated = {name: value for name, value in stated.items() if name != "probability" or not value}
    own = {entry.name for entry in options_of(learner.params)}
    for name in stated:
        if name not in own:
            flag = LEARNER_OPTIONS[name].flag
            raise InputError(f"{flag} does not apply to --method {method}. Remove it, or change the method.")
    if target_type.task not in learner.trainers:
        able = " or ".join(name for name, other in METHODS.items() if target_type.task in other.trainers)
        needs = "needs one label a row" if target_type.has_names else "only classifies"
        raise InputError(f"the data has {target_type.plural}, and --method {method} {needs}. Use {able}.")
    params = learner.params(**{**stated, "method": method})
    if target_type.has_names and _needs_probabilities(params):
        params = learner.params(**{**stated, "method": method, "probability": True})
    _check_threshold(params)
    if params.scale == "learned" and not target_type.has_names:
        raise InputError(
            f"--scale learned is not for {target_type.plural}. Use --method gp, which learns its whole kernel."
        )
    return params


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


def validation_path(stated: Stated) -> str | None:
    return stated.get("validation_data")
