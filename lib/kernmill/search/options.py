"""The options of `auto`."""

from dataclasses import dataclass

from kernmill.core.options import choice, option, same_option
from kernmill.learner.options import ClassifierParams
from kernmill.logistic.options import LogisticParams
from kernmill.stages.cells.options import CellOptions


@dataclass(frozen=True)
class AutoParams(ClassifierParams):
    method: str = option("auto", choice("auto"), "The training method.")
    cell_size: int = same_option(CellOptions, "cell_size")
    centres: int | None = same_option(LogisticParams, "centres")
