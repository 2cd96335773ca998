"""The options of `svm`, `kmdr` and `ss-kmdr`."""

from __future__ import annotations

import sys
from dataclasses import dataclass

from kernmill.core.options import POSITIVE, choice, option, real, whole
from kernmill.learner.options import ClassifierParams

SVM_METHODS = ("svm", "kmdr", "ss-kmdr")
_SAMPLING = "kmdr ss-kmdr"


@dataclass(frozen=True)
class SvmParams(ClassifierParams):
    method: str = option("svm", choice(*SVM_METHODS), "The training method.")
    tol: float = option(1e-3, POSITIVE, "Stop when the optimality conditions hold within this, as in LIBSVM.")
    epsilon: float | None = option(
        None,
        real("a number from 0", lambda size: size >= 0),
        "Numbers: errors up to this cost nothing. Unset: 0.1 if --C is given, else a tenth of the labels' deviation.",
        "svm",
    )
    max_support_vectors: int | None = option(
        None, whole(2), "Most support vectors in the model. Unset: 100,000, beyond which cells may take over.", "svm"
    )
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

    @property
    def budget(self) -> int:
        """The trainer has filled in the default."""
        return self.max_support_vectors or sys.maxsize

    @property
    def subsample_rows(self) -> int:
        return self.sample_size or (1000 if self.method == "kmdr" else 500)
