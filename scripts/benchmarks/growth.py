"""Time and memory as the rows grow, and as the cores do."""

import json
import sys
from contextlib import ExitStack

import psutil

from cluster import Cluster, python_peak, started
from common import table
from generated import label_set_file, sphere_file


def job(scratch, *arguments):
    """The report of one command, with the peak memory of its own process and of its largest Spark worker."""
    command = [sys.executable, "-m", "kernmill", *arguments, "--report", scratch / "r.json"]
    with started(command, scratch / "job.log") as process:
        own = psutil.Process(process.pid)
        with python_peak([own], children=False) as driver, python_peak([own], roots_too=False) as worker:
            assert process.wait() == 0, (scratch / "job.log").read_text()[-3000:]
    return json.loads((scratch / "r.json").read_text()) | {"driver": driver[0], "worker": worker[0]}


def seconds_of(report, phases=("read", "fit")):
    return sum(report["seconds"][phase] for phase in phases)


def growth_row(title, reports, phases, metric="accuracy"):
    def each(describe):
        return " → ".join(map(describe, reports))

    ratio = seconds_of(reports[1], phases) / seconds_of(reports[0], phases)
    row = [title, each(lambda own: f"{seconds_of(own, phases):.1f}") + " s", f"**{ratio:.1f}×**"]
    row += [each(lambda own, key=key: str(own[key])) + " MiB" for key in ("driver", "worker")]
    factor = 100 if metric == "accuracy" else 1
    return [*row, each(lambda own: f"{factor * own['metrics'][metric]:.2f}") if "fit" in phases else ""]


def rows(data, scratch):
    lines, model = [], ("--model", scratch / "m", "--master", "local[2]")
    files = [sphere_file(scratch / f"{size}.svm", size) for size in (1_000_000, 10_000_000)]
    test = ("--test", sphere_file(scratch / "test.svm", 50_000, seed=1))
    for method, *options in map(str.split, ("kmdr --C 1 --gamma 1", "ss-kmdr --C 1 --gamma 1")):
        reports = [job(scratch, "train", path, *test, *model, "--method", method, *options) for path in files]
        lines.append(growth_row(f"`{method}`, 1 → 10 million rows", reports, ("read", "fit")))

    def scoring(training, testing):
        train = label_set_file(scratch / "a.svm", training, 100)
        test = label_set_file(scratch / "b.svm", testing, 100, seed=1)
        options = ("--method", "sml", "--gamma", 8, "--broadcast-limit", 0)
        return job(scratch, "train", train, "--test", test, *model, *options)

    # Enough test rows to fill a batch, so that the first run already has the driver's whole budget in use.
    for title, small, large in (
        ("40,000 → 400,000 training", (40_000, 20_000), (400_000, 20_000)),
        ("100,000 → 1,000,000 test", (10_000, 100_000), (10_000, 1_000_000)),
    ):
        lines.append(growth_row(f"SML scoring, {title} rows", [scoring(*small), scoring(*large)], ("predict",)))
    return table(["On `local[2]`", "Time", "Ratio", "Driver's Python", "Largest worker", "Accuracy"], lines)


def large_methods(data, scratch):
    return _on_cluster(scratch, ("cells", "logistic"), "--C", 1, "--gamma", 1)


def learned_kernel(data, scratch):
    return _on_cluster(scratch, ("gp",))


def _on_cluster(scratch, methods, *flags, sizes=(1_000_000, 10_000_000)):
    """On a standalone cluster with 1 GB executors: ten times the rows, then half the cores."""
    small, large = (sphere_file(scratch / f"{size}.svm", size) for size in sizes)
    test, lines = sphere_file(scratch / "test.svm", 50_000, seed=1), []
    with ExitStack() as stack:
        cluster = Cluster(scratch, stack)
        cluster.pin_workers()

        def train(path, method, executors):
            options = ("--model", scratch / "m", "--test", test, "--report", scratch / "r.json", *flags)
            driver, worker = cluster.run("train", path, "--method", method, *options, executors=executors)
            report = json.loads((scratch / "r.json").read_text()) | {"driver": driver, "worker": worker}
            print(method, path.name, executors, report["seconds"], driver, worker, flush=True)
            return report

        for method in methods:
            reports = [train(small, method, 2), train(large, method, 2)]
            alone = seconds_of(train(large, method, 1))
            row = growth_row(f"`{method}`", reports, ("read", "fit"))
            lines.append([*row, f"{alone:.1f} s, **{alone / seconds_of(reports[1]):.2f}×** as long"])
    header = ["1 → 10 million rows, two executors", "Time", "Ratio", "Driver's Python", "Largest worker", "Accuracy"]
    return table([*header, "Ten million on one executor"], lines)


def parallel(data, scratch, size=8_000_000):
    """`ss-kmdr` with large subsamples: nearly all of it is the scoring pass, as on large data."""
    options = ("--model", scratch / "m", "--method", "ss-kmdr", "--C", 1, "--gamma", 1, "--sample-size", 3000)
    small, large = sphere_file(scratch / "small.svm", size // 8), sphere_file(scratch / "large.svm", size)

    def seconds(path, *flags):
        return seconds_of(job(scratch, "train", path, *options, *flags))

    threads = [seconds(small, "--threads", count) for count in (1, 2)]
    engines = [seconds(large, "--threads", 2), seconds(large, "--master", "local[2]")]
    executors = []
    with ExitStack() as stack:
        cluster = Cluster(scratch, stack)
        for count in (1, 2):
            cluster.run("train", large, *options, "--report", scratch / "r.json", executors=count)
            executors.append(seconds_of(json.loads((scratch / "r.json").read_text())))
    pairs = (
        (f"One thread, then two, on {size // 8:,} rows", threads, threads[0] / threads[1], "fast"),
        (f"`--threads 2`, then `local[2]`, on {size:,} rows", engines, engines[1] / engines[0], "long"),
        (f"One executor, then two, on {size:,} rows", executors, executors[0] / executors[1], "fast"),
    )
    lines = [[title, f"{a:.1f} s, {b:.1f} s", f"**{ratio:.2f}×** as {word}"] for title, (a, b), ratio, word in pairs]
    return table(["`ss-kmdr --sample-size 3000`", "Times", "Ratio"], lines)
