"""The table of methods. Every surface finds a learner here, and nowhere else."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from kernmill.core.options import Option, choice, options_of
from kernmill.learner.options import AutoParams, CellsParams, ClassifierParams, GpParams, LearnerParams, LogisticParams
from kernmill.sml.options import SML_METHODS, SmlParams
from kernmill.svm.options import SVM_METHODS, SvmParams
from kernmill.targets.names import NAMED_TASKS, TASKS

if TYPE_CHECKING:
    from kernmill.learner.trainer import AnyTrainer


@dataclass(frozen=True)
class Learner:
    """One folder's methods. Its code is named and not imported, so that `kernmill --help` loads no numba."""

    title: str
    methods: tuple[str, ...]
    params: type[LearnerParams]
    trainers: dict[str, str]  # the class for each value of --task that it learns
    takes_slots: bool = False  # a table's columns as they are, and not encoded for a distance

    def trainer(self, task: str) -> Callable[..., AnyTrainer]:
        """It takes (blocks, params, task)."""
        return resolve_name(self.trainers[task])


_OF_SVMS = {"single": "kernmill.search.large_svm:LargeSvmTrainer"}
_OF_GP = dict.fromkeys(NAMED_TASKS, "kernmill.gp.trainer:GpTrainer")

LEARNERS = (
    Learner("SVM", ("svm",), SvmParams, _OF_SVMS | {"regression": "kernmill.svm.regression:SvrTrainer"}),
    Learner("SVM", SVM_METHODS[1:], SvmParams, _OF_SVMS),
    Learner("Cells", ("cells",), CellsParams, {"single": "kernmill.cells.fit:CellsTrainer"}),
    Learner("Logistic", ("logistic",), LogisticParams, dict.fromkeys(NAMED_TASKS, "kernmill.logistic:LogisticTrainer")),
    Learner(
        "GP",
        ("gp",),
        GpParams,
        _OF_GP | {"regression": "kernmill.gp.trainer:GpNumberTrainer"},
        takes_slots=True,
    ),
    Learner("auto", ("auto",), AutoParams, dict.fromkeys(TASKS, "")),  # its candidates are the other learners'
    Learner("SML", SML_METHODS, SmlParams, dict.fromkeys(NAMED_TASKS, "kernmill.sml.trainer:SmlTrainer")),
)
DEFAULT_METHODS = dict.fromkeys(TASKS, "auto") | {"multilabel": "sml-ridge"}  # by task; `update` accepts sml-ridge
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
