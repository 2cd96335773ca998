"""Labels as tables keep them. Each form must give the label sets that were written into it."""

import csv
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import accuracy_score, hamming_loss
from sklearn.preprocessing import MultiLabelBinarizer
from sklearn.svm import SVC

import kernmill
from kernmill.core.partitions import LocalPartitions
from kernmill.data.labels import Vocabulary
from kernmill.io.engine import Engine
from kernmill.io.readers.formats import read_dataset
from kernmill.io.readers.options import TRAINING, Expectation, ReadOptions
from kernmill.io.readers.tables.dataset import read_table
from kernmill.io.readers.tables.table import Rows, Table
from support import indicator, label_sets, read_jsonl

SVM = ("--C", 10, "--gamma", 1)
SML = ("--method", "sml", "--gamma", 4)
TAGS = ["billing", "login", "refund"]
X, NUMBERED_SETS = label_sets(40, features=2, labels=3)
MARKS = indicator(NUMBERED_SETS, 3)
SETS = [[TAGS[number] for number in sorted(own)] for own in NUMBERED_SETS]
IS_RIGHT = X[:, 0] > 0


def write(path, **label_columns):
    """As many rows of X as there are labels, in CSV or Parquet."""
    count = len(next(iter(label_columns.values())))
    columns = {"a": X[:count, 0], "b": X[:count, 1], **label_columns}
    if path.suffix == ".parquet":
        pq.write_table(pa.table(columns), path)
    else:
        with path.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([list(columns), *zip(*columns.values(), strict=True)])
    return path


def two_classes(left, right):
    return np.where(IS_RIGHT, right, left).tolist()


def labels_by_row(data):
    blocks = data.blocks.collect()
    vocabulary = Vocabulary.of([name for block in blocks for name in block.labels.used_names()])
    return [list(map(vocabulary.read, block.labels.names_in(row))) for block in blocks for row in range(len(block))]


def read(path, **options):
    return labels_by_row(read_dataset(Engine(), str(path), ReadOptions(**options)))


def table_of(columns, **facts):
    batch = pa.record_batch(columns)
    rows = Table("t", list(columns), lambda wanted: LocalPartitions([Rows("t", (), batch.select(wanted.names))]))
    return replace(rows, **facts)


def told(outcome):
    return outcome.report["warnings"] + outcome.report["assumptions"]


def warned(outcome, *words):
    return any(all(word in message for word in words) for message in told(outcome))


@pytest.mark.parametrize(
    ("kind", "no", "yes"),
    [
        ("csv", "0", "1"),
        ("csv", "FALSE", " true"),
        ("csv", "0.0", "1.000e+00"),
        ("parquet", False, True),
        ("parquet", 0.0, 1.0),
        ("parquet", "0", "1"),
    ],
)
def test_a_column_for_each_label(tmp_path, kind, no, yes):
    path = write(tmp_path / f"d.{kind}", **dict(zip(TAGS, np.where(MARKS, yes, no).T, strict=True)))
    assert read(path, label_col="billing, LOGIN,refund") == SETS


def test_the_model_remembers_its_label_columns(cli, tmp_path):
    columns = dict(zip(TAGS, MARKS.T, strict=True)) | {"never": [0] * 40}
    data, model = write(tmp_path / "d.csv", **columns), ("--model", tmp_path / "m")
    trained = cli("train", data, "--label-col", "refund,never,billing,login", *model, *SML).report
    assert trained["labels"] == ["billing", "login", "never", "refund"] and trained["features"] == 2
    cli("update", data, *model)
    cli("predict", data, *model, "--output", tmp_path / "p.jsonl")
    binarizer = MultiLabelBinarizer(classes=trained["labels"])
    predicted = binarizer.fit_transform(row["prediction"] for row in read_jsonl(tmp_path / "p.jsonl"))
    loss = cli("evaluate", data, *model).report["metrics"]["hamming_loss"]
    assert 0 < loss == pytest.approx(hamming_loss(binarizer.transform(SETS), predicted))

    wider = write(tmp_path / "wider.csv", **columns, new=[0] * 40)
    cli("update", wider, *model, "--label-col", "refund,never,billing,login,new")
    assert "new" in cli("evaluate", wider, *model).report["labels"]
    cli("evaluate", data, *model, check=False).refused("no column 'new'", "--label-col")
    assert warned(cli("evaluate", data, *model, "--label-col", "billing,login"), "leaves out 3")


def test_no_label_column_may_be_a_feature(cli, tmp_path):
    command = ("inspect", write(tmp_path / "d.csv", x=[1, 0], y=[0, 1]), "--label-col", "x,y")
    cli(*command, "--features-col", "a,y", check=False).refused("'y' is also among the features")


def test_a_column_with_the_very_name_comes_first(tmp_path):
    path = write(tmp_path / "d.csv", **{"a,b": ["x", "y"]})
    assert read(path, label_col="a,b") == [["x"], ["y"]]


def test_columns_with_one_mark_a_row_are_classes_if_the_task_says_so(cli, tmp_path):
    path = write(tmp_path / "d.csv", left=~IS_RIGHT, right=IS_RIGHT)
    options = ("--label-col", "left,right", "--task", "single", "--model", tmp_path / "m", *SVM)
    cli("train", path, *options)
    expected = SVC(C=10, gamma=1).fit(X, two_classes("left", "right")).predict(X)
    assert kernmill.load(tmp_path / "m").predict(X).tolist() == expected.tolist()
    cli("train", write(path, left=[1, 0, 1], right=[0, 1, 1]), *options, check=False).refused("d.csv:4", "one label")


@pytest.mark.parametrize(("value", "words"), [("2", "holds '2'"), ("", "is empty"), ("yes", "holds 'yes'")])
def test_other_values_in_a_label_column_are_bad_rows(cli, tmp_path, value, words):
    command = ("inspect", write(tmp_path / "d.csv", x=[1, 1, 0], y=[0, value, 1]), "--label-col", "x,y")
    cli(*command, check=False).refused("d.csv:3", f"'y' {words}", "--max-bad-rows")
    assert cli(*command, "--max-bad-rows", 1).report["label_counts"] == [1, 1]


def test_label_columns_that_the_file_declares():
    table = table_of({"a": [1.0, 2.0], "x,1": [1, 0], "y": [1, 1]}, label_columns=("x,1", "y"))
    data = read_table(table, "t", ReadOptions(), TRAINING)
    assert labels_by_row(data) == [["x,1", "y"], ["y"]] and data.schema.columns == ("a",)
    later = read_table(replace(table, label_columns=()), "t", ReadOptions(), Expectation(data.schema, data.target_type))
    assert labels_by_row(later) == [["x,1", "y"], ["y"]]


def test_a_partition_column_is_read_as_spelled():
    table = table_of({"a": [1.0, 2.0], "label": ["10", "9"]}, partition_columns=("label",))
    assert labels_by_row(read_table(table, "t", ReadOptions(), TRAINING)) == [[10], [9]]


@pytest.mark.parametrize("kind", ["csv", "parquet"])
@pytest.mark.parametrize(("joint", "stated"), [("|", "|"), (" ; ", ";"), ("  ", " "), ("::", "::"), ("\t", "tab")])
def test_other_separators(tmp_path, kind, joint, stated):
    assert read(write(tmp_path / f"d.{kind}", label=list(map(joint.join, SETS))), label_separator=stated) == SETS


def test_parquet_text_is_split_at_commas_only_for_label_sets(tmp_path):
    path = write(tmp_path / "d.parquet", label=["x,y", "y"])
    assert read(path, task="multilabel") == [["x", "y"], ["y"]] and read(path) == [["x,y"], ["y"]]


@pytest.mark.parametrize("mark", "|;#")
def test_an_unstated_separator_is_refused_and_a_stated_one_remembered(cli, tmp_path, mark):
    path = write(tmp_path / "d.csv", label=["x", f"x{mark}y", "y"])
    train = ("train", path, "--model", tmp_path / "m", *SML)
    refusal = cli(*train, "--task", "multilabel", "--max-bad-rows", 5, check=False)
    refusal.refused("d.csv:3", f"--label-separator '{mark}'", "--label-separator ','")
    cli(*train, check=False).refused("--label-separator", "--task single")
    assert not cli(*train, "--task", "single").report["warnings"]
    cli(*train, "--task", "single", "--label-separator", mark, check=False).refused("--task single")
    for separator, labels in ((",", {"x", "y", f"x{mark}y"}), (mark, {"x", "y"})):
        assert set(cli(*train, "--label-separator", separator).report["labels"]) == labels
        assert not cli("evaluate", path, "--model", tmp_path / "m").report["warnings"]


@pytest.mark.parametrize(
    ("cells", "is_doubtful"),
    [
        (["c#", "#sale", "java"], False),
        (["c#,java", "machine learning"], False),
        (["c#-4.0,java", "c#-4.0"], True),
        (["billing refund", "login"], True),
    ],
)
def test_marks_that_may_belong_to_a_label_are_no_error(cli, tmp_path, cells, is_doubtful):
    model = ("--model", tmp_path / "m")
    outcome = cli("train", write(tmp_path / "d.csv", label=cells), "--task", "multilabel", *model, *SML)
    assert set(outcome.report["labels"]) == set(",".join(cells).split(","))
    assert warned(outcome, "--label-separator") == is_doubtful
    assert not cli("evaluate", write(tmp_path / "t.csv", label=cells[1:]), *model).report["warnings"]


@pytest.mark.parametrize(
    ("kind", "cells"),
    [
        ("csv", ["[0, 1, 1]", "[1, 0, 0]", "[1]"]),
        ("csv", ["[0. 1. 1.]", "[0. 0. 0.]"]),
        ("csv", ["[False  True]", "[ True  True]"]),
        ("csv", ["0,1", "1,0", ""]),
        ("parquet", [[0, 1], [1, 0]]),
        ("parquet", [[0, 1], [1, 1]]),
    ],
)
def test_lists_with_a_mark_for_each_label_are_refused(cli, tmp_path, kind, cells):
    path = write(tmp_path / f"d.{kind}", label=cells)
    cli("inspect", path, "--max-bad-rows", 5, check=False).refused("a 0 or 1 for each label", "--label-col")


def test_sets_of_the_labels_zero_and_one_are_no_such_lists(cli, tmp_path):
    path = write(tmp_path / "d.csv", label=["[0, 1]", "[1, 0]", "[1]", "[]"])
    assert read(path) == [[0, 1], [1, 0], [1], []]
    cli("train", path, "--model", tmp_path / "m", *SML)
    cli("evaluate", write(path, label=["[0, 1]"]), "--model", tmp_path / "m")


@pytest.mark.parametrize(
    ("kind", "cells", "flags"),
    [
        *(("csv", ["x", gap, "y"], ()) for gap in ("?", "NULL", "\\N", "#N/A")),
        ("csv", ["x", "x|?", "y"], ("--label-separator", "|")),
        ("csv", ["0", "-1.0", "1"], ("--na-values", "-1")),
        ("parquet", ["x", "unknown", "y"], ("--na-values", "none,unknown")),
    ],
)
def test_missing_labels_are_bad_rows(cli, tmp_path, kind, cells, flags):
    command = ("inspect", write(tmp_path / f"d.{kind}", label=cells), *flags)
    cli(*command, check=False).refused("d.csv:3" if kind == "csv" else "row 2", "missing label")
    report = cli(*command, "--max-bad-rows", 1).report
    assert list(map(str, report["labels"])) == cells[::2] and report["label_counts"] == [1, 1]


def test_na_is_a_label_until_the_user_says_otherwise(cli, tmp_path):
    path, model = write(tmp_path / "d.csv", label=["EU", "NA", "SA"]), ("--model", tmp_path / "m")
    kept = cli("train", path, *model, *SVM)
    assert kept.report["labels"] == ["EU", "NA", "SA"] and warned(kept, "d.csv:3", "--na-values 'NA'")
    assert cli("train", path, *model, *SVM, "--na-values", "NA", "--max-bad-rows", 1).report["labels"] == ["EU", "SA"]
    cli("evaluate", path, *model, check=False).refused("d.csv:3", "missing label")


def test_a_question_mark_that_the_model_has_stays_a_label(cli, tmp_path):
    labels, model = two_classes("!", "?"), ("--model", tmp_path / "m")
    assert warned(cli("train", write(tmp_path / "d.parquet", label=labels), *model, *SML), "--na-values '?'")
    for command in ("evaluate", "update"):
        assert not cli(command, write(tmp_path / "d.csv", label=labels), *model).report["warnings"]


@pytest.mark.parametrize(
    ("one", "other", "shown"),
    [
        ("Stay", "stay", "'stay' as 'Stay'"),
        ("stay", "stay.", "'stay.' as 'stay'"),
        ("New  York", "New York", "'New York' as 'New  York'"),
        ("cafe\u0301", "caf\xe9", r"'caf\xe9' as 'cafe\u0301'"),
        ("0420", "420", "'0420' and '420'"),
    ],
)
def test_nearly_equal_labels_are_one_class_unless_they_are_codes(cli, tmp_path, one, other, shown):
    outcome = cli("inspect", write(tmp_path / "d.csv", label=[one, other, one]))
    counts = dict(zip(outcome.report["labels"], outcome.report["label_counts"], strict=True))
    assert counts == ({one: 2, other: 1} if one.isdigit() else {one: 3})
    assert len(told(outcome)) == 1 and warned(outcome, shown)


@pytest.mark.parametrize("flags", [(), ("--positive-label", ">50K")])
def test_a_test_label_counts_as_the_one_it_nearly_matches(cli, tmp_path, flags):
    y, model = two_classes("<=50K", ">50K"), ("--model", tmp_path / "m")
    truth = y[:30] + y[:10]
    test = write(tmp_path / "test.csv", label=[label.lower() + "." for label in truth])
    expected = accuracy_score(truth, SVC(C=10, gamma=1).fit(X, y).predict(X))
    trained = cli("train", write(tmp_path / "d.csv", label=y), "--test", test, *model, *SVM, *flags)
    for outcome in (trained, cli("evaluate", test, *model)):
        assert 1 > outcome.report["metrics"]["accuracy"] == pytest.approx(expected)
        assert warned(outcome, "'>50k.' as '>50K'")


def test_a_label_that_nearly_matches_two_counts_as_neither():
    vocabulary = Vocabulary.of(["A", "a", "b"])
    assert vocabulary.places(["A", "a", "a.", "B"]).tolist() == [0, 1, -1, 2]
    assert [vocabulary.against_the_rest("A").read(name) for name in ("A", "a", "A.")] == [1, -1, -1]


def test_validation_data_and_updates_take_the_models_spelling(cli, tmp_path):
    data, model = write(tmp_path / "d.csv", label=two_classes("no", "yes")), ("--model", tmp_path / "m")
    later = write(tmp_path / "later.csv", label=two_classes("No", "YES"))
    tuned = cli("train", data, "--validation-data", later, *model, "--method", "sml", "--gamma", "1,4")
    updated = cli("update", later, *model)
    for outcome in (tuned, updated):
        assert outcome.report["labels"] == ["no", "yes"] and warned(outcome, "'No' as 'no', 'YES' as 'yes'")


def test_the_pipeline_measures_the_live_model_in_its_own_spelling(cli, tmp_path):
    data, config = tmp_path / "d.csv", tmp_path / "pipeline.toml"
    config.write_text(f"data = '{data}'\nmodel = '{tmp_path / 'm'}'\nC = 10\ngamma = 1\n")
    write(data, label=two_classes("no", "yes"))
    first = cli("pipeline", "--config", config, "--run-id", "first").report
    write(data, label=two_classes("No", "Yes"))
    assert cli("pipeline", "--config", config, "--run-id", "second").report["live_metrics"] == first["metrics"]


def test_codes_are_predicted_as_spelled(cli, tmp_path):
    y = np.where(IS_RIGHT, "0420", np.where(X[:, 1] > 0, "420", "0071"))
    path = write(tmp_path / "d.csv", label=y)
    cli("train", path, "--model", tmp_path / "m", *SVM)
    predicted = cli("predict", path, "--model", tmp_path / "m").out.split()
    assert predicted == SVC(C=10, gamma=1).fit(X, y).predict(X).tolist() and len(set(predicted)) == 3


def test_a_model_of_numbers_reads_codes_as_numbers(cli, tmp_path):
    model = ("--model", tmp_path / "m")
    numbers = write(tmp_path / "numbers.csv", label=two_classes(1, 2))
    codes = write(tmp_path / "codes.csv", label=two_classes("01", "02"))
    trained = cli("train", numbers, "--test", numbers, *model, *SML)
    assert cli("evaluate", codes, *model).report["metrics"] == trained.report["metrics"]
    assert cli("update", codes, *model).report["labels"] == [1, 2]


def test_distinct_codes_export_as_numbers(cli, tmp_path):
    cli("train", write(tmp_path / "d.csv", label=two_classes("01", "02")), "--model", tmp_path / "m", *SVM)
    cli("export", "--model", tmp_path / "m", "--to", "libsvm", "--output", tmp_path / "m.txt")
    assert "label 1 2\n" in (tmp_path / "m.txt").read_text()
