"""Data of unusual shapes: wide text, many classes, many labels, many files and single rows."""

import signal
import subprocess
import sys
from contextlib import chdir

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from scipy import sparse
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

import kernmill
from boosting import prepared
from common import ROOT, best_time, table, timed
from generated import many_labels_file, sphere_file, text_file
from growth import job
from jobs import python
from kernmill.data.synthetic import sphere
from kernmill.sklearn import KernelClassifier, KernelSVC, read_libsvm
from suite import tables_in

LINEAR_SVC_JOB = """
import pickle, sys
from sklearn.datasets import load_svmlight_file
from sklearn.svm import LinearSVC
X, y = load_svmlight_file(sys.argv[1])
X.indices, X.indptr = X.indices.astype("int32"), X.indptr.astype("int32")
with open(sys.argv[2], "wb") as file:
    pickle.dump(LinearSVC(C=1, loss=sys.argv[3]).fit(X, y), file)
"""


def command_seconds(*arguments):
    """The better of two runs, so that compiled code is warm."""
    return min(python(*arguments)[0] for _ in range(2))


def compared(title, ours, peer_name, peer, unit="s"):
    return [title, f"{ours:,.1f} {unit}", f"{peer_name}, {peer:,.1f} {unit}", f"**{ours / peer:.2f}×**"]


def linear(data, scratch):
    path, rows = text_file(scratch / "text.svm"), []
    X, y = read_libsvm(path)
    units = sparse.vstack([sparse.csr_matrix((1, X.shape[1])), sparse.identity(X.shape[1])], format="csr")

    def objective(model):
        values = model.decision_function(units)
        w, bias = values[1:] - values[0], values[0]
        return f"{w @ w / 2 + (1 - y * (X @ w + bias)).clip(min=0).sum():,.3f}"

    peers = {}
    for loss in ("hinge", "squared_hinge"):
        seconds = python("-c", LINEAR_SVC_JOB, path, scratch / "peer", loss)[0]
        peers[loss] = seconds, objective(pd.read_pickle(scratch / "peer"))
    peer = min(seconds for seconds, _ in peers.values())
    options = ("--kernel", "linear", "--C", 1, "--threads", 1)
    seconds = command_seconds("-m", "kernmill", "train", path, "--model", scratch / "m", *options)
    rows.append(["Kernmill", f"{seconds:.1f} s", f"**{seconds / peer:.2f}×**", objective(kernmill.load(scratch / "m"))])
    rows += [[f"A LinearSVC script, `{loss}`", f"{own[0]:.1f} s", "", own[1]] for loss, own in peers.items()]
    return table(["200,000 rows × 10⁶ features", "Whole command", "Over the faster script", "SVM objective"], rows)


def classes(data, scratch):
    random, y = np.random.default_rng(0), np.arange(1000).repeat(20)
    X, Z = random.normal(size=(1000, 20))[y] + random.normal(size=(2, len(y), 20))
    Z, ours, theirs = Z[::40], KernelSVC(C=1, gamma=0.05, threads=1), SVC(C=1, gamma=0.05, cache_size=2000)
    with threadpool_limits(1):
        ours.fit(X[:9000], y[:9000]).predict(Z[:1])  # compile
        fits = [timed(lambda own=own: own.fit(X, y))[0] for own in (ours, theirs)]
        (predict, labels), (peer, expected) = (timed(lambda own=own: own.predict(Z)) for own in (ours, theirs))
    assert np.mean(labels == expected) > 0.99
    rows = [compared("Fit", fits[0], "SVC", fits[1]), compared(f"Predict {len(Z)} rows", predict, "SVC", peer)]
    return table(["1,000 classes of 20 rows × 20 features", "Kernmill", "Peer", "Ratio"], rows)


def labels(data, scratch):
    rows = []
    for count in (10_000, 100_000):
        path = many_labels_file(scratch / "labels.svm", 20_000, count)
        test = ("--test", many_labels_file(scratch / "labels-test.svm", 200, count, seed=1))
        runs = [
            timed(
                lambda own=own, path=path, test=test: job(scratch, "train", path, *test, "--model", scratch / "m", *own)
            )
            for own in ((), ("--method", "sml"))
        ]
        cells = [
            f"{seconds:.1f} s, {own['driver']} MiB, {own['metrics']['average_precision']:.3f}" for seconds, own in runs
        ]
        rows.append([f"{count:,}", *cells, f"**{runs[0][0] / runs[1][0]:.1f}×**"])
    return table(["Labels", "No options: time, memory, average precision", "`--method sml`", "Ratio of times"], rows)


def _split_up(folder, whole, count, write):
    folder.mkdir()
    for number in range(count):
        write(whole[2 * number : 2 * number + 2], folder / f"{number:05}{folder.suffix}")
    write(whole, one := folder.with_stem("one"))
    return folder, one


def files(data, scratch, count=20_000):
    X, y = sphere(2 * count, 10)
    frame, rows = pd.DataFrame(X.round(4)).add_prefix("x").assign(label=y), []
    lines = sphere_file(scratch / "lines.svm", 2 * count).read_bytes().splitlines(keepends=True)
    for name, whole, write in (
        ("svm", lines, lambda part, path: path.write_bytes(b"".join(part))),
        ("csv", frame, lambda part, path: part.to_csv(path, index=False)),
        ("parquet", frame, lambda part, path: part.to_parquet(path, index=False)),
    ):
        seconds, scores = [], []
        for path in _split_up(scratch / f"many.{name}", whole, count, write):
            options = ("--model", scratch / "m", "--C", 1, "--gamma", 1)
            seconds.append(command_seconds("-m", "kernmill", "train", path, *options))
            scores.append(kernmill.load(scratch / "m").decision_function(X[:100]))
        np.testing.assert_allclose(*scores, atol=5e-3)
        title = {"svm": "libsvm", "csv": "CSV", "parquet": "Parquet"}[name]
        rows.append(compared(title, seconds[0], "One file", seconds[1]))
    return table([f"{count:,} files of two rows", "Whole command", "Peer", "Ratio"], rows)


def _raw_row_lines(data, scratch, microseconds):
    own = tables_in(data)["flights-later"]
    (X, y), Z = own.read("train"), own.read("test")[0]
    KernelClassifier(time_col=own.time_col).fit(X, y).save(scratch / "raw")
    numbers, later = prepared(X, Z)
    theirs = microseconds(LGBMClassifier(n_jobs=1, verbose=-1).fit(numbers, y), later[:1])
    model, cases = kernmill.load(scratch / "raw"), {"a DataFrame": Z[:1], "a dict": Z[:1].to_dict("records")[0]}
    return [
        compared(f"flights-later, {name}", microseconds(model, row), "LightGBM on a DataFrame", theirs, "µs")
        for name, row in cases.items()
    ]


def wide(data, scratch):
    random, path = np.random.default_rng(0), scratch / "wide.csv"
    lines = []
    for rows, columns in ((6000, 1000), (1500, 4000), (375, 16_000)):
        frame = pd.DataFrame(random.normal(size=(rows, columns)).round(4)).add_prefix("c")
        frame.assign(label=random.integers(0, 2, rows)).to_csv(path, index=False)
        ours = command_seconds("-m", "kernmill", "inspect", path)
        theirs = command_seconds("-c", "import pandas, sys; pandas.read_csv(sys.argv[1])", path)
        lines.append(compared(f"{rows:,} × {columns:,}", ours, "`pandas.read_csv`", theirs))
    return table(["Rows × columns", "`kernmill inspect`", "Peer", "Ratio"], lines)


def first_run(data, scratch):
    with chdir(scratch):
        python(ROOT / "scripts/example_data.py")
        job = ("-m", "kernmill", "train", "examples/customers.csv", "--label-col", "churned", "--id-col", "customer")
        job += ("--model", "first", "--test", "examples/customers-later.csv")
        first, second = (python(*job, NUMBA_CACHE_DIR=str(scratch / "first-cache"))[0] for _ in range(2))
    line = compared("`kernmill train`", first, "The second", second)
    return table(["The README's table", "The first run", "Peer", "Ratio"], [line])


def one_row(data, scratch, calls=500):
    X, y = sphere(20_000, 10)
    frame, peer = pd.DataFrame(X).add_prefix("x"), SVC(C=1, gamma=1).fit(X, y)
    KernelClassifier(C=1, gamma=1).fit(frame, y).save(scratch / "one")
    model, row, frame_row = kernmill.load(scratch / "one"), X[:1], frame[:1]
    assert model.predict(row) == model.predict(frame_row) == peer.predict(row)

    def microseconds(own, rows):
        return 1e6 * best_time(lambda: [own.predict(rows) for _ in range(calls)])[0] / calls

    theirs = microseconds(peer, row)
    cases = {"An SVM, an array": row, "An SVM, a DataFrame": frame_row}
    rows = [compared(name, microseconds(model, own), "SVC on an array", theirs, "µs") for name, own in cases.items()]
    rows += _raw_row_lines(data, scratch, microseconds) if data else []
    return table(["One row", "`kernmill.load`", "Peer", "Ratio"], rows)


def streaming(data, scratch):
    model, rows = ("--model", scratch / "m"), []
    job(scratch, "train", sphere_file(scratch / "s.svm", 5000), *model, "--C", 1, "--gamma", 1)
    for count in (1_000_000, 10_000_000):
        path = sphere_file(scratch / "rows.svm", count)
        seconds, report = timed(
            lambda path=path: job(scratch, "predict", path, *model, "--output", scratch / "p.parquet")
        )
        rows.append([f"{count:,}", f"{seconds:.1f} s", f"{report['driver']} MiB"])
    return table(["Rows predicted in-process", "Whole command", "Peak memory"], rows)


def stopping(data, scratch):
    """Each fit is stopped at several moments, and the longest wait counts."""
    classes_file, text = sphere_file(scratch / "s.svm", 1_000_000), text_file(scratch / "text.svm")
    sets = many_labels_file(scratch / "labels.svm", 20_000, 100_000)
    cases = {
        "No options": (classes_file,),
        "`svm`": (classes_file, "--C", 10, "--gamma", 1, "--max-support-vectors", 500_000),
        "`svm`, linear": (text, "--kernel", "linear", "--C", 100),
        "`cells`": (classes_file, "--method", "cells"),
        "`logistic`": (classes_file, "--method", "logistic"),
        "`sml`, 100,000 labels": (sets, "--method", "sml"),
        "`sml-ridge`, 100,000 labels": (sets,),
    }

    def wait_after(seconds, arguments):
        command = [sys.executable, "-m", "kernmill", "train", *map(str, arguments), "--model", scratch / "m", "--quiet"]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            try:
                process.wait(seconds)
                return 0.0  # it had finished
            except subprocess.TimeoutExpired:
                process.terminate()
                waited, status = timed(process.wait)
        assert status in (0, 128 + signal.SIGTERM), status
        return waited

    def longest_wait(arguments, delays):
        return f"{max(wait_after(delay, arguments) for delay in delays):.1f} s"

    rows = [[name, longest_wait(own, (2, 5, 9))] for name, own in cases.items()]
    rows.append(["`svm` on `local[2]`", longest_wait((*cases["`svm`"], "--master", "local[2]"), (5, 25, 40))])
    return table(["Fit", "Longest time from SIGTERM to exit"], rows)
