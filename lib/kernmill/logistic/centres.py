"""Drawing the centres."""

import numpy as np

from kernmill.core.hashing import lottery
from kernmill.data.blocks import Block
from kernmill.data.matrix import Matrix, content_hashes
from kernmill.learner.sampling import quotas
from kernmill.targets.base import Target


def draw_centres(rows: Block, count: int, target: Target, seed: int) -> Matrix:
    """Distinct rows of the sample. A rare class gets more than its share, since the boundary lies around it."""
    distinct = np.unique(content_hashes(rows.X), return_index=True)[1]
    shuffled = distinct[np.argsort(lottery(rows.rows[distinct], seed, "centres"))]
    classes = target.strata(rows.labels)[shuffled]
    shares = quotas(np.bincount(classes), count, rare_rows=count)
    chosen = np.concatenate([shuffled[classes == code][:share] for code, share in enumerate(shares)])
    return rows.X[np.sort(shuffled[np.isin(shuffled, chosen)][:count])]  # with more classes than centres, some get none
