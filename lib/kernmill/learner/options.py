"""The learners' options, but for the SVM's and SML's own. Flags, TOML keys and estimators derive from these."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from kernmill.core.errors import InputError, warn
from kernmill.core.options import (
    CANDIDATES,
    CLASS_WEIGHTS,
    GAMMAS,
    LABEL,
    NUMBER,
    PATH,
    POSITIVE,
    SWITCH,
    TEXT,
    Kind,
    Options,
    choice,
    option,
    options_of,
    real,
    same_option,
    whole,
)
from kernmill.kernels.names import KERNELS, kernel_class
from kernmill.metrics.names import METRICS, TARGET_METRICS, THRESHOLD_METRICS

if TYPE_CHECKING:
    from kernmill.kernels.base import Kernel
    from kernmill.targets.base import Target

P = TypeVar("P", bound="LearnerParams")

BROADCAST_LIMIT = 256 << 20
CELL_SIZE, CENTRES = 1000, 1000
MOST_FEATURES = 10_000  # for gp, as for a vector
OF_FIXED_KERNELS = ("kernel", "gamma", "degree", "coef0", "scale", "C")

LOSSES_OF_METRICS = {"mae": "absolute", "pinball": "quantile"}  # that --optimize asks for

Searched: TypeAlias = float | tuple[float, ...] | None  # one value, several to choose from, or left open


def candidates(value: Searched) -> tuple[float, ...]:
    """The values of C or gamma that the user allows; none if they left it open."""
    if value is None:
        return ()
    return value if isinstance(value, tuple) else (value,)


def first_candidate(value: Searched, default: float = 1.0) -> float:
    return default if value is None else candidates(value)[0]


_NAMED_KERNEL = choice(*KERNELS)
_KERNEL = replace(_NAMED_KERNEL, convert=lambda value: value if callable(value) else _NAMED_KERNEL.convert(value))
_METRIC = replace(choice(*METRICS), placeholder="METRIC")
_DATA = Kind(lambda value: value if isinstance(value, tuple) else os.fspath(value), "a path", "PATH")  # or (X, y)
_FLOOR = real("above 0 and below 1", lambda share: 0 < share < 1)
_LEVELS = ("quick", "normal", "thorough")
_EFFORT = Kind(
    lambda value: value if value in _LEVELS else POSITIVE.convert(value),
    "quick, normal, thorough or a number of seconds",
    "|".join([*_LEVELS, "SECONDS"]),
    words=_LEVELS,
)


def _two_costs(value: Any) -> tuple[float, float]:
    miss, false_alarm = map(POSITIVE.convert, value.split(",") if isinstance(value, str) else value)
    return miss, false_alarm


def _directions(value: Any) -> dict[str, str] | None:
    pairs = value.items() if isinstance(value, Mapping) else (item.rsplit("=", 1) for item in str(value).split(","))
    return {str(name).strip(): choice("up", "down").convert(str(way).strip()) for name, way in pairs} or None


_DIRECTIONS = Kind(_directions, "COLUMN=up or COLUMN=down, joined by commas", "COLUMN=up|down,...")
_COSTS = Kind(_two_costs, "two positive numbers: the cost of a miss, and of a false alarm", "MISS,FALSE_ALARM")


@dataclass(frozen=True)
class LearnerParams(Options):
    method: str = option(None, TEXT, "The training method.")
    kernel: str | Callable[..., Any] = option("rbf", _KERNEL, "The similarity function.")
    gamma: Searched = option(
        None,
        GAMMAS,
        "How fast similarity falls with distance: a value, values to search, or scikit-learn's rule scale or auto. "
        "Unset: chosen on validation rows.",
    )
    degree: int = option(3, whole(1, 64), "Degree of the polynomial kernel.")
    coef0: float = option(0.0, NUMBER, "The constant that a kernel adds to gamma times the inner product.")
    scale: str | None = option(
        None,
        choice("none", "standard", "maxabs", "sqrt-idf", "learned"),
        "Feature scaling. Unset: chosen on validation rows, but none if gamma is given or the method is sml.",
    )
    seed: int = option(0, whole(0), "Seed of every random choice.")
    effort: str | float = option(
        "normal",
        _EFFORT,
        "How much the whole fit may spend. With seconds, unlike a word, the model depends on the machine's speed.",
        "auto gp svm kmdr ss-kmdr cells logistic",
    )
    validation: str = option(
        "auto",
        choice("auto", "random", "runs"),
        "Which rows tuning measures on: random ones, long runs of consecutive ones, or with auto both.",
    )
    validation_data: Any = option(None, _DATA, "Labelled rows for tuning to measure on, in place of training rows.")
    start_from: str | None = option(
        None,
        replace(PATH, convert=os.fspath),
        "A model whose method, settings and learned kernel are kept, and fitted on these rows.",
    )
    optimize: str | None = option(
        None, _METRIC, "The metric that tuning, the choice of method and the threshold aim at."
    )
    target_label: str | float | None = option(
        None,
        LABEL,
        "Of two classes, the one that scores, precision, recall and thresholds are about. Unset: the larger.",
    )
    threshold: float | None = option(
        None, NUMBER, "Predict the target, or a set's label, from this probability on; a score if the model has none."
    )
    min_precision: float | None = option(None, _FLOOR, "Choose the threshold so that precision reaches this.")
    min_recall: float | None = option(None, _FLOOR, "Choose the threshold so that recall reaches this.")
    error_costs: tuple[float, float] | None = option(
        None, _COSTS, "Two classes: take the threshold with the least expected cost, and measure the cost."
    )
    at_least_one: bool = option(False, SWITCH, "Label sets: predict the best label where none would be.")
    prediction_interval: float | None = option(
        None, _FLOOR, "Numbers: add the columns lower and upper, which should hold this share of the true values."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.optimize == "cost":  # the costs themselves set the threshold
            if self.error_costs is None:
                raise InputError("--optimize cost needs --error-costs. State those.")
            object.__setattr__(self, "optimize", None)
        if self.optimize == "interval_coverage" and self.prediction_interval is None:
            raise InputError("--optimize interval_coverage needs --prediction-interval. State that.")

    @property
    def error_power(self) -> int:
        """For numbers: choices are made by the mean of this power of the errors' sizes."""
        return 1 if self.optimize == "mae" else 2

    @property
    def has_floor(self) -> bool:
        return bool(self.min_precision or self.min_recall)

    @property
    def flag_about_target(self) -> str | None:
        """One that is stated and, with two classes, is about one of them."""
        for name in ("error_costs", "min_precision", "min_recall", "threshold"):
            if getattr(self, name):
                return "--" + name.replace("_", "-")
        return f"--optimize {self.optimize}" if self.optimize in TARGET_METRICS else None

    @property
    def tunes_threshold(self) -> bool:
        """Costs alone need no tuning, since they give the threshold of a probability."""
        return self.threshold is None and (
            self.has_floor or (self.optimize in THRESHOLD_METRICS and not self.error_costs)
        )

    @property
    def holds_rows_out(self) -> bool:
        return True

    def measures(self, target_type: type[Target]) -> bool:
        """Whether anything rests on held-out rows. The intervals of numbers always do."""
        return self.holds_rows_out or not target_type.has_names

    @property
    def kernel_class(self) -> type[Kernel]:
        if callable(self.kernel):
            raise InputError("a similarity function of your own works with SMLClassifier(method='sml') only.")
        return kernel_class(self.kernel)

    @property
    def has_gamma(self) -> bool:
        return "gamma" in self.kernel_class.parameters

    def kernel_at(self, gamma: float) -> Kernel:
        return self.kernel_class(gamma, self.degree, self.coef0)

    def warn_of_unused(self) -> None:
        unmet = self._unmet_needs()
        for entry in options_of(self):
            if getattr(self, entry.name) == entry.default:
                continue
            if not entry.applies_to(self.method):
                warn(f"{entry.flag} has no effect on --method {self.method}; it is for {', '.join(entry.methods)}.")
            if entry.name in unmet:
                warn(f"{entry.flag} has no effect without {unmet[entry.name]}.")

    def _unmet_needs(self) -> dict[str, str]:
        """The options that have no effect here, each with the option that it needs."""
        unmet = {}
        for name in ("degree", "coef0"):
            users = [kernel for kernel in KERNELS if name in kernel_class(kernel).parameters]
            if self.kernel not in users:
                unmet[name] = "--kernel " + " or ".join(users)
        if self.validation_data is not None:
            unmet["validation"] = "rows held out of the training data, which --validation-data replaces"
        return unmet

    def as_reported(self) -> dict[str, Any]:
        """The parameters that this method uses, as JSON values."""
        used = [entry.name for entry in options_of(self) if entry.applies_to(self.method)]
        return {
            name: _json_value(getattr(self, name)) for name in used if name not in ("validation_data", "start_from")
        }

    def as_other(self, declaration: type[P], **changes: Any) -> P:
        """Another learner's parameters, with the values of the options that every classifier shares."""
        are_both = isinstance(self, ClassifierParams) and issubclass(declaration, ClassifierParams)
        shared = options_of(ClassifierParams if are_both else LearnerParams)
        values = {entry.name: getattr(self, entry.name) for entry in shared if entry.name != "method"}
        return declaration(**values | changes)


@dataclass(frozen=True)
class Overrides:
    """The options that also apply to a stored model. One that is None stays as it was trained."""

    target_label: str | float | None = None
    threshold: float | None = None
    at_least_one: bool | None = None
    error_costs: tuple[float, float] | None = None
    prediction_interval: float | None = None


AS_TRAINED = Overrides()
OVERRIDES = tuple(vars(AS_TRAINED))


@dataclass(frozen=True)
class ClassifierParams(LearnerParams):
    """The options of the learners that minimise C times a loss, plus a penalty."""

    C: Searched = option(None, CANDIDATES, "The cost of errors, or values to search. Unset: chosen like gamma.")
    class_weight: str | dict[Any, float] | None = option(None, CLASS_WEIGHTS, "Multiplies C for each class.")
    probability: bool = option(False, SWITCH, "Also give probabilities, calibrated on rows that were not fitted.")
    positive_label: str | float | None = option(None, LABEL, "Read this label as 1 and all the others as -1.")

    @property
    def cost(self) -> float:
        """C, once tuning has settled it."""
        return first_candidate(self.C)

    @property
    def given_gammas(self) -> tuple[float, ...]:
        return candidates(self.gamma) if self.has_gamma else (1.0,)

    @property
    def is_settled(self) -> bool:
        """Whether nothing is left to tune."""
        return len(candidates(self.C)) == 1 and len(self.given_gammas) == 1

    @property
    def holds_rows_out(self) -> bool:
        is_tuned = not self.is_settled or self.scale == "learned" or self.tunes_threshold
        is_calibrated = self.probability or (self.method == "logistic" and self.class_weight is not None)
        return is_tuned or is_calibrated

    @property
    def scaling_is_open(self) -> bool:
        """A gamma belongs to one scale, as does the C of a kernel with no gamma."""
        return self.scale is None and (self.gamma if self.has_gamma else self.C) is None


@dataclass(frozen=True)
class CellsParams(ClassifierParams):
    method: str = option("cells", choice("cells"), "The training method.")
    cell_size: int = option(
        CELL_SIZE,
        whole(10, 20_000),
        "About how many rows a cell has of its own; for gp, with its halo.",
        "cells auto gp",
    )
    tol: float = option(0.02, POSITIVE, "Stop when the optimality conditions hold within this.")


@dataclass(frozen=True)
class LogisticParams(ClassifierParams):
    method: str = option("logistic", choice("logistic"), "The training method.")
    centres: int | None = option(
        None,
        whole(1, 10_000),
        "How many training rows the kernel sum runs over. Unset: 1,000, or 4,000 where auto finds the SVM over budget; "
        "for gp, all the rows of a small table.",
        "logistic auto gp",
    )

    @property
    def centre_count(self) -> int:
        return self.centres or CENTRES


@dataclass(frozen=True)
class AutoParams(ClassifierParams):
    method: str = option("auto", choice("auto"), "The training method.")
    cell_size: int = same_option(CellsParams, "cell_size")
    centres: int | None = same_option(LogisticParams, "centres")


@dataclass(frozen=True)
class GpParams(AutoParams):
    method: str = option("gp", choice("gp"), "The training method.")
    loss: str | None = option(
        None,
        choice("squared", "absolute", "quantile", "poisson", "gamma", "tweedie"),
        "Numbers: what the fit minimises. Unset: squared, or poisson or tweedie for a skewed label from 0 up.",
    )
    quantile: float | None = option(None, _FLOOR, "Numbers: the quantile to predict. Unset: 0.5 under that loss.")
    tweedie_power: float | None = option(
        None,
        real("a number from 1 to 2", lambda power: 1 <= power <= 2),
        "Numbers: the label's variance grows as its mean to this power. Unset: 1.5 under that loss.",
    )
    monotone: dict[str, str] | None = option(
        None, _DIRECTIONS, "Columns of numbers that can move the prediction only up, or only down, as they rise."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self._settle_loss()
        for entry in options_of(self):
            if entry.name in OF_FIXED_KERNELS and getattr(self, entry.name) != entry.default:
                raise InputError(
                    f"{entry.flag} does not apply to --method gp, which learns its own kernel. "
                    "Remove it, or change the method."
                )

    def _settle_loss(self) -> None:
        """An option that belongs to one loss asks for it."""
        for name, loss in (("quantile", "quantile"), ("tweedie_power", "tweedie")):
            if getattr(self, name) is not None and self.loss not in (None, loss):
                raise InputError(f"--{name.replace('_', '-')} does not apply to --loss {self.loss}. Remove one.")
            if getattr(self, name) is not None:
                object.__setattr__(self, "loss", loss)
        object.__setattr__(self, "loss", self.loss or LOSSES_OF_METRICS.get(self.optimize or ""))
        if self.optimize == ("deviance" if self.loss in ("absolute", "quantile") else "pinball"):
            raise InputError(f"--optimize {self.optimize} is no metric of --loss {self.loss}. Remove one.")

    def as_reported(self) -> dict[str, Any]:
        return super().as_reported() | dict.fromkeys(OF_FIXED_KERNELS) | {"probability": True}


def _json_value(value: object) -> object:
    if isinstance(value, dict):
        return {str(key): weight for key, weight in value.items()}
    if isinstance(value, tuple):
        return list(value)
    if callable(value):
        return "custom"
    return value.item() if hasattr(value, "item") else value  # a numpy scalar
