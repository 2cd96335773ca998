"""How much work `gp` does at each level of effort."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

_BATCHES_PER_COLUMN = 100  # at most; a kernel of one or two columns has little to learn


@dataclass(frozen=True)
class Growing:
    """A count that follows the rows, within bounds."""

    rows_for_one: int
    fewest: int
    most: int

    def at(self, rows: int) -> int:
        return int(np.clip(rows / self.rows_for_one, self.fewest, self.most))


@dataclass(frozen=True)
class GpSizes:
    """The second growth of a pair takes over on tables of some hundred thousand rows."""

    batch_rows: int
    batches: tuple[Growing, Growing]  # of learning
    cell_batches: int  # of learning the cells' kernel
    exact_up_to: int  # distinct rows
    centres: tuple[Growing, Growing]
    measured_rows: Growing  # for the validation and the calibration; up to a twentieth, ids are left out by one fit
    cell_factor: float  # on the default --cell-size
    fold_model_rows: int  # the most that a further fit takes

    def batch_count(self, rows: int, columns: int) -> int:
        return min(max(growth.at(rows) for growth in self.batches), _BATCHES_PER_COLUMN * columns)

    def centre_count(self, rows: int) -> int:
        return max(growth.at(rows) for growth in self.centres)


SIZES = {
    "quick": GpSizes(
        batch_rows=320,
        batches=(Growing(80, 50, 150), Growing(2000, 0, 250)),
        cell_batches=80,
        exact_up_to=1500,
        centres=(Growing(25, 1, 400), Growing(1000, 0, 500)),
        measured_rows=Growing(20, 4000, 16_000),
        cell_factor=0.5,
        fold_model_rows=20_000,
    ),
    "normal": GpSizes(
        batch_rows=384,
        batches=(Growing(40, 100, 360), Growing(600, 0, 800)),
        cell_batches=200,
        exact_up_to=3500,
        centres=(Growing(25, 1, 1000), Growing(330, 0, 1500)),
        measured_rows=Growing(20, 8000, 32_000),
        cell_factor=1,
        fold_model_rows=60_000,
    ),
    "thorough": GpSizes(
        batch_rows=768,
        batches=(Growing(40, 100, 720), Growing(300, 0, 1200)),
        cell_batches=320,
        exact_up_to=6000,
        centres=(Growing(10, 1, 2000), Growing(160, 0, 3000)),
        measured_rows=Growing(20, 12_000, 32_000),
        cell_factor=2,
        fold_model_rows=400_000,
    ),
}
