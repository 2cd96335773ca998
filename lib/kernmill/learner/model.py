"""What every fitted model offers."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

from kernmill.core.arrays import Array
from kernmill.core.errors import InputError
from kernmill.core.partitions import Partitions
from kernmill.core.threads import parallel_map
from kernmill.data.blocks import Block, even_spans
from kernmill.data.labels import Label, Vocabulary
from kernmill.data.matrix import Matrix
from kernmill.data.predictions import Predictions, Scored
from kernmill.kernels.operator import AnyKernel
from kernmill.learner.extrapolation import Extrapolation
from kernmill.learner.options import OVERRIDES
from kernmill.learner.parts import Contents, Json, Part, Shard, model_class_of
from kernmill.targets.base import Target
from kernmill.targets.decision import Decision, Interval, refuse_impossible_probability, refuse_unclear_target

SCORES_PER_BATCH = 1 << 21
_ROWS_OF_A_TASK = 4096


Scorer = Callable[[Matrix], Predictions]


@dataclass(frozen=True)
class StoredRows:
    """The training rows that a model keeps. `prepare` brings other rows into their space."""

    kernel: AnyKernel
    prepare: Callable[[Matrix], Matrix]
    shards: Partitions[Shard]  # their labels are the model's own
    has_copies: bool = False  # several shards, or cells of one, may hold the same training row


class Model(ABC):
    kind: str  # as the model format names it
    target_type: type[Target]
    vocabulary: Vocabulary
    params: Json  # as resolved
    details: Json  # what the report says of the fit
    decision = Decision()
    extrapolation: Extrapolation | None = None  # of numbers

    @abstractmethod
    def scorer(self) -> Scorer:
        """The whole model in this process, as a function that can be pickled. It chooses by the method's own rule."""

    @abstractmethod
    def to_parts(self) -> dict[str, Part]:
        """What the model format stores, by name."""

    @classmethod
    @abstractmethod
    def from_parts(cls, contents: Contents) -> Self:
        """It undoes `to_parts`."""

    @abstractmethod
    def stored_rows(self) -> StoredRows: ...

    @property
    @abstractmethod
    def has_probabilities(self) -> bool:
        """Whether its probabilities are calibrated."""

    @property
    def target(self) -> Target:
        target, label = self.target_type.of(self.vocabulary).under(self.params), self.decision.target
        return target if label is None else replace(target, target_index=self.vocabulary.labels.index(label))

    @property
    def target_label(self) -> Label | None:
        return self.target.label

    @property
    def threshold(self) -> float | dict[Label, float] | None:
        """As users see it: one for all the labels or one for each, or None under the method's own rule."""
        shared, own = self.decision.threshold, self.decision.by_label
        if shared is None or not own:
            return shared
        return {label: own.get(label, shared) for label in self.vocabulary.labels}

    @property
    def forecast_limits(self) -> dict[int, float | None]:
        """The features that it continues beyond their training range, and up to which value, if there is one."""
        return {}

    def exposure_reader(self) -> Callable[[Matrix], Array | None]:
        """From rows' features, if it predicts a rate times those. A task can be sent it."""
        return lambda X: None

    def with_decision(self, decision: Decision) -> Self:
        if decision == self.decision:
            return self
        changed = copy.copy(self)
        changed.decision = decision
        return changed

    def overridden(
        self,
        target_label: Label | float | None = None,
        threshold: float | None = None,
        at_least_one: bool | None = None,
        error_costs: tuple[float, float] | None = None,
        prediction_interval: float | None = None,
    ) -> Self:
        """The model under these options. One that is None stays as it was trained."""
        given = (target_label, threshold, at_least_one, error_costs, prediction_interval)
        self.target_type.refuse_meaningless(dict(zip(OVERRIDES, given, strict=True)))
        decision = self.decision
        share = self.details.get("larger_label_share")
        if share and target_label is None and decision.target is None and (error_costs or threshold):
            refuse_unclear_target("--error-costs" if error_costs else "--threshold", self.vocabulary, share)
        if prediction_interval is not None:
            decision = replace(decision, interval=self.interval_holding(prediction_interval))
        if target_label is not None:
            target = self.target.about(target_label).label
            if target != self.target_label and decision.threshold is not None:  # the same boundary, seen from its side
                decision = replace(decision, threshold=float(self.has_probabilities) - decision.threshold)
            if target != self.target_label and decision.error_costs:
                decision = replace(decision, error_costs=(decision.error_costs[1], decision.error_costs[0]))
            decision = replace(decision, target=target)
        if error_costs is not None:
            self.target.check_error_costs()
            decision = replace(decision, error_costs=error_costs)
            threshold = self._cheapest_threshold(*error_costs) if threshold is None else threshold
        if threshold is not None:
            self.target.check_threshold("--threshold")
            if self.has_probabilities:
                refuse_impossible_probability(threshold)
            decision = replace(decision, threshold=threshold, by_label={})
        if at_least_one is not None:
            decision = replace(decision, at_least_one=at_least_one)
        return self.with_decision(decision)

    def interval_holding(self, share: float) -> Interval:
        """For numbers."""
        raise NotImplementedError

    def _cheapest_threshold(self, miss: float, false_alarm: float) -> float:
        """Flagging a row costs (1 − p) · false_alarm, and passing it p · miss."""
        if not self.has_probabilities:
            raise InputError("--error-costs needs a model with probabilities. Train with it, or state --threshold too.")
        return false_alarm / (false_alarm + miss)

    def contents(self) -> Contents:
        parts = self.to_parts() | ({"extrapolation": self.extrapolation.to_part()} if self.extrapolation else {})
        return Contents(self.kind, self.target_type, self.vocabulary, self.params, self.details, parts, self.decision)

    def with_named_labels(self, shards: Partitions[Shard]) -> Partitions[Shard]:
        """For shards whose labels are positions in the vocabulary."""
        labels = self.vocabulary.labels

        def named(shard: Shard) -> Shard:
            return replace(shard, labels=replace(shard.labels, names=labels[: len(shard.labels.names)]))

        return shards.map(named)

    @property
    def batch_rows(self) -> int:
        """How many rows' scores fit the memory budget."""
        return max(1, SCORES_PER_BATCH // max(len(self.vocabulary), 1))

    def stays_in_partitions(self, broadcast_limit: int) -> bool:
        """Whether `score` takes the rows to the model, which is too large to be sent to them."""
        return False

    def score(self, data: Partitions[Block], broadcast_limit: int) -> Iterator[Partitions[Scored]]:
        """Predictions in waves, each to be used up before the next is asked for. A small model needs one."""
        scorer, rows = self._in_tasks(self.scorer()), self.batch_rows
        yield data.flat_map(lambda block: ((piece, scorer(piece.X)) for piece in block.pieces(rows)))

    def score_in_tasks(self, data: Partitions[Block]) -> Iterator[Partitions[Scored]]:
        """`score` for a model that stays in its partitions, if possible with no row passing through the driver."""
        return self.score(data, 0)

    def predictor(self) -> Scorer:
        """`scorer`, followed by the decision, for any number of rows."""
        scorer, decide = self.scorer(), self._decider()
        return self._in_tasks(lambda X: decide(X, scorer(X)))

    def _in_tasks(self, scorer: Scorer) -> Scorer:
        """A model that grows with the data has a high cost for each call, and shares that call among threads itself."""
        most = self.batch_rows if self.stays_in_partitions(0) else min(self.batch_rows, _ROWS_OF_A_TASK)

        def score(X: Matrix) -> Predictions:
            if X.shape[0] <= most:
                return scorer(X)
            return Predictions.concatenate(
                list(parallel_map(lambda span: scorer(X[span]), even_spans(X.shape[0], most)))
            )

        return score

    def predict(self, data: Partitions[Block], broadcast_limit: int) -> Iterator[Partitions[Scored]]:
        """`score`, followed by the decision."""
        return map(self.decided, self.score(data, broadcast_limit))

    def decided(self, wave: Partitions[Scored]) -> Partitions[Scored]:
        decide = self._decider()
        return wave.map(lambda scored: (scored[0], decide(scored[0].X, scored[1])))

    def _decider(self) -> Callable[[Matrix, Predictions], Predictions]:
        decide = partial(self.target.decided, decision=self.decision, has_probabilities=self.has_probabilities)
        if self.decision.interval and (extrapolation := self.extrapolation):
            return lambda X, predictions: decide(extrapolation.widened(X, predictions))
        return lambda X, predictions: decide(predictions)


def model_of(contents: Contents) -> Model:
    model: Model = model_class_of(contents.kind).from_parts(contents)
    if part := contents.parts.get("extrapolation"):
        model.extrapolation = Extrapolation(**part.arrays)
    return model.with_decision(contents.decision)
