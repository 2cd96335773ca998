import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_wine
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils import estimator_checks
from sklearn.utils.estimator_checks import parametrize_with_checks

import kernmill
from kernmill.core.errors import InputError
from kernmill.sklearn import KernelClassifier, KernelSVC, SMLClassifier, read_libsvm
from support import indicator, label_sets, write_libsvm

# Checks that tuning could fail by itself: it draws validation rows, which may be too few, and stores what it chose.
CHECKS_OF_TUNING = [
    "check_classifiers_one_label",
    "check_classifiers_one_label_sample_weights",
    "check_classifiers_train",
    "check_dont_overwrite_parameters",
    "check_estimator_sparse_array",
    "check_estimators_overwrite_params",
    "check_fit2d_1feature",
    "check_fit2d_1sample",
    "check_fit_idempotent",
    "check_sample_weights_not_overwritten",
]


def expected_failures(estimator):
    rounding = "it asks for 1e-7, and float32 tiles of another shape round differently"
    sampling = "a weight of 2 and a repeated row give different subsamples or validation rows"
    stopping = "it asks for 1e-7, and the solver stops sooner"
    failures = {"check_methods_subset_invariance": rounding}
    reason = {"ss-kmdr": sampling, "sml-ridge": sampling, "sml": rounding, "logistic": stopping}.get(estimator.method)
    if reason:
        failures |= {f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")}
    return failures


@parametrize_with_checks(
    [
        KernelSVC(C=1, gamma=0.5, tol=1e-10),
        KernelSVC(method="ss-kmdr", C=1, gamma=0.5, probability=True),
        SMLClassifier(method="sml-ridge", gamma=2),
        SMLClassifier(method="sml", gamma=8),
        KernelClassifier(method="logistic", C=100, gamma=0.5),
        KernelSVC(method="cells", C=1, gamma=0.5, tol=1e-10),
        KernelClassifier(method="gp"),
    ],
    expected_failed_checks=expected_failures,
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", CHECKS_OF_TUNING)
@pytest.mark.parametrize(
    "estimator",
    [KernelClassifier(), KernelSVC(), KernelSVC(method="cells"), SMLClassifier(), SMLClassifier(method="sml")],
    ids=repr,
)
@pytest.mark.long
def test_estimator_checks_with_tuning(estimator, name):
    getattr(estimator_checks, name)(type(estimator).__name__, clone(estimator))


def test_grid_search_over_a_pipeline_agrees_with_svc():
    X, y = load_wine(return_X_y=True)
    results = []
    for estimator in (KernelSVC(), SVC()):
        name = type(estimator).__name__.lower()
        grid = {f"{name}__C": [0.1, 10], f"{name}__gamma": [0.01, 0.3]}
        results.append(GridSearchCV(make_pipeline(StandardScaler(), estimator), grid, cv=3).fit(X, y).cv_results_)
    np.testing.assert_allclose(results[0]["mean_test_score"], results[1]["mean_test_score"])
    search = GridSearchCV(
        make_pipeline(StandardScaler(), SMLClassifier()), {"smlclassifier__method": ["sml", "sml-ridge"]}
    )
    assert search.fit(X, y).best_score_ > 0.93


def test_label_sets_in_every_form_give_one_model(tmp_path):
    X, sets = label_sets(80)
    Y, (from_file, tuples) = indicator(sets, 4), read_libsvm(write_libsvm(tmp_path / "d", X, sets), multilabel=True)
    assert tuples == [tuple(sorted(own)) for own in sets] and from_file.format == "csr"
    expected = SMLClassifier(gamma=4).fit(X, Y)
    for y in (
        sets,
        tuples,
        list(map(list, tuples)),
        sparse.csr_matrix(Y),
        Y.tolist(),
        pd.DataFrame(Y),
        pd.Series(sets),
    ):
        model = SMLClassifier(gamma=4).fit(from_file, y)
        np.testing.assert_allclose(model.predict_proba(X), expected.predict_proba(X), atol=1e-4)
    assert model.score(X, sets) == model.score(X, Y) == np.mean((model.predict(X) == Y).all(axis=1))


def test_partial_fit_equals_fit_and_takes_new_labels():
    X, sets = label_sets(90)
    sets = [{"abcd"[label] for label in own if label or row > 50} for row, own in enumerate(sets)]
    online = SMLClassifier(method="sml", gamma=4)
    for rows in (slice(30), slice(30, 50), slice(50, None)):
        online = pickle.loads(pickle.dumps(online.partial_fit(X[rows], sets[rows])))
    assert online.classes_.tolist() == list("abcd")
    np.testing.assert_allclose(
        online.decision_function(X), SMLClassifier(method="sml", gamma=4).fit(X, sets).decision_function(X), rtol=1e-4
    )


def test_a_weight_counts_as_copies_in_sml():
    (X, sets), copies = label_sets(40), np.arange(40) % 3
    Y, options = indicator(sets, 4), {"method": "sml", "gamma": 2}
    repeated = SMLClassifier(**options).fit(X.repeat(copies, axis=0), Y.repeat(copies, axis=0))
    np.testing.assert_allclose(
        SMLClassifier(**options).fit(X, Y, copies).decision_function(X), repeated.decision_function(X), rtol=1e-4
    )


def test_a_served_model_matches_columns_by_name_and_refuses_bad_input(tmp_path):
    X, y = load_wine(return_X_y=True, as_frame=True)
    model = KernelSVC(probability=True).fit(X, y.map({0: "a", 1: "b", 2: "é"}))
    model.save(tmp_path / "m")
    served = kernmill.load(tmp_path / "m")
    np.testing.assert_array_equal(served.predict(X[X.columns[::-1]]), model.predict(X))
    np.testing.assert_array_equal(KernelSVC.load(tmp_path / "m").predict_proba(X), served.predict_proba(X))
    for bad, words in ((X.iloc[:, 1:], "alcohol"), (X * np.nan, "NaN"), (np.ones(13), "2-D")):
        with pytest.raises(InputError, match=words):
            served.predict(bad)
    with pytest.raises(InputError, match="other estimator"):
        SMLClassifier.load(tmp_path / "m")


def test_a_later_indicator_matrix_follows_the_classes():
    X, sets = label_sets(200, labels=3)
    named = [{label + 1 for label in own} for own in sets]
    whole, model = (SMLClassifier(method="sml", gamma=4).fit(X[:rows], named[:rows]) for rows in (200, 100))
    model.partial_fit(X[100:], indicator(sets[100:], 3))
    assert model.classes_.tolist() == [1, 2, 3]
    np.testing.assert_allclose(model.decision_function(X), whole.decision_function(X), rtol=1e-4)
    with pytest.raises(InputError, match="4 columns"):
        model.partial_fit(X, indicator(sets, 4))
    frame = pd.DataFrame(indicator(sets, 3), columns=list("abc"))
    with pytest.raises(InputError, match="in order"):
        model.fit(X, frame).partial_fit(X, frame[list("cba")])


def test_a_later_list_of_zero_and_one_is_a_label_set_if_the_first_were():
    model = SMLClassifier(method="sml", gamma=50).fit(np.eye(3)[:2], [[0, 1], [2]])
    assert model.partial_fit(np.eye(3)[2:], [[0, 1]]).predict(np.eye(3)[2:]).tolist() == [[1, 1, 0]]


def test_a_failed_refit_leaves_no_model():
    frame = pd.DataFrame(np.eye(2), columns=["a", "b"])
    model = KernelSVC(C=1, gamma=1).fit(frame, [0, 1])
    with pytest.raises(InputError, match="one class"):
        model.fit(frame[["b", "a"]], [1, 1])
    with pytest.raises(NotFittedError):
        model.predict(frame[["b", "a"]])


def test_an_index_base_is_never_assumed_in_silence(cli, tmp_path):
    (tmp_path / "train.svm").write_text("1 0:1 1:1\n2 2:1\n")
    (tmp_path / "test.svm").write_text("2 2:1\n")
    with pytest.warns(UserWarning, match="index_base=0"):
        KernelSVC(C=9, gamma=1).fit(*read_libsvm(tmp_path / "train.svm")).save(tmp_path / "m")
    command = ("evaluate", tmp_path / "test.svm", "--model", tmp_path / "m")
    assert "--index-base 0" in cli(*command).report["assumptions"][0]
    report = cli(*command, "--index-base", 0).report
    assert (report["warnings"], report["metrics"]["accuracy"]) == ([], 1)
    cli("train", tmp_path / "train.svm", "--model", tmp_path / "m", "--C", 9, "--gamma", 1)
    KernelSVC.load(tmp_path / "m").save(tmp_path / "m")
    report = cli(*command).report
    assert (report["warnings"], report["metrics"]["accuracy"]) == ([], 1)


def test_serving_takes_vector_columns_and_refuses_missing_values(cli, tmp_path):
    pd.DataFrame({"label": [0, 1], "features": [[1.0, 0], [0, 1.0]]}).to_parquet(tmp_path / "rows.parquet")
    cli("train", tmp_path / "rows.parquet", "--model", tmp_path / "m", "--C", 9, "--gamma", 1)
    model = kernmill.load(tmp_path / "m")
    vectors = [{"size": 2, "indices": [1], "values": [1.0]}, {"size": None, "indices": None, "values": [1.0, 0]}]
    assert model.predict(pd.DataFrame({"features": vectors})).tolist() == [1, 0]
    assert model.predict(pd.read_parquet(tmp_path / "rows.parquet")).tolist() == [0, 1]
    with pytest.raises(InputError, match="X row 2"):
        model.predict(pd.DataFrame({"features": [[1.0, 0], [1.0]]}))
    KernelSVC(C=9, gamma=1).fit(np.eye(2), [0, 1]).save(tmp_path / "m")
    with pytest.raises(InputError, match="NaN"):
        kernmill.load(tmp_path / "m").predict(pd.DataFrame([[1, pd.NA]], dtype="Float64"))


@pytest.mark.parametrize("as_frame", [False, True])
def test_verbose_shows_progress_and_the_default_shows_none(capsys, as_frame):
    X, y = load_wine(return_X_y=True, as_frame=as_frame)
    KernelClassifier(method="gp").fit(X, y)
    assert tuple(capsys.readouterr()) == ("", "")
    KernelClassifier(method="gp", verbose=True).fit(X, y)
    assert "Learning the kernel" in capsys.readouterr().err
