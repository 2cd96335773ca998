"""Spark ML estimators, an evaluator for label sets, and a libsvm reader."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # for editors
    from kernmill.spark._estimators import (  # noqa: F401
        KernelClassifier,
        KernelClassifierModel,
        KernelRegressor,
        KernelRegressorModel,
        KernelSVC,
        KernelSVCModel,
        SMLClassifier,
        SMLClassifierModel,
    )
    from kernmill.spark._evaluation import MultilabelEvaluator  # noqa: F401
    from kernmill.spark._reading import read_libsvm  # noqa: F401

_ESTIMATORS = ("KernelClassifier", "KernelSVC", "SMLClassifier", "KernelRegressor")
_MODULES = {f"{name}{suffix}": "_estimators" for name in _ESTIMATORS for suffix in ("", "Model")}
_MODULES |= {"MultilabelEvaluator": "_evaluation", "read_libsvm": "_reading"}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    """On demand: every Python worker imports this package, and few need pyspark.ml or pandas."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
