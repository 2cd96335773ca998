"""The options of `logistic`."""

from dataclasses import dataclass

from kernmill.core.options import choice, option, whole
from kernmill.learner.options import ClassifierParams

CENTRES = 1000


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
