"""A fitted model of cells, and its two routes to the same predictions."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from kernmill.cells.region import Region
from kernmill.cells.routed_scoring import score_in_place
from kernmill.core.arrays import positions_by_value
from kernmill.core.partitions import Partitions
from kernmill.core.threads import parallel_each
from kernmill.data.blocks import Block
from kernmill.data.labels import Vocabulary
from kernmill.data.matrix import Matrix
from kernmill.data.predictions import Predictions, Scored
from kernmill.data.scaling import Scaling
from kernmill.kernels.base import Kernel
from kernmill.kernels.cell_index import CellIndex
from kernmill.learner.model import SCORES_PER_BATCH, Model, Scorer, StoredRows
from kernmill.learner.parts import (
    Contents,
    Json,
    Part,
    kernel_as_json,
    kernel_from_json,
    scaling_as_part,
    scaling_from_part,
)
from kernmill.svm.calibration import Calibration, described
from kernmill.svm.pairs import pairs_of
from kernmill.svm.voting import predictions_from
from kernmill.targets.classes import Classes


@dataclass
class CellsModel(Model):
    """`index` finds a row's region, and the regions are numbered as its cells are."""

    kind = "cells"
    target_type = Classes

    vocabulary: Vocabulary
    scaling: Scaling
    kernel: Kernel
    index: CellIndex
    regions: Partitions[Region]
    nbytes: int
    calibration: Calibration | None  # all the cells share it
    params: Json
    details: Json
    _scorer: Scorer | None = field(default=None, init=False, repr=False)

    @property
    def has_probabilities(self) -> bool:
        return self.calibration is not None

    @property
    def batch_rows(self) -> int:
        return max(64, 2 * SCORES_PER_BATCH // len(pairs_of(len(self.vocabulary))))

    def scorer(self) -> Scorer:
        if self._scorer is None:
            regions = {region.number: region for region in self.regions.stream()}
            scaling, index, calibration, classes = self.scaling, self.index, self.calibration, len(self.vocabulary)

            def predict(X: Matrix) -> Predictions:
                X, pairs = scaling.apply(X), pairs_of(classes)
                decisions = np.empty((X.shape[0], len(pairs)))

                def decide(visitors: tuple[int, np.ndarray]) -> None:
                    number, own = visitors
                    decisions[own] = regions[number].decisions(X[own])

                parallel_each(decide, list(positions_by_value(index.cell_of(X))))
                return predictions_from(pairs, decisions, calibration)

            self._scorer = predict
        return self._scorer

    def stored_rows(self) -> StoredRows:
        shards = self.with_named_labels(self.regions.map(Region.to_shard))
        return StoredRows(self.kernel, self.scaling.apply, shards, has_copies=True)

    def stays_in_partitions(self, broadcast_limit: int) -> bool:
        return self.nbytes > broadcast_limit

    def score(self, data: Partitions[Block], broadcast_limit: int) -> Iterator[Partitions[Scored]]:
        if not self.stays_in_partitions(broadcast_limit):
            yield from super().score(data, broadcast_limit)
            return
        scaling, index, calibration, classes = self.scaling, self.index, self.calibration, len(self.vocabulary)

        def locate(X: Matrix) -> tuple[Matrix, np.ndarray]:
            X = scaling.apply(X)
            return X, index.cell_of(X)

        def predict(region: Region, X: Matrix) -> Predictions:
            return predictions_from(pairs_of(classes), region.decisions(X), calibration)

        yield score_in_place(data, self.regions, len(index), locate, predict, self.batch_rows)

    def to_parts(self) -> dict[str, Part]:
        settings = {"kernel": kernel_as_json(self.kernel), "bytes": self.nbytes} | described(self.calibration)
        shards = self.regions.map(Region.to_shard)
        rows = Part(self.kind, settings, self.index.to_arrays(), shards, keeps_partitions=True)
        return {"scaling": scaling_as_part(self.scaling), "rows": rows}

    @classmethod
    def from_parts(cls, contents: Contents) -> Self:
        own = contents.parts["rows"]
        kernel = kernel_from_json(own.settings["kernel"])
        return cls(
            contents.vocabulary,
            scaling_from_part(contents.parts["scaling"]),
            kernel,
            CellIndex.from_arrays(own.arrays),
            own.shards.map(lambda shard: Region.from_shard(shard, kernel)),
            own.settings["bytes"],
            Calibration.from_json(own.settings),
            contents.params,
            contents.details,
        )
