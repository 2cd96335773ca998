"""The private names that pickles of earlier releases hold, and where each leads now.

Those pickles also name Rule, SmlModel, SmlRule, Ridge and LocalPartitions, which have not moved. If one of
them does, add it here as a Record. Cloudpickled Spark estimators also name the converters of `core.options`.
"""

import sys
from pkgutil import resolve_name
from types import ModuleType

_RECORD = "kernmill._moved:Record"
MOVED = {
    "kernmill.core.blocks": {"Block": _RECORD},
    "kernmill.core.expansion": {"_rebuild": _RECORD},
    "kernmill.core.kernels": {"Kernel": _RECORD},
    "kernmill.core.labels": {"Labels": _RECORD, "Vocabulary": _RECORD},
    "kernmill.core.scaling": {"Scaling": _RECORD},
    "kernmill.io.options": {"_spellings": "kernmill.io.readers.options:_spellings"},  # in a Spark Param
    "kernmill.io.schema": {"Schema": _RECORD},
    "kernmill.svm.model": {"SvmModel": _RECORD},
    "kernmill.io.serving": {"Predictor": "kernmill.serving:Predictor"},
    "kernmill.spark._base": {"_name_or_names": "kernmill.spark._estimators:_name_or_names"},  # in a Spark Param
}


class Record:
    """Takes an old object's attributes, for `store.pickling` to read."""

    def __init__(self, *_: object) -> None:
        pass


class _MovedModule(ModuleType):
    def __getattr__(self, name: str) -> object:
        if name not in MOVED[self.__name__]:
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        return resolve_name(MOVED[self.__name__][name])


def register() -> None:
    for name in MOVED:
        sys.modules[name] = _MovedModule(name)
