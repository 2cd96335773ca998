"""A fixed kernel's scaling and gamma: by a rule, or by one search. Each learner says how a setting is tried."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from kernmill.core.errors import InputError
from kernmill.core.partitions import Partitions
from kernmill.data.blocks import Block
from kernmill.data.scaling import ColumnStats, Scaling
from kernmill.data.summary import training_rows
from kernmill.learner.effort import Budget
from kernmill.learner.options import ClassifierParams, LearnerParams
from kernmill.learner.trials import Trial, best_of, no_skill_warning, scaling_to_use
from kernmill.metrics.estimates import BootstrapScorer

Pending = list[tuple[str, float]]  # pairs of a scaling and a gamma
_ROUNDS = {"quick": 1, "normal": 4, "thorough": 8}
_FINE_DETAIL = (27, 243)


@dataclass(frozen=True)
class GammaSearch:
    run: Callable[[Pending], Sequence[Trial]]  # it may try several values of C for each pair
    steps: Sequence[float]  # factors on the best gamma: one down, one up, and any more that a pass can share
    bootstrap: BootstrapScorer | None = None  # for one label a row
    pick: Callable[[Sequence[Trial]], Trial] = best_of

    def trials(self, first: Mapping[str, Sequence[float]], are_given: bool, budget: Budget) -> list[Trial]:
        """Every scaling gets its first gammas. One stays, and is climbed until the best has both its neighbours."""
        trials = list(self.run([(scale, gamma) for scale, gammas in first.items() for gamma in gammas]))
        scale = scaling_to_use(trials)
        trials = [trial for trial in trials if trial.setting.scale == scale]
        if are_given:
            return trials
        if (
            self.bootstrap
            and not budget.is_spent
            and no_skill_warning(best_of(trials).validation_scores, self.bootstrap, ranking_will_do=True)
        ):
            # A kernel this wide may miss fine detail, and so may its neighbours.
            trials += self.run([(scale, _rounded(min(first[scale]) * factor)) for factor in _FINE_DETAIL])
        for _ in range(_ROUNDS[budget.level]):
            best, tried = self.pick(trials).setting.gamma, [trial.setting.gamma for trial in trials]
            is_new = [not np.isclose(best * step, tried, 0.05, 0).any() for step in self.steps]
            if not any(is_new[:2]) or budget.is_spent:
                break
            trials += self.run([(scale, _rounded(best * step)) for step in np.compress(is_new, self.steps)])
        return trials


def _rounded(gamma: float) -> float:
    return float(f"{gamma:.3g}")


def gamma_by_rule(rule: str, blocks: Partitions[Block], params: LearnerParams) -> float:
    """auto: 1 / features. scale: 1 / (features · the variance of all the values)."""
    if not isinstance(params, ClassifierParams):
        raise InputError(f"--gamma {rule} is an SVM's rule, which does not suit SML. Give a number, or leave it out.")
    if params.scale == "learned":
        raise InputError(f"--gamma {rule} cannot go with --scale learned. Give a number, or leave it out.")
    blocks, summary = training_rows(blocks)
    width = max(summary.width, 1)
    if rule == "auto":
        return 1 / width
    scaling = Scaling.fit(params.scale or "none", blocks, centred=True)

    def unweighted_stats(block: Block) -> ColumnStats:
        return ColumnStats.of(replace(block, X=scaling.apply(block.X), weights=None))

    stats = blocks.map(unweighted_stats).total(ColumnStats.merge)
    overall = stats.mean.sum() / width
    between_columns = ((stats.mean - overall) ** 2).sum() + (width - len(stats.columns)) * overall**2
    spread = float(stats.squares.sum() / stats.weight + between_columns)  # features · variance
    return 1 / spread if spread > 0 else 1.0
