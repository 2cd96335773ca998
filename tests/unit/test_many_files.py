"""Folders of small files, which are read in runs; and scoring from a spool."""

import gzip
import tracemalloc

import numpy as np
import pandas as pd
import pytest

import kernmill
from kernmill.core.partitions import LocalPartitions
from kernmill.data.blocks import BLOCK_BYTES, Block
from kernmill.data.labels import Labels, Vocabulary
from kernmill.data.summary import Summary, training_rows
from kernmill.data.synthetic import sphere
from kernmill.io.engine import Engine
from kernmill.io.readers.formats import read_dataset
from kernmill.io.readers.options import ReadOptions
from kernmill.learner.sampling import TrainingSet
from kernmill.sklearn import KernelSVC
from support import dense_rows, write_libsvm

X, Y = sphere(300, 3)
GIVEN = ("--C", 1, "--gamma", 1)


def write_folder(folder, form, folder_of=lambda number: "."):
    """100 files of three rows."""
    paths = []
    for number, rows in enumerate(np.arange(300).reshape(100, 3)):
        paths.append(path := folder / folder_of(number) / f"{number:03}.{form}")
        path.parent.mkdir(parents=True, exist_ok=True)
        frame = pd.DataFrame(X[rows], columns=list("abc")).assign(label=Y[rows])
        if form == "svm":
            write_libsvm(path, X[rows], Y[rows])
        else:
            (frame.to_csv if form == "csv" else frame.to_parquet)(path, index=False)
    return paths


@pytest.mark.parametrize("form", ["svm", "csv", "parquet"])
def test_they_give_their_rows_in_order_in_a_few_blocks(tmp_path, form):
    paths = write_folder(tmp_path, form)
    if form != "parquet":
        paths[7].write_bytes(b"\xef\xbb\xbf" + paths[7].read_bytes())
        paths[20].write_bytes(paths[20].read_bytes().rstrip())
        paths[30].write_bytes(paths[30].read_bytes().replace(b"\n", b"\r"))
    data = read_dataset(Engine(), str(tmp_path), ReadOptions())
    np.testing.assert_allclose(dense_rows(data), X, rtol=1e-5)
    assert len(data.blocks.collect()) < 8


@pytest.mark.parametrize("form, place", [("svm", "058.svm:3"), ("csv", "058.csv:4"), ("parquet", "058.parquet row 3")])
def test_a_bad_row_is_named_by_its_own_file_and_line(cli, tmp_path, form, place):
    paths = write_folder(tmp_path / "data", form)
    if form == "parquet":
        pd.read_parquet(paths[58]).assign(a=[0, 1, np.inf]).to_parquet(paths[58])
    else:
        paths[3].write_bytes(paths[3].read_bytes().replace(b"\n", b"\r\n\r\n"))
        *good, _ = paths[58].read_text().splitlines()
        paths[58].write_text("\n".join([*good, "1 1:x" if form == "svm" else "inf,1,1,1"]))
    cli("train", tmp_path / "data", "--model", tmp_path / "m", *GIVEN, check=False).refused(place)


def test_each_csv_file_keeps_its_own_layout_and_its_own_quotes(cli, tmp_path):
    paths = write_folder(tmp_path / "data", "csv")
    pd.read_csv(paths[10])[["label", "c", "b", "a"]].to_csv(paths[10], index=False, sep=";")
    header, *lines = paths[20].read_text().splitlines()
    paths[20].write_text("\n".join([header, *(line + "," for line in lines)]))
    np.testing.assert_allclose(dense_rows(read_dataset(Engine(), str(tmp_path / "data"), ReadOptions())), X)
    for path in paths[40:42]:
        path.write_text(path.read_text() + '"1,2,3,1\n')
    cli("train", tmp_path / "data", "--model", tmp_path / "m", *GIVEN, check=False).refused("040.csv:5", "quote")


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_each_row_gets_its_own_folders_value(tmp_path, form):
    write_folder(tmp_path, form, lambda number: f"day={number // 10}")
    data = read_dataset(Engine(), str(tmp_path), ReadOptions(features_col=("a", "day")))
    assert dense_rows(data)[:, 1].tolist() == (np.arange(300) // 30).tolist()


@pytest.mark.long
def test_predicting_ten_times_the_rows_takes_no_more_memory(cli, tmp_path):
    train, model, peaks = write_libsvm(tmp_path / "train.svm", X, Y), tmp_path / "m", []
    cli("train", train, "--model", model, *GIVEN)
    for copies in (1, 500, 5000):  # the first compiles
        (tmp_path / "rows.gz").write_bytes(gzip.compress(train.read_bytes() * copies, 1))
        tracemalloc.start()
        cli("predict", tmp_path / "rows.gz", "--model", model, "--output", tmp_path / "p.parquet", "--threads", 1)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.3 * peaks[1]
    scores = pd.read_parquet(tmp_path / "p.parquet")["score"]
    np.testing.assert_allclose(scores, np.tile(kernmill.load(model).decision_function(X), 5000), atol=1e-4)


def test_parquet_files_keep_their_own_categories_and_column_order(tmp_path):
    for number in range(200):  # together they have more categories than one file's index type can number
        frame = pd.DataFrame({"a": [number], "label": pd.Categorical([f"c{number:03}"])})
        frame[["label", "a"] if number == 150 else ["a", "label"]].to_parquet(tmp_path / f"{number:03}.parquet")
    data = read_dataset(Engine(), str(tmp_path), ReadOptions())
    blocks = data.blocks.collect()
    assert dense_rows(data)[:, 0].tolist() == list(range(200)) and len(blocks) < 12
    assert [own.labels.names[code] for own in blocks for code in own.labels.codes] == [f"c{n:03}" for n in range(200)]


def test_a_damaged_parquet_file_among_small_ones_is_named(cli, tmp_path):
    paths = write_folder(tmp_path / "data", "parquet")
    paths[58].write_bytes(paths[58].read_bytes()[:-20])
    cli("train", tmp_path / "data", "--model", tmp_path / "m", *GIVEN, check=False).refused(
        "058.parquet", "not a whole"
    )


def test_the_summary_of_very_many_classes_keeps_none_for_each_block():
    rows, labels = sphere(6000, 3)[0], np.arange(6000) % 3000
    labels[rows[:, 0] > 0.5] = 0
    block = Block(np.arange(6000), rows, Labels(tuple(range(3000)), labels))
    assert Summary.of(block).blocks[0].classes == {}
    options = {"method": "kmdr", "C": 1, "gamma": 1}
    among_many = KernelSVC(positive_label=0, **options).fit(rows, labels)
    of_two = KernelSVC(**options).fit(rows, labels == 0)
    np.testing.assert_allclose(among_many.decision_function(rows), of_two.decision_function(rows), atol=1e-4)


def test_every_row_of_over_a_thousand_classes_is_counted():
    names, classes = tuple(range(1001)), np.arange(5000) % 1001
    whole = Block(np.arange(5000), np.ones((5000, 1)), Labels(names, classes))
    data = TrainingSet.counted(*training_rows(LocalPartitions(list(whole.pieces(4500)))), Vocabulary(names))
    assert data.counts.tolist() == np.bincount(classes).tolist()


def test_small_files_of_long_categories_are_joined_by_their_unpacked_size(tmp_path):
    frame = pd.DataFrame({"a": 1.0, "label": pd.Categorical(["x" * 200, "y" * 200] * 2000)})  # 0.8 MB unpacked
    for number in range(70):
        frame.to_parquet(tmp_path / f"{number:03}.parquet")
    blocks = read_dataset(Engine(), str(tmp_path), ReadOptions()).blocks.collect()
    assert sum(map(len, blocks)) == 280_000 and 200 * max(map(len, blocks)) <= 2 * BLOCK_BYTES
