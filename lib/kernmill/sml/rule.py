"""Everything of an SML model but its rows: which sums to take over them, and what the sums mean."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.special import expit

from kernmill.core.arrays import Array
from kernmill.data.blocks import Block
from kernmill.data.labels import Vocabulary
from kernmill.data.matrix import Matrix, csr, normalised, stack
from kernmill.data.predictions import Predictions, top_labels
from kernmill.data.scaling import Scaling
from kernmill.data.summary import Summary, by_label
from kernmill.kernels.base import CustomKernel, Kernel
from kernmill.kernels.operator import KernelExpansion, Sums
from kernmill.kernels.radial import Rbf
from kernmill.sml.rows import BlockSums, ModelBlock, learned_sums
from kernmill.targets.base import Target

MANY_LABELS = 4000


@dataclass(frozen=True)
class Ridge:
    """r = prior + Σ_j α_j·exp(−γ‖x − x_j‖²), and the four numbers that turn r and the share s into a logit."""

    gamma: float
    penalty: float
    calibration: Array


@dataclass(frozen=True)
class SmlRule:
    vocabulary: Vocabulary
    target_type: type[Target]
    scaling: Scaling
    norm: str
    kernel: Kernel | CustomKernel
    sizes: Array  # of the label sets in the model's rows
    label_weights: Array
    total_weight: float
    label_set: str = "size"
    threshold: Array | None = None
    ridge: Ridge | None = None
    calibration: Array | None = None  # of plain SML: as the ridge's, with no r

    @property
    def target(self) -> Target:
        return self.target_type.of(self.vocabulary)

    @property
    def outputs(self) -> int:
        """Sums taken for each query."""
        return len(self.vocabulary) * (1 if self.ridge is None else 2) + int(self.sizes.max()) + 1

    def with_totals(self, summary: Summary) -> SmlRule:
        """With the set sizes and the label totals of these rows."""
        sizes, label_weights = np.array(sorted(summary.set_sizes)), by_label(self.vocabulary, summary.weights)
        return replace(self, sizes=sizes, label_weights=label_weights, total_weight=summary.total_weight)

    def prepare(self, X: Matrix) -> Matrix:
        return normalised(self.scaling.apply(X), self.norm)

    def indicators(self, block: Block) -> Matrix:
        """A row's weight under each of its labels (Eq. 8), and beside them under its set size (Eq. 12)."""
        labels = self.vocabulary.indicator(block.labels)[0]
        sizes = csr(np.ones(len(block)), np.diff(labels.indptr), np.arange(len(block) + 1), self.sizes.max() + 1)
        both = sparse.hstack([labels, sizes], format="csr")
        return csr(np.repeat(block.row_weights, np.diff(both.indptr)), both.indices, both.indptr, both.shape[1])

    def similarity(self, parts: list[ModelBlock]) -> KernelExpansion:
        centres = stack([part.block.X for part in parts])
        indicators = stack([self.indicators(part.block) for part in parts])
        return KernelExpansion(self.kernel, centres, indicators, ranked=True)

    def expansions(self, parts: list[ModelBlock]) -> list[KernelExpansion | BlockSums]:
        """The sums of similarities, and for sml-ridge the learned sums too."""
        similarity = self.similarity(parts)
        if self.ridge is None:
            return [similarity]
        kernel = self.ridge_kernel
        return [similarity, learned_sums(kernel, similarity.centres, parts, self.vocabulary, self.total_weight)]

    @property
    def ridge_kernel(self) -> Kernel:
        """The learned sums are always fitted under the RBF kernel."""
        assert self.ridge is not None
        return Rbf(self.ridge.gamma, unit_rows=True)

    def kernel_at(self, gamma: float) -> Kernel | CustomKernel:
        return replace(self.kernel, gamma=gamma) if isinstance(self.kernel, Kernel) else self.kernel

    def shares(self, sums: Sums) -> Array:
        """Each label's part of the total similarity."""
        scores, size_scores = np.hsplit(sums.values, [len(self.vocabulary)])
        return (scores / np.maximum(size_scores.sum(axis=1, keepdims=True), 1e-300)).clip(0, 1)

    @property
    def prior_log_odds(self) -> Array:
        prior = (self.label_weights + 0.5) / (self.total_weight + 1)
        return np.log(prior / (1 - prior))

    def evidence(self, sums: list[Sums]) -> list[Array]:
        """What a calibration's first three numbers multiply."""
        shares, floor = self.shares(sums[0]), 1 / self.total_weight
        fitted = np.zeros(1) if self.ridge is None else sums[1].values + self.label_weights / self.total_weight
        return [fitted, np.log((shares + floor) / (1 - shares + floor)), self.prior_log_odds]

    def decide(self, sums: list[Sums]) -> Predictions:
        if self.ridge is None:
            result = self._by_similarity(sums[0])
        else:
            logits = self._logits(sums, self.ridge.calibration)
            result = Predictions(logits >= 0, logits, logits, expit(logits))
        if self.target_type.one_label_a_row:
            result = self._one_class(result)
        if self.calibration is None:
            return result
        chances = expit(self._logits(sums, self.calibration))
        return replace(result, probabilities=_summing_to_one(chances) if self.target_type.one_label_a_row else chances)

    def _one_class(self, result: Predictions) -> Predictions:
        ranking, chances, scores = result.ranking, result.probabilities, result.scores
        if chances is not None:
            chances = _summing_to_one(chances)
        if self.target.outputs == 1:
            pair = chances if self.ridge is None and chances is not None else scores
            scores = pair[:, 1] - pair[:, 0]
        return Predictions(ranking.argmax(axis=1), scores, ranking, chances)

    def _by_similarity(self, sums: Sums) -> Predictions:
        ranking, size_scores = np.hsplit(sums.values, [len(self.vocabulary)])
        shares = self.shares(sums)
        if self.threshold is not None:
            chosen = by_threshold(shares, self.threshold)
        else:
            rule = by_majority if self.label_set == "majority" else by_size
            chosen = rule(ranking, size_scores[:, self.sizes], self.sizes)
        scores = ranking * np.exp2(sums.shift)[:, None]
        return Predictions(chosen, scores, ranking, shares if self.kernel.is_radial else None)

    def _logits(self, sums: list[Sums], calibration: Array) -> Array:
        fitted, odds, prior_odds = self.evidence(sums)
        a, b, c, d = calibration
        return a * fitted + b * odds + (c * prior_odds + d)


def _summing_to_one(chances: Array) -> Array:
    return (chances + 1e-300) / (chances + 1e-300).sum(axis=1, keepdims=True)


def by_size(scores: Array, size_scores: Array, sizes: Array) -> Array:
    """Eq. 13, as a rows × labels mask: as many labels as the most similar set size. A tie goes to the smaller size."""
    return top_labels(scores, sizes[size_scores.argmax(axis=1)])


def by_majority(scores: Array, size_scores: Array, sizes: Array) -> Array:
    """Eq. 14. Where no size has a majority the paper is silent; we take the labels with half of all similarity."""
    half = size_scores.sum(axis=1, keepdims=True) / 2
    has_majority = size_scores.max(axis=1, keepdims=True) > half
    return np.where(has_majority, by_size(scores, size_scores, sizes), (scores >= half) & (scores > 0))


def by_threshold(shares: Array, threshold: Array) -> Array:
    """Eq. 15, with t = ⟨w, shares⟩ + b; `threshold` is w and then b."""
    return shares > (shares @ threshold[:-1] + threshold[-1])[:, None]


def best_cuts(shares: Array, truth: Array) -> Array:
    """Eq. 17: the middle of the lowest gap in [0, 1] that leaves the fewest labels on the wrong side."""
    order = np.argsort(shares, axis=1)
    edges = np.pad(np.take_along_axis(shares, order, axis=1), ((0, 0), (1, 1)), constant_values=(0, 1))
    # Raising the cut past a relevant label adds an error, and past an irrelevant one removes one.
    errors = np.pad(np.where(np.take_along_axis(truth, order, axis=1), 1.0, -1.0).cumsum(axis=1), ((0, 0), (1, 0)))
    errors[edges[:, 1:] <= edges[:, :-1]] = np.inf
    rows, gap = np.arange(len(shares)), errors.argmin(axis=1)
    return (edges[rows, gap] + edges[rows, gap + 1]) / 2


def fit_threshold(shares: Array, truth: Array) -> Array:
    """Eq. 16, by least squares. A slight penalty on w settles labels that the sample hardly shows."""
    from scipy.sparse.linalg import lsqr

    cuts, mean = best_cuts(shares, truth), shares.mean(axis=0)
    w = lsqr(shares - mean, cuts - cuts.mean(), damp=0.01, atol=1e-10, btol=1e-10, iter_lim=500)[0]
    return np.append(w, cuts.mean() - mean @ w)
