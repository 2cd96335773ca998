import numpy as np
import pytest

from kernmill.core import shuffle
from kernmill.core.partitions import LocalPartitions
from kernmill.data.blocks import Block
from kernmill.data.summary import training_rows
from kernmill.sml import ridge
from kernmill.sml.options import Sizes
from support import blocks_of


@pytest.mark.parametrize("targets", [1, 70, 1024, 1025, 4097])  # the last two take two stages and three
def test_every_row_reaches_its_target(targets):
    wanted = np.random.default_rng(0).permutation(5000) % targets
    blocks = blocks_of(wanted[:, None] + 1.0, wanted % 2, 30).collect()
    addressed = [shuffle.Addressed(source, block, wanted[block.rows]) for source, block in enumerate(blocks)]
    groups = shuffle.to_targets(LocalPartitions(addressed), 30, targets).group(targets).collect()
    arrived = {target: Block.concatenate(pieces).rows.tolist() for target, pieces in groups}
    assert arrived == {target: np.flatnonzero(wanted == target).tolist() for target in range(targets)}


@pytest.mark.parametrize("targets", [1025, 4096, 4097])
def test_no_stage_joins_more_than_a_few_blocks_of_rows(monkeypatch, targets):
    wanted, sizes, stacked = np.random.default_rng(0).integers(targets, size=20_000), [], Block.stacked
    monkeypatch.setattr(Block, "stacked", lambda parts: sizes.append(sum(map(len, parts))) or stacked(parts))
    blocks = blocks_of(np.ones((20_000, 1)), wanted % 2, 100).collect()
    addressed = [shuffle.Addressed(source, block, wanted[block.rows]) for source, block in enumerate(blocks)]
    shuffle.to_targets(LocalPartitions(addressed), 100, targets).map(len).collect()
    assert sum(sizes) >= 20_000 and max(sizes) < 2 * 200


def test_ridge_blocks_are_dealt_in_pieces_that_grow_with_the_rows_and_not_their_square(monkeypatch):
    blocks, rows, pieces, take = 1100, 110_000, [], Block.take
    data, summary = training_rows(blocks_of(np.ones((rows, 1)), np.arange(rows) % 2, 110))
    monkeypatch.setattr(Block, "take", lambda block, positions: pieces.append(1) or take(block, positions))
    assert list(map(len, ridge.in_random_blocks(data, summary, 0, Sizes(block_rows=100)).collect())) == [100] * blocks
    assert len(pieces) < rows / 10  # a piece for every pair of blocks would make over half as many as there are rows
