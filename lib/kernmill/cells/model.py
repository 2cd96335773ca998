"""A fitted model of cells, and its two routes to the same predictions."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Self

from kernmill.cells.region import SvmCells, SvmRegion
from kernmill.core.arrays import Array
from kernmill.core.partitions import Partitions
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
    kind = "cells"
    target_type = Classes

    vocabulary: Vocabulary
    scaling: Scaling
    kernel: Kernel
    cells: SvmCells
    calibration: Calibration | None  # all the cells share it
    params: Json
    details: Json
    _scorer: Scorer | None = field(default=None, init=False, repr=False)

    @property
    def has_probabilities(self) -> bool:
        return self.calibration is not None

    @property
    def batch_rows(self) -> int:
        return max(64, 2 * SCORES_PER_BATCH // self.cells.outputs)

    def _answer(self) -> Callable[[Matrix, Array], Predictions]:
        """From decisions. It does not refer to the model, so a task may hold it."""
        classes, calibration = len(self.vocabulary), self.calibration
        return lambda _, decisions: predictions_from(pairs_of(classes), decisions, calibration)

    def scorer(self) -> Scorer:
        if self._scorer is None:
            scaling, cells, answer = self.scaling, self.cells.gathered(), self._answer()
            self._scorer = lambda X: answer(X, cells.values(scaling.apply(X)))
        return self._scorer

    def stored_rows(self) -> StoredRows:
        shards = self.with_named_labels(self.cells.regions.map(SvmRegion.to_shard))
        return StoredRows(self.kernel, self.scaling.apply, shards, has_copies=True)

    def stays_in_partitions(self, broadcast_limit: int) -> bool:
        return self.cells.nbytes > broadcast_limit

    def score(self, data: Partitions[Block], broadcast_limit: int) -> Iterator[Partitions[Scored]]:
        if self.stays_in_partitions(broadcast_limit):
            yield self.cells.score_in_place(data, self.scaling.apply, self._answer(), self.batch_rows)
        else:
            yield from super().score(data, broadcast_limit)

    def to_parts(self) -> dict[str, Part]:
        settings = {"kernel": kernel_as_json(self.kernel), "bytes": self.cells.nbytes} | described(self.calibration)
        shards = self.cells.regions.map(SvmRegion.to_shard)
        rows = Part(self.kind, settings, self.cells.index.to_arrays(), shards, keeps_partitions=True)
        return {"scaling": scaling_as_part(self.scaling), "rows": rows}

    @classmethod
    def from_parts(cls, contents: Contents) -> Self:
        own = contents.parts["rows"]
        kernel = kernel_from_json(own.settings["kernel"])
        regions = own.shards.map(lambda shard: SvmRegion.from_shard(shard, kernel))
        pairs = pairs_of(len(contents.vocabulary))
        cells = SvmCells(CellIndex.from_arrays(own.arrays), regions, own.settings["bytes"], len(pairs))
        scaling, calibration = scaling_from_part(contents.parts["scaling"]), Calibration.from_json(own.settings)
        return cls(contents.vocabulary, scaling, kernel, cells, calibration, contents.params, contents.details)
