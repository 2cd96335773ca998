"""Each command runs under a cap on its memory, far below what a careless reader would take."""

import gzip
import json
import sys
from zipfile import ZIP_DEFLATED, ZipFile

import openpyxl
import pytest

from support import run_process

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the cap is Linux's RLIMIT_DATA")
CAPPED = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (1536 << 20, 1536 << 20))
from kernmill.cli import main
sys.exit(main([*sys.argv[1:], "--threads", "1"]))
"""


def capped(*arguments):
    return run_process(sys.executable, "-c", CAPPED, *arguments, OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")


@pytest.mark.parametrize("name", ["long.svm", "long.svm.gz"])
def test_an_endless_line(tmp_path, name):
    with open(tmp_path / name, "wb") as file:
        if name.endswith(".gz"):
            file.write(gzip.compress(b"1 1:1\n1") + gzip.compress(b" 1:1" * 2**22) * 250)  # 4 GB once unpacked
        else:
            file.write(b"1 1:1\n1 ")
            file.truncate(20 << 30)  # a hole, which takes no disk
    result = capped("train", tmp_path / name, "--model", tmp_path / "m", "--max-bad-rows", 5)
    assert result.returncode == 2 and f"{name}:2: the line is longer than the limit of 64 MiB" in result.stderr


@pytest.mark.slow
def test_too_many_labels(tmp_path):
    with open(tmp_path / "d", "w") as file:
        for first in range(0, 1_010_000, 1000):
            print(",".join(map(str, range(first, first + 1000))), "1:1", file=file)
    result = capped("train", tmp_path / "d", "--model", tmp_path / "m")
    assert result.returncode == 2 and "1,000,000 labels" in result.stderr


@pytest.mark.parametrize("options", ["", "--kernel linear --scale standard", "--method sml-ridge --sketch centroid"])
def test_indices_near_the_limit_cost_nothing(tmp_path, options):
    top = 2**31 - 1
    (tmp_path / "d").write_text(
        "".join(f"{row % 2} 5:{row / 100} {top - row % 2}:{1 + row % 3}\n" for row in range(60))
    )
    command = ("train", tmp_path / "d", "--model", tmp_path / "m", "--test", tmp_path / "d", "--require", "accuracy>=1")
    result = capped(*command, *options.split())
    assert result.returncode == 0, result.stderr


def assert_refused_briefly(result, *words):
    assert result.returncode == 2 and len(result.stderr) < 1000, result.stderr[:2000]
    assert all(word in result.stderr for word in words), result.stderr


@pytest.mark.parametrize("sharing", ["string", "merged cell"])
def test_a_workbook_whose_rows_share_one_long_string(tmp_path, sharing):
    openpyxl.Workbook().save(tmp_path / "empty.xlsx")
    space = 'xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"'
    strings = "".join(f"<si><t>{text}</t></si>" for text in ("label", "note", "word " * 6500))
    rows = '<row><c t="s"><v>0</v></c><c t="s"><v>1</v></c></row>'
    rows += '<row><c><v>1</v></c><c t="s"><v>2</v></c></row>' * (200_000 if sharing == "string" else 1)
    merges = "" if sharing == "string" else '<mergeCells><mergeCell ref="B2:B200000"/></mergeCells>'
    kind = "application/vnd.openxmlformats-officedocument.spreadsheetml.sharedStrings+xml"
    with ZipFile(tmp_path / "empty.xlsx") as empty, ZipFile(tmp_path / "t.xlsx", "w", ZIP_DEFLATED) as book:
        parts = {name: empty.read(name).decode() for name in empty.namelist()}
        parts["xl/sharedStrings.xml"] = f"<sst {space}>{strings}</sst>"
        parts["xl/worksheets/sheet1.xml"] = (
            f'<worksheet {space}><dimension ref="A1"/><sheetData>{rows}</sheetData>{merges}</worksheet>'
        )
        parts["[Content_Types].xml"] = parts["[Content_Types].xml"].replace(
            "</Types>", f'<Override PartName="/xl/sharedStrings.xml" ContentType="{kind}"/></Types>'
        )
        for name, content in parts.items():
            book.writestr(name, content)
    assert_refused_briefly(capped("inspect", tmp_path / "t.xlsx"), "t.xlsx", "limit of 256 MiB of text")


def json_lines(path, count, further):
    path.write_text(
        "".join(json.dumps({"x": row % 97, "label": row % 2} | further(row)) + "\n" for row in range(count))
    )
    return path


@pytest.mark.parametrize(("count", "limit"), [(80_000, "100 cells for each value"), (120_000, "100,000 columns")])
def test_json_lines_with_a_new_key_in_each(tmp_path, count, limit):
    data = json_lines(tmp_path / "t.jsonl", count, lambda row: {f"sku{row}": 1})
    assert_refused_briefly(capped("inspect", data), "t.jsonl", "sku", limit)


def test_an_ignored_key_costs_nothing(tmp_path):
    data = json_lines(tmp_path / "t.jsonl", 20_000, lambda row: {"extra": {f"sku{row}": 1}})
    result = capped("inspect", data, "--ignore-col", "extra")
    assert result.returncode == 0, result.stderr
