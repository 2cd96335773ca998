"""From rows and options to a fitted model. A table's rows get their encoding first."""

from __future__ import annotations

from dataclasses import dataclass, replace

from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block
from kernmill.data.labels import Name
from kernmill.data.schema import Schema
from kernmill.io.readers.dataset import Dataset
from kernmill.learner.gamma_rules import gamma_by_rule
from kernmill.learner.model import Model
from kernmill.learner.task import Task
from kernmill.methods import METHODS
from kernmill.workflows.options import Stated, learner_params
from kernmill.workflows.thresholding import tunes_threshold, with_tuned_threshold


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


def with_encoding(
    data: Dataset, blocks: Partitions[Block], keeps_numbers: bool = False, positive: Name | None = None
) -> Schema:
    """The data's schema, with an encoding that is fitted on `blocks`."""
    from kernmill.data.encoding.drift import summaries_of
    from kernmill.data.encoding.fitting import fit_encoding, summarise
    from kernmill.data.encoding.suspects import warn_of_near_spellings, warn_of_suspects

    summary = summarise(blocks, data.schema.kinds, data.rows)
    warn_of_suspects(summary.sample(), data.schema.kinds, data.rows)
    warn_of_near_spellings(summary.counts, data.schema.kinds)
    encoding = fit_encoding(summary, data.schema.kinds, keeps_numbers, positive)
    summaries = summaries_of(summary.sample(), data.schema.kinds)
    return replace(data.schema, encoding=encoding, features=encoding.width, summaries=summaries)


def fit_rows(data: Dataset, blocks: Partitions[Block], stated: Stated, task: Task) -> Fitted:
    """`blocks` are the data's rows, or a part of them."""
    if not data.schema.kinds:
        return Fitted(fit_model(blocks, stated, task), data.schema)
    from kernmill.data.encoding.applying import encoded

    params = learner_params(stated, task.target_type)
    # A stated gamma or scaling is meant for the user's own numbers.
    keeps_numbers = params.gamma is not None or params.scale is not None
    schema = with_encoding(data, blocks, keeps_numbers, stated.get("positive_label"))
    assert schema.encoding is not None
    if data.has_gaps or not schema.takes_matrices:
        blocks = (
            blocks.map(Block.usable)
            .filter(len)
            .flat_map(schema.encoding.for_training().apply)
            .cache("Encoding the columns as features")
        )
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
