"""Drift in a table whose days differ, and drift as a requirement."""

import numpy as np
import pandas as pd
import pytest

from mixed_tables import saved

QUICK = ("--label-col", "label", "--method", "logistic", "--centres", 20, "--C", 1, "--gamma", 0.1)
PIPELINE = """
data = "{folder}/train.csv"
model = "{folder}/published"
{top}
[gate]
{gate}
[score]
data = "{folder}/new.csv"
output = "{folder}/scores.csv"
{score}
"""


def sales(first_day, days, rows_a_day=100):
    """Each day has one temperature and one shift. Price and shop do not depend on the day."""
    random = np.random.default_rng(first_day)
    day = np.repeat(np.arange(days), rows_a_day)
    price = random.normal(size=len(day))
    return pd.DataFrame(
        {
            "born": (pd.Timestamp("1970-01-01") + pd.to_timedelta(np.round(price * 8), "D")).strftime("%Y-%m-%d"),
            "sold": (pd.Timestamp("2025-01-01") + pd.to_timedelta(first_day + day, "D")).strftime("%Y-%m-%d"),
            "warmth": 15 + 10 * np.sin(first_day + day),
            "shift": np.array(["red", "green", "blue"])[(first_day + day) % 3],
            "price": price,
            "shop": random.choice(["north", "south"], len(day)),
            "label": price + random.normal(size=len(day)) > 0,
        }
    )


@pytest.fixture
def predict(cli, tmp_path):
    cli("train", saved(sales(0, 60), tmp_path / "train.csv"), "--model", tmp_path / "m", *QUICK)

    def run(table, *flags):
        arguments = ("--model", tmp_path / "m", "--output", tmp_path / "scores.csv", *flags)
        return cli("predict", saved(table, tmp_path / "new.csv"), *arguments, check=False)

    return run


def drifted(outcome):
    warnings = " ".join(warning for warning in outcome.report["warnings"] if "drifted" in warning)
    return {name for name in ("warmth", "shift", "price", "shop") if repr(name) in warnings}


def test_an_ordinary_day_has_not_drifted(predict):
    for day in (60, 62, 63):
        outcome = predict(sales(day, 1, 500), "--require", "drift", "--require", "drift<=0.25")
        assert outcome.status == 0 and not drifted(outcome)


def test_without_its_dates_the_same_day_looks_drifted(cli, tmp_path):
    cli(
        "train",
        saved(sales(0, 60).drop(columns=["born", "sold"]), tmp_path / "d.csv"),
        "--model",
        tmp_path / "m",
        *QUICK,
    )
    outcome = cli("predict", saved(sales(60, 1, 500), tmp_path / "new.csv"), "--model", tmp_path / "m")
    assert drifted(outcome) == {"warmth", "shift"}


def test_what_no_day_of_training_had_is_drift(predict):
    day = sales(60, 1, 500)
    changes = {"warmth": day["warmth"] * 1.8 + 32, "shift": "night", "price": day["price"] + 1, "shop": "north"}
    for name, values in changes.items():
        assert drifted(predict(day.assign(**{name: values}))) == {name}
    assert drifted(predict(day.assign(warmth=np.nan))) == {"warmth"}


def test_a_column_that_days_do_not_change_keeps_the_plain_index(predict):
    before = sales(0, 60)["shop"].value_counts(normalize=True)[["north", "south"]].to_numpy()
    now = np.array([0.8, 0.2])
    outcome = predict(sales(60, 1, 500).assign(shop=np.repeat(["north", "south"], [400, 100])))
    assert outcome.report["drift"]["shop"] == pytest.approx((now - before) @ np.log(now / before))


def test_a_missed_requirement_writes_no_scores(predict, tmp_path):
    day = sales(60, 1, 500)
    dearer = day.assign(price=day["price"] + 1)
    for requirement in ("drift", "drift[price]", "drift<0.25", "drift[price] <= 0.5"):
        outcome = predict(dearer, "--require", requirement)
        assert outcome.status == 3 and "price" in outcome.report["error"] and outcome.report["drift"]["price"] > 0.5
    few = predict(day[:20], "--require", "drift")
    assert few.status == 3 and "50 rows" in few.err
    assert not (tmp_path / "scores.csv").exists()
    assert predict(dearer, "--require", "drift[shop]", "--require", "drift<5").status == 0
    assert len(pd.read_csv(tmp_path / "scores.csv")) == 500


def test_requirements_that_cannot_be_checked_are_refused(cli, predict, tmp_path):
    day = sales(60, 1)
    predict(day, "--require", "drift[prize]<1").refused("drift[prize]", "'price'")
    predict(day, "--require", "drift[sold]").refused("drift[sold]")
    predict(day, "--require", "drift>=0.2").refused("drift<=0.25")
    predict(day, "--require", "auc>0.5").refused("kernmill evaluate")
    cli("cv", tmp_path / "train.csv", *QUICK, "--require", "drift", check=False).refused("no drift")
    (tmp_path / "d.svm").write_text("1 1:1\n-1 1:-1\n")
    arguments = ("--test", tmp_path / "d.svm", "--model", tmp_path / "svm", "--require", "drift")
    cli("train", tmp_path / "d.svm", *arguments, check=False).refused("table")


def test_predict_passes_over_the_metrics_of_a_shared_configuration(predict, tmp_path):
    (tmp_path / "shared.toml").write_text('require = ["accuracy>=0.99", "drift"]')
    day = sales(60, 1, 500)
    assert predict(day, "--config", tmp_path / "shared.toml").status == 0
    assert predict(day.assign(shop="north"), "--config", tmp_path / "shared.toml").status == 3
    predict(day, "--config", tmp_path / "shared.toml", "--require", "auc>0.5").refused("kernmill evaluate")


def test_train_and_evaluate_take_it_beside_metrics(cli, tmp_path):
    data, day = saved(sales(0, 60), tmp_path / "train.csv"), sales(60, 1, 500)
    usual, changed = saved(day, tmp_path / "usual.csv"), saved(day.assign(shop="north"), tmp_path / "changed.csv")
    flags = ("--model", tmp_path / "m", "--require", "drift", "--require", "accuracy>0.6")
    assert cli("train", data, "--test", changed, *QUICK, *flags, check=False).status == 3
    assert not (tmp_path / "m").exists()
    cli("train", data, "--test", usual, *QUICK, *flags)
    assert [cli("evaluate", path, *flags, check=False).status for path in (usual, changed)] == [0, 3]


@pytest.fixture
def pipeline(cli, tmp_path):
    saved(sales(0, 60), tmp_path / "train.csv")

    def run(to_score, top="", gate="", score=""):
        saved(to_score, tmp_path / "new.csv")
        (tmp_path / "p.toml").write_text(PIPELINE.format(folder=tmp_path, top=top, gate=gate, score=score))
        return cli("pipeline", "--config", tmp_path / "p.toml", "--run-id", "night", *QUICK, check=False)

    return run


@pytest.mark.parametrize("place", ["top", "score"])
def test_a_pipeline_scores_only_when_the_rows_are_mended(pipeline, tmp_path, place):
    day, requirement = sales(60, 1, 500), {place: 'require = ["drift"]'}
    stopped = pipeline(day.assign(price=day["price"] * 100), **requirement)
    assert stopped.status == 3 and "no scores were written" in stopped.err
    assert not (tmp_path / "scores.csv").exists()
    assert pipeline(day, **requirement).report["scored_rows"] == 500


def test_a_pipeline_refuses_a_misplaced_requirement_before_it_trains(pipeline, tmp_path):
    day = sales(60, 1)
    pipeline(day, gate='require = ["drift"]').refused("under [score]")
    pipeline(day, score='require = ["auc>0.5"]').refused("under [gate]")
    pipeline(day, score='require = ["drift[prize]"]').refused("drift[prize]")
    assert not (tmp_path / "published").exists()
