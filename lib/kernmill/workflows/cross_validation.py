"""Cross-validation. Every fold is a whole fit, so whatever is tuned is tuned inside it."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from kernmill.core import progress
from kernmill.core.arrays import Array
from kernmill.core.errors import InputError, assume
from kernmill.core.hashing import mix
from kernmill.core.partitions import Partitions
from kernmill.core.threads import parallel_map, spans
from kernmill.data.blocks import Block
from kernmill.data.encoding.surprises import encoded
from kernmill.data.labels import Vocabulary
from kernmill.data.schema import Schema
from kernmill.data.summary import Summary, training_rows
from kernmill.learner.options import LearnerParams
from kernmill.learner.parts import Json
from kernmill.learner.splitter import Splitter, sides
from kernmill.metrics.evaluation import Evaluation
from kernmill.metrics.names import in_figures
from kernmill.metrics.numbers import comparable
from kernmill.workflows.evaluating import measure, whole_of
from kernmill.workflows.gates import Requirement, enforce
from kernmill.workflows.report import Report
from kernmill.workflows.request import Request
from kernmill.workflows.runtime import Runtime, Source
from kernmill.workflows.train import fit, read_training

_BYTES_AT_ONCE = 128 << 20  # of rows, in the folds that are fitted side by side


def kind_of_split(stated: str | None, schema: Schema, how_stated: str) -> str | None:
    """The stated kind, which must have its column; or else the one that the columns ask for, if any."""
    columns = {"time": schema.time_col, "groups": schema.group_col}
    if stated in columns and not columns[stated]:
        flag = "--time-col" if stated == "time" else "--group-col"
        raise InputError(f"{how_stated} needs {flag}. Name that column.")
    return stated or next((kind for kind, name in columns.items() if name), None)


@dataclass(frozen=True)
class Folding:
    kind: str  # a value of --split
    count: int
    seed: int | None  # None where nothing is drawn
    splitter: Splitter

    @staticmethod
    def plan(
        blocks: Partitions[Block], summary: Summary, kind: str, count: int, seed: int, has_classes: bool
    ) -> Folding:
        if summary.rows < count:
            raise InputError(f"--folds {count} is more than the data's {summary.rows} rows. Lower it.")
        if kind == "modulo":
            return Folding(kind, count, None, Splitter())
        if kind == "shuffled":  # even if the rows have groups
            blocks = blocks.map(_without_groups)
        splitter = Splitter.plan(blocks, summary, "random" if kind == "shuffled" else kind, seed, has_classes)
        for possible in range(count, 0 if kind == "time" else count - 1, -1):
            folding = Folding(kind, possible, seed, splitter)
            if possible > 1 and blocks.map(folding._sizes).total(np.add).all():
                if possible < count:
                    assume(f"the data has too few different times for --folds {count}, so there are {possible}.")
                return folding
        units = {"shuffled": "different rows", "groups": "groups", "time": "different times"}[kind]
        raise InputError(f"the data has too few {units} for --folds {count}. Lower it.")

    def sides(self, block: Block, fold: int) -> tuple[Array, Array]:
        """By time, the rows fall into one more stretch than there are folds, and the first is only fitted."""
        if self.kind == "time":
            start, stop = (fold + 1) / (self.count + 1), (fold + 2) / (self.count + 1)
            return sides(self.splitter.placed(block), start, stop, by_time=True)
        if self.kind == "modulo":
            folds = block.rows % self.count
        else:
            folds = self.splitter.folds(block if self.kind == "groups" else _without_groups(block), self.count)
        return folds != fold, folds == fold

    def description(self, fingerprint: str) -> Json:
        """Two runs have the same folds if this is the same. Shuffled folds without `stratified` are not these."""
        description: Json = {"kind": self.kind, "seed": self.seed, "data": fingerprint}
        return description | {"stratified": True} if self.kind in ("shuffled", "groups") else description

    def _sizes(self, block: Block) -> Array:
        return np.array([[side.sum() for side in self.sides(block, fold)] for fold in range(self.count)])


def _without_groups(block: Block) -> Block:
    return replace(block, groups=None)


def cross_validate(
    runtime: Runtime,
    source: Source,
    request: Request,
    fold_count: int,
    split: str | None = None,
    requirements: Sequence[Requirement] = (),
    bytes_at_once: int = _BYTES_AT_ONCE,
) -> None:
    """The results go into the report. Raises Rejected if their means miss a requirement."""
    if request.common.start_from:
        raise InputError("the model of --start-from may have learned from the rows that cv holds out. Leave it out.")
    training = read_training(runtime, source, request, split=split)
    kind = kind_of_split(split, training.dataset.schema, f"--split {split}") or "shuffled"
    blocks, summary = training_rows(training.dataset.blocks)
    has_classes = training.task.target_type.has_classes
    folding = Folding.plan(blocks, summary, kind, fold_count, request.common.seed, has_classes)

    # All the labels are declared, so that every fold's metrics have the same denominators.
    all_labels = (*training.task.declared_labels, *summary.counts)
    training = replace(training, task=replace(training.task, declared_labels=all_labels))

    def run_fold(number: int) -> tuple[Evaluation, Json, Json]:
        rest = blocks.map(lambda block: block.take(folding.sides(block, number)[0]))
        held_out = blocks.map(lambda block: block.take(folding.sides(block, number)[1]))
        own = replace(runtime, report=Report())
        with progress.listening(progress.Listener()):
            fitted = fit(own, training, rest, request)
            model = fitted.model
            evaluation = measure(own, model, encoded(held_out, fitted.schema), training.dataset.has_weights)
        fields = {"rows": evaluation.rows, "params": model.params, "threshold": model.threshold}
        return evaluation, fields, own.report.fields["seconds"]

    at_once = _folds_at_once(blocks, request.params_for(training.task.target_type), bytes_at_once)
    started, results = time.monotonic(), []
    for numbers in spans(folding.count, at_once):
        for result in parallel_map(run_fold, range(folding.count)[numbers]):
            results.append(result)
            progress.status(f"Fold {len(results)} of {folding.count} done")
    measured, fields, seconds = zip(*results, strict=True)
    evaluations = comparable(measured)
    folds = [evaluation.metrics() | own for evaluation, own in zip(evaluations, fields, strict=True)]
    _report_seconds(runtime.report, time.monotonic() - started, seconds)
    vocabulary = occurring = evaluations[-1].vocabulary
    if vocabulary.positive is None:
        vocabulary = Vocabulary.of([*map(vocabulary.read, summary.counts), *vocabulary.labels])
        occurring = Vocabulary.of(summary.counts)  # the fingerprint ignores whatever --num-labels adds
    runtime.report.add(labels=list(vocabulary.labels), split=folding.description(_fingerprint(blocks, occurring)))
    _report_folds(runtime.report, evaluations, folds)
    enforce(requirements, evaluations, "target_label" in request)


def _folds_at_once(blocks: Partitions[Block], params: LearnerParams, most_bytes: int) -> int:
    """In-process, as many as have `most_bytes` of rows together. A fit against the clock has the cores to itself."""
    if not blocks.caches_for_free or not isinstance(params.effort, str) or getattr(params, "time_limit", None):
        return 1
    sizes = blocks.map(lambda block: block.nbytes + sum(column.nbytes for column in block.strings))
    return max(1, most_bytes // sum(sizes.collect()))


def _report_seconds(report: Report, passed: float, of_folds: Sequence[Json]) -> None:
    """The folds overlap, so the time that has passed is shared out as their own is."""
    sums = {phase: sum(seconds[phase] for seconds in of_folds) for phase in ("fit", "predict")}
    for phase, seconds in sums.items():
        report.fields["seconds"][phase] += passed * seconds / sum(sums.values())


def _report_folds(report: Report, evaluations: Sequence[Evaluation], folds: Sequence[Json]) -> None:
    """A metric that is undefined in any fold is None, and so is a parameter on which the folds differ."""
    names = list(evaluations[-1].metrics())
    means, deviations, lines = dict.fromkeys(names), dict.fromkeys(names), dict.fromkeys(names)
    for name in names:
        if all(fold.get(name) is not None for fold in folds):
            values = np.array([fold[name] for fold in folds])
            means[name], deviations[name] = values.mean(), values.std(ddof=1)
            lines[name] = f"{in_figures(means[name])} ± {in_figures(deviations[name])}"
    params = {
        name: value if all(other["params"].get(name) == value for other in folds) else None
        for fold in folds
        for name, value in fold["params"].items()
    }
    report.add(metrics=means, metrics_std=deviations, folds=folds, params=params, threshold=params.get("threshold"))
    report.show_values(lines)
    if all(fold.vocabulary == evaluations[0].vocabulary for fold in evaluations):  # a fold's model may lack a class
        report.show_labels(whole_of(evaluations))


def _fingerprint(blocks: Partitions[Block], vocabulary: Vocabulary) -> str:
    """A sum of one hash a row, so the split into blocks does not change it."""

    def sum_of_hashes(block: Block) -> int:
        numbered_features = mix(block.content_hashes() + block.rows.astype(np.uint64))
        return int(mix(numbered_features + vocabulary.hashes(block.labels)).sum())

    total = sum(blocks.map(sum_of_hashes).collect())
    return f"{total % 2**64:016x}"
