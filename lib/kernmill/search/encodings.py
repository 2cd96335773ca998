"""The training rows under each encoding that a candidate may take. Each is made when it is first asked for."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

from kernmill.core.errors import InputError
from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block, Mask
from kernmill.data.labels import Name
from kernmill.data.schema import Clock, Schema
from kernmill.learner.options import MOST_FEATURES, ClassifierParams, LearnerParams
from kernmill.learner.problem import Problem
from kernmill.learner.task import Task

if TYPE_CHECKING:  # encodings import pyarrow, which libsvm input can do without
    from kernmill.data.encoding.fitting import TableSummary
    from kernmill.data.encoding.table import TableEncoder

_SHOWN = 20


@dataclass(frozen=True)
class EncodedRows:
    """`schema` brings other rows into the same encoding."""

    blocks: Partitions[Block]
    task: Task
    schema: Schema


class Encodings:
    """`blocks` are as they were read. Only a table's columns have more than one encoding."""

    def __init__(self, blocks: Partitions[Block], schema: Schema, rows: int, params: LearnerParams, task: Task) -> None:
        self.blocks, self.schema, self.task = blocks, schema, task
        self._rows, self._params = rows, params
        self._encoded: dict[bool, EncodedRows] = {}

    def encoded_rows(self, for_gp: bool) -> EncodedRows:
        """`gp` takes slots, and forecasts. The others take features, and for later rows none that tell the time."""
        if not self.schema.kinds:
            return EncodedRows(self.blocks, replace(self.task, monotone=self._monotone_columns()), self.schema)
        takes_slots = for_gp and not self._is_plain
        if takes_slots not in self._encoded:
            self._encoded[takes_slots] = self._with(self._slot_encoder() if takes_slots else self._feature_encoder())
        rows, kinds, columns = self._encoded[takes_slots], self.schema.kinds, self._time_columns
        if for_gp:
            return self._with_roles(rows)
        has_others = len(columns) < len(kinds) or any(column.is_date for column in kinds)
        return self._without_levels(rows) if columns and self.schema.time_col and has_others else rows

    def _with_roles(self, rows: EncodedRows) -> EncodedRows:
        """Which features are monotone, and which tell the time. None is both: a forecast would move it."""
        encoding, rises, times = rows.schema.encoding, self._monotone_columns(), self._time_columns
        assert encoding is not None
        monotone, clock = {encoding.levels_of([column])[0]: way for column, way in rises.items()}, Clock()
        if times and (time := next(iter(times))) not in rises:
            clock = Clock(encoding.levels_of([own for own in times if own not in rises]), counts_down=times[time] < 0)
        return replace(rows, task=replace(rows.task, monotone=monotone, clock=clock))

    def _monotone_columns(self) -> dict[int, bool]:
        """By index: whether predictions rise with it."""
        if not (stated := getattr(self._params, "monotone", None)):
            return {}
        if kinds := self.schema.kinds:
            indices = {column.name: index for index, column in enumerate(kinds) if column.is_plain}
        else:
            width = self.task.training_rows(self.blocks)[1].width
            indices = {self.schema.feature_name(index): index for index in range(min(width, MOST_FEATURES))}
        if unknown := [name for name in stated if name not in indices]:
            known = ", ".join(map(repr, list(indices)[:_SHOWN])) + (", ..." if len(indices) > _SHOWN else "")
            raise InputError(
                f"--monotone names {unknown[0]!r}, which is no feature of numbers. Name one of those: {known}."
            )
        return {indices[name]: way == "up" for name, way in stated.items()}

    @cached_property
    def _time_columns(self) -> dict[int, float]:
        has_time = self.schema.time_col or any(column.is_date for column in self.schema.kinds)
        return self._summary.time_columns() if has_time else {}

    @property
    def _is_plain(self) -> bool:
        return all(column.is_plain for column in self.schema.kinds) and not self._summary.gaps.any()

    @cached_property
    def _summary(self) -> TableSummary:
        from kernmill.data.encoding.fitting import checked_summary

        return checked_summary(self.blocks, self.schema, self._rows, self._params.seed)

    @property
    def _positive_label(self) -> Name | None:
        return getattr(self._params, "positive_label", None)

    def _feature_encoder(self) -> TableEncoder:
        from kernmill.data.encoding.fitting import fit_encoding
        from kernmill.data.encoding.table import PlainEncoder

        params = self._params
        keeps_numbers = params.gamma is not None or params.scale is not None  # those are for the user's own numbers
        if start := self.task.start:
            keeps_numbers = start.encoding is None or isinstance(start.encoding, PlainEncoder)
        return fit_encoding(self._summary, self.schema.kinds, keeps_numbers, self._positive_label)

    def _slot_encoder(self) -> TableEncoder:
        from kernmill.learner.slot_fitting import fit_slot_encoder

        assert isinstance(self._params, ClassifierParams)
        target = Problem.of(self.blocks, self._params, self.task).target
        encoder = fit_slot_encoder(self.blocks, self._summary, self.schema.kinds, target, self._params.seed)
        earlier = self.task.start and self.task.start.encoding
        if not (earlier and earlier.has_slots):
            return encoder
        pairs = zip(encoder.encoders, earlier.encoders, strict=True)
        return replace(encoder, encoders=tuple(own.aligned_with(other) for own, other in pairs))

    def _with(self, encoder: TableEncoder) -> EncodedRows:
        blocks, task = self.blocks, replace(self.task, slots=encoder.slots)
        if self._summary.gaps.any() or not encoder.is_plain:
            blocks = self._encoded_by(encoder)
        if encoder.rates:
            task = replace(task, encoded_from=partial(self._with_rates_from, encoder))
        if task.validation is not None:
            task = replace(task, validation=task.validation.flat_map(encoder.apply))
        return EncodedRows(blocks, task, self._summary.fitted_schema(self.schema, encoder))

    def _encoded_by(self, encoder: TableEncoder) -> Partitions[Block]:
        encode = encoder.for_training().apply
        return self.blocks.map(Block.usable).filter(len).flat_map(encode).cache("Encoding the columns as features")

    def _with_rates_from(self, encoder: TableEncoder, is_fitted: Mask) -> Partitions[Block]:
        """The fitted rows' rates would otherwise differ by just the labels of the others, and so give those away."""
        return self._encoded_by(self._summary.with_rates_from(encoder, is_fitted, self._positive_label))

    def _without_levels(self, rows: EncodedRows) -> EncodedRows:
        assert rows.schema.encoding is not None
        encoder, task = rows.schema.encoding.without_levels(list(self._time_columns)), rows.task

        def blank(block: Block) -> Block:
            return block.with_features(encoder.blank(block.X))

        if task.validation is not None:
            task = replace(task, validation=task.validation.map(blank))
        if encoded_from := task.encoded_from:
            task = replace(task, encoded_from=lambda is_fitted: encoded_from(is_fitted).map(blank))
        return EncodedRows(rows.blocks.map(blank), task, replace(rows.schema, encoding=encoder))
