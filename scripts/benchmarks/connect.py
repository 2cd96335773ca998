"""Every method over Spark Connect, beside a classic session: the scores and the time. Writes docs/clusters.md.

Usage: python scripts/benchmarks/connect.py
"""

import json
import multiprocessing
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from common import DOCS, machine, publish, table, timed
from generated import label_set_file, sphere_file
from kernmill.cli import main
from kernmill.spark import SMLClassifierModel, read_libsvm
from kernmill.spark._session import connect_session, spark_session

MASTER = "local[2]"
GIVEN = ("--C", 1, "--gamma", 1)
CASES = {  # title: the data, and the options
    "warm-up": ("sphere", "--method", "svm", *GIVEN),
    "`svm`": ("sphere", "--method", "svm", *GIVEN),
    "`kmdr`": ("sphere", "--method", "kmdr", *GIVEN),
    "`ss-kmdr`": ("sphere", "--method", "ss-kmdr", *GIVEN),
    "`cells`": ("sphere", "--method", "cells", *GIVEN),
    "`logistic`": ("sphere", "--method", "logistic", *GIVEN),
    "`sml`": ("sets", "--method", "sml", "--gamma", 8),
    "`sml-ridge`": ("sets", "--method", "sml-ridge", "--gamma", 2),
    "`sml`, large": ("large", "--method", "sml", "--gamma", 8),
}


def train_and_predict(folder, flags, data, *options):
    model, output = ("--model", folder / "model", "--quiet", *flags), folder / "scores.parquet"
    assert main(["train", folder / data, *options, *model]) == 0
    assert main(["predict", folder / f"{data}-new", "--output", output, *model]) == 0
    scores = pq.read_table(output).to_pandas()
    return np.stack(scores["scores" if "scores" in scores else "score"])


def transform(spark, folder):
    rows = read_libsvm(spark, str(folder / "large-new"), n_features=300)
    scored = SMLClassifierModel.load(str(folder / "model")).transform(rows)
    return np.stack([row[0].toArray() for row in scored.select("rawPrediction").collect()])


def run_cases(folder, over_connect):
    """Each case's seconds and scores. The two kinds of session cannot share a process."""
    warnings.simplefilter("ignore")
    flags = ("--remote" if over_connect else "--master", MASTER)
    with connect_session(MASTER) if over_connect else spark_session(MASTER, submitted=False) as spark:
        results = {title: timed(partial(train_and_predict, folder, flags, *case)) for title, case in CASES.items()}
        results["`transform` with that model"] = timed(partial(transform, spark, folder))
    del results["warm-up"]
    return results


def compare(folder):
    for suffix, seed, share in (("", 0, 1), ("-new", 1, 20)):
        sphere_file(folder / f"sphere{suffix}", 40_000 // share, seed)
        label_set_file(folder / f"sets{suffix}", 20_000 // share, 30, seed)
        label_set_file(folder / f"large{suffix}", 120_000 // share, 300, seed)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as apart:
        classic, connect = apart.map(run_cases, [folder] * 2, [False, True])
    rows = []
    for title, (seconds, expected) in classic.items():
        own_seconds, scores = connect[title]
        difference = np.abs(scores - expected).max() / np.abs(expected).max()
        assert difference < 1e-3, (title, difference)
        rows.append(
            [title, f"{seconds:.1f} s", f"{own_seconds:.1f} s", f"{own_seconds / seconds:.1f}×", f"{difference:.0e}"]
        )
    size = json.loads((folder / "model/manifest.json").read_text())["sml"]["bytes"] >> 20
    assert size > 128
    header = ["Work", "Classic", "Connect", "Ratio", "Largest difference in scores, over the largest score"]
    return f"{table(header, rows)}\n\nThe large model holds {size} MiB. {machine('pyspark')}"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        publish(DOCS / "clusters.md", "connect", compare(Path(scratch)))
