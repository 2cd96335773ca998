"""A nightly pipeline whose table changes under it."""

import numpy as np
import pandas as pd
import pytest

import kernmill
from mixed_tables import customers, saved

CONFIG = """
data = "{folder}/{{date}}.csv"
model = "{folder}/model"
id-col = "id"
method = "logistic"
centres = 100
gamma = 0.03
C = 5
target-label = "leave"
min-recall = 0.85
[gate]
require = ["recall[leave]>=0.7"]
max-drop = 0.04
{gate}
[score]
data = "{folder}/new.csv"
output = "{folder}/scores-{{date}}.parquet"
"""
pytestmark = pytest.mark.filterwarnings("ignore:missing values were filled in")


def table_of(day, rows=1200):
    return customers(rows, seed=day).drop(columns="remark").assign(id=np.arange(rows) + 10_000 * day)


@pytest.fixture
def night(cli, tmp_path):
    def run(day, table, to_score, *flags, gate=""):
        saved(table, tmp_path / f"2026-03-0{day}.csv")
        saved(to_score, tmp_path / "new.csv")
        (tmp_path / "p.toml").write_text(CONFIG.format(folder=tmp_path, gate=gate))
        return cli("pipeline", "--config", tmp_path / "p.toml", "--run-id", f"2026-03-0{day}", *flags, check=False)

    return run


def drift_warnings(outcome):
    return [warning for warning in outcome.report["warnings"] if "drifted" in warning]


def test_four_nights(cli, night, tmp_path):
    new = table_of(9, rows=400)
    first = night(1, table_of(1), new)
    assert first.status == 0 and not drift_warnings(first)
    first_scores = pd.read_parquet(tmp_path / "scores-2026-03-01.parquet")

    # A category vanishes. The models are compared, and the new one no longer knows it.
    second = night(2, table_of(2).query("plan != 'café'"), new)
    assert second.status == 0 and second.report["live_metrics"]["pr_auc"] > 0.8
    assert "'plan' ('café': 2" in drift_warnings(second)[0] and "0% now" in drift_warnings(second)[0]
    assert "unseen categories" in " ".join(second.report["warnings"] + second.report["assumptions"])

    # A column is dropped. The live model cannot be measured, and the advice works.
    third = night(3, table_of(3).drop(columns="visits"), new)
    third.refused("needs 'visits'", "compare = false")
    assert kernmill.load(tmp_path / "model").threshold_ == second.report["threshold"]
    third = night(3, table_of(3).drop(columns="visits"), new, gate="compare = false")
    assert third.status == 0 and "live_metrics" not in third.report

    # A column drifts in the rows to score.
    fourth = night(4, table_of(4).drop(columns="visits"), new.assign(spend=new["spend"] * 100))
    (warning,) = drift_warnings(fourth)
    assert fourth.status == 0 and "'spend' (values outside" in warning and "'plan'" not in warning
    assert max(fourth.report["drift"], key=fourth.report["drift"].get) == "spend"

    cli("rollback", "--model", tmp_path / "model", "--to", "2026-03-01")
    restored = kernmill.load(tmp_path / "model")
    assert restored.threshold_ == first.report["threshold"] != fourth.report["threshold"]
    assert restored.predict(new).tolist() == first_scores["prediction"].tolist()
    np.testing.assert_allclose(restored.predict_proba(new)[:, 0], first_scores["probability"], atol=1e-5)


def test_a_column_that_is_only_ignored_still_lets_the_models_be_compared(night):
    new = table_of(9, rows=100)
    night(1, table_of(1), new)
    harmful = night(2, table_of(2), new, "--ignore-col", "spend")
    assert harmful.status == 3 and "AUC is" in harmful.err and "for the live model" in harmful.err
    harmless = night(2, table_of(2), new, "--ignore-col", "visits")
    assert harmless.status == 0 and harmless.report["live_metrics"]


def test_predict_measures_drift_by_the_stability_index(cli, tmp_path):
    def table(counts):
        kinds = np.repeat(["x", "y", "z"], counts)
        return pd.DataFrame({"kind": kinds, "label": np.arange(len(kinds)) % 2})

    before, now = np.array([500, 300, 200]), np.array([100, 300, 600])
    cli("train", saved(table(before), tmp_path / "d.csv"), "--model", tmp_path / "m", "--C", 1, "--gamma", 1)
    outcome = cli("predict", saved(table(now), tmp_path / "n.csv"), "--model", tmp_path / "m", "--partitions", 3)
    assert outcome.report["drift"] == {"kind": pytest.approx((now - before) / 1000 @ np.log(now / before))}
    assert drift_warnings(outcome) and not drift_warnings(cli("predict", tmp_path / "d.csv", "--model", tmp_path / "m"))


def test_a_flag_that_takes_a_new_value_has_drifted(cli, tmp_path):
    table = pd.DataFrame({"flag": np.arange(400) % 2, "label": np.arange(400) % 3 == 0})
    cli("train", saved(table, tmp_path / "d.csv"), "--model", tmp_path / "m", "--C", 1, "--gamma", 1)
    outcome = cli(
        "predict", saved(table.assign(flag=table["flag"] * 999), tmp_path / "n.csv"), "--model", tmp_path / "m"
    )
    assert "values outside 0 to 1: 0% of the rows then, 50% now" in drift_warnings(outcome)[0]


def test_models_of_different_questions_are_not_compared(night):
    night(1, table_of(1), table_of(9, rows=100))
    night(2, table_of(2), table_of(9, rows=100), "--positive-label", "leave").refused(
        "positive-label", "compare = false"
    )
