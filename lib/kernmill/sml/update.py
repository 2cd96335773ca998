"""Online learning: new rows join a model, and the oldest leave it. What was tuned stays as it is."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from kernmill.core.errors import InputError
from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block
from kernmill.data.label_spellings import warn_of_added_spellings
from kernmill.data.labels import Name, Vocabulary
from kernmill.data.summary import Summary, training_rows
from kernmill.learner.model import Model
from kernmill.sml import ridge
from kernmill.sml.fit import build_model, normalise_rows
from kernmill.sml.model import SmlModel
from kernmill.sml.model_block import ModelBlock
from kernmill.sml.options import SIZES, Sizes, SmlParams
from kernmill.sml.rule import SmlRule
from kernmill.sml.sketch import sketched


def updatable(model: Model) -> SmlModel:
    if not isinstance(model, SmlModel):
        raise InputError(
            f"only sml and sml-ridge models can be updated, and this is {model.params['method']}. Train anew."
        )
    return model


def update_sml(
    model: SmlModel, data: Partitions[Block], window: int | None, declared: Iterable[Name] = (), sizes: Sizes = SIZES
) -> SmlModel:
    """New rows join the model, and the oldest leave it. What was tuned stays as it is.

    Of the old blocks, only a last small one and those that the window cuts through are made again.
    """
    data, summary = training_rows(data)
    rule = _with_labels(model.rule, [*summary.counts, *declared])
    is_about_one_class = model.decision.target is not None or model.decision.threshold is not None
    if is_about_one_class and not rule.target.takes_threshold:
        raise InputError(
            f"the new rows bring a class besides {model.vocabulary.listed()}, and the model's target or threshold "
            "needs two classes. Correct the labels, or train anew."
        )
    params = SmlParams(**{name: model.params[name] for name in ("sketch", "sketch_fraction", "seed")})
    if window and params.sketch == "centroid":
        raise InputError("--window cannot take rows out of centroids. Leave it out, or train with --sketch uniform.")
    rows_seen = model.rows_seen + summary.rows
    oldest = max(0, rows_seen - window) if window else 0

    def recent(block: Block) -> Block:
        return block if block.rows[0] >= oldest else block.take(block.rows >= oldest)

    new = normalise_rows(data, rule, summary, model.rows_seen).map(recent).filter(len)
    new = sketched(new, summary, range(max(model.rows_seen, oldest), rows_seen), rule, params, sizes).cache()
    old = model.rows.map(lambda part: part if part.first_row >= oldest else ModelBlock(recent(part.block))).filter(len)
    spans = old.map(lambda part: (int(part.block.rows[-1]), part.first_row, len(part))).collect()
    added = new.map(len).total(int.__add__)

    # The newest block is topped up, or a stream would leave many tiny blocks.
    _, first_row, newest_rows = max(spans, default=(0, 0, 0))
    if newest_rows and newest_rows + added <= ridge.block_rows(len(rule.vocabulary), sizes):
        both = old.filter(lambda part: part.first_row == first_row).map(lambda part: part.block).followed_by(new)
        new = both.map(lambda block: (0, block)).group(1).map(lambda group: Block.concatenate(group[1]))
        old = old.filter(lambda part: part.first_row != first_row)
    elif rule.ridge is not None:
        new = ridge.in_random_blocks(new, new.map(Summary.of).total(Summary.merge), params.seed, sizes)

    rows, terms = old.followed_by(new.map(ModelBlock)), rule.ridge
    count = added + sum(size for _, _, size in spans)
    if terms is not None:
        rows = rows.map(lambda part: ridge.solved(part.block, terms, count) if part.coefficients is None else part)
    updated = build_model(rule, rows.cache("Updating"), rows_seen, model.params)
    return replace(updated, probe=model.probe).with_decision(model.decision)


def _with_labels(rule: SmlRule, names: list[Name]) -> SmlRule:
    known, labels = rule.vocabulary, list(map(rule.vocabulary.read, names))
    for label in labels:
        if isinstance(label, str) != known.is_text:
            raise InputError(f"the new rows have the text label {label!r}, and the model's labels are numbers.")
        if isinstance(known.labels[0], bool) and label not in (False, True):
            raise InputError(f"the new rows have the label {label!r}, and the model's labels are true and false.")
    warn_of_added_spellings(known, names)
    vocabulary = Vocabulary.of([*known.labels, *labels])
    threshold = rule.threshold
    if threshold is not None:
        threshold = np.zeros(len(vocabulary) + 1)
        threshold[[*vocabulary.places(known.labels), -1]] = rule.threshold
    return replace(rule, vocabulary=vocabulary, threshold=threshold)
