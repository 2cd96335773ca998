"""The options of `gp`."""

from dataclasses import dataclass
from typing import Any

from kernmill.core.errors import InputError
from kernmill.core.options import choice, option, options_of, same_option
from kernmill.learner.options import ClassifierParams
from kernmill.logistic.options import LogisticParams
from kernmill.stages.cells.options import CellOptions

MOST_FEATURES = 10_000  # as for a vector
MOST_OTHER_COLUMNS = 300  # than numbers, for `auto`; each keeps its coordinates
OF_FIXED_KERNELS = ("kernel", "gamma", "degree", "coef0", "scale", "C")


@dataclass(frozen=True)
class GpParams(ClassifierParams):
    method: str = option("gp", choice("gp"), "The training method.")
    cell_size: int = same_option(CellOptions, "cell_size")
    centres: int | None = same_option(LogisticParams, "centres")

    def __post_init__(self) -> None:
        super().__post_init__()
        for entry in options_of(self):
            if entry.name in OF_FIXED_KERNELS and getattr(self, entry.name) != entry.default:
                raise InputError(
                    f"{entry.flag} does not apply to --method gp, which learns its own kernel. "
                    "Remove it, or change the method."
                )

    def as_reported(self) -> dict[str, Any]:
        return super().as_reported() | dict.fromkeys(OF_FIXED_KERNELS) | {"probability": True}
