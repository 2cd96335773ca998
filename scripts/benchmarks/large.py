"""Large real data beside gradient boosting, and what `--probe` saves. Everything here runs on one thread."""

import json
from contextlib import ExitStack
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from scipy import sparse
from sklearn.datasets import dump_svmlight_file
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.metrics import label_ranking_average_precision_score
from sklearn.preprocessing import MinMaxScaler, MultiLabelBinarizer
from threadpoolctl import threadpool_limits

from cluster import Cluster
from common import DOCS, load_split, table, timed
from kernmill.data.synthetic import waves
from kernmill.sklearn import KernelClassifier, KernelSVC, SMLClassifier

NEEDS_DATA = "This section needs the public data sets."


def load_covtype(data):
    """X, y, Z and Z's labels, raw and in file order."""
    train, test = (pd.read_csv(Path(data, "covtype", f"{part}.csv.gz")).to_numpy(float) for part in ("train", "test"))
    return train[:, :-1].copy(), train[:, -1].astype(int), test[:, :-1].copy(), test[:, -1].astype(int)


def compile_code(X, y):
    for options in ({"method": "gp", "centres": 50}, {"method": "cells"}, {"method": "logistic"}, {"method": "svm"}):
        KernelClassifier(threads=1, **options).fit(X[::200], y[::200]).predict(X[:9])


def raced(programs, X, y, Z, truth):
    """Name → seconds to fit, seconds to predict, and accuracy in percent."""
    results = {}
    for name, estimator in programs.items():
        fit = timed(lambda estimator=estimator: estimator.fit(X, y))[0]
        predict, labels = timed(lambda estimator=estimator: estimator.predict(Z))
        chosen = f" (it chose `{estimator.params_['method']}`)" if getattr(estimator, "method", "") == "auto" else ""
        results[name + chosen] = fit, predict, 100 * np.mean(labels == truth)
        print(name + chosen, results[name + chosen], flush=True)
    return results


def lines_of(task, results):
    """Times are given as ratios to the first program's."""
    ours = next(iter(results.values()))[0]
    return [
        [
            task * (place == 0),
            name,
            f"{accuracy:.2f}",
            f"{fit:.1f} s",
            f"**{fit / ours:.2g}×**" * (place > 0),
            f"{predict:.1f} s",
        ]
        for place, (name, (fit, predict, accuracy)) in enumerate(results.items())
    ]


def draw(results):
    figure, plot = plt.subplots(figsize=(8, 4.2), layout="constrained")
    for name, (fit, _, accuracy) in results.items():
        plot.scatter(fit, accuracy, color="#b2182b" if name.startswith("Kernmill") else "#4393c3")
        short = name.split(" (")[0].replace("`", "").replace("HistGradientBoosting", "HistGB")
        offset = (-6, -12) if short.startswith("LightGBM") else (-6, 7)
        plot.annotate(short, (fit, accuracy), xytext=offset, textcoords="offset points", size=8)
    longest = max(fit for fit, _, _ in results.values())
    plot.set(
        xlabel="seconds to fit, on one thread", ylabel="test accuracy, %", xlim=(0, 1.35 * longest), ylim=(None, 100)
    )
    plot.set_title("covtype, class 2 against the rest")
    plot.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "images/covtype.png", dpi=90)


def forest():
    return RandomForestClassifier(50, random_state=0)


def covtype(data, scratch):
    if not data:
        return NEEDS_DATA
    X, y, Z, truth = load_covtype(data)
    with threadpool_limits(1):
        compile_code(X, y)
        two = {
            "Kernmill, no options": KernelClassifier(threads=1),
            "Kernmill, `--method cells`": KernelClassifier(method="cells", threads=1),
            "HistGradientBoosting, 500 trees of 255 leaves": HistGradientBoostingClassifier(
                max_iter=500, max_leaf_nodes=255, random_state=0
            ),
            "HistGradientBoosting, defaults": HistGradientBoostingClassifier(random_state=0),
            "LightGBM, 500 trees of 255 leaves": LGBMClassifier(n_estimators=500, num_leaves=255, n_jobs=1, verbose=-1),
            "Random forest, 50 trees": forest(),
            "Kernmill, `--method logistic`": KernelClassifier(method="logistic", threads=1),
        }
        binary = raced(two, X, y == 2, Z, truth == 2)
        unit = MinMaxScaler().fit(X)
        exact = KernelSVC(C=32, gamma=32, max_support_vectors=len(y), threads=1)
        given = {"Kernmill, the exact SVM (C and γ of 32, on [0, 1])": exact}
        binary |= raced(given, unit.transform(X), y == 2, unit.transform(Z), truth == 2)
        assert exact.details_["converged"]
        seven = {"Kernmill, no options": KernelClassifier(threads=1), "Random forest, 50 trees": forest()}
        all_classes = raced(seven, X, y, Z, truth)
    draw(binary)
    lines = lines_of("Class 2 against the rest", binary) + lines_of("Seven classes", all_classes)
    return table(["covtype", "Program", "Accuracy", "Fit", "Ratio", "Predict"], lines)


def exact_covtype(data, scratch):
    """On a standalone cluster, with each executor held to one core."""
    if not data:
        return NEEDS_DATA
    X, y, Z, truth = load_covtype(data)
    unit, lines, seconds = MinMaxScaler().fit(X), [], []
    for name, rows, labels in (("train", X, y), ("test", Z, truth)):
        dump_svmlight_file(unit.transform(rows), labels == 2, str(scratch / f"{name}.svm"), zero_based=False)
    job = ("train", scratch / "train.svm", "--test", scratch / "test.svm", "--model", scratch / "m")
    job += ("--C", 32, "--gamma", 32, "--max-support-vectors", len(y), "--report", scratch / "r.json")
    with ExitStack() as stack:
        cluster = Cluster(scratch, stack)
        cluster.pin_workers()
        for executors in (1, 2):
            driver, worker = cluster.run(*job, executors=executors)
            report = json.loads((scratch / "r.json").read_text())
            assert report["converged"]
            seconds.append(report["seconds"]["fit"])
            speed = f"{seconds[-1]:.0f} s" + f", **{seconds[0] / seconds[-1]:.2f}×** as fast" * (executors > 1)
            certificate = report["passes"], f"{report['support_vectors']:,}", f"{report['duality_gap']:.1e}"
            accuracy = f"{100 * report['metrics']['accuracy']:.2f}"
            lines.append([executors, speed, *certificate, accuracy, f"{driver} MiB", f"{worker} MiB"])
    header = ["Executors", "Fit", "Passes", "Support vectors", "Duality gap", "Accuracy"]
    return table([*header, "Driver's Python", "Largest worker"], lines)


def noisy(data, scratch):
    (X, y, _), (Z, truth, f) = waves(500_000), waves(100_000, seed=1)
    programs = {
        "Kernmill, no options": KernelClassifier(threads=1),
        "Kernmill, `--effort quick`": KernelClassifier(effort="quick", threads=1),
        "Kernmill, `--method cells`": KernelClassifier(method="cells", threads=1),
        "Kernmill, `--method logistic`": KernelClassifier(method="logistic", threads=1),
        "LightGBM, 500 trees of 255 leaves": LGBMClassifier(n_estimators=500, num_leaves=255, n_jobs=1, verbose=-1),
    }
    with threadpool_limits(1):
        compile_code(X, y)
        lines = lines_of(f"The best possible is {100 * np.mean((f > 0) == truth):.2f}", raced(programs, X, y, Z, truth))
    return table(["Noisy rows", "Program", "Accuracy", "Fit", "Ratio", "Predict"], lines)


def probe_sets(data):
    """Name → X, Y, Z, Z's labels as an indicator matrix, and the options."""

    def indicators(y, truth):
        binarizer = MultiLabelBinarizer().fit([*y, *truth])
        return binarizer.transform(y), binarizer.transform(truth)

    X, y, Z, truth = load_split(data, "tmc2007-500", multilabel=True)
    Y, T = indicators(y, truth)
    yield "tmc2007-500, γ 32", X, Y, Z, T, {"gamma": 32}
    X, y, Z, truth = load_split(data, "mnist")
    Y, T = indicators(y[:, None], truth[:, None])
    yield "mnist, γ 64", X, Y, Z, T, {"gamma": 64}
    X, y, Z, truth = load_covtype(data)
    (Y, T), unit = indicators(y[:, None], truth[:, None]), MinMaxScaler().fit(X)
    yield (
        "covtype on [0, 1], `--norm none`, γ 256",
        unit.transform(X),
        Y,
        unit.transform(Z),
        T,
        {"gamma": 256, "norm": "none"},
    )


def probe(data, scratch):
    if not data:
        return NEEDS_DATA
    lines = []
    for name, X, Y, Z, truth, options in probe_sets(data):
        runs = []
        for cells in (None, 8):
            SMLClassifier(method="sml", probe=cells, threads=1, **options).fit(X[:600], Y[:600]).predict(
                Z[:9]
            )  # compile
            model = SMLClassifier(method="sml", probe=cells, threads=1, **options)
            fit = timed(lambda model=model, X=X, Y=Y: model.fit(X, sparse.csr_array(Y)))[0]
            seconds, shares = timed(lambda model=model, Z=Z: model.predict_proba(Z))
            runs.append((fit, seconds, label_ranking_average_precision_score(truth, shares)))
        (_, full, full_precision), (fit, probed, precision) = runs
        times = f"{full:.1f} → {probed:.1f} s", f"**{full / probed:.1f}×**", f"{fit:.1f} s"
        lines.append([name, f"{full_precision:.4f} → {precision:.4f}", *times])
        print(lines[-1], flush=True)
    return table(["All rows → `--probe 8`", "Average precision", "Scoring", "Ratio", "Fit with its index"], lines)
