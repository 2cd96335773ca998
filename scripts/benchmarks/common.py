"""What the benchmark scripts share: data, timing with a cap, and writing tables into the docs."""

import multiprocessing
import os
import platform
import re
import sys
import time
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

from kernmill.core.threads import available_cores
from kernmill.kernels.cpu.simd import LANES
from kernmill.sklearn import read_libsvm

ROOT = Path(__file__).resolve().parents[2]
DOCS = ROOT / "docs"

sys.path.append(str(ROOT / "tests"))
services = import_module("services")  # the servers that the tests start


def data_file(folder, name, part):
    return Path(folder, name, f"{part}.libsvm.gz")


def load_split(folder, name, multilabel=False):
    """X, y, Z and Z's labels, at one width."""
    (X, y), (Z, truth) = (read_libsvm(data_file(folder, name, part), multilabel) for part in ("train", "test"))
    for matrix in (X, Z):
        matrix.resize(matrix.shape[0], max(X.shape[1], Z.shape[1]))
    return X, y, Z, truth


def timed(work):
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def best_time(work, seconds=4):
    """The best of up to five runs, as many as start within the given seconds; and the result."""
    runs = [timed(work)]
    while len(runs) < 5 and sum(run[0] for run in runs) < seconds:
        runs.append(timed(work))
    return min(runs, key=lambda run: run[0])


def capped(work, seconds):
    """What `work` returns in a child process, or None if that is not done in time."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe(duplex=False)
    child = context.Process(target=lambda: theirs.send(work()))
    child.start()
    theirs.close()  # so that a child that fails is an error here, and not a time-out
    try:
        return ours.recv() if ours.poll(seconds) else None
    finally:
        child.kill()
        child.join()


def processor():
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    name = model[1] if model else platform.machine()  # a virtual machine gives several generations one name
    return f"{name} with {32 * LANES}-bit vectors, {available_cores()} cores, {memory:.0f} GiB"


def software(*packages):
    versions = ", ".join(f"{name} {version(name)}" for name in ("numpy", "numba", "scikit-learn", *packages))
    return f"Python {platform.python_version()}, {versions}."


def machine(*packages):
    return f"{processor()}; {software(*packages)}"


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def publish(page, section, text):
    """Print a section, and put it between its markers in the docs page."""
    print(f"\n{text}\n", flush=True)
    start, end = f"<!-- {section} -->\n", f"<!-- /{section} -->"
    before, rest = page.read_text().split(start)
    page.write_text(f"{before}{start}{text}\n{end}{rest.split(end)[1]}")
