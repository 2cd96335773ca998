"""The model of every method but SML: predictions = link(Σ term(space(x)))."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol, Self

import numpy as np

from kernmill.core.arrays import Array, offsets
from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block
from kernmill.data.labels import Vocabulary
from kernmill.data.matrix import Matrix, select_columns, to_dense
from kernmill.data.predictions import Predictions, Scored
from kernmill.data.scaling import Scaling
from kernmill.learner.model import SCORES_PER_BATCH, Model, Scorer, StoredRows
from kernmill.learner.parts import TERMS, Contents, Json, Part, class_of, scaling_as_part, scaling_from_part
from kernmill.learner.terms import Link, Term, sum_of
from kernmill.stages.cells.scoring import Cells
from kernmill.stages.forecast import Forecast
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
    forecast: Forecast | None = None  # for rows that are later than those of training
    learned: Part | None = None  # what only a later fit needs, to start from
    exposure: int | None = None  # the feature that multiplies a predicted rate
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

    @property
    def forecast_limits(self) -> dict[int, float | None]:
        limits: dict[int, float | None] = {} if self.exposure is None else {self.exposure: None}
        if not self.forecast:
            return limits
        time, *others = self.forecast.timeline.features.tolist()
        return limits | {time: self.forecast.farthest_time} | dict.fromkeys(others)

    def exposure_reader(self) -> Callable[[Matrix], Array | None]:
        feature = self.exposure
        return lambda X: None if feature is None else to_dense(select_columns(X, np.array([feature])))[:, 0]

    def _preparation(self) -> Callable[[Matrix], Matrix]:
        """From features to what the terms take."""
        space, forecast = self.space, self.forecast
        if forecast is None:
            return space.apply
        return lambda X: forecast.timeline.at_end(to_dense(space.apply(X)), forecast.timeline.horizons(X) > 0)

    def _completion(self, terms: Sequence[Term]) -> Callable[..., Predictions]:
        """From features, and the sums of any further term."""
        prepare, for_any_rows, forecast = self._preparation(), self.link, self.forecast
        exposures_of = self.exposure_reader()
        target, changes = self.target_type.of(self.vocabulary), forecast.changes(terms) if forecast else []

        def complete(X: Matrix, further_sums: Array | float) -> Predictions:
            Z, link = prepare(X), for_any_rows.with_exposures(exposures_of(X))
            sums = link.limited(sum_of(terms, Z) + further_sums)
            if forecast is None:
                return link.predictions(sums, target, Z)
            horizons = forecast.timeline.horizons(X)
            if changes and (is_later := horizons > 0).any():
                sums[is_later] += forecast.interpolated(sum_of(changes, Z[is_later]), horizons[is_later])
            return link.with_noise(forecast.noise_factors_at(horizons)).predictions(sums, target, Z)

        return complete

    def scorer(self) -> Scorer:
        if self._scorer is None:
            terms = [term.gathered() if isinstance(term, Cells) else term for term in self.terms.values()]
            self._scorer = partial(self._completion(terms), further_sums=0.0)
        return self._scorer

    def stays_in_partitions(self, broadcast_limit: int) -> bool:
        return self.cells is not None and self.cells.nbytes > broadcast_limit

    def score(self, data: Partitions[Block], broadcast_limit: int) -> Iterator[Partitions[Scored]]:
        if self.cells is None or not self.stays_in_partitions(broadcast_limit):
            yield from super().score(data, broadcast_limit)
            return
        complete = self._completion([term for term in self.terms.values() if term is not self.cells])
        size = self.batch_rows

        def completed(block: Block, of_cells: Array) -> Iterator[Scored]:
            pieces = list(block.pieces(size))
            for piece, sums in zip(pieces, np.split(of_cells, offsets(list(map(len, pieces)))[1:-1]), strict=True):
                yield piece, complete(piece.X, sums)

        yield self.cells.values_in_place(data, self._preparation(), size).flat_map(lambda pair: completed(*pair))

    def stored_rows(self) -> StoredRows:
        """Of the last term that keeps any, which has the most."""
        term, (kernel, shards) = [(term, rows) for term in self.terms.values() if (rows := term.training_rows())][-1]
        return StoredRows(kernel, self.space.apply, self.with_named_labels(shards), term.has_copies)

    def to_parts(self) -> dict[str, Part]:
        space = scaling_as_part(self.space) if isinstance(self.space, Scaling) else self.space.to_part()
        parts = {space.kind: space} | {name: term.to_part() for name, term in self.terms.items()}
        further = {"forecast": self.forecast and self.forecast.to_part(), "learned": self.learned}
        if self.exposure is not None:
            further["exposure"] = Part("exposure", {"feature": self.exposure})
        return parts | self.link.to_parts() | {name: part for name, part in further.items() if part}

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
        forecast = Forecast.from_part(parts["forecast"]) if "forecast" in parts else None
        return cls(
            contents.kind,
            target_type,
            vocabulary,
            space,
            terms,
            link,
            contents.params,
            contents.details,
            forecast,
            parts.get("learned"),
            parts["exposure"].settings["feature"] if "exposure" in parts else None,
        )
