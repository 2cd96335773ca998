"""Workbooks and JSON Lines give what their CSV form gives."""

import json
import re
import warnings
from datetime import datetime, time, timedelta
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlwt

from kernmill.core.errors import InputError
from kernmill.data.columns.base import columns_of
from kernmill.io.engine import Engine
from kernmill.io.readers.formats import read_dataset
from kernmill.io.readers.options import ReadOptions
from support import read_jsonl

X = np.random.default_rng(0).normal(size=40).round(2).tolist()
LABELS = ["yes" if x > 0 else "no" for x in X]
HEADER, ROWS = ["x", "label"], [list(row) for row in zip(X, LABELS, strict=True)]
MODEL = ("--model", "m", "--method", "svm", "--C", 100, "--gamma", 1)
FORMS = ["t.xlsx", "t.xls", "t.jsonl"]


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def workbook(path="t.xlsx", hidden=(), merged=(), **sheets):
    """`merged` has the first row, the last row, the first column and the last column of each range, from 0."""
    if path.endswith(".xlsx"):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            sheet.sheet_state = "hidden" if name in hidden else "visible"
            for row in rows:
                sheet.append(row)
            for top, bottom, left, right in merged:
                sheet.merge_cells(None, top + 1, left + 1, bottom + 1, right + 1)
    else:
        book = xlwt.Workbook()
        formats = {time: "h:mm:ss", datetime: "yyyy-mm-dd h:mm"}
        styles = {kind: xlwt.easyxf(num_format_str=own) for kind, own in formats.items()}
        for name, rows in sheets.items():
            sheet = book.add_sheet(name, cell_overwrite_ok=True)
            sheet.visibility = int(name in hidden)
            for line, row in enumerate(rows):
                for column, value in enumerate(row):
                    sheet.write(line, column, value, styles.get(type(value), xlwt.Style.default_style))
            for own in merged:
                sheet.merge(*own)
    book.save(path)
    return path


def json_lines(objects, path="t.jsonl"):
    Path(path).write_text("".join((own if isinstance(own, str) else json.dumps(own)) + "\n" for own in objects))
    return path


def written(path, **columns):
    """A table of x and the label, with further columns or other values for those."""
    columns = {"x": X, "label": LABELS} | columns
    rows = [list(row) for row in zip(*columns.values(), strict=True)]
    if path.endswith(".jsonl"):
        return json_lines([dict(zip(columns, row, strict=True)) for row in rows], path)
    if path.endswith(".csv"):
        Path(path).write_text("".join(";".join(map(str, row)) + "\n" for row in [columns, *rows]))
        return path
    return workbook(path, data=[list(columns), *rows])


def read(path, **options):
    """Each feature's values, by its name."""
    with warnings.catch_warnings(action="ignore"):
        data = read_dataset(Engine(), path, ReadOptions(**options))
    kinds = data.schema.kinds
    parts = zip(*(columns_of(block, kinds) for block in data.blocks.collect()), strict=True)
    return {
        kind.name: pa.concat_arrays(own).to_pylist() if kind.is_string else np.concatenate(own).tolist()
        for kind, own in zip(kinds, parts, strict=True)
    }


def near(values):
    return pytest.approx(values, rel=1e-6, abs=0, nan_ok=True)


def predictions(cli, path, *flags):
    cli("predict", path, "--model", "m", "--output", "p.jsonl", *flags)
    return read_jsonl("p.jsonl")


@pytest.mark.parametrize("path", FORMS[:2])
def test_the_first_visible_table_is_read(cli, path):
    workbook(path, hidden=["old"], old=[HEADER, *ROWS[:10]], empty=[], notes=[["Exported today"]], data=[HEADER, *ROWS])
    outcome = cli("inspect", path)
    assert outcome.report["rows"] == 40
    outcome.assumed("'data'", "--sheet")
    assert read(path, sheet="old") == {"x": near(X[:10])}


@pytest.mark.parametrize("path", FORMS[:2])
def test_a_merged_cell_is_in_each_of_its_rows_and_a_merged_title_stays_a_title(path):
    rows = [[{0: "north", 25: "south"}.get(line), *row] for line, row in enumerate(ROWS)]
    workbook(path, merged=[(0, 0, 0, 2), (2, 26, 0, 0), (27, 41, 0, 0)], data=[["Sites"], ["site", *HEADER], *rows])
    assert read(path) == {"site": ["north"] * 25 + ["south"] * 15, "x": near(X)}


def test_titles_empty_columns_and_repeated_headers_are_passed_over(cli):
    rows = [[None, x, None, label] for x, label in [HEADER, *ROWS[:20], (None, None), HEADER, *ROWS[20:]]]
    assert read(workbook(data=[["Monthly figures"], [], *rows])) == {"x": near(X)}
    assert [own["name"] for own in cli("inspect", "t.xlsx").report["columns"]] == ["x"]


def test_a_sheet_without_a_header():
    workbook(data=[["Monthly figures"], [], *(row[::-1] for row in ROWS)])
    assert read("t.xlsx", header=False, skip_rows=2) == {"_c1": near(X)}
    with pytest.raises(InputError, match="nothing is left after --skip-rows 42"):
        read("t.xlsx", skip_rows=42)
    with pytest.raises(InputError, match=r"t\.xlsx:2: the cell ALM2 holds 'note'"):
        read(workbook(data=[["yes", 1], ["no", 2, *[None] * 998, "note"]]), header=False)


def test_a_folder_of_workbooks_with_a_lock_file(tmp_path):
    (tmp_path / "d").mkdir()
    workbook("d/a.xlsx", data=[HEADER, *ROWS[:20]])
    workbook("d/b.xlsx", data=[["A title"], ["Label", "X"], *(row[::-1] for row in ROWS[20:])])
    (tmp_path / "d/~$a.xlsx").write_bytes(b"\x05owner")
    assert read("d") == read("d/*.xlsx") == {"x": near(X)}
    workbook("d/c.xlsx", data=[["A title"], ["z", "label"], *ROWS])
    with pytest.raises(InputError, match=r"c\.xlsx:2: there is no column 'x'"):
        read("d")


@pytest.mark.parametrize(("path", "first"), list(zip(FORMS, [730000000100, 730000000100, 2**64 - 20], strict=True)))
def test_long_ids_stay_as_typed(cli, path, first):
    ids = [first + 7 * row % 40 for row in range(40)]
    cli("train", written(path, id=ids), "--id-col", "id", *MODEL)
    assert [row["id"] for row in predictions(cli, path)] == list(map(str, ids))
    assert read(path, categorical_col=("id",))["id"] == list(map(str, ids))


@pytest.mark.parametrize("path", FORMS[:2])
def test_times_and_dates(cli, path):
    starts = [time(row % 24, row) for row in range(40)]
    days = [datetime(2024, 1, 1) + timedelta(hours=36 * (7 * row % 40)) for row in range(40)]
    values = read(written(path, start=starts, day=days))
    assert values["start"] == [3600 * own.hour + 60 * own.minute for own in starts]
    assert values == read(written("t.csv", start=starts, day=days))
    for trained in (path, "t.csv"):
        cli("train", trained, *MODEL)
        assert predictions(cli, path) == predictions(cli, "t.csv")


@pytest.mark.parametrize("path", FORMS)
def test_gaps_among_tiny_numbers(path):
    tiny = [x * 1e-11 for x in X[4:]]
    gaps = ["?", "N/A", None, {"t.jsonl": float("nan"), "t.xlsx": "#DIV/0!"}.get(path, "")]
    assert read(written(path, x=gaps + tiny)) == {"x": near([np.nan] * 4 + tiny)}


@pytest.mark.parametrize("path", FORMS)
def test_typed_numbers_beside_decimal_commas(cli, path):
    typed = [round(5.0001 + x + 0.001, 3) for x in X]  # 1.234 may also be a thousand and more
    assert read(written(path, x=typed), decimal=",") == {"x": near(typed)}
    cli("train", written("t.csv", x=[str(x).replace(".", ",") for x in typed]), "--decimal", ",", *MODEL)
    assert predictions(cli, path) == predictions(cli, "t.csv")


def test_a_far_cell_is_named(cli):
    book = openpyxl.load_workbook(written("t.xlsx"))
    book.active["XFD1048576"] = "note"
    book.save("t.xlsx")
    cli("inspect", "t.xlsx", check=False).refused("t.xlsx:1048576", "XFD1048576", "'note'")
    assert [own["name"] for own in cli("inspect", "t.xlsx", "--max-bad-rows", 1).report["columns"]] == ["x"]


def test_the_extent_that_a_sheet_states_is_not_trusted():
    with ZipFile(written("whole.xlsx")) as whole, ZipFile("t.xlsx", "w") as stale:
        for name in whole.namelist():
            stale.writestr(name, re.sub(rb'<dimension ref="[^"]*"', b'<dimension ref="A1:B3"', whole.read(name)))
    assert read("t.xlsx") == {"x": near(X)}


def test_an_unsaved_formula_and_a_damaged_workbook_are_refused(cli):
    cli("inspect", written("t.xlsx", x=[*X[:39], "=A2*2"]), check=False).refused("t.xlsx:41", "=A2*2", "save it")
    Path("t.xlsx").write_bytes(Path("t.xlsx").read_bytes()[:900])
    cli("inspect", "t.xlsx", check=False).refused("t.xlsx", "cannot be read as a workbook")


@pytest.mark.parametrize("path", FORMS)
def test_booleans(cli, path):
    truths = [x > 0 for x in X]
    written(path, flag=[None, *truths[1:]], label=truths)
    assert read(path)["flag"] == near([np.nan, *map(float, truths[1:])])
    cli("train", path, *MODEL)
    assert json.dumps([row["prediction"] for row in predictions(cli, path)]) == json.dumps(truths)


def test_an_unused_key_may_hold_anything(cli):
    written("t.jsonl", extra=[["none", {f"sku{row}": 1}, 3, [[1]]][row % 4] for row in range(40)])
    assert read("t.jsonl", ignore_col=("extra",)) == {"x": near(X)}
    cli("inspect", "t.jsonl", check=False).refused("t.jsonl:2", "sku1", "--ignore-col extra")


@pytest.mark.parametrize("line", ['{"x": oops}', "[1, 2]", '{"x": 1} {"x": 2}', '{"x": 1, "x": 2, "label": "no"}'])
def test_a_bad_line_has_its_place_and_can_be_skipped(cli, line):
    objects = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
    json_lines(["", *objects[:30], line, *objects[30:]])
    cli("inspect", "t.jsonl", check=False).refused("t.jsonl:32:")
    cli("train", "t.jsonl", "--max-bad-rows", 1, *MODEL)
    predicted = [row["prediction"] for row in predictions(cli, "t.jsonl", "--max-bad-rows", 1)]
    assert predicted == [*LABELS[:30], None, *LABELS[30:]]


def test_json_that_is_not_in_lines(cli):
    json_lines([json.dumps([{"x": 1, "label": "a"}], indent=1)])
    cli("inspect", "t.jsonl", check=False).refused("t.jsonl:1:", "one whole object on each line")


def test_a_byte_order_mark_that_contradicts_the_encoding_is_refused():
    Path("t.jsonl").write_text('{"x": "øl", "label": "a"}\n' * 9, "utf-8-sig")
    assert read("t.jsonl", categorical_col=("x",)) == {"x": ["øl"] * 9}
    with pytest.raises(InputError, match=r"byte order mark\. Leave out --encoding"):
        read("t.jsonl", encoding="cp1252")


def test_long_lines_and_the_line_numbers_after_them(cli, engine_flags):
    notes = ["word " * 220_000 if row in (0, 20) else "a short note" for row in range(40)]
    flags = ("--partitions", 3, *engine_flags)
    assert cli("inspect", written("t.jsonl", note=notes), *flags).report["rows"] == 40
    cli("inspect", written("t.jsonl", note=notes, x=[*X[:39], "oops"]), *flags, check=False).refused(
        "t.jsonl:40", "oops"
    )


def test_a_file_that_lacks_the_id(cli, tmp_path, engine_flags):
    (tmp_path / "d").mkdir()
    cli("train", written("d/b.jsonl", id=range(40)), "--id-col", "id", *MODEL)
    written("d/a.jsonl")
    cli("predict", tmp_path / "d", "--model", tmp_path / "m", "--output", tmp_path / "p.parquet", *engine_flags)
    assert pq.read_table("p.parquet").sort_by("row")["id"].to_pylist() == [None] * 40 + list(map(str, range(40)))


def test_keys_that_differ_in_case_are_one_column_unless_a_line_has_both():
    assert read(json_lines({"xX"[row % 2]: x, "label": LABELS[row]} for row, x in enumerate(X))) == {"x": near(X)}
    assert read(written("t.jsonl", X=X[::-1])) == {"x": near(X), "X": near(X[::-1])}


def test_vectors(cli):
    vectors = [[1, 2], *([x, row] for row, x in enumerate(X[1:]))]
    values = read(written("t.jsonl", v=[*vectors[:38], None, "N/A"]))["v"]
    np.testing.assert_allclose(values, [*vectors[:38], [np.nan] * 2, [np.nan] * 2], rtol=1e-6)
    cli("inspect", written("t.jsonl", v=[*vectors[:39], 5]), check=False).refused("t.jsonl:40", "'5'", "list")
    sparse = [{"type": 0, "size": 2, "indices": [1], "values": [x]} for x in X]
    np.testing.assert_allclose(read(written("t.jsonl", v=sparse))["v"], [[0, x] for x in X], rtol=1e-6)


@pytest.mark.parametrize("names", [["a, [b]", 'c"'], [3, 2**60 + 1]])
def test_label_sets(cli, names):
    sets = [names[: (x > -0.4) + (x > 0.4)] for x in X]
    cli("train", written("t.jsonl", label=sets), "--model", "m", "--method", "logistic", "--C", 1e4, "--gamma", 1)
    assert [sorted(row["prediction"]) for row in predictions(cli, "t.jsonl")] == sets


@pytest.mark.parametrize("path", FORMS)
def test_a_closing_total_is_left_out(cli, path):
    amounts, sizes = [round(9 + x, 2) for x in X], [round(20 + 3 * x, 2) for x in X[::-1]]
    written(path, x=[*amounts, round(sum(amounts), 2)], label=[*sizes, round(sum(sizes), 2)])
    cli("inspect", path).assumed(f"{path}:{41 if 'json' in path else 42}", "sum")
