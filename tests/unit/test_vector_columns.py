"""A column of vectors beside other columns."""

import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import kernmill
from kernmill.core.errors import InputError
from kernmill.data.matrix import to_dense
from kernmill.io.engine import Engine
from kernmill.io.readers.formats import read_dataset
from kernmill.io.readers.options import ColumnOptions, ReadOptions
from kernmill.io.readers.tables.frames import table_features
from kernmill.sklearn import KernelClassifier
from mixed_tables import saved

pytestmark = pytest.mark.filterwarnings("ignore:missing values were filled in")
FIXED = {"method": "logistic", "C": 10, "gamma": 0.1, "centres": 60}
FLAGS = [f"--{name}={value}" for name, value in FIXED.items()]


def products(rows, seed=0):
    """The label needs both the price and the vector, whose numbers are large. Row 3 has no vector."""
    random = np.random.default_rng(seed)
    hidden, price = random.normal(size=(rows, 6)), random.normal(size=rows)
    vectors = list((500 + 100 * hidden).astype(np.float32))
    vectors[3] = None
    table = pd.DataFrame({"price": price.astype(np.float32), "v": vectors, "shop": random.choice(["a", "b"], rows)})
    return table, (hidden[:, 0] - hidden[:, 1] + price > 0).astype(int)


TABLE, LABELS = products(300)
NEW, NEW_LABELS = products(100, seed=1)
VECTORS = np.array(TABLE["v"].dropna().tolist(), float)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("vectors") / "m"
    KernelClassifier(**FIXED).fit(TABLE, LABELS).save(path)
    return path


def with_vector(table, row, vector):
    vectors = table["v"].tolist()
    vectors[row] = vector
    return table.assign(v=pd.Series(vectors, dtype=object))


@pytest.mark.parametrize("method", ["svm", "cells", "logistic", "sml-ridge"])
def test_every_method_learns_from_the_vector_and_its_neighbours(method):
    fitted = KernelClassifier(method=method, gamma=0.1, **({} if "sml" in method else {"C": 10})).fit(TABLE, LABELS)
    assert fitted.columns_ == {"price": "number", "v": "vector", "shop": "category"}
    assert fitted.score(NEW, NEW_LABELS) > 0.88  # either alone gives at most about 0.8


def test_the_block_is_centred_and_scaled_as_a_whole(model):
    X = table_features(TABLE, kernmill.load(model)._schema, ColumnOptions())
    expected = (VECTORS - VECTORS.mean(axis=0)) * np.sqrt(4 / VECTORS.var(axis=0).sum())
    np.testing.assert_allclose(np.delete(X[:, 2:8], 3, axis=0), expected, atol=1e-5)
    assert X[3, 2:9].tolist() == [0] * 6 + [1] and X[:, 8].sum() == 1


def test_every_form_of_a_vector_scores_the_same(model):
    loaded, rows = kernmill.load(model), NEW[:6]
    expected, arrow = loaded.decision_function(rows), pa.Table.from_pandas(rows)
    polars = pl.from_arrow(arrow)
    forms = [
        arrow,
        arrow.to_pylist(),
        polars,
        polars.with_columns(pl.col("v").cast(pl.Array(pl.Float64, 6))),
        with_vector(rows, 0, rows["v"][0].astype(np.float64)),
        with_vector(rows, 1, tuple(rows["v"][1].tolist())),
        *(with_vector(rows, 3, gap) for gap in (np.nan, pd.NA, "NA", np.full(6, np.nan, np.float32))),
    ]
    for form in forms:
        np.testing.assert_allclose(loaded.decision_function(form), expected, atol=2e-4)
    assert loaded.predict(rows[:0]).shape == (0,)


@pytest.mark.parametrize(
    ("vector", "message"),
    [
        ([1.0] * 5, "'v' has the length 5, and the model takes 6"),
        ([], "'v' has the length 0"),
        ([1.0] * 5 + [None], "'v' holds a null, NaN or infinity"),
        ([np.inf] * 6, "'v' holds a null, NaN or infinity"),
        (7.5, "'v' (has the length 0|is no vector)"),
    ],
)
def test_a_wrong_vector_is_refused_at_its_row(model, vector, message):
    rows, loaded = with_vector(NEW[:6], 4, vector), kernmill.load(model)
    with pytest.raises(InputError, match=f"X row 5: .*{message}"):
        loaded.predict(rows)
    with pytest.raises(InputError, match=f"X row 1: .*{message}"):
        loaded.predict(rows.to_dict("records")[4])


def test_training_takes_the_commonest_length_and_refuses_or_skips_the_others(cli, tmp_path):
    table = with_vector(TABLE, 0, np.ones(7, np.float32)).assign(label=LABELS)
    train = ["train", saved(table, tmp_path / "d.parquet"), "--model", tmp_path / "m", *FLAGS]
    assert "row 1: the vector in the column 'v' has the length 7" in cli(*train, check=False).report["error"]
    assert cli(*train, "--max-bad-rows", 1, "--missing", "impute").report["bad_rows"] == 1
    assert cli(*train, "--max-bad-rows", 2).report["bad_rows"] == 2  # the gap as well


def test_sparse_ml_vectors_are_scored_as_dense_ones(cli, model, tmp_path):
    holed = [None if vector is None else vector * (np.arange(6) != 2) for vector in NEW["v"]]
    cells = [
        None if vector is None else {"size": 6, "indices": [0, 1, 3, 4, 5], "values": vector[vector != 0].tolist()}
        for vector in holed
    ]
    cells[1] = {"size": None, "indices": None, "values": holed[1].tolist()}

    def predicted():
        pq.write_table(pa.Table.from_pandas(NEW.assign(v=cells)), tmp_path / "new.parquet")
        return cli("predict", tmp_path / "new.parquet", "--model", model, "--output", tmp_path / "o.csv", check=False)

    predicted()
    expected = kernmill.load(model).decision_function(NEW.assign(v=holed))
    np.testing.assert_allclose(pd.read_csv(tmp_path / "o.csv")["score"], expected, atol=2e-4)
    cells[40]["size"] = 9
    assert "row 41: the vector in the column 'v' has the length 9" in predicted().report["error"]


def test_long_sparse_vectors_are_read_in_small_blocks_and_keep_their_rows(tmp_path):
    cells = [{"size": 4096, "indices": [row], "values": [1.0]} for row in range(600)]

    def blocks():
        pq.write_table(pa.table({"a": np.zeros(600), "v": cells, "label": [0, 1] * 300}), tmp_path / "d.parquet")
        return read_dataset(Engine(), str(tmp_path / "d.parquet"), ReadOptions(partitions=1)).blocks.collect()

    found = blocks()
    assert list(map(len, found)) == [256, 256, 88]
    assert np.concatenate([to_dense(block.X).argmax(axis=1) - 1 for block in found]).tolist() == list(range(600))
    cells[400]["size"] = 4000
    with pytest.raises(InputError, match="row 401: the vector in the column 'v' has the length 4,000"):
        blocks()


def test_what_cannot_be_a_block_is_refused_with_a_remedy():
    with pytest.raises(InputError, match=r"'v' are longer than 10,000.*features.col"):
        KernelClassifier(**FIXED).fit(TABLE[:4].assign(v=[np.ones(10_001)] * 4), [0, 1, 0, 1])
    with pytest.raises(InputError, match=r"'v' holds list<.*ignore.col"):
        KernelClassifier(**FIXED).fit(TABLE[:4].assign(v=[["a", "b"]] * 4), [0, 1, 0, 1])


def test_inspect_shows_the_kind_the_gaps_and_the_distinct_vectors(cli, tmp_path):
    table = with_vector(TABLE, 0, TABLE["v"][1]).assign(label=LABELS)
    columns = cli("inspect", saved(table, tmp_path / "d.parquet")).report["columns"]
    assert columns[1] == {"name": "v", "kind": "vector", "missing": 1, "distinct": 298}


@pytest.mark.parametrize("others", ["ids", "named features"])
def test_a_vector_that_ends_up_alone_is_a_matrix(cli, tmp_path, others):
    table = TABLE.assign(label=LABELS).drop(index=3)
    if others == "ids":
        table = table[["v", "label"]].assign(key=[f"k{row}" for row in table.index])
    else:
        table = table.rename(columns={"v": "features"})
    cli("train", saved(table, tmp_path / "d.parquet"), "--model", tmp_path / "m", *FLAGS, "--scale=standard")
    expected = KernelClassifier(scale="standard", **FIXED).fit(VECTORS, table["label"]).decision_function(VECTORS)
    np.testing.assert_allclose(kernmill.load(tmp_path / "m").decision_function(VECTORS), expected, atol=2e-3)


def test_the_effect_of_a_vector_is_against_its_mean(model):
    loaded, rows = kernmill.load(model), NEW[:3]
    at_mean = loaded.explain(rows.assign(v=[VECTORS.mean(axis=0)] * 3))["reasons"]
    assert all(abs(reason["effect"]) < 1e-3 for own in at_mean for reason in own if reason["column"] == "v")
    explained = loaded.explain(rows)
    reasons = [reason for own in explained["reasons"] for reason in own if reason["column"] == "v"]
    moves = loaded.predict_proba(rows)[:, 1] - loaded.predict_proba(rows.assign(v=[VECTORS.mean(axis=0)] * 3))[:, 1]
    assert np.sign([reason["effect"] for reason in reasons]).tolist() == np.sign(moves).tolist()
    assert reasons[0]["value"] == "[{}, {}, {}, ...]".format(*rows["v"][0][:3].astype(float).round(4))
    assert set(explained.attrs["importance"]) == {"price", "v", "shop"}


def test_onnx_takes_the_vector_as_one_input(cli, model, tmp_path):
    cli("export", "--model", model, "--to", "onnx", "--output", tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    vectors = np.array(with_vector(NEW, 3, np.full(6, np.nan))["v"].tolist(), np.float32)
    given = {"price": NEW[["price"]].to_numpy(), "v": vectors, "shop": NEW[["shop"]].to_numpy(object)}
    np.testing.assert_allclose(session.run(["score"], given)[0], kernmill.load(model).decision_function(NEW), atol=2e-4)
