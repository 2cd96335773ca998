"""What training settles from the rows once they are read, before any of them is held out. Every surface does this."""

from __future__ import annotations

from dataclasses import replace

from kernmill.core.errors import recording_assumptions
from kernmill.io.readers.dataset import Dataset
from kernmill.io.readers.options import ReadOptions
from kernmill.workflows.request import Request
from kernmill.workflows.screening.labels import (
    with_one_spelling,
    with_task_settled,
    within_range_of_loss,
    without_outliers,
)
from kernmill.workflows.screening.sizes import refuse_dominant_group, refuse_dominant_weights


def screened(data: Dataset, reading: ReadOptions, request: Request) -> Dataset:
    with recording_assumptions() as assumptions:
        if data.rows > data.bad_rows:
            data = _screened(data, reading, request)
    # The chunks behind `place_of` are freed, since the blocks may be a copy of them.
    return replace(data, assumptions=(*data.assumptions, *assumptions), place_of=Dataset.place_of)


def _screened(data: Dataset, reading: ReadOptions, request: Request) -> Dataset:
    if reading.task == "auto":
        data = with_task_settled(data, reading, request)
    if data.has_text_labels:
        data = with_one_spelling(data, reading)
    if not data.target_type.has_names:
        data = without_outliers(within_range_of_loss(data, reading, request), reading)
    if data.schema.kinds:
        from kernmill.workflows.screening.columns import with_roles_settled  # libsvm input needs no pyarrow

        data = with_roles_settled(data, reading, request)
    if (data.has_weights or data.has_groups) and request.params_for(data.target_type).measures(data.target_type):
        if data.has_weights:
            refuse_dominant_weights(data)
        if data.has_groups:
            refuse_dominant_group(data)
    return data
