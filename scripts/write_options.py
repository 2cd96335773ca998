"""Writes docs/options.md, and the signatures that editors show, from the option declarations.

With --check, it only says whether they are up to date.
"""

import sys
from pathlib import Path

from kernmill.cli.commands import COMMANDS
from kernmill.cli.options import JobOptions, RunOptions
from kernmill.core.options import options_of
from kernmill.io.readers.options import ReadOptions
from kernmill.methods import option_groups
from kernmill.sklearn import _base as in_sklearn
from kernmill.spark import _params as in_spark
from kernmill.workflows.estimator_options import ANY_OPTIONS, REGRESSOR_OPTIONS, SML_OPTIONS, SVC_OPTIONS
from kernmill.workflows.pipeline_plan import STEPS

ROOT = Path(__file__).resolve().parents[1]
INTRODUCTION = """# Options

Written by `scripts/write_options.py`. A flag's name is also its key in a `--config` file, and in snake_case the
parameter of the scikit-learn and Spark estimators. One file may serve several commands; a key that no command has
is an error. An option of another learner is an error, and one of a sibling method gives a warning.
"""


def section(title, entries, name=lambda entry: entry.flag):
    lines = [f"## {title}", "", "| Option | Default | Meaning |", "| --- | --- | --- |"]
    for entry in entries:
        usage = f"{name(entry)} {entry.kind.placeholder}".strip().replace("|", "\\|")
        default = "" if entry.default in (None, ()) else str(entry.default).lower()
        only = f" For {', '.join(entry.methods)}." if entry.methods else ""
        lines.append(f"| `{usage}` | {default} | {entry.help}{only} |")
    return "\n".join(lines) + "\n"


def page():
    commands = ["## Commands", "", "| Command | Does | Own options (required in bold) |", "| --- | --- | --- |"]
    for name, command in COMMANDS.items():
        required = [f"**{key}**" for key in command.required]
        own = ", ".join([*required, *command.optional]).replace("_", "-")
        commands.append(f"| `{name}` | {command.help} | {own} |")
    parts = [INTRODUCTION, "\n".join(commands) + "\n"]
    parts += [
        section(
            "The commands' own", (entry for entry in options_of(JobOptions) if entry.name not in ("data", "reports"))
        )
    ]
    parts += [section("Every learner" if title == "learner" else title, own) for title, own in option_groups().items()]
    parts += [section("Input", options_of(ReadOptions))]
    parts += [section("Running", options_of(RunOptions))]
    parts += [
        section(f"A pipeline's `[{name}]`", options_of(step), lambda entry: entry.flag[2:])
        for name, step in STEPS.items()
    ]
    return "\n".join(parts)


def keyword(entry):
    plain = type(entry.default) in (bool, int, float) or entry.name == "method"
    kind = type(entry.default).__name__ if plain else "Any"
    return f"        {entry.name}: {kind} = {entry.default!r},".replace("'", '"')


def stub(parameters_of):
    lines = ["# Written by scripts/write_options.py.", "from typing import Any"]
    classes = {"SvcKeywords": SVC_OPTIONS, "SmlKeywords": SML_OPTIONS, "AnyKeywords": ANY_OPTIONS}
    for name, options in (classes | {"RegressorKeywords": REGRESSOR_OPTIONS}).items():
        lines += ["", f"class {name}:", "    def __init__(", "        self,", "        *,"]
        lines += [*map(keyword, parameters_of(options)), "    ) -> None: ..."]
    return "\n".join(lines) + "\n"


FILES = {
    "docs/options.md": page(),
    "lib/kernmill/sklearn/_keywords.pyi": stub(in_sklearn.parameters_of),
    "lib/kernmill/spark/_keywords.pyi": stub(in_spark.parameters_of),
}
for name, text in FILES.items():
    if "--check" not in sys.argv:
        (ROOT / name).write_text(text)
    elif (ROOT / name).read_text() != text:
        sys.exit(f"{name} is out of date: run python scripts/write_options.py")
