"""Models stored by each released format version. Never write these fixtures again: a new version adds its own."""

import json
import shutil

import numpy as np
import pytest

import kernmill
from kernmill.learner.parts import TERMS
from kernmill.store.format import FORMAT_VERSION
from support import ROOT, label_sets, write_libsvm

FIXTURES = ROOT / "tests/fixtures"
METHODS_SINCE = {1: {"svm", "kmdr", "ss-kmdr", "sml", "sml-ridge"}, 2: {"cells", "logistic"}, 3: {"gp"}, 4: set()}
MODELS = sorted(path.parent for path in FIXTURES.glob("format-?/*/manifest.json"))


def test_every_version_has_a_model_of_each_method():
    for version in range(1, FORMAT_VERSION + 1):
        methods = {
            json.loads(path.read_text())["method"] for path in FIXTURES.glob(f"format-{version}/*/manifest.json")
        }
        assert methods == set().union(*(METHODS_SINCE[since] for since in range(1, version + 1)))


def test_every_kind_of_part_is_in_a_stored_model():
    manifests = [json.loads((path / "manifest.json").read_text()) for path in MODELS]
    assert {part["kind"] for own in manifests for part in own.get("parts", {}).values()} >= TERMS.keys()


@pytest.mark.parametrize("path", MODELS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_it_gives_the_results_that_it_gave_when_stored(path):
    recorded, model = json.loads((path.parent / "results.json").read_text()), kernmill.load(path)
    rows = recorded.get(f"rows of {path.name}") or recorded["table" if path.name.endswith("table") else "X"]
    if len(model.classes_):
        assert model.predict(rows).tolist() == recorded[path.name]["predict"]
    for method in recorded[path.name].keys() - {"predict"} if len(model.classes_) else recorded[path.name]:
        np.testing.assert_allclose(getattr(model, method)(rows), recorded[path.name][method], rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("path", [path for path in MODELS if path.name.startswith("sml")], ids=lambda path: path.name)
def test_it_can_still_be_updated(cli, tmp_path, path):
    shutil.copytree(path, tmp_path / "m")
    before = cli("inspect", tmp_path / "m").report["model_rows"]
    assert (
        cli("update", write_libsvm(tmp_path / "d", *label_sets(20)), "--model", tmp_path / "m").report["model_rows"]
        > before
    )
