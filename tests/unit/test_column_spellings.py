"""Columns that a reader could take for something else. Each is read rightly, or refused with a remedy."""

import json
import pickle
import warnings
from decimal import Decimal

import numpy as np
import onnxruntime
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import kernmill
from kernmill.data.columns.base import columns_of
from kernmill.io.engine import Engine
from kernmill.io.readers.formats import read_dataset
from kernmill.io.readers.options import ReadOptions
from kernmill.sklearn import KernelClassifier, KernelSVC
from support import write_libsvm

AMOUNTS = np.round(np.random.default_rng(0).uniform(1, 900, 60), 2)
SVM = ("--method", "svm", "--C", 10, "--gamma", 1)


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def table(values, labels=None, path="t.csv", **options):
    labels = np.resize(["a", "b"], len(values)) if labels is None else labels
    pd.DataFrame({"x": values, "label": labels}).to_csv(path, index=False, **options)
    return path


def read(path, **options):
    """The first column's kind and values, and the warnings as one text."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        data = read_dataset(Engine(), path, ReadOptions(**options))
        columns = [columns_of(block, data.schema.kinds)[0] for block in data.blocks.collect()]
    kind = data.schema.kinds[0]
    values = pa.concat_arrays(columns).to_pylist() if kind.is_string else np.concatenate(columns)
    return kind.kind, values, " ".join(str(own.message) for own in caught)


def onnx_predictions(cli, inputs, *flags):
    outcome = cli("export", "--model", "m", "--to", "onnx", "--output", "m.onnx", *flags)
    columns = {name: np.asarray(values)[:, None] for name, values in inputs.items()}
    return onnxruntime.InferenceSession("m.onnx").run(None, columns), outcome.err


def test_only_vectors_named_features_displace_the_other_columns(cli):
    frame = pd.DataFrame({"rooms": range(20), "features": ["wifi", "pool"] * 10, "label": np.arange(20) > 9})
    frame.to_csv("t.csv", index=False)
    frame.to_parquet("words.parquet")
    frame.assign(features=[[1.0, 2.0]] * 20).to_parquet("vectors.parquet")
    for path, columns in {"t.csv": 2, "words.parquet": 2, "vectors.parquet": 1}.items():
        assert read_dataset(Engine(), path, ReadOptions()).schema.columns == ("rooms", "features")[-columns:]


@pytest.mark.parametrize(("values", "word"), [(AMOUNTS, "-"), (pd.date_range("2024-01-01", periods=60).date, "never")])
def test_a_word_in_most_rows_does_not_make_categories(cli, values, word):
    path = table([*values, *[word] * 90])
    cli("inspect", path, check=False).refused("t.csv:62", f"--na-values={word}")
    assert np.isnan(read(path, na_values=(word,))[1]).tolist() == [False] * 60 + [True] * 90


@pytest.mark.parametrize("form", ["R$ {}", "{} USD", "{}円", "EUR {}", "{} kg"])
@pytest.mark.parametrize("mark", ".,")
def test_numbers_with_one_unit(cli, form, mark):
    path = table([form.format(f"{own:.2f}".replace(".", mark)) for own in AMOUNTS], AMOUNTS > 450)
    kind, values, said = read(path)
    assert kind == "number" and "--categorical-col" in said
    np.testing.assert_allclose(values, AMOUNTS)
    cli("train", path, "--model", "m", "--scale", "standard", *SVM)
    assert kernmill.load("m").predict([{"x": form.format(800)}, {"x": 20}]).tolist() == [True, False]
    with pytest.raises(ValueError, match="GBP"):
        kernmill.load("m").predict({"x": "800 GBP"})


def test_codes_with_a_letter_are_no_numbers():
    assert read(table([f"A{own % 30}" for own in range(90)]))[0] == "category"


@pytest.mark.parametrize(
    ("values", "separator", "words", "remedy"),
    [
        (["$10", "¥10", "$20"] * 4, ",", ["t.csv:3", "'¥10'", "'$10'"], "--categorical-col=x"),
        (["850", "1.250"] * 5, ";", ["t.csv", "'x'"], "--decimal=,"),
        (
            [f"{own} {'lb' if own % 3 else 'kg'}" for own in range(60)],
            ",",
            ["t.csv:2", "'0 kg'", "'1 lb'"],
            "--categorical-col=x",
        ),
        (
            [f"{own / 7:.2f}k" if own % 3 else str(800 + own) for own in range(90)],
            ",",
            ["t.csv:3", "'0.14k'", "'800'"],
            "--categorical-col=x",
        ),
        (
            [str(800 + own) if own % 3 else f"{own / 7:.2f}k" for own in range(90)],
            ",",
            ["t.csv:2", "'0.00k'", "'801'"],
            "--categorical-col=x",
        ),
        (
            [f"Mon Mar 4 10:{own:02}:00 2024" for own in range(60)],
            ",",
            ["t.csv:2", "10:00:00"],
            "--date-format=%a %b %d %H:%M:%S %Y",
        ),
        ([f"20240304_10{own:02}00" for own in range(60)], ",", ["t.csv:2", "_100000"], "--date-format=%Y%m%d_%H%M%S"),
        ([f"call me at 10:{own:02}" for own in range(60)], ",", ["t.csv:2"], "--text-col=x"),
    ],
)
def test_an_open_reading_stops_and_its_remedy_works(cli, values, separator, words, remedy):
    path = table(values, sep=separator)
    cli("inspect", path, check=False).refused(*words, remedy.split("=")[0])
    assert cli("inspect", path, remedy).report["rows"] == len(values)


def test_a_later_amount_in_another_currency_is_refused(cli):
    cli("train", table([f"${own}" for own in AMOUNTS], AMOUNTS > 450), "--model", "m", "--scale", "standard", *SVM)
    assert kernmill.load("m").predict([{"x": "$800"}, {"x": 20}]).tolist() == [True, False]
    with pytest.raises(ValueError, match=r"row 1: '¥800'.* in \$"):
        kernmill.load("m").predict({"x": "¥800"})


def test_empty_columns_get_one_message(cli):
    pd.DataFrame({"x": range(20), "label": [0, 1] * 10} | dict.fromkeys("abcdefghij")).to_csv("t.csv", index=False)
    outcome = cli("inspect", "t.csv")
    outcome.assumed("no values", "'a', 'b'", "and 2 more")
    assert outcome.err.count("no values") == 1


@pytest.mark.parametrize(
    ("name", "content", "flags"),
    [
        ("t.csv", "x,label\n1,0.5\n2,1e40\n3,1.5\n", ()),
        ("t.csv", "x,label\n1,0\n1e40,1\n3,1\n", ()),
        ("t.svm", "0.5 1:1\n1.5 1:3\n1e40 1:2\n", ("--task", "regression")),
    ],
)
def test_a_number_beyond_the_limit_is_told_so(cli, tmp_path, name, content, flags):
    (tmp_path / name).write_text(content)
    outcome = cli("inspect", name, *flags, check=False)
    outcome.refused(f"{name}:3", "1e40", "±3.4e38")
    assert "finite" not in outcome.err


def test_three_decimals_in_a_file_of_commas_are_ordinary():
    _, values, said = read(table(["850", "1.250"] * 5))
    assert values[1] == 1.25 and not said


@pytest.mark.parametrize("method", [SVM, ("--method", "gp")])
@pytest.mark.parametrize(
    ("values", "flags"),
    [(["0117", "117"], ("--categorical-col", "x")), (["NA", "", "EU", ""], ("--keep-values", "NA"))],
)
def test_values_that_training_tells_apart_stay_apart(cli, method, values, flags):
    cli("train", table(values * 20), "--model", "m", *method, *flags)
    assert kernmill.load("m").predict([{"x": own} for own in values[:2]]).tolist() == ["a", "b"]
    outputs, _ = onnx_predictions(cli, {"x": np.array(values[:2], object)})
    assert outputs[0].tolist() == ["a", "b"]


def test_padded_codes_still_match_their_numbers():
    assert read(table(["0117", "0118"] * 5), categorical_col=("x",))[1][:2] == ["117", "118"]


def test_true_and_false_are_booleans_in_python_and_keep_their_spelling_in_files(cli):
    cli("train", table(range(20), np.arange(20) > 9), "--model", "m", *SVM)
    frame = pd.read_csv("t.csv")
    for model in (kernmill.load("m"), KernelClassifier.load("m")):
        assert model.predict(frame[["x"]]).tolist() == frame["label"].tolist()
    assert KernelClassifier.load("m").score(frame[["x"]], frame["label"]) == 1
    cli("predict", "t.csv", "--model", "m", "--output", "p.csv")
    assert set(pd.read_csv("p.csv", dtype=str)["prediction"]) == {"True", "False"}


def test_names_match_without_their_blanks(cli, tmp_path):
    (tmp_path / "t.csv").write_text("age, income,label\n" + "".join(f"1, {own},{'ab'[own > 4]}\n" for own in range(10)))
    cli("train", "t.csv", "--model", "m", *SVM)
    assert kernmill.load("m").predict(pd.read_csv("t.csv")).tolist() == list("aaaaabbbbb")


def test_nan_is_a_missing_label(cli):
    pq.write_table(pa.table({"x": [1, 2, 3], "label": [0.0, 1.0, np.nan]}), "t.parquet")
    for path in (table([1, 2, 3], ["a", "b", "nan"]), "t.parquet"):
        cli("inspect", path, check=False).refused("missing label")


def test_times_of_day_are_the_same_in_csv_and_parquet(cli):
    seconds = np.arange(40) * 2111
    times = pd.to_datetime(seconds, unit="s").time
    pd.DataFrame({"x": times, "label": seconds > 40_000}).to_parquet("t.parquet")
    in_halves = table([own.strftime("%I:%M:%S %p") for own in times], path="halves.csv")
    for path in (table(times, seconds > 40_000), "t.parquet", in_halves):
        kind, values, _ = read(path)
        assert kind == "time" and values.tolist() == seconds.tolist()
    cli("train", "t.csv", "--model", "m")
    assert cli("evaluate", "t.parquet", "--model", "m").report["metrics"]["accuracy"] > 0.9


def test_a_day_that_stands_for_a_gap_does_so_in_any_zone():
    path = table(["2024-03-04T00:00:00+09:00", "9999-12-31T00:00:00+09:00"] * 5)
    assert np.isnan(read(path, na_values=("9999-12-31",))[1]).tolist() == [False, True] * 5


def test_int96_timestamps_reach_the_year_9999():
    days = np.array(["2024-03-04", "9999-12-31"] * 5, "datetime64[us]")
    pq.write_table(pa.table({"x": days, "label": [0, 1] * 5}), "t.parquet", use_deprecated_int96_timestamps=True)
    assert read("t.parquet")[1].tolist() == days.astype("datetime64[D]").astype(int).tolist()


def test_decimals_as_categories_are_spelled_as_text_and_floats_are():
    spellings = ["0", "1.1", "0.3", "12345678901234567891", "12345678901234567892", "-7"]
    column = pa.array(map(Decimal, spellings), pa.decimal128(38, 18))
    pq.write_table(pa.table({"x": column, "label": [0, 1] * 3}), "t.parquet")
    assert read("t.parquet", categorical_col=("x",))[1] == spellings


def test_numbers_too_fine_for_float32(cli):
    numbers, labels = 100_000_000 + np.arange(40) % 16, np.arange(40) % 8 < 4
    others = {"plan": np.array(["a", "b"] * 20, object), "size": np.full(40, 0.1, np.float32)}
    pd.DataFrame({"x": numbers, "label": labels} | others).to_parquet("t.parquet")
    cli("train", "t.parquet", "--model", "m", "--method", "svm", "--C", 1000, "--gamma", 100)
    fine, said = onnx_predictions(cli, {"x": numbers.astype(float)} | others)
    assert fine[0].tolist() == labels.tolist() and "'x'" in said and "float64" in said and "'size'" not in said
    coarse, said = onnx_predictions(cli, {"x": numbers.astype(np.float32)} | others, "--precision", "float32")
    assert coarse[0].tolist() != labels.tolist() and "float64" not in said


@pytest.mark.parametrize("method", [(*SVM, "--scale", "standard"), ("--method", "gp")])
@pytest.mark.parametrize("form", ["csv", "libsvm"])
def test_a_matrix_too_fine_for_float32(cli, method, form):
    X, labels = 1e8 + np.arange(120)[:, None] / 50, 1 * (np.arange(120) > 60)
    cli("train", table(X[:, 0], labels) if form == "csv" else write_libsvm("t.svm", X, labels), "--model", "m", *method)
    outputs, said = onnx_predictions(cli, {"X": X[::7, 0]})
    assert outputs[0].tolist() == labels[::7].tolist() and "X is float64" in said


def test_a_category_of_over_a_thousand_values_is_exported(cli):
    codes = np.arange(1100 * 6) % 1100
    names = np.array([f"shop_{code}" for code in codes], object)
    cli("train", table(names, codes % 3 == 0), "--model", "m", "--method", "logistic", "--C", 1, "--gamma", 0.3)
    outputs, _ = onnx_predictions(cli, {"x": names[:1100]})
    expected = kernmill.load("m").predict_proba(pd.DataFrame({"x": names[:1100]}))[:, 1]
    np.testing.assert_allclose(outputs[-1].ravel(), expected, atol=1e-3)


def test_pandas_bins_periods_and_long_durations(cli):
    steps = np.arange(40)
    frame = pd.DataFrame(
        {
            "bin": pd.cut(steps, 4),
            "month": pd.period_range("2024-01", periods=4, freq="M").repeat(10),
            "age": pd.to_timedelta(365 * steps, "D").astype("timedelta64[ns]"),
        }
    )
    model = KernelClassifier(method="svm", C=10, gamma=1).fit(frame, steps > 19)
    assert [column.kind for column in model._schema.kinds] == ["category", "category", "number"]
    as_written = frame.assign(bin=frame["bin"].astype(str), month=frame["month"].astype(str), age=365 * 86_400 * steps)
    np.testing.assert_allclose(model.decision_function(as_written), model.decision_function(frame))


def test_quotes_never_join_rows_silently(cli, tmp_path):
    (tmp_path / "t.tsv").write_text('x\tlabel\nfine\ta\n"Big one\tb\nof 12"\ta\nsmall\tb\n')
    cli("inspect", "t.tsv", check=False).refused("t.tsv:3", "look like rows")
    (tmp_path / "t.tsv").write_text('x\tlabel\nfine\ta\n"two\nlines"\tb\n')
    assert read("t.tsv", categorical_col=("x",))[1] == ["fine", "two\nlines"]
    for field in (r'"say \"hi\" now"', r'"12\""', r'"\"a\",b"', r'"\"\""'):
        (tmp_path / "t.csv").write_text(f'x,label\n{field},a\n"plain",b\n{field},a\n')
        cli("inspect", "t.csv", check=False).refused("t.csv:2")


def test_sparse_vectors_of_another_size_are_refused(cli):
    def write(path, size):
        vectors = [{"type": 0, "size": size, "indices": [row % 2], "values": [1.0]} for row in range(10)]
        pq.write_table(pa.table({"features": vectors, "label": [0, 1] * 5}), path)
        return path

    cli("train", write("t.parquet", 5), "--model", "m", *SVM)
    cli("predict", "t.parquet", "--model", "m")
    for size in (3, 8):
        cli("predict", write("other.parquet", size), "--model", "m", check=False).refused(f"{size} feature values")


@pytest.mark.parametrize("name", ["t.jsonl", "t.jsonl.gz", "t.xlsx"])
def test_json_lines_and_workbooks_give_the_model_of_csv(cli, name, engine_flags):
    frame = pd.DataFrame({"id": range(60), "x": np.where(AMOUNTS < 99, np.nan, AMOUNTS), "plan": ["a", "b", None] * 20})
    frame = frame.assign(
        day=pd.date_range("2024-01-01", periods=60).astype(str), label=np.where(AMOUNTS > 450, "y", "n")
    )
    frame.to_csv("t.csv", index=False)
    frame.to_excel(name, index=False) if "xlsx" in name else frame.to_json(name, orient="records", lines=True)
    flags = ("--model", "m", "--id-col", "id", "--tol", 1e-6, *SVM)
    ours, theirs = cli("train", name, *flags, "--partitions", 3, *engine_flags), cli("train", "t.csv", *flags)
    assert ours.report["rows"] == 60
    assert ours.report["dual_objective"] == pytest.approx(theirs.report["dual_objective"], rel=1e-4)


def test_keys_that_come_late_and_lines_that_are_wrong(cli, tmp_path):
    lines = [json.dumps({"label": row % 2} | ({"x": row} if row > 50 else {})) for row in range(60)]
    (tmp_path / "t.jsonl").write_text("\n".join(lines))
    assert np.nansum(read("t.jsonl", partitions=4)[1]) == sum(range(51, 60))
    (tmp_path / "t.jsonl").write_text("\n".join([lines[0], "", '{"x": oops}', *lines]))
    cli("inspect", "t.jsonl", check=False).refused("t.jsonl:3", "oops")


def test_sheets(cli):
    with pd.ExcelWriter("t.xlsx") as book:
        pd.DataFrame({"x": [1, 2], "label": ["a", "b"]}).to_excel(book, sheet_name="first")
        pd.DataFrame({"x": [*AMOUNTS, "oops"], "label": "a"}).to_excel(book, sheet_name="second", index=False)
    assert read("t.xlsx")[1].tolist() == [1, 2]
    cli("inspect", "t.xlsx", "--sheet", "second", check=False).refused("t.xlsx:62", "oops")
    cli("inspect", "t.xlsx", "--sheet", "third", check=False).refused("'first', 'second'")


def test_a_positive_label_warns_of_other_scorers_and_pickles_know_their_target():
    X, y = np.arange(30.0)[:, None], np.arange(30) // 10
    with pytest.warns(UserWarning, match="scoring='accuracy'"):
        model = KernelSVC(C=10, gamma=1, positive_label=2).fit(X, y)
    assert model.score(X, y) == 1
    del model.target_label_  # as in the first release
    assert pickle.loads(pickle.dumps(model)).target_label_ == 1
