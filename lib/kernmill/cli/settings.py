"""What the user asked for, from the flags and the configuration file together."""

from __future__ import annotations

from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from kernmill.core.options import Options, options_of
from kernmill.learner.options import OVERRIDES, Overrides
from kernmill.methods import LEARNER_OPTIONS

if TYPE_CHECKING:
    from kernmill.workflows.request import Request

Declaration = TypeVar("Declaration", bound=Options)


@dataclass(frozen=True)
class Settings:
    command: str
    given: Mapping[str, object]  # the values that the user gave, checked one by one
    sections: Mapping[str, Mapping[str, object]] = field(default_factory=dict)  # a pipeline's, not yet checked
    from_flags: frozenset[str] = frozenset()  # the names in `given` that no configuration file supplied

    def build(self, declaration: type[Declaration]) -> Declaration:
        return declaration(**self._among([entry.name for entry in options_of(declaration)]))

    @property
    def overrides(self) -> Overrides:
        return Overrides(**self._among(OVERRIDES))

    @cached_property
    def request(self) -> Request:
        from kernmill.workflows.request import Request  # `kernmill --help` imports no numpy

        return Request(**self._among(LEARNER_OPTIONS))

    def _among(self, names: Container[str]) -> dict[str, Any]:
        return {name: value for name, value in self.given.items() if name in names}
