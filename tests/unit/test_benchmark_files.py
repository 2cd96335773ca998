"""The benchmarks are not run with the tests, so this checks that their generators still write what they say."""

import runpy

import numpy as np
import pytest
from sklearn.datasets import load_svmlight_file

from kernmill.data.synthetic import sphere
from support import ROOT

GENERATED = runpy.run_path(str(ROOT / "scripts/benchmarks/generated.py"))


def test_the_sphere_file_has_the_spheres_rows(tmp_path):
    X, y = load_svmlight_file(GENERATED["sphere_file"](tmp_path / "rows.svm", 50))
    rows, labels = sphere(50, 10, seed=0)
    np.testing.assert_allclose(X.toarray(), rows, atol=1e-4)
    np.testing.assert_array_equal(y, labels)


@pytest.mark.parametrize(
    ("name", "size", "labels_a_row"), [("label_set_file", 20, 2), ("text_file", 1000, 1), ("many_labels_file", 500, 5)]
)
def test_the_other_files_have_their_rows_and_labels(tmp_path, name, size, labels_a_row):
    _, labels = load_svmlight_file(GENERATED[name](tmp_path / "rows.svm", 30, size), multilabel=True)
    assert list(map(len, labels)) == [labels_a_row] * 30
