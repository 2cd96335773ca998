"""Every kind of column as the slots of a narrow dense matrix."""

import json
import pickle
from dataclasses import replace

import numpy as np
import onnxruntime
import pandas as pd
import pyarrow as pa
import pytest
from onnx import helper

from kernmill.core.errors import KernmillWarning
from kernmill.core.partitions import LocalPartitions
from kernmill.data.blocks import Block
from kernmill.data.columns.kinds import column_of
from kernmill.data.encoding import commonest
from kernmill.data.encoding.fitting import summarise
from kernmill.data.encoding.slot_names import Slot
from kernmill.data.faults import Faults
from kernmill.data.labels import Labels, Vocabulary
from kernmill.data.onnx_graph import Graph, Value, described
from kernmill.data.schema import ReadRules
from kernmill.data.transform import read_columns
from kernmill.learner.slot_fitting import fit_slot_encoder
from kernmill.store.encodings import build_encoding, describe_encoding
from kernmill.store.format import decode_arrays, encode_arrays
from kernmill.targets.classes import Classes

NUMBER, DATE, CATEGORY = column_of("n", "number"), column_of("d", "date"), column_of("c", "category")
STATED_GAPS = ("-999", "2099-12-31")


def block_of(columns, labels=None, weights=None):
    """`columns` maps each kind to its values."""
    batch = pa.record_batch({column.name: values for column, values in columns.items()})
    faults = Faults(np.zeros(len(batch), bool))
    X, strings = read_columns(list(columns), batch, ReadRules(STATED_GAPS), faults)
    assert not faults.bad.any()
    if not isinstance(labels, Labels):
        names, codes = np.unique(np.arange(len(batch)) % 2 if labels is None else labels, return_inverse=True)
        labels = Labels(tuple(names.tolist()), codes)
    return Block(np.arange(len(batch)), X, labels, weights, strings=strings)


def fitted(columns, labels=None, weights=None, pieces=1, seed=0, target_type=Classes):
    block, kinds = block_of(columns, labels, weights), tuple(columns)
    blocks = LocalPartitions(list(block.pieces(-(-len(block) // pieces))))
    target = target_type.of(Vocabulary.of(block.labels.names))
    return fit_slot_encoder(blocks, summarise(blocks, kinds, len(block)), kinds, target, seed)


def slots_of(encoder, columns):
    return np.concatenate([piece.X for piece in encoder.apply(block_of(columns))])


def stored_and_loaded(encoder):
    description, arrays = describe_encoding(encoder)
    manifest = json.dumps(description)
    assert len(manifest) < 2000
    return build_encoding(json.loads(manifest), decode_arrays(encode_arrays(arrays)), encoder.kinds)


def by_onnx(encoder, given):
    graph, inputs = Graph(), encoder.onnx_inputs()
    result = encoder.onnx_features([Value(graph, own.name) for own in inputs], STATED_GAPS)
    declared = [described(own.name, own.dtype, ("rows", own.width)) for own in inputs]
    whole = helper.make_graph(graph.nodes, "slots", declared, [described(result.name, float, None)], graph.constants)
    sets = [helper.make_opsetid("", 20), helper.make_opsetid("ai.onnx.ml", 3)]
    model = helper.make_model(whole, opset_imports=sets, ir_version=9)
    feed = {own.name: np.array(given[own.name], own.dtype).reshape(-1, own.width) for own in inputs}
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)[0]


def test_numbers_stay_as_they_are():
    values = [0.1, None, 1e12 + 1, -999]
    encoder = fitted({NUMBER: values})
    X = slots_of(encoder, {NUMBER: values})
    assert encoder.slots == (Slot("n", None, 0),) and X.dtype == np.float64
    np.testing.assert_array_equal(X[:, 0], [0.1, np.nan, 1e12 + 1, np.nan])


def test_a_date_has_its_day_and_its_cycles():
    moments = pd.Series(pd.to_datetime(["1969-12-28 13:20", "2024-07-01 13:20", "2031-12-20 00:00", None]))
    encoder = fitted({DATE: moments})
    days, weekday, time_of_day, time_of_year = slots_of(encoder, {DATE: moments}).T
    assert [slot.part for slot in encoder.slots] == [None, "weekday", "time of day", "time of year"]
    np.testing.assert_allclose(days, (moments - pd.Timestamp(0)) / pd.Timedelta(days=1))
    np.testing.assert_array_equal(weekday, moments.dt.day_of_week)
    np.testing.assert_array_equal(time_of_day, [800 / 1440, 800 / 1440, 0, np.nan])
    np.testing.assert_allclose(time_of_year, (moments.dt.day_of_year - 1) / 365, atol=0.005)


def test_codes_go_from_the_commonest_value_and_a_gap_has_its_own():
    encoder = fitted({CATEGORY: ["z", "café", None, "z", "b", "z", "NA"]}, pieces=3)
    new = {CATEGORY: ["z", None, "b", "café", "new"]}
    assert encoder.slots == (Slot("c", None, 5),)
    assert slots_of(encoder, new)[:, 0].tolist() == [1, 2, 3, 4, 0]
    assert encoder.value_names(0, [0.0, 1.0, 2.0, 4.0]) == ["(other)", "z", "(missing)", "café"]
    assert encoder.categories(0) == ["z", "b", "cafe\u0301"]
    assert encoder.unseen(0, block_of(new).strings[0]) == (1, "'new'")


def test_what_training_did_not_count_has_code_zero():
    encoder = fitted({CATEGORY: ["a", "b", "weightless", None]}, weights=np.array([1.0, 1, 0, 0]))
    assert slots_of(encoder, {CATEGORY: ["a", "b", "weightless", None]})[:, 0].tolist() == [1, 2, 0, 0]


def test_a_million_values_each_keep_their_code():
    ids = np.random.default_rng(0).permutation(np.concatenate([np.arange(1_050_000), [77] * 3, [900_000] * 2]))
    encoder = stored_and_loaded(fitted({CATEGORY: ids}, pieces=7))
    codes = slots_of(encoder, {CATEGORY: ids})[:, 0]
    assert encoder.slots[0].categories == 1_050_001
    assert np.bincount(codes.astype(int)).tolist() == [0, 4, 3] + [1] * 1_049_998
    assert encoder.value_names(0, codes[:500]) == list(map(str, ids[:500]))
    assert slots_of(encoder, {CATEGORY: ["0077", "900000", "1050000"]})[:, 0].tolist() == [1, 2, 0]
    assert len(encoder.categories(0)) == 1000
    assert len(pickle.dumps(encoder)) < 10 * len(ids)


@pytest.mark.parametrize(("budget", "size"), [("MOST_VALUES", 3000), ("MOST_BYTES", 18_000)])
@pytest.mark.parametrize("pieces", [1, 5])
def test_the_columns_share_one_budget_and_the_commonest_values_stay(monkeypatch, budget, size, pieces):
    monkeypatch.setattr(commonest, budget, size)
    monkeypatch.setattr(commonest, "_FIELDS_PER_SHARE", 10_000)
    random = np.random.default_rng(0)
    table = pd.DataFrame({"c": random.integers(0, 40_000, 50_000), "few": random.integers(0, 50, 50_000)})
    table = table.map("v{:05}".format)
    with pytest.warns(KernmillWarning, match="the rarest of 'c' count as unseen"):
        encoder = fitted({CATEGORY: table["c"], replace(CATEGORY, name="few"): table["few"]}, pieces=pieces)
    expected = table["c"].value_counts().sort_index().sort_values(ascending=False, kind="stable")[:2950]
    assert [slot.categories for slot in encoder.slots] == [2951, 51]
    assert encoder.value_names(0, np.arange(1, 2951)) == expected.index.tolist()
    assert encoder.unseen(0, pa.array(["w"])).example == "'w', rare ones included"


def test_onnx_gives_the_same_slots():
    categories = ["7", "café", "true", None, "-12", "a b", "12345678901234567890"]
    encoder = stored_and_loaded(fitted({NUMBER: [1.0] * 7, DATE: ["2024-01-01"] * 7, CATEGORY: categories}))
    spelled = ["007", "+7.0", " café ", "TRUE", "", "-999", "-012", "a b", "12345678901234567890", "7.5", "False"]
    numbers = [0.5, np.nan, -999, *range(8)]
    moments = pd.to_datetime(
        ["2099-12-31 01:00", None, "1960-02-03 04:05", *[f"2024-03-0{n} 17:0{n}" for n in range(1, 9)]]
    )
    expected = slots_of(encoder, {NUMBER: numbers, DATE: moments, CATEGORY: spelled})
    days = (moments - pd.Timestamp(0)) / pd.Timedelta(days=1)
    assert (expected[:, -1] > 0).tolist() == [True] * 9 + [False] * 2
    np.testing.assert_allclose(by_onnx(encoder, {"n": numbers, "d": days, "c": spelled}), expected, atol=1e-9)
