"""The options of `sml` and `sml-ridge`, and the sizes of their work."""

from __future__ import annotations

from dataclasses import dataclass

from kernmill.core.options import FRACTION, choice, option, same_option, whole
from kernmill.learner.options import ClassifierParams, LearnerParams

SML_METHODS = ("sml-ridge", "sml")


@dataclass(frozen=True)
class SmlParams(LearnerParams):
    method: str = option("sml-ridge", choice(*SML_METHODS), "The training method.")
    label_set: str = option(
        "size",
        choice("size", "majority", "threshold"),
        "How many labels a row gets: those of the most similar set size, of a size that has a majority, or over a "
        "learned threshold.",
        "sml",
    )
    norm: str = option("l2", choice("l2", "l1", "max", "none"), "Each row is divided by this norm.", "sml")
    probe: int | None = option(
        None, whole(1), "Sum over this many nearest cells of about 250 rows. Unset: all rows.", "sml"
    )
    probability: bool = same_option(ClassifierParams, "probability")
    sketch: str = option("none", choice("none", "uniform", "centroid"), "Keep a summary in place of all the rows.")
    sketch_fraction: float = option(0.1, FRACTION, "The sketch's share of the rows; 0 is one centroid a label set.")
    num_labels: int | None = option(None, whole(1, 1_000_000), "Declares the labels 0 to N - 1. Unset: those seen.")

    def _unmet_needs(self) -> dict[str, str]:
        unmet = super()._unmet_needs()
        if self.sketch == "none":
            unmet["sketch_fraction"] = "--sketch"
        return unmet


@dataclass(frozen=True)
class Sizes:
    """The rows in each part of the work."""

    block_rows: int = 4000  # of one ridge solve
    cell_rows: int = 250  # for --probe
    piece_rows: int = 3000  # a label set with more is clustered in pieces, so that no task gets most of the data
    task_rows: int = 20_000  # that a task clusters


SIZES = Sizes()
