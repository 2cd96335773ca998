"""In regression each row is two examples, one for each side of its label, with the same decision value."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kernmill.core.arrays import Array, positions_in
from kernmill.data.matrix import content_hashes
from kernmill.svm.examples import Examples
from kernmill.svm.pairs import pairs_of


@dataclass(frozen=True)
class Twins:
    """The candidates' decision values, which the solve has left. A pass takes them for their other sides."""

    hashes: Array  # of their features, ascending
    decisions: Array

    @staticmethod
    def of(candidates: Examples, margins: Array) -> Twins:
        hashes, first = np.unique(content_hashes(candidates.X), return_index=True)
        return Twins(hashes, (_signs(candidates) * (margins - candidates.shifts))[first])

    def margins(self, rows: Examples) -> tuple[Array, Array]:
        """A mask of the rows that have a twin, and margins that hold for those."""
        places = positions_in(self.hashes, content_hashes(rows.X))
        return places >= 0, _signs(rows) * self.decisions[places] + rows.shifts


def _signs(rows: Examples) -> Array:
    return np.asarray(pairs_of(2).sign[rows.classes])
