"""Dates that leave something out: the century, the zone or the separators."""

from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import kernmill
from kernmill.data.blocks import Faults
from kernmill.data.columns.kinds import column_of
from kernmill.data.schema import ReadRules
from kernmill.io.engine import Engine
from kernmill.io.readers.formats import read_dataset
from kernmill.io.readers.options import ReadOptions

pytestmark = pytest.mark.filterwarnings("ignore::kernmill.core.errors.KernmillWarning")
SVM = ("--model", "m", "--method", "svm", "--C", 10, "--gamma", 1)
NOW = date.today().year


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def table(values, labels=("a", "b"), path="t.csv"):
    frame = pd.DataFrame({"x": values, "label": np.resize(labels, len(values))})
    frame.to_csv(path, index=False) if path.endswith("csv") else frame.to_parquet(path)
    return path


def trained(values, path="t.csv", **options):
    return read_dataset(Engine(), table(values, path=path), ReadOptions(**options)).schema.kinds[0]


def seconds(column, values, **rules):
    faults = Faults(np.zeros(len(values), bool))
    days = column.read(pa.array(values), ReadRules(**rules), faults)
    assert not faults.bad.any()
    return np.round(86_400 * days).tolist()


def utc(*moment):
    return datetime(*moment, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    "years", [range(1950, 2000), range(1921, 1960), range(NOW - 99, NOW + 1), range(NOW - 2, NOW + 6)]
)
@pytest.mark.parametrize("form", ["%m/%d/%y", "%d-%b-%y"])
def test_short_years_lie_close_together(years, form):
    written = [date(year, 3, 13).strftime(form) for year in years]
    assert seconds(trained(written), written) == [utc(year, 3, 13) for year in years]


def test_the_century_is_stored_and_older_models_keep_theirs(cli):
    years = np.arange(1950, 2000)
    outcome = cli("train", table([f"03/13/{own % 100}" for own in years], years < 1975), *SVM)
    outcome.assumed("'x'", "1925 to 2024")
    model = kernmill.load("m")
    for short, whole in {"03/13/50": "1950-03-13", "03/13/05": "2005-03-13", "02/29/48": "1948-02-29"}.items():
        assert model.decision_function({"x": short}) == model.decision_function({"x": whole})
    stored_before = column_of("x", "date", spelling="%m/%d/%y")
    assert seconds(stored_before, ["03/13/68", "03/13/69"]) == [utc(2068, 3, 13), utc(1969, 3, 13)]


def test_later_short_years_follow_trainings_long_ones():
    column = trained([f"{year}-03-13" for year in range(1940, 1990)])
    assert seconds(column, ["13.03.50"], date_format="%d.%m.%y") == [utc(1950, 3, 13)]


@pytest.mark.parametrize(("first", "later"), [("", "+09:00"), ("+09:00", ""), ("", "Z"), ("-0530", ""), ("Z", "")])
@pytest.mark.parametrize("form", ["%Y-%m-%d %H:%M:%S", "%d.%m.%Y %H:%M", "%Y%m%dT%H%M%S"])
def test_times_with_and_without_a_zone_score_alike(cli, first, later, form):
    moments = pd.date_range("2024-03-14", periods=48, freq="h").strftime(form)
    cli("train", table(moments + first, np.arange(48) % 24 < 7), *SVM, "--validation", "random")
    model = kernmill.load("m")
    expected = model.decision_function(pd.DataFrame({"x": moments + first}))
    np.testing.assert_allclose(model.decision_function(pd.DataFrame({"x": moments + later})), expected, atol=1e-6)
    assert (
        cli("evaluate", table(moments + later, np.arange(48) % 24 < 7), "--model", "m").report["metrics"]["accuracy"]
        == 1
    )


def test_a_named_zone_has_its_summer_time():
    clocks, zone = [datetime(2024, 1, 14, 8), datetime(2024, 7, 14, 8)], ZoneInfo("Europe/Berlin")
    zoned = [own.replace(tzinfo=zone) for own in clocks]
    in_berlin, in_none = trained(zoned, "t.parquet"), trained(clocks, "t.parquet")
    for later in (clocks, list(map(str, clocks)), zoned, [own.astimezone(UTC).isoformat() for own in zoned]):
        assert seconds(in_berlin, later) == [own.timestamp() for own in zoned]
    for later in (zoned, list(map(str, zoned))):
        assert seconds(in_none, later) == [utc(2024, 1, 14, 8), utc(2024, 7, 14, 8)]


def test_a_time_without_a_zone_among_others():
    written = ["2024-03-04 08:00", "2024-03-04 09:00+09:00"]
    assert seconds(trained(written), written) == [utc(2024, 3, 3, 23), utc(2024, 3, 4)]


def test_a_time_without_a_zone_is_refused_after_several(cli):
    cli("train", table(["2024-01-14 08:00+01:00", "2024-07-14 08:00+02:00"] * 5), *SVM)
    later = table(["2024-07-14 08:00+03:00", "2024-07-14 08:00"])
    cli("predict", later, "--model", "m", check=False).refused("t.csv:3", "'2024-07-14 08:00'", "offset")


def test_a_stated_format_with_a_zone():
    form, written = "%d/%b/%Y:%H:%M:%S %z", ["04/Mar/2024:08:00:00 +0900"] * 2
    assert seconds(trained(written, date_format=form), written)[0] == utc(2024, 3, 3, 23)
    assert seconds(trained(["2024-03-04 08:00"] * 2), written, date_format=form)[0] == utc(2024, 3, 4, 8)


@pytest.mark.parametrize(
    ("form", "shift"),
    [("%Y%m%dT%H%M%SZ", 0), ("%Y%m%dT%H%M", 0), ("%Y%m%dT%H%M%S.250+0100", 3600), ("%Y-%m-%dT%H%M%SZ", 0)],
)
def test_compact_times(form, shift):
    moments = [datetime(2025, 3, 1, 8, 6, tzinfo=UTC) + timedelta(minutes=977 * step) for step in range(40)]
    written = [own.strftime(form) for own in moments]
    assert seconds(trained(written), written) == [own.timestamp() - shift for own in moments]
