"""The training rows as the learners take them, with what each would otherwise work out anew."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from kernmill.core.arrays import Array
from kernmill.core.errors import InputError, warn
from kernmill.core.partitions import LocalPartitions, Partitions
from kernmill.data.blocks import Block, Mask
from kernmill.data.labels import Name, Vocabulary, respellings, tell_of_respellings
from kernmill.data.scaling import ColumnStats, Scaling
from kernmill.data.summary import MAX_CLASSES, Summary, by_label, rows_that_count, training_rows
from kernmill.learner.options import ClassifierParams, LearnerParams
from kernmill.learner.sampling import TrainingSet, sample_rows
from kernmill.learner.splitter import Holdout, Splitter
from kernmill.learner.task import Task
from kernmill.targets.base import Target
from kernmill.targets.numbers import Numbers

_SAMPLE_BYTES = 32 << 20  # what the driver gathers and broadcasts, though never under 1,000 rows
_RARE_ROWS = 400  # of a rare class in a sample: with fewer, validation cannot tell settings apart
_GATHERED_BLOCK_ROWS = 8192
VALIDATION_NUMBERS_FROM = 1 << 50  # so that no validation row has a training row's number


@dataclass(frozen=True)
class Problem:
    """The blocks' label codes are positions in the vocabulary, and their weights include the classes'."""

    blocks: Partitions[Block]
    summary: Summary
    target: Target
    class_weights: Array
    task: Task
    seed: int
    counts_by_position: bool = False  # the summary is of coded labels

    @staticmethod
    def of(data: Partitions[Block], params: ClassifierParams, task: Task) -> Problem:
        data, summary = task.training_rows(data)
        target = checked_target(params, _target_of(summary, params, task))
        weights = class_weights_of(summary, target, params.class_weight)
        return Problem.coding(data, summary, target, weights, task, params.seed)

    @staticmethod
    def coding(
        data: Partitions[Block], summary: Summary, target: Target, weights: Array, task: Task, seed: int
    ) -> Problem:
        return Problem(data.map(lambda block: _coded(block, target, weights)), summary, target, weights, task, seed)

    @property
    def vocabulary(self) -> Vocabulary:
        return self.target.vocabulary

    @property
    def rows(self) -> int:
        return self.summary.rows

    @property
    def is_large(self) -> bool:
        """Whether the tuning sample is much sparser than the data."""
        return self.rows > self.task.sizes.large_from

    def only(self, blocks: Partitions[Block]) -> Problem | None:
        """For some of its rows. None if they are too few to fit."""
        summary = blocks.map(Summary.of).fold(Summary.merge)
        fewest_labels = 2 if self.target.has_classes else 1 if self.target.has_names else 0
        if summary is None or len(summary.counts) < fewest_labels:
            return None
        return self._with(blocks=blocks, summary=summary, counts_by_position=True)

    def without_rows(self) -> Problem:
        """What a task can be sent."""
        return self._with(blocks=LocalPartitions([]), task=self.task.without_rows())

    def _with(self, **changes: Any) -> Problem:
        """Scalings stay those of all the rows."""
        changed = replace(self, **changes)
        if "stats" in vars(self):
            vars(changed)["stats"] = self.stats
        return changed

    def as_seen_from(self, is_fitted: Mask) -> Problem:
        """The same rows, with features that owe nothing to the labels of those outside the mask."""
        if self.task.encoded_from is None:
            return self
        data = self.task.encoded_from(is_fitted).map(rows_that_count).filter(len)
        return Problem.coding(data, self.summary, self.target, self.class_weights, self.task, self.seed)

    @cached_property
    def holdout(self) -> Holdout:
        counts = self.training.counts if self.target.has_classes else None
        return Holdout.plan(self.rows, len(self.class_weights), counts, self.task.splitter, self.seed)

    def without_class_weights(self, blocks: Partitions[Block]) -> Partitions[Block]:
        return blocks.map(partial(without_class_weights, self.target, self.class_weights))

    @property
    def level(self) -> str:
        """Of effort."""
        return self.task.budget.level_for(self.rows, self.blocks.cores)

    @property
    def row_bytes(self) -> float:
        return self.summary.nbytes / self.summary.rows

    @cached_property
    def training(self) -> TrainingSet:
        """For stratified samples. It needs one label a row."""
        names = Vocabulary(tuple(range(len(self.vocabulary)))) if self.counts_by_position else self.vocabulary
        return TrainingSet.counted(self.blocks, self.summary, names)

    @cached_property
    def stats(self) -> ColumnStats:
        return self.blocks.map(ColumnStats.of).total(ColumnStats.merge, "Measuring features")

    def scaling(self, name: str, centred: bool) -> Scaling:
        if name == "learned":
            assert self.task.learned_scaling is not None
            return self.task.learned_scaling
        return Scaling() if name == "none" else Scaling.of(name, self.stats, centred)

    def scaled(self, scaling: Scaling) -> Partitions[Block]:
        if scaling.name == "none":
            return self.blocks
        return self.blocks.map(lambda block: block.with_features(scaling.apply(block.X)))

    def draw(self, most_rows: int, purpose: str, in_proportion: bool = False) -> Block:
        """A sample on the driver, whose weights make each class count as it does in the whole set."""
        size = int(np.clip(_SAMPLE_BYTES / self.row_bytes, min(1000, most_rows), most_rows))
        if not self.target.has_classes:
            return sample_rows(self.blocks, self.rows, size, self.seed, purpose)
        return replace(self.training, rare_rows=1 if in_proportion else _RARE_ROWS).sample(size, self.seed, purpose)

    @cached_property
    def sample(self) -> Block:
        """The rows that tuning works on."""
        return self.draw(self.task.sizes.sample_rows, "tuning")

    @cached_property
    def validation(self) -> Validation | None:
        """The rows of --validation-data, coded like the training rows."""
        if self.task.validation is None:
            return None
        data, summary = training_rows(self.task.validation)
        target, weights = self.target, self.class_weights
        check_validation_data(summary, target)

        def coded(block: Block) -> Block:
            known = block.take(target.is_usable(block.labels))
            return replace(_coded(known, target, weights), rows=known.rows + VALIDATION_NUMBERS_FROM)

        blocks = data.map(coded).filter(len)
        size = int(np.clip(_SAMPLE_BYTES * summary.rows / summary.nbytes, 1000, self.task.sizes.sample_rows))
        known = {name: count for name, count in summary.counts.items() if target.vocabulary.places([name])[0] >= 0}
        counts = by_label(target.vocabulary, known) if target.has_classes else None
        holdout = Holdout.plan(summary.rows, len(weights), counts, Splitter(), self.seed).without_fitting()
        return Validation(blocks, sample_rows(blocks, summary.rows, size, self.seed, "validation"), holdout)


def in_memory(parts: Sequence[Block]) -> Partitions[Block]:
    """Gathered rows in blocks of one size, however they were split."""
    return LocalPartitions(list(Block.concatenate(parts).pieces(_GATHERED_BLOCK_ROWS)) if parts else [])


@dataclass(frozen=True)
class Validation:
    blocks: Partitions[Block]
    sample: Block
    holdout: Holdout


def checked_target(params: LearnerParams, target: Target) -> Target:
    """The target under --target-label. A metric or a threshold that it cannot have is refused before the fit."""
    if params.optimize is not None and params.optimize not in target.metric_names:
        possible = ", ".join(target.metric_names)
        raise InputError(f"--optimize {params.optimize} is no metric of {target.in_words}. Use one of {possible}.")
    for name in ("threshold", "min_precision", "min_recall"):
        if getattr(params, name) is not None:
            target.check_threshold("--" + name.replace("_", "-"))
    if params.error_costs:
        target.check_error_costs()
    return target.about(params.target_label)


def check_validation_data(summary: Summary, target: Target) -> None:
    vocabulary = target.vocabulary
    unknown = [name for name, place in zip(summary.counts, vocabulary.places(summary.counts), strict=True) if place < 0]
    shown = ", ".join(repr(vocabulary.read(name)) for name in unknown[:5])
    if target.has_names and len(unknown) == len(summary.counts):
        raise InputError(f"--validation-data has none of the training data's labels ({shown}). Check its label column.")
    if target.has_classes and len(set(vocabulary.places(summary.counts).tolist()) - {-1}) < 2:
        raise InputError(
            "--validation-data has only one of the classes, so it cannot judge a model. Add rows of another."
        )
    tell_of_respellings(respellings(vocabulary, summary.counts))
    if summary.rows < 100:
        warn(f"--validation-data has only {summary.rows} rows, so tuning is largely left to chance. Give it more.")
    if unknown:
        count = sum(summary.counts[name] for name in unknown)
        warn(f"--validation-data has labels that no training row has ({shown}, {count:,} times). Tuning ignores them.")


def _coded(block: Block, target: Target, class_weights: Array) -> Block:
    labels, weights = target.coded(block.labels), block.weights
    if (class_weights != 1).any():
        weights = block.row_weights * class_weights[target.strata(labels)]
    return replace(block, labels=labels, weights=weights, strings=())


def without_class_weights(target: Target, class_weights: Array, block: Block) -> Block:
    return replace(block, weights=block.row_weights / class_weights[target.strata(block.labels)])


def _python_value(label: Name) -> Name:
    return label.item() if isinstance(label, np.generic) else label


def _target_of(summary: Summary, params: ClassifierParams, task: Task) -> Target:
    if summary.numbers:
        return Numbers.for_training(summary.numbers, summary.rows).under(vars(params))
    if task.target_type.has_classes:
        return task.target_type.of(_vocabulary_of_classes(summary, params))
    return task.target_type.of(_vocabulary_of_sets(summary, params, task))


def _vocabulary_of_classes(summary: Summary, params: ClassifierParams) -> Vocabulary:
    vocabulary, positive = Vocabulary.of(summary.counts), params.positive_label
    if len(vocabulary) < 2:
        raise InputError(f"the data has only one class ({vocabulary.listed()}). Training needs at least two.")
    if positive is not None:
        (place,) = vocabulary.places([_python_value(positive)])
        if place < 0:
            raise InputError(f"--positive-label {positive} is not among the data's labels ({vocabulary.listed()}).")
        return vocabulary.against_the_rest(vocabulary.labels[place])
    if len(vocabulary) > MAX_CLASSES:
        raise InputError(
            f"the data has {len(vocabulary):,} classes, and --method {params.method} takes at most {MAX_CLASSES:,}. "
            "Use --method sml or --positive-label; or, if the labels are amounts, --task regression."
        )
    return vocabulary


def _vocabulary_of_sets(summary: Summary, params: ClassifierParams, task: Task) -> Vocabulary:
    if params.positive_label is not None:
        raise InputError("--positive-label needs one label a row, and the data has label sets.")
    vocabulary = Vocabulary.of([*summary.counts, *task.declared_labels])
    if not len(vocabulary):
        raise InputError("no training row has a label. Label the rows, or check the label column.")
    if len(vocabulary) > MAX_CLASSES:
        raise InputError(
            f"the data has {len(vocabulary):,} labels, and --method {params.method} takes at most {MAX_CLASSES:,}. "
            "Use --method sml or sml-ridge, and no --scale learned."
        )
    return vocabulary


def class_weights_of(summary: Summary, target: Target, stated: str | dict[Name, float] | None) -> Array:
    vocabulary = target.vocabulary
    if stated is not None and not target.has_classes:
        raise InputError("--class-weight needs one label a row, and the data has label sets.")
    if isinstance(stated, str):  # balanced
        return summary.total_weight / len(vocabulary) / by_label(vocabulary, summary.weights)
    weights = np.ones(max(len(vocabulary), 1))  # numbers are one stratum
    for label, weight in (stated or {}).items():
        (place,) = Vocabulary(vocabulary.labels).places([_python_value(label)])
        if place < 0:
            raise InputError(
                f"--class-weight names {label!r}, which is not among the model's labels ({vocabulary.listed()})."
            )
        weights[place] = weight
    return weights
