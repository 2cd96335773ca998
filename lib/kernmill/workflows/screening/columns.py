"""The roles that a table's rows show and no option states: a running number, the time, and the group."""

from __future__ import annotations

import shlex
from dataclasses import replace

import numpy as np

from kernmill.core.arrays import Array
from kernmill.core.errors import InputError, assume
from kernmill.core.hashing import mix, uniform
from kernmill.data.blocks import Block
from kernmill.data.columns.base import columns_of, first_slots
from kernmill.data.columns.values import mask_of
from kernmill.data.encoding.fitting import summarise
from kernmill.data.encoding.suspects import MOVES_FROM, correlation_of_ranks, leaks_in
from kernmill.data.matrix import compact, to_dense
from kernmill.data.strings import text_hashes
from kernmill.data.summary import rows_that_count
from kernmill.io.readers.dataset import Dataset
from kernmill.io.readers.options import ReadOptions
from kernmill.workflows.request import Request
from kernmill.workflows.screening.sizes import effective_groups

_FEWEST_ROWS_IN_TIME = 100  # fewer leave too few later rows to choose by
_SAMPLED_ROWS = 100_000  # about as many ids does the driver count
_FEWEST_GROUPS, _REPEATED_SHARE = 10, 0.01


def with_roles_settled(data: Dataset, reading: ReadOptions, request: Request) -> Dataset:
    may_choose_split = request.common.validation == "auto" and request.common.validation_data is None
    sample = summarise(data.blocks, data.schema.kinds, data.rows, counts_values=False).sample()
    if data.schema.time_col:
        _refuse_one_time(data)
    elif may_choose_split:
        data = _with_time_of_ordered_rows(data, sample)
    if may_choose_split and data.schema.id_col and not (data.schema.time_col or data.has_groups):
        data = _with_groups_of_repeated_ids(data)
    return data if reading.features_col else _without_running_numbers(data, sample)


def _refuse_one_time(data: Dataset) -> None:
    def ends(block: Block) -> set[float]:
        assert block.times is not None
        return {block.times.min(), block.times.max()}

    times = data.blocks.map(rows_that_count).filter(len).map(ends).total(lambda a, b: {min(a | b), max(a | b)})
    if len(times) < 2:
        raise InputError("all the rows have the same time, so none is later. Check --time-col, or leave it out.")


def _with_time_of_ordered_rows(data: Dataset, sample: Block) -> Dataset:
    """Not where the dates alone sort the classes, since earlier rows would then lack the later class."""
    kinds = data.schema.kinds
    dates = [index for index, column in enumerate(kinds) if column.is_date]
    if not dates or len(sample) < _FEWEST_ROWS_IN_TIME:
        return data
    columns = columns_of(sample, kinds)
    sizes = {date: abs(correlation_of_ranks(columns[date], sample.rows)) for date in dates}
    ordered = {date for date in dates if sizes[date] >= MOVES_FROM}
    if ordered and data.target_type.has_names:
        ordered -= set(leaks_in(sample, kinds))
    if not ordered:
        return data
    index = max(sorted(ordered), key=sizes.__getitem__)
    name, earliest = kinds[index].name, float(np.nanmin(columns[index]))

    def with_times(block: Block) -> Block:
        """A row with no date is fitted, and never measured."""
        return replace(block, times=np.nan_to_num(columns_of(block, kinds)[index].astype(np.float64), nan=earliest))

    assume(
        f"the rows are in the order of their dates, so {name!r} is the time column, and the model is measured on later "
        "rows. If it will score rows of the same period, state --validation random."
    )
    return replace(data, blocks=data.blocks.map(with_times), schema=replace(data.schema, time_col=name))


def _with_groups_of_repeated_ids(data: Dataset) -> Dataset:
    share = _SAMPLED_ROWS / data.rows

    def count(block: Block) -> tuple[Array, Array]:
        """A share of the ids, each with the number of all its rows."""
        hashes = _id_hashes(block)
        return np.unique(hashes[uniform(hashes, 0, "repeats") < share], return_counts=True)

    def merge(left: tuple[Array, Array], right: tuple[Array, Array]) -> tuple[Array, Array]:
        hashes, indices = np.unique(np.append(left[0], right[0]), return_inverse=True)
        return hashes, np.bincount(indices, np.append(left[1], right[1]))

    _, counts = data.blocks.map(rows_that_count).map(count).total(merge)
    if counts[counts > 1].sum() <= _REPEATED_SHARE * counts.sum():
        return data
    grouped = data.blocks.map(lambda block: replace(block, groups=_id_hashes(block)))
    if effective_groups(grouped, data.rows)[0] < _FEWEST_GROUPS:  # they name a source, say, and no entity
        return data
    assume(
        f"the ids in {data.schema.id_col!r} repeat, so the rows of one id are a group, and the model is measured on "
        "other ids. If it will score the same ids, state --validation random."
    )
    return replace(data, blocks=grouped, has_groups=True, schema=replace(data.schema, group_col=data.schema.id_col))


def _id_hashes(block: Block) -> Array:
    """A row with no id is a group of its column."""
    assert block.ids is not None
    return np.where(mask_of(block.ids.is_null()), mix(block.rows.astype(np.uint64)), text_hashes(block.ids))


def _without_running_numbers(data: Dataset, sample: Block) -> Dataset:
    """In a file that is sorted by its label, such a column gives the label away."""
    schema, kinds = data.schema, data.schema.kinds
    pairs = zip(kinds, columns_of(sample, kinds), strict=True)
    names = tuple(
        column.name
        for column, values in pairs
        if column.name != schema.time_col and column.looks_like_id(values, data.rows)
    )
    kept = tuple(column for column in kinds if column.name not in names)
    if not names or not kept or (len(kept) == 1 and kept[0].is_vector):
        return data
    for name in names:
        flag = shlex.quote(name)
        assume(
            f"the column {name!r} only numbers the rows, so it is left out. To keep it, list it in --features-col, or "
            f"name it with --time-col {flag} if it orders them in time. --id-col {flag} carries it into predictions."
        )
    slots = [slot for column, slot in zip(kinds, first_slots(kinds), strict=True) if column.name in names]
    return replace(
        data,
        blocks=data.blocks.map(lambda block: block.with_features(compact(np.delete(to_dense(block.X), slots, axis=1)))),
        columns=tuple(replace(column, kind="ignored") if column.name in names else column for column in data.columns),
        schema=replace(
            schema,
            kinds=kept,
            columns=tuple(column.name for column in kept),
            features=schema.features - len(names),
            ignored_columns=schema.ignored_columns + names,
        ),
    )
