"""Training decides how each column is read, so a row's score does not depend on the rows beside it."""

import warnings
from datetime import date, datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import kernmill
from kernmill.cli import main
from kernmill.core.errors import InputError, KernmillWarning
from kernmill.sklearn import KernelClassifier, KernelSVC, SMLClassifier
from mixed_tables import FEATURES, customers, saved

pytestmark = pytest.mark.filterwarnings("ignore:(missing values were filled in|unseen categories|.*may be a leak)")
FIXED = {"method": "logistic", "C": 10, "gamma": 0.2, "centres": 60}
FLAGS = [f"--{name}={value}" for name, value in FIXED.items()]
RANDOM = np.random.default_rng(0)
AMOUNTS, LATITUDES = RANDOM.uniform(0.2, 12, 300).round(3), RANDOM.uniform(47, 54, 300).round(5)
DAYS = pd.Timestamp("2024-01-01") + pd.to_timedelta(RANDOM.integers(0, 365, 300), "D")
TABLES = {
    "point": {"amount": [f"{1000 * amount + 0.25:,.2f}" for amount in AMOUNTS], "size": LATITUDES},
    "no mark": {"amount": (1000 * AMOUNTS).astype(int), "size": LATITUDES.astype(int)},
    "two marks": {"amount": [f"{amount:.3f}".replace(".", ",") for amount in AMOUNTS], "size": LATITUDES},
    "month first": {"day": DAYS.strftime("%m/%d/%Y")},
    "iso": {"day": DAYS.strftime("%Y-%m-%d")},
}


def trained(table, folder, *flags, suffix=".csv"):
    assert (
        main(["train", str(saved(table, folder / f"train{suffix}")), "--model", str(folder / "m"), *FLAGS, *flags]) == 0
    )
    return folder / "m"


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    paths = {}
    for name, columns in TABLES.items():
        label = DAYS.month > 6 if "day" in columns else AMOUNTS > 2
        table = pd.DataFrame(columns).assign(label=label.astype(int))
        paths[name] = trained(table, tmp_path_factory.mktemp("model"), "--scale=standard")
    return paths


@pytest.fixture(params=["command", "frame", "dicts", "sklearn"])
def scored(request, cli, tmp_path):
    """The scores of some columns, and the warnings about their spelling. A refusal is an InputError."""

    def by_command(model, rows):
        output = tmp_path / "out.parquet"
        report = cli(
            "predict", saved(rows, tmp_path / "new.csv"), "--model", model, "--output", output, check=False
        ).report
        if report["status"] == "failed":
            raise InputError(report["error"])
        return pd.read_parquet(output)["score"].to_numpy(), report["assumptions"]

    def in_python(model, rows):
        loaded = KernelClassifier.load(model) if request.param == "sklearn" else kernmill.load(model)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            scores = loaded.decision_function(rows.to_dict("records") if request.param == "dicts" else rows)
        return scores, [str(warning.message) for warning in caught]

    def run(model, **columns):
        scores, warned = (by_command if request.param == "command" else in_python)(model, pd.DataFrame(columns))
        return scores, [message for message in warned if "not written as in training" in message]

    return run


def assert_same(scores, expected):
    np.testing.assert_allclose(scores, expected, atol=2e-4)


def at_row(number):
    return f"(new.csv:{number + 1}|X row {number}): "


def test_a_typo_is_an_error_and_changes_no_other_row(models, scored):
    amounts = ["7,500", "8,200", "6,900"]
    assert_same(
        scored(models["point"], amount=amounts, size=50)[0],
        scored(models["point"], amount=[7500, 8200, 6900], size=50)[0],
    )
    with pytest.raises(InputError, match=at_row(4) + "'12,5'.*decimal"):
        scored(models["point"], amount=[*amounts, "12,5"], size=50)
    with pytest.raises(InputError, match=at_row(2) + "'12,5'.*decimal"):
        scored(models["point"], amount=["7", "12,5"], size=50)
    with pytest.raises(InputError, match=at_row(4) + "'12,5'.*decimal"):
        scored(models["point"], amount=[*amounts, "12,5", "13,5"], size=50)


def test_a_skipped_typo_changes_no_other_row(cli, models, tmp_path):
    rows, output = pd.DataFrame({"amount": ["7,500", "12,5"], "size": 50}), tmp_path / "out.parquet"
    cli("predict", saved(rows, tmp_path / "d.csv"), "--model", models["point"], "--output", output, "--max-bad-rows", 1)
    expected = kernmill.load(models["point"]).decision_function({"amount": 7500, "size": 50})
    assert_same(pd.read_parquet(output)["score"], [*expected, np.nan])


def test_each_column_keeps_its_own_mark(models, scored):
    expected, _ = scored(models["two marks"], amount=["1,25"], size=[52.52001])
    assert expected < 0 < scored(models["two marks"], amount=[1250], size=[52.52001])[0]
    assert_same(scored(models["two marks"], amount=["1,250"], size=[52.52001])[0], expected)
    assert_same(scored(models["two marks"], amount=["1,250", "0,500"], size=[52.52001, 48.1])[0][:1], expected)


@pytest.mark.parametrize("neighbours", [[], ["0,5"], ["0.5"], ["8,200", "12,5"]])
def test_a_column_that_showed_no_mark_refuses_an_open_comma(models, scored, neighbours):
    with pytest.raises(InputError, match=at_row(1) + ".*'7,500'.*decimal"):
        scored(models["no mark"], amount=["7,500", *neighbours], size=50)


@pytest.mark.parametrize("model", ["point", "no mark"])
def test_input_that_has_the_other_mark_throughout_is_read_so_and_says_so(models, scored, model):
    """Only the second column shows the mark."""
    expected, warned = scored(models[model], amount=[7500, 1200, 900], size=[50.5, 48.25, 53])
    scores, (warning,) = scored(models[model], amount=["7.500", "1.200", "900"], size=["50,5", "48,25", "53"])
    assert_same(scores, expected)
    assert "decimal" in warning and not warned


def test_one_value_against_the_other_mark_keeps_the_stored_one(models, scored):
    with pytest.raises(InputError, match=at_row(1) + "'1,5'.*decimal"):
        scored(models["point"], amount=["1,5", "2,5", "3,5", "4.5"], size=50)


def test_the_mark_is_decided_once_for_all_the_files(cli, models, tmp_path):
    (tmp_path / "parts").mkdir()
    for number, amounts in enumerate([["7.500"], ["1200,5", "900,5"]]):
        saved(pd.DataFrame({"amount": amounts, "size": 50}), tmp_path / f"parts/{number}.parquet")
    cli("predict", tmp_path / "parts", "--model", models["point"], "--output", tmp_path / "out.parquet")
    expected = kernmill.load(models["point"]).decision_function(
        pd.DataFrame({"amount": [7500, 1200.5, 900.5], "size": 50})
    )
    assert_same(pd.read_parquet(tmp_path / "out.parquet")["score"], expected)


def test_a_date_keeps_its_stored_order(models, scored):
    expected, _ = scored(models["month first"], day=["2024-03-10", "2024-11-02"])
    assert_same(scored(models["month first"], day=["03/10/2024", "11/02/2024"])[0], expected)
    with pytest.raises(InputError, match=at_row(3) + "'25/12/2024'.*date.format"):
        scored(models["month first"], day=["03/10/2024", "11/02/2024", "25/12/2024"])


@pytest.mark.parametrize("neighbours", [[], ["25/12/2024"], ["12/25/2024"]])
def test_a_column_of_iso_dates_refuses_an_open_order(models, scored, neighbours):
    with pytest.raises(InputError, match=at_row(1) + "'03/10/2024'.*date.format"):
        scored(models["iso"], day=["03/10/2024", *neighbours])


@pytest.mark.parametrize("model", ["month first", "iso"])
def test_input_that_has_another_date_format_throughout_is_read_so_and_says_so(models, scored, model):
    scores, (warning,) = scored(models[model], day=["03/10/2024", "25/12/2024", "14/01/2024"])
    assert_same(scores, scored(models[model], day=["2024-10-03", "2024-12-25", "2024-01-14"])[0])
    assert "%d/%m/%Y" in warning


def test_a_stated_spelling_comes_before_the_stored_one(models):
    stated = (
        KernelClassifier.load(models["point"])
        .set_params(decimal=",")
        .decision_function({"amount": "7,500", "size": 50})
    )
    assert_same(stated, kernmill.load(models["point"]).decision_function({"amount": 7.5, "size": 50}))
    dated = KernelClassifier.load(models["month first"]).set_params(date_format="%d/%m/%Y")
    assert_same(dated.decision_function({"day": "03/10/2024"}), dated.decision_function({"day": "2024-10-03"}))
    with pytest.raises(InputError, match="no date like %d/%m/%Y"):
        dated.predict({"day": "12/25/2024"})


def test_a_format_that_is_stated_for_one_column_leaves_the_other_alone():
    table = pd.DataFrame({"a": DAYS.strftime("%Y%m%d"), "b": DAYS.strftime("%d.%m.%Y")})
    fitted = KernelClassifier(date_format="%Y%m%d", **FIXED).fit(table, DAYS.month > 6)
    scores = fitted.decision_function({"a": "20241003", "b": "03.10.2024"})
    assert_same(scores, fitted.decision_function({"a": "2024-10-03", "b": "2024-10-03"}))


@pytest.mark.parametrize(
    ("model", "rows"),
    [
        (
            "two marks",
            [{"amount": 1.125, "size": 50}, {"amount": "2,5", "size": "50.5"}, {"amount": True, "size": None}],
        ),
        ("iso", [{"day": date(2024, 3, 4)}, {"day": datetime(2024, 3, 4, 13, 30)}]),
        ("iso", [{"day": "2024-03-04T10:00Z"}, {"day": "2024-03-04 13:30"}, {"day": "2024-3-4 1:00+05:30"}]),
    ],
)
def test_a_value_is_not_bent_to_its_neighbours_type(models, model, rows):
    loaded = kernmill.load(models[model])
    alone = np.concatenate([loaded.decision_function(row) for row in rows])
    assert_same(loaded.decision_function(rows), alone)
    assert_same(loaded.decision_function(pd.DataFrame(rows)), alone)


def test_an_array_has_the_gaps_of_its_frame(tmp_path):
    gap = np.arange(300) % 5 == 0
    frame = pd.DataFrame({"amount": np.where(gap, -999, AMOUNTS), "size": LATITUDES - 50})
    model = trained(frame.assign(label=(AMOUNTS > 2).astype(int)), tmp_path, "--na-values=-999")
    loaded = kernmill.load(model)
    expected = loaded.decision_function(frame.replace(-999, np.median(AMOUNTS[~gap])))
    for X in (frame, frame.to_numpy(), frame.replace(-999, np.nan).to_numpy(), sparse.csr_array(frame.to_numpy())):
        assert_same(loaded.decision_function(X), expected)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "X does not have valid feature names")
            assert_same(KernelClassifier.load(model).decision_function(X), expected)


def test_a_day_that_stands_for_a_gap_does_so_in_any_spelling():
    fitted = KernelClassifier(na_values="2099-12-31", **FIXED).fit(pd.DataFrame(TABLES["month first"]), DAYS.month > 6)
    for day in ("12/31/2099", "2099-12-31 00:00:00", datetime(2099, 12, 31)):
        assert_same(fitted.decision_function({"day": day}), fitted.decision_function({"day": None}))


@pytest.mark.parametrize(
    ("estimator", "columns"),
    [
        (KernelClassifier(**FIXED), FEATURES),
        (KernelClassifier(**FIXED), ["spend", "visits"]),
        (KernelSVC(C=1, gamma=1, probability=True), ["visits", "active"]),
        (SMLClassifier(method="sml", gamma=1), ["visits", "active"]),
    ],
)
def test_no_rows_give_an_empty_result(tmp_path, estimator, columns):
    table = customers(80)
    frame = table[columns]
    estimator.fit(frame, table["label"]).save(tmp_path / "m")
    loaded = kernmill.load(tmp_path / "m")
    for empty in (frame[:0], pl.from_pandas(frame[:0]), pd.DataFrame(columns=columns), []):
        assert loaded.predict(empty).shape == loaded.decision_function(empty).shape == (0,)
        assert loaded.predict(empty).dtype == loaded.classes_.dtype
        assert loaded.predict_proba(empty).shape == loaded.predict_top_k(empty, 2).shape == (0, 2)
    explained = loaded.explain(frame[:0])
    assert not len(explained) and explained.dtypes.equals(loaded.explain(frame[:1]).dtypes)
    assert loaded.predict(frame[:3].to_dict("records")).tolist() == loaded.predict(frame[:3]).tolist()


def test_dicts_are_matched_by_name(models):
    loaded, row = kernmill.load(models["point"]), {"amount": 7500, "size": 50}
    assert_same(loaded.decision_function({"note": [], "SIZE": 50, "amount": 7500}), loaded.decision_function(row))
    assert loaded.explain(row)["reasons"][0][0]["column"] == "amount"
    with pytest.raises(InputError, match="X row 2: there is no column 'size', only 'amount'"):
        loaded.predict([row, {"amount": 1}])
    with pytest.raises(InputError, match="X row 2: it is a list"):
        loaded.predict([row, [1, 2]])
    with pytest.warns(KernmillWarning, match="1 in 'size'"):
        loaded.predict(row | {"size": None})


def test_a_model_of_arrays_refuses_dicts(tmp_path):
    KernelSVC(C=1, gamma=1).fit(AMOUNTS[:, None], AMOUNTS > 2).save(tmp_path / "m")
    with pytest.raises(InputError, match="must be an array"):
        kernmill.load(tmp_path / "m").predict({"amount": 1})


def random_number_column(random, rows):
    """Each maker gives the text of its values, and a signal for the label."""
    values = random.lognormal(random.uniform(0, 8), 1, rows)
    text = pd.Series(values).map(random.choice(["{:.0f}", "{:.3f}", "{:,.2f}", "${:.2f}", "{:.1f}%"]).format)
    if random.random() < 0.5:
        text = text.str.translate(str.maketrans(".,", ",."))
    return text, values > np.median(values)


def random_date_column(random, rows):
    moments = pd.Timestamp("2023-01-01") + pd.to_timedelta(random.integers(0, 700 * 1440, rows), "min")
    formats = ["%Y-%m-%d", "%Y-%m-%dT%H:%M:%S+02:00", "%d/%m/%Y", "%m/%d/%Y %I:%M %p", "%d.%m.%y", "%b %d, %Y"]
    return pd.Series(moments.strftime(str(random.choice(formats)))), moments.year == 2024


def random_category_column(random, rows):
    text = pd.Series(random.choice(["basic", " plus", "café", "TRUE", "007", "a,b", "gold"], rows))
    return text.mask(random.random(rows) < 0.03, "rare" + text.index.astype(str)), text == "basic"


def random_text_column(random, rows):
    words = random.choice(["late", "bill", "Router", "fine", "12,5", "again", "été", "!"], (rows, 5))
    return pd.Series(map(" ".join, words)), words[:, 0] == "late"


def random_vector_column(random, rows):
    vectors = random.normal(3, 10, (rows, random.choice([1, 5, 40]))).astype(random.choice(["float32", "float64"]))
    return pd.Series([None if random.random() < 0.2 else vector for vector in vectors]), vectors[:, 0] > 3


def random_table(seed, rows, has_vectors):
    """Text as in a file, but for the vectors. It has a column of every kind, and some more."""
    random = np.random.default_rng(seed)
    makers = [random_number_column, random_date_column, random_category_column, random_text_column]
    makers += [random_number_column, *random.choice(makers[:3], 2)]
    table, signal = pd.DataFrame(), random.normal(0, 0.5, rows)
    for place in random.permutation(len(makers)):
        text, own = makers[place](random, rows)
        is_gap = random.random(rows) < random.choice([0, 0.1])
        table[f"c{place}"] = text.mask(is_gap, pd.Series(random.choice(["", "NA", "-999", "lost"], rows)))
        signal += np.asarray(own)
    if has_vectors:
        vectors, own = random_vector_column(random, rows)
        table.insert(random.integers(len(makers)), "v", vectors)
        signal += own
    return table, (signal > np.median(signal)).astype(int)


@pytest.mark.filterwarnings("error:.*not written as in training")
@pytest.mark.parametrize(("seed", "has_vectors"), [(seed, seed >= 8) for seed in range(12)])
def test_a_row_has_one_score_in_any_batch_and_on_every_surface(cli, tmp_path, seed, has_vectors):
    rows, new_rows = 1100 if seed % 4 == 0 else 200, 16  # from 1,000 rows on, there are rates
    table, labels = random_table(seed, rows + new_rows, has_vectors)
    suffix = ".parquet" if has_vectors else ".csv"
    training, new = table[:rows], table[rows:]
    model = trained(training.assign(label=labels[:rows]), tmp_path, "--na-values=-999,lost", suffix=suffix)
    loaded = kernmill.load(model)
    fitted = KernelClassifier(na_values=[-999, "lost"], **FIXED).fit(training, labels[:rows])
    assert set(fitted.columns_.values()) == {"number", "date", "category", "text", *["vector"] * has_vectors}

    def by_command(batch):
        cli("predict", saved(batch, tmp_path / f"new{suffix}"), "--model", model, "--output", tmp_path / "out.parquet")
        return pd.read_parquet(tmp_path / "out.parquet")["score"]

    surfaces = [
        by_command,
        loaded.decision_function,
        lambda batch: loaded.decision_function(batch.to_dict("records")),
        fitted.decision_function,
    ]
    alone = np.concatenate([loaded.decision_function(row) for row in new.to_dict("records")])
    assert len(np.unique(alone.round(3))) > new_rows / 2
    random = np.random.default_rng(seed)
    for surface in surfaces:
        for size in (1, 3, new_rows):
            chosen = random.permutation(new_rows)[:size]
            assert_same(surface(new.iloc[chosen]), alone[chosen])
