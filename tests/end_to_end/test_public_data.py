"""Accuracy on public data. The expected values come from LIBSVM, the papers, and float64 runs of the equations."""

from functools import partial

import numpy as np
import pytest

from kernmill.svm.exact import fit_exact
from kernmill.svm.solver import Sizes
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


@pytest.mark.parametrize("in_blocks", [False, True])
@pytest.mark.parametrize(
    ("name", "options", "accuracy", "objective"),
    [("ijcnn1", "--C 10 --gamma 0.3", 98.20, 28815.687), ("a9a", "--C 1 --gamma 0.05", 85.09, 10725.851)],
)
def test_the_objective_of_libsvm(trained, engine_flags, monkeypatch, name, options, accuracy, objective, in_blocks):
    if in_blocks:  # as larger sets are solved
        sizes = Sizes(blocks_from=2500, block_rows=800, cells_from_mistakes=0)
        monkeypatch.setattr("kernmill.svm.fit.fit_exact", partial(fit_exact, sizes=sizes))
    report = trained(name, options, *engine_flags)
    assert report["converged"] and report["passes"] <= 8
    assert report["dual_objective"] == pytest.approx(objective, rel=1e-5)
    assert 100 * report["metrics"]["accuracy"] == pytest.approx(accuracy, abs=0.05)


@pytest.mark.parametrize(
    ("name", "options", "accuracy", "slack"),
    [
        ("mnist", f"--positive-label 8 --C 10 --gamma {0.02 / 255**2}", 99.56, 0.05),
        ("kddcup99", "--C 10 --gamma 0.5", 92.88, 0.05),
        ("letter", "--C 10 --gamma 2", 97.88, 0.15),
    ],
)
def test_the_accuracy_of_libsvm(trained, name, options, accuracy, slack):
    assert 100 * trained(name, options)["metrics"]["accuracy"] == pytest.approx(accuracy, abs=slack)


@pytest.mark.parametrize(
    ("name", "least"), [("ijcnn1", 98.0), ("a9a", 84.8), ("letter", 97.3), ("mnist", 98.0), ("sector", 90.5)]
)
def test_accuracy_with_no_options(trained, name, least):
    assert 100 * trained(name)["metrics"]["accuracy"] >= least


def test_a_hard_problem_cut_short_is_no_worse_than_its_first_pass(trained):
    reports = [trained("a9a", f"--C 100 --gamma 0.05 --max-passes {passes}") for passes in range(1, 7)]
    first, *later = (report["metrics"]["accuracy"] for report in reports)
    assert min(later) >= first - 0.005


@pytest.mark.parametrize(
    ("name", "method", "least", "paper"),
    [
        ("yeast", "sml", 0.772, None),
        ("image", "sml", 0.79, None),
        ("yeast", "sml-ridge", 0.78, [0.193, 0.220, 6.082, 0.155]),
        ("image", "sml-ridge", 0.845, [0.140, 0.252, 0.984, 0.164]),
    ],
)
def test_cross_validated_precision(cli, name, method, least, paper):
    metrics = cli("cv", public_data(f"{name}/all"), "--split", "modulo", "--method", method).report["metrics"]
    assert metrics["average_precision"] >= least
    assert all(metrics[metric] <= bound for metric, bound in zip(FIVE, paper or [], strict=False)), metrics


@pytest.mark.parametrize(("method", "least"), [("sml", 0.65), ("sml-ridge", 0.70)])
def test_mean_precision_on_yahoo(trained, method, least):
    labels = {"arts": 26, "business": 30, "computers": 33, "education": 33, "entertainment": 21, "health": 32}
    labels |= {"recreation": 22, "reference": 33, "science": 40, "social": 39, "society": 27}
    reports = [trained(f"yahoo_{name}", f"--method {method} --num-labels {count}") for name, count in labels.items()]
    assert np.mean([report["metrics"]["average_precision"] for report in reports]) >= least


@pytest.mark.parametrize(("name", "least"), [("bibtex", 0.61), ("tmc2007-500", 0.77)])
def test_ridge_precision_on_text(trained, name, least):
    assert trained(name)["metrics"]["average_precision"] >= least


@pytest.mark.parametrize("seed", range(5))
def test_no_options_whatever_the_seed(cli, trained, tmp_path, seed):
    assert trained("ijcnn1", f"--seed {seed}")["metrics"]["accuracy"] >= 0.978
    files = public_data("mammography/train", "csv"), "--test", public_data("mammography/test", "csv")
    report = cli("train", *files, "--no-header", "--label-col", "_c6", "--model", tmp_path / "m", "--seed", seed).report
    assert report["metrics"]["auc"] >= 0.955


@pytest.mark.parametrize(("options", "least"), [("--positive-label 2", 0.980), ("", 0.977)])
def test_raw_covtype_with_no_options(cli, engine_flags, tmp_path, options, least):
    files = public_data("covtype/train", "csv"), "--test", public_data("covtype/test", "csv")
    report = cli(
        "train", *files, "--label-col", "Cover_Type", "--model", tmp_path / "m", *options.split(), *engine_flags
    ).report
    assert report["params"]["method"] == "gp" and report["metrics"]["accuracy"] >= least


@pytest.mark.parametrize(
    ("name", "options", "least"),
    [
        ("telco", "--label-col Churn --id-col customerID", 0.857),
        ("hotel", "--label-col is_canceled --ignore-col reservation_status,reservation_status_date", 0.980),
        ("adult", "--no-header --label-col _c14", 0.926),
    ],
)
def test_raw_tables_with_no_options(cli, tmp_path, name, options, least):
    files = public_data(f"{name}/train", "csv"), "--test", public_data(f"{name}/test", "csv")
    assert cli("train", *files, "--model", tmp_path / "m", *options.split()).report["metrics"]["auc"] >= least


def test_flights_hold_up_in_later_months(cli, tmp_path):
    train, test = (public_data(f"tables/flights-later/{part}", "csv") for part in ("train", "test"))
    options = ("--label-col", "late", "--time-col", "time_hour", "--target-label", "late", "--min-recall", 0.7)
    report = cli("train", train, "--test", test, "--model", tmp_path / "m", *options).report
    metrics = report["metrics"]
    assert metrics["auc"] >= 0.68 and metrics["log_loss"] <= 0.5 and metrics["recall"] >= 0.58
    assert report["validation"]["auc"] == pytest.approx(metrics["auc"], abs=0.05)


def test_raw_text_with_no_options(cli, tmp_path):
    files = public_data("goemotions/train", "tsv"), "--test", public_data("goemotions/test", "tsv")
    report = cli(
        "train", *files, "--model", tmp_path / "m", "--no-header", "--label-col", "_c1", "--id-col", "_c2"
    ).report
    assert report["metrics"]["average_precision"] >= 0.71


def test_probing_loses_little_precision(trained):
    full, probed = (trained("tmc2007-500", f"--method sml --gamma 32 {probe}") for probe in ("", "--probe 8"))
    assert probed["metrics"]["average_precision"] >= full["metrics"]["average_precision"] - 0.002
