"""Kernel models for large data: classes, label sets and numbers.

The public names are `kernmill.load` and those exported by `kernmill.sklearn` and `kernmill.spark`.
Every other module is private and may change.
"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from kernmill import _moved

if TYPE_CHECKING:
    from kernmill.serving import Predictor

__version__ = "0.1.0"
__all__ = ["load"]

_moved.register()


def load(path: str | os.PathLike[str]) -> Predictor:
    """Open a stored model for `predict(X)` and `decision_function(X)`, with no JVM."""
    from kernmill.serving import Predictor

    return Predictor._open(os.fspath(path))
