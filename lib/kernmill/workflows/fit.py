"""From rows and options to a fitted model. A table's rows get their encoding first."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block
from kernmill.data.labels import Name
from kernmill.data.schema import Schema
from kernmill.io.readers.dataset import Dataset
from kernmill.learner.gamma_rules import gamma_by_rule
from kernmill.learner.model import Model
from kernmill.learner.options import ClassifierParams, LearnerParams
from kernmill.learner.task import Task
from kernmill.methods import METHODS
from kernmill.workflows.options import Stated, learner_params
from kernmill.workflows.thresholding import tunes_threshold, with_tuned_threshold

if TYPE_CHECKING:
    from kernmill.data.encoding.fitting import TableSummary
    from kernmill.data.encoding.table import TableEncoder


@dataclass(frozen=True)
class Fitted:
    model: Model
    schema: Schema

    def features_of(self, blocks: Partitions[Block], may_have_gaps: bool = True) -> Partitions[Block]:
        """Of other rows, which were read before there was an encoding."""
        if self.schema.encoding is None:
            return blocks
        from kernmill.data.encoding.applying import encoded_with_warnings

        return encoded_with_warnings(blocks, self.schema, may_have_gaps)


def _summarised(data: Dataset, blocks: Partitions[Block]) -> TableSummary:
    from kernmill.data.encoding.fitting import summarise
    from kernmill.data.encoding.suspects import warn_of_near_spellings, warn_of_suspects

    summary = summarise(blocks, data.schema.kinds, data.rows)
    warn_of_suspects(summary.sample(), data.schema.kinds, data.rows)
    warn_of_near_spellings(summary.counts, data.schema.kinds)
    return summary


def _with_encoder(schema: Schema, summary: TableSummary, encoder: TableEncoder) -> Schema:
    from kernmill.data.encoding.drift import summaries_of

    summaries = summaries_of(summary.sample(), schema.kinds)
    return replace(schema, encoding=encoder, features=encoder.width, summaries=summaries)


def with_encoding(
    data: Dataset, blocks: Partitions[Block], keeps_numbers: bool = False, positive: Name | None = None
) -> Schema:
    """The data's schema, with an encoding for distances that is fitted on `blocks`."""
    from kernmill.data.encoding.fitting import fit_encoding

    summary = _summarised(data, blocks)
    return _with_encoder(data.schema, summary, fit_encoding(summary, data.schema.kinds, keeps_numbers, positive))


def _with_slots(data: Dataset, blocks: Partitions[Block], params: LearnerParams, task: Task) -> tuple[Schema, Task]:
    from kernmill.learner.problem import Problem
    from kernmill.learner.slot_fitting import fit_slot_encoder

    assert isinstance(params, ClassifierParams)
    summary, target = _summarised(data, blocks), Problem.of(blocks, params, task).target
    encoder = fit_slot_encoder(blocks, summary, data.schema.kinds, target, params.seed)
    return _with_encoder(data.schema, summary, encoder), replace(task, slots=encoder.slots)


def fit_rows(data: Dataset, blocks: Partitions[Block], stated: Stated, task: Task) -> Fitted:
    """`blocks` are the data's rows, or a part of them."""
    if not data.schema.kinds:
        return Fitted(fit_model(blocks, stated, task), data.schema)
    from kernmill.data.encoding.applying import encoded

    params = learner_params(stated, task.target_type)
    is_plain = all(column.is_plain for column in data.schema.kinds) and not data.has_gaps
    if METHODS[params.method].takes_slots and not is_plain:
        schema, task = _with_slots(data, blocks, params, task)
    else:
        keeps_numbers = (
            params.gamma is not None or params.scale is not None
        )  # those are meant for the user's own numbers
        schema = with_encoding(data, blocks, keeps_numbers, stated.get("positive_label"))
    assert schema.encoding is not None
    if data.has_gaps or not schema.takes_matrices:
        encode = schema.encoding.for_training().apply
        blocks = blocks.map(Block.usable).filter(len).flat_map(encode).cache("Encoding the columns as features")
    if task.validation is not None:
        task = replace(task, validation=encoded(task.validation, schema))
    return Fitted(fit_model(blocks, stated, task), schema)


def fit_model(blocks: Partitions[Block], stated: Stated, task: Task) -> Model:
    params = learner_params(stated, task.target_type)
    params.warn_of_unused()
    if isinstance(params.gamma, str):
        params = replace(params, gamma=gamma_by_rule(params.gamma, blocks, params))
    if params.scale == "learned":
        from kernmill.auto.learned_scaling import learn_scaling

        task = replace(task, learned_scaling=learn_scaling(blocks, params, task))
    model = METHODS[params.method].fit(blocks, params, task)
    model = model.overridden(params.target_label, params.threshold, params.at_least_one)
    return with_tuned_threshold(model, blocks, params, task) if tunes_threshold(params) else model
