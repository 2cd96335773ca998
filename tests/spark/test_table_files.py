"""Folders of tables, and text that is cut between tasks: the same rows and lines on every engine and file system."""

import json
import lzma
import shutil
import sys
from datetime import datetime

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from kernmill.core.errors import InputError
from kernmill.io.engine import Engine
from kernmill.io.readers.tables.table import MAX_FIELD_BYTES
from table_support import read, with_sizes, written


def reader_at(request, **sizes):
    if request.param == "local":
        return read
    from kernmill.spark._engine import SparkEngine

    engine = with_sizes(SparkEngine(request.getfixturevalue("spark")), **sizes)
    name = request.getfixturevalue("remote") if request.param == "hadoop" else str
    return lambda path, *columns, **options: read(name(path), *columns, engine=engine, **options)


@pytest.fixture(params=["local", "hadoop"])
def read_at(request):
    """Spark reads a local path with the same code as the local engine."""
    return reader_at(request, min_table_split=Engine.min_table_split)


@pytest.fixture(params=["spark", "hadoop"])
def read_in_splits(request, spark):
    spark.conf.set("spark.sql.files.maxPartitionBytes", 60)
    yield reader_at(request, max_carried_bytes=200)
    spark.conf.unset("spark.sql.files.maxPartitionBytes")


@pytest.fixture
def deltalake():
    return pytest.importorskip("deltalake", reason="needs the delta extra")


def parquet(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)
    return path


def test_quoted_line_breaks_and_a_long_title_across_splits(read_in_splits, tmp_path):
    note = "é;\n" * 30
    content = f'{"Title " * 12}\n"open\na;label\n1;x\n2;"{note}"\n\n3;4;5\n6;"y"\n'.replace("\n", "\r\n")
    path = written(tmp_path / "a b.csv", content.encode("cp1252"))
    result = read_in_splits(path, encoding="cp1252", skip_rows=2, partitions=4)
    assert result.rows == [["1", "x"], ["2", note], None, ["6", "y"]] and result.lines == [4, 5, 37, 38]
    assert result.parts > 2


def test_an_unclosed_quote_across_splits(read_in_splits, tmp_path):
    path = written(tmp_path / "d.csv", "a,label\n" + "1,x\n" * 20 + '2,"y\n' + "3,z\n" * 20)
    with pytest.raises(InputError, match=r"d\.csv:22: the quote"):
        read_in_splits(path, partitions=3)


@pytest.mark.parametrize("read_in_splits", ["hadoop"], indirect=True)
def test_the_driver_carries_fields_between_hadoops_splits_within_a_budget(read_in_splits, tmp_path):
    with pytest.raises(InputError, match="Save the table as Parquet"):
        read_in_splits(written(tmp_path / "d.csv", 'a,label\n"' + "x\n" * 150 + '",y\n'))


def test_compressed_utf16_and_arff_files(read_at, tmp_path):
    path = written(tmp_path / "d.csv.xz", lzma.compress("a\tlabel\r\n1\tĊé\r\n".encode("utf-16")))
    assert read_at(path, encoding="utf-16").rows == [["1", "Ċé"]]
    path = written(tmp_path / "d.arff", "@relation r\n@attribute a real\n@attribute t {0,1}\n@data\n{1 1}\n\n2,0\n")
    written(tmp_path / "d.xml", '<labels><label name="t"/></labels>')
    result = read_at(path)
    assert result.rows == [[0, 1], [2, 0]] and result.lines == [5, 7] and result.table.label_columns == ("t",)


def test_partition_folders_are_columns_and_links_add_no_rows(read_at, tmp_path):
    root = tmp_path / "run=1"
    parquet(root / "_day=0" / "label=a%2Fb c" / "part.parquet", x=[1, 2])
    parquet(root / "_day=01" / "label=__HIVE_DEFAULT_PARTITION__" / "part.parquet", x=[3.5])
    parquet(root / "_temporary" / "part.parquet", x=[9])
    (root / "Latest").symlink_to(root / "_day=01")
    (root / "_day=0" / "loop").symlink_to(root)
    result = read_at(root)
    assert result.table.names == ["x", "_day", "label"] and result.table.partition_columns == ("_day", "label")
    assert result.rows == [[1, "0", "a/b c"], [2, "0", "a/b c"], [3.5, "01", None]]


def test_partition_columns_of_csv_files_and_of_a_glob(tmp_path):
    written(tmp_path / "day=1" / "part.csv", "x,plan\n5,own\n6,own\n")
    written(tmp_path / "day=2" / "plan=folder" / "part.csv", "x,plan\n7,own\n")
    assert read(tmp_path / "day=*").rows == [["5", "own", "1"], ["6", "own", "1"], ["7", "own", "2"]]
    assert read(tmp_path, ["Day"]).rows == [["1"], ["1"], ["2"]]
    assert read(tmp_path / "day=1").table.names == ["x", "plan"]


def test_parquet_from_pandas_and_polars_gives_plain_columns(read_at, tmp_path):
    table = pa.Table.from_pandas(pd.DataFrame({"plan": pd.Categorical(["b", None])}, index=[7, 3]))
    writes_views = int(pa.__version__.partition(".")[0]) >= 21
    table = table.append_column("view", pa.array(["x", None], pa.string_view() if writes_views else pa.string()))
    table = table.append_column("tags", pa.array([None, ["p", "q"]], pa.list_(pa.dictionary(pa.int8(), pa.string()))))
    moment = datetime(2024, 1, 2, 3, 4, 5)
    table = table.append_column("seen", pa.array([moment, None], pa.timestamp("ns")))
    table = table.append_column("zoned", pa.nulls(2, pa.timestamp("us", "Europe/Berlin")))
    pq.write_table(table, tmp_path / "d.parquet")
    result = read_at(tmp_path / "d.parquet", ["plan", "view", "tags", "seen", "zoned"])
    assert result.rows == [["b", "x", None, moment, None], [None, None, ["p", "q"], None, None]]
    assert result.table.index_columns == ("__index_level_0__",)
    plan, view, tags, _, zoned = result.types
    assert zoned.tz == "Europe/Berlin"
    assert {plan, view, tags.value_type} <= {pa.string(), pa.large_string()}


def test_parquet_files_that_cannot_be_read_are_named(read_at, tmp_path):
    whole = parquet(tmp_path / "1.parquet", x=[1], y=[2]).read_bytes()
    for content, message in [
        (parquet(tmp_path / "2.parquet", x=[1]).read_bytes(), "there is no column 'y'"),
        (whole[:-9], "it is not a whole Parquet file .* again"),
        ("x,y\n1,2\n", "it is not a Parquet file.*--format csv"),
    ]:
        written(tmp_path / "2.parquet", content)
        with pytest.raises(InputError, match=rf"2\.parquet: {message}"):
            read_at(tmp_path)


def test_a_parquet_field_over_the_limit_is_a_bad_row(tmp_path):
    result = read(parquet(tmp_path / "d.parquet", note=["short", "x" * (MAX_FIELD_BYTES + 1)]))
    assert result.rows == [["short"], None] and "limit of 8 MiB" in result.malformed[2]


def test_a_delta_table_gives_its_live_rows(read_at, deltalake, tmp_path):
    root = tmp_path / "my table"
    deltalake.write_deltalake(root, pa.table({"x": [1, 2, 3], "plan": ["a b%", "a b%", None]}), partition_by="plan")
    deltalake.DeltaTable(root).create_checkpoint()
    deltalake.DeltaTable(root).delete("x = 2")
    added = pa.table({"x": [4], "plan": ["c"], "new": [0.5]})
    deltalake.write_deltalake(root, added, mode="append", schema_mode="merge")
    result = read_at(root, ["x", "new", "plan"])
    assert sorted(result.rows) == [[1, None, "a b%"], [3, None, None], [4, 0.5, "c"]]
    assert result.table.partition_columns == ("plan",)


def test_a_delta_log_holds_for_a_glob_a_partition_and_a_parent(deltalake, tmp_path):
    for x in (1, 2):
        deltalake.write_deltalake(
            tmp_path / "t", pa.table({"x": [x], "day": [5]}), partition_by="day", mode="overwrite"
        )
    for path in (tmp_path, tmp_path / "t" / "day=5", tmp_path / "t" / "*" / "*.parquet"):
        assert read(path).rows == [[2, "5"]]
    shutil.rmtree(tmp_path / "t" / "day=5")
    with pytest.raises(InputError, match="Copy the whole folder"):
        read(tmp_path / "t")


def test_delta_column_mapping_is_refused(cli, deltalake, tmp_path):
    setting = {"delta.columnMapping.mode": "name"}
    deltalake.write_deltalake(tmp_path, pa.table({"x": [1], "label": [1]}), configuration=setting)
    cli("inspect", tmp_path, check=False).refused("mapping", "--format table")


@pytest.mark.parametrize("has_checkpoint", [False, True])
def test_deletion_vectors_count_only_while_a_live_file_has_one(read_at, deltalake, tmp_path, has_checkpoint):
    setting = {"delta.enableDeletionVectors": "true"}
    deltalake.write_deltalake(tmp_path, pa.table({"x": [1, 2, 3]}), configuration=setting)
    assert read_at(tmp_path).rows == [[1], [2], [3]]
    actions = map(json.loads, (tmp_path / f"_delta_log/{0:020}.json").read_text().splitlines())
    (added,) = (action["add"] for action in actions if "add" in action)
    vector = {"storageType": "u", "pathOrInlineDv": "0" * 20, "offset": 1, "sizeInBytes": 34, "cardinality": 1}
    deletion = [{"remove": {"path": added["path"], "dataChange": True}}, {"add": added | {"deletionVector": vector}}]
    (tmp_path / f"_delta_log/{1:020}.json").write_text("\n".join(map(json.dumps, deletion)))
    # Switching them off leaves those that were written.
    deltalake.DeltaTable(tmp_path).alter.set_table_properties({"delta.enableDeletionVectors": "false"})
    if has_checkpoint:
        deltalake.DeltaTable(tmp_path).create_checkpoint()
    with pytest.raises(InputError, match=r"deletion vectors.*--format table"):
        read_at(tmp_path)
    deltalake.write_deltalake(tmp_path, pa.table({"x": [4]}), mode="overwrite")
    assert read_at(tmp_path).rows == [[4]]


def test_delta_needs_its_extra_and_its_log(cli, tmp_path, monkeypatch):
    parquet(tmp_path / "part.parquet", x=[1], label=[1])
    cli("inspect", tmp_path, "--format", "delta", check=False).refused("no _delta_log")
    (tmp_path / "_delta_log").mkdir()
    monkeypatch.setitem(sys.modules, "deltalake", None)
    cli("inspect", tmp_path, check=False).refused("delta extra", "[delta]")


@pytest.mark.parametrize(
    ("marker", "name"), [(".hoodie/hoodie.properties", "Hudi"), ("metadata/v1.metadata.json", "Iceberg")]
)
def test_hudi_and_iceberg_are_refused_by_name(read_at, tmp_path, marker, name):
    parquet(tmp_path / "data" / "day=1" / "part.parquet", x=[1])
    written(tmp_path / marker, "{}")
    for path in (tmp_path, tmp_path / "data" / "day=1"):
        with pytest.raises(InputError, match=f"{name} table.*--format table"):
            read_at(path)


def test_a_streaming_sink_gives_the_files_that_spark_committed(spark, remote, tmp_path):
    from kernmill.spark._engine import SparkEngine

    parquet(tmp_path / "in" / "part.parquet", x=[1, 2], day=["a b", "c"])
    stream = spark.readStream.schema("x long, day string").parquet(str(tmp_path / "in")).writeStream
    stream = stream.partitionBy("day").trigger(availableNow=True).option("checkpointLocation", str(tmp_path / "state"))
    stream.start(str(tmp_path / "sink")).awaitTermination()
    moved = (tmp_path / "sink").rename(tmp_path / "moved")
    parquet(moved / "day=c" / "unfinished.parquet", x=[9])
    assert read(moved).rows == read(remote(moved), engine=SparkEngine(spark)).rows == [[1, "a b"], [2, "c"]]


def test_a_sinks_log_is_read_from_its_last_compaction(tmp_path):
    def log(name, *numbers):
        actions = [json.dumps({"path": f"file:///old/{number}.csv", "action": "add"}) for number in numbers]
        written(tmp_path / "_spark_metadata" / name, "\n".join(["v1", *actions]))

    for number in range(4):
        written(tmp_path / f"{number}.csv", f"x\n{number}\n")
    log("8", 0)
    log("9.compact", 1)
    log("10", 2)
    assert read(tmp_path).rows == [["1"], ["2"]]
    log("12", 3)
    with pytest.raises(InputError, match="batch 11 is missing"):
        read(tmp_path)
