"""Rows that a fitted encoding is applied to."""

from __future__ import annotations

from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block
from kernmill.data.encoding.surprises import Surprises
from kernmill.data.schema import Schema


def encoded(blocks: Partitions[Block], schema: Schema) -> Partitions[Block]:
    """Lazy, since features take far more room than the fields that they come from."""
    return blocks if schema.encoding is None else blocks.flat_map(schema.encoding.apply)


def encoded_with_warnings(blocks: Partitions[Block], schema: Schema, may_have_gaps: bool = True) -> Partitions[Block]:
    """For rows that the encoding was not fitted on. Counting their surprises takes a pass."""
    if schema.encoding is None or (schema.encoding.is_plain and not may_have_gaps):
        return blocks
    surprises = blocks.map(lambda block: Surprises.of(block, schema)).fold(Surprises.merge)
    if surprises is not None:
        surprises.tell(schema)
    return encoded(blocks, schema)
