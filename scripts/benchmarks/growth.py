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


def work_seconds(report):
    return sum(report["seconds"][phase] for phase in ("read", "fit", "predict"))


def rows(data, scratch):
    lines, model = [], ("--model", scratch / "m", "--master", "local[2]")

    def compare(title, small, large, seconds=work_seconds):
        notes = [
            f"{report['params']['C']:g}, {report['params']['gamma']:g}, {report['returned']}"
            if "returned" in report
            else ""
            for report in (small, large)
        ]
        pairs = (f"{small[key]} → {large[key]} MiB" for key in ("driver", "worker"))
        accuracy = " → ".join(f"{100 * own['metrics'].get('accuracy', 0):.2f}" for own in (small, large))
        times = f"{seconds(small):.1f} → {seconds(large):.1f} s", f"**{seconds(large) / seconds(small):.1f}×**"
        lines.append(
            [
                title + (f" (C, γ, returned: {' → '.join(notes)})" if any(notes) else ""),
                *times,
                *pairs,
                accuracy * ("accuracy" in small["metrics"]),
            ]
        )

    files = [sphere_file(scratch / f"{size}.svm", size) for size in (1_000_000, 10_000_000)]
    test = ("--test", sphere_file(scratch / "test.svm", 50_000, seed=1))
    for options in ("kmdr --C 1 --gamma 1", "ss-kmdr --C 1 --gamma 1", "svm"):
        reports = (job(scratch, "train", path, *test, *model, "--method", *options.split()) for path in files)
        compare(
            f"`{options.split()[0]}`, 1 → 10 million rows",
            *reports,
            lambda own: work_seconds(own) - own["seconds"]["predict"],
        )

    def scoring(training, testing):
        train, test = (
            label_set_file(scratch / "a.svm", training, 100),
            label_set_file(scratch / "b.svm", testing, 100, 1),
        )
        return job(
            scratch, "train", train, "--test", test, *model, "--method", "sml", "--gamma", 8, "--broadcast-limit", 0
        )

    base = scoring(40_000, 20_000)
    for title, sizes in (
        ("40,000 → 400,000 training", (400_000, 20_000)),
        ("20,000 → 200,000 test", (40_000, 200_000)),
    ):
        compare(f"SML scoring, {title} rows", base, scoring(*sizes), lambda own: own["seconds"]["predict"])
    return table(["On `local[2]`", "Time", "Ratio", "Driver's Python", "Largest worker", "Accuracy"], lines)


def parallel(data, scratch, size=16_000_000):
    """`ss-kmdr` with large subsamples: nearly all of it is the scoring pass, as on large data."""
    train = (
        sphere_file(scratch / "large.svm", size),
        "--model",
        scratch / "m",
        "--method",
        "ss-kmdr",
        "--C",
        1,
        "--gamma",
        1,
    )
    train += ("--sample-size", 3000)
    small = (sphere_file(scratch / "small.svm", size // 10), *train[1:])
    one, two = (work_seconds(job(scratch, "train", *small, "--threads", threads)) for threads in (1, 2))
    lines = [
        [f"One thread, then two, on {size // 10:,} rows", f"{one:.1f} s, {two:.1f} s", f"**{one / two:.2f}×** as fast"]
    ]
    local, spark = (
        work_seconds(job(scratch, "train", *train, *flags)) for flags in (("--threads", 2), ("--master", "local[2]"))
    )
    lines.append(
        [
            f"`--threads 2`, then `local[2]`, on {size:,} rows",
            f"{local:.1f} s, {spark:.1f} s",
            f"**{spark / local:.2f}×** as long",
        ]
    )
    seconds, half = [], (sphere_file(scratch / "large.svm", size // 2), *train[1:])
    with ExitStack() as stack:
        cluster = Cluster(scratch, stack)
        for executors in (1, 2):
            cluster.run("train", *half, "--report", scratch / "r.json", executors=executors)
            seconds.append(work_seconds(json.loads((scratch / "r.json").read_text())))
    lines.append(
        [
            f"One executor, then two, on {size // 2:,} rows",
            "{:.1f} s, {:.1f} s".format(*seconds),
            f"**{seconds[0] / seconds[1]:.2f}×** as fast",
        ]
    )
    return table(["`ss-kmdr --sample-size 3000`", "Times", "Ratio"], lines)
