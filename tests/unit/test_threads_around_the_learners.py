"""Reading, encoding, prediction, explanations and folds give the same results on any number of threads."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from kernmill.core.threads import use_threads
from kernmill.explain.neighbours import _largest_of_rows
from kernmill.io.readers.options import ColumnOptions, ReadOptions
from kernmill.io.readers.tables.profile import Profiler
from kernmill.sklearn import KernelClassifier
from kernmill.workflows.cross_validation import cross_validate
from kernmill.workflows.request import Request
from kernmill.workflows.runtime import Runtime, Source

THREADS = 1, 2, 16


def visits(rows):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(rows, 4))).add_prefix("x")
    shop = random.integers(20, size=rows)
    bought = random.logistic(size=rows) < 2 * frame.x0 * frame.x1 + shop % 3 - 1
    return frame.assign(shop=np.char.add("shop ", shop.astype(str)), bought=np.where(bought, "yes", "no"))


def stored(folder):
    """The contents of a model's parts, whatever their names."""
    return sorted(path.read_bytes() for path in folder.rglob("*.parquet"))


@pytest.mark.long
@pytest.mark.parametrize("name", ["visits.csv", "visits.csv.gz", "visits.parquet"])
def test_the_threads_change_no_stored_model_and_no_output(cli, tmp_path, name):
    frame, path, results = visits(50_000 if name == "visits.csv" else 5000), tmp_path / name, []  # two blocks, or one
    frame.to_parquet(path) if name.endswith("parquet") else frame.to_csv(path, index=False)
    for threads in THREADS:
        model, scores, reasons = (tmp_path / f"{threads}{end}" for end in ("-model", ".csv", ".jsonl"))
        common = path, "--model", model, "--threads", threads
        cli("train", *common, "--label-col", "bought", "--effort", "quick")
        cli("predict", *common, "--output", scores)
        cli("explain", *common, "--output", reasons, "--sample-rows", 300)
        results.append((stored(model), scores.read_bytes(), reasons.read_bytes()))
    assert results[0][0] and results[0] == results[1] == results[2]
    assert pd.read_csv(scores).row.tolist() == list(range(len(frame)))


@pytest.mark.long
@pytest.mark.parametrize("as_array", [False, True])
def test_the_threads_change_no_estimator(as_array):
    frame = visits(17_000)
    X = frame.filter(like="x").to_numpy() if as_array else frame.drop(columns="bought")
    models = [KernelClassifier(effort="quick", threads=threads).fit(X, frame.bought) for threads in THREADS]
    first, *others = (model.predict_proba(X) for model in models)
    assert all(np.array_equal(first, other) for other in others)
    assert models[0].predict_proba(X[-3:]) == pytest.approx(first[-3:], abs=1e-5)


def test_folds_side_by_side_are_those_in_turn(tmp_path):
    visits(400).to_csv(path := tmp_path / "visits.csv", index=False)
    source, reports = Source(str(path), ReadOptions(label_col="bought")), []
    for threads, most_bytes in [(1, 1 << 20), (16, 1 << 20), (16, 1)]:
        with use_threads(threads):
            cross_validate(runtime := Runtime(), source, Request(effort="quick"), 3, bytes_at_once=most_bytes)
        assert min(runtime.report.fields["seconds"].values()) > 0
        reports.append(json.dumps(runtime.report.as_json()["folds"]))
    assert len(set(reports)) == 1


def test_a_profile_counts_rows_and_not_distinct_values():
    values = ["1,5"] * 3 + [" 1,5", "2.5", "", None, "NA"] + ["a b"] * 4 + ["2024-01-02"] * 2 + ["3 kg"] * 5
    found = Profiler(("a",), ColumnOptions()).profile(pa.record_batch({"a": values})).by_name["a"]
    assert (found.gaps, found.numbers, found.others, found.words) == (3, 5, 11, 20)
    assert (found.marks.comma, found.marks.point, found.distinct_others.count) == (4, 1, 3)
    assert set(found.dates.values()) == {2} and found.shapes.units == {"# kg": 5}


@pytest.mark.parametrize("count", [1, 4, 30])
def test_the_largest_of_each_row_are_those_of_a_stable_sort(count):
    tile = np.random.default_rng(0).integers(12, size=(20, 30)).astype(float)
    tile[tile < 2] = -np.inf
    columns, values = np.empty((20, count), np.int64), np.empty((20, count))
    _largest_of_rows(tile, columns, values)
    assert np.array_equal(columns, np.argsort(-tile, axis=1, kind="stable")[:, :count])
    assert np.array_equal(values, np.take_along_axis(tile, columns, axis=1))
