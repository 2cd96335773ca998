"""The learners' parameters, declared once for every surface."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from kernmill.core.errors import InputError, warn
from kernmill.core.options import (
    CANDIDATES,
    CLASS_WEIGHTS,
    FRACTION,
    LABEL,
    NUMBER,
    POSITIVE,
    SWITCH,
    Kind,
    Options,
    choice,
    option,
    options_of,
    whole,
)

SVM_METHODS = ("svm", "kmdr", "ss-kmdr")
SML_METHODS = ("sml-ridge", "sml")
BROADCAST_LIMIT = 256 << 20

_NAMED_KERNEL = choice("rbf", "poly", "linear")
_KERNEL = Kind(
    lambda value: value if callable(value) else _NAMED_KERNEL.convert(value),
    _NAMED_KERNEL.expected,
    _NAMED_KERNEL.placeholder,
)


@dataclass(frozen=True)
class LearnerParams(Options):
    method: str = option(None, choice(*SVM_METHODS, *SML_METHODS), "Default: svm, or sml-ridge for label sets.")
    kernel: Any = option("rbf", _KERNEL, "The similarity function.")
    gamma: Any = option(None, CANDIDATES, "The kernel's scale, or values to search. Unset: chosen on validation rows.")
    degree: int = option(3, whole(1, 64), "Degree of the polynomial kernel.")
    coef0: float = option(0.0, NUMBER, "Constant of the polynomial kernel.")
    scale: str | None = option(
        None,
        choice("none", "standard", "maxabs", "sqrt-idf"),
        "Feature scaling. Unset: chosen on validation rows, but none if gamma is given or the method is sml.",
    )
    seed: int = option(0, whole(0), "Seed of every random choice.")

    def warn_of_unused(self) -> None:
        for entry in options_of(self):
            if entry.methods and self.method not in entry.methods and getattr(self, entry.name) != entry.default:
                warn(f"{entry.flag} has no effect on --method {self.method}; it is for {', '.join(entry.methods)}.")
            needed, is_met = self._needs().get(entry.name, ("", True))
            if not is_met and getattr(self, entry.name) != entry.default:
                warn(f"{entry.flag} has no effect without {needed}.")

    def _needs(self) -> dict[str, tuple[str, bool]]:
        return dict.fromkeys(("degree", "coef0"), ("--kernel poly", self.kernel == "poly"))

    def described(self) -> dict[str, Any]:
        """The parameters that this method uses, as JSON values."""
        used = (entry.name for entry in options_of(self) if not entry.methods or self.method in entry.methods)
        return {name: _plain(getattr(self, name)) for name in used}


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): weight for key, weight in value.items()}
    return "custom" if callable(value) else value.item() if hasattr(value, "item") else value


_SAMPLING = "kmdr ss-kmdr"


@dataclass(frozen=True)
class SvmParams(LearnerParams):
    method: str = option("svm", choice(*SVM_METHODS), "The training method.")
    C: Any = option(None, CANDIDATES, "Cost of a margin violation, or values to search. Unset: chosen like gamma.")
    class_weight: Any = option(None, CLASS_WEIGHTS, "Multiplies C for each class.")
    probability: bool = option(False, SWITCH, "Also give probabilities, calibrated on rows left out of a second fit.")
    positive_label: Any = option(None, LABEL, "Read this label as 1 and all the others as -1.")
    tol: float = option(1e-3, POSITIVE, "Stop when the optimality conditions hold within this, as in LIBSVM.")
    max_support_vectors: int = option(50_000, whole(2), "Most support vectors in the model.", "svm")
    max_passes: int = option(30, whole(1), "Most passes over the data.", "svm")
    time_limit: float | None = option(None, POSITIVE, "Seconds after which the best model so far is returned.", "svm")
    sample_size: int | None = option(None, whole(2), "Rows a subsample. Default: 1000, or 500 for ss-kmdr.", _SAMPLING)
    samples: int = option(50, whole(1), "Number of subsamples.", _SAMPLING)
    scale_C: str = option(
        "none", choice("none", "sqrt", "linear"), "Multiply a sample's C by rows / size, or by its root.", _SAMPLING
    )
    smart_size: int = option(5000, whole(2), "Rows a smart sample.", "ss-kmdr")
    smart_samples: int = option(1, whole(1), "Number of smart samples.", "ss-kmdr")
    candidates: str = option(
        "margin",
        choice("margin", "pooled"),
        "Fill smart samples with rows inside the mean rule's margin, or with the subsamples' support vectors.",
        "ss-kmdr",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if callable(self.kernel):
            raise InputError("a similarity function of your own works with SMLClassifier(method='sml') only.")

    @property
    def subsample_rows(self) -> int:
        return self.sample_size or (1000 if self.method == "kmdr" else 500)


@dataclass(frozen=True)
class SmlParams(LearnerParams):
    method: str = option("sml-ridge", choice(*SML_METHODS), "The training method.")
    label_set: str = option(
        "size", choice("size", "majority", "threshold"), "How scores become a set: Eq. 13, 14 or 15-17.", "sml"
    )
    norm: str = option("l2", choice("l2", "l1", "max", "none"), "Each row is divided by this norm.", "sml")
    at_least_one: bool = option(False, SWITCH, "Predict the best label where none reaches 0.5.", "sml-ridge")
    sketch: str = option("none", choice("none", "uniform", "centroid"), "Keep a summary in place of all the rows.")
    sketch_fraction: float = option(0.1, FRACTION, "The sketch's share of the rows; 0 is one centroid a label set.")
    num_labels: int | None = option(None, whole(1, 1_000_000), "Declares the labels 0 to N - 1. Unset: those seen.")

    def _needs(self) -> dict[str, tuple[str, bool]]:
        return super()._needs() | {"sketch_fraction": ("--sketch", self.sketch != "none")}


def candidates(value: float | tuple[float, ...] | None) -> tuple[float, ...]:
    """The values of C or gamma that the user allows; none if they left it open."""
    return () if value is None else value if isinstance(value, tuple) else (value,)
