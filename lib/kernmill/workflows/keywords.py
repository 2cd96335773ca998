"""An estimator's options as the signature and the help of its class."""

from __future__ import annotations

import inspect
import textwrap
from collections.abc import Callable, Sequence
from typing import TypeVar

from kernmill.core.options import Option
from kernmill.workflows.wording import as_python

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
