"""A pipeline with no [gate] publishes honest models, and no broken one."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

TARGETS = {"2%": -4.35, "10%": -2.55, "50%": 0.0, "numbers": None}  # the intercept that gives so many positives
USEFUL = ["a", "b"]
QUICK = 'effort = "quick"\n'


def night(target, seed, rows=5000):
    """Two columns give an AUC of about 0.75, or an R² of a half. `c` is noise."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.normal(size=(rows, 3)).round(3), columns=["a", "b", "c"])
    signal = 0.8 * table["a"] - 0.6 * table["b"]
    if TARGETS[target] is None:
        return table.assign(label=(signal + random.normal(size=rows)).round(3))
    return table.assign(label=(random.random(rows) < expit(signal + TARGETS[target])).astype(int))


def shuffled(table, columns, seed):
    order = np.random.default_rng(seed).permutation(len(table))
    return table.assign(**{name: table[name].to_numpy()[order] for name in columns})


@pytest.fixture
def pipeline(cli, tmp_path):
    nights = iter(range(1000))

    def run(table, settings="", model="model"):
        table.to_csv(tmp_path / "night.csv", index=False)
        text = f'data = "{tmp_path / "night.csv"}"\nmodel = "{tmp_path / model}"\n{settings}'
        (tmp_path / "nightly.toml").write_text(text)
        return cli("pipeline", "--config", tmp_path / "nightly.toml", "--run-id", f"n{next(nights)}", check=False)

    return run


def outcomes_over_seeds(pipeline, target, seeds, settings=""):
    """How many broken models were published, and how many honest ones rejected."""
    broken = honest = 0
    for seed in seeds:
        first, second, model = night(target, 2 * seed), night(target, 2 * seed + 1), f"model-{seed}"
        broken += pipeline(shuffled(first, ["label"], seed), settings, f"first-{seed}").status != 3
        honest += pipeline(first, settings, model).status != 0
        broken += pipeline(shuffled(second, ["label"], seed), settings, model).status != 3
        broken += pipeline(shuffled(second, USEFUL, seed), settings, model).status != 3
        honest += pipeline(second, settings, model).status != 0
    return broken, honest


@pytest.mark.long
@pytest.mark.parametrize("target", TARGETS)
def test_broken_models_are_rejected_and_honest_ones_published(pipeline, target):
    settings = "" if target == "2%" else QUICK  # the hardest case has the default effort
    assert outcomes_over_seeds(pipeline, target, [0], settings) == (0, 0)


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS)
def test_that_holds_over_twenty_seeds(pipeline, target):
    broken, honest = outcomes_over_seeds(pipeline, target, range(20))
    print(f"{target}: {broken} of 60 broken models were published, and {honest} of 40 honest ones rejected")
    assert broken == 0 and honest <= 1


def test_a_model_of_shuffled_labels_is_rejected_under_a_floor(pipeline):
    assert pipeline(shuffled(night("10%", 0, 2000), ["label"], 0), QUICK + "min-precision = 0.5").status == 3


@pytest.mark.parametrize("kind", ["classes", "sets"])
def test_other_targets_must_beat_a_constant_too(pipeline, kind):
    table = night("numbers", 0, 1500)
    names = np.array(["low", "middle", "high"])[np.digitize(table["label"], [-0.5, 1])]
    table["label"] = names if kind == "classes" else np.where(table["c"] > 0.5, np.char.add(names, ",odd"), names)
    settings = QUICK + ('task = "multilabel"' if kind == "sets" else "")
    assert pipeline(shuffled(table, ["label"], 0), settings).status == 3
    assert pipeline(table, settings).status == 0


def test_a_misjoin_that_spares_a_weak_column_is_rejected(pipeline):
    """The live model is misled by such rows too, so the new one is the better of the two on them."""
    first, second = (night("numbers", seed, 3000) for seed in (0, 1))
    first["label"] += 3 * first["c"]
    second["label"] += 3 * second["c"]
    assert pipeline(first).status == 0
    outcome = pipeline(shuffled(second, ["c"], 0))
    assert outcome.status == 3 and "of its own time" in outcome.err
    assert pipeline(shuffled(second, ["c"], 0), "[gate]\ncompare = false").status == 0


def test_a_model_that_ranks_worse_is_rejected_though_its_accuracy_is_the_same(pipeline):
    table = night("2%", 0, 20_000)
    assert pipeline(table, QUICK).status == 0
    outcome = pipeline(table, QUICK + 'features-col = "b,c"')
    assert outcome.status == 3 and "worse by more than" in outcome.err
    assert outcome.report["metrics"]["accuracy"] == pytest.approx(outcome.report["live_metrics"]["accuracy"], abs=1e-3)


def test_a_gate_that_passes_prints_its_metric_and_both_figures(pipeline):
    pipeline(night("50%", 0, 1500), QUICK)
    outcome = pipeline(night("50%", 1, 1500), QUICK)
    new, live = outcome.report["metrics"]["auc"], outcome.report["live_metrics"]["auc"]
    assert f"AUC is {new:.4f}, against {live:.4f} for the live model and 0.5000 for a constant" in outcome.out


def test_a_live_model_that_has_seen_the_held_out_rows_does_not_keep_an_honest_one_out(pipeline, cli, tmp_path):
    table = night("50%", 0, 1500)
    table.to_csv(tmp_path / "all.csv", index=False)
    cli("train", tmp_path / "all.csv", "--model", tmp_path / "model", "--effort", "quick")
    assert pipeline(table, QUICK + 'features-col = "c"').status == 3
    outcome = pipeline(table, QUICK)
    outcome.assumed("did not come from this pipeline")
    assert outcome.status == 0
