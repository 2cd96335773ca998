"""A fitted `gp`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Self, cast

from kernmill.core.arrays import Array
from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block
from kernmill.data.labels import Vocabulary
from kernmill.data.matrix import Matrix
from kernmill.data.predictions import Predictions, Scored
from kernmill.gp.cells import CellSums
from kernmill.gp.coordinates import Coordinates
from kernmill.gp.link import Link
from kernmill.learner.model import SCORES_PER_BATCH, Scorer, StoredRows
from kernmill.learner.number_link import NumberLink
from kernmill.learner.parts import Contents, Json, Part
from kernmill.learner.terms import SumModel, Term
from kernmill.stages.centres import CentreSum
from kernmill.targets.base import Target
from kernmill.targets.decision import Interval
from kernmill.targets.numbers import Numbers


@dataclass
class GpSums(SumModel):
    """Its terms are `constant` and `centres`. A large table adds `additive`, and `cells` if they help."""

    target_type: type[Target]
    vocabulary: Vocabulary
    coordinates: Coordinates
    terms: dict[str, Term]
    params: Json
    details: Json
    _scorer: Scorer | None = field(default=None, init=False, repr=False)

    @property
    def centres(self) -> CentreSum:
        return cast(CentreSum, self.terms["centres"])

    @property
    def cells(self) -> CellSums | None:
        return cast(CellSums | None, self.terms.get("cells"))

    @property
    def batch_rows(self) -> int:
        return max(64, 2 * SCORES_PER_BATCH // (self.coordinates.count + 2 * len(self.vocabulary)))

    def prepare(self, X: Matrix) -> Matrix:
        return self.coordinates.apply(X)

    def scorer(self) -> Scorer:
        if self.cells is None:
            return self._predict
        if self._scorer is None:
            self._scorer = replace(self, terms=self.terms | {"cells": self.cells.gathered()})._predict
        return self._scorer

    def stays_in_partitions(self, broadcast_limit: int) -> bool:
        return self.cells is not None and self.cells.nbytes > broadcast_limit

    def score(self, data: Partitions[Block], broadcast_limit: int) -> Iterator[Partitions[Scored]]:
        if self.cells is None or not self.stays_in_partitions(broadcast_limit):
            yield from super().score(data, broadcast_limit)
            return
        rest = replace(self, terms={name: term for name, term in self.terms.items() if name != "cells"})

        def answer(Z: Matrix, of_cells: Array) -> Predictions:
            return rest.answer(Z, rest.sums(Z) + of_cells)

        yield self.cells.score_in_place(data, rest.prepare, answer, self.batch_rows)

    def stored_rows(self) -> StoredRows:
        joint = replace(self.centres.kernel.joint_part(), scale=1.0)
        shards = self.centres.to_part().shards if self.cells is None else self.cells.regions.map(lambda own: own.rows)
        return StoredRows(joint, self.coordinates.apply, self.with_named_labels(shards))


@dataclass
class GpModel(GpSums):
    """For classes and label sets."""

    kind = "gp"

    calibration: Link
    class_weights: Array

    @property
    def has_probabilities(self) -> bool:
        return True

    def link(self, sums: Array) -> Predictions:
        return self.calibration.predictions(sums, self.target, self.class_weights)

    def to_parts(self) -> dict[str, Part]:
        link = self.calibration.to_part(self.class_weights)
        return {"coordinates": self.coordinates.to_part(), **self.term_parts(), "link": link}

    @classmethod
    def from_parts(cls, contents: Contents) -> Self:
        link = contents.parts["link"]
        return cls(
            contents.target_type,
            contents.vocabulary,
            Coordinates.from_part(contents.parts["coordinates"]),
            cls.terms_from(contents),
            contents.params,
            contents.details,
            Link.from_part(link),
            link.arrays["class_weights"],
        )


@dataclass
class GpNumberModel(GpSums):
    kind = "gp_numbers"

    calibration: NumberLink
    spread: CentreSum  # each row's own term in the logarithm of its spread

    @property
    def has_probabilities(self) -> bool:
        return False

    def link(self, sums: Array) -> Predictions:
        return self.calibration.predictions(sums[:, 0])

    def answer(self, Z: Matrix, sums: Array) -> Predictions:
        return self.calibration.predictions(sums[:, 0], self.spread.values(Z)[:, 0])

    def interval_holding(self, share: float) -> Interval:
        return self.calibration.interval_holding(share)

    def to_parts(self) -> dict[str, Part]:
        own = {"spread": self.spread.to_part(), "link": self.calibration.to_part()}
        return {"coordinates": self.coordinates.to_part(), **self.term_parts(), **own}

    @classmethod
    def from_parts(cls, contents: Contents) -> Self:
        terms = cls.terms_from(contents)
        spread = cast(CentreSum, terms.pop("spread"))
        coordinates, link = (
            Coordinates.from_part(contents.parts["coordinates"]),
            NumberLink.from_part(contents.parts["link"]),
        )
        return cls(Numbers, contents.vocabulary, coordinates, terms, contents.params, contents.details, link, spread)
