"""A fitted SML model."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block
from kernmill.data.matrix import Matrix
from kernmill.data.predictions import Predictions, Scored
from kernmill.kernels.cell_index import CellIndex
from kernmill.kernels.custom import CustomKernel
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
from kernmill.sml import large_model
from kernmill.sml.model_block import ModelBlock
from kernmill.sml.probing import Probe, ProbedRows
from kernmill.sml.rule import Ridge, SmlRule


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
    _by_cell: Partitions[Block] | None = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        self.vocabulary, self.target_type = self.rule.vocabulary, self.rule.target_type

    @property
    def has_probabilities(self) -> bool:
        return self.rule.ridge is not None or self.rule.calibration is not None

    def scorer(self) -> Scorer:
        if self._scorer is None:
            parts = sorted(self.rows.stream(), key=lambda part: part.first_row)
            self._scorer = (
                _full_scorer(self.rule, parts) if self.probe is None else _probing_scorer(self.rule, parts, self.probe)
            )
        return self._scorer

    def to_parts(self) -> dict[str, Part]:
        rule = self.rule
        settings: Json = {
            "kernel": {"name": rule.kernel.name}
            if isinstance(rule.kernel, CustomKernel)
            else kernel_as_json(rule.kernel),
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
        own = contents.parts["rows"]
        settings, arrays = own.settings, own.arrays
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
            Ridge.from_json(settings["ridge"]) if "ridge" in settings else None,
            arrays.get("calibration"),
        )
        rows = own.shards.map(ModelBlock.from_shard)
        probe = Probe(CellIndex.from_arrays(arrays), settings["probe"]["cells"]) if "probe" in settings else None
        return cls(rule, rows, settings["bytes"], settings["rows_seen"], contents.params, contents.details, probe)

    def stored_rows(self) -> StoredRows:
        return StoredRows(self.rule.kernel, self.rule.prepare, self.rows.map(ModelBlock.to_shard))

    def stays_in_partitions(self, broadcast_limit: int) -> bool:
        return self.nbytes > broadcast_limit

    def score(self, data: Partitions[Block], broadcast_limit: int) -> Iterator[Partitions[Scored]]:
        if not self.stays_in_partitions(broadcast_limit):
            return super().score(data, broadcast_limit)
        return large_model.by_broadcasts(data, self.rule, self.probe, self._parts_to_sum())

    def score_in_tasks(self, data: Partitions[Block]) -> Iterator[Partitions[Scored]]:
        if type(self.rows) is not type(data):  # it was unpickled, so the driver holds it
            return self.score(data, 0)
        return iter([large_model.in_tasks(data, self.rule, self.probe, self._parts_to_sum())])

    def _parts_to_sum(self) -> Partitions[Any]:
        if self.probe is None:
            return self.rows
        if self._by_cell is None:
            self._by_cell = self.probe.in_order_of_cells(self.rows.map(lambda part: part.block), self.nbytes).cache()
        return self._by_cell


def _full_scorer(rule: SmlRule, parts: list[ModelBlock]) -> Scorer:
    expansions = rule.expansions(parts)

    def predict(X: Matrix) -> Predictions:
        Z = rule.prepare(X)
        return rule.decide([expansion.sums(Z) for expansion in expansions])

    return predict


def _probing_scorer(rule: SmlRule, parts: list[ModelBlock], probe: Probe) -> Scorer:
    rows = ProbedRows(rule, probe.index, Block.stacked([part.block for part in parts]))

    def predict(X: Matrix) -> Predictions:
        Z = rule.prepare(X)
        return rule.decide([rows.sums(Z, probe.visitors(Z))])

    return predict
