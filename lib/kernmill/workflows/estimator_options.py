"""The parameters of each estimator, which its scikit-learn and Spark forms share, and their signature and help.

Messages and help are written with flags. For a caller in Python, these become the parameters that they stand for.
"""

from __future__ import annotations

import inspect
import re
import textwrap
from collections.abc import Callable, Mapping, Sequence
from contextlib import _GeneratorContextManager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeVar

from kernmill.core.errors import InputError, reworded
from kernmill.core.options import SWITCH, Option, choice, options_of
from kernmill.io.readers.options import ColumnOptions, ReadOptions
from kernmill.learner.model import Model
from kernmill.methods import LEARNER_OPTIONS, METHODS
from kernmill.sml.options import SML_METHODS
from kernmill.targets.decision import Decision
from kernmill.targets.names import MEANINGLESS_OPTIONS, NAMED_TASKS, target_type_of


@dataclass(frozen=True)
class EstimatorOptions:
    methods: tuple[str, ...]
    defaults: dict[str, Any]  # where they differ from the flags'
    tasks: tuple[str, ...] = NAMED_TASKS
    reads_tables: bool = False
    chosen_methods: tuple[str, ...] = tuple(METHODS)  # of the models that `auto` chose, those that it opens

    @property
    def parameters(self) -> list[Option]:
        return [*self.entries, *self._of_columns]

    def column_options(self, value_of: Callable[[str], Any]) -> ColumnOptions:
        return ColumnOptions(**{entry.name: value_of(entry.name) for entry in self._of_columns})

    @cached_property
    def _of_columns(self) -> list[Option]:
        return [
            entry for entry in options_of(ColumnOptions) if self.reads_tables and entry.name not in self._meaningless
        ]

    @cached_property
    def _meaningless(self) -> set[str]:
        return set.intersection(*(set(MEANINGLESS_OPTIONS[task]) for task in self.tasks))

    @cached_property
    def entries(self) -> list[Option]:
        """Every option of any of its methods, that has a meaning for its tasks."""
        names = {entry.name for method in self.methods for entry in options_of(METHODS[method].params)}
        options = LEARNER_OPTIONS | {
            "method": replace(LEARNER_OPTIONS["method"], kind=choice(*self.methods), help="The training method.")
        }
        names -= self._meaningless
        used = [entry for entry in options.values() if entry.name in names and any(map(entry.applies_to, self.methods))]
        return [replace(entry, default=self.defaults.get(entry.name, entry.default)) for entry in used]

    def stated(self, value_of: Callable[[str], Any]) -> dict[str, Any]:
        """A parameter counts as stated where it differs from its default."""
        values = {entry.name: entry.read(value_of(entry.name)) for entry in self.entries}
        stated = {entry.name: values[entry.name] for entry in self.entries if values[entry.name] != entry.default}
        if values["method"] != "auto":  # as a default, auto means what no --method does
            stated["method"] = values["method"]
        return stated

    def overridden(self, model: Model, value_of: Callable[[str], Any]) -> Model:
        """The model under the `threshold`, `at_least_one` or `prediction_interval` that its estimator has now."""
        if not model.target_type.has_names:
            share = LEARNER_OPTIONS["prediction_interval"].read(value_of("prediction_interval"))
            return model.with_decision(Decision()).overridden(prediction_interval=share)
        threshold = LEARNER_OPTIONS["threshold"].read(value_of("threshold"))
        if threshold is None and model.params.get("threshold") is not None:  # a stated one was taken back
            model = model.with_decision(replace(model.decision, threshold=None))
        return model.overridden(threshold=threshold, at_least_one=bool(value_of("at_least_one")))

    def of_model(self, model: Model, saved_by_it: bool = False) -> dict[str, Any]:
        """The parameters that fit this model again; an error if its method is another estimator's."""
        method = model.params["method"]
        if model.target_type.has_names != target_type_of(self.tasks[0]).has_names:
            other = "KernelClassifier" if model.target_type.has_names else "KernelRegressor"
            raise InputError(f"this model predicts {model.target_type.plural}. Open it with {other}.")
        methods = self.chosen_methods if "choice" in model.details and not saved_by_it else self.methods
        if method not in {*methods} & {*self.methods} or model.target_type.task not in self.tasks:
            raise InputError(
                f"this model's method is {method}, which belongs to the other estimator. KernelClassifier opens any."
            )
        names = {entry.name for entry in options_of(METHODS[method].params)} & {entry.name for entry in self.entries}
        interval = model.decision.interval
        params = model.params | {"at_least_one": model.decision.at_least_one}
        params["prediction_interval"] = interval.share if interval else None
        if params.get("threshold") is not None:  # it may have been set anew before the model was saved
            params["threshold"] = model.decision.threshold
        return {name: params[name] for name in names if params.get(name) is not None}


SVC_OPTIONS = EstimatorOptions(
    tuple(method for method in METHODS if method not in SML_METHODS),
    {"method": "svm"},
    tasks=("single",),
    chosen_methods=("svm", "cells"),
)
SML_OPTIONS = EstimatorOptions(SML_METHODS, {"method": "sml-ridge"})
ANY_OPTIONS = EstimatorOptions(tuple(METHODS), {"method": "auto", "tol": None, "max_passes": None}, reads_tables=True)
REGRESSOR_OPTIONS = EstimatorOptions(("auto", "gp", "svm"), {"method": "auto"}, ("regression",), reads_tables=True)


C = TypeVar("C", bound=type)


def signature_of(parameters: Sequence[Option]) -> inspect.Signature:
    keywords = [
        inspect.Parameter(entry.name, inspect.Parameter.KEYWORD_ONLY, default=entry.default) for entry in parameters
    ]
    return inspect.Signature([inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD), *keywords])


def documented(parameters: Sequence[Option]) -> Callable[[C], C]:
    """Adds each parameter's meaning to the class's docstring."""

    def describe(entry: Option) -> str:
        words = f" One of {', '.join(map(repr, entry.kind.words))}." if entry.kind.expected.startswith("one of") else ""
        methods = f" For {', '.join(entry.methods)}." if entry.methods else ""
        text = f"{entry.name}: {as_python(entry.help)}{words}{methods}"
        return textwrap.fill(text, 110, initial_indent=" " * 4, subsequent_indent=" " * 8)

    def decorate(cls: C) -> C:
        cls.__doc__ = "\n".join([inspect.cleandoc(cls.__doc__ or ""), "", "Args:", *map(describe, parameters)])
        for method in filter(inspect.isfunction, vars(cls).values()):
            method.__module__ = cls.__module__  # the public one, under which the API reference looks for it
        return cls

    return decorate


_FLAG = re.compile(
    r"(?<![\w'\"/-])--(?P<flag>[A-Za-z][\w-]*)(?P<repeat> \(\w+\))?(?: (?P<word>\d(?:[\d,.]*\d)?|[\w-]+))?"
)
_PARAMETERS = LEARNER_OPTIONS | {entry.name: entry for entry in options_of(ColumnOptions)}
_PARAMETERS |= {entry.name: entry for entry in options_of(ReadOptions) if entry.name == "index_base"}
_OF_EVERY_ESTIMATOR = ("threads", "n_jobs", "broadcast_limit")


def as_python(text: str, **other_names: str) -> str:
    """`other_names` are for the options whose parameter is not their flag in snake_case."""
    names = {name: name for name in (*_PARAMETERS, *_OF_EVERY_ESTIMATOR)} | other_names
    return _FLAG.sub(partial(_as_parameter, names), text)


def in_python_words(**other_names: str) -> _GeneratorContextManager[None]:
    """For the enclosed or decorated work's errors and warnings."""
    return reworded(partial(as_python, **other_names))


def _as_parameter(names: Mapping[str, str], match: re.Match[str]) -> str:
    """--scale standard becomes scale="standard", and --probability becomes probability=True."""
    key, word = match["flag"].replace("-", "_"), match["word"]
    if key not in names:
        return match[0]
    name, entry = names[key], _PARAMETERS.get(key)
    if word and entry and (value := _literal(entry, word)):
        return f"{name}={value}"
    if match["repeat"] not in (None, f" ({key})"):
        name += match["repeat"]
    elif entry and entry.kind is SWITCH and not match["repeat"]:
        name += "=True"
    return f"{name} {word}" if word else name


def _literal(entry: Option, word: str) -> str | None:
    """The word after a flag as Python would give it, if it is the flag's value."""
    if word[0].isdigit():
        return word.replace(",", "_")
    return f'"{word}"' if word in entry.kind.words else None
