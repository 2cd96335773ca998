"""--start-from: a fit that keeps an earlier model's method, settings and learned kernel."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from kernmill.core.arrays import Array, positions_in
from kernmill.core.errors import InputError
from kernmill.core.options import options_of
from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block
from kernmill.data.labels import Labels
from kernmill.data.matrix import Matrix, compact, content_hashes, to_dense
from kernmill.data.schema import Schema
from kernmill.data.summary import Summary, rows_that_count
from kernmill.io.engine import Engine
from kernmill.io.readers.dataset import Dataset
from kernmill.learner.model import Model
from kernmill.learner.options import LOSSES_OF_METRICS
from kernmill.learner.start import Start, Support
from kernmill.methods import METHODS
from kernmill.search.blend import BlendModel
from kernmill.stages.model import SumModel
from kernmill.targets.names import OF_LOSS
from kernmill.workflows.report import listed
from kernmill.workflows.request import Request

_AFRESH = "Leave out --start-from to train afresh."
_OF_THRESHOLD = ("threshold", "min_precision", "min_recall", "error_costs", "optimize")  # kept or stated together
_OF_THE_RUN = ("validation", "validation_data", "start_from")


@dataclass(frozen=True)
class Earlier:
    name: str  # in a sentence
    model: Model
    schema: Schema

    @staticmethod
    def named_by(request: Request, engine: Engine) -> Earlier | None:
        if (path := request.common.start_from) is None:
            return None
        from kernmill.store.folder import load_model

        stored = load_model(engine.locate(path), engine.tasks)
        return Earlier(path, stored.model, stored.schema)

    def settings_under(self, request: Request) -> Request:
        """What the user states comes first. But of values to search, the one that was chosen stays."""
        params, stated = self.model.params, request.stated
        method = params["method"]
        if request.method not in (None, "auto", method) and (request.method, method) != ("svm", "cells"):
            raise InputError(f"{self.name} is of --method {method}, and not {request.method}. {_AFRESH}")
        names = {entry.name for entry in options_of(METHODS[method].params)}
        kept = {name: params[name] for name in names.difference(_OF_THE_RUN) if params.get(name) is not None}
        if stated.keys() & _OF_THRESHOLD:
            kept = {name: value for name, value in kept.items() if name not in _OF_THRESHOLD}
        if stated.keys() & OF_LOSS or request.common.optimize in LOSSES_OF_METRICS:
            kept = {name: value for name, value in kept.items() if name not in OF_LOSS}
        for name in ("C", "gamma"):
            values = stated.get(name)
            if isinstance(values, str) or (isinstance(values, tuple) and kept.get(name) in values):
                del stated[name]
        if request.method != method:  # options of the methods that were not chosen
            stated = {name: value for name, value in stated.items() if name in names}
        if kept.get("kernel") == "custom" and "kernel" not in stated:
            raise InputError(f"{self.name} has a similarity function of your own. Give it as the kernel again.")
        return Request(**kept | stated | {"method": method})

    def matched(self, data: Dataset, may_reorder: bool = True) -> Dataset:
        """With the columns in the earlier order. Raises if they are others, or of other kinds."""
        old, new = self.schema, data.schema
        if self.model.target_type != data.target_type:
            raise InputError(
                f"{self.name} predicts {self.model.target_type.plural}, and the data has {data.target_type.plural}. "
                f"State --task. {_AFRESH}"
            )
        if not (old.kinds and new.kinds):
            if not (old.takes_matrices and new.takes_matrices):
                raise InputError(f"only one of {self.name} and the data has columns other than numbers. {_AFRESH}")
            return data
        before, now = ({own.name: (own.kind, own.slots) for own in schema.kinds} for schema in (old, new))
        changes = [f"{name!r} is missing" for name in before if name not in now]
        changes += [f"{name!r} is new" for name in now if name not in before]
        changes += [
            f"{name!r} was of the kind {_in_words(*before[name])} and is now of {_in_words(*kind)}"
            for name, kind in now.items()
            if before.get(name, kind) != kind
        ]
        if changes:
            raise InputError(f"the columns no longer match those of {self.name}: {listed(changes)}. {_AFRESH}")
        if list(before) == list(now):
            return data
        if not may_reorder:
            raise InputError(f"{self.name} has these columns in another order. Give them so: {listed(list(before))}.")
        return _reordered(data, list(before))

    def check_width(self, summary: Summary) -> None:
        """Of rows of plain numbers. Sparse ones may lack the last features, or add some."""
        if summary.is_dense and summary.width != self.schema.features:
            raise InputError(
                f"{self.name} has {self.schema.features:,} features, and the data has {summary.width:,}. {_AFRESH}"
            )

    def start(self, blocks: Partitions[Block]) -> Start:
        """`blocks` are today's rows, as they were read."""
        model = self.model.first if isinstance(self.model, BlendModel) else self.model
        space, learned = (model.space, model.learned) if isinstance(model, SumModel) else (None, None)
        encoding = self.schema.encoding and replace(self.schema.encoding, second=None)
        support = self._support(blocks) if model.params["method"] == "svm" else None
        features = encoding.width if encoding else self.schema.features
        return Start(model.params, self.model.details, model.vocabulary, features, space, learned, encoding, support)

    def _support(self, blocks: Partitions[Block]) -> Support | None:
        """A row is known by its content as the earlier model saw it, so the files may have changed in any way."""
        stored, encoding, vocabulary = self.model.stored_rows(), self.schema.encoding, self.model.vocabulary
        if not (shards := stored.shards.collect()):
            return None
        (shard,), prepare, has_classes = shards, stored.prepare, self.model.target_type.has_classes
        assert shard.coefficients is not None

        def keys_of(X: Matrix, labels: Labels) -> Array:
            return content_hashes(X) + (vocabulary.classes(labels).astype(np.uint64) if has_classes else np.uint64(0))

        classes = shard.labels.codes.astype(np.uint64) if has_classes else np.uint64(0)
        keys, firsts = np.unique(content_hashes(shard.X) + classes, return_index=True)

        def found(block: Block) -> Iterator[Array]:
            for piece in encoding.for_training().apply(block) if encoding else [block]:
                places = positions_in(keys, keys_of(prepare(piece.X), piece.labels))
                known, rows = np.unique(places, return_index=True)
                yield np.array([known, piece.rows[rows]])[:, known >= 0]

        def first_of_each(left: Array, right: Array) -> Array:
            both = np.hstack([left, right])
            both = both[:, np.argsort(both[1])]
            return both[:, np.sort(np.unique(both[0], return_index=True)[1])]

        pairs = blocks.map(rows_that_count).filter(len).flat_map(found).total(first_of_each)
        places, rows = pairs[:, np.argsort(pairs[1])]
        return Support(rows, shard.coefficients[firsts[places]]) if 2 * len(rows) > len(keys) else None


def _in_words(kind: str, slots: int) -> str:
    return kind if slots == 1 else f"{kind} of {slots:,}"


def _reordered(data: Dataset, names: list[str]) -> Dataset:
    from kernmill.data.columns.base import first_slots  # libsvm input needs no pyarrow

    kinds = data.schema.kinds
    by_name = {column.name: (column, start) for column, start in zip(kinds, first_slots(kinds), strict=True)}
    ordered = [by_name[name] for name in names]
    strings = [start for column, start in ordered if column.is_string]
    numbers = [start + slot for column, start in ordered if not column.is_string for slot in range(column.slots)]

    def in_order(block: Block) -> Block:
        X = compact(np.ascontiguousarray(to_dense(block.X)[:, numbers]))
        return replace(block, X=X, strings=tuple(block.strings[start] for start in strings))

    schema = replace(data.schema, kinds=tuple(column for column, _ in ordered), columns=tuple(names))
    return replace(data, schema=schema, blocks=data.blocks.map(in_order))
