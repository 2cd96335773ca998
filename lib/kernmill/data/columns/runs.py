"""Many columns of plain numbers, read end to end as one. A wide table then costs by its values, not by its columns."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernmill.core.arrays import Array
from kernmill.data.columns.numerals import plain_numbers
from kernmill.data.columns.values import (
    floats_of,
    gap_numbers,
    is_plain_number,
    is_text,
    mask_of,
    unusable,
    without_gaps,
)

_PLAIN = r"^-?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_VALUES_PER_RUN = 1 << 16  # so that each step's result stays in the processor's cache
_FIRST_ROWS = 4


@dataclass(frozen=True)
class Run:
    """Columns of one type. A plain one has only gaps, and finite numbers as a program would write them."""

    places: Array  # the columns' indices
    written: pa.Array  # end to end, and if text, trimmed
    values: Array  # columns × rows, with NaN for a gap; only those of plain columns mean anything
    is_plain: Array


def runs_of(columns: Mapping[int, pa.Array], stated_gaps: tuple[str, ...]) -> Iterator[Run]:
    """The columns have one length. Those that are neither numbers nor text are in no run."""
    for indices, written in _end_to_end(columns):
        if is_text(written.type):
            written, values, is_read = _read_text(written, stated_gaps)
        else:
            values = floats_of(written)
            is_read = np.isnan(values) | ~unusable(values)
        if stated_gaps:
            values = np.where(np.isin(values, gap_numbers(stated_gaps)), np.nan, values)
        is_plain = np.asarray(is_read.reshape(len(indices), -1).all(axis=1))
        yield Run(indices, written, values.reshape(len(indices), -1), is_plain)


def starting_with_numbers(columns: Mapping[int, pa.Array], stated_gaps: tuple[str, ...]) -> dict[int, pa.Array]:
    """Those whose first rows are plain. Finding that a whole column of words is none would be slow."""
    heads = {index: column.slice(0, _FIRST_ROWS) for index, column in columns.items()}
    return {index: columns[index] for run in runs_of(heads, stated_gaps) for index in run.places[run.is_plain].tolist()}


def _end_to_end(columns: Mapping[int, pa.Array]) -> Iterator[tuple[Array, pa.Array]]:
    by_type: dict[int, list[int]] = defaultdict(list)
    for index, column in columns.items():
        by_type[column.type.id].append(index)
    for indices in by_type.values():
        first = columns[indices[0]]
        if len(first) and (is_plain_number(first.type) or is_text(first.type) or pa.types.is_null(first.type)):
            step = max(1, _VALUES_PER_RUN // len(first))
            for start in range(0, len(indices), step):
                batch = indices[start : start + step]
                yield np.array(batch), pa.concat_arrays([columns[index] for index in batch])


def _read_text(text: pa.Array, stated_gaps: tuple[str, ...]) -> tuple[pa.Array, Array, Array]:
    """The text without its gaps, its values, and a mask of those that are gaps or plain numbers."""
    values = plain_numbers(text)
    if values is not None and not unusable(values).any():  # the usual case, and a quick one
        return text, values, np.ones(len(text), bool)
    text = without_gaps(text, stated_gaps)
    values = plain_numbers(text)
    if values is None:
        values = floats_of(pc.if_else(pc.match_substring_regex(text, _PLAIN), text, None))
    return text, values, mask_of(text.is_null()) | ~unusable(values)
