"""What only many rows show: effects of ids, fine detail, and which cells pay. Small budgets make small tables large."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.sparse.linalg import lsqr
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error

from kernmill.core.partitions import LocalPartitions
from kernmill.data.labels import Vocabulary
from kernmill.data.synthetic import checkerboard, waves
from kernmill.gp.cell_trials import designed
from kernmill.gp.cells import CellDesign
from kernmill.gp.patches import draw_patches
from kernmill.io.engine import Engine
from kernmill.io.readers.options import ReadOptions
from kernmill.kernels.learned import LearnedKernel
from kernmill.learner.task import Sizes
from kernmill.sklearn import KernelClassifier, KernelRegressor
from kernmill.stages.losses import Logistic
from kernmill.stages.stage import Rows, TrainingRows
from kernmill.targets.classes import Classes
from kernmill.workflows.request import Request
from kernmill.workflows.runtime import Runtime, Source
from kernmill.workflows.train import train
from mixed_tables import accounts, saved
from support import blocks_of, read_jsonl

QUICK = {"method": "gp", "effort": "quick"}


@pytest.fixture
def trained(tmp_path):
    def run(table, **sizes):
        source = Source(str(saved(table, tmp_path / "train.parquet")), ReadOptions())
        train(Runtime(Engine(), sizes=Sizes(**sizes)), source, str(tmp_path / "m"), Request(**QUICK))
        return (KernelRegressor if table.label.dtype == float else KernelClassifier).load(tmp_path / "m")

    return run


def features(table):
    return table.drop(columns="label")


def as_table(X, y):
    return pd.DataFrame(X).add_prefix("x").assign(label=y)


def training_rows(X, y, parts=1):
    target = Classes.of(Vocabulary((0, 1)))
    data = blocks_of(X.astype(np.float32), y, parts).map(lambda block: Rows.of(block, target, 2)).cache()
    whole = Rows.stacked(data.collect())
    sample = whole.take(np.arange(1000)), whole.take(np.arange(1000, 10_000))
    return TrainingRows(LocalPartitions(data.collect()), len(y), len(y), *sample, False, Logistic())


def ridge_error(design, residuals, rows):
    """Of the effects that the true variances give, on the rows after the first."""
    design = sparse.hstack(design).tocsr()
    return root_mean_squared_error(residuals[rows:], design[rows:] @ lsqr(design[:rows], residuals[:rows], damp=1)[0])


def one_hot(codes, values=1.0):
    return sparse.csr_array((values * np.ones(len(codes)), (np.arange(len(codes)), codes)))


@pytest.mark.parametrize("id_rows_bytes", [0, 1 << 30], ids=["in partitions", "gathered"])
def test_levels_and_slopes_are_as_good_as_those_of_the_true_variances(trained, id_rows_bytes):
    table = accounts(24_000, 1200)[0]
    model, test = trained(table[:12_000], id_rows_bytes=id_rows_bytes), table[12_000:]
    codes, residuals = pd.factorize(table.account)[0], (table.label - np.sin(2 * table.other)).to_numpy()
    best = ridge_error([one_hot(codes), one_hot(codes, table.x.to_numpy())], residuals, 12_000)
    assert root_mean_squared_error(test.label, model.predict(features(test))) < 1.02 * best
    assert model.details_["id_effects"] == 2 * table.account[:12_000].nunique()  # no slope on the other numbers


@pytest.mark.parametrize("kind", ["crossed", "the same twice", "nested"])
def test_validation_is_honest_however_the_categories_are_tied(kind):
    random, rows = np.random.default_rng(0), 20_000
    codes = random.integers(5000, size=(3, 2 * rows))
    codes[1] = {"crossed": codes[1], "the same twice": codes[0], "nested": codes[0] // 2}[kind]
    y = np.take_along_axis(random.normal(size=(3, 5000)), codes, axis=1).sum(axis=0) + random.normal(size=2 * rows)
    X = pd.DataFrame({name: np.char.add(name, own.astype(str)) for name, own in zip("abc", codes, strict=True)})
    model = KernelRegressor(**QUICK).fit(X[:rows], y[:rows])
    error = root_mean_squared_error(y[rows:], model.predict(X[rows:]))
    assert error < 1.03 * ridge_error(list(map(one_hot, codes)), y, rows)
    assert model.details_["validation"]["rmse"] == pytest.approx(error, rel=0.04)
    lower, upper = model.predict_interval(X[rows:]).T
    assert np.mean((lower <= y[rows:]) & (y[rows:] <= upper)) == pytest.approx(0.9, abs=0.02)


@pytest.mark.parametrize("seed", range(2))
def test_validation_is_honest_where_cells_fit_a_curve_for_each_id(seed):
    """A row's pull on its id's level lowers the residuals of its neighbours, from which its cell predicts it."""
    random, rows = np.random.default_rng(seed), 12_000
    codes, x, (levels, swings) = (
        random.integers(1000, size=3 * rows),
        random.random(3 * rows),
        random.normal(size=(2, 1000)),
    )
    y = 2 * levels[codes] + swings[codes] * np.cos(2 * np.pi * x) + random.normal(size=3 * rows)
    X = pd.DataFrame({"id": np.char.add("i", codes.astype(str)), "x": x})
    model = KernelRegressor(method="gp").fit(X[:rows], y[:rows])
    assert model.details_["id_effects"] and model.details_["cell_weight"] == 1
    error = root_mean_squared_error(y[rows:], model.predict(X[rows:]))
    assert model.details_["validation"]["rmse"] == pytest.approx(error, rel=0.035)


@pytest.mark.parametrize("labels", ["two", "rare", "three", "sets"])
def test_every_target_gets_effects(labels):
    table, signal = accounts(16_000, 400)
    noisy = table.label.to_numpy()
    y = {"two": noisy > 0, "rare": noisy > 3, "three": np.digitize(noisy, [-1, 1])}.get(labels)
    y = np.column_stack([noisy < -1, noisy > 1]).astype(int) if y is None else y
    model = KernelClassifier(**QUICK).fit(features(table)[:12_000], y[:12_000])
    is_highest = y[12_000:, 1] if labels == "sets" else y[12_000:] == y.max()
    found = roc_auc_score(is_highest, model.predict_proba(features(table)[12_000:])[:, -1])
    assert found > roc_auc_score(is_highest, signal[12_000:]) - 0.06


def test_ids_get_no_effects_from_copies_or_from_uneven_noise():
    random = np.random.default_rng(0)
    X = pd.DataFrame(
        {"id": np.char.add("i", random.integers(900, size=5000).astype(str)), "x": random.normal(size=5000)}
    )
    y = X.x * random.normal(size=5000)
    assert KernelRegressor(**QUICK).fit(pd.concat([X] * 3), pd.concat([y] * 3)).details_["id_effects"] == 0


def test_a_few_ids_that_stand_out_are_enough():
    random = np.random.default_rng(0)
    ids, x = random.integers(800, size=12_000), random.normal(size=12_000)
    X, signal = pd.DataFrame({"id": np.char.add("i", ids.astype(str)), "x": x}), x + 10.0 * (ids < 3)
    model = KernelRegressor(**QUICK, centres=20).fit(X, signal + random.normal(size=12_000))
    assert model.details_["id_effects"] and np.abs(model.predict(X) - signal)[ids < 3].mean() < 2


def test_ids_get_effects_even_when_the_seconds_are_spent():
    table = accounts(12_000, 800)[0]
    assert KernelRegressor(method="gp", effort=0.01).fit(features(table), table.label).details_["id_effects"]


def test_beyond_the_budget_slopes_go_first_and_then_the_rarest_values(trained):
    table = accounts(9000, 600)[0]
    assert [trained(table, id_sums=sums).details_["id_effects"] for sums in (4000, 2000, 602)] == [1200, 600, 300]


def test_an_id_has_reasons_and_drifts_and_a_new_one_has_no_effect(cli, trained, tmp_path):
    table = accounts(9000, 600)[0]
    model, stored = trained(table), ("--model", tmp_path / "m")
    strangers = table.assign(account="new " + table.account)
    assert root_mean_squared_error(np.sin(2 * table.other), model.predict(features(strangers))) < 0.25
    why = cli("explain", tmp_path / "train.parquet", *stored, "--output", tmp_path / "why.jsonl", "--sample-rows", 300)
    assert next(iter(why.report["importance"])) == "account" and list(why.report["importance"])[-1] == "idle"
    assert np.mean([row["reasons"][0]["column"] == "account" for row in read_jsonl(tmp_path / "why.jsonl")]) > 0.3
    scored = cli(
        "predict", saved(strangers, tmp_path / "new.csv"), *stored, "--output", tmp_path / "o.csv", check=False
    )
    assert "'account'" in scored.err


@pytest.mark.parametrize("parts", [1, 9])
def test_a_patch_has_the_nearest_of_all_the_rows(parts):
    X, y = checkerboard(20_000, 2)
    rows = training_rows(X, y, parts)
    whole = Rows.stacked(rows.data.collect())
    patches = draw_patches(rows, [LearnedKernel(np.array([3.0, 1.0]), np.zeros(2), np.zeros(2), 1.0, 2)], 0)
    for members in patches.members:
        seed = patches.rows.X[members[0]]
        expected = np.sort(np.abs(whole.X - seed) @ [3, 1])[: len(members)]
        np.testing.assert_allclose(np.abs(patches.rows.X[members] - seed) @ [3, 1], expected, atol=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_a_pattern_too_fine_for_the_first_kernel_is_found(trained, seed):
    (X, y), (Z, truth) = checkerboard(20_000, 16, 6, seed), checkerboard(4000, 16, 6, seed=9)
    model = trained(as_table(X, y ^ (np.random.default_rng(seed).random(len(y)) < 0.03)), learning_rows=12_000)
    assert np.mean(model.predict(features(as_table(Z, truth))) == truth) > 0.9


def test_where_exact_cells_do_not_pay_the_model_stays_small(trained):
    (X, y, _), (Z, truth, _) = waves(20_000, 8), waves(20_000, 8, seed=1)
    small, exact = (trained(as_table(X, y), small_model_bytes=size) for size in (1000, 1 << 30))
    assert small.details_["model_rows"] <= 2000
    losses = [log_loss(truth, own.predict_proba(features(as_table(Z, truth)))) for own in (small, exact)]
    assert losses[0] < 1.02 * losses[1]


@pytest.mark.parametrize(("squares", "step"), [(2, 1), (2, -1), (12, 1), (12, -1)])
def test_cells_on_centres_take_the_kernel_that_suits_the_pattern(squares, step):
    """With 40% of the labels flipped, exact cells do not pay."""
    X, y = checkerboard(60_000, squares)
    y ^= np.random.default_rng(1).random(len(y)) < 0.4
    rows = training_rows(X, y)
    coarse, fine = (LearnedKernel(np.zeros(2), np.full(2, v), np.zeros(2), 0.2, 2) for v in (30.0, 3000.0))
    first, revised = (coarse, fine)[::step]
    design = designed(CellDesign(first, 1000), revised, draw_patches(rows, [first, revised], 0), rows, 1000, 10_000, 0)
    assert design.centres
    assert design.kernel is (coarse if squares == 2 else fine)


def test_cells_on_centres_keep_to_their_budget_of_rows():
    X, y = checkerboard(20_000, 2)
    rows, kernel = training_rows(X, np.roll(y, 1)), LearnedKernel(np.zeros(2), np.full(2, 30.0), np.zeros(2), 0.5, 2)
    design = designed(CellDesign(kernel, 1000), None, draw_patches(rows, [kernel], 0), rows, 50, 1500, 0)
    assert (design.centres, design.own_rows) == (250, 1500)


def test_a_larger_table_is_validated_on_more_rows():
    (X, y, _), (Z, truth, _) = waves(160_000, 4), waves(100_000, 4, seed=1)
    model = KernelClassifier(**QUICK).fit(X, y)
    assert model.details_["validation"]["rows"] == len(y) // 20
    assert model.details_["validation"]["accuracy"] == pytest.approx(model.score(Z, truth), abs=0.012)


def test_only_the_cells_that_pay_are_kept(trained):
    def draw(rows, seed):
        """The pattern is in a third of the space, and the rest is noise."""
        X, y = checkerboard(rows, 24, seed=seed)
        return as_table(X, np.where(X[:, 0] < 1 / 3, y, np.random.default_rng([seed, 1]).integers(2, size=rows)))

    model, test = trained(draw(30_000, 0), small_model_bytes=1000, measured_rows=1500), draw(6000, 1).query("x0 < 0.3")
    assert model.details_["model_rows"] < 0.6 * 30_000
    assert np.mean(model.predict(features(test)) == test.label) > 0.88


def test_where_cells_suffice_there_is_no_global_fit(trained, tmp_path):
    def parts(table):
        model = trained(table, learning_rows=12_000)
        return model, json.loads((tmp_path / "m/manifest.json").read_text())["parts"]

    X = np.random.default_rng(0).random((34_000, 2))
    ripples = as_table(X, np.sin(40 * X).prod(axis=1))
    model, of_ripples = parts(ripples[4000:])
    assert "centres" not in of_ripples
    assert root_mean_squared_error(ripples.label[:4000], model.predict(features(ripples[:4000]))) < 0.03
    assert "centres" in parts(as_table(*waves(20_000, 8)[:2]))[1]
