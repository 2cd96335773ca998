"""Reading files, whole commands, and a Spark job beside MLlib's."""

import gzip
import json
import os
import subprocess
import sys

import numpy as np
from sklearn.datasets import load_svmlight_file

import kernmill
from common import best_time, data_file, table, timed
from generated import sphere_file
from kernmill.sklearn import read_libsvm

SCIKIT_LEARN_JOB = """
import sys
from sklearn.datasets import load_svmlight_files
from sklearn.svm import SVC
X, y, Z, truth = load_svmlight_files(sys.argv[1:3])
print(SVC(C=10, gamma=0.3, cache_size=2000).fit(X.toarray(), y).score(Z.toarray(), truth))
"""
SPARK_COUNT_JOB = """
import sys
from pyspark.sql import SparkSession
spark = SparkSession.builder.master("local[2]").config("spark.ui.enabled", "false").getOrCreate()
print([spark.read.text(path).count() for path in sys.argv[1:]])
spark.stop()
"""
# Compiles on a small file first. The timed run then still pays for fresh memory, as a real job does.
WARM_COMMAND = """
import sys
from kernmill.cli import main
for data in sys.argv[1:3]:
    assert main(["train", data, *sys.argv[3:]]) == 0
"""


def plain_files(data, name, scratch, sizes):
    """A public set unpacked, or generated files of these sizes; and what to call them."""
    paths = scratch / f"{name}-train.svm", scratch / f"{name}-test.svm"
    for seed, (path, part) in enumerate(zip(paths, ("train", "test"), strict=True)):
        if data:
            path.write_bytes(gzip.decompress(data_file(data, name, part).read_bytes()))
        else:
            sphere_file(path, sizes[seed], seed)
    return *paths, name if data else f"{sizes[0]:,} sphere rows"


def python(*arguments, **environment):
    command = [sys.executable, *map(str, arguments)]
    return timed(
        lambda: subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=True).stdout
    )


def reading(data, scratch):
    rows = []
    for name in ("ijcnn1", "kddcup99") if data else ("",):
        path, _, title = plain_files(data, name, scratch, (500_000, 10))
        ours, (X, _) = best_time(lambda path=path: read_libsvm(path, threads=1))
        peer, (expected, _) = best_time(lambda path=path: load_svmlight_file(path))
        assert abs(X - expected).max() < 1e-12
        rows.append(
            [f"Parsing {title}", f"{ours:.3f} s", f"`load_svmlight_file`, {peer:.2f} s", f"**{peer / ours:.1f}×**"]
        )
    large, small = scratch / "tenfold.svm", sphere_file(scratch / "small.svm", 2000)
    large.write_bytes(path.read_bytes() * 10)
    for threads in (1, 2):
        seconds = {"all": [], "sampled": []}
        for mode in list(seconds) * 5:
            options = f"--method kmdr --sample-size 500 --C 10 --gamma 0.5 --threads {threads} --read {mode}".split()
            options += ["--model", scratch / mode, "--report", scratch / "r.json"]
            python("-c", WARM_COMMAND, small, large, *options)
            seconds[mode].append(json.loads((scratch / "r.json").read_text())["seconds"]["total"])
        np.testing.assert_allclose(
            *(kernmill.load(scratch / mode).decision_function(X[:1000]) for mode in seconds), atol=1e-6
        )
        whole, sampled = map(np.median, seconds.values())
        work = f"KMDR500 with `--read sampled` on {title} ten times over, `--threads {threads}`"
        rows.append([work, f"{sampled:.2f} s", f"`--read all`, {whole:.2f} s", f"**{whole / sampled:.1f}×**"])
    large.unlink()
    return table(["Work", "Kernmill", "Peer", "Ratio"], rows)


def command(data, scratch):
    train, test, title = plain_files(data, "ijcnn1", scratch, (35_000, 90_000))
    peer, printed = python("-c", SCIKIT_LEARN_JOB, train, test)
    job = ("-m", "kernmill", "train", train, "--test", test, "--model", scratch / "m", "--C", 10, "--gamma", 0.3)
    job += ("--report", scratch / "r.json")
    rows = [["The same job as a scikit-learn script", f"{peer:.1f} s", "", "", ""]]
    cache = {"NUMBA_CACHE_DIR": str(scratch / "cache")}
    for name, flags in (
        ("Cold: nothing compiled yet", ("--threads", 1)),
        ("Warm, `--threads 1`", ("--threads", 1)),
        ("Warm, all cores", ()),
        ("Warm, `--master 'local[2]'`", ("--master", "local[2]")),
    ):
        seconds = python(*job, *flags, **cache)[0]
        report = json.loads((scratch / "r.json").read_text())
        assert abs(report["metrics"]["accuracy"] - float(printed)) < 5e-4
        phases = [report["seconds"][phase] for phase in ("read", "fit", "predict")]
        parts = " / ".join(f"{own:.2f}" for own in phases), f"{seconds - sum(phases):.1f} s"
        rows.append([name, f"{seconds:.1f} s", f"**{peer / seconds:.1f}×**", *parts])
    counting = python("-c", SPARK_COUNT_JOB, train, test)[0]
    share = f"The line above takes **{seconds / counting:.2f}×** as long"
    rows.append(["A `local[2]` script that only counts the lines", f"{counting:.1f} s", share, "", ""])
    rows.append(["`kernmill --help`", f"{python('-m', 'kernmill', '--help')[0]:.2f} s", "", "", ""])
    return table(
        [f"Train and test on {title}", "Whole command", "Ratio", "Read / fit / predict", "Imports, JVM, saving, exit"],
        rows,
    )


def mllib(data, scratch):
    from pyspark.ml.classification import LinearSVC
    from pyspark.sql import functions as F

    from kernmill.cli import main
    from kernmill.spark._session import spark_session

    train, test, title = plain_files(data, "kddcup99", scratch, (500_000, 100_000))
    common = ["--model", scratch / "m", "--master", "local[2]", "--quiet", "--report", scratch / "r.json"]
    width = max(read_libsvm(path)[0].shape[1] for path in (train, test))
    with spark_session("local[2]", submitted=False) as spark:

        def frame(path):
            rows = spark.read.format("libsvm").option("numFeatures", width).load(str(path))
            return rows.withColumn("label", (F.col("label") > 0).cast("double"))

        def ours(method):
            spark.sparkContext.setJobGroup(group := f"{method}-{os.urandom(4).hex()}", "")
            assert main(["train", train, "--method", method, "--C", 10, "--gamma", 0.5, *common]) == 0
            return len(spark.sparkContext.statusTracker().getJobIdsForGroup(group))

        peer, model = min((timed(lambda: LinearSVC().fit(frame(train))) for _ in range(2)), key=lambda own: own[0])
        accuracy = (
            model.transform(frame(test))
            .select(F.avg((F.col("label") == F.col("prediction")).cast("double")))
            .first()[0]
        )
        rows = [["MLlib LinearSVC, defaults", f"{peer:.1f} s", "", f"{100 * accuracy:.2f}", ""]]
        for method in ("ss-kmdr", "kmdr", "svm") if data else ("ss-kmdr", "kmdr"):
            seconds, count = min(timed(lambda method=method: ours(method)) for _ in range(2))
            assert main(["evaluate", test, *common]) == 0
            accuracy = json.loads((scratch / "r.json").read_text())["metrics"]["accuracy"]
            rows.append(
                [f"`{method}`", f"{seconds:.1f} s", f"**{peer / seconds:.1f}×**", f"{100 * accuracy:.2f}", count]
            )
    return table([f"Read {title} and fit", "Time", "Ratio", "Accuracy", "Spark jobs"], rows)
