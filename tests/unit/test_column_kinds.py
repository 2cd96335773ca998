"""What Kernmill takes a column for, and the values that it reads from it."""

import warnings
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest

from kernmill.core.errors import InputError
from kernmill.data.blocks import Block
from kernmill.io.readers.options import ColumnOptions
from kernmill.io.readers.tables.frames import read_frame
from mixed_tables import saved

NAN = np.nan


def read(columns, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        data = read_frame(pd.DataFrame(columns), ColumnOptions(**options))
    return data, " ".join(str(warning.message) for warning in caught)


def values(column, other=None, **options):
    data, _ = read({"a": column} | ({"b": other} if other else {}), **options)
    return Block.stacked(data.blocks.collect()).X[:, 0]


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (["1", " 2.5 ", "-1e3", "", "NA", "TRUE"], [1, 2.5, -1000, NAN, NAN, 1]),
        (["1,5", "1.234,5", "2.000", "1 000,25"], [1.5, 1234.5, 2000, 1000.25]),
        (["1,234.5", "2,000", "12,34,567", "1'000"], [1234.5, 2000, 1234567, 1000]),
        (["$5", "-$1,200.50", "3 $", "(40)", "\u22122", "12.5%"], [5, -1200.5, 3, -40, -2, 0.125]),
        (["1.234", "2.500"], [1.234, 2.5]),
        (["1,234,567", "1,234"], [1234567, 1234]),
        ([1, "2", None], [1, 2, NAN]),
    ],
)
def test_numbers_as_they_are_written(column, expected):
    np.testing.assert_array_equal(values(column), expected)


def test_an_open_comma_is_settled_by_another_column_or_by_the_user():
    with pytest.raises(InputError, match="--decimal"):
        values(["1,234", "7"])
    assert values(["1,234", "7"], ["0,5", "1"])[0] == values(["1,234", "7"], decimal=",")[0] == 1.234
    assert values(["1,234", "7"], ["0.5", "1"])[0] == values(["1,234", "7"], decimal=".")[0] == 1234
    assert values(["1.234", "7"], ["0,5", "1"])[0] == 1234


@pytest.mark.parametrize("column", [["-999", "-999.0", "lost", "4"], [-999, -999.0, NAN, 4]])
def test_stated_gaps(column):
    data, _ = read({"a": column}, na_values=[-999, "lost"])
    np.testing.assert_array_equal(data.blocks.collect()[0].X[:, 0], [NAN, NAN, NAN, 4])
    assert data.columns[0].missing == 3


def days(*moment):
    return datetime(*moment, tzinfo=UTC).timestamp() / 86400


@pytest.mark.parametrize(
    "column",
    [
        ["2024-03-04", "2024-12-25 18:30"],
        ["2024-03-04T01:00:00+01:00", "2024-12-25T18:30:00.250Z"],
        ["04.03.2024", "25.12.2024 18:30:00"],
        ["3/4/2024 12:00 AM", "12/25/2024 6:30 PM"],
        ["04/03/24", "25/12/24 18:30"],
        ["4-Mar-2024", "25-Dec-2024 18:30"],
        ["March 4, 2024", "December 25, 2024 18:30"],
        pd.to_datetime(["2024-03-04 00:00", "2024-12-25 18:30"]),
        pd.to_datetime(["2024-03-04 09:00", "2024-12-26 03:30"]).tz_localize("Asia/Tokyo"),
    ],
)
def test_dates_as_they_are_written(column):
    assert values(column).tolist() == [days(2024, 3, 4), days(2024, 12, 25, 18, 30)]


def test_an_open_date_order_is_settled_by_another_column_or_by_the_user():
    column = ["3/4/2024", "5/6/2024"]
    with pytest.raises(InputError, match="--date-format"):
        values(column)
    assert values(column, date_format="%d/%m/%Y")[0] == days(2024, 4, 3)
    assert values(column, ["12/25/2024", "1/1/2024"])[0] == days(2024, 3, 4)
    assert values([20240304, 20241225], date_format="%Y%m%d")[0] == days(2024, 3, 4)


@pytest.mark.parametrize(
    ("column", "kind", "warning"),
    [
        (["yes", "no"] * 50, "category", ""),
        (["Bank transfer by hand", "Card with a chip"] * 50, "category", ""),
        (["0", "1", "2", "3+"] * 25, "category", "--na-values"),
        ([str(number) if number % 4 else f"PC {number % 48}" for number in range(100)], "category", "mixes numbers"),
        (pd.Categorical([1, 2] * 50), "category", ""),
        ([f"my order {number} is late" for number in range(100)], "text", ""),
        ([f"我的订单{number}还没有到" for number in range(100)], "text", ""),
        ([f"{number:04d}-XK" for number in range(100)], "ignored", "looks like an id"),
        ([None] * 100, "ignored", "no values"),
    ],
)
def test_kinds(column, kind, warning):
    data, warned = read({"a": column, "b": range(100)})
    assert data.columns[0].kind == kind
    assert warning in warned and bool(warned) == bool(warning)


def test_the_options_override_what_is_inferred():
    table = {"zip": [1, 2], "a,b": ["x", "y"], "c": [1, 2], "d": [3, 4], "e": [5, 6]}
    data, _ = read(table, categorical_col="ZIP", text_col="a,b", ignore_col=["c,d"])
    assert [column.kind for column in data.columns] == ["category", "text", "ignored", "ignored", "number"]
    with pytest.raises(InputError, match="--ignore-col names 'f'"):
        read(table, ignore_col="f")


@pytest.mark.parametrize(
    "column", [["007", "7.0", " 007 "], [7, 7], [7.0, 7.0], ["café", "cafe\u0301"], [True, "TRUE"]]
)
def test_one_category_in_several_spellings(column):
    data, _ = read({"a": column}, categorical_col="a")
    assert data.blocks.collect()[0].strings[0].unique().to_pylist() in (["7"], ["cafe\u0301"], ["true"])


@pytest.mark.parametrize(
    ("good", "stray", "remedy"),
    [
        ("1.5", "12..5", "--na-values=12..5"),
        ("1.5", "inf", "--na-values=inf"),
        ("1", "not known", "--na-values=not known"),
        ("2024-01-31", "2024-02-30", "--na-values=2024-02-30"),
        ("1.5", "lost", "--categorical-col=a"),
    ],
)
def test_a_stray_value_is_an_error_whose_remedy_works(cli, tmp_path, good, stray, remedy):
    table = pd.DataFrame({"a": [good] * 5 + [stray] + [good] * 4, "label": [0, 1] * 5})
    path = saved(table, tmp_path / "d.csv")
    cli("inspect", path, check=False).refused("d.csv:7:", repr(stray), remedy.split("=")[0])
    assert cli("inspect", path, remedy).report["rows"] == 10


def test_inspect_shows_columns_ids_and_leaks(cli, tmp_path):
    random = np.random.default_rng(0)
    label = random.random(400) < 0.3
    table = pd.DataFrame(
        {
            "account": random.permutation(400) + 7000,
            "income": (random.normal(5e4, 2e4, 400) + 2e4 * label).round(),
            "refund": np.where(label, random.random(400), NAN),
            "status": np.where(label, random.choice(["gone", "closed"], 400), "open"),
            "city": random.choice(["Oslo", "oslo", "Bern"], 400),
            "label": label.astype(int),
        }
    )
    outcome = cli("inspect", saved(table, tmp_path / "d.csv"))
    features = table.drop(columns="label")
    expected = [(name, features[name].isna().sum(), features[name].nunique()) for name in features]
    account, *used = outcome.report["columns"]
    assert (
        account["kind"] == "ignored"
        and [(own["name"], own["missing"], own["distinct"]) for own in used] == expected[1:]
    )
    warned = {message.split("'")[1]: message for message in outcome.report["warnings"] + outcome.report["assumptions"]}
    assert warned.keys() == {"account", "refund", "status", "city"}
    assert "--id-col account" in warned["account"] and "'Oslo' and 'oslo'" in warned["city"].replace(
        "'oslo' and 'Oslo'", "'Oslo' and 'oslo'"
    )
    assert "--ignore-col refund" in warned["refund"] and "--ignore-col status" in warned["status"]
    assert "status   category" in outcome.out
