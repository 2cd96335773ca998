"""Ordering methods by the reports of their cross-validations."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kernmill.core.errors import InputError
from kernmill.learner.parts import Json
from kernmill.metrics.comparison import Folds, partial_order, total_order
from kernmill.workflows.runtime import Runtime

_CLASS_METRICS = ("accuracy", "auc", "precision", "recall", "f1", "macro_f1")
_NUMBER_METRICS = ("rmse", "mae", "r2")
_PAPER_METRICS = ("hamming_loss", "one_error", "coverage", "ranking_loss", "average_precision")


@dataclass(frozen=True)
class Comparison:
    partial_order: dict[str, list[tuple[str, str]]]  # for each metric, the (winner, loser) pairs
    total_order: dict[str, int]  # wins less losses, best first


@dataclass(frozen=True)
class _CvReport:
    folds: Folds
    split: Json | None

    def pairs_with(self, other: _CvReport) -> bool:
        return len(self.folds) == len(other.folds) and self.split == other.split


def distinct_reports(paths: Sequence[str]) -> list[str]:
    distinct = list(dict.fromkeys(paths))
    if len(distinct) < 2:
        raise InputError("compare needs at least two different reports.")
    return distinct


def compare(runtime: Runtime, report_paths: Sequence[str]) -> Comparison:
    """A method is named after its report's file, or its whole path if two files have the same name."""
    paths = distinct_reports(report_paths)
    stems = [Path(path).stem for path in paths]
    reports = {}
    for path, stem in zip(paths, stems, strict=True):
        name = stem if stems.count(stem) == 1 else path
        reports[name] = _read_report(runtime, path)

    first, *others = reports
    for other in others:
        if not reports[other].pairs_with(reports[first]):
            raise InputError(
                f"{first} and {other} were not measured on the same folds, so they cannot be paired. "
                "Run cv on the same data with the same --folds, --split, --seed and --positive-label."
            )
    results = {name: report.folds for name, report in reports.items()}
    order = partial_order(results, _common_metrics(results))
    return Comparison(order, total_order(list(results), order))


def _read_report(runtime: Runtime, path: str) -> _CvReport:
    try:
        report = json.loads(runtime.locate(path).read())
        folds = report["folds"]
        if len(folds) > 1 and all(isinstance(fold, dict) for fold in folds):
            return _CvReport(folds, report.get("split"))
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        pass
    raise InputError(f"{path} is not the report of a finished cross-validation. Write one with kernmill cv --report.")


def _common_metrics(results: dict[str, Folds]) -> list[str]:
    every_fold = [fold for folds in results.values() for fold in folds]
    wanted = next((own for own in (_PAPER_METRICS, _NUMBER_METRICS) if own[0] in every_fold[0]), _CLASS_METRICS)
    metrics = [name for name in wanted if all(fold.get(name) is not None for fold in every_fold)]
    if not metrics:
        raise InputError("the reports have no metric in common. Compare runs of the same task.")
    return metrics
