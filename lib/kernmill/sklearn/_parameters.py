"""The parameters of the scikit-learn estimators: their learners' options, and scikit-learn's own."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from kernmill.core.options import SWITCH, THREADS, Kind, Option, Options, option, options_of
from kernmill.workflows.estimator_options import EstimatorOptions


@dataclass(frozen=True)
class SklearnOptions(Options):
    random_state: Any = option(None, Kind(lambda value: value, "", ""), "An int or a RandomState. It overrides seed.")
    threads: int | None = option(None, THREADS, "-1 is all cores. Unset: those available, up to OMP_NUM_THREADS.")
    n_jobs: int | None = option(None, THREADS, "scikit-learn's name for threads.")
    verbose: bool = option(False, SWITCH, "Show the fit's progress, as the command does.")


def parameters_of(options: EstimatorOptions) -> list[Option]:
    return [*options.parameters, *options_of(SklearnOptions)]
