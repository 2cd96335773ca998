"""A pipeline's TOML file: the flags at the top, and a section for each step."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from typing import Any

from kernmill.cli.requirements import METRICS, Requirement
from kernmill.cli.run import Run
from kernmill.cli.settings import checked_keys
from kernmill.core.errors import InputError
from kernmill.core.options import PATH, REPEATED, SWITCH, Options, choice, option, options_of, real, whole


@dataclass(frozen=True)
class Split(Options):
    test_fraction: float = option(0.2, real("between 0 and 1", lambda share: 0 < share < 1), "Share of rows held out.")
    by: str | None = option(None, choice("id", "content"), "What is hashed. Unset: the id, if there is an id-col.")


@dataclass(frozen=True)
class Gate(Options):
    require: tuple[str, ...] = option((), REPEATED, "Conditions such as 'accuracy>=0.9'.")
    metric: str | None = option(
        None, choice(*METRICS), "Compared with the live model's. Unset: accuracy, or average_precision."
    )
    max_drop: float = option(
        0.01, real("a number from 0", lambda drop: drop >= 0), "How much worse than the live model it may be."
    )


@dataclass(frozen=True)
class Publish(Options):
    keep: int = option(5, whole(1), "Versions kept, the new one included.")


@dataclass(frozen=True)
class Score(Options):
    data: str | None = option(None, PATH, "Rows to score with the new version.")
    format: str | None = option(None, choice("libsvm", "parquet", "csv", "table"), "Unset: as for training.")
    label_weights: bool | None = option(None, SWITCH, "Whether these lines start with label:weight too.")
    output: str | None = option(None, PATH, "Where the predictions go.")
    top_k: int | None = option(None, whole(1), "Give only the best labels.")


STEPS = {"split": Split, "gate": Gate, "publish": Publish, "score": Score}


@dataclass(frozen=True)
class Plan:
    run_id: str
    split: Split
    gate: Gate
    publish: Publish
    score: Score
    requirements: list[Requirement]


def _day(stated: str | None, run_id: str | None) -> date:
    found = re.search(r"\d{4}-\d\d-\d\d", run_id or "")
    text = stated or (found and found[0])
    try:
        return date.fromisoformat(text) if text else datetime.now(UTC).date()
    except ValueError:
        raise InputError(f"{text!r} is not a date. Write --date as YYYY-MM-DD.") from None


def plan_of(run: Run) -> Plan:
    """Also fills {date}, {date:FORMAT} and {run_id} into the run's own paths."""
    day = _day(run.job.date, run.job.run_id)
    run_id = run.job.run_id or day.isoformat()
    if not re.fullmatch(r"[A-Za-z0-9][\w.+:-]{0,99}", run_id):
        raise InputError(f"--run-id {run_id!r} becomes a file name. Use up to 100 letters, digits and _ . + : -")
    run_id = run_id.replace(":", "-")  # Hadoop's paths cannot hold a colon

    def filled(path: Any) -> Any:
        return path and re.sub(r"\{date(?::([^}]*))?\}", lambda match: format(day, match[1] or ""), path).replace(
            "{run_id}", run_id
        )

    run.job = replace(run.job, data=filled(run.job.data), model=filled(run.job.model))
    run.report_paths = list(map(filled, run.report_paths))
    steps: dict[str, Any] = {}
    for name, step in STEPS.items():
        known = {entry.name: entry for entry in options_of(step)}
        steps[name] = step(**checked_keys(run.settings.sections.get(name, {}), known, f"{run.options.config} [{name}]"))
    score = steps["score"] = replace(
        steps["score"], data=filled(steps["score"].data), output=filled(steps["score"].output)
    )
    if bool(score.data) != bool(score.output):
        raise InputError(f"{run.options.config} [score]: give both data and output.")
    if steps["split"].by == "id" and not run.reading.id_col:
        raise InputError(f'{run.options.config} [split]: by = "id" needs an id-col.')
    run.job = replace(run.job, output=score.output)
    return Plan(run_id, **steps, requirements=list(map(Requirement.parse, steps["gate"].require + run.job.require)))
