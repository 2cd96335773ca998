"""The search, its budget, and what released programs may count on when it chooses gp."""

import itertools
import pickle

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import kernmill
from kernmill.core.errors import InputError, KernmillWarning
from kernmill.data.synthetic import waves
from kernmill.learner.task import Sizes, Task
from kernmill.sklearn import KernelClassifier, SMLClassifier
from kernmill.workflows.exporting import export_libsvm, export_onnx
from kernmill.workflows.fit import fit_model
from kernmill.workflows.request import Request
from kernmill.workflows.runtime import Runtime
from support import blocks_of, label_sets


def plain_table(rows, seed):
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, 3)).astype(np.float32)
    chances = expit(3 * X[:, 0] - 2 * X[:, 1] - 1)
    return pd.DataFrame(X, columns=list("abc")).assign(label=1 * (random.random(rows) < chances)), chances


TRAIN, (TEST, CHANCES) = plain_table(700, 0)[0], plain_table(3000, 1)
X, y, Z = TRAIN[list("abc")].to_numpy(), TRAIN["label"], TEST[list("abc")].to_numpy()


@pytest.fixture
def files(tmp_path):
    TRAIN.to_parquet(tmp_path / "train.parquet")
    TEST.to_parquet(tmp_path / "test.parquet")
    return tmp_path / "train.parquet", tmp_path / "test.parquet"


@pytest.mark.parametrize(
    ("rows", "options", "method"),
    [
        (X, {}, "gp"),
        (TRAIN[list("abc")], {}, "gp"),
        (sparse.csr_array(X), {}, "svm"),
        (np.tile(X, 101), {}, "gp"),
        (X, {"gamma": 0.3}, "svm"),
        (X, {"time_limit": 100}, "svm"),
    ],
)
def test_the_first_candidate_follows_the_data_and_the_options(rows, options, method):
    assert KernelClassifier(effort="quick", **options).fit(rows, y).params_["method"] == method


def test_a_plain_table_for_which_gp_is_chosen_serves_on_every_surface(cli, files, tmp_path):
    (train, test), model = files, tmp_path / "m"
    svm = cli("train", train, "--test", test, "--model", tmp_path / "svm", "--method", "svm").report
    report = cli("train", train, "--test", test, "--model", model).report
    assert report["params"]["method"] == "gp" and "duality_gap" not in report
    assert report["metrics"].keys() >= svm["metrics"].keys()

    loaded = kernmill.load(model)
    labels = loaded.predict(TEST)
    assert (loaded.predict(Z) == labels).all() and (
        KernelClassifier.load(model).predict(TEST[list("abc")]) == labels
    ).all()
    assert list(cli("explain", test, "--model", model).report["importance"]) == ["a", "b", "c"]

    def predicted(folder, *options):
        outcome = cli("predict", test, "--model", folder, "--output", tmp_path / "out.parquet", *options)
        return pd.read_parquet(tmp_path / "out.parquet"), outcome.report["warnings"]

    assert list(predicted(model)[0]) == [*predicted(tmp_path / "svm")[0], "probability"]
    assert (predicted(model, "--threshold", 0.8)[0]["prediction"] == (loaded.predict_proba(Z)[:, 1] >= 0.8)).all()
    cli("predict", test, "--model", model, "--threshold=-1.5", check=False).refused("--threshold")

    cli("export", "--model", model, "--to", "onnx", "--output", tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    assert [(own.name, own.type) for own in session.get_inputs()] == [("X", "tensor(float)")]
    assert (session.run(None, {"X": Z})[0] == labels).all()


def test_label_sets_get_gp_only_where_auto_is_stated(cli, tmp_path):
    rows, sets = label_sets(200)
    frame = pd.DataFrame(rows).add_prefix("x").assign(label=[sorted(map(int, own)) for own in sets])
    frame.to_parquet(tmp_path / "d.parquet")
    train = ("train", tmp_path / "d.parquet", "--model", tmp_path / "m", "--effort", "quick")
    assert cli(*train, "--method", "auto").report["params"]["method"] == "gp"
    assert cli(*train).report["params"]["method"] == "sml-ridge"
    assert cli("update", tmp_path / "d.parquet", "--model", tmp_path / "m").report["model_rows"] == 400
    assert SMLClassifier.load(tmp_path / "m").params_["method"] == "sml-ridge"


@pytest.mark.long
def test_a_candidate_that_is_far_behind_gets_no_more_rows():
    rows = np.random.default_rng(0).random((1600, 12))
    task = Task(is_table=True, sizes=Sizes(first_trial_rows=100))
    model = fit_model(blocks_of(rows, 1 * (rows[:, 0] % 0.5 > 0.25)), Request(effort="thorough", centres=200), task)
    tried = [(candidate["method"], candidate["fitted_rows"]) for candidate in model.details["candidates"]]
    assert tried == [("gp", 400), ("logistic", 400)]


def test_the_search_shows_its_progress(capsys):
    KernelClassifier(verbose=True, centres=50).fit(sparse.csr_array(X), y)
    assert "Trying the SVM, with gamma" in (progress := capsys.readouterr().err) and "Trying logistic" in progress


@pytest.mark.long
@pytest.mark.filterwarnings("ignore:missing values")
@pytest.mark.parametrize("is_plain", [True, False])
def test_a_scarce_class_gets_the_mean_of_gp_and_logistic_on_every_surface(is_plain, tmp_path):
    random = np.random.default_rng(0)
    labels = 1 * (random.random(1500) < 0.03)
    frame = pd.DataFrame((random.normal(size=(1500, 4)) + 0.7 * labels[:, None]).astype("f4"), columns=list("abcd"))
    if not is_plain:
        frame = frame.assign(a=frame["a"].mask(frame.index % 9 == 0), e=random.choice(list("uvwxyzmnop"), 1500))
    model, *members = (KernelClassifier(method=own).fit(frame, labels) for own in ("auto", "gp", "logistic"))
    expected = expit(np.mean([member.decision_function(frame) for member in members], axis=0))
    assert model.details_["blended_with"] == "logistic" and len(model.details_["candidates"]) == 3
    model.save(tmp_path / "m")
    for surface in (model, pickle.loads(pickle.dumps(model)), kernmill.load(tmp_path / "m")):
        np.testing.assert_allclose(surface.predict_proba(frame)[:, 1], expected, atol=5e-3)
    assert len(model.explain(frame[:3])["neighbours"][0]) == 5

    export_onnx(Runtime(), str(tmp_path / "m"), str(tmp_path / "m.onnx"))
    given = {"X": frame.to_numpy()} if is_plain else {name: frame[[name]].to_numpy() for name in frame}
    (chances,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(["probability"], given)
    np.testing.assert_allclose(chances, model.predict_proba(frame)[:, 1], atol=1e-4)
    with pytest.raises(InputError, match="--method svm" if is_plain else "encodes"):
        export_libsvm(Runtime(), str(tmp_path / "m"), str(tmp_path / "m.svm"))


@pytest.mark.long
def test_more_effort_does_more_work_and_a_word_gives_the_same_model():
    rows, labels, _ = waves(2000, 4)
    quick, again, normal = (KernelClassifier(effort=own).fit(rows, labels) for own in ("quick", "quick", "normal"))
    assert (quick.predict_proba(rows) == again.predict_proba(rows)).all()
    assert quick.details_["coordinates"] == normal.details_["coordinates"]
    assert quick._model.terms["centres"].coefficients.size < normal._model.terms["centres"].coefficients.size == 2000


@pytest.mark.parametrize("method", ["auto", "logistic", "svm"])
def test_seconds_that_are_used_up_give_a_model_and_a_warning(monkeypatch, method):
    ticks = itertools.count(step=10)
    monkeypatch.setattr("kernmill.learner.task.time", type("Clock", (), {"monotonic": lambda: next(ticks)}))
    rows, labels, _ = waves(25_000, 3)
    with pytest.warns(KernmillWarning, match="effort"):
        model = KernelClassifier(method=method, effort=1, **({} if method == "auto" else {"C": 10, "gamma": 0.5})).fit(
            rows, labels
        )
    assert roc_auc_score(labels, model.decision_function(rows)) > 0.6


@pytest.mark.parametrize("effort", ["fast", 0, -3, True])
def test_a_bad_effort_is_refused(effort):
    with pytest.raises(InputError, match="quick, normal, thorough or a number of seconds"):
        KernelClassifier(effort=effort).fit(X, y)


def test_a_notebook_shows_the_choice_and_the_validation():
    model = pickle.loads(pickle.dumps(KernelClassifier(effort="quick").fit(X, y)))
    for page in (model._repr_html_(), model._repr_mimebundle_()["text/html"]):
        assert "<p>Chose gp, because" in page and f"AUC {model.details_['validation']['auc']:.3f}" in page
    assert model.details_["validation"]["auc"] == pytest.approx(roc_auc_score(TEST["label"], CHANCES), abs=0.03)
    assert "Chose" not in KernelClassifier()._repr_html_()


@pytest.mark.parametrize("options", ["", "--method svm", "--method logistic --target-label 0"])
def test_error_costs_give_the_cheapest_threshold(cli, files, tmp_path, options):
    (train, test), model = files, tmp_path / "m"
    report = cli("train", train, "--test", test, "--model", model, "--error-costs", "9,1", *options.split()).report
    target = report["target_label"]
    is_target = TEST["label"] == target

    def cost(is_flagged):
        return np.mean(9 * (is_target & ~is_flagged) + (~is_target & is_flagged))

    assert report["threshold"] == pytest.approx(0.1)
    assert report["metrics"]["cost"] == pytest.approx(cost(kernmill.load(model).predict(Z) == target))
    assert report["metrics"]["cost"] < 1.15 * cost((CHANCES if target else 1 - CHANCES) >= 0.1)
    assert cli("evaluate", test, "--model", model, "--require", "cost<=0.01", check=False).status == 3
    assert cli("evaluate", test, "--model", model, "--error-costs", "1,1").report["threshold"] == 0.5


def test_error_costs_keep_a_floor_and_need_two_classes():
    flagged = KernelClassifier(error_costs=(9, 1), min_precision=0.8, effort="quick").fit(X, y).predict(Z) == 1
    assert 0.75 < TEST["label"][flagged].mean() < 0.86
    with pytest.raises(InputError, match="needs two classes"):
        KernelClassifier(error_costs="9,1").fit(X, np.arange(700) % 3)
    with pytest.raises(InputError, match="two positive numbers"):
        KernelClassifier(error_costs="9").fit(X, y)


@pytest.mark.parametrize("rows", [X[:, ::-1], TRAIN[list("cba")], TRAIN[list("cba")].assign(unused=1.0)])
def test_importances_follow_the_input_columns(rows):
    options = {"ignore_col": "unused"} if rows.shape[1] == 4 else {}
    found = KernelClassifier(effort="quick", **options).fit(rows, y).feature_importances_
    assert len(found) == rows.shape[1] and found.sum() == pytest.approx(1)
    assert found[2] > found[1] > 3 * found[0] and not found[3:].any()
