import json

import numpy as np
import pytest
from libsvm import svmutil
from sklearn.datasets import make_blobs

from support import label_sets, write_libsvm


def libsvm_labels(model_file, rows):
    return svmutil.svm_predict([0] * len(rows), rows, svmutil.svm_load_model(str(model_file)), "-q")[0]


@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize(
    "options",
    [
        "",
        "--method kmdr --sample-size 80",
        "--kernel poly --degree 2 --coef0 1",
        "--kernel linear",
        "--scale maxabs",
        "--scale standard --kernel poly --coef0 1",
    ],
)
def test_libsvm_gives_our_labels(cli, tmp_path, classes, options):
    X, y = make_blobs(300, n_features=3, centers=classes, cluster_std=5, random_state=1)
    data = write_libsvm(tmp_path / "data.svm", X, 7 - 3 * y)
    cli("train", data, "--model", tmp_path / "m", "--C", 1, "--gamma", 0.1, *options.split())
    ours = list(map(int, cli("predict", data, "--model", tmp_path / "m").out.split()))
    cli("export", "--model", tmp_path / "m", "--to", "libsvm", "--output", tmp_path / "m.txt")
    assert (tmp_path / "m.txt.range").exists() == ("--scale" in options)
    if "--scale" in options:  # as svm-scale -r does
        _, low, high = np.loadtxt(tmp_path / "m.txt.range", skiprows=2).T
        X = -1 + 2 * (X - low) / (high - low)
    assert libsvm_labels(tmp_path / "m.txt", [dict(enumerate(row, 1)) for row in X.tolist()]) == ours
    assert len(set(ours)) == classes


def test_what_the_format_cannot_hold_is_refused(cli, tmp_path):
    X, sets = label_sets(40)
    for y, options, word in [
        (sets, "--method sml", "SVMs only"),
        ([0, 1] * 20, "--C 1 --method cells", "--method svm"),
        ([0, 1] * 20, "--method gp", "--method svm"),
        ([0, 1] * 20, "--C 1 --scale sqrt-idf", "not linear"),
    ]:
        gamma = () if "gp" in options else ("--gamma", 1)
        cli("train", write_libsvm(tmp_path / "d", X, y), "--model", tmp_path / "m", *gamma, *options.split())
        cli("export", "--model", tmp_path / "m", "--to", "libsvm", "--output", tmp_path / "x", check=False).refused(
            word
        )
        assert not (tmp_path / "x").exists()


def test_text_labels_are_numbered_and_a_file_maps_them_back(cli, tmp_path):
    X, y = make_blobs(150, cluster_std=3, random_state=1)
    data = write_libsvm(tmp_path / "data.svm", X, np.array(["spam", "café", "10"])[y])
    cli("train", data, "--model", tmp_path / "m", "--C", 1, "--gamma", 0.1)
    exported = cli("export", "--model", tmp_path / "m", "--to", "libsvm", "--output", tmp_path / "m.txt")
    names = json.loads((tmp_path / "m.txt.labels.json").read_text(encoding="utf-8"))
    theirs = libsvm_labels(tmp_path / "m.txt", [dict(enumerate(row, 1)) for row in X.tolist()])
    assert [names[f"{own:.0f}"] for own in theirs] == cli("predict", data, "--model", tmp_path / "m").out.split()
    assert "m.txt.labels.json" in exported.err
    cli("train", write_libsvm(data, X, y), "--model", tmp_path / "m", "--C", 1, "--gamma", 0.1)
    cli("export", "--model", tmp_path / "m", "--to", "libsvm", "--output", tmp_path / "m.txt")
    assert not (tmp_path / "m.txt.labels.json").exists()
