"""Spark's daemon of Python workers, with our imports done once, before it forks them.

A task has one worker for each cache that it fills, and each would import numba and scipy again. Spark allows no thread
before the fork, so this must not import pyarrow or pandas.
"""

import importlib

_PRELOADED = ("scipy.linalg", "kernmill.spark._tasks", "kernmill.io.readers.libsvm.parser", "kernmill.svm.fit")


def preload() -> None:
    for name in _PRELOADED:
        importlib.import_module(name)


if __name__ == "__main__":
    from pyspark.daemon import manager

    preload()
    manager()
