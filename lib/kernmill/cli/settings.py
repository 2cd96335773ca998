"""What the user asked for, from the flags and the configuration file together."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from kernmill.core.options import Options, options_of
from kernmill.learner.options import OVERRIDES
from kernmill.methods import LEARNER_OPTIONS

Declaration = TypeVar("Declaration", bound=Options)


@dataclass(frozen=True)
class Settings:
    command: str
    given: Mapping[str, object]  # the values that the user gave, checked one by one
    sections: Mapping[str, Mapping[str, object]] = field(default_factory=dict)  # a pipeline's, not yet checked
    from_flags: frozenset[str] = frozenset()  # the names in `given` that no configuration file supplied

    def build(self, declaration: type[Declaration]) -> Declaration:
        names = [entry.name for entry in options_of(declaration)]
        return declaration(**{name: self.given[name] for name in names if name in self.given})

    @property
    def overrides(self) -> dict[str, object]:
        """The learner options that also apply to a stored model."""
        return {name: value for name, value in self.given.items() if name in OVERRIDES}

    @property
    def learner_options(self) -> dict[str, object]:
        return {name: value for name, value in self.given.items() if name in LEARNER_OPTIONS}
