"""The mean of the logits of `gp` and of `logistic`.

With few rows of a class, a learned kernel has fitted some chance and a fixed one has missed some signal. Validation
cannot then tell which is better, and their mean is usually as good as the better one.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self, cast

import numpy as np

from kernmill.core.arrays import Array
from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block
from kernmill.data.matrix import Matrix, is_sparse
from kernmill.data.predictions import Predictions, Scored
from kernmill.gp.model import GpModel
from kernmill.gp.trainer import GpTrainer
from kernmill.learner.effort import Budget
from kernmill.learner.held_out import HeldOut
from kernmill.learner.model import Model, Scorer, StoredRows
from kernmill.learner.parts import Contents, Part
from kernmill.logistic.fit import LogisticTrainer
from kernmill.logistic.model import LogisticModel
from kernmill.search.halving import Candidate
from kernmill.targets.base import Target

LEAST_CHANCE = 1e-12
_PREFIX = "logistic_"  # of its parts' names


def mean_of(members: Sequence[Predictions], target: Target, class_weights: Array) -> Predictions:
    logits = []
    for member in members:
        assert member.probabilities is not None
        logits.append(target.logits_of(member.probabilities[:, -target.outputs :].clip(LEAST_CHANCE, 1 - LEAST_CHANCE)))
    return target.predictions(np.mean(logits, axis=0) + target.weight_logits(class_weights), class_weights)


class BlendModel(Model):
    """`gp` reads the first features, and `logistic` those from `start` on. On plain numbers, they read the same."""

    kind = "blend"

    def __init__(self, gp: GpModel, logistic: LogisticModel, start: int) -> None:
        self.gp, self.logistic, self.start = gp, logistic, start
        self.target_type, self.vocabulary = gp.target_type, gp.vocabulary
        self.params, self.details = gp.params, gp.details | {"blended_with": "logistic"}

    @property
    def has_probabilities(self) -> bool:
        return True

    @property
    def batch_rows(self) -> int:
        return self.gp.batch_rows

    @property
    def _completion(self) -> partial[Predictions]:
        """From rows and `gp`'s predictions for them to the model's. It holds no part of `gp`."""
        return partial(_completed, self.logistic, self.start, self.gp.class_weights)

    def scorer(self) -> Scorer:
        of_gp, complete = self.gp.scorer(), self._completion
        return lambda X: complete(X, of_gp(X))

    def stays_in_partitions(self, broadcast_limit: int) -> bool:
        return self.gp.stays_in_partitions(broadcast_limit)

    def score(self, data: Partitions[Block], broadcast_limit: int) -> Iterator[Partitions[Scored]]:
        complete = self._completion
        for wave in self.gp.score(data, broadcast_limit):
            yield wave.map(lambda scored: (scored[0], complete(scored[0].X, scored[1])))

    def stored_rows(self) -> StoredRows:
        return self.gp.stored_rows()

    def to_parts(self) -> dict[str, Part]:
        of_logistic = {_PREFIX + name: part for name, part in self.logistic.to_parts().items()}
        return self.gp.to_parts() | of_logistic | {"members": Part("members", {"start": self.start})}

    @classmethod
    def from_parts(cls, contents: Contents) -> Self:
        parts = contents.parts
        of_gp = {name: part for name, part in parts.items() if not name.startswith(_PREFIX)}
        of_logistic = {name.removeprefix(_PREFIX): part for name, part in parts.items() if name not in of_gp}
        return cls(
            GpModel.from_parts(replace(contents, parts=of_gp)),
            LogisticModel.from_parts(replace(contents, parts=of_logistic)),
            parts["members"].settings["start"],
        )


def _completed(logistic: LogisticModel, start: int, class_weights: Array, X: Matrix, of_gp: Predictions) -> Predictions:
    own = X[:, np.arange(start, X.shape[1])] if start else X
    of_logistic = logistic.scorer()(own if is_sparse(own) else np.ascontiguousarray(own))
    return mean_of([of_gp, of_logistic], logistic.target, class_weights)


def blend(gp: Candidate, logistic: Candidate) -> Candidate:
    schema, start = gp.schema, 0
    if schema.encoding and logistic.schema.encoding and not schema.takes_matrices:
        from kernmill.data.encoding.joint import JointEncoder  # it imports pyarrow, which arrays can do without

        encoding, start = JointEncoder(schema.encoding, logistic.schema.encoding), schema.features
        schema = replace(schema, encoding=encoding, features=encoding.width)
    trainer = BlendTrainer(cast(GpTrainer, gp.trainer), cast(LogisticTrainer, logistic.trainer), start)
    return Candidate("the mean of gp and logistic", trainer, schema)


@dataclass
class BlendTrainer:
    """Its members are candidates too, so trying it costs no further fit."""

    gp: GpTrainer
    logistic: LogisticTrainer
    start: int

    def __post_init__(self) -> None:
        self.problem, self.params, self.task = self.gp.problem, self.gp.params, self.gp.task
        self.most_share = self.gp.most_share

    def tune(self) -> None:
        return None

    def trial(self, share: float, budget: Budget) -> HeldOut | None:
        return self._mean(self.gp.trial(share, budget.share(1 / 2)), self.logistic.trial(share, budget))

    def finish(self) -> BlendModel:
        return BlendModel(self.gp.finish(), self.logistic.finish(), self.start)

    def held_out(self, model: BlendModel) -> HeldOut | None:
        return self._mean(self.gp.held_out(model.gp), self.logistic.held_out(model.logistic))

    def held_out_to_report(self, model: BlendModel) -> HeldOut | None:
        of_logistic = self.logistic.held_out_to_report(model.logistic)
        return of_logistic and self._mean(self.gp.held_out_to_report(model.gp), of_logistic)

    def _mean(self, of_gp: HeldOut | None, of_logistic: HeldOut | None) -> HeldOut | None:
        if not (of_gp and of_logistic):
            return None
        members = [of_gp.predictions, of_logistic.predictions]
        return replace(of_gp, predictions=mean_of(members, self.problem.target, self.gp.class_weights))
