"""Online learning: new rows join a model, and the oldest leave it. What was tuned stays as it is."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from kernmill.core.blocks import Block
from kernmill.core.errors import InputError
from kernmill.core.labels import Name, Vocabulary
from kernmill.core.model import Model
from kernmill.core.params import SmlParams
from kernmill.core.partitions import Partitions
from kernmill.core.summary import Summary, training_rows
from kernmill.sml import ridge
from kernmill.sml.fit import assembled, prepared, sketched
from kernmill.sml.model import SmlModel
from kernmill.sml.rule import SmlRule


def updatable(model: Model) -> SmlModel:
    if not isinstance(model, SmlModel):
        raise InputError(
            f"only sml and sml-ridge models can be updated, and this is {model.params['method']}. Train anew."
        )
    return model


def update_sml(model: SmlModel, data: Partitions[Block], window: int | None, declared: Iterable[Name] = ()) -> SmlModel:
    """Of the old blocks, only a last small one and those that the window cuts through are made again."""
    data, summary = training_rows(data)
    rule = _with_labels(model.rule, [*summary.counts, *declared])
    params = SmlParams(**{name: model.params[name] for name in ("sketch", "sketch_fraction", "seed")})
    if window and params.sketch == "centroid":
        raise InputError("--window cannot take rows out of centroids. Leave it out, or train with --sketch uniform.")
    numbers = range(model.rows_seen, model.rows_seen + summary.rows)
    oldest = max(0, numbers.stop - (window or numbers.stop))

    def recent(block: Block) -> Block:
        return block if block.rows[0] >= oldest else block.take(block.rows >= oldest)

    new = prepared(data, rule, summary, numbers.start).map(recent).filter(len)
    numbers = range(max(numbers.start, oldest), numbers.stop)
    new = sketched(new, summary, numbers, rule, params).cache()
    old = model.rows.map(recent).filter(len)
    outlines = old.map(lambda block: (int(block.rows[-1]), int(block.rows[0]), len(block))).collect()
    added = new.map(len).total(int.__add__)
    if outlines and max(outlines)[2] + added <= ridge.BLOCK_ROWS:  # top up, or a stream would leave countless crumbs
        first = max(outlines)[1]
        both = old.filter(lambda block: block.rows[0] == first).followed_by(new)
        new = both.map(lambda block: (0, block)).group(1).map(lambda group: Block.concatenate(group[1]))
        old = old.filter(lambda block: block.rows[0] != first)
    elif rule.ridge is not None:
        new = ridge.in_random_blocks(new, new.map(Summary.of).total(Summary.merge), params.seed)
    rows, terms, count = old.followed_by(new), rule.ridge, added + sum(outline[2] for outline in outlines)
    if terms is not None:
        rows = rows.map(lambda block: ridge.solved(block, terms, count) if block.coefficients is None else block)
    return assembled(rule, rows.cache("Updating"), numbers.stop, model.params)


def _with_labels(rule: SmlRule, names: list[Name]) -> SmlRule:
    known, labels = rule.vocabulary, list(map(rule.vocabulary.read, names))
    for label in labels:
        if isinstance(label, str) != known.is_text:
            raise InputError(f"the new rows have the text label {label!r}, and the model's labels are numbers.")
        if isinstance(known.labels[0], bool) and label not in (False, True):
            raise InputError(f"the new rows have the label {label!r}, and the model's labels are true and false.")
    vocabulary = Vocabulary.of([*known.labels, *labels])
    threshold = rule.threshold
    if threshold is not None:
        threshold = np.zeros(len(vocabulary) + 1)
        threshold[[*vocabulary.places(known.labels), -1]] = rule.threshold
    return replace(rule, vocabulary=vocabulary, threshold=threshold)
