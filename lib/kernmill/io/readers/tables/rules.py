"""The user's options as rules for reading columns."""

from __future__ import annotations

from kernmill.data.schema import ReadRules, Schema
from kernmill.io.readers.options import ColumnOptions

_NOTHING_TO_FILL_WITH = "This model stores nothing to fill a gap with. Fill in a number, drop the row, or train again."


def gap_remedy(options: ColumnOptions, max_bad_rows: int) -> str | None:
    """None if gaps are to be filled."""
    if options.missing == "refuse" or (options.missing is None and max_bad_rows):
        return "Fill it in, drop the row, or use --missing impute."
    return None


def model_rules(schema: Schema, options: ColumnOptions, max_bad_rows: int = 0) -> ReadRules:
    """For the rows that a model is applied to."""
    remedy = gap_remedy(options, max_bad_rows) if schema.kinds else _NOTHING_TO_FILL_WITH
    return ReadRules(options.stated_gaps + schema.na_values, remedy, options.decimal, options.date_format)
