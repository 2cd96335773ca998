"""scikit-learn's two rules for gamma, applied to the features as the kernel will see them."""

from __future__ import annotations

from dataclasses import replace

from kernmill.core.errors import InputError
from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block
from kernmill.data.scaling import ColumnStats, Scaling
from kernmill.data.summary import training_rows
from kernmill.learner.options import ClassifierParams, LearnerParams


def gamma_by_rule(rule: str, blocks: Partitions[Block], params: LearnerParams) -> float:
    """auto: 1 / features. scale: 1 / (features · the variance of all the values)."""
    if not isinstance(params, ClassifierParams):
        raise InputError(f"--gamma {rule} is an SVM's rule, which does not suit SML. Give a number, or leave it out.")
    if params.scale == "learned":
        raise InputError(f"--gamma {rule} cannot go with --scale learned. Give a number, or leave it out.")
    blocks, summary = training_rows(blocks)
    width = max(summary.width, 1)
    if rule == "auto":
        return 1 / width
    scaling = Scaling.fit(params.scale or "none", blocks, centred=True)

    def unweighted_stats(block: Block) -> ColumnStats:
        return ColumnStats.of(replace(block, X=scaling.apply(block.X), weights=None))

    stats = blocks.map(unweighted_stats).total(ColumnStats.merge)
    overall = stats.mean.sum() / width
    between_columns = ((stats.mean - overall) ** 2).sum() + (width - len(stats.columns)) * overall**2
    spread = float(stats.squares.sum() / stats.weight + between_columns)  # features · variance
    return 1 / spread if spread > 0 else 1.0
