"""Small data sets, and ways to hand them to Kernmill."""

import json
import math
import os
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass
from importlib.metadata import files
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

from kernmill.core.arrays import offsets
from kernmill.core.partitions import LocalPartitions
from kernmill.data.blocks import Block
from kernmill.data.labels import Labels
from kernmill.data.matrix import as_matrix, stack, widened
from kernmill.learner.problem import Problem
from kernmill.learner.task import CLASSES
from kernmill.svm import blocks, exact
from kernmill.svm.options import SvmParams
from kernmill.svm.solver import Sizes

ROOT = Path(__file__).resolve().parent.parent
BIN = Path(sys.executable).parent


def public_data(name, form="libsvm"):
    """A file of the public data sets, which are not part of the project."""
    if "KERNMILL_DATA" not in os.environ:
        pytest.skip("set KERNMILL_DATA to the folder of public data sets (docs/development.md)")
    return Path(os.environ["KERNMILL_DATA"], f"{name}.{form}.gz")


def labels_of(y):
    rows = [sorted(own) if isinstance(own, set) else [own] for own in (y.tolist() if hasattr(y, "tolist") else y)]
    names = sorted({label for own in rows for label in own})
    codes = np.array([names.index(label) for own in rows for label in own], np.int32)
    return Labels.ragged(names, codes, offsets([len(own) for own in rows]))


def blocks_of(X, y, parts=1, weights=None):
    whole = Block(np.arange(X.shape[0]), as_matrix(X), labels_of(y), weights)
    return LocalPartitions([whole.take(rows) for rows in np.array_split(whole.rows, parts)])


def kept_rows(model):
    """The rows of an SML model, as one block."""
    return Block.concatenate([part.block for part in model.rows.collect()])


def dense_rows(dataset):
    X = widened(stack([block.X for block in dataset.blocks.collect()]), dataset.schema.features)
    return X.toarray() if sparse.issparse(X) else X


def label_sets(rows, features=6, labels=4, seed=0):
    """Labels that depend on the features, the same way for every seed. Some sets are empty."""
    directions = np.random.default_rng(99).normal(size=(features, labels))
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, features)).round(4)
    chosen = X @ directions + 0.5 * random.normal(size=(rows, labels)) > 0.5
    return X, [set(np.flatnonzero(row).tolist()) for row in chosen]


def indicator(sets, labels):
    return np.array([[label in own for label in range(labels)] for own in sets], int)


def as_sets(mask):
    return [set(np.flatnonzero(row).tolist()) for row in mask]


def write_libsvm(path, X, y, base=1):
    lines = []
    for row, own in zip(np.asarray(X).tolist(), y, strict=True):
        label = ",".join(map(str, sorted(own))) if isinstance(own, set) else str(own)
        lines.append(" ".join([label, *(f"{j + base}:{value!r}" for j, value in enumerate(row) if value)]) + "\n")
    Path(path).write_text("".join(lines), encoding="utf-8")
    return path


def read_jsonl(path):
    return [json.loads(line) for line in Path(path).read_text(encoding="utf-8").split("\n") if line]


@dataclass
class Outcome:
    status: int
    out: str
    err: str
    report: dict

    def assumed(self, *words):
        """One assumption has all these words, in the report and on the console."""
        (line,) = (own for own in self.report["assumptions"] if all(word in own for word in words))
        assert line in self.err

    def refused(self, *words):
        """One message with these words, and no trace."""
        assert self.status == 2, self.err
        assert self.err.count("error:") == 1 and "Traceback" not in self.err
        assert self.report["status"] == "failed"
        for word in words:
            assert word in self.report["error"] and word in self.err


def clean_environment(**changes):
    """For child processes, which must not attach to the tests' own Spark session."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("PYSPARK_")}
    return kept | {"PATH": f"{BIN}:{os.environ['PATH']}", "PYSPARK_PYTHON": sys.executable} | changes


def run_process(*command, timeout=400, cwd=None, **environment):
    command = list(map(str, command))
    options = {"capture_output": True, "text": True, "timeout": timeout, "cwd": cwd}
    return subprocess.run(command, env=clean_environment(**environment), **options)


def spark_submit(job, *arguments, master="local[2]", options=(), **environment):
    quiet = ["--conf", "spark.ui.enabled=false", "--conf", "spark.log.level=WARN"]
    submit = [BIN / "spark-submit", "--master", master, *quiet, *options]
    return run_process(*submit, ROOT / "jobs" / f"{job}.py", *arguments, **environment)


def run_with_only(folder, packages, code, *arguments):
    """Runs Python code where nothing but these distributions and the standard library can be imported."""
    only = Path(folder, "only")
    only.mkdir(exist_ok=True)
    for name in packages:
        tops = {own.locate().parents[len(own.parts) - 2] if own.parts[1:] else own.locate() for own in files(name)}
        for top in [ROOT / "lib/kernmill"] if name == "kernmill" else tops:
            if top.name not in ("..", "__pycache__") and not (only / top.name).exists():
                (only / top.name).symlink_to(top)
    result = run_process(sys.executable, "-S", "-c", code, *arguments, cwd=folder, PYTHONPATH=str(only))
    assert result.returncode == 0, result.stderr
    return result.stdout


# A few thousand rows then count as large data. With larger working sets, the driver's own steps would solve it all.
SMALL_BLOCKS = Sizes(
    start_rows=100,
    batch_rows=200,
    cells_from_mistakes=20,
    cell_rows=400,
    blocks_from=400,
    block_rows=150,
    working_set=16,
)


def solved_by(fit, data, sizes, **options):
    """What `fit_exact` or `fit_linear` gives for these partitions, with its work divided by these sizes."""
    params = SvmParams(**options)
    training, kernel = Problem.of(data, params, CLASSES).training, params.kernel_at(options.get("gamma", 1))
    return fit(training, kernel, params, math.inf, sizes)


def counted_calls(monkeypatch):
    """Counts the exact SVM's rounds of blocks, and its starts from cells."""
    calls, one_round, of_cells = Counter(), blocks._round, exact._rule_of_cells

    def counted_round(*arguments):
        calls["rounds"] += 1
        return one_round(*arguments)

    def counted_start(*arguments):
        rule = of_cells(*arguments)
        calls["starts"] += rule is not None
        return rule

    monkeypatch.setattr(blocks, "_round", counted_round)
    monkeypatch.setattr(exact, "_rule_of_cells", counted_start)
    return calls
