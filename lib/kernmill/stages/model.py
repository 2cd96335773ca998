"""The model of every method but SML: predictions = link(Σ term(space(x)))."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol, Self

from kernmill.core.arrays import Array
from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block
from kernmill.data.labels import Vocabulary
from kernmill.data.matrix import Matrix
from kernmill.data.predictions import Predictions, Scored
from kernmill.data.scaling import Scaling
from kernmill.learner.model import SCORES_PER_BATCH, Model, Scorer, StoredRows
from kernmill.learner.parts import TERMS, Contents, Json, Part, class_of, scaling_as_part, scaling_from_part
from kernmill.learner.terms import Link, Term, sum_of
from kernmill.stages.cells.scoring import Cells
from kernmill.targets.base import Target
from kernmill.targets.decision import Interval


class LearnedSpace(Protocol):
    @property
    def count(self) -> int: ...

    def apply(self, X: Matrix) -> Matrix: ...

    def to_part(self) -> Part: ...


@dataclass
class SumModel(Model):
    kind: str
    target_type: type[Target]
    vocabulary: Vocabulary
    space: Scaling | LearnedSpace
    terms: dict[str, Term]
    link: Link
    params: Json
    details: Json
    _scorer: Scorer | None = field(default=None, init=False, repr=False)

    @property
    def has_probabilities(self) -> bool:
        return self.link.has_probabilities

    @property
    def batch_rows(self) -> int:
        coordinates = 0 if isinstance(self.space, Scaling) else self.space.count
        return max(32, 2 * SCORES_PER_BATCH // (coordinates + self.link.values_per_row(len(self.vocabulary))))

    @property
    def cells(self) -> Cells[Any] | None:
        """The one term that may be too large for one process."""
        return next((term for term in self.terms.values() if isinstance(term, Cells)), None)

    def interval_holding(self, share: float) -> Interval:
        return self.link.interval_holding(share)

    def scorer(self) -> Scorer:
        if self._scorer is None:
            space, link, target = self.space, self.link, self.target_type.of(self.vocabulary)
            terms = [term.gathered() if isinstance(term, Cells) else term for term in self.terms.values()]

            def predict(X: Matrix) -> Predictions:
                Z = space.apply(X)
                return link.predictions(sum_of(terms, Z), target, Z)

            self._scorer = predict
        return self._scorer

    def stays_in_partitions(self, broadcast_limit: int) -> bool:
        return self.cells is not None and self.cells.nbytes > broadcast_limit

    def score(self, data: Partitions[Block], broadcast_limit: int) -> Iterator[Partitions[Scored]]:
        if self.cells is None or not self.stays_in_partitions(broadcast_limit):
            yield from super().score(data, broadcast_limit)
            return
        link, target = self.link, self.target_type.of(self.vocabulary)
        others = [term for term in self.terms.values() if term is not self.cells]

        def answer(Z: Matrix, of_cells: Array) -> Predictions:
            return link.predictions(sum_of(others, Z) + of_cells, target, Z)

        yield self.cells.score_in_place(data, self.space.apply, answer, self.batch_rows)

    def stored_rows(self) -> StoredRows:
        """Of the last term that keeps any, which has the most."""
        term, (kernel, shards) = [(term, rows) for term in self.terms.values() if (rows := term.training_rows())][-1]
        return StoredRows(kernel, self.space.apply, self.with_named_labels(shards), term.has_copies)

    def to_parts(self) -> dict[str, Part]:
        space = scaling_as_part(self.space) if isinstance(self.space, Scaling) else self.space.to_part()
        return {space.kind: space} | {name: term.to_part() for name, term in self.terms.items()} | self.link.to_parts()

    @classmethod
    def from_parts(cls, contents: Contents) -> Self:
        parts = contents.parts
        if "scaling" in parts:
            space = scaling_from_part(parts["scaling"])
        else:
            space = class_of("coordinates").from_part(parts["coordinates"])
        link = class_of(parts["link"].kind).from_parts(parts)
        names = [name for name, part in parts.items() if part.kind in TERMS and name not in link.to_parts()]
        terms = {name: class_of(parts[name].kind).from_part(parts[name]) for name in names}
        target_type, vocabulary = contents.target_type, contents.vocabulary
        return cls(contents.kind, target_type, vocabulary, space, terms, link, contents.params, contents.details)
