"""Estimators that each release pickled go on working."""

import pickle

import joblib
import pytest
import sklearn
from packaging.version import Version
from sklearn.base import clone

import kernmill
import kernmill.sklearn
from release.usage import (
    RELEASES,
    answers,
    assert_holds,
    assert_same_answers,
    examples,
    explanation,
    folder_of,
    number_answers,
    plain,
    recorded,
)

pytestmark = pytest.mark.filterwarnings("ignore:missing values were filled in", "ignore:unseen categories")

PICKLES = {f"{release}/{name}": entry for release in RELEASES for name, entry in recorded(release, "pickles").items()}


NUMBER_PICKLES = {
    f"{release}/{name}": entry
    for release in RELEASES[2:]
    for name, entry in recorded(release, "number-pickles").items()
}


def those_with(key):
    return [name for name in PICKLES if key in PICKLES[name]]


ESTIMATORS = those_with("get_params")
STORABLE = [name for name in those_with("params_") if not name.endswith("function")]


def unpickled(name):
    if Version(sklearn.__version__) < Version((PICKLES | NUMBER_PICKLES)[name].get("scikit-learn", "0")):
        pytest.skip("a pickle of SVC holds scikit-learn's own state, which an older scikit-learn cannot read")
    release, file = name.split("/")
    return joblib.load(folder_of(release) / f"pickles/{file}.joblib")


def assert_as_recorded(model, name, stage="answers"):
    assert_same_answers(answers(model, PICKLES[name]["data"]), PICKLES[name][stage])


@pytest.mark.parametrize("name", PICKLES)
def test_a_pickle_predicts_as_recorded_and_can_be_pickled_again(name):
    model = unpickled(name)
    before_predicting = pickle.dumps(model)
    assert_as_recorded(model, name)
    assert_as_recorded(pickle.loads(before_predicting), name)
    assert_as_recorded(pickle.loads(pickle.dumps(model)), name)


@pytest.mark.parametrize("name", NUMBER_PICKLES)
def test_a_pickle_of_numbers_or_of_one_class_predicts_as_recorded_and_can_be_pickled_again(name):
    model, expected = unpickled(name), NUMBER_PICKLES[name]
    assert type(model).__name__ == expected["class"]
    for opened in (model, pickle.loads(pickle.dumps(model))):
        assert_holds(number_answers(opened, expected["data"]), expected["answers"])


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_pickled_estimator_keeps_its_class_and_attributes(name):
    estimator, expected = unpickled(name), PICKLES[name]
    assert type(estimator) is getattr(kernmill.sklearn, expected["class"])
    given = {key: getattr(value, "__name__", value) for key, value in estimator.get_params().items()}
    assert {key: plain(given[key]) for key in expected["get_params"]} == expected["get_params"]
    for attribute in ("params_", "details_"):
        if attribute in expected:
            assert set(expected[attribute]) <= set(getattr(estimator, attribute))
    assert repr(estimator).startswith(expected["class"])


@pytest.mark.parametrize("name", those_with("attributes"))
def test_a_pickle_keeps_the_values_of_its_attributes(name):
    model, expected = unpickled(name), PICKLES[name]["attributes"]
    assert_holds({attribute: plain(getattr(model, attribute)) for attribute in expected}, expected)


@pytest.mark.parametrize("name", those_with("explanation"))
def test_a_pickle_explains_as_recorded(name):
    """But for the effects, which did not add up in those releases."""
    found, recorded = explanation(unpickled(name), PICKLES[name]["data"]), PICKLES[name]["explanation"]
    assert_holds(found["rows"], [{key: row[key] for key in row.keys() - {"reasons"}} for row in recorded["rows"]])
    assert found["importance"].keys() == recorded["importance"].keys()
    assert all(len(row["reasons"]) == 2 for row in found["rows"])


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_pickled_estimator_can_be_cloned_and_refitted(name):
    X, y = examples(PICKLES[name]["data"])
    estimator = unpickled(name)
    score = estimator.score(X, y)
    for refitted in (clone(estimator).fit(X, y), estimator.fit(X, y)):
        assert refitted.classes_.tolist() == PICKLES[name]["answers"]["classes_"]
        assert refitted.score(X, y) == pytest.approx(score, abs=0.05)


@pytest.mark.parametrize("name", those_with("after_partial_fit"))
def test_a_pickled_estimator_takes_more_rows(name):
    X, y = examples(PICKLES[name]["data"])
    assert_as_recorded(unpickled(name).partial_fit(X[:20] * 0.9, y[:20]), name, "after_partial_fit")


@pytest.mark.parametrize("name", STORABLE)
def test_a_pickled_estimator_can_be_saved_as_a_model_folder(name, tmp_path):
    estimator = unpickled(name)
    estimator.save(tmp_path / "model")
    assert_as_recorded(kernmill.load(tmp_path / "model"), name)
    assert_as_recorded(type(estimator).load(tmp_path / "model"), name)


def test_a_pickled_similarity_function_still_stays_out_of_model_folders(release, tmp_path):
    with pytest.raises(ValueError, match="function"):
        unpickled(f"{release}/sml-function").save(tmp_path / "model")


def test_a_pickled_estimator_still_knows_its_columns(release):
    X, _ = examples("table")
    estimator = unpickled(f"{release}/svc-table")
    assert estimator.feature_names_in_.tolist() == X.columns.tolist()
    with pytest.raises(ValueError, match="feature names"):
        estimator.predict(X.rename(columns={"a": "other"}))
