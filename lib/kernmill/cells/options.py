"""The options of `cells`."""

from dataclasses import dataclass

from kernmill.core.options import POSITIVE, choice, option, same_option
from kernmill.learner.options import ClassifierParams
from kernmill.stages.cells.options import CellOptions


@dataclass(frozen=True)
class CellsParams(ClassifierParams):
    method: str = option("cells", choice("cells"), "The training method.")
    cell_size: int = same_option(CellOptions, "cell_size")
    tol: float = option(0.02, POSITIVE, "Stop when the optimality conditions hold within this.")
