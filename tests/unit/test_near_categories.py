"""An unseen category counts as the one known category that is spelled nearly like it."""

import numpy as np
import onnxruntime
import pandas as pd
import pyarrow as pa
import pytest

import kernmill
from kernmill.core.errors import KernmillAssumption
from kernmill.data.columns.category_encoders import loose_hashes
from kernmill.data.encoding.drift import measure_drift
from kernmill.data.labels import loose_spelling
from kernmill.io.engine import Engine
from kernmill.io.readers.formats import read_dataset
from kernmill.io.readers.options import ReadOptions

KNOWN = ["plus", "Basic plan", "café", "ab", "AB", "none"]
NEAR = ["Plus", "BASICPLAN", "CAFÉ.", "ab", "AB", "NONE"]


@pytest.mark.filterwarnings("ignore::kernmill.core.errors.KernmillWarning")
@pytest.mark.parametrize("method", ["logistic --C 3 --gamma 0.3", "gp"])
def test_one_near_match_counts_on_every_surface(cli, tmp_path, monkeypatch, method):
    monkeypatch.chdir(tmp_path)
    random, places = np.random.default_rng(0), np.arange(1200) % 6
    labels = 1 * (random.random(1200) < np.array([0.9, 0.1, 0.7, 0.2, 0.8, 0.4])[places])
    known = pd.DataFrame({"plan": np.array(KNOWN)[places], "size": random.integers(0, 9, 1200), "label": labels})
    known.loc[600, "plan"] = "rare"
    near = known[:120].assign(plan=np.array(NEAR)[places[:120]])
    known.to_csv("t.csv", index=False)
    cli("train", "t.csv", "--model", "m", "--method", *method.split())
    model = kernmill.load("m")
    expected = model.predict_proba(known[:120])[:, 1]

    with pytest.warns(KernmillAssumption, match="80 in 'plan'"):
        np.testing.assert_allclose(model.predict_proba(near)[:, 1], expected, atol=1e-6)
    effects = [[own["effect"] for own in model.explain(rows[:2])["reasons"][0]] for rows in (near, known)]
    assert effects[0] == pytest.approx(effects[1])

    near.to_csv("near.csv", index=False)
    outcome = cli("predict", "near.csv", "--model", "m", "--output", "p.csv")
    outcome.assumed("80 in 'plan'", "'Plus' as 'plus'")
    np.testing.assert_allclose(pd.read_csv("p.csv")["probability"], expected, atol=1e-5)
    assert "unseen" not in outcome.err
    drifts = measure_drift(read_dataset(Engine(), "near.csv", ReadOptions()).blocks, model._schema)
    assert [own.counts[:6].tolist() for own in drifts if own.column.name == "plan"] == [[20] * 6]

    others = pd.DataFrame({"plan": ["Ab", "gold", None, "None", "RARE", "rare"], "size": 1})
    scores = model.decision_function(others)
    assert scores[0] == pytest.approx(scores[1]) and scores[2] == pytest.approx(scores[3])
    assert scores[4] == pytest.approx(scores[5])
    others.to_csv("others.csv", index=False)
    assert "2 in 'plan' (such as 'Ab'" in cli("predict", "others.csv", "--model", "m").err

    cli("export", "--model", "m", "--to", "onnx", "--output", "m.onnx")
    rows = pd.concat([near, others])
    inputs = {"plan": rows[["plan"]].fillna("").to_numpy(object), "size": rows[["size"]].to_numpy(np.float32)}
    (chances,) = onnxruntime.InferenceSession("m.onnx").run(["probability"], inputs)
    np.testing.assert_allclose(chances.ravel(), model.predict_proba(rows)[:, 1], atol=1e-3)


def test_categories_are_alike_where_labels_are():
    words = [
        "Straße",
        "STRASSE",
        "ΟΔΟΣ",
        "οδος",
        "ｐｌｕｓ",
        "p\u00a0lus.",
        "plus..",
        "café",
        "cafe",
        "CAFE\u0301",
        "a.b",
        "ab",
    ]
    hashes, spellings = loose_hashes(pa.array(words)), np.array(list(map(loose_spelling, words)))
    assert np.array_equal(hashes[:, None] == hashes, spellings[:, None] == spellings)
