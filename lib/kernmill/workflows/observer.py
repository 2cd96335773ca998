"""What a workflow makes known on its way, so that a run which fails or is rejected can still be reported."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from kernmill.explain.curves import Curve
    from kernmill.io.readers.dataset import Dataset
    from kernmill.learner.model import Model
    from kernmill.learner.parts import Json
    from kernmill.metrics.evaluation import Evaluation
    from kernmill.workflows.gates import Metrics

Phase = Literal["read", "fit", "predict"]


class Observer:
    """This one ignores everything. A caller that only wants a workflow's result needs no other."""

    wants_importance = False  # it costs time, so workflows that measure a model work it out only on request

    @contextmanager
    def timed(self, phase: Phase) -> Iterator[None]:
        """Surrounds each piece of a phase's work."""
        yield

    def training_data_read(self, data: Dataset) -> None:
        """The data that a model will be fitted on."""

    def rows_read(self, rows: int, bad_rows: int) -> None:
        """The data that a stored model will be applied to."""

    def model_in_use(self, model: Model, features: int) -> None:
        """A stored model was loaded or updated."""

    def model_fitted(self, model: Model, features: int) -> None:
        """A new model, which is not yet stored."""

    def evaluated(self, evaluation: Evaluation) -> None:
        """A model's measurement, before any requirement is applied to it."""

    def importance_measured(self, importance: dict[str, float], rows: int, curves: list[Curve]) -> None:
        """How much each input column moves the model's results, on so many rows, and which way."""

    def drift_measured(self, indices: dict[str, float]) -> None:
        """Each column's population stability index against the training data."""

    def live_model_evaluated(self, metrics: Metrics) -> None:
        """The measurement that a pipeline's new model is compared with."""

    def gate_passed(self, figures: list[str]) -> None:
        """Each is a metric in words, beside the live model's and a constant's."""

    def published(self, version: str) -> None:
        """A pipeline's version is stored, by this run or by an earlier attempt at it."""

    def rows_scored(self, rows: int) -> None:
        """A pipeline's predictions are written."""

    def stream_advanced(self, batches: int, rows: int) -> None:
        """A stream's totals, at its start and after each batch."""

    def receipt_fields(self) -> Json:
        """What a finished pipeline should store besides its own result, and give back if the run is repeated."""
        return {}
