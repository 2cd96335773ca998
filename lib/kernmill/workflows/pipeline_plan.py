"""What a pipeline is to do: the run's id, its data, its model, and the options of each step."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime

from kernmill.core.arrays import Array
from kernmill.core.errors import InputError
from kernmill.core.hashing import uniform
from kernmill.core.options import PATH, REPEATED, SWITCH, TEXT, Options, choice, option, real, whole
from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block
from kernmill.data.schema import Schema
from kernmill.data.strings import text_hashes
from kernmill.data.summary import training_rows
from kernmill.io.readers.dataset import Dataset
from kernmill.io.readers.options import FORMAT
from kernmill.learner.splitter import Splitter, with_groups_apart
from kernmill.workflows.cross_validation import kind_of_split
from kernmill.workflows.gates import Measure, Requirements, parse_requirements
from kernmill.workflows.request import Request
from kernmill.workflows.runtime import Source


@dataclass(frozen=True)
class Split(Options):
    test_fraction: float = option(0.2, real("between 0 and 1", lambda share: 0 < share < 1), "Share of rows held out.")
    by: str | None = option(
        None,
        choice("time", "groups", "id", "content"),
        "Hold out the latest rows, or go by a hash. Unset: the first of these that has its column.",
    )


@dataclass(frozen=True)
class Gate(Options):
    require: tuple[str, ...] = option((), REPEATED, "Conditions such as 'accuracy>=0.9'.")
    compare: bool = option(True, SWITCH, "Measure the live model too, and refuse a new one that is worse.")
    metric: str | None = option(
        None,
        replace(TEXT, placeholder="METRIC"),
        "Compared with the live model, such as f1[fraud]. Unset: optimize, and those of ranking and probabilities.",
    )
    max_drop: float | None = option(
        None,
        real("a number from 0", lambda drop: drop >= 0),
        "How much worse than the live model it may be. Unset: up to 5% more error, or what chance explains.",
    )


@dataclass(frozen=True)
class Publish(Options):
    keep: int = option(5, whole(1), "Versions kept, the new one included.")
    refit: bool | None = option(
        None,
        SWITCH,
        "Fit a model that has passed the gate again, with the held-out rows. Unset: if there is a time column.",
    )


@dataclass(frozen=True)
class Score(Options):
    data: str | None = option(None, PATH, "Rows to score with the new version.")
    format: str | None = option(None, FORMAT, "Unset: as for training.")
    label_weights: bool | None = option(None, SWITCH, "Whether these lines start with label:weight too.")
    output: str | None = option(None, PATH, "Where the predictions go.")
    top_k: int | None = option(None, whole(1), "Give only the best labels.")
    require: tuple[str, ...] = option((), REPEATED, "Conditions on drift, such as 'drift' or 'drift[age]<=0.5'.")


STEPS: dict[str, type[Options]] = {"split": Split, "gate": Gate, "publish": Publish, "score": Score}


@dataclass(frozen=True)
class Plan:
    """Checked when it is made. Its paths are final: `RunName.fill` puts dates into them beforehand."""

    run_id: str
    source: Source
    model_path: str
    request: Request = field(default_factory=Request)
    split: Split = Split()
    gate: Gate = Gate()
    publish: Publish = Publish()
    score: Score = Score()
    require: tuple[str, ...] = ()  # of either step: metrics go to the gate, and drift to the scoring
    origin: str = "the plan"  # what messages call the place where the steps were written

    def __post_init__(self) -> None:
        _check_run_id(self.run_id)
        if bool(self.score.data) != bool(self.score.output):
            raise InputError(f"{self.origin} [score]: give both data and output.")
        if self.split.by == "id" and not self.source.options.id_col:
            raise InputError(f'{self.origin} [split]: by = "id" needs an id-col.')
        if parse_requirements(self.gate.require).drift:
            raise InputError(f"{self.origin} [gate]: drift is measured on the rows to score. Require it under [score].")
        if parse_requirements(self.score.require).metrics:
            raise InputError(f"{self.origin} [score]: metrics need labelled rows. Require them under [gate].")
        if self.requirements.drift and not self.score.data:
            raise InputError(
                f"{self.origin}: drift is measured on the rows to score. Give data and output under [score]."
            )
        self.compared([])  # refuses an unknown metric

    def compared(self, usual: list[Measure]) -> list[Measure]:
        """With the live model: the stated metric alone, or what the model was aimed at and then the usual ones."""
        if self.gate.metric:
            return [Measure.parse(self.gate.metric)]
        aim = "cost" if self.request.common.error_costs else self.request.common.optimize
        return list(dict.fromkeys([Measure.parse(aim), *usual] if aim else usual))

    def for_columns_of(self, schema: Schema) -> Plan:
        """With the kind of split and the refit settled, since the rows may have shown a time or a group."""
        stated = self.split.by
        kind = kind_of_split(stated, schema, f'{self.origin} [split]: by = "{stated}"')
        split = replace(self.split, by=kind or ("id" if self.source.options.id_col else "content"))
        refit = bool(schema.time_col) if self.publish.refit is None else self.publish.refit
        return replace(self, split=split, publish=replace(self.publish, refit=refit))

    @property
    def requirements(self) -> Requirements:
        return parse_requirements([*self.gate.require, *self.score.require, *self.require])

    def sides_of_split(self, data: Dataset) -> tuple[Partitions[Block], Partitions[Block]]:
        """The rows to train on, and the held-out ones. No model that they measure was trained on those."""
        kind, share = self.split.by, self.split.test_fraction
        by_time = None
        if kind == "time":
            by_time = Splitter.plan(*training_rows(data.blocks), "time", seed=0, has_classes=False)

        def sides(block: Block) -> tuple[Array, Array]:
            if by_time is not None:
                is_later = by_time.places(block) >= 1 - share
                return with_groups_apart(block, ~is_later, is_later, share)
            if kind == "groups" and block.groups is not None:
                keys = block.groups
            else:
                keys = text_hashes(block.ids) if kind == "id" else block.content_hashes()
            is_held_out = uniform(keys, seed=0, purpose="pipeline") < share
            return ~is_held_out, is_held_out

        return (
            data.blocks.map(lambda block: block.take(sides(block)[0])),
            data.blocks.map(lambda block: block.take(sides(block)[1])),
        )

    @property
    def source_to_score(self) -> Source | None:
        if not self.score.data:
            return None
        reading = self.source.options
        reading = replace(reading, format=self.score.format or reading.format, label_weights=self.score.label_weights)
        return Source(self.score.data, reading)


@dataclass(frozen=True)
class RunName:
    run_id: str
    day: date

    @staticmethod
    def of(run_id: str | None, day: str | None) -> RunName:
        """The day defaults to the one in the id, else today (UTC). The id defaults to the day."""
        if not day and run_id and (found := re.search(r"\d{4}-\d\d-\d\d", run_id)):
            day = found.group()
        try:
            parsed_day = date.fromisoformat(day) if day else datetime.now(UTC).date()
        except ValueError:
            raise InputError(f"{day!r} is not a date. Write --date as YYYY-MM-DD.") from None
        run_id = run_id or parsed_day.isoformat()
        _check_run_id(run_id)
        return RunName(run_id.replace(":", "-"), parsed_day)  # Hadoop's paths cannot hold a colon

    def fill(self, path: str) -> str:
        """The path with {date}, {date:FORMAT} and {run_id} filled in."""
        dated = re.sub(r"\{date(?::(?P<format>[^}]*))?\}", lambda match: format(self.day, match["format"] or ""), path)
        return dated.replace("{run_id}", self.run_id)


def _check_run_id(run_id: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9][\w.+:-]{0,99}", run_id):
        raise InputError(f"--run-id {run_id!r} becomes a file name. Use up to 100 letters, digits and _ . + : -")
