"""Training of `sml` and `sml-ridge`."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from kernmill.core.blocks import Block
from kernmill.core.errors import InputError
from kernmill.core.kernels import Kernel
from kernmill.core.labels import Name, Vocabulary
from kernmill.core.params import SmlParams, candidates
from kernmill.core.partitions import Partitions
from kernmill.core.scaling import Scaling
from kernmill.core.summary import Summary, by_label, training_rows
from kernmill.sml import ridge
from kernmill.sml.model import SmlModel
from kernmill.sml.rule import Ridge, SmlRule
from kernmill.sml.sketch import centroid_sketch, uniform_sketch
from kernmill.sml.tuning import choose_gamma, learn_threshold, sample_rows

_TUNING_ROWS, _TUNING_BYTES = 2500, 32 << 20  # what the driver gathers to tune sml-ridge on


def fit_sml(data: Partitions[Block], params: SmlParams, multilabel: bool, declared: Iterable[Name] = ()) -> SmlModel:
    """`declared` labels belong to the model whether or not a row has them."""
    params.warn_of_unused()
    norm = params.norm if params.method == "sml" else "l2"
    kernel = _kernel(params, norm, multilabel)
    data, summary = training_rows(data)
    vocabulary = _vocabulary(summary, params.num_labels, declared, multilabel)
    allowed = candidates(params.gamma)
    rule = described(SmlRule(vocabulary, multilabel, Scaling(), norm, kernel, np.empty(0), np.empty(0), 0), summary)
    rule = replace(rule, scaling=Scaling.fit(_scaling(data, summary, rule, params), data, centred=True))
    numbers = range(summary.rows)
    rows = prepared(data, rule, summary, numbers.start).cache()
    # Leave-one-out needs real rows, so centroids take the gamma and threshold of the rows that they stand for.
    kept = sketched(rows, summary, numbers, rule, params)
    kept_summary = kept.map(Summary.of).total(Summary.merge)
    tuned_on, count = (kept, kept_summary.rows) if params.sketch == "uniform" else (rows, summary.rows)
    if len(allowed) > 1 or (kernel.is_rbf and not allowed):
        rule = replace(rule, kernel=replace(kernel, gamma=choose_gamma(tuned_on, rule, count, allowed, params.seed)))
    resolved = params.described() | {"gamma": rule.kernel.gamma, "scale": rule.scaling.name}
    if params.method == "sml-ridge":
        gamma, penalty = ridge.choose_ridge(rows, _tuning_sample(tuned_on, count, summary, params.seed))
        blocks = ridge.in_random_blocks(kept, kept_summary, params.seed)
        terms = Ridge(gamma, penalty, np.zeros(4), params.at_least_one)
        kept, rule = ridge.fit_blocks(blocks, described(rule, kept_summary), terms, kept_summary.rows, params.seed)
        resolved |= {"ridge_gamma": gamma, "ridge_penalty": penalty}
    elif multilabel:
        threshold = learn_threshold(tuned_on, rule, count, params.seed) if params.label_set == "threshold" else None
        rule = replace(rule, label_set=params.label_set, threshold=threshold)
    return assembled(rule, kept, summary.rows, resolved, kept_summary if rule.ridge is None else None)


def _tuning_sample(rows: Partitions[Block], count: int, summary: Summary, seed: int) -> Block:
    size = int(np.clip(_TUNING_BYTES * summary.rows / summary.nbytes, 500, _TUNING_ROWS))
    return sample_rows(rows, count, size, seed, "tuning")


def _scaling(data: Partitions[Block], summary: Summary, rule: SmlRule, params: SmlParams) -> str:
    if params.scale or params.gamma or params.method == "sml":
        return params.scale or "none"
    sample = _tuning_sample(data, summary.rows, summary, params.seed)
    return ridge.choose_scaling(data, replace(sample, labels=rule.vocabulary.canonical(sample.labels)))


def sketched(
    rows: Partitions[Block], summary: Summary, numbers: range, rule: SmlRule, params: SmlParams
) -> Partitions[Block]:
    if params.sketch == "uniform":
        return uniform_sketch(rows, numbers, params.sketch_fraction, params.seed).cache("Sketching")
    if params.sketch == "centroid":
        return centroid_sketch(rows, summary, rule.vocabulary, params.sketch_fraction, rule.norm, params.seed).cache(
            "Sketching"
        )
    return rows


def _kernel(params: SmlParams, norm: str, multilabel: bool) -> Kernel:
    if params.kernel != "rbf" and (params.method == "sml-ridge" or (multilabel and params.label_set != "size")):
        needy = "--method sml-ridge" if params.method == "sml-ridge" else f"--label-set {params.label_set}"
        raise InputError(
            f"{needy} needs shares of a total similarity, which a kernel that can be negative does not give. "
            "Use --kernel rbf, or --method sml with --label-set size."
        )
    if callable(params.kernel):
        return Kernel("custom", function=params.kernel)
    gamma = (*candidates(params.gamma), 1.0)[0]
    return Kernel(params.kernel, gamma, params.degree, params.coef0, unit_rows=params.kernel == "rbf" and norm == "l2")


def _vocabulary(summary: Summary, num_labels: int | None, declared: Iterable[Name], multilabel: bool) -> Vocabulary:
    vocabulary = Vocabulary.of(range(num_labels) if num_labels else [*summary.counts, *declared])
    for name, place in zip(summary.counts, vocabulary.places(summary.counts), strict=True):
        if place < 0:
            raise InputError(
                f"the data has the label {vocabulary.read(name)!r}, but --num-labels {num_labels} declares only "
                f"0 to {len(vocabulary) - 1}. Raise it, or leave it out."
            )
    if not len(vocabulary):
        raise InputError("no training row has a label. Label the rows, or check the label column.")
    if len(vocabulary) == 1 and not multilabel:
        raise InputError(f"the data has only one class ({vocabulary.labels[0]!r}). Training needs at least two.")
    return vocabulary


def described(rule: SmlRule, summary: Summary) -> SmlRule:
    """The rule with the set sizes and label totals of these rows."""
    return replace(
        rule,
        sizes=np.array(sorted(summary.set_sizes)),
        label_weights=by_label(rule.vocabulary, summary.weights),
        total_weight=summary.total_weight,
    )


def prepared(data: Partitions[Block], rule: SmlRule, summary: Summary, first_row: int) -> Partitions[Block]:
    """Rows as a model keeps them: scaled, normalised, numbered without gaps, under the model's own labels."""
    positions = summary.first_positions()

    def prepare(block: Block) -> Block:
        numbers = first_row + positions[int(block.rows[0])] + np.arange(len(block))
        return Block(numbers, rule.prepare(block.X), rule.vocabulary.canonical(block.labels), block.weights)

    return data.map(prepare)


def assembled(
    rule: SmlRule, rows: Partitions[Block], rows_seen: int, params: dict[str, object], summary: Summary | None = None
) -> SmlModel:
    summary = summary or rows.map(Summary.of).total(Summary.merge)
    return SmlModel(described(rule, summary), rows, summary.nbytes, rows_seen, params, {"model_rows": summary.rows})
