"""Every command and both families of estimators, on a small and a large table, with one thread and with all."""

import io
from contextlib import redirect_stderr, redirect_stdout
from itertools import count

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

from common import best_time, table
from kernmill import cli, sklearn, spark
from kernmill.core.threads import available_cores
from kernmill.spark._session import spark_session

SIZES = 2000, 100_000  # rows
_WARMING_ROWS = 300
_SECONDS = 0.5  # within which a case is run again
_LABEL = ("--label-col", "returned")


def orders(rows, seed):
    """Eight numbers, one of them with gaps; three categories of 4 to 300 values; a date; and a noisy label."""
    random, effects = np.random.default_rng(seed), np.random.default_rng(0).normal(size=300)
    X, shop, kind = random.normal(size=(rows, 8)), random.zipf(1.3, rows) % 300, random.integers(4, size=rows)
    logits = 2 * np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + (kind - 1.5) * X[:, 3] + effects[shop] - 1
    frame = pd.DataFrame(X.round(4)).add_prefix("x")
    return frame.assign(
        x7=frame.x7.mask(random.random(rows) < 0.05),
        shop=np.char.add("shop-", shop.astype(str)),
        kind=np.array(["web", "phone", "store", "post"])[kind],
        region=np.char.add("R", random.integers(30, size=rows).astype(str)),
        day=(np.datetime64("2025-01-01") + random.integers(365, size=rows)).astype(str),
        returned=np.where(random.logistic(size=rows) < logits, "yes", "no"),
    )


def command(*arguments):
    """As a function of the threads. It runs in this process, so no time goes on starting Python."""

    def run(threads):
        with redirect_stdout(io.TextIOWrapper(io.BytesIO())), redirect_stderr(io.StringIO()) as errors:
            status = cli.main([*arguments, "--threads", threads, "--quiet"])
        assert status == 0, errors.getvalue()

    return run


def in_process_cases(rows, scratch):
    """Each name, and its work as a function of the threads. A case may need what those before it have made."""
    folder = scratch / f"commands-{rows}"
    folder.mkdir()
    frame, later = orders(rows, 1), orders(rows, 2)
    train, test, model, tagger, live = (folder / name for name in ("train.csv", "test.csv", "model", "tagger", "live"))
    for path, part in ((train, frame), (test, later)):
        csv.write_csv(pa.table(part), path, csv.WriteOptions(quoting_style="none"))
    scoring, reports, runs = (test, "--model", model), [folder / "gp.json", folder / "quick.json"], count()

    yield "`inspect`", command("inspect", train, *_LABEL)
    yield "`train`", command("train", train, *_LABEL, "--model", model)
    yield "`predict` to CSV", command("predict", *scoring, "--output", folder / "scores.csv")
    yield "`evaluate`", command("evaluate", *scoring)
    yield "`explain`", command("explain", *scoring)
    reasons = "--output", folder / "reasons.jsonl", "--sample-rows", 2000
    yield "`explain --output`, 2,000 rows", command("explain", *scoring, *reasons)
    yield "`export --to onnx`", command("export", "--model", model, "--to", "onnx", "--output", folder / "model.onnx")
    quick = train, *_LABEL, "--effort", "quick"
    yield "`cv --effort quick`", command("cv", *quick, "--folds", 5, "--report", reports[0])
    reports[1].write_bytes(reports[0].read_bytes())
    yield "`compare`", command("compare", *reports)
    command("train", train, *_LABEL, "--model", tagger, "--method", "sml", "--gamma", 0.1)(available_cores())
    yield "`update`, of `sml`", command("update", test, "--model", tagger, "--window", rows)

    plan = folder / "pipeline.toml"
    plan.write_text(
        f'data = "{train}"\nmodel = "{live}"\nlabel-col = "returned"\neffort = "quick"\n[publish]\nkeep = 20\n'
        f'[score]\ndata = "{test}"\noutput = "{folder}/scores.parquet"\n'
    )
    yield "`pipeline`, quick", lambda threads: command("pipeline", "--config", plan, "--run-id", next(runs))(threads)
    yield "`rollback`", command("rollback", "--model", live, "--to", 0)

    X, Z, estimator = frame.drop(columns="returned"), later.drop(columns="returned"), sklearn.KernelClassifier()
    yield "scikit-learn `fit`", lambda threads: estimator.set_params(threads=threads).fit(X, frame.returned)
    yield "scikit-learn `predict`", lambda threads: estimator.set_params(threads=threads).predict(Z)


def spark_cases(rows, session):
    frame, later = (session.createDataFrame(orders(rows, seed)).cache() for seed in (1, 2))
    assert frame.count() == later.count()
    estimator, models = spark.KernelClassifier(labelCol="returned", featuresCol=frame.columns[:-1]), []
    yield "Spark `fit`", lambda _: models.append(estimator.fit(frame))
    yield "Spark `transform`", lambda _: models[-1].transform(later).write.format("noop").mode("overwrite").save()


def every_command(data, scratch, sizes=SIZES):
    """A first, tiny table only compiles and imports. `stream` is left out: it is `update` or `predict` on Spark."""
    seconds, counts = {}, (1, available_cores())

    def measure(cases, rows, thread_counts):
        for name, work in cases:
            for threads in thread_counts:
                if rows in sizes:
                    seconds.setdefault(name, {})[rows, threads] = best_time(lambda: work(threads), _SECONDS)[0]  # noqa: B023
                else:
                    work(threads)

    for rows in (_WARMING_ROWS, *sizes):
        measure(in_process_cases(rows, scratch), rows, counts)
    for threads in reversed(counts):  # the JVM is still warming in the first session, which must not flatter the gain
        with spark_session(f"local[{threads}]", submitted=False) as session:
            for rows in (_WARMING_ROWS, *sizes):
                measure(spark_cases(rows, session), rows, [threads])

    header = ["Seconds"]
    for rows in sizes:
        header += [f"{rows:,} rows: one thread", f"{counts[1]} threads", "Gain"]
    lines = []
    for name, found in seconds.items():
        pairs = [[found[rows, threads] for threads in counts] for rows in sizes]
        lines.append(
            [name, *(cell for one, every in pairs for cell in (f"{one:.3f}", f"{every:.3f}", f"{one / every:.1f}"))]
        )
    return table(header, lines)
