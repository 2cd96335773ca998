"""What a fit takes over from an earlier model, under --start-from. Tasks can be sent it, but for the multipliers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from kernmill.core.arrays import Array
from kernmill.data.labels import Vocabulary
from kernmill.learner.parts import Json, Part

if TYPE_CHECKING:
    from kernmill.data.encoding.table import TableEncoder


@dataclass(frozen=True)
class Support:
    """Today's rows that were support vectors."""

    rows: Array  # their numbers, ascending
    coefficients: Array  # as the earlier model stores them


@dataclass(frozen=True)
class Start:
    params: Json
    details: Json
    vocabulary: Vocabulary
    features: int
    space: Any  # its scaling or its coordinates, if it is a sum of terms
    learned: Part | None  # what else its method has learned, and keeps for this purpose
    encoding: TableEncoder | None = None
    support: Support | None = None
