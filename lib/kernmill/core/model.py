"""What every fitted model offers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernmill.core.blocks import Block
from kernmill.core.labels import Vocabulary
from kernmill.core.matrix import Array, Matrix
from kernmill.core.partitions import Partitions

SCORES_PER_BATCH = 1 << 21


@dataclass(frozen=True)
class Predictions:
    """`chosen` is a label's position for each row, or for label sets a rows × labels mask.

    `scores` is rows × labels, or one value a row for two classes. `ranking` orders each row's labels as the
    scores do, and still does so where those underflow.
    """

    chosen: Array
    scores: Array
    ranking: Array
    probabilities: Array | None = None

    @staticmethod
    def concatenate(parts: list[Predictions]) -> Predictions:
        if len(parts) == 1:
            return parts[0]
        columns = zip(*((part.chosen, part.scores, part.ranking, part.probabilities) for part in parts), strict=True)
        arrays: list[Any] = [None if column[0] is None else np.concatenate(column) for column in columns]
        return Predictions(*arrays)


Scored = tuple[Block, Predictions]
Scorer = Callable[[Matrix], Predictions]


class Model(ABC):
    vocabulary: Vocabulary
    multilabel: bool
    params: dict[str, Any]  # as resolved
    details: dict[str, Any]  # what the report says of the fit

    @abstractmethod
    def scorer(self) -> Scorer:
        """The whole model in this process, as a function that can be pickled."""

    @property
    @abstractmethod
    def has_probabilities(self) -> bool:
        """Whether its probabilities are calibrated."""

    @property
    def batch_rows(self) -> int:
        """How many rows' scores fit the memory budget."""
        return max(1, SCORES_PER_BATCH // len(self.vocabulary))

    def score(self, data: Partitions[Block], broadcast_limit: int) -> Iterator[Partitions[Scored]]:
        """Predictions in waves, each to be used up before the next is asked for. A small model needs one."""
        scorer, rows = self.scorer(), self.batch_rows
        yield data.flat_map(lambda block: ((piece, scorer(piece.X)) for piece in block.pieces(rows)))
