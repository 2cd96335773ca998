"""The table of methods. Every surface finds a learner here, and nowhere else."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from kernmill.auto.options import AutoParams
from kernmill.cells.options import CellsParams
from kernmill.core.options import Option, choice, options_of
from kernmill.gp.options import GpParams
from kernmill.learner.options import ClassifierParams, LearnerParams
from kernmill.logistic.options import LogisticParams
from kernmill.sml.options import SML_METHODS, SmlParams
from kernmill.svm.options import SVM_METHODS, SvmParams

if TYPE_CHECKING:
    from kernmill.learner.candidate import AnyCandidate


@dataclass(frozen=True)
class Learner:
    """One folder's methods. Its code is named and not imported, so that `kernmill --help` loads no numba."""

    title: str
    methods: tuple[str, ...]
    params: type[LearnerParams]
    candidate_class: str
    tasks: tuple[str, ...] = ("single",)  # the values of --task that it learns
    takes_slots: bool = False  # a table's columns as they are, and not encoded for a distance

    @property
    def candidate(self) -> Callable[..., AnyCandidate]:
        """It takes (blocks, params, task)."""
        return resolve_name(self.candidate_class)


_ANY_LABELS = ("single", "multilabel")
LEARNERS = (
    Learner("SVM", SVM_METHODS, SvmParams, "kernmill.auto.large_svm:LargeSvmCandidate"),
    Learner("Cells", ("cells",), CellsParams, "kernmill.cells.fit:CellsCandidate"),
    Learner("Logistic", ("logistic",), LogisticParams, "kernmill.logistic.fit:LogisticCandidate", _ANY_LABELS),
    Learner("GP", ("gp",), GpParams, "kernmill.gp.candidate:GpCandidate", _ANY_LABELS, takes_slots=True),
    Learner("auto", ("auto",), AutoParams, "", _ANY_LABELS),  # its candidates are the other learners'
    Learner("SML", SML_METHODS, SmlParams, "kernmill.sml.candidate:SmlCandidate", _ANY_LABELS),
)
DEFAULT_METHODS = {"single": "auto", "multilabel": "sml-ridge"}  # by task; `update` accepts sml-ridge
METHODS = {method: learner for learner in LEARNERS for method in learner.methods}


def option_groups() -> dict[str, list[Option]]:
    """Every learner's options, each once, under the title of the first learner that has it."""
    method = Option("method", None, choice(*METHODS), "Default: auto, or sml-ridge for label sets.", ())
    groups = {"learner": [method, *(entry for entry in options_of(LearnerParams) if entry.name != "method")]}
    declarations = {"SVM, cells and logistic": ClassifierParams} | {
        learner.title: learner.params for learner in LEARNERS
    }
    for title, declaration in declarations.items():
        listed = {entry.name for group in groups.values() for entry in group}
        if new := [entry for entry in options_of(declaration) if entry.name not in listed]:
            groups[title] = new
    return groups


LEARNER_OPTIONS = {entry.name: entry for group in option_groups().values() for entry in group}
