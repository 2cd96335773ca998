"""Choosing a model's threshold on rows that it was not fitted on."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, logit

from kernmill.core import progress
from kernmill.core.arrays import Array
from kernmill.core.errors import InputError, assume, warn
from kernmill.data.labels import Label
from kernmill.learner.held_out import HeldOut
from kernmill.learner.model import Model
from kernmill.learner.options import LearnerParams
from kernmill.learner.trainer import AnyTrainer
from kernmill.metrics.estimates import Aim, Curve, Cut, right_sets
from kernmill.metrics.names import THRESHOLD_METRICS
from kernmill.sml.model import SmlModel
from kernmill.workflows.gates import Rejected

_ENOUGH_OF_A_LABEL = 30  # held rows, for a threshold of its own
_ON_PAIRS = {"micro_f1": "f1", "macro_f1": "f1", "hamming_loss": "accuracy"}  # as metrics of yes and no


@dataclass(frozen=True)
class _Held:
    """`values` and `truth` have a column for each label of interest."""

    values: Array
    truth: Array
    weights: Array

    @staticmethod
    def of(held: HeldOut, model: Model) -> _Held:
        target, truth = model.target, held.rows.labels.matrix().astype(bool).toarray()
        values = target.compared(held.predictions, model.has_probabilities)
        return _Held(values, target.of_interest(truth), held.rows.row_weights)


def has_growing_scores(model: Model) -> bool:
    """Plain SML's are sums over its rows, but for the difference of two classes' shares."""
    if not isinstance(model, SmlModel) or model.has_probabilities:
        return False
    return model.target_label is None or not model.rule.kernel.is_radial


def with_tuned_threshold(model: Model, trainer: AnyTrainer) -> Model:
    params = trainer.params
    if not model.target.takes_threshold:
        return model
    if has_growing_scores(model):
        cause = "this SML model's scores grow with its rows, so a threshold cannot be chosen on fewer of them"
        if params.has_floor:
            raise InputError(f"{cause}. Use --kernel rbf with no centroid sketch, or --method sml-ridge.")
        assume(f"{cause}. --optimize chose only its gamma, and SML's own rule decides, unless you state --threshold.")
        return model
    with progress.step("Choosing the threshold"):
        held_out = trainer.held_out(model)
    held = _Held.of(held_out, model) if held_out else None
    if held is None or not held.truth.any() or held.truth.all():
        rows = "held-out rows" if trainer.task.validation is None else "rows of --validation-data"
        raise InputError(
            f"the {rows} lack a class, so no threshold can be chosen. Add rows of it, or state --threshold."
        )
    if model.target_label is None:
        shared, own = _for_sets(held, model, params)
    else:
        shared, own = _for_two_classes(held, model, params), {}
    return model.with_decision(replace(model.decision, threshold=shared, by_label=own))


def _aim(params: LearnerParams, metric: str | None) -> Aim:
    """Without a metric that a threshold moves, one floor leaves the other measure to be made the most of."""
    if metric not in (*THRESHOLD_METRICS, "precision", "recall"):
        metric = (
            "f1" if params.min_precision and params.min_recall else "recall" if params.min_precision else "precision"
        )
    return Aim(str(metric), params.min_precision, params.min_recall)


def _for_two_classes(held: _Held, model: Model, params: LearnerParams) -> float:
    curve = Curve.of(held.values[:, 0], held.truth[:, 0], held.weights)
    cut = curve.best(_aim(params, params.optimize), -curve.costs(*params.error_costs) if params.error_costs else None)
    _tell(cut, params, f"for {model.vocabulary.spoken(model.target.target_index)}", int(held.truth.sum()))
    return cut.threshold


def _for_sets(held: _Held, model: Model, params: LearnerParams) -> tuple[float, dict[Label, float]]:
    """One threshold for all the pairs of a row and a label. For an F1, each label with rows enough has its own."""
    aim, labels = _aim(params, _ON_PAIRS.get(params.optimize or "")), model.vocabulary.labels
    curve = Curve.of(held.values.ravel(), held.truth.ravel(), held.weights.repeat(len(labels)))
    if params.optimize == "subset_accuracy":
        shared = curve.best(aim, right_sets(held.values, held.truth, held.weights, curve.thresholds))
    else:
        shared = curve.best(aim)
    _tell(shared, params, "when all the labels share it", int(held.truth.sum()))
    if params.optimize != "macro_f1" and (params.optimize != "micro_f1" or params.has_floor):
        return shared.threshold, {}
    cuts = {
        labels[place]: Curve.of(held.values[:, place], held.truth[:, place], held.weights).best(aim)
        for place in np.flatnonzero(held.truth.sum(axis=0) >= _ENOUGH_OF_A_LABEL)
    }
    if params.optimize == "micro_f1":
        # Labels differ in how sure the model is of them, but a label's own best threshold is noisy. So go half way.
        halves = {label: _halfway(cut.threshold, shared.threshold) for label, cut in cuts.items()}
        return shared.threshold, halves
    if short := [label for label, cut in cuts.items() if not _meets_floors(cut, params)]:
        shown = ", ".join(map(repr, short[:8]))
        raise Rejected(f"{_floors(params)} cannot be reached for {len(short)} labels ({shown}). Ask for less.")
    return shared.threshold, {label: cut.threshold for label, cut in cuts.items()}


def _halfway(*probabilities: float) -> float:
    return float(expit(logit(np.clip(probabilities, 1e-12, 1 - 1e-12)).mean()))


def _floors(params: LearnerParams) -> str:
    stated = {"--min-precision": params.min_precision, "--min-recall": params.min_recall}
    return " with ".join(f"{flag} {floor:g}" for flag, floor in stated.items() if floor)


def _meets_floors(cut: Cut, params: LearnerParams) -> bool:
    return cut.precision >= (params.min_precision or 0) and cut.recall >= (params.min_recall or 0)


def _tell(cut: Cut, params: LearnerParams, subject: str, positives: int) -> None:
    outcome = f"gives precision {cut.precision:.3f} and recall {cut.recall:.3f} {subject}"
    if cut.is_reached:
        progress.note(f"On rows that were not fitted, the threshold {cut.threshold:.4g} {outcome}.")
    elif _meets_floors(cut, params):
        warn(
            f"{_floors(params)} cannot be reached with any certainty: the threshold {outcome}, but {positives:,} "
            "held-out positives are too few to be sure of that. Ask for less, or add rows."
        )
    else:
        raise Rejected(
            f"{_floors(params)} cannot be reached on rows that were not fitted ({positives:,} positives). The nearest "
            f"threshold {outcome}. Ask for less, or add rows or better columns."
        )
