"""Ordering methods by the reports of their cross-validations, as the SML paper does (Eq. 20-21)."""

from __future__ import annotations

import json
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import permutations
from pathlib import Path

from scipy import stats

from kernmill.core.errors import InputError
from kernmill.learner.parts import Json
from kernmill.metrics.criterion import Criterion
from kernmill.metrics.names import LOWER_IS_BETTER
from kernmill.workflows.runtime import Runtime

_CLASS_METRICS = ("accuracy", "auc", "precision", "recall", "f1", "macro_f1")
_NUMBER_METRICS = ("rmse", "mae", "r2")
_PAPER_METRICS = ("hamming_loss", "one_error", "coverage", "ranking_loss", "average_precision")


def compare(runtime: Runtime, report_paths: Sequence[str]) -> None:
    """A method is named after its report's file, or its whole path if two files have the same name."""
    stems = {path: Path(path).stem for path in report_paths}
    if len(stems) < 2:
        raise InputError("compare needs at least two different reports.")
    folds, splits = {}, {}
    for path, stem in stems.items():
        name = stem if list(stems.values()).count(stem) == 1 else path
        folds[name], splits[name] = _read_folds(runtime, path)

    first, *others = folds
    for other in others:
        if len(folds[other]) != len(folds[first]) or splits[other] != splits[first]:
            raise InputError(
                f"{first} and {other} were not measured on the same folds, so they cannot be paired. "
                "Run cv on the same data with the same --folds, --split, --seed and --positive-label."
            )
    by_metric = partial_order(folds, _common_metrics([fold for method in folds.values() for fold in method]))
    total = total_order(list(folds), by_metric)
    runtime.report.add(partial_order=by_metric, total_order=total)
    lines = {
        metric: ", ".join(f"{winner} > {loser}" for winner, loser in pairs) or "no significant difference"
        for metric, pairs in by_metric.items()
    }
    lines["total order"] = ", ".join(f"{name} ({score})" for name, score in total.items())
    runtime.report.show_values(lines)


def _read_folds(runtime: Runtime, path: str) -> tuple[list[Json], Json | None]:
    """And the description of their split."""
    with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
        report = json.loads(runtime.locate(path).read())
        if len(report["folds"]) > 1 and all(isinstance(fold, dict) for fold in report["folds"]):
            return report["folds"], report.get("split")
    raise InputError(f"{path} is not the report of a finished cross-validation. Write one with kernmill cv --report.")


def _common_metrics(folds: list[Json]) -> list[str]:
    wanted: Sequence[str] = next(
        (names for names in (_PAPER_METRICS, _NUMBER_METRICS) if names[0] in folds[0]), _CLASS_METRICS
    )
    criterion, *others = {Criterion.of(fold.get("params") or {}) for fold in folds}
    if not others and criterion.loss == "quantile":  # it is not meant to be near the labels
        wanted = ("pinball",)
    elif not others and criterion.has_log_link:
        wanted = ("deviance", *wanted)
    metrics = [name for name in wanted if all(fold.get(name) is not None for fold in folds)]
    if not metrics:
        raise InputError("the reports have no metric in common. Compare runs of the same task.")
    return metrics


Folds = Sequence[Mapping[str, float]]


def beats(first: Folds, second: Folds, metric: str) -> bool:
    """Better on average, by a two-sided paired t-test over the folds at the 5% level."""
    better = "less" if metric in LOWER_IS_BETTER else "greater"
    with warnings.catch_warnings(action="ignore"):  # scipy remarks on differences that do not vary
        test = stats.ttest_rel([fold[metric] for fold in first], [fold[metric] for fold in second], alternative=better)
    return bool(test.pvalue < 0.025)  # one tail of the two


def partial_order(results: Mapping[str, Folds], metrics: Sequence[str]) -> dict[str, list[tuple[str, str]]]:
    """For each metric, the (winner, loser) pairs."""
    order = {}
    for metric in metrics:
        pairs = permutations(results, 2)
        order[metric] = [(first, second) for first, second in pairs if beats(results[first], results[second], metric)]
    return order


def total_order(names: Sequence[str], order: Mapping[str, list[tuple[str, str]]]) -> dict[str, int]:
    """Wins less losses, best first."""
    pairs = [pair for of_metric in order.values() for pair in of_metric]
    wins = Counter(winner for winner, _ in pairs)
    losses = Counter(loser for _, loser in pairs)
    scores = Counter({name: wins[name] - losses[name] for name in names})
    return dict(scores.most_common())
