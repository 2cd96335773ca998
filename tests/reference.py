"""The equations as plain loops in float64. Nothing here imports Kernmill."""

import math

import numpy as np


def kernel(x, z, name="rbf", gamma=1.0, degree=3, coef0=0.0):
    x, z = (list(v) + [0.0] * (max(len(x), len(z)) - len(v)) for v in (x, z))
    if name == "rbf":
        return math.exp(-gamma * sum((a - b) ** 2 for a, b in zip(x, z, strict=True)))
    product = sum(a * b for a, b in zip(x, z, strict=True))
    return product if name == "linear" else (gamma * product + coef0) ** degree


def kernel_sums(Z, X, W, **options):
    return np.array([sum(kernel(x, z, **options) * w for x, w in zip(X, W, strict=True)) for z in Z])


def unit(x, norm):
    size = {"l2": math.hypot(*x), "l1": sum(map(abs, x)), "max": max(map(abs, x)), "none": 1}[norm]
    return [value / (size or 1) for value in x]


def similarity(x, z, norm="l2", name="rbf", gamma=1.0, **options):
    x, z = unit(x, norm), unit(z, norm)
    if name == "rbf" and norm == "l2":
        return math.exp(-gamma * (2 - 2 * kernel(x, z, "linear")))
    return kernel(x, z, name, gamma, **options)


def sml_sums(z, X, sets, labels, **options):
    """Eq. 8 for each label, and Eq. 12 for each set size."""
    scores, by_size = [0.0] * labels, {}
    for x, own in zip(X, sets, strict=True):
        value = similarity(x, z, **options)
        for label in own:
            scores[label] += value
        by_size[len(own)] = by_size.get(len(own), 0.0) + value
    return scores, by_size


def set_by_size(scores, by_size):
    size = min(by_size, key=lambda size: (-by_size[size], size))
    return set(sorted(range(len(scores)), key=lambda label: (-scores[label], label))[:size])


def set_by_majority(scores, by_size):
    total = sum(by_size.values())
    if any(value > total - value for value in by_size.values()):
        return set_by_size(scores, by_size)
    return {label for label, score in enumerate(scores) if score >= total / 2}


def best_cut(shares, own):
    """Eq. 17, trying the middle of every gap from below."""
    edges = sorted({0.0, 1.0, *shares})
    cuts = [(edges[i] + edges[i + 1]) / 2 for i in range(len(edges) - 1)]
    return min(cuts, key=lambda t: sum(s <= t if k in own else s >= t for k, s in enumerate(shares)))


def ranking_metrics(scores, sets):
    """Eq. 3 to 6 and precision at k. Ties go against the classifier."""
    rows = []
    for f, own in zip(scores, sets, strict=True):
        others = [k for k in range(len(f)) if k not in own]
        if not own or not others:
            continue
        rank = {k: sum(value >= f[k] for value in f) for k in own}
        order = sorted(range(len(f)), key=lambda k, f=f, own=own: (-f[k], k in own))
        rows.append(
            {
                "one_error": order[0] not in own,
                "coverage": max(rank.values()) - 1,
                "ranking_loss": sum(f[k] <= f[q] for k in own for q in others) / (len(own) * len(others)),
                "average_precision": sum(sum(f[q] >= f[k] for q in own) / rank[k] for k in own) / len(own),
                **{f"precision_at_{top}": len(set(order[:top]) & set(own)) / top for top in (1, 3, 5)},
            }
        )
    return {name: sum(row[name] for row in rows) / len(rows) for name in rows[0]}


def dual_objective(signed_multipliers, gram):
    return np.abs(signed_multipliers).sum() - signed_multipliers @ gram @ signed_multipliers / 2
