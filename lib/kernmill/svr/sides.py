"""|f − y| ≤ ε is two conditions on a margin: f ≥ y − ε for an example of the class +1, and −f ≥ −y − ε for one of −1.

So the SVM's solver, passes and certificate serve as they are. Few rows need both examples among the candidates.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from kernmill.core.arrays import Array
from kernmill.data.blocks import Block
from kernmill.data.labels import Labels, Vocabulary

SIDES = Vocabulary((0, 1))


def goals_of(numbers: Array, sides: Array, epsilon: float) -> Array:
    return np.where(sides, numbers, -numbers) - epsilon


def numbers_of(goals: Array, sides: Array, epsilon: float) -> Array:
    """It undoes `goals_of`."""
    return np.where(sides, 1, -1) * (goals + epsilon)


def both_sides(block: Block, numbers: Array, epsilon: float) -> Block:
    positions, sides = np.divmod(np.arange(2 * len(block)), 2)
    twice = block.take(positions)
    labels = Labels(SIDES.labels, sides.astype(np.int32), numbers=goals_of(numbers[positions], sides, epsilon))
    return replace(twice, rows=2 * twice.rows + sides, labels=labels, source_rows=twice.origins.rows)
