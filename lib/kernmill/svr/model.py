"""A fitted ε-SVR."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self, cast

from kernmill.core.arrays import Array
from kernmill.data.matrix import Matrix
from kernmill.data.predictions import Predictions
from kernmill.data.scaling import Scaling
from kernmill.learner.model import StoredRows
from kernmill.learner.number_link import NumberLink
from kernmill.learner.parts import Contents, Json, Part, scaling_as_part, scaling_from_part
from kernmill.learner.terms import Constant, KernelSum, SumModel, Term
from kernmill.targets.decision import Interval
from kernmill.targets.numbers import NO_LABELS, Numbers


@dataclass
class SvrModel(SumModel):
    """f(z) = Σ_j coefficients[j]·k(z, x_j) + bias, in the label's units. The link only adds the spreads."""

    kind = "svr"
    target_type = Numbers
    vocabulary = NO_LABELS

    scaling: Scaling
    terms: dict[str, Term]
    calibration: NumberLink
    params: Json
    details: Json

    @property
    def has_probabilities(self) -> bool:
        return False

    @property
    def kernel_sum(self) -> KernelSum:
        return cast(KernelSum, self.terms["rows"])

    @property
    def bias(self) -> float:
        return float(cast(Constant, self.terms["constant"]).intercepts[0])

    def prepare(self, X: Matrix) -> Matrix:
        return self.scaling.apply(X)

    def link(self, sums: Array) -> Predictions:
        return self.calibration.predictions(sums[:, 0])

    def interval_holding(self, share: float) -> Interval:
        return self.calibration.interval_holding(share)

    def stored_rows(self) -> StoredRows:
        return StoredRows(self.kernel_sum.kernel, self.scaling.apply, self.kernel_sum.to_part().shards)

    def to_parts(self) -> dict[str, Part]:
        return {"scaling": scaling_as_part(self.scaling), **self.term_parts(), "link": self.calibration.to_part()}

    @classmethod
    def from_parts(cls, contents: Contents) -> Self:
        scaling, link = scaling_from_part(contents.parts["scaling"]), NumberLink.from_part(contents.parts["link"])
        return cls(scaling, cls.terms_from(contents), link, contents.params, contents.details)
