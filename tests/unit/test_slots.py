"""Every kind of column as the slots of a narrow dense matrix."""

import json
import pickle
from dataclasses import replace

import numpy as np
import onnxruntime
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from onnx import helper
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestCentroid

from kernmill.core.errors import InputError, KernmillWarning
from kernmill.core.partitions import LocalPartitions
from kernmill.data.blocks import Block, Faults
from kernmill.data.columns.kinds import column_of
from kernmill.data.columns.scores import folds_by_key
from kernmill.data.columns.text import word_counts
from kernmill.data.encoding.commonest import ValueBudget, commonest_values
from kernmill.data.encoding.fitting import fit_encoding, summarise
from kernmill.data.labels import Labels, Vocabulary
from kernmill.data.matrix import to_dense
from kernmill.data.onnx_graph import Graph, Value, described
from kernmill.data.schema import ReadRules, Schema, Slot
from kernmill.data.transform import read_columns
from kernmill.learner.score_fitting import RidgeSettings
from kernmill.learner.slot_fitting import fit_slot_encoder
from kernmill.store.format import decode_arrays, encode_arrays
from kernmill.store.schemas import build_schema, describe_schema
from kernmill.targets.classes import Classes
from kernmill.targets.label_sets import LabelSets

NUMBER, DATE, CATEGORY = column_of("n", "number"), column_of("d", "date"), column_of("c", "category")
TEXT, VECTOR = column_of("t", "text"), column_of("v", "vector", length=40)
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


def fitted(columns, labels=None, weights=None, pieces=1, seed=0, target_type=Classes, **limits):
    block, kinds = block_of(columns, labels, weights), tuple(columns)
    blocks = LocalPartitions(list(block.pieces(-(-len(block) // pieces))))
    target = target_type.of(Vocabulary.of(block.labels.names))
    return fit_slot_encoder(blocks, summarise(blocks, kinds, len(block)), kinds, target, seed, **limits)


def slots_of(encoder, columns):
    return np.concatenate([to_dense(piece.X) for piece in encoder.apply(block_of(columns))])


def stored_and_loaded(encoder):
    description, arrays = describe_schema(Schema(encoder.width, kinds=encoder.kinds, encoding=encoder))
    assert len(json.dumps(description["encoding"])) < 2000
    return build_schema(json.loads(json.dumps(description)), decode_arrays(encode_arrays(arrays))).encoding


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
    assert encoder.slots == (Slot(None, 0),) and X.dtype == np.float64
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
    assert encoder.slots == (Slot(None, 5),)
    assert slots_of(encoder, new)[:, 0].tolist() == [1, 2, 3, 4, 0]
    assert encoder.encoders[0].known.to_pylist() == ["z", "", "b", "cafe\u0301"]
    assert encoder.categories(0) == ["z", "b", "cafe\u0301"]
    assert encoder.encoders[0].unseen(block_of(new).strings[0]) == (1, "'new'")


def test_what_training_did_not_count_has_code_zero():
    encoder = fitted({CATEGORY: ["a", "b", "weightless", None]}, weights=np.array([1.0, 1, 0, 0]))
    assert slots_of(encoder, {CATEGORY: ["a", "b", "weightless", None]})[:, 0].tolist() == [1, 2, 0, 0]


def test_a_million_values_each_keep_their_code():
    ids = np.random.default_rng(0).permutation(np.concatenate([np.arange(1_050_000), [77] * 3, [900_000] * 2]))
    encoder = stored_and_loaded(fitted({CATEGORY: ids}, pieces=7))
    codes = slots_of(encoder, {CATEGORY: ids})[:, 0]
    assert encoder.slots[0].categories == 1_050_001
    assert np.bincount(codes.astype(int)).tolist() == [0, 4, 3] + [1] * 1_049_998
    assert encoder.encoders[0].known.take(codes[:500].astype(int) - 1).to_pylist() == list(map(str, ids[:500]))
    assert slots_of(encoder, {CATEGORY: ["0077", "900000", "1050000"]})[:, 0].tolist() == [1, 2, 0]
    assert len(encoder.categories(0)) == 1000
    assert len(pickle.dumps(encoder)) < 10 * len(ids)


@pytest.mark.parametrize("limit", [{"values": 3000}, {"text_bytes": 18_000}])
@pytest.mark.parametrize("pieces", [1, 5])
def test_the_columns_share_one_budget_and_the_commonest_values_stay(limit, pieces):
    budget = ValueBudget(**limit, fields_per_share=10_000)
    random = np.random.default_rng(0)
    table = pd.DataFrame({"c": random.integers(0, 40_000, 50_000), "few": random.integers(0, 50, 50_000)})
    table = table.map("v{:05}".format)
    with pytest.warns(KernmillWarning, match="the rarest of 'c' count as unseen"):
        encoder = fitted(
            {CATEGORY: table["c"], replace(CATEGORY, name="few"): table["few"]}, pieces=pieces, budget=budget
        )
    expected = table["c"].value_counts().sort_index().sort_values(ascending=False, kind="stable")[:2950]
    assert [slot.categories for slot in encoder.slots] == [2951, 51]
    assert encoder.encoders[0].known.to_pylist() == expected.index.tolist()
    assert encoder.encoders[0].unseen(pa.array(["w"])).example == "'w', rare ones included"


def test_the_counts_of_many_values_travel_at_their_own_size(monkeypatch):
    count, sizes, total = 300_000, [], LocalPartitions.total

    def measured_total(parts, *arguments):
        sizes.extend(len(pickle.dumps(item)) for item in parts.collect())
        return total(parts, *arguments)

    blocks = LocalPartitions([block_of({CATEGORY: [f"v{number:07}" for number in range(count)]})])
    summary = summarise(blocks, (CATEGORY,), count)
    monkeypatch.setattr(LocalPartitions, "total", measured_total)
    ((values, are_all),) = commonest_values(blocks, summary, ValueBudget()).values()
    assert len(values) == count and are_all
    assert 0 < sum(sizes) < 30 * count  # the text, its offset, the count and the column take 28 bytes


def test_a_block_that_was_cut_from_a_large_batch_travels_without_the_rest():
    texts = pa.array([f"text {number}" for number in range(100_000)])[500:510]
    payload = pickle.dumps(block_of({TEXT: texts}))
    assert pickle.loads(payload).strings[0].to_pylist() == [f"text {number}" for number in range(500, 510)]
    assert len(payload) < 5000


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


def test_onnx_reads_a_category_alike_for_features_and_for_slots():
    training = {CATEGORY: ["7", "café", "true", None, "-12"] * 10}
    summary = summarise(LocalPartitions([block_of(training)]), (CATEGORY,), 50)
    one_hot = stored_and_loaded(fit_encoding(summary, (CATEGORY,), False, None))
    spelled = ["+7", "007.00", "CAFÉ", "TRUE", "NA", "-012.0", "new"]
    assert one_hot.categories(0) == ["-12", "7", "cafe\u0301", "true"]
    np.testing.assert_array_equal(by_onnx(one_hot, {"c": spelled}), np.eye(6)[[1, 1, 2, 3, 5, 0, 4]])
    assert by_onnx(fitted(training), {"c": spelled})[:, 0].tolist() == [3, 3, 4, 5, 1, 2, 0]


def test_two_encodings_side_by_side_each_lose_their_levels_and_are_stored():
    columns = {DATE: [f"2024-03-{day:02}" for day in range(1, 21)], NUMBER: np.arange(20.0) % 7}
    summary = summarise(LocalPartitions([block_of(columns)]), tuple(columns), 20)
    halves = fitted(columns), fit_encoding(summary, tuple(columns), False, None)
    expected = np.hstack([slots_of(half, columns) for half in halves])
    expected[:, [0, 3, 5, 6, 7, 10]] = 0  # the days and the time of the year, as slots and as features
    joint = stored_and_loaded(halves[0].without_levels([0]).joined(halves[1].without_levels([0])))
    np.testing.assert_array_equal(slots_of(joint, columns), expected)
    given = {"d": block_of(columns).X[:, 0], "n": columns[NUMBER]}
    np.testing.assert_allclose(by_onnx(joint, given), expected, atol=1e-6)


def texts(rows, classes=2, seed=0):
    """Each class favours words of its own."""
    random = np.random.default_rng(seed)
    labels = random.integers(0, classes, rows)
    words = np.column_stack([random.integers(0, 300, (rows, 5)), 300 + 3 * labels + random.integers(0, 4, rows)])
    return [" ".join(f"w{word}" for word in row) for row in words], labels


def vectors(rows, classes=2, seed=0):
    """Far from the origin, and with unequal spreads along mixed directions."""
    random = np.random.default_rng(seed)
    hidden = random.normal(size=(rows, 40))
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(40, 40)))[0]
    labels = (hidden[:, 10 : 10 + classes] + random.normal(0, 0.3, (rows, classes))).argmax(axis=1)
    return list((100 + hidden * np.linspace(5, 1, 40) @ rotation).astype(np.float32)), labels


MAKERS = {TEXT: texts, VECTOR: vectors}
each_wide_kind = pytest.mark.parametrize("column", MAKERS, ids=["text", "vector"])


@each_wide_kind
@pytest.mark.parametrize("classes", [2, 3])
def test_scores_are_those_of_a_weighted_ridge_on_the_other_folds(column, classes):
    ridge = RidgeSettings(penalties=(2.0,), sparse_tolerance=1e-6)
    values, labels = MAKERS[column](300, classes)
    weights = np.random.default_rng(0).choice([0, 1, 7.0], 300)
    encoder = fitted({column: values}, labels, weights, pieces=3, seed=5, ridge=ridge)
    if column is TEXT:
        read = pa.array(values)
        X = encoder.encoders[0].words.listed_features(read).toarray().astype(float)
    else:
        read = X = np.array(values, float)
    Y = np.eye(classes)[labels][:, classes == 2 :]
    penalty = 2 * weights @ np.square(X - np.average(X, 0, weights)).sum(axis=1) / np.count_nonzero(weights)

    def stretched(y, rows):
        """A word's penalty is λ · 2 / (1 + r / mean r), which is the same as stretching its feature."""
        if column is not TEXT or not y[rows].any():
            return X
        own, w = X[rows], weights[rows]
        prior = 2 * (weights @ X).sum() / np.count_nonzero(X[weights > 0])
        r = np.abs((w * (y[rows] - np.average(y[rows], weights=w))) @ own) / (w @ own + prior)
        return X * np.sqrt((1 + r / np.average(r, weights=w @ np.square(own - np.average(own, 0, w)))) / 2)

    def reference(rows):
        """It is shifted to the mean label of all the rows."""
        problems = [(stretched(y, rows), y) for y in Y.T]
        scores = np.transpose([Ridge(penalty).fit(Z[rows], y[rows], weights[rows]).predict(Z) for Z, y in problems])
        return scores - np.average(Y[rows], 0, weights[rows]) + np.average(Y, 0, weights)

    np.testing.assert_allclose(slots_of(encoder, {column: values})[:, -Y.shape[1] :], reference(weights > 0), atol=1e-3)
    in_training = slots_of(encoder.for_training(), {column: values})[:, -Y.shape[1] :]
    folds = folds_by_key(column.fold_keys(read, block_of({column: values})), 5)
    for fold in range(5):
        expected = reference((folds != fold) & (weights > 0))
        np.testing.assert_allclose(in_training[folds == fold], expected[folds == fold], atol=1e-3)


@each_wide_kind
def test_a_training_row_sees_neither_its_own_label_nor_a_copy_of_it(column):
    """With random labels, one draw's correlation has a standard error of about 0.07, so it takes the mean of eight."""
    columns, seen, left_out = {column: MAKERS[column](400)[0] * 3}, [], []
    for draw in np.random.default_rng(1).integers(0, 2, (8, 400)):
        labels = np.tile(draw, 3)
        encoder = fitted(columns, labels)
        seen.append(np.corrcoef(slots_of(encoder, columns)[:, -1], labels)[0, 1])
        left_out.append(np.corrcoef(slots_of(encoder.for_training(), columns)[:, -1], labels)[0, 1])
    assert abs(np.mean(left_out)) < 0.07 and np.mean(seen) > 0.25


@each_wide_kind
def test_one_seed_gives_one_encoding_on_any_partitioning_and_after_storing(column):
    values, labels = MAKERS[column](600, classes=3)
    values[4] = None
    whole, cut, other = (
        fitted({column: values}, labels, pieces=pieces, seed=seed) for pieces, seed in [(1, 1), (7, 1), (1, 2)]
    )
    expected = slots_of(whole.for_training(), {column: values})
    assert np.isnan(expected[4]).all() and np.isnan(expected).sum() == whole.width
    assert whole.slots.count(Slot("score")) == 3
    np.testing.assert_allclose(slots_of(stored_and_loaded(cut).for_training(), {column: values}), expected, atol=1e-4)
    assert np.nanmax(np.abs(slots_of(other.for_training(), {column: values}) - expected)) > 0.05
    np.testing.assert_allclose(slots_of(whole, {column: values[:1]}), slots_of(whole, {column: values})[:1], atol=1e-9)


def test_the_penalty_suits_the_signal():
    """The label lies in a direction with a thousandth of the variance, which a large penalty would shrink away."""
    random = np.random.default_rng(0)
    X = random.normal(size=(1500, 40)) * np.append(0.2, np.ones(39))
    signal, noise = X[:, 0] > 0, random.random(1500) < 0.5
    new = {VECTOR: list(X[500:])}
    scores = slots_of(fitted({VECTOR: list(X[:500])}, signal[:500]), new)[:, -1]
    assert roc_auc_score(signal[500:], scores) > 0.98
    assert slots_of(fitted({VECTOR: list(X[:500])}, noise[:500]), new)[:, -1].std() < 0.06  # 0.14 with no penalty


def test_many_classes_are_told_apart_by_32_scores():
    values, labels = texts(2000, classes=50)
    encoder = fitted({TEXT: values[:1500]}, labels[:1500])
    S = slots_of(encoder, {TEXT: values})
    assert encoder.width == 32
    assert (
        NearestCentroid().fit(S[:1500], labels[:1500]).score(S[1500:], labels[1500:]) > 0.6
    )  # neighbouring classes share a word


def test_each_of_a_set_of_labels_has_its_score():
    X = np.random.default_rng(0).normal(size=(400, 40))
    truth = X[:, :3] > 0.3
    labels = Labels.ragged(("a", "b", "c"), np.nonzero(truth)[1], np.append(0, truth.sum(axis=1).cumsum()))
    encoder = fitted({VECTOR: list(X)}, labels, target_type=LabelSets)
    assert roc_auc_score(truth, slots_of(encoder.for_training(), {VECTOR: list(X)})[:, -3:], average=None).min() > 0.95


def test_a_text_keeps_its_commonest_features_within_the_budget():
    values, labels = texts(300)
    every = fitted({TEXT: values}, labels).encoders[0].words
    kept = fitted({TEXT: values}, labels, ridge=RidgeSettings(most_weights=600)).encoders[0]
    rows_with_it = (every.listed_features(pa.array(values)) != 0).sum(axis=0)
    is_kept = np.isin(every.buckets, kept.words.buckets)
    assert len(kept.scores.weights) == 600 and rows_with_it[is_kept].min() >= rows_with_it[~is_kept].max()


@pytest.mark.parametrize(
    ("column", "values"),
    [
        (TEXT, [None] * 4),
        (TEXT, ["the same words"] * 4),
        (TEXT, ["a", "b", "c", None]),
        (VECTOR, [None] * 4),
        (VECTOR, [[0.1] * 40] * 3 + [None]),
    ],
)
def test_a_column_with_nothing_to_learn_has_constant_slots(column, values):
    encoder = stored_and_loaded(fitted({column: values}))
    S = slots_of(encoder, {column: MAKERS[column](5)[0]})
    assert np.isfinite(S).all() and np.ptp(S, axis=0).max() < 1e-6


def test_a_long_vector_has_its_principal_components_and_a_short_one_its_numbers():
    values, labels = vectors(500)
    short = column_of("s", "vector", length=32)
    columns = {VECTOR: values, short: [vector[:32] for vector in values]}
    encoder = fitted(columns, labels)
    S, expected = slots_of(encoder, columns), PCA(32, svd_solver="full").fit_transform(np.array(values, float))
    assert [slot.part for slot in encoder.slots[31:34]] == ["component", "score", "number"]
    np.testing.assert_allclose(S[:, :32] * np.sign(S[0, :32] * expected[0]), expected, atol=1e-6)
    np.testing.assert_array_equal(S[:, 33:], columns[short])


@pytest.mark.parametrize("length", [1, 40])
def test_onnx_gives_the_slots_of_vectors(length):
    values, labels = vectors(200, classes=3)
    values = [vector[:length] for vector in values]
    values[2] = np.full(length, np.nan, np.float32)
    columns = {replace(VECTOR, length=length): values}
    encoder = stored_and_loaded(fitted(columns, labels))
    np.testing.assert_allclose(by_onnx(encoder, {"v": values}), slots_of(encoder, columns), atol=1e-9)


def test_onnx_is_refused_for_text():
    with pytest.raises(InputError, match="text column 't'"):
        fitted({TEXT: texts(20)[0]}).onnx_inputs()


def test_the_last_word_does_not_depend_on_the_memory_after_it(monkeypatch):
    split = pc.utf8_split_whitespace

    def before_stray_bytes(text):
        _, bounds, content = text.buffers()
        content = pa.py_buffer(content.to_pybytes()[: pc.sum(pc.binary_length(text)).as_py()] + b"\xff\xff")
        assert not text[-1].as_py().endswith(" ")  # which is what sends older versions of Arrow there
        return split(pa.Array.from_buffers(text.type, len(text), [None, bounds, content]))

    monkeypatch.setattr(pc, "utf8_split_whitespace", before_stray_bytes)
    assert word_counts(pa.array(["Good!", "bad!"]))[0].to_pylist() == ["good", "!", "bad"]
