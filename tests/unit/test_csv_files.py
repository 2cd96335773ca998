import csv
import gzip
import io
import os

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernmill.core.errors import InputError
from kernmill.data.schema import Schema
from kernmill.io.readers.options import Expectation
from kernmill.io.readers.tables.table import MAX_COLUMNS, MAX_FIELD_BYTES
from table_support import read, with_sizes, written

CLEAN = "a,b,label\n0.5,café,yes\n-1,x y,no\n3,z,yes\n"
ROWS = [["0.5", "café", "yes"], ["-1", "x y", "no"], ["3", "z", "yes"]]
NAMES = ["a", "b", "label"]
R_ROWS = '"7",0.5,"café","yes"\n"2",-1,"x y","no"\n"5",3,"z","yes"\n'


@pytest.mark.parametrize(
    ("content", "options", "first_line"),
    [
        (CLEAN, {}, 2),
        (CLEAN.replace(",", ";").replace("\n", "\r\n"), {}, 2),
        (CLEAN.replace(",", "\t").replace("\n", "\r"), {}, 2),
        (CLEAN.replace(",", "|").rstrip(), {}, 2),
        ("\ufeffsep=:\n" + CLEAN.replace(",", ":"), {}, 3),
        ("sep=;\n" + CLEAN.replace(",", "~"), {"delimiter": "~"}, 3),
        ("Export,,\n,,\n\n" + CLEAN, {}, 5),
        ("Sales, by label\nlabel\n" + CLEAN.replace(",", ";"), {}, 4),
        ('"Open quote\nx,y,z,label\n' + CLEAN, {"skip_rows": 2}, 4),
        (CLEAN.replace("\n", ",\n"), {}, 2),
        (CLEAN.replace("\n", ",\n", 1), {}, 2),
        (CLEAN.replace("\n", ",\n").replace(",\n", "\n", 1), {}, 2),
        ("a,,b,label\n0.5,,café,yes\n-1,,x y,no\n3,,z,yes\n", {}, 2),
        (CLEAN.encode("cp1252"), {"encoding": "cp1252"}, 2),
        (CLEAN.encode("utf-8-sig"), {"encoding": "utf-8-sig"}, 2),
        (CLEAN.replace(",", "\t").encode("utf-16"), {"encoding": "utf-16"}, 2),
    ],
)
@pytest.mark.parametrize("partitions", [1, 25])
def test_saved_forms_read_as_the_clean_file(tmp_path, content, options, first_line, partitions):
    result = read(written(tmp_path / "d.csv", content), engine=with_sizes(), partitions=partitions, **options)
    assert result.table.names == NAMES and result.rows == ROWS
    assert result.lines == [first_line, first_line + 1, first_line + 2]


@pytest.mark.parametrize(
    ("content", "index"),
    [
        (pd.DataFrame(ROWS, columns=NAMES).to_csv(), ("",)),
        (pd.DataFrame(ROWS, columns=NAMES).rename_axis("Unnamed: 0").reset_index().to_csv(), ("", "Unnamed: 0")),
        ('"","a","b","label"\n' + R_ROWS, ("",)),
        ('"a","b","label"\n' + R_ROWS, ("",)),
        (('"a","b","label"\n' + R_ROWS).replace(",", "\t").replace('"', ""), ("",)),
    ],
)
def test_row_names_of_pandas_and_r_are_an_index(tmp_path, content, index):
    result = read(written(tmp_path / "d.csv", content), NAMES)
    assert result.rows == ROWS and result.table.index_columns == index


def test_a_decimal_comma_in_every_row_is_not_taken_for_row_names(tmp_path):
    result = read(written(tmp_path / "d.csv", "a,label\n1,5,yes\n7,25,no\n3,1,no\n"))
    assert result.rows == [None] * 3 and "3 fields" in result.malformed[2]


def test_rows_are_never_taken_for_titles(tmp_path):
    result = read(written(tmp_path / "d.csv", "a,kind\n1,tag\n2,label\n3,tag\n"))
    assert result.table.names == ["a", "kind"] and len(result.rows) == 3


@pytest.mark.parametrize(
    ("content", "options", "separator", "first_row"),
    [
        ("1,5;2,25;yes\n3,5;4,75;no\n", {"header": False}, ";", ["1,5", "2,25", "yes"]),
        ("x,\t1\ny,\t2\n", {"header": False}, ",", ["x", "\t1"]),
        ("Spend, EUR;label\n1,5;yes\n", {}, ";", ["1,5", "yes"]),
        ("a;b,c|d,label\n1;2,3|4,x\n", {}, ",", ["1;2", "3|4", "x"]),
        ('"x;y;z",1\n"it\'s;\n;",2\n', {"header": False}, ",", ["x;y;z", "1"]),
        ('"spend\n(EUR)";label\n1;x\n', {}, ";", ["1", "x"]),
        ('a, "b", label\n1, "x, y", z\n', {}, ",", ["1", " x, y", " z"]),
    ],
)
def test_the_separator_is_found_and_stored(tmp_path, content, options, separator, first_row):
    result = read(written(tmp_path / "d.csv", content), **options)
    assert result.table.dialect == {"delimiter": separator} and result.rows[0] == first_row


def test_later_files_may_have_the_stored_dialect_or_their_own(tmp_path):
    model = Expectation(Schema(2, columns=("a", "b"), dialect={"delimiter": "~"}), needs_labels=False)
    written(tmp_path / "1.csv", CLEAN.replace(",", "~"))
    written(tmp_path / "2.csv", "Title\nb;a\nq;7\n")
    written(tmp_path / "3.csv", "\n\n")
    assert read(tmp_path, ["a", "b"], expected=model).rows == [row[:2] for row in ROWS] + [["7", "q"]]
    written(tmp_path / "4.csv", "\nb,c\n1,2\n")
    with pytest.raises(InputError, match=r"4\.csv:2: there is no column 'a'"):
        read(tmp_path, ["a", "b"], expected=model)


@settings(max_examples=60)
@given(
    rows=st.lists(st.lists(st.text('é",\n x', max_size=8), min_size=2, max_size=2), min_size=1, max_size=12),
    line_end=st.sampled_from(["\n", "\r\n"]),
    parts=st.integers(1, 40),
)
def test_quoted_line_breaks_are_read_wherever_the_cuts_fall(tmp_path_factory, rows, line_end, parts):
    buffer, lines = io.StringIO(), []
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(["two\nlines", "b", "label"])
    rows = [[*row, str(number)] for number, row in enumerate(rows)]
    for row in rows:
        lines.append(buffer.getvalue().count("\n") + 1)
        writer.writerow(row)
    folder, content = tmp_path_factory.mktemp("cuts"), buffer.getvalue().replace("\n", line_end).encode()
    split = read(written(folder / "d.csv", content), engine=with_sizes(), partitions=parts)
    streamed = read(written(folder / "d.csv.gz", gzip.compress(content)), engine=with_sizes(piece_bytes=parts))
    assert (split.rows, split.lines) == (streamed.rows, streamed.lines) == (rows, lines)


def test_a_large_file_is_shared_between_tasks(tmp_path):
    rows = [[str(row), f'line\n"{row}", and\nmore', "x"] for row in range(80_000)]
    pd.DataFrame(rows, columns=NAMES).to_csv(tmp_path / "d.csv", index=False)
    result = read(tmp_path / "d.csv", partitions=2)
    assert result.parts == 2 and result.table.respread is None
    assert result.rows == rows and result.lines == list(range(2, 240_002, 3))


@pytest.mark.parametrize("later_rows", ["5,x,no\n6,y,no\n", '5,x,no\n6,"y",no\n', '5,"x,no\n6,y,no\n', ""])
@pytest.mark.parametrize("partitions", [1, 4, 60])
def test_an_unclosed_quote_is_an_error_at_its_line(tmp_path, later_rows, partitions):
    path = written(tmp_path / "d.csv", CLEAN + '4,"two\nlines","open\n' + later_rows + "7,z,no\n")
    with pytest.raises(InputError, match=r"d\.csv:6: the quote that opens '\"open' is not closed"):
        read(path, engine=with_sizes(), partitions=partitions, max_bad_rows=9)


def test_stray_quotes_within_a_line_cost_no_other_row(tmp_path):
    path = written(tmp_path / "d.csv", 'a,b,label\n1,5" disk,x\n2,"say \\"hi\\"",y\n3,"z" ,z\n')
    result = read(path)
    assert result.rows == [["1", '5" disk', "x"], None, ["3", "z ", "z"]] and "twice" in result.malformed[3]
    assert read(path, ["a"]).rows == [["1"], ["2"], ["3"]]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (CLEAN.encode("cp1252"), {}, r"d\.csv:2: .*--encoding cp1252"),
        (b"a,label\n" + b"1,x\n" * 40_000 + b"2,\xe9\n", {}, r"d\.csv:40002: .*--encoding"),
        (CLEAN.encode("utf-16"), {}, "--encoding utf-16"),
        (CLEAN.encode("utf-16")[:-1], {"encoding": "utf-32"}, "Correct --encoding"),
        (CLEAN.encode("utf-8-sig"), {"encoding": "cp1252"}, "Leave out --encoding"),
        (CLEAN, {"encoding": "ansi-ish"}, "is not known"),
        (CLEAN, {"skip_rows": 4}, "--skip-rows 4"),
        ('"a,b,label\n1,2,x\n', {}, r"d\.csv:1: the quote"),
        ("1 1:0.5 3:2\n-1 2:3\n", {}, "--format libsvm"),
        ("," * MAX_COLUMNS + "label\n", {}, "100,001 columns, and the limit is 100,000"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 50 else "",
)
def test_refusals_name_the_place_and_the_remedy(tmp_path, content, options, message):
    with pytest.raises(InputError, match=message):
        read(written(tmp_path / "d.csv", content), **options)


@pytest.mark.parametrize("start", ["", '"\n'])
def test_a_field_over_the_limit_is_refused(tmp_path, start):
    path = written(tmp_path / "d.csv", f"{CLEAN}1,{start}{'x' * MAX_FIELD_BYTES}y,no\n")
    with pytest.raises(InputError, match=r"d\.csv:5: .*limit of 8 MiB"):
        read(path)


def test_local_files_need_no_room_on_the_driver_for_fields_that_cross_cuts(tmp_path):
    path = written(tmp_path / "d.csv", 'a,label\n"' + "x\n" * 50 + '",y\n')
    assert read(path, engine=with_sizes(max_carried_bytes=0), partitions=9).rows == [["x\n" * 50, "y"]]


def test_a_pipe_is_refused_before_any_of_it_is_lost(cli, tmp_path):
    os.mkfifo(tmp_path / "d.csv")
    cli("inspect", tmp_path / "d.csv", check=False).refused("pipe", "Save it to a file")


@pytest.mark.parametrize("given_as", ["libsvm", "csv", "parquet", "arff"])
def test_a_file_in_another_format_gets_advice_that_works(cli, tmp_path, given_as):
    pd.DataFrame({"a": [1, 2], "label": ["x", "y"]}).to_parquet(tmp_path / "parquet")
    written(tmp_path / "arff", "% note\n@RELATION r\n@attribute a real\n@attribute label {x,y}\n@data\n1,x\n2,y\n")
    for kind in {"parquet", "arff"} - {given_as}:
        cli("inspect", tmp_path / kind, "--format", given_as, check=False).refused(f"--format {kind}")
        assert cli("inspect", tmp_path / kind, "--format", kind).report["rows"] == 2
    for start in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
        workbook = written(tmp_path / "book", start + bytes(range(256)))
        cli("inspect", workbook, "--format", given_as, check=False).refused("Excel", "--format excel")
