"""Which rows each fold of a cross-validation fits, and which it measures."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from kernmill.core.arrays import Array
from kernmill.core.errors import InputError, assume
from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block
from kernmill.data.schema import Schema
from kernmill.data.summary import Summary
from kernmill.learner.splitter import Splitter, sides


def kind_of_split(stated: str | None, schema: Schema, how_stated: str) -> str | None:
    """The stated kind, which must have its column; or else the one that the columns ask for, if any."""
    columns = {"time": schema.time_col, "groups": schema.group_col}
    if stated in columns and not columns[stated]:
        flag = "--time-col" if stated == "time" else "--group-col"
        raise InputError(f"{how_stated} needs {flag}. Name that column.")
    return stated or next((kind for kind, name in columns.items() if name), None)


@dataclass(frozen=True)
class Folding:
    kind: str  # a value of --split
    count: int
    seed: int | None  # None where nothing is drawn
    splitter: Splitter

    @staticmethod
    def plan(
        blocks: Partitions[Block], summary: Summary, kind: str, count: int, seed: int, has_classes: bool
    ) -> Folding:
        if summary.rows < count:
            raise InputError(f"--folds {count} is more than the data's {summary.rows} rows. Lower it.")
        if kind == "modulo":
            return Folding(kind, count, None, Splitter())
        if kind == "shuffled":  # even if the rows have groups
            blocks = blocks.map(_without_groups)
        splitter = Splitter.plan(blocks, summary, "random" if kind == "shuffled" else kind, seed, has_classes)
        for possible in range(count, 0 if kind == "time" else count - 1, -1):
            folding = Folding(kind, possible, seed, splitter)
            if possible > 1 and blocks.map(folding._sizes).total(np.add).all():
                if possible < count:
                    assume(f"the data has too few different times for --folds {count}, so there are {possible}.")
                return folding
        units = {"shuffled": "different rows", "groups": "groups", "time": "different times"}[kind]
        raise InputError(f"the data has too few {units} for --folds {count}. Lower it.")

    def sides(self, block: Block, fold: int) -> tuple[Array, Array]:
        """By time, the rows fall into one more stretch than there are folds, and the first is only fitted."""
        if self.kind == "time":
            start, stop = (fold + 1) / (self.count + 1), (fold + 2) / (self.count + 1)
            return sides(self.splitter.placed(block), start, stop, by_time=True)
        if self.kind == "modulo":
            folds = block.rows % self.count
        else:
            folds = self.splitter.folds(block if self.kind == "groups" else _without_groups(block), self.count)
        return folds != fold, folds == fold

    def _sizes(self, block: Block) -> Array:
        return np.array([[side.sum() for side in self.sides(block, fold)] for fold in range(self.count)])


def _without_groups(block: Block) -> Block:
    return replace(block, groups=None)
