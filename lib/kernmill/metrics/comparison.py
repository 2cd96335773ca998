"""The SML paper's partial and total order of algorithms (Eq. 20-21)."""

import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import permutations

from scipy import stats

from kernmill.metrics.names import LOWER_IS_BETTER

Folds = Sequence[Mapping[str, float]]


def beats(first: Folds, second: Folds, metric: str) -> bool:
    """Better on average, by a two-sided paired t-test over the folds at the 5% level."""
    better = "less" if metric in LOWER_IS_BETTER else "greater"
    with warnings.catch_warnings(action="ignore"):  # scipy remarks on differences that do not vary
        test = stats.ttest_rel([fold[metric] for fold in first], [fold[metric] for fold in second], alternative=better)
    return bool(test.pvalue < 0.025)  # one tail of the two


def partial_order(results: Mapping[str, Folds], metrics: Sequence[str]) -> dict[str, list[tuple[str, str]]]:
    """For each metric, the (winner, loser) pairs."""
    order = {}
    for metric in metrics:
        pairs = permutations(results, 2)
        order[metric] = [(first, second) for first, second in pairs if beats(results[first], results[second], metric)]
    return order


def total_order(names: Sequence[str], order: Mapping[str, list[tuple[str, str]]]) -> dict[str, int]:
    """Wins less losses, best first."""
    pairs = [pair for of_metric in order.values() for pair in of_metric]
    wins = Counter(winner for winner, _ in pairs)
    losses = Counter(loser for _, loser in pairs)
    scores = Counter({name: wins[name] - losses[name] for name in names})
    return dict(scores.most_common())
