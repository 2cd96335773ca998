"""The table of commands. Each turns its options into a workflow's arguments, and prints and reports the result."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING

from kernmill.cli.options import JobOptions, RunOptions
from kernmill.core.options import Option, options_of
from kernmill.io.readers.options import ReadOptions
from kernmill.learner.options import OVERRIDES
from kernmill.methods import LEARNER_OPTIONS, option_groups

if TYPE_CHECKING:
    from kernmill.cli.run import Run


@dataclass(frozen=True, kw_only=True)
class Command:
    """Its code is named and not imported, so that `kernmill --help` loads no numba."""

    help: str
    examples: tuple[str, ...]  # arguments, for --help
    module: str  # of this package, whose function `execute` runs the command
    required: tuple[str, ...] = ()  # fields of JobOptions, as are the next two
    optional: tuple[str, ...] = ()
    positional: str | None = None
    reads_data: bool = False
    learns: bool = False
    decides: bool = False  # it takes the options that override a stored model's decision
    sections: tuple[str, ...] = ()  # of its configuration file

    def load(self) -> Callable[[Run], None]:
        return import_module(f"{__name__}.{self.module}").execute

    def groups(self) -> dict[str, list[Option]]:
        """Its options, under the titles that --help gives them."""
        own_names = self.required + self.optional
        groups = {"job": [entry for entry in options_of(JobOptions) if entry.name in own_names]}
        if self.learns:
            groups |= option_groups()
        elif self.reads_data:
            groups["job"].append(LEARNER_OPTIONS["seed"])
        if self.decides:
            groups["decision"] = [LEARNER_OPTIONS[name] for name in OVERRIDES]
        if self.reads_data:
            groups["input"] = options_of(ReadOptions)
        groups["run"] = options_of(RunOptions)
        return groups


COMMANDS = {
    "train": Command(
        help="Train a model and store it.",
        examples=(
            "customers.csv --label-col churned --id-col customer --model model --test later.csv",
            "tickets.csv --label-col tags --task multilabel --model tagger",
            "sales.csv --label-col price --task regression --prediction-interval 0.9 --model pricer",
            "train.svm --C 10 --gamma 0.3 --model model --master 'local[4]'",
        ),
        module="train",
        required=("data", "model"),
        optional=("test", "require"),
        positional="data",
        reads_data=True,
        learns=True,
    ),
    "predict": Command(
        help="Predict with a stored model.",
        examples=("new.csv --model model --output scores.parquet", "tickets.csv --model tagger --top-k 3"),
        module="predict",
        required=("data", "model"),
        optional=("output", "top_k", "require"),
        positional="data",
        reads_data=True,
        decides=True,
    ),
    "evaluate": Command(
        help="Measure a stored model on labelled data.",
        examples=("later.csv --model model --require 'auc>=0.8' --report report.html",),
        module="evaluate",
        required=("data", "model"),
        optional=("require",),
        positional="data",
        reads_data=True,
        decides=True,
    ),
    "explain": Command(
        help="Say which columns matter, and with --output each row's reasons and most similar training rows.",
        examples=("new.csv --model model --output reasons.jsonl",),
        module="explain",
        required=("data", "model"),
        optional=("output", "top_k", "sample_rows"),
        positional="data",
        reads_data=True,
        decides=True,
    ),
    "cv": Command(
        help="Cross-validate a method.",
        examples=("customers.csv --label-col churned --folds 5 --method logistic --report logistic.json",),
        module="cv",
        required=("data",),
        optional=("folds", "split", "require"),
        positional="data",
        reads_data=True,
        learns=True,
    ),
    "compare": Command(
        help="Order methods by their cv reports.",
        examples=("logistic.json svm.json",),
        module="compare",
        required=("reports",),
        positional="reports",
    ),
    "update": Command(
        help="Add rows to a stored sml or sml-ridge model.",
        examples=("today.csv --model tagger --window 1000000",),
        module="update",
        required=("data", "model"),
        optional=("window",),
        positional="data",
        reads_data=True,
    ),
    "stream": Command(
        help="Update a model from a watched folder, or with --output score what arrives there.",
        examples=("incoming/ --model tagger --checkpoint checkpoint --once",),
        module="stream",
        required=("data", "model", "checkpoint"),
        optional=("window", "output", "top_k", "interval", "once", "files_per_batch"),
        positional="data",
        reads_data=True,
        learns=True,
    ),
    "inspect": Command(
        help="Describe a data set or a model.",
        examples=("customers.csv --label-col churned", "model"),
        module="inspect",
        required=("data",),
        positional="data",
        reads_data=True,
    ),
    "export": Command(
        help="Write a model as an ONNX graph, or in LIBSVM's format.",
        examples=("--model model --to onnx --output model.onnx",),
        module="export",
        required=("model", "to", "output"),
        optional=("precision",),
    ),
    "pipeline": Command(
        help="Split, train, gate, publish and score, as one TOML file says.",
        examples=("--config nightly.toml --date 2026-03-01",),
        module="pipeline",
        required=("data", "model"),
        optional=("run_id", "date", "require"),
        reads_data=True,
        learns=True,
        sections=("split", "gate", "publish", "score"),
    ),
    "rollback": Command(
        help="Make an earlier published version live.",
        examples=("--model model --to 2026-02-27",),
        module="rollback",
        required=("model",),
        optional=("to",),
    ),
    "demo": Command(
        help="Train and evaluate both learners on local Spark.",
        examples=("--output demo",),
        module="demo",
        optional=("output",),
    ),
}
