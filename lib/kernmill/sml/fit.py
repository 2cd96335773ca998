"""How `sml` and `sml-ridge` learn from rows, and from further rows. An update keeps what was tuned."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from kernmill.core.errors import InputError, warn
from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block
from kernmill.data.labels import Name, Vocabulary, warn_of_added_spellings
from kernmill.data.scaling import Scaling
from kernmill.data.summary import Summary, training_rows
from kernmill.kernels.base import CustomKernel, Kernel
from kernmill.learner.model import Model
from kernmill.learner.options import candidates, first_candidate
from kernmill.learner.parts import Json
from kernmill.learner.problem import checked_target
from kernmill.learner.sampling import sample_rows
from kernmill.learner.task import Task
from kernmill.sml import ridge
from kernmill.sml.model import SmlModel
from kernmill.sml.options import SIZES, Sizes, SmlParams
from kernmill.sml.rows import ModelBlock
from kernmill.sml.rule import MANY_LABELS, Ridge, SmlRule
from kernmill.sml.scoring import Probe
from kernmill.sml.sketch import sketched
from kernmill.sml.tuning import (
    choose_gamma,
    gamma_trial,
    learn_calibration,
    learn_threshold,
)
from kernmill.targets.base import Target

_TUNING_ROWS, _TUNING_BYTES = 2500, 32 << 20  # what the driver gathers to tune sml-ridge on
_FEWEST_UNITS = 50


def fit_sml(data: Partitions[Block], params: SmlParams, task: Task, sizes: Sizes = SIZES) -> SmlModel:
    if params.method == "sml" and params.label_set != "size" and task.target_type.one_label_a_row:
        warn(f"--label-set {params.label_set} has no effect, since each row has one label.")
    data, summary = training_rows(data)
    rule = _first_rule(data, summary, params, task)
    rows = normalise_rows(data, rule, summary, first_row=0).cache()
    kept = sketched(rows, summary, range(summary.rows), rule, params, sizes)
    kept_summary = kept.map(Summary.of).total(Summary.merge)

    # Leave-one-out needs real rows, so centroids take the gamma and threshold of the rows that they stand for.
    tuned_on, count = (kept, kept_summary.rows) if params.sketch == "uniform" else (rows, summary.rows)
    allowed, gamma = candidates(params.gamma), first_candidate(params.gamma)
    if len(allowed) > 1 or (rule.kernel.is_radial and not allowed):
        gamma = choose_gamma(gamma_trial(tuned_on, count, summary.rows, rule, params, task), rule, params)
        rule = replace(rule, kernel=rule.kernel_at(gamma))
    resolved = params.as_reported() | {"gamma": gamma, "scale": rule.scaling.name}

    if params.method == "sml":
        if not task.target_type.one_label_a_row:
            is_learned = params.label_set == "threshold"
            threshold = learn_threshold(tuned_on, rule, count, task.splitter, params.seed) if is_learned else None
            rule = replace(rule, label_set=params.label_set, threshold=threshold)
        if params.probability:
            rule = replace(rule, calibration=learn_calibration(tuned_on, rule, count, task.splitter, params.seed))
        probe = Probe.fit(kept, kept_summary, params.probe, sizes.cell_rows, params.seed) if params.probe else None
        return replace(build_model(rule, kept.map(ModelBlock), summary.rows, resolved, kept_summary), probe=probe)

    if earlier := task.earlier_params:
        ridge_gamma, penalty = earlier["ridge_gamma"], earlier["ridge_penalty"]
    else:
        ridge_gamma, penalty = ridge.choose_ridge(rows, _tuning_sample(tuned_on, count, summary, task, params.seed))
    rule = replace(rule.with_totals(kept_summary), ridge=Ridge(ridge_gamma, penalty, np.zeros(4)))
    solved, calibration = ridge.fit_blocks(kept, kept_summary, rule, task.splitter, params.seed, sizes)
    rule = replace(rule, ridge=Ridge(ridge_gamma, penalty, calibration))
    resolved |= {"probability": True, "ridge_gamma": ridge_gamma, "ridge_penalty": penalty}
    return build_model(rule, solved, summary.rows, resolved)


def _first_rule(data: Partitions[Block], summary: Summary, params: SmlParams, task: Task) -> SmlRule:
    """The labels and the scaling. Its gamma may be yet to be chosen."""
    norm = params.norm if params.method == "sml" else "l2"
    kernel = _kernel(params, norm, task.target_type)
    vocabulary = vocabulary_of(summary, params, task)
    checked_target(params, task.target_type.of(vocabulary))
    scaling = task.learned_scaling or Scaling.fit(_scaling(data, summary, vocabulary, params, task), data, centred=True)
    blank = SmlRule(vocabulary, task.target_type, scaling, norm, kernel, np.empty(0), np.empty(0), 0)
    return blank.with_totals(summary)


def _tuning_sample(rows: Partitions[Block], count: int, summary: Summary, task: Task, seed: int) -> Block:
    """One row of each unit, since it is tuned on by leaving one row out."""
    most = _TUNING_ROWS if len(summary.counts) <= MANY_LABELS else _TUNING_ROWS // 2  # as its blocks are halved
    size = int(np.clip(_TUNING_BYTES * summary.rows / summary.nbytes, 500, most))
    sample = sample_rows(rows, count, size, seed, "tuning")
    firsts = np.sort(np.unique(sample.row_places, return_index=True)[1])
    return sample.take(firsts) if task.splitter.has_copies and len(firsts) >= _FEWEST_UNITS else sample


def _scaling(data: Partitions[Block], summary: Summary, vocabulary: Vocabulary, params: SmlParams, task: Task) -> str:
    if params.scale or params.gamma or params.method == "sml":
        return params.scale or "none"
    sample = _tuning_sample(data, summary.rows, summary, task, params.seed)
    return ridge.choose_scaling(data, replace(sample, labels=vocabulary.canonical(sample.labels)))


def _kernel(params: SmlParams, norm: str, target_type: type[Target]) -> Kernel | CustomKernel:
    is_radial = not callable(params.kernel) and params.kernel_class.is_radial
    chooses_sets_by_shares = not target_type.one_label_a_row and params.label_set != "size"
    if not is_radial and (params.method == "sml-ridge" or chooses_sets_by_shares):
        needy = "--method sml-ridge" if params.method == "sml-ridge" else f"--label-set {params.label_set}"
        raise InputError(
            f"{needy} needs shares of a total similarity, which a kernel that can be negative does not give. "
            "Use --kernel rbf, or --method sml with --label-set size."
        )
    if params.probability and (not is_radial or params.sketch == "centroid"):
        raise InputError(
            "plain SML has probabilities only with --kernel rbf and real rows, so not with --sketch centroid. "
            "Leave out --probability, or use --method sml-ridge."
        )
    if params.probe and params.method == "sml" and not is_radial:
        raise InputError(
            "--probe needs a kernel under which far rows count for little. Use --kernel rbf, or leave it out."
        )
    if callable(params.kernel):
        return CustomKernel(params.kernel)
    return replace(params.kernel_at(first_candidate(params.gamma)), unit_rows=is_radial and norm == "l2")


def vocabulary_of(summary: Summary, params: SmlParams, task: Task) -> Vocabulary:
    num_labels = params.num_labels
    vocabulary = Vocabulary.of(range(num_labels) if num_labels else [*summary.counts, *task.declared_labels])
    for name, index in zip(summary.counts, vocabulary.places(summary.counts), strict=True):
        if index < 0:
            raise InputError(
                f"the data has the label {vocabulary.read(name)!r}, but --num-labels {num_labels} declares only "
                f"0 to {len(vocabulary) - 1}. Raise it, or leave it out."
            )
    if not len(vocabulary):
        raise InputError("no training row has a label. Label the rows, or check the label column.")
    if len(vocabulary) == 1 and task.target_type.one_label_a_row:
        raise InputError(f"the data has only one class ({vocabulary.labels[0]!r}). Training needs at least two.")
    return vocabulary


def normalise_rows(data: Partitions[Block], rule: SmlRule, summary: Summary, first_row: int) -> Partitions[Block]:
    """Rows as a model keeps them: scaled, normalised, numbered without gaps, under the model's own labels."""
    positions = summary.first_positions()

    def prepare(block: Block) -> Block:
        numbers = first_row + positions[int(block.rows[0])] + np.arange(len(block))
        labels = rule.vocabulary.canonical(block.labels)
        X, weights = rule.prepare(block.X), None if block.weights is None else block.weights.copy()
        X = X.copy() if X is block.X else X  # the caller may reuse its buffers
        return replace(block, rows=numbers, X=X, labels=labels, weights=weights, source_rows=block.rows)

    return data.map(prepare)


def build_model(
    rule: SmlRule, rows: Partitions[ModelBlock], rows_seen: int, params: Json, summary: Summary | None = None
) -> SmlModel:
    """A `summary` of the rows saves a pass."""

    def summarise(part: ModelBlock) -> Summary:
        of_rows = Summary.of(part.block)
        return replace(of_rows, nbytes=of_rows.nbytes + part.coefficient_bytes)

    summary = summary or rows.map(summarise).total(Summary.merge)
    details = {"model_rows": summary.rows}
    return SmlModel(rule.with_totals(summary), rows, summary.nbytes, rows_seen, params, details)


def updatable(model: Model) -> SmlModel:
    if not isinstance(model, SmlModel):
        raise InputError(
            f"only sml and sml-ridge models can be updated, and this is {model.params['method']}. Train anew."
        )
    return model


def update_sml(
    model: SmlModel, data: Partitions[Block], window: int | None, declared: Iterable[Name] = (), sizes: Sizes = SIZES
) -> SmlModel:
    """New rows join the model, and the oldest leave it. What was tuned stays as it is.

    Of the old blocks, only a last small one and those that the window cuts through are made again.
    """
    data, summary = training_rows(data)
    rule = _with_labels(model.rule, [*summary.counts, *declared])
    is_about_one_class = model.decision.target is not None or model.decision.threshold is not None
    if is_about_one_class and not rule.target.takes_threshold:
        raise InputError(
            f"the new rows bring a class besides {model.vocabulary.listed()}, and the model's target or threshold "
            "needs two classes. Correct the labels, or train anew."
        )
    params = SmlParams(**{name: model.params[name] for name in ("sketch", "sketch_fraction", "seed")})
    if window and params.sketch == "centroid":
        raise InputError("--window cannot take rows out of centroids. Leave it out, or train with --sketch uniform.")
    rows_seen = model.rows_seen + summary.rows
    oldest = max(0, rows_seen - window) if window else 0

    def recent(block: Block) -> Block:
        return block if block.rows[0] >= oldest else block.take(block.rows >= oldest)

    new = normalise_rows(data, rule, summary, model.rows_seen).map(recent).filter(len)
    new = sketched(new, summary, range(max(model.rows_seen, oldest), rows_seen), rule, params, sizes).cache()
    old = model.rows.map(lambda part: part if part.first_row >= oldest else ModelBlock(recent(part.block))).filter(len)
    spans = old.map(lambda part: (int(part.block.rows[-1]), part.first_row, len(part))).collect()
    added = new.map(len).total(int.__add__)

    # The newest block is topped up, or a stream would leave many tiny blocks.
    _, first_row, newest_rows = max(spans, default=(0, 0, 0))
    if newest_rows and newest_rows + added <= ridge.block_rows(len(rule.vocabulary), sizes):
        both = old.filter(lambda part: part.first_row == first_row).map(lambda part: part.block).followed_by(new)
        new = both.map(lambda block: (0, block)).group(1).map(lambda group: Block.concatenate(group[1]))
        old = old.filter(lambda part: part.first_row != first_row)
    elif rule.ridge is not None:
        new = ridge.in_random_blocks(new, new.map(Summary.of).total(Summary.merge), params.seed, sizes)

    rows, terms = old.followed_by(new.map(ModelBlock)), rule.ridge
    count = added + sum(size for _, _, size in spans)
    if terms is not None:
        rows = rows.map(lambda part: ridge.solved(part.block, terms, count) if part.coefficients is None else part)
    updated = build_model(rule, rows.cache("Updating"), rows_seen, model.params)
    return replace(updated, probe=model.probe).with_decision(model.decision)


def _with_labels(rule: SmlRule, names: list[Name]) -> SmlRule:
    known, labels = rule.vocabulary, list(map(rule.vocabulary.read, names))
    for label in labels:
        if isinstance(label, str) != known.is_text:
            raise InputError(f"the new rows have the text label {label!r}, and the model's labels are numbers.")
        if isinstance(known.labels[0], bool) and label not in (False, True):
            raise InputError(f"the new rows have the label {label!r}, and the model's labels are true and false.")
    warn_of_added_spellings(known, names)
    vocabulary = Vocabulary.of([*known.labels, *labels])
    threshold = rule.threshold
    if threshold is not None:
        threshold = np.zeros(len(vocabulary) + 1)
        threshold[[*vocabulary.places(known.labels), -1]] = rule.threshold
    return replace(rule, vocabulary=vocabulary, threshold=threshold)
