"""Cross-validation. Every fold is a whole fit, so whatever is tuned is tuned inside it."""

from __future__ import annotations

import copy
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from kernmill.core import progress
from kernmill.core.hashing import mix
from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block
from kernmill.data.encoding.surprises import encoded
from kernmill.data.labels import Label, Vocabulary
from kernmill.data.summary import training_rows
from kernmill.learner.parts import Json
from kernmill.metrics.evaluation import Evaluation
from kernmill.workflows.evaluating import measure
from kernmill.workflows.folding import Folding, kind_of_split
from kernmill.workflows.gates import Metrics
from kernmill.workflows.request import Request
from kernmill.workflows.runtime import Runtime
from kernmill.workflows.sources import Source
from kernmill.workflows.train import fit
from kernmill.workflows.training_data import TrainingData, read_training


@dataclass(frozen=True)
class Fold:
    evaluation: Evaluation  # on the held-out rows
    params: Json
    threshold: float | dict[Label, float] | None


@dataclass(frozen=True)
class CrossValidation:
    """A metric that is undefined in any fold has None for its mean and its deviation."""

    folding: Folding
    folds: list[Fold]
    means: Metrics
    deviations: Metrics
    vocabulary: Vocabulary
    fingerprint: str  # of the rows and their labels, to tell whether two runs can be paired

    @property
    def pooled(self) -> Evaluation | None:
        """Of all the folds' rows together; None if a fold's model lacked a class."""
        first, *others = (copy.deepcopy(fold.evaluation) for fold in self.folds)
        return (
            reduce(type(first).merge, others, first)
            if all(own.vocabulary == first.vocabulary for own in others)
            else None
        )

    @property
    def shared_params(self) -> Json:
        """None for a parameter on which the folds differ."""
        every = {name: value for fold in self.folds for name, value in fold.params.items()}  # methods may differ
        return {
            name: value if all(fold.params.get(name) == value for fold in self.folds) else None
            for name, value in every.items()
        }


def cross_validate(
    runtime: Runtime, source: Source, request: Request, fold_count: int, split: str | None = None
) -> CrossValidation:
    training = read_training(runtime, source, request, split=split)
    kind = kind_of_split(split, training.dataset.schema, f"--split {split}") or "shuffled"
    blocks, summary = training_rows(training.dataset.blocks)
    has_classes = training.task.target_type.has_classes
    folding = Folding.plan(blocks, summary, kind, fold_count, request.common.seed, has_classes)

    # All the labels are declared, so that every fold's metrics have the same denominators.
    all_labels = (*training.task.declared_labels, *summary.counts)
    training = replace(training, task=replace(training.task, declared_labels=all_labels))
    folds = []
    for number in range(folding.count):
        with progress.listening(progress.Listener()):
            folds.append(_run_fold(runtime, training, blocks, request, folding, number))
        progress.status(f"Fold {number + 1} of {folding.count} done")

    fitted = folds[-1].evaluation.vocabulary
    if fitted.positive is not None:
        vocabulary = occurring = fitted
    else:
        vocabulary = Vocabulary.of([*map(fitted.read, summary.counts), *fitted.labels])
        occurring = Vocabulary.of(summary.counts)  # the fingerprint ignores whatever --num-labels adds
    means, deviations = _means_and_deviations(folds)
    return CrossValidation(folding, folds, means, deviations, vocabulary, _fingerprint(blocks, occurring))


def _run_fold(
    runtime: Runtime, training: TrainingData, blocks: Partitions[Block], request: Request, folding: Folding, number: int
) -> Fold:
    rest = blocks.map(lambda block: block.take(folding.sides(block, number)[0]))
    held_out = blocks.map(lambda block: block.take(folding.sides(block, number)[1]))
    fitted = fit(runtime, training, rest, request)
    model = fitted.model
    evaluation = measure(runtime, model, encoded(held_out, fitted.schema), training.dataset.has_weights)
    return Fold(evaluation, model.params, model.threshold)


def _means_and_deviations(folds: list[Fold]) -> tuple[Metrics, Metrics]:
    means: dict[str, float | None] = {}
    deviations: dict[str, float | None] = {}
    by_fold = [fold.evaluation.metrics() for fold in folds]
    for name in by_fold[-1]:
        values = [metrics.get(name) for metrics in by_fold]
        defined = [value for value in values if value is not None]
        if len(defined) == len(folds):
            means[name], deviations[name] = float(np.mean(defined)), float(np.std(defined, ddof=1))
        else:
            means[name] = deviations[name] = None
    return means, deviations


def _fingerprint(blocks: Partitions[Block], vocabulary: Vocabulary) -> str:
    """A sum of one hash a row, so the split into blocks does not change it."""

    def sum_of_hashes(block: Block) -> int:
        numbered_features = mix(block.content_hashes() + block.rows.astype(np.uint64))
        return int(mix(numbered_features + vocabulary.hashes(block.labels)).sum())

    total = sum(blocks.map(sum_of_hashes).collect())
    return f"{total % 2**64:016x}"
