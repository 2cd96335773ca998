"""Each command runs under a cap on its memory, far below what a careless reader would take."""

import gzip
import sys

import pytest

from support import run_process

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the cap is Linux's RLIMIT_DATA")
CAPPED = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (1536 << 20, 1536 << 20))
from kernmill.cli import main
sys.exit(main([*sys.argv[1:], "--threads", "1"]))
"""


def capped(*arguments):
    return run_process(sys.executable, "-c", CAPPED, *arguments, OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")


@pytest.mark.parametrize("name", ["long.svm", "long.svm.gz"])
def test_an_endless_line(tmp_path, name):
    with open(tmp_path / name, "wb") as file:
        if name.endswith(".gz"):
            file.write(gzip.compress(b"1 1:1\n1") + gzip.compress(b" 1:1" * 2**22) * 250)  # 4 GB once unpacked
        else:
            file.write(b"1 1:1\n1 ")
            file.truncate(20 << 30)  # a hole, which takes no disk
    result = capped("train", tmp_path / name, "--model", tmp_path / "m", "--max-bad-rows", 5)
    assert result.returncode == 2 and f"{name}:2: the line is longer than the limit of 64 MiB" in result.stderr


@pytest.mark.slow
def test_too_many_labels(tmp_path):
    with open(tmp_path / "d", "w") as file:
        for first in range(0, 1_010_000, 1000):
            print(",".join(map(str, range(first, first + 1000))), "1:1", file=file)
    result = capped("train", tmp_path / "d", "--model", tmp_path / "m")
    assert result.returncode == 2 and "1,000,000 labels" in result.stderr


@pytest.mark.parametrize("options", ["", "--kernel linear --scale standard", "--method sml-ridge --sketch centroid"])
def test_indices_near_the_limit_cost_nothing(tmp_path, options):
    top = 2**31 - 1
    (tmp_path / "d").write_text(
        "".join(f"{row % 2} 5:{row / 100} {top - row % 2}:{1 + row % 3}\n" for row in range(60))
    )
    command = ("train", tmp_path / "d", "--model", tmp_path / "m", "--test", tmp_path / "d", "--require", "accuracy>=1")
    result = capped(*command, *options.split())
    assert result.returncode == 0, result.stderr
