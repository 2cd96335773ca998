import gzip

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from sklearn.svm import SVC

import kernmill
from kernmill.data.synthetic import sphere
from support import label_sets, read_jsonl

FIT = ("--C", 1, "--gamma", 1)
CLEAN = "a,b,label\n0.5,2,yes\n-1,0,no\n3,1e-1,yes\n"


@pytest.fixture(params=["local", "spark", "hadoop"])
def place(request):
    """How to name a file, and the flags of the engine."""
    if request.param == "local":
        return str, ()
    return request.getfixturevalue("remote") if request.param == "hadoop" else str, request.getfixturevalue("on_spark")


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_columns_are_matched_by_name_and_ids_come_along(cli, place, tmp_path, kind):
    (X, y), (name, flags) = sphere(120, 3), place
    table = pd.DataFrame(X, columns=["a", "b c", "d.e"]).assign(
        key=[f'{row:03}"é' for row in range(120)], y=y, w=np.arange(120) % 3 + 1
    )
    getattr(table, f"to_{kind}")(tmp_path / f"train.{kind}", index=False)
    getattr(table[["d.e", "key", "w", "a", "b c"]], f"to_{kind}")(tmp_path / f"new.{kind}", index=False)
    common = ("--model", tmp_path / "m", "--id-col", "key", *flags)
    cli("train", name(tmp_path / f"train.{kind}"), "--label-col", "y", "--weight-col", "w", *FIT, *common)
    cli("predict", name(tmp_path / f"new.{kind}"), "--output", tmp_path / "out.jsonl", *common)
    rows, svc = pd.DataFrame(read_jsonl(tmp_path / "out.jsonl")), SVC(gamma=1).fit(X, y, sample_weight=table.w)
    assert rows.key.tolist() == table.key.tolist() and rows.prediction.tolist() == svc.predict(X).tolist()
    np.testing.assert_allclose(rows.score, svc.decision_function(X), atol=3e-3)
    getattr(table.drop(columns="a"), f"to_{kind}")(tmp_path / f"new.{kind}", index=False)
    cli("evaluate", name(tmp_path / f"new.{kind}"), *common, check=False).refused("no column 'a'")


def test_a_catalog_table_and_its_parquet_files_with_vectors_and_label_sets(cli, spark, on_spark, tmp_path):
    from pyspark.ml.linalg import Vectors

    X, sets = label_sets(60)
    rows = [(Vectors.sparse(6, range(6), x), [f"t{label}" for label in own]) for x, own in zip(X, sets, strict=True)]
    spark.createDataFrame(rows, ["features", "label"]).write.saveAsTable("tagged", path=str(tmp_path / "files"))
    options = ("--method", "sml", "--gamma", 4)
    assert cli("train", "tagged", "--format", "table", "--model", tmp_path / "a", *options, *on_spark).report[
        "labels"
    ] == ["t0", "t1", "t2", "t3"]
    cli("train", tmp_path / "files", "--model", tmp_path / "b", *options)
    np.testing.assert_allclose(*(kernmill.load(tmp_path / name).decision_function(X) for name in "ab"), rtol=1e-4)
    cli(
        "predict",
        "tagged",
        "--format",
        "table",
        "--model",
        tmp_path / "b",
        "--output",
        tmp_path / "p.parquet",
        *on_spark,
    )
    assert pq.read_table(tmp_path / "p.parquet")["row"].to_pylist() == list(range(60))
    cli("inspect", "absent", "--format", "table", *on_spark, check=False).refused("absent")


@pytest.mark.parametrize(
    ("content", "flags"),
    [
        (b"\xef\xbb\xbf" + CLEAN.replace("\n", "\r\n").encode(), ()),
        (CLEAN.replace("\n", "\r").rstrip().encode(), ()),
        (b'\n"a", b ,label\n"0.5", +2 , yes\n\n,,\n  \n-1.0,0,"no"\na,b,label\n3,.1,yes', ()),
        (CLEAN.replace("\n", ",\n").encode(), ()),
        (CLEAN.replace(",", ";").encode(), ("--delimiter", ";")),
        (b"Sales, by day\n" + CLEAN.replace(",", ";").encode(), ()),
        (b"yes\t0.5\t2\nno\t-1\t0\nyes\t3\t0.1\n", ("--delimiter", "tab", "--no-header")),
    ],
)
def test_ordinary_csv_files_read_as_the_clean_one(cli, tmp_path, content, flags):
    (tmp_path / "d.csv.gz").write_bytes(gzip.compress(content))
    report = cli("inspect", tmp_path / "d.csv.gz", *flags).report
    assert [report[key] for key in ("rows", "features", "labels", "label_counts")] == [3, 2, ["no", "yes"], [1, 2]]
    assert report["value_sum"] == pytest.approx(4.6)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (CLEAN + '\n1,1,"two\nlines"\n1,1e99,no\n', ["d.csv:8", "'b'"]),
        (CLEAN + '"0,5",1,no\n', ["d.csv:5", "'0,5'"]),
        (CLEAN + '1,1,"no\n2,2,yes\n', ["d.csv:5", "quote"]),
        (CLEAN + "0,5,1,no\n", ["d.csv:5", "4 fields"]),
        (CLEAN + "inf,1,no\n", ["d.csv:5", "finite"]),
        (CLEAN + "1,1,\n", ["d.csv:5", "label column"]),
        (CLEAN + '1,1,"x,y"\n', ["d.csv:5", "--task"]),
        (CLEAN.replace("label", "kind"), ["no column 'label'", "--label-col"]),
        (CLEAN.replace("a,b", "a,a"), ["twice"]),
        ("a,label,\n1,x,\n2,y,3\n", ["d.csv:3", "no name"]),
        ("a,,b,label\n1,2,3,x\n", ["no name"]),
        (CLEAN.encode("utf-16"), ["UTF-16"]),
        (CLEAN.replace("no", "né").encode("cp1252"), ["d.csv:3", "UTF-8", "--encoding"]),
        ("a,b,label\n", ["empty"]),
    ],
)
def test_wrong_csv_files_are_refused(cli, tmp_path, content, words):
    (tmp_path / "d.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    cli("train", tmp_path / "d.csv", "--model", tmp_path / "m", *FIT, check=False).refused(*words)


def test_skipped_csv_rows_keep_their_place(cli, place, tmp_path):
    name, flags = place
    (tmp_path / "train.csv").write_text(CLEAN)
    (tmp_path / "new.csv").write_text("b,a\n2,0.5\n1,2,3\n0,x\n0,-1\n7\n")
    cli("train", tmp_path / "train.csv", "--model", tmp_path / "m", *FIT)
    outcome = cli("predict", name(tmp_path / "new.csv"), "--model", tmp_path / "m", "--max-bad-rows", 3, *flags)
    assert outcome.out.splitlines() == ["yes", "", "", "no", ""] and outcome.report["bad_rows"] == 3


@pytest.mark.parametrize(
    "cells",
    [('"0, 2"', "", "1"), ("[ 0  2]", "[]", "[1]"), ('"{0, 2}"', "set()", "{1}"), ("['a b' 'c']", "[]", "['d']")],
)
def test_label_sets_in_csv(cli, tmp_path, cells):
    (tmp_path / "d.csv").write_text("a,label\n" + "".join(f"1,{cell}\n" for cell in cells))
    assert cli("inspect", tmp_path / "d.csv").report["labels"] in ([0, 1, 2], ["a b", "c", "d"])


def test_a_table_that_does_not_fit_the_model_is_never_scored_silently(cli, tmp_path):
    X, y = sphere(60, 2)
    table = pd.DataFrame(X, columns=["a", "b"]).assign(label=y > 0)
    table.to_parquet(tmp_path / "d.parquet")
    trained = cli("train", tmp_path / "d.parquet", "--model", tmp_path / "m", "--test", tmp_path / "d.parquet", *FIT)
    table.to_csv(tmp_path / "d.csv", index=False)
    assert cli("evaluate", tmp_path / "d.csv", "--model", tmp_path / "m").report["metrics"] == trained.report["metrics"]
    cli("predict", tmp_path / "d.csv", "--model", tmp_path / "m", "--features-col", "b", check=False).refused(
        "d.csv:2", "is no vector"
    )
    (tmp_path / "gap.csv").write_text("a,b\n1,2\n,\n3,4\n")
    assert "gap.csv:3" in cli("predict", tmp_path / "gap.csv", "--model", tmp_path / "m").report["assumptions"][0]
