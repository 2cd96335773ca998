"""A fitted SML model."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import numpy as np

from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block
from kernmill.data.predictions import Scored
from kernmill.kernels.base import CustomKernel
from kernmill.kernels.cell_index import CellIndex
from kernmill.learner.model import Model, Scorer, StoredRows
from kernmill.learner.parts import (
    Contents,
    Json,
    Part,
    kernel_as_json,
    kernel_from_json,
    scaling_as_part,
    scaling_from_part,
)
from kernmill.sml.rows import ModelBlock
from kernmill.sml.rule import Ridge, SmlRule
from kernmill.sml.scoring import Probe, Queries, by_broadcasts, in_tasks, sums_over


@dataclass
class SmlModel(Model):
    """`rows` are scaled and normalised, and numbered by arrival; `rows_seen` is the next number."""

    kind = "sml"

    rule: SmlRule
    rows: Partitions[ModelBlock]
    nbytes: int
    rows_seen: int
    params: dict[str, Any]
    details: dict[str, Any]
    probe: Probe | None = None
    _scorer: Scorer | None = field(default=None, init=False, repr=False)
    _by_cell: Partitions[ModelBlock] | None = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        self.vocabulary, self.target_type = self.rule.vocabulary, self.rule.target_type

    @property
    def has_probabilities(self) -> bool:
        return self.rule.ridge is not None or self.rule.calibration is not None

    def scorer(self) -> Scorer:
        if self._scorer is None:
            rule, probe = self.rule, self.probe
            sums_of = sums_over(rule, probe, sorted(self.rows.stream(), key=lambda part: part.first_row))
            self._scorer = lambda X: rule.decide(sums_of(Queries.of(rule, probe, X)))
        return self._scorer

    def to_parts(self) -> dict[str, Part]:
        rule = self.rule
        kernel = {"name": rule.kernel.name} if isinstance(rule.kernel, CustomKernel) else kernel_as_json(rule.kernel)
        settings: Json = {
            "kernel": kernel,
            "norm": rule.norm,
            "label_set": rule.label_set,
            "total_weight": rule.total_weight,
            "rows_seen": self.rows_seen,
            "bytes": self.nbytes,
        }
        if rule.ridge is not None:
            settings["ridge"] = asdict(rule.ridge) | {"calibration": rule.ridge.calibration.tolist()}
        arrays = {"sizes": rule.sizes, "label_weights": rule.label_weights}
        if rule.threshold is not None:
            arrays["threshold"] = rule.threshold
        if rule.calibration is not None:
            arrays["calibration"] = rule.calibration
        if self.probe is not None:
            settings["probe"] = {"cells": self.probe.count}
            arrays |= self.probe.index.to_arrays()
        rows = Part(self.kind, settings, arrays, self.rows.map(ModelBlock.to_shard), keeps_partitions=True)
        return {"scaling": scaling_as_part(rule.scaling), "rows": rows}

    def contents(self) -> Contents:
        kernel = self.rule.kernel
        return replace(super().contents(), function=kernel.function if isinstance(kernel, CustomKernel) else None)

    @classmethod
    def from_parts(cls, contents: Contents) -> Self:
        stored = contents.parts["rows"]
        settings, arrays, ridge = stored.settings, stored.arrays, stored.settings.get("ridge")
        rule = SmlRule(
            contents.vocabulary,
            contents.target_type,
            scaling_from_part(contents.parts["scaling"]),
            settings["norm"],
            CustomKernel(contents.function) if contents.function else kernel_from_json(settings["kernel"]),
            arrays["sizes"],
            arrays["label_weights"],
            settings["total_weight"],
            settings["label_set"],
            arrays.get("threshold"),
            Ridge(ridge["gamma"], ridge["penalty"], np.array(ridge["calibration"])) if ridge else None,
            arrays.get("calibration"),
        )
        rows = stored.shards.map(ModelBlock.from_shard)
        probe = Probe(CellIndex.from_arrays(arrays), settings["probe"]["cells"]) if "probe" in settings else None
        return cls(rule, rows, settings["bytes"], settings["rows_seen"], contents.params, contents.details, probe)

    def stored_rows(self) -> StoredRows:
        return StoredRows(self.rule.kernel, self.rule.prepare, self.rows.map(ModelBlock.to_shard))

    def stays_in_partitions(self, broadcast_limit: int) -> bool:
        return self.nbytes > broadcast_limit

    def score(self, data: Partitions[Block], broadcast_limit: int) -> Iterator[Partitions[Scored]]:
        if not self.stays_in_partitions(broadcast_limit):
            return super().score(data, broadcast_limit)
        return by_broadcasts(data, self.rule, self.probe, self._parts_to_sum())

    def score_in_tasks(self, data: Partitions[Block]) -> Iterator[Partitions[Scored]]:
        if type(self.rows) is not type(data):  # it was unpickled, so the driver holds it
            return self.score(data, 0)
        return iter([in_tasks(data, self.rule, self.probe, self._parts_to_sum())])

    def _parts_to_sum(self) -> Partitions[ModelBlock]:
        if self.probe is None:
            return self.rows
        if self._by_cell is None:
            self._by_cell = self.probe.in_order_of_cells(self.rows, self.nbytes).cache()
        return self._by_cell
