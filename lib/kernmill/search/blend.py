"""The mean of the logits of two candidates.

With few rows of a class, a learned kernel has fitted some chance and a fixed one has missed some signal. Validation
cannot then tell which is better, and their mean is usually as good as the better one.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from kernmill.core.arrays import Array
from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block
from kernmill.data.matrix import Matrix, is_sparse
from kernmill.data.predictions import Predictions, Scored
from kernmill.learner.held_out import HeldOut
from kernmill.learner.model import Model, Scorer, StoredRows, model_of
from kernmill.learner.parts import Contents, Part
from kernmill.learner.problem import class_weights_of
from kernmill.learner.task import Budget
from kernmill.learner.trainer import AnyTrainer
from kernmill.search.halving import Candidate
from kernmill.targets.base import Target

LEAST_CHANCE = 1e-12


def blend(first: Candidate, second: Candidate) -> Candidate:
    """Both must give probabilities. They are candidates too, so trying their blend costs no further fit."""
    schema, start = first.schema, 0
    if (
        schema.encoding
        and (other := second.schema.encoding)
        and other is not schema.encoding
        and not (schema.takes_matrices and second.schema.takes_matrices)
    ):
        encoding, start = schema.encoding.joined(other), schema.features
        schema = replace(schema, encoding=encoding, features=encoding.width)
    trainer = BlendTrainer(first.trainer, second.trainer, start)
    return Candidate(f"the mean of {first.name} and {second.name}", trainer, schema)


def _mean_of(members: Sequence[Predictions], target: Target, class_weights: Array) -> Predictions:
    logits = []
    for member in members:
        assert member.probabilities is not None
        logits.append(target.logits_of(member.probabilities[:, -target.outputs :].clip(LEAST_CHANCE, 1 - LEAST_CHANCE)))
    return target.predictions(np.mean(logits, axis=0) + target.weight_logits(class_weights), class_weights)


class BlendModel(Model):
    """`first` reads the first features, and `second` those from `start` on. With one encoding, they read the same."""

    kind = "blend"

    def __init__(self, first: Model, second: Model, start: int, class_weights: Array) -> None:
        self.first, self.second, self.start, self.class_weights = first, second, start, class_weights
        self.target_type, self.vocabulary = first.target_type, first.vocabulary
        self.params, self.details = first.params, first.details | {"blended_with": second.kind}

    @property
    def has_probabilities(self) -> bool:
        return True

    @property
    def batch_rows(self) -> int:
        return self.first.batch_rows

    def _completion(self) -> partial[Predictions]:
        """From rows and the first member's predictions to the model's. It holds no part of that member."""
        return partial(_completed, self.second.scorer(), self.start, self.second.target, self.class_weights)

    def scorer(self) -> Scorer:
        of_first, complete = self.first.scorer(), self._completion()
        return lambda X: complete(X, of_first(X))

    def stays_in_partitions(self, broadcast_limit: int) -> bool:
        return self.first.stays_in_partitions(broadcast_limit)

    def score(self, data: Partitions[Block], broadcast_limit: int) -> Iterator[Partitions[Scored]]:
        complete = self._completion()
        for wave in self.first.score(data, broadcast_limit):
            yield wave.map(lambda scored: (scored[0], complete(scored[0].X, scored[1])))

    def stored_rows(self) -> StoredRows:
        return self.first.stored_rows()

    def to_parts(self) -> dict[str, Part]:
        of_second = {f"{self.second.kind}_{name}": part for name, part in self.second.to_parts().items()}
        settings = {"start": self.start, "kinds": [self.first.kind, self.second.kind]}
        members = Part("members", settings, {"class_weights": self.class_weights})
        return self.first.to_parts() | of_second | {"members": members}

    @classmethod
    def from_parts(cls, contents: Contents) -> Self:
        parts, members = contents.parts, contents.parts["members"]
        first, second = members.settings["kinds"]
        of_first = {name: part for name, part in parts.items() if not name.startswith(f"{second}_")}
        of_second = {name.removeprefix(f"{second}_"): part for name, part in parts.items() if name not in of_first}
        return cls(
            model_of(replace(contents, kind=first, parts=of_first)),
            model_of(replace(contents, kind=second, parts=of_second)),
            members.settings["start"],
            members.arrays["class_weights"],
        )


def _completed(
    second: Scorer, start: int, target: Target, class_weights: Array, X: Matrix, of_first: Predictions
) -> Predictions:
    X = X[:, np.arange(start, X.shape[1])] if start else X
    return _mean_of([of_first, second(X if is_sparse(X) else np.ascontiguousarray(X))], target, class_weights)


@dataclass
class BlendTrainer:
    first: AnyTrainer
    second: AnyTrainer
    start: int

    def __post_init__(self) -> None:
        self.problem, self.params, self.task = self.first.problem, self.first.params, self.first.task
        self.most_share = min(self.first.most_share, self.second.most_share)
        self._class_weights = class_weights_of(self.problem.summary, self.problem.target, self.params.class_weight)

    def tune(self) -> None:
        return None

    def trial(self, share: float, budget: Budget) -> HeldOut | None:
        return self._mean(self.first.trial(share, budget.share(1 / 2)), self.second.trial(share, budget))

    def pending_trial(self, share: float) -> None:
        return None

    def finish(self) -> BlendModel:
        return BlendModel(self.first.finish(), self.second.finish(), self.start, self._class_weights)

    def held_out(self, model: BlendModel) -> HeldOut | None:
        return self._mean(self.first.held_out(model.first), self.second.held_out(model.second))

    def held_out_to_report(self, model: BlendModel) -> HeldOut | None:
        of_second = self.second.held_out_to_report(model.second)
        return of_second and self._mean(self.first.held_out_to_report(model.first), of_second)

    def _mean(self, first: HeldOut | None, second: HeldOut | None) -> HeldOut | None:
        if not (first and second):
            return None
        members = [first.predictions, second.predictions]
        return replace(first, predictions=_mean_of(members, self.problem.target, self._class_weights))
