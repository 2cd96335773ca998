"""Fault and memory cases on a real standalone cluster. Stops at the first that fails; writes docs/reliability.md.

Usage: python scripts/benchmarks/faults.py [executor] [driver] [memory]
"""

import json
import os
import random
import signal
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

import kernmill
from cluster import Cluster, in_process, started
from common import DOCS, machine, publish, table
from generated import label_set_file, sphere_file
from kernmill.data.synthetic import sphere

PAGE = DOCS / "reliability.md"


def check_same_optimum(calm, hit):
    assert calm["converged"] and hit["converged"] and hit["duality_gap"] < 1e-4, (calm, hit)
    np.testing.assert_allclose(hit["dual_objective"], calm["dual_objective"], rtol=1e-6)


def executor(cluster, folder):
    """The undisturbed runs are in-process, so the engines are compared as well."""
    Z, rows = sphere(2000, 10, seed=7)[0], []
    for title, method, size, after, own in (
        ("A pass of `svm`", "svm", 60_000, "Pass 1", ()),
        ("The solve of `svm` in tasks", "svm", 500_000, "Solving in blocks", ()),
        ("`kmdr` training", "kmdr", 60_000, "Training subsamples", ("--sample-size", 10_000)),
    ):
        data = sphere_file(folder / "sphere.svm", size)
        train = ("train", data, "--method", method, "--C", 1, "--gamma", 1, *own, "--model")
        in_process(folder, *train, folder / "calm", "--report", folder / "calm.json")
        cluster.run_with_an_executor_killed(after, *train, folder / "hit", "--report", folder / "hit.json")
        if method == "svm":
            check_same_optimum(*(json.loads((folder / f"{name}.json").read_text()) for name in ("calm", "hit")))
        calm, hit = (kernmill.load(folder / name).decision_function(Z) for name in ("calm", "hit"))
        np.testing.assert_allclose(hit, calm, atol=3e-3)
        rows.append([title, f"{np.abs(hit - calm).max():.1e}"])
    train, test = (label_set_file(folder / f"{seed}.svm", 60_000, 30, seed) for seed in (0, 1))
    in_process(folder, "train", train, "--method", "sml", "--gamma", 8, "--model", folder / "sml")
    predict = ("predict", test, "--model", folder / "sml", "--broadcast-limit", 0, "--output")
    in_process(folder, *predict, folder / "calm.parquet")
    cluster.run_with_an_executor_killed("Scored", *predict, folder / "hit.parquet")
    calm, hit = (np.stack(pq.read_table(folder / f"{name}.parquet")["scores"].to_numpy()) for name in ("calm", "hit"))
    np.testing.assert_allclose(hit, calm, rtol=1e-4)
    rows.append(["SML scoring by broadcast batches (relative)", f"{np.abs(hit / calm - 1).max():.1e}"])
    publish(PAGE, "executor", table(["An executor killed during", "Largest difference from an undisturbed run"], rows))


def driver(cluster, folder, kills=6):
    """SIGKILL at a random moment from when the new data folder appears. The last of each kind is on the cluster."""
    model, draw, rows = folder / "victim", random.Random(0), []
    (folder / "p.toml").write_text("[gate]\nmax-drop = 1\n")
    options = ("--model", model, "--method", "sml", "--gamma", 8)
    files = [label_set_file(folder / f"kill-{seed}.svm", 5000 + 500 * seed, 100, seed) for seed in range(kills)]
    in_process(folder, "train", files[-1], *options)

    def state():
        kernmill.load(model)
        return json.loads((model / "manifest.json").read_text())["id"]

    for name in ("train", "update", "pipeline"):
        kept_old = 0
        for number, data in enumerate(files):
            command = {
                "train": (data, *options),
                "update": (data, "--model", model),
                "pipeline": ("--config", folder / "p.toml", "--data", data, "--run-id", number, *options),
            }[name]
            before, known = state(), set(model.glob("data-*"))
            on_cluster = number == kills - 1 and name != "update"
            local = [sys.executable, "-m", "kernmill", name, *command]
            with cluster.submit(name, *command) if on_cluster else started(local, folder / "local.log") as process:
                while process.poll() is None and set(model.glob("data-*")) <= known:
                    time.sleep(0.001)
                time.sleep(draw.uniform(0, 0.6 if on_cluster else 0.08))
                assert process.poll() in (None, 0)
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)
            kept_old += state() == before
            in_process(folder, name, *command)
            assert state() != before
        rows.append([f"`{name}`", kills, kept_old, kills - kept_old])
    publish(
        PAGE, "driver", table(["The driver killed while saving", "Kills", "Old model left", "New model left"], rows)
    )


def memory(cluster, folder):
    rows, report = [], folder / "report.json"

    def case(title, job, *arguments):
        peaks = cluster.run(job, *arguments, "--report", report)
        result = json.loads(report.read_text())
        rows.append([title, *(f"{peak} MiB" for peak in peaks)])
        return result

    def sml(repeats):
        train = label_set_file(folder / "big.svm", 50_000, 300, repeats=repeats)
        return "train", train, "--test", test, "--model", folder / "big", "--method", "sml", "--gamma", 8

    test = label_set_file(folder / "t.svm", 20_000, 300, 1)
    case("SML: 200,000 × 300 rows, just under the broadcast limit, 20,000 scored", *sml(4))
    result = case("SML: 1,000,000 × 300 rows trained and stored, 20,000 scored", *sml(20))
    stored = json.loads((folder / "big/manifest.json").read_text())["sml"]["bytes"]
    assert stored > 2**30 and result["evaluated_rows"] == 20_000 and result["metrics"]["average_precision"] > 0.9
    in_process(
        folder, "train", sphere_file(folder / "s.svm", 20_000), "--C", 1, "--gamma", 1, "--model", folder / "svm"
    )
    many = sphere_file(folder / "many.svm", 10_000_000, seed=1)
    case(
        "An SVM scores 10,000,000 rows into Parquet",
        "predict",
        many,
        "--model",
        folder / "svm",
        "--output",
        folder / "many.parquet",
    )
    assert np.array_equal(pq.read_table(folder / "many.parquet", columns=["row"])["row"], np.arange(10_000_000))
    header = ["Job", "Driver's Python, peak", "Largest Python worker, peak"]
    publish(
        PAGE,
        "memory",
        f"{table(header, rows)}\n\nThe larger SML model holds {stored / 2**30:.2f} GiB. {machine('pyspark')}",
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        running = Cluster(Path(scratch), stack)
        for name in sys.argv[1:] or ("executor", "driver", "memory"):
            {"executor": executor, "driver": driver, "memory": memory}[name](running, Path(scratch))
