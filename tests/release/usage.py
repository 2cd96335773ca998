"""Kernmill used through its public interfaces alone.

The script beside each release's fixtures records what these functions return there, and the tests call them again.
"""

import csv
import inspect
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
from scipy.sparse import csr_matrix
from sklearn.datasets import load_svmlight_file
from sklearn.preprocessing import MultiLabelBinarizer

FIXTURES = Path(__file__).resolve().parent.parent / "fixtures"
RELEASES = ["df763cf", "3d7f280", "fcd85fd"]  # the oldest first. Each uses the data of those before it too.
DATA = FIXTURES / "release-df763cf/data"
RAW_DATA = FIXTURES / "release-3d7f280/data"
EVERY_KIND_DATA = FIXTURES / "release-fcd85fd/data"
ALL_DATA = (DATA, RAW_DATA, EVERY_KIND_DATA)
RAW_FEATURES = ["amount", "age", "plan", "shop", "joined", "active", "note"]
EVERY_KIND = [*RAW_FEATURES, "x", "y", "born", "opens", "seen", "mass", "embedding"]
FEATURES = ["a", "b", "c", "d"]
PROBE_ROWS = 12

SVM = ("--C", 2, "--gamma", 0.3)
PIPELINE = """
model = "{model}"
id-col = "id"
C = 2
gamma = 0.3

[split]
test-fraction = 0.25
by = "id"

[gate]
require = ["accuracy>=0.5"]
metric = "accuracy"
max-drop = 0.5

[publish]
keep = 5

[score]
data = "table.csv"
format = "csv"
label-weights = false
output = "scores-{{run_id}}.jsonl"
top-k = 1
"""


def folder_of(release):
    return FIXTURES / f"release-{release}"


def recorded(release, name):
    return json.loads((folder_of(release) / f"{name}.json").read_text(encoding="utf-8"))


def raw_examples(name):
    """`raw` has two classes, and rows enough for rates. `raw-classes` has three, and `raw-sets` label sets."""
    table = pd.read_csv(RAW_DATA / "raw.csv", parse_dates=["joined"], dtype={"plan": "category"})
    if name == "raw":
        return table[RAW_FEATURES], table["label"].to_numpy(object)
    table = table[:150]
    if name == "raw-classes":
        return table[RAW_FEATURES], table["tier"].to_numpy(object)
    return table[RAW_FEATURES], [tags.split(",") for tags in table["tags"]]


def examples(name):
    """X and y. `table`: a DataFrame of two classes; `classes`: sparse rows of three; `sets`: an indicator matrix."""
    if name.startswith("raw"):
        return raw_examples(name)
    if name in ("dense-classes", "sparse-classes"):  # for SVC, which refuses the 64-bit indices of `classes`
        X, y = examples("classes")
        return X.toarray() if name == "dense-classes" else csr_matrix(X.toarray()), y
    if name == "table":
        table = pd.read_csv(DATA / "table.csv")
        return table[FEATURES], table["label"].to_numpy(object)
    X, y = load_svmlight_file(DATA / f"{name}.svm", multilabel=name == "sets", zero_based=False)
    if name == "sets":
        return X.toarray(), MultiLabelBinarizer().fit_transform(y)
    return X, y.astype(int)


def probe(data):
    """The first rows. In a raw table, the last of them gets a category and a word that no model has seen."""
    X = examples(data)[0][:PROBE_ROWS].copy()
    if data.startswith("raw"):
        X.loc[PROBE_ROWS - 1, ["shop", "note"]] = ["elsewhere", "the parcel was unheard of and very late"]
    return X


def answers(model, data):
    """What an estimator, or the object of `kernmill.load`, says of the first rows."""
    X = probe(data)
    result = {"classes_": model.classes_.tolist(), "n_features_in_": getattr(model, "n_features_in_", None)}
    result["predict"] = model.predict(X).tolist()
    result["decision_function"] = model.decision_function(X).tolist()
    try:
        result["predict_proba"] = model.predict_proba(X).tolist()
    except (AttributeError, ValueError):
        result["predict_proba"] = None
    return result


def number_examples(name):
    """X and a y of numbers. `raw` has every kind of column, and the others are matrices."""
    table = pd.read_parquet(EVERY_KIND_DATA / "every-kind.parquet")
    if name == "raw":
        return table[EVERY_KIND], table["value"].to_numpy()
    if name == "skewed":
        return table[["x", "y"]].to_numpy(), table["cost"].to_numpy()
    X = table[["x", "y"]].to_numpy()[:150]
    return csr_matrix(X) if name == "sparse" else X, table["value"].to_numpy()[:150]


def number_answers(model, data):
    """What a model of numbers, or of one class, says of the first rows."""
    X, is_one_class = number_examples(data)[0][:PROBE_ROWS], hasattr(model, "score_samples")
    others = ["decision_function", "score_samples"] if is_one_class else ["predict_interval"]
    return {name: getattr(model, name)(X).tolist() for name in ["predict", *others] if hasattr(model, name)}


def assert_same_answers(found, expected):
    for name in ("classes_", "n_features_in_", "predict"):
        assert found[name] == expected[name], name
    for name in ("decision_function", "predict_proba"):
        if expected[name] is not None:
            np.testing.assert_allclose(found[name], expected[name], rtol=1e-3, atol=2e-4, err_msg=name)


def plain(value):
    """As JSON holds it: with lists for arrays and tuples."""
    value = value.toarray() if hasattr(value, "toarray") else value
    return json.loads(json.dumps(value, default=lambda array: array.tolist()))


def assert_holds(found, expected, place=""):
    """Numbers may differ by rounding, and a dictionary may have gained keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_holds(found[key], value, f"{place}.{key}")
    elif isinstance(expected, list):
        assert len(found) == len(expected), place
        for position, value in enumerate(expected):
            assert_holds(found[position], value, f"{place}[{position}]")
    elif isinstance(expected, float):
        np.testing.assert_allclose(found, expected, rtol=1e-3, atol=2e-4, err_msg=place)
    else:
        assert found == expected, place


def explanation(model, data):
    frame = model.explain(probe(data)[:3], top_k=2)
    rows = json.loads(frame.to_json(orient="records", date_format="iso"))
    return {"importance": dict(frame.attrs["importance"]), "rows": rows}


def first_predictions(run, model, data):
    """No flag says how to read the data: the model knows."""
    run("predict", data, "--model", model, "--output", "scored.jsonl")
    return [json.loads(line) for line in Path("scored.jsonl").read_text(encoding="utf-8").splitlines()[:PROBE_ROWS]]


def scored(run, model, data):
    """The commands' first predictions and their metrics."""
    metrics = run("evaluate", data, "--model", model)["metrics"]
    return {"predictions": first_predictions(run, model, data), "accuracy": metrics["accuracy"]}


def raw_spark_frame(spark):
    table = pd.read_csv(RAW_DATA / "raw.csv", parse_dates=["joined"])
    table = table.assign(joined=table["joined"].dt.date, tags=table["tags"].str.split(","))
    table = table[["id", *RAW_FEATURES, "label", "tags"]].astype(object)
    return spark.createDataFrame(
        table.where(table.notna(), None).to_numpy().tolist(),
        "id long, amount double, age long, plan string, shop string, joined date, active boolean, note string, "
        "answer string, tags array<string>",
    )


def spark_frame(spark, data="table"):
    if data == "raw":
        return raw_spark_frame(spark)
    X, y = examples("table")
    sets = [np.flatnonzero(row).tolist() for row in examples("sets")[1]]
    rows = zip(range(len(y)), X.to_numpy().tolist(), y.tolist(), sets, strict=True)
    return spark.createDataFrame(list(rows), "id long, x array<double>, answer string, tags array<long>")


def transformed(model, frame):
    """The type and the first values of each column that a Spark model adds."""
    output = model.transform(frame)
    rows = sorted(output.collect(), key=lambda row: row.id)[:PROBE_ROWS]
    columns = {}
    for name, kind in output.dtypes:
        if name not in frame.columns:
            values = [row[name].toArray().tolist() if kind == "vector" else row[name] for row in rows]
            columns[name] = {"type": kind, "values": values}
    return columns


def stage_params(pipeline):
    return [
        {param.name: value for param, value in stage.extractParamMap().items()} | {"class": type(stage).__name__}
        for stage in pipeline.getStages()
    ]


def field_paths(value, prefix=""):
    """Every key of a report, as in `params.gamma`, and `folds[].rows` for those inside a list."""
    paths = set()
    if isinstance(value, dict):
        for key, item in value.items():
            path = f"{prefix}.{key}" if prefix else key
            paths |= {path} | field_paths(item, path)
    elif isinstance(value, list):
        for item in value:
            paths |= field_paths(item, f"{prefix}[]")
    return paths


def columns_of(path):
    if path.endswith(".parquet"):
        return {field.name: str(field.type) for field in pq.read_schema(path)}
    with open(path, encoding="utf-8") as file:
        if path.endswith(".csv"):
            return dict.fromkeys(next(csv.reader(file)), "text")
        return {name: type(value).__name__ for name, value in json.loads(file.readline()).items()}


def command_lines():
    """Named runs of the commands that need no Spark, in order, in a folder that holds a copy of the data."""
    table = ("table.csv", "--id-col", "id")
    raw = ("commas.csv", "--id-col", "id")
    samples = ("--samples", 3, "--sample-size", 30)
    trainings = {
        "default": table,
        "default-sets": ("sets.svm",),
        "svm": (*table, "--method", "svm", *SVM, "--probability", "--class-weight", "balanced"),
        "svm-classes": ("classes.svm", "--method", "svm", *SVM, "--probability"),
        "kmdr": (*table, "--method", "kmdr", *SVM, *samples),
        "ss-kmdr": ("classes.svm", "--method", "ss-kmdr", *SVM, *samples, "--smart-size", 40),
        "sml": ("sets.svm", "--method", "sml", "--gamma", 4),
        "sml-threshold": ("sets.svm", "--method", "sml", "--gamma", 4, "--label-set", "threshold"),
        "sml-sketch": ("sets.svm", "--method", "sml", "--gamma", 4, "--sketch", "uniform", "--sketch-fraction", 0.5),
        "sml-classes": ("classes.svm", "--method", "sml", "--gamma", 4),
        "sml-ridge": ("sets.svm", "--method", "sml-ridge", "--gamma", 0.3, "--at-least-one"),
        "logistic": (*table, "--method", "logistic", *SVM, "--centres", 20),
        "cells": ("classes.svm", "--method", "cells", *SVM, "--cell-size", 30),
        "floor": (*table, "--method", "svm", *SVM, "--min-recall", 0.8),
        "raw": (*raw, "--method", "svm", *SVM, "--probability"),
    }
    lines = {}
    for name, (data, *options) in trainings.items():
        reading = (data, "--id-col", "id") if data.endswith(".csv") else (data,)
        model = ("--model", name)
        lines[f"train {name}"] = ("train", data, *options, *model, "--test", data)
        lines[f"inspect {name}"] = ("inspect", name)
        lines[f"evaluate {name}"] = ("evaluate", *reading, *model)
        lines[f"predict {name}"] = ("predict", *reading, *model, "--output", f"{name}.parquet")
        lines[f"predict {name} top"] = ("predict", *reading, *model, "--output", f"{name}-top.parquet", "--top-k", 2)
        if not name.startswith("default"):
            lines[f"cv {name}"] = ("cv", data, *options, "--folds", 2, "--report", f"cv-{name}.json")
    for suffix in ("csv", "jsonl"):
        lines[f"predict {suffix}"] = ("predict", *table, "--model", "svm", "--output", f"svm.{suffix}")
    lines["explain raw"] = ("explain", *raw, "--model", "raw", "--output", "reasons.parquet")
    lines["explain sets"] = ("explain", "sets.svm", "--model", "sml-ridge", "--output", "reasons.jsonl")
    for name in ("sml", "sml-ridge"):
        lines[f"update {name}"] = ("update", "sets.svm", "--model", name, "--window", 100)
    for day in (1, 2):
        lines[f"pipeline day {day}"] = ("pipeline", "--config", "pipeline.toml", "--run-id", f"2026-03-0{day}")
    return lines | {
        "pipeline repeated": lines["pipeline day 2"],
        "inspect published": ("inspect", "published"),
        "rollback": ("rollback", "--model", "published"),
        "inspect data": ("inspect", "sets.svm"),
        "inspect table": ("inspect", *raw),
        "compare": ("compare", "cv-sml.json", "cv-sml-ridge.json"),
        "export": ("export", "--model", "svm-classes", "--to", "libsvm", "--output", "svm.model"),
        "export onnx": ("export", "--model", "svm", "--to", "onnx", "--output", "svm.onnx"),
        "rejected": ("evaluate", *table, "--model", "svm", "--require", "accuracy>1"),
        "failed": ("predict", "missing.svm", "--model", "svm"),
    }


def command_results(run):
    """The exit status, report fields and prediction columns of each line. `run` returns a status and a report."""
    Path("pipeline.toml").write_text('data = "table.csv"' + PIPELINE.format(model="published"), encoding="utf-8")
    results = {}
    for name, line in command_lines().items():
        status, report = run(*line)
        results[name] = {"exit": status, "status": report["status"], "fields": sorted(field_paths(report))}
        if line[0] in ("predict", "explain") and "--output" in line:
            results[name]["columns"] = columns_of(line[line.index("--output") + 1])
    return results


def parameters(function):
    """The name, kind and default of each parameter, in order."""
    return [
        {
            "name": parameter.name,
            "kind": parameter.kind.name,
            "default": "required" if parameter.default is parameter.empty else repr(parameter.default),
        }
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
