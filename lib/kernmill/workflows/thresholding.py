"""Choosing a model's threshold on rows that it was not fitted on."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import expit, logit

from kernmill.core import progress
from kernmill.core.arrays import Array
from kernmill.core.errors import InputError, KernmillWarning, warn
from kernmill.core.options import options_of
from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block
from kernmill.data.labels import Label
from kernmill.data.predictions import Scored
from kernmill.data.summary import Summary, by_label, training_rows
from kernmill.learner.holdout import Holdout
from kernmill.learner.model import Model
from kernmill.learner.options import BROADCAST_LIMIT, ClassifierParams, LearnerParams
from kernmill.learner.parts import Json
from kernmill.learner.task import Task
from kernmill.methods import METHODS
from kernmill.metrics.names import THRESHOLD_METRICS
from kernmill.metrics.thresholds import Aim, Curve, Cut, right_sets
from kernmill.sml.model import SmlModel
from kernmill.workflows.gates import warn_of_default_target

_ENOUGH_OF_A_LABEL = 30  # held rows, for a threshold of its own
_RUNS = 8
_ON_PAIRS = {"micro_f1": "f1", "macro_f1": "f1", "hamming_loss": "accuracy"}  # as metrics of yes and no
_AIMS = ("optimize", "threshold", "min_precision", "min_recall")


@dataclass(frozen=True)
class _Held:
    """`values` and `truth` have a column for each label of interest."""

    values: Array
    truth: Array
    weights: Array


def tunes_threshold(params: LearnerParams) -> bool:
    return params.threshold is None and (params.has_floor or params.optimize in THRESHOLD_METRICS)


def has_growing_scores(model: Model) -> bool:
    """Plain SML's are sums over its rows, but for the difference of two classes' shares."""
    if not isinstance(model, SmlModel) or model.has_probabilities:
        return False
    return model.target_label is None or not model.rule.kernel.is_radial


def with_tuned_threshold(model: Model, data: Partitions[Block], params: LearnerParams, task: Task) -> Model:
    if not model.target.takes_threshold:
        return model
    if has_growing_scores(model):
        cause = "this SML model's scores grow with its rows, so a threshold cannot be chosen on fewer of them"
        if params.has_floor:
            raise InputError(f"{cause}. Use --kernel rbf with no centroid sketch, or --method sml-ridge.")
        warn(f"{cause}. --optimize steered its gamma only.")
        return model
    with progress.step("Choosing the threshold"), progress.listening(progress.Listener()):
        if task.validation is None:
            parts = _from_further_fits(model, data, params, task)
        else:
            parts = _from_validation_data(model, task.validation, params.seed)
    if not any(part.truth.any() for part in parts) or all(part.truth.all() for part in parts):
        rows = "held-out rows" if task.validation is None else "rows of --validation-data"
        raise InputError(
            f"the {rows} lack a class, so no threshold can be chosen. Add rows of it, or state --threshold."
        )
    held = _Held(*(np.concatenate([vars(part)[name] for part in parts]) for name in ("values", "truth", "weights")))
    if model.target_label is None:
        shared, own = _for_sets(held, model, params)
    else:
        shared, own = _for_two_classes(held, model, params), {}
    return model.with_decision(replace(model.decision, threshold=shared, by_label=own))


def _plan(model: Model, summary: Summary, seed: int) -> Holdout:
    vocabulary = model.vocabulary
    known = {name: count for name, count in summary.counts.items() if vocabulary.places([name])[0] >= 0}
    class_counts = by_label(vocabulary, known) if model.target.one_label_a_row else None
    return Holdout.plan(summary.rows, vocabulary, class_counts, seed)


def _from_validation_data(model: Model, validation: Partitions[Block], seed: int) -> list[_Held]:
    data, summary = training_rows(validation)
    holdout = _plan(model, summary, seed).without_fitting(summary.rows)
    return _scored(model, model, data.map(lambda block: holdout.measured(block, 0)))


def _from_further_fits(model: Model, data: Partitions[Block], params: LearnerParams, task: Task) -> list[_Held]:
    data, summary = training_rows(data)
    holdout, parts = _plan(model, summary, params.seed), []
    if params.validation == "runs":
        last = max(summary.blocks, key=lambda block: block.first_row)
        holdout = replace(holdout, run_length=(last.first_row + last.rows) / _RUNS)
    for fold in range(holdout.folds):
        if stand_in := _refitted(model, data.map(partial(holdout.rest, fold=fold)), params, task):
            parts += _scored(model, stand_in, data.map(partial(holdout.measured, fold=fold)))
    return parts


def _refitted(model: Model, rows: Partitions[Block], params: LearnerParams, task: Task) -> Model | None:
    """The model's own method and settings on fewer rows; None if those lack a class."""
    left = rows.filter(len).map(Summary.of).fold(Summary.merge)
    labels_left = len(set(model.vocabulary.places(left.counts).tolist())) if left else 0
    if labels_left < (2 if model.target.one_label_a_row else 1):
        return None
    learner = METHODS[model.params["method"]]
    settled: Json = {entry.name: model.params.get(entry.name) for entry in options_of(learner.params)}
    settled |= dict.fromkeys(_AIMS) | {"kernel": params.kernel}
    if issubclass(learner.params, ClassifierParams):
        settled["probability"] = False  # reuse the full model's calibration
    own_task = Task(task.target_type, model.vocabulary.labels, None, model.learned_scaling, model.params, task.slots)
    with warnings.catch_warnings(action="ignore", category=KernmillWarning):  # the first fit has given them
        return model.lend_calibration(learner.fit(rows, learner.params(**settled), own_task))


def _scored(model: Model, stand_in: Model, rows: Partitions[Block]) -> list[_Held]:
    vocabulary, has_probabilities = model.vocabulary, model.has_probabilities
    target = model.target

    def held(scored: Scored) -> _Held:
        block, predictions = scored
        truth = vocabulary.indicator(block.labels)[0].astype(bool).toarray()
        return _Held(target.compared(predictions, has_probabilities), target.of_interest(truth), block.row_weights)

    return [part for wave in stand_in.score(rows.filter(len), BROADCAST_LIMIT) for part in wave.map(held).collect()]


def _aim(params: LearnerParams, metric: str | None) -> Aim:
    """Without a metric that a threshold moves, one floor leaves the other measure to be made the most of."""
    if metric not in (*THRESHOLD_METRICS, "precision", "recall"):
        metric = (
            "f1" if params.min_precision and params.min_recall else "recall" if params.min_precision else "precision"
        )
    return Aim(str(metric), params.min_precision, params.min_recall)


def _for_two_classes(held: _Held, model: Model, params: LearnerParams) -> float:
    if (params.has_floor or params.optimize == "f1") and model.decision.target is None:
        share = float(np.average(held.truth[:, 0], weights=held.weights))
        warn_of_default_target("the threshold's aim", model.vocabulary, share)
    cut = Curve.of(held.values[:, 0], held.truth[:, 0], held.weights).best(_aim(params, params.optimize))
    _tell(cut, params, f"for {model.vocabulary.spoken(model.target.place)}", int(held.truth.sum()))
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
    if short := [label for label, cut in cuts.items() if not cut.is_reached]:
        shown = ", ".join(map(repr, short[:8]))
        warn(
            f"{_floors(params)} cannot be reached for {len(short)} labels ({shown}), which got the nearest thresholds."
        )
    return shared.threshold, {label: cut.threshold for label, cut in cuts.items()}


def _halfway(*probabilities: float) -> float:
    return float(expit(logit(np.clip(probabilities, 1e-12, 1 - 1e-12)).mean()))


def _floors(params: LearnerParams) -> str:
    stated = {"--min-precision": params.min_precision, "--min-recall": params.min_recall}
    return " with ".join(f"{flag} {floor:g}" for flag, floor in stated.items() if floor)


def _tell(cut: Cut, params: LearnerParams, subject: str, positives: int) -> None:
    outcome = f"gives precision {cut.precision:.3f} and recall {cut.recall:.3f} {subject}"
    if cut.is_reached:
        progress.note(f"On rows that were not fitted, the threshold {cut.threshold:.4g} {outcome}.")
    elif cut.precision >= (params.min_precision or 0) and cut.recall >= (params.min_recall or 0):
        warn(
            f"{_floors(params)} cannot be reached with any certainty: the threshold {outcome}, but {positives:,} "
            "held-out positives are too few to be sure of that. Ask for less, or add rows."
        )
    else:
        warn(
            f"{_floors(params)} cannot be reached on rows that were not fitted ({positives:,} positives). The nearest "
            f"threshold is used, which {outcome}. Ask for less, or add rows or better columns."
        )
