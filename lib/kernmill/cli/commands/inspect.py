"""kernmill inspect."""

from collections.abc import Sequence
from dataclasses import asdict

from kernmill.cli.console import kinds_in_words, print_facts, printable
from kernmill.cli.report import Report
from kernmill.cli.run import Run
from kernmill.data.distinct import Distinct
from kernmill.data.schema import ColumnFacts
from kernmill.store.folder import StoredModel
from kernmill.workflows.inspecting import DataDescription, inspect
from kernmill.workflows.sources import Source

_ITEMS_SHOWN, _COLUMNS_SHOWN = 20, 200
_MANIFEST_KEYS = {"format_version": "format_version", "model_version": "version", "versions": "history"}  # by field


def execute(run: Run) -> None:
    source = Source(run.job.data, run.reading)
    found = inspect(run.start([source.path]), source)
    if isinstance(found, StoredModel):
        _show_model(found, run.report)
    else:
        _show_data(found, run.report)


def _show_model(stored: StoredModel, report: Report) -> None:
    model = stored.model
    from_manifest = {field: stored.manifest[key] for field, key in _MANIFEST_KEYS.items() if key in stored.manifest}
    report.add(**from_manifest)
    shape = {"features": stored.schema.features, "labels": list(model.vocabulary.labels)}
    decision = {"target_label": model.target_label, "threshold": model.threshold}
    single_details = {name: value for name, value in model.details.items() if not isinstance(value, list | dict)}
    lines = {}
    for name, value in (from_manifest | shape | model.params | decision | single_details).items():
        if value is not None and value != []:
            lines[name] = _listed(value) if isinstance(value, list) else str(value)
    print_facts(lines)
    columns = [ColumnFacts(column.name, column.kind) for column in stored.schema.kinds]
    if not stored.schema.takes_matrices:
        report.add(columns=[asdict(column) for column in columns])
        print(kinds_in_words(columns))
    for assumption in model.details.get("assumptions", ()):
        report.assume(assumption)


def _show_data(data: DataDescription, report: Report) -> None:
    sizes = {
        "rows": data.rows,
        "features": data.schema.features,
        "nonzeros": data.nonzeros,
        "value_sum": data.value_sum,
    }
    resolved = {"task": data.target_type.task, "index_base": data.schema.index_base}
    report.add(**sizes, labels=data.labels, label_counts=data.label_counts, params=resolved, bad_rows=data.bad_rows)
    labels = [f"{label} ({count:,})" for label, count in zip(data.labels, data.label_counts, strict=True)]
    if moments := data.label_moments:
        report.add(label_range=[moments.least, moments.most], label_mean=moments.mean)
        labels = [f"numbers from {moments.least:g} to {moments.most:g}, with a mean of {moments.mean:g}"]
    print_facts({**sizes, **resolved, "labels": _listed(labels) or "none"})
    if data.columns:
        report.add(columns=[asdict(column) for column in data.columns])
        _print_columns(data.columns)


def _print_columns(columns: Sequence[ColumnFacts]) -> None:
    """A count that was not taken stays blank."""
    rows = [("column", "kind", "missing", "distinct")]
    for column in columns[:_COLUMNS_SHOWN]:
        missing, distinct = ("" if count is None else f"{count:,}" for count in (column.missing, column.distinct))
        is_estimate = (column.distinct or 0) >= Distinct.budget_for(len(columns))
        rows.append((printable(column.name), column.kind, missing, f"about {distinct}" if is_estimate else distinct))
    width = max(len(name) for name, *_ in rows)
    print()
    for name, kind, missing, distinct in rows:
        print(f"{name:<{width}}  {kind:<8}  {missing:>10}  {distinct:>16}".rstrip())
    if columns[_COLUMNS_SHOWN:]:
        print(f"... and {len(columns) - _COLUMNS_SHOWN:,} more, which --report lists")


def _listed(items: Sequence[object]) -> str:
    text = ", ".join(map(str, items[:_ITEMS_SHOWN]))
    return text if len(items) <= _ITEMS_SHOWN else f"{text}, ... ({len(items):,} in all)"
