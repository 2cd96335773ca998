"""The best model within a budget of support vectors that the exact SVM would break."""

from __future__ import annotations

import time
from dataclasses import replace

import numpy as np

from kernmill.core.arrays import Array, positions_in
from kernmill.core.hashing import uniform
from kernmill.data.blocks import Block
from kernmill.kernels.base import Kernel
from kernmill.learner.sampling import TrainingSet
from kernmill.svm.examples import content_keys
from kernmill.svm.kmdr import fit_smart, subsample_rules
from kernmill.svm.options import SvmParams
from kernmill.svm.pairs import votes
from kernmill.svm.rule import Rule

_VALIDATION_ROWS = 200_000


def best_within_budget(
    data: TrainingSet, kernel: Kernel, params: SvmParams, rules: dict[str, Rule], deadline: float
) -> tuple[Rule, str]:
    """Chooses among the given rules, scaled-C KMDR and smart sampling, on rows that are no support vectors."""
    budget, rules = params.budget, dict(rules)
    if time.monotonic() < deadline:
        members = subsample_rules(
            data, kernel, replace(params, sample_size=min(budget, 5000), samples=20, scale_C="sqrt")
        )
        if fitting := int(np.searchsorted(np.cumsum(list(map(len, members))), budget, side="right")):
            rules["kmdr"] = Rule.mean(members[:fitting])
    if time.monotonic() < deadline:
        size = min(budget, 10_000)
        smart = replace(params, sample_size=500, samples=10, smart_size=size, smart_samples=min(budget // size, 3))
        if len(rule := fit_smart(data, kernel, smart)) <= budget:
            rules["ss-kmdr"] = rule
    fitted = np.unique(np.concatenate([content_keys(rule.support.X, rule.support.classes) for rule in rules.values()]))
    share, seed = _VALIDATION_ROWS / data.rows, params.seed

    def errors(block: Block) -> Array:
        block = block.take(uniform(block.rows, seed, "validation") < share)
        block = block.take(positions_in(fitted, content_keys(block.X, block.labels.codes)) < 0)
        return np.array([_error(rule, block) for rule in rules.values()])

    name = list(rules)[int(data.blocks.map(errors).total(np.add, "Comparing models").argmin())]
    return rules[name], name


def _error(rule: Rule, rows: Block) -> float:
    return sum(
        piece.row_weights[votes(rule.pairs, rule.decisions(piece.X)).argmax(axis=1) != piece.labels.codes].sum()
        for piece in rows.pieces(rule.batch_rows)
    )
