"""Files as users bring them: in-process, on Spark, and through a Hadoop file system."""

import bz2
import gzip
import lzma
import math

import numpy as np
import pytest

import kernmill
from kernmill.core.errors import InputError
from kernmill.data.labels import Vocabulary
from kernmill.io.engine import Engine
from kernmill.io.readers.formats import read_dataset
from kernmill.io.readers.options import ReadOptions
from support import dense_rows, read_jsonl

CLEAN = b"2 1:1.5 4:-2\n5 2:0.25\n"
ROWS = [[1.5, 0, 0, -2], [0, 0.25, 0, 0]]
FORMS = {
    "windows.svm": b"\xef\xbb\xbf2\t1:1.5 \t4:-2  \r\n \r\n5 2:0.25\r\n",
    "old mac [1].svm": b"2 1:1.5 4:-2\r\r5 2:0.25",
    "remarks.svm": b"#caf\xe9 1:2\n  2 1:1.5 4:-2#9:9\n\n5 2:0.25 # x\n",
    "numbers.svm": b"+2.00 01:15e-1 4:-2.\n0.5E+1 2:+.25 3:-0\n",
    "shuffled.svm": b"2 qid:31 4:-2 1:1.5\n5 qid:a 2:0.25\n",
    "x.svm.gz": gzip.compress(CLEAN[:7]) + gzip.compress(CLEAN[7:]),
    "x.svm.bz2": bz2.compress(CLEAN),
    "x.svm.xz": lzma.compress(CLEAN),
}
FIT = ("--C", 1, "--gamma", 0.5)


@pytest.fixture(params=["local", "spark", "hadoop"])
def read(request):
    """Reads a path, and gives the data set with its rows and label sets."""
    engine, name = Engine(), str
    if request.param != "local":
        from kernmill.spark._engine import SparkEngine

        engine = SparkEngine(request.getfixturevalue("spark"))
        name = request.getfixturevalue("remote") if request.param == "hadoop" else str

    def run(path, **options):
        data = read_dataset(engine, name(path), ReadOptions(**options))
        blocks = data.blocks.collect()
        vocabulary = Vocabulary.of({label for block in blocks for label in block.labels.names})
        marks = np.vstack([vocabulary.indicator(block.labels)[0].toarray() for block in blocks])
        assert np.concatenate([block.rows for block in blocks]).tolist() == list(range(data.rows))
        return data, dense_rows(data).tolist(), [vocabulary.array()[row > 0].tolist() for row in marks]

    run.engine = request.param
    return run


def written(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content)
    return path


def test_ordinary_forms_read_as_the_clean_file(read, tmp_path):
    for name, content in FORMS.items():
        written(tmp_path / "each" / name, content)
    assert read(tmp_path / "each")[1:] == (ROWS * len(FORMS), [[2], [5]] * len(FORMS))
    assert read(tmp_path / "each/old mac [1].svm")[1] == ROWS
    assert read(tmp_path / "each/x.svm.*")[1] == ROWS * 3
    joined = b"\n".join(content for name, content in FORMS.items() if name.endswith(".svm")) + FORMS["windows.svm"]
    assert read(written(tmp_path / "joined", joined), partitions=5)[1] == ROWS * 6


def test_a_folder_written_by_spark(read, tmp_path):
    parts = {
        "part-2": b"3 1:3\n" * 50,
        "part-1": b"",
        "part-0": b"1 1:1",
        "_SUCCESS": b"",
        "_extra": b"9 1:9",
        ".x": b"?",
    }
    for name, content in parts.items():
        written(tmp_path / "out" / name, content)
    assert read(tmp_path / "out")[1] == [[1]] + [[3]] * 50
    if read.engine == "hadoop":
        with pytest.raises(InputError, match="Rename"):
            read(tmp_path / "out/_extra")
    else:
        assert read(tmp_path / "out/_extra")[1] == [[9]]


def test_one_index_zero_makes_every_part_zero_based(read, tmp_path):
    data, rows, _ = read(written(tmp_path / "d", b"1 1:4\n" * 30 + b"0 0:5 2:6\n"), partitions=3)
    assert (data.schema.index_base, rows) == (0, [[0, 4, 0]] * 30 + [[5, 0, 6]])


def test_label_sets_weights_and_the_extreme_classification_header(read, tmp_path):
    data, rows, sets = read(written(tmp_path / "a", b"3,1 2:1\n 1:7 2:8\n4 , 1, 1:2\n3\n"))
    assert (data.target_type.task, rows, sets) == (
        "multilabel",
        [[0, 1], [7, 8], [2, 0], [0, 0]],
        [[1, 3], [], [1, 4], [3]],
    )
    data, rows, sets = read(written(tmp_path / "b", b"2 4 6\n5 1:1\n0 2:3\n"))
    assert (data.target_type.task, data.declared_labels, rows) == ("multilabel", 6, [[0, 1, 0, 0], [0, 0, 3, 0]])
    data, rows, sets = read(written(tmp_path / "c", "thé:0.5 1:2\nspam 1:3\n".encode()), label_weights=True)
    assert (rows, sets) == ([[2], [3]], [["thé"], ["spam"]])
    assert np.concatenate([block.weights for block in data.blocks.collect()]).tolist() == [0.5, 1]


def test_a_bad_line_deep_in_many_partitions_has_its_true_number(read, tmp_path, request):
    lines = [b"1 1:1 2:2\r\n", b"\n", b"# note\n", b"-1 3:1\n"] * 2000
    lines[6543] = lines[7999] = b"-1 3:1e-24:7\n"
    written(tmp_path / "in/a.svm", CLEAN)
    written(tmp_path / "in/b.svm", b"".join(lines))
    if read.engine != "local":
        spark = request.getfixturevalue("spark")
        spark.conf.set("spark.sql.files.maxPartitionBytes", 9000)
        request.addfinalizer(lambda: spark.conf.unset("spark.sql.files.maxPartitionBytes"))
        spark.sparkContext.setJobGroup(tmp_path.name, "")
        request.addfinalizer(lambda: spark.sparkContext.setLocalProperty("spark.jobGroup.id", None))
    with pytest.raises(InputError, match=r"b\.svm:6544: '3:1e-24:7' .* missing space"):
        read(tmp_path / "in", partitions=9)
    if read.engine != "local":
        tracker = spark.sparkContext.statusTracker()
        stages = [
            stage for job in tracker.getJobIdsForGroup(tmp_path.name) for stage in tracker.getJobInfo(job).stageIds
        ]
        assert stages and sum(tracker.getStageInfo(stage).numFailedTasks for stage in stages) == 0


@pytest.mark.parametrize("compress", [gzip, bz2, lzma])
def test_a_truncated_archive(read, tmp_path, compress):
    whole = compress.compress(b"".join(b"%d 1:%d\n" % (row % 2, row) for row in range(20_000)))
    name = {gzip: "d.gz", bz2: "d.bz2", lzma: "d.xz"}[compress]
    with pytest.raises(InputError, match="truncated"):
        read(written(tmp_path / name, whole[: len(whole) // 2]))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (CLEAN + b"2 1:", ["d:3", "cut off"]),
        (CLEAN + b"2 1:1 7", ["d:3", "'7' is not an index:value"]),
        (CLEAN + b"2 3:0 1:1 3:2", ["d:3", "'3:", "repeated"]),
        (CLEAN + b"2 1:-inf", ["d:3", "not finite"]),
        (CLEAN + b"2 1:1e99", ["d:3", "3.4e38"]),
        (CLEAN + b"2 1:2,75", ["d:3", "decimal comma"]),
        (CLEAN + b"2 2147483648:1", ["d:3", "limit"]),
        (CLEAN + b"2 -1:1", ["d:3", "index"]),
        (CLEAN + b"2\xc2\xa01:1", ["d:3", "index"]),
        (CLEAN + b"NaN 1:1", ["d:3", "real-valued"]),
        (CLEAN + b"caf\xe9 1:1", ["d:3", "UTF-8"]),
        (CLEAN + b"2:0.5 3:1", ["d:3", "--label-weights"]),
        (b"1:0.5 1:1\n", ["d:1", "--label-weights"]),
        (b"9 4 6\n" + CLEAN, ["d:1", "9 rows"]),
        (b"2 4 1000001\n" + CLEAN, ["d:1", "1,000,000"]),
        (b"1\t0.5\t2\t7\n", ["d:1", "--format csv"]),
        (b"1,0,3\n0,1,2\n", ["--format csv"]),
        (CLEAN.decode().encode("utf-16"), ["UTF-16"]),
        (CLEAN.decode().encode("utf-16-be"), ["UTF-16"]),
        (gzip.compress(CLEAN, mtime=0), [".gz"]),
        (b"", ["empty"]),
        (b"# nothing\n\n", ["empty"]),
        (b"1 1:1\n+1 1:2\n", ["one class"]),
        (None, ["no such file"]),
    ],
)
def test_wrong_files_get_one_message(cli, engine_flags, tmp_path, content, words):
    path = tmp_path / "d" if content is None else written(tmp_path / "d", content)
    cli("train", path, "--model", tmp_path / "m", *engine_flags, check=False).refused(*words)
    assert not (tmp_path / "m").exists()


def test_the_model_fixes_the_index_base_and_unseen_features_count(cli, engine_flags, tmp_path):
    def scores(model, content):
        options = ("--model", tmp_path / model, "--output", tmp_path / "p.jsonl", *engine_flags)
        outcome = cli("predict", written(tmp_path / "t", content), *options, check=False)
        return outcome, outcome.status or [row["score"] for row in read_jsonl(tmp_path / "p.jsonl")]

    cli("train", written(tmp_path / "zero.svm", b"1 0:1 2:1\n0 1:1\n"), "--model", tmp_path / "zero", *FIT)
    assert scores("zero", b"1:2 2:1\n")[1] == pytest.approx(
        kernmill.load(tmp_path / "zero").decision_function([[0, 2, 1]])
    )
    cli("train", written(tmp_path / "one.svm", CLEAN), "--model", tmp_path / "one", *FIT)
    scores("one", b"2 1:1\n2 0:1\n")[0].refused("t:2", "index 0", "one-based")
    outcome, (narrow, wide) = scores("one", b"2 2:0.25\n2 2:0.25 70:2\n")
    assert "1 row has features beyond" in outcome.report["warnings"][0]
    assert wide == pytest.approx(narrow * math.exp(-0.5 * 2**2), abs=1e-5)  # two rows, so the bias is 0


def test_skipped_rows_are_counted_and_keep_their_place(cli, engine_flags, tmp_path):
    data = written(tmp_path / "d", b"2 1:x\n" + CLEAN + b"\n5 1:1 1:2\n0.5 2:0.25\n" + CLEAN)
    options = ("--model", tmp_path / "m", "--partitions", 2, *engine_flags)
    cli("train", data, *options, *FIT, "--max-bad-rows", 2, check=False).refused("d:1", "--max-bad-rows 2")
    report = cli("train", data, *options, *FIT, "--max-bad-rows", 3).report
    assert (report["rows"], report["bad_rows"], report["labels"]) == (4, 3, [2, 5])
    assert all(place in report["warnings"][0] for place in ("d:1", "d:5", "d:6"))
    cli("predict", data, *options, "--max-bad-rows", 2, "--output", tmp_path / "p.jsonl")
    assert [row["prediction"] for row in read_jsonl(tmp_path / "p.jsonl")] == [None, 2, 5, None, 5, 2, 5]


@pytest.mark.parametrize("method", ["svm", "sml"])
def test_models_and_predictions_on_a_hadoop_file_system(cli, on_spark, remote, tmp_path, method):
    data = written(tmp_path / "d", CLEAN)
    for _ in range(2):  # the second replaces the first
        cli("train", data, "--model", remote(tmp_path / "m"), "--method", method, "--gamma", 1, *on_spark)
        cli("predict", data, "--model", remote(tmp_path / "m"), "--output", remote(tmp_path / "p.parquet"), *on_spark)
    assert len(list(tmp_path.glob("m/data-*"))) == 1 and len(list(tmp_path.glob("p.parquet/part-*"))) == 2
    assert kernmill.load(f"file://{tmp_path}/m").predict(ROWS).tolist() == [2, 5]
    cli("inspect", "nosuchscheme://x/y", *on_spark, check=False).refused("nosuchscheme")


def test_a_model_trained_on_label_weights_does_not_guess_at_a_leading_pair(cli, tmp_path):
    data, model = written(tmp_path / "d", b"1:0.5 2:1\n3:2 2:-1\n"), ("--model", tmp_path / "m")
    cli("train", data, *model, "--label-weights", "--C", 10, "--gamma", 1)
    cli("predict", data, *model, check=False).refused("d:1", "--no-label-weights")
    assert cli("predict", data, *model, "--label-weights").out.split() == ["1", "3"]
    bare = written(tmp_path / "bare", b"2:-1\n2:1\n")
    assert cli("predict", bare, *model, "--no-label-weights").out.split() == ["3", "1"]


def test_a_fraction_is_no_class(cli, engine_flags, tmp_path):
    (tmp_path / "d").write_bytes(CLEAN + b"2.5 1:1")
    cli("inspect", tmp_path / "d", "--task", "single", *engine_flags, check=False).refused("d:3", "real-valued")
