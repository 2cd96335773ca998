"""The report as one self-contained page. The template escapes every value, and allows no script."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources

import jinja2
import numpy as np

from kernmill.cli.charts import effect_chart, embedded, path_chart, result_charts, solver_charts
from kernmill.explain.curves import Curve
from kernmill.explain.effects import Path
from kernmill.learner.parts import Json
from kernmill.metrics.evaluation import Evaluation
from kernmill.metrics.names import TARGET_METRICS, in_figures, spoken
from kernmill.workflows.report import rule_in_words, target_in_words, validation_in_words

_MOST_LABELS = 200
_TITLES = {"train": "A new model", "evaluate": "An evaluation", "cv": "A cross-validation", "explain": "An explanation"}
_OUTCOMES = {"failed": "This run failed", "rejected": "The model was rejected"}
_SHOWN_ABOVE = ("status", "error", "data", "test", "model", "model_version", "run_id", "date", "choice", "rows")
_METHOD_NAMES = {
    "svm": "A support vector machine",
    "kmdr": "The mean of many small support vector machines",
    "ss-kmdr": "The mean of support vector machines on chosen rows",
    "cells": "One support vector machine for each part of the data",
    "logistic": "Kernel logistic regression",
    "gp": "A Gaussian process with a learned kernel",
    "sml": "Sums of similarities to the training rows",
    "sml-ridge": "Sums of similarities, with learned weights",
}
_MEANINGS = {
    "accuracy": "The share of rows that are predicted right",
    "auc": "How often a row of a class outscores a row of the other",
    "precision": "The share of flagged rows that are in the class",
    "recall": "The share of the class that is flagged",
    "f1": "A mean of precision and recall",
    "pr_auc": "The mean precision over all thresholds",
    "macro_f1": "The mean of the labels' F1",
    "balanced_accuracy": "The mean of the classes' recall",
    "brier": "The squared error of the probabilities; lower is better",
    "log_loss": "It punishes sure mistakes; lower is better",
    "cost": "The mean cost of a row's errors; lower is better",
    "hamming_loss": "The share of wrong answers over all labels; lower is better",
    "one_error": "How often the first label is wrong; lower is better",
    "coverage": "How far down the ranking the last true label is; lower is better",
    "ranking_loss": "How often a false label outranks a true one; lower is better",
    "average_precision": "How well the true labels lead the ranking",
    "precision_at_1": "How often the first label is true",
    "precision_at_3": "The share of the first three labels that are true",
    "precision_at_5": "The share of the first five labels that are true",
    "micro_precision": "The share of predicted labels that are true",
    "micro_recall": "The share of true labels that are predicted",
    "micro_f1": "A mean of micro precision and recall",
    "subset_accuracy": "The share of rows whose whole set is right",
    "rmse": "The root of the mean squared error, in the label's units; lower is better",
    "mae": "The mean size of an error, in the label's units; lower is better",
    "deviance": "The mean deviance under the model's loss; lower is better",
    "pinball": "The mean error, with each side weighted by the quantile; lower is better",
    "r2": "The share of the label's variance that is explained",
    "interval_coverage": "The share of true values that lie within their interval",
}


@dataclass(frozen=True)
class Table:
    """One with no rows is left out of the page."""

    title: str
    rows: Sequence[Sequence[object]]
    header: Sequence[str] = ()


def page(report: Json, evaluation: Evaluation | None, curves: Sequence[Curve] = (), path: Path | None = None) -> str:
    command = report.get("command", "")
    return _template().render(
        title=_TITLES.get(command, f"kernmill {command}"),
        outcome=_OUTCOMES.get(report["status"]),
        error=report["error"],
        facts=_facts(report),
        sentences=_sentences(report, evaluation),
        warnings=report["warnings"],
        assumptions=report.get("assumptions", ()),
        metrics=_metrics_table(report, evaluation),
        charts=list(embedded(result_charts(report, evaluation))),
        effects=list(embedded(map(effect_chart, curves))),
        paths=list(embedded([path_chart(path, report)] if path else [])),
        results=[_label_table(evaluation), Table("Total order", list(report.get("total_order", {}).items()))],
        choice=" ".join(filter(None, [report.get("choice"), validation_in_words(report)])),
        candidates=_candidates_table(report.get("candidates", [])),
        details=[
            Table("Parameters", [(name, value) for name, value in report["params"].items() if value is not None]),
            _run_table(report),
            Table("Seconds", list(report["seconds"].items())),
        ],
        solver_charts=list(embedded(solver_charts(report))),
    )


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, keep_trailing_newline=True
    )
    environment.filters["cell"] = _cell
    file = resources.files("kernmill.cli") / "templates" / "report.html"  # a resource, since the package may be a zip
    return environment.from_string(file.read_text(encoding="utf-8"))


def _facts(report: Json) -> dict[str, str]:
    """What data, model and date."""
    data, rows, method = report.get("data"), report["rows"], report["params"].get("method")
    test = report.get("test") or ("rows held out of the data" if report.get("command") == "pipeline" else None)
    facts = {
        "Data": f"{data} ({rows:,} rows)" if data and rows is not None else data,
        "Measured on": test and "evaluated_rows" in report and f"{test} ({report['evaluated_rows']:,} rows)",
        "Model": report.get("model"),
        "Version": report.get("model_version"),
        "Method": method and f"{_METHOD_NAMES.get(method, method)} ({method})",
        "Date": report["date"].replace("T", " ").replace("+00:00", " UTC"),
    }
    return {name: str(value) for name, value in facts.items() if value}


def _cell(value: object) -> str:
    return "undefined" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)


def _sentences(report: Json, evaluation: Evaluation | None) -> list[str]:
    sentences = [rule_in_words(report)]
    if evaluation is not None:
        sentences = [
            _aim_in_words(report, evaluation) or evaluation.in_words(),
            *sentences,
            target_in_words(evaluation),
        ]
    elif report.get("command") == "train" and report["status"] == "ok":
        sentences.append("The model was not measured. Add --test, or run kernmill evaluate, to see how good it is.")
    return list(filter(None, sentences))


def _aim_in_words(report: Json, evaluation: Evaluation) -> str | None:
    """The figures that the model was aimed at, where that was not its accuracy."""
    metrics, params = evaluation.metrics(), report["params"]
    aim = "cost" if "cost" in metrics else params.get("optimize")
    names = [aim] if aim in metrics and aim != "accuracy" else []
    if evaluation.target_label is not None and (report.get("threshold") is not None or params.get("class_weight")):
        names += ["precision", "recall"] if aim != "accuracy" else []
    if not names:
        return None
    figures = " and ".join(f"{spoken(name)} {in_figures(metrics[name])}" for name in dict.fromkeys(names))
    subject = "" if evaluation.target_label is None else f" for the class {evaluation.target_label!r}"
    return f"The model has {figures}{subject}, on {evaluation.rows:,} rows."


def _metrics_table(report: Json, evaluation: Evaluation | None) -> Table:
    fields = {"This model": "metrics", "Deviation": "metrics_std", "Live model": "live_metrics"}
    if evaluation is not None:
        fields[evaluation.baseline_name] = "baseline"
    columns = {title: report[field] for title, field in fields.items() if report.get(field)}
    rows = []
    for name in report["metrics"]:
        title = f"{name} of {report['target_label']!r}" if name in TARGET_METRICS and "target_label" in report else name
        rows.append([title, _MEANINGS[name], *(column.get(name, "") for column in columns.values())])
    return Table("Metrics", rows, header=list(columns))


def _run_table(report: Json) -> Table:
    single_values = {name: value for name, value in report.items() if isinstance(value, str | int | float)}
    return Table("Run", [(name, value) for name, value in single_values.items() if name not in _SHOWN_ABOVE])


def _candidates_table(candidates: Sequence[Json]) -> Table:
    names = list(dict.fromkeys(name for candidate in candidates for name in candidate))
    return Table("Methods tried", [[candidate.get(name) for name in names] for candidate in candidates], header=names)


def _label_table(evaluation: Evaluation | None) -> Table:
    if evaluation is None:
        return Table("", [])
    labels, commonest = evaluation.vocabulary.labels, np.argsort(-evaluation.actual, kind="stable")[:_MOST_LABELS]
    rows = [
        [labels[index], f"{evaluation.actual[index]:,.0f}", *evaluation.of_label(index).values()] for index in commonest
    ]
    title = "By label" if len(rows) == len(labels) else f"The {len(rows)} commonest of {len(labels):,} labels"
    return Table(title, rows, header=["label", "rows", "precision", "recall", "F1"])
