"""Accuracy on public data. The expected values come from LIBSVM, the papers, and float64 runs of the equations."""

import numpy as np
import pytest

from support import public_data

pytestmark = pytest.mark.slow
FIVE = ("hamming_loss", "one_error", "coverage", "ranking_loss", "average_precision")


@pytest.fixture
def trained(cli, tmp_path):
    def run(name, options="", *flags):
        files = public_data(f"{name}/train"), "--test", public_data(f"{name}/test")
        return cli("train", *files, "--model", tmp_path / "model", *options.split(), *flags).report

    return run


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("kmdr --sample-size 500", 92.85),
        ("kmdr --sample-size 1000", 93.11),
        ("kmdr --sample-size 5000", 96.70),
        ("ss-kmdr --candidates pooled --smart-size 2000", 97.44),
        ("ss-kmdr --candidates pooled --smart-size 3000", 97.80),
        ("ss-kmdr --candidates pooled --smart-size 5000", 98.05),
        ("ss-kmdr --candidates margin --smart-size 5000", 98.10),
    ],
)
def test_kmdr_on_ijcnn1(trained, options, expected):
    reports = [trained("ijcnn1", f"--C 10 --gamma 0.3 --seed {seed} --method {options}") for seed in range(3)]
    assert 100 * np.mean([report["metrics"]["accuracy"] for report in reports]) == pytest.approx(expected, abs=0.4)


@pytest.mark.parametrize("limit", ["0", "256m"])
@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("yeast", "--gamma 8", [0.2003, 0.2301, 6.1134, 0.1608, 0.7690]),
        ("scene", "--gamma 64", [0.1102, 0.2885, 0.5970, 0.0994, 0.8277]),
        ("yahoo_arts", "--gamma 8 --num-labels 26", [0.0697, 0.5490, 4.8633, 0.1320, 0.5663]),
    ],
)
def test_sml_reference_rows(trained, engine_flags, name, options, expected, limit):
    metrics = trained(name, f"--method sml {options} --broadcast-limit {limit}", *engine_flags)["metrics"]
    for metric, value in zip(FIVE, expected, strict=True):
        assert metrics[metric] == pytest.approx(value, abs=0.01 if metric == "coverage" else 0.001), metric
