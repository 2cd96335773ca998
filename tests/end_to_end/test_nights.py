"""A month of a nightly job that predicts the next day's sales."""

import json
import shutil
import signal
import subprocess
import sys
from operator import attrgetter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import kernmill
from support import spark_submit

FIRST_NIGHT, ROWS_A_DAY, NOISE = 60, 60, 0.5
NEW_SHOP, SHIFT, BROKEN_FILE, BROKEN_DAY, KILLED, ON_SPARK = 64, 69, 66, 84, 78, (65, 66, 70)
CONFIG = """
data = "sales.csv"
label-col = "sold"
model = "model"
start-from = "model"
effort = "quick"
report = ["reports/{date}.json"]
[publish]
keep = 4
[score]
data = "next/{date}.csv"
output = "scores/{date}.parquet"
"""
# It dies when the new model's files are written, and are not yet live.
KILLING = """
import os, signal, sys
from kernmill.cli import main
from kernmill.store import versions
versions.commit = lambda *arguments: os.kill(os.getpid(), signal.SIGKILL)
main(sys.argv[1:])
"""


@pytest.fixture(autouse=True)
def job(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("job.toml").write_text(CONFIG)
    Path("next").mkdir()


def date_of(day):
    return str((pd.Timestamp("2026-01-01") + pd.Timedelta(days=day)).date())


def rows_of(day):
    random = np.random.default_rng(day)
    shop, price = random.integers(5 + (day >= NEW_SHOP), size=ROWS_A_DAY), random.normal(size=ROWS_A_DAY)
    sold = 20 + np.array([0, 1, -1, 0.5, 2, -3])[shop] - 1.5 * price + 5 * (day >= SHIFT)
    frame = pd.DataFrame({"day": date_of(day), "shop": [f"s{own}" for own in shop], "price": price.round(3)})
    return frame.assign(sold=(sold + NOISE * random.normal(size=ROWS_A_DAY)).round(3))


def prepare(night):
    """The files of that night, and its command."""
    frame = pd.concat(map(rows_of, range(night + 1)), ignore_index=True)
    if broken := {BROKEN_FILE: len(frame), BROKEN_DAY: ROWS_A_DAY}.get(night):
        frame.loc[len(frame) - broken :, "sold"] = np.random.default_rng(0).permutation(frame["sold"][-broken:])
    frame.to_csv("sales.csv", index=False)
    rows_of(night + 1).drop(columns="sold").to_csv(f"next/{date_of(night)}.csv", index=False)
    return "--config", "job.toml", "--date", date_of(night)


def scores_of(night):
    return pd.read_parquet(f"scores/{date_of(night)}.parquet")["prediction"].to_numpy()


def report_of(night):
    return json.loads(Path(f"reports/{date_of(night)}.json").read_text())


def test_thirty_nights(cli):
    nights, live, errors = range(FIRST_NIGHT, FIRST_NIGHT + 30), None, {}
    for night in nights:
        command = prepare(night)
        if night == KILLED:
            killed = subprocess.run([sys.executable, "-c", KILLING, "pipeline", *command], capture_output=True)
            assert killed.returncode == -signal.SIGKILL
            np.testing.assert_allclose(kernmill.load("model").predict(rows_of(night)), scores_of(night - 1), atol=1e-4)
        if night in ON_SPARK:
            status, report = spark_submit("pipeline", *command).returncode, report_of(night)
            assert report["engine"] == "spark"
        else:
            status, report = attrgetter("status", "report")(cli("pipeline", *command, check=False))
        is_broken = night in (BROKEN_FILE, BROKEN_DAY)
        live = live if is_broken else date_of(night)
        assert (status, report["model_version"]) == (3 * is_broken, live), report.get("error")
        errors[night] = np.sqrt(np.mean((scores_of(night) - rows_of(night + 1)["sold"]) ** 2))

    surprised = {NEW_SHOP - 1, NEW_SHOP, SHIFT - 1, SHIFT, SHIFT + 1}  # no night can foresee the next day's change
    assert max(error for night, error in errors.items() if night not in surprised) < 2 * NOISE, errors
    assert np.median(list(errors.values())) < 1.25 * NOISE
    assert len(list(Path("model/gated-models").iterdir())) <= 5  # those kept, and the killed run's

    cli("rollback", "--model", "model", "--to", date_of(nights[-3]))
    cli("predict", f"next/{date_of(nights[-3])}.csv", "--model", "model", "--output", "again.parquet")
    np.testing.assert_array_equal(pd.read_parquet("again.parquet")["prediction"], scores_of(nights[-3]))


def test_the_live_model_is_measured_as_it_was_before_it_saw_the_held_out_rows(cli):
    """Those rows are the same on both nights, so its figure must be the very one of its own gate."""
    first = cli("pipeline", *prepare(SHIFT)).report
    second = cli("pipeline", *prepare(SHIFT), "--run-id", "second").report
    assert first["refitted"] and second["live_metrics"] == first["metrics"]
    assert first["metrics"]["rmse"] > 1.3 > cli("evaluate", "sales.csv", "--model", "model").report["metrics"]["rmse"]

    shutil.rmtree("model/gated-models")
    assert "live_metrics" not in cli("pipeline", *prepare(SHIFT), "--run-id", "third").report


def test_without_the_refit_the_gated_model_is_published(cli):
    Path("job.toml").write_text(CONFIG.replace("keep = 4", "refit = false"))
    report = cli("pipeline", *prepare(SHIFT)).report
    assert "refitted" not in report and not Path("model/gated-models").exists()
    assert np.mean(rows_of(SHIFT + 1)["sold"] - scores_of(SHIFT)) > 4


def test_a_first_night_that_is_rejected_has_nothing_to_score_with(cli):
    outcome = cli("pipeline", *prepare(BROKEN_FILE), check=False)
    assert outcome.status == 3 and not Path("scores").exists() and "model_version" not in outcome.report


@pytest.mark.parametrize("content", [None, "", "day,shop,price,sold\n2026-01-01,s0,1,2,3\n"])
def test_a_night_whose_training_file_is_bad_still_scores(cli, content):
    cli("pipeline", *prepare(FIRST_NIGHT))
    command = prepare(FIRST_NIGHT + 1)
    Path("sales.csv").unlink() if content is None else Path("sales.csv").write_text(content)
    outcome = cli("pipeline", *command, check=False)
    assert (outcome.status, outcome.report["model_version"]) == (2, date_of(FIRST_NIGHT))
    assert "sales.csv" in outcome.report["error"] and "has written the scores" in outcome.report["error"]
    expected = kernmill.load("model").predict(rows_of(FIRST_NIGHT + 2))
    np.testing.assert_allclose(scores_of(FIRST_NIGHT + 1), expected, atol=1e-4)
