"""What a slot holds."""

from typing import NamedTuple


class Slot(NamedTuple):
    """One column of the matrix that `gp` takes."""

    part: str | None = None  # what is derived from the column, such as "weekday"; None for its value itself
    categories: int = 0  # how many codes it has, 0 included; 0 for a number
