"""The HTML report's charts, as SVG."""

from __future__ import annotations

import base64
import io
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import cast

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from kernmill.core.arrays import Array
from kernmill.data.labels import Label
from kernmill.explain.curves import Curve
from kernmill.explain.effects import Path
from kernmill.learner.parts import Json
from kernmill.metrics.evaluation import Evaluation
from kernmill.metrics.histogram import BINS, Reliability, ScoreHistogram
from kernmill.metrics.label_sets import SetEvaluation
from kernmill.metrics.numbers import NumberEvaluation
from kernmill.workflows.report import importance_in_words

_MOST_BARS, _MOST_COLUMNS, _MOST_CONFUSED, _MOST_POINTS = 30, 13, 40, 1000
_FEWEST_IN_POINT = 10
_MOST_LABELS_WITH_COUNTS = 12  # in a confusion matrix


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    plot: Axes


def _plot(x: str, y: str, height: float = 3.4) -> Axes:
    plot = Figure(figsize=(4.6, height), layout="constrained").subplots()
    plot.set(xlabel=x, ylabel=y)
    plot.spines[["top", "right"]].set_visible(False)
    return plot


def _short(labels: Sequence[Label], most: int = 18) -> list[str]:
    texts = ("".join(mark if mark.isprintable() else " " for mark in str(label)) for label in labels)
    return [text if len(text) <= most else text[: most - 1] + "…" for text in texts]


def _curves(histogram: ScoreHistogram, subject: str) -> Iterator[Chart]:
    shown = _spaced(len(histogram.keys))
    false, true = histogram.counts[::-1].cumsum(axis=0)[shown].T
    if false[-1] and true[-1] and len(shown) > 1:
        precision = _plot("recall", "precision")
        precision.step(np.append(0, true / true[-1]), (true / (true + false))[[0, *range(len(true))]], where="pre")
        precision.axhline(true[-1] / (true[-1] + false[-1]), color="grey", linestyle=":")
        precision.set(xlim=(0, 1.02), ylim=(0, 1.02))
        yield Chart(
            "Precision and recall", f"For {subject}, at every threshold. The dotted line is guessing.", precision
        )
        roc = _plot("false positive rate", "true positive rate")
        roc.plot(np.append(0, false / false[-1]), np.append(0, true / true[-1]))
        roc.plot([0, 1], [0, 1], color="grey", linestyle=":")
        yield Chart("ROC", f"The share of {subject} that is found, against the share of the others taken for it.", roc)


def _spaced(count: int) -> Array:
    return np.unique(np.linspace(0, count - 1, min(count, _MOST_POINTS)).round().astype(np.int64))


def _calibration(sums: Reliability, subject: str) -> Iterator[Chart]:
    """Bins are joined into tenths of the scale, and those until each has rows enough."""
    tenths = [totals.reshape(10, -1).sum(axis=1) for totals in (sums.pairs, sums.true_pairs, sums.probability_sums)]
    points, pending = [], np.zeros(3)
    for tenth in np.column_stack(tenths):
        pending = pending + tenth
        if pending[0] >= _FEWEST_IN_POINT:
            points.append(pending)
            pending = np.zeros(3)
    if len(points) < 2:
        return
    points[-1] = points[-1] + pending
    pairs, true_pairs, probability_sums = np.array(points).T
    rates = true_pairs / pairs
    plot = _plot("predicted probability", "share that was true")
    plot.plot([0, 1], [0, 1], color="grey", linestyle=":")
    plot.errorbar(probability_sums / pairs, rates, 2 * np.sqrt(rates * (1 - rates) / pairs), marker="o", elinewidth=0.8)
    plot.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    caption = (
        f"Probabilities of {subject} can be trusted where they lie on the dotted line. Bars are two standard errors."
    )
    yield Chart("Calibration", caption, plot)


def _thresholds(report: Json, evaluation: Evaluation, subject: str) -> Iterator[Chart]:
    if sums := evaluation.reliability:
        measure, levels, rows, hits = "probability", np.arange(BINS) / BINS, sums.pairs, sums.true_pairs
    elif histogram := evaluation.histogram:
        measure, levels, rows, hits = "score", histogram.scores, histogram.counts.sum(axis=1), histogram.counts[:, 1]
    else:
        return
    flagged, found = rows[::-1].cumsum()[::-1], hits[::-1].cumsum()[::-1]
    shown = _spaced(int(np.count_nonzero(flagged >= _FEWEST_IN_POINT)))
    if np.count_nonzero(rows) < 2 or len(shown) < 2 or not found[0]:
        return
    plot = _plot(f"threshold on the {measure}", "")
    plot.plot(levels[shown], found[shown] / flagged[shown], label="precision")
    plot.plot(levels[shown], found[shown] / found[0], label="recall", linestyle="--")
    if isinstance(threshold := report.get("threshold"), float):
        plot.axvline(threshold, color="grey", linestyle=":", label="in use")
    plot.set_ylim(0, 1.02)
    plot.legend(frameon=False)
    yield Chart(
        "Threshold", f"A higher threshold flags {subject} less often, and is right more often when it does.", plot
    )


def _bars(names: Sequence[Label], values: Sequence[float], axis: str) -> Axes:
    """The first at the top."""
    plot = _plot(axis, "", max(1.6, 0.8 + 0.2 * len(names)))
    plot.barh(range(len(names)), values)
    plot.set_yticks(range(len(names)), _short(names, 24), parse_math=False)
    plot.set_ylim(len(names) - 0.4, -0.6)
    return plot


def _importance(report: Json) -> Chart:
    names = list(report["importance"])[:_MOST_COLUMNS]
    plot = _bars(names, [report["importance"][name] for name in names], "mean effect")
    left_out = f" These are the first {len(names)}." if len(names) < len(report["importance"]) else ""
    return Chart("Importance", importance_in_words(report) + left_out, plot)


def effect_chart(curve: Curve) -> Chart:
    """Numbers are at their quantiles, so equal steps hold about equally many rows."""
    plot, steps = _plot("", "effect", 3), np.arange(len(curve.values))
    plot.axhline(0, color="grey", linestyle=":")
    lines = []
    for effects in curve.effects.values():
        (line,) = plot.plot(steps[curve.is_ordered], effects[curve.is_ordered], marker="o")
        plot.plot(steps[~curve.is_ordered], effects[~curve.is_ordered], "o", color=line.get_color())
        lines.append(line)
    plot.set_xticks(steps, _short(curve.values, 14), rotation=45, ha="right", size=8, parse_math=False)
    if len(lines) == 1:
        return Chart(curve.column, f"Its effect on {next(iter(curve.effects))!r}.", plot)
    for text in plot.legend(lines, [f" {name}" for name in _short(list(curve.effects))], frameon=False).get_texts():
        text.set(parse_math=False, size=8)
    return Chart(curve.column, "Its effect on the labels that it moves most.", plot)


def path_chart(path: Path, report: Json) -> Chart:
    """Each bar starts where the one above it ends."""
    names = [f"{own['column']} = {'(a gap)' if own['value'] is None else own['value']}" for own in path.reasons]
    steps = np.array([*(own["effect"] for own in path.reasons), path.rest], np.float64)
    ends = path.base + steps.cumsum()
    plot = _plot("", "", 1.2 + 0.28 * len(steps))
    plot.use_sticky_edges = False
    bars = plot.barh(range(len(steps)), steps, left=ends - steps, color=np.where(steps < 0, "#e08214", "C0"))
    plot.bar_label(bars, [f"{step:+.3g}" for step in steps], padding=2, size=8)
    plot.axvline(path.base, color="grey", linestyle=":")
    plot.axvline(ends[-1], color="grey")
    plot.set_yticks(range(len(steps)), _short([*names, "the rest"], 24), parse_math=False)
    plot.set_ylim(len(steps) - 0.4, -0.6)
    plot.margins(x=0.35)
    plot.locator_params(axis="x", nbins=4)
    subject = "its prediction" if not report["labels"] else "its result"
    caption = f"From the base, {path.base:,.4g} (dotted), to {subject}, {ends[-1]:,.4g}. Rows count from 0."
    return Chart(f"Row {path.row:,}", caption, plot)


def _confusion(counts: Array, labels: Sequence[Label]) -> Axes:
    plot, names = _plot("predicted", "true", 3.4 if len(labels) < 6 else 4.2), _short(labels)
    is_small = len(labels) <= _MOST_LABELS_WITH_COUNTS
    font_size = 9 if is_small else 5
    rotation = 90 if max(map(len, names)) > 3 else 0
    plot.imshow(np.sqrt(counts), cmap="Blues", vmin=0)
    plot.set_xticks(range(len(names)), names, rotation=rotation, size=font_size, parse_math=False)
    plot.set_yticks(range(len(names)), names, size=font_size, parse_math=False)
    if is_small:
        for (row, column), count in np.ndenumerate(counts):
            colour = "white" if count > counts.max() / 3 else "black"
            plot.text(column, row, str(count), ha="center", va="center", size=8, color=colour)
    return plot


def _errors(evaluation: NumberEvaluation) -> Iterator[Chart]:
    true, predicted = evaluation.sample.rows.T[:2]
    shown = f" These are {len(true):,} of the rows." if len(true) < evaluation.rows else ""
    plot = _plot("true", "predicted")
    plot.plot(true, predicted, ".", markersize=3, alpha=0.4)
    plot.axline((true[0], true[0]), slope=1, color="grey", linestyle=":")
    yield Chart("Predicted against true", f"Rows on the dotted line are right.{shown}", plot)
    plot = _plot("predicted", "true − predicted")
    plot.plot(predicted, true - predicted, ".", markersize=3, alpha=0.4)
    plot.axhline(0, color="grey", linestyle=":")
    yield Chart("Residuals", f"They should lie around 0 at every prediction; a slope or a bend is a bias.{shown}", plot)


def result_charts(report: Json, evaluation: Evaluation | None) -> Iterator[Chart]:
    """One that would have a single point is left out."""
    subject = "a label" if report.get("target_label") is None else repr(report["target_label"])
    if isinstance(evaluation, NumberEvaluation):
        yield from _errors(evaluation)
    elif evaluation is not None:
        if evaluation.reliability is not None:
            yield from _calibration(evaluation.reliability, subject)
        if evaluation.target_label is not None or isinstance(evaluation, SetEvaluation):
            yield from _thresholds(report, evaluation, subject)
    if len(report.get("importance", ())) > 1:
        yield _importance(report)
    if evaluation is None:
        return
    labels = evaluation.vocabulary.labels
    if evaluation.confusion is not None and len(labels) <= _MOST_CONFUSED:
        yield Chart("Confusion matrix", "Rows on the diagonal are right.", _confusion(evaluation.confusion, labels))
    if evaluation.histogram is not None:
        yield from _curves(evaluation.histogram, subject)
    if len(labels) > 2:
        shown = np.argsort(-evaluation.actual, kind="stable")[:_MOST_BARS]
        plot = _bars([labels[index] for index in shown], evaluation.f1_by_label[shown].tolist(), "F1")
        plot.set_xlim(0, 1)
        yield Chart("F1 by label, the commonest first", "1 is perfect.", plot)


def solver_charts(report: Json) -> Iterator[Chart]:
    if len(history := report.get("history") or ()) > 1:
        plot, passes = _plot("pass", "relative duality gap"), range(1, len(history) + 1)
        plot.semilogy(passes, [max(entry["duality_gap"], 1e-12) for entry in history], marker="o")
        plot.set_xticks(passes[:: 1 + len(passes) // 15])
        yield Chart("Duality gap by pass", "It bounds the distance from the exact optimum.", plot)


def embedded(charts: Iterable[Chart]) -> Iterator[tuple[Chart, str]]:
    """Each with its SVG in base64."""
    for chart in charts:
        svg = io.BytesIO()
        # The browser draws the text, so a script that matplotlib's own font lacks is no matter.
        with matplotlib.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings(action="ignore"):
            cast(Figure, chart.plot.figure).savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
        yield chart, base64.b64encode(svg.getvalue()).decode()
