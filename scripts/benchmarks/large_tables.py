"""Generated tables whose detail only many rows can show."""

import numpy as np
import pandas as pd

from kernmill.data.synthetic import checkerboard, waves


def _names(prefix, codes, count):
    return pd.Categorical.from_codes(codes, [f"{prefix}{code}" for code in range(count)])


def _smooth_part(random, rows, columns=6):
    X = random.normal(size=(rows, columns))
    return pd.DataFrame(X).add_prefix("x"), np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] / 2 + np.abs(X[:, 3])


def accounts(rows, seed, ids=20_000):
    """Each account has a level, and a slope on one number. The noise has a standard deviation of 1."""
    random, (levels, slopes) = np.random.default_rng([seed, 1]), np.random.default_rng(0).normal(0, 0.8, (2, ids))
    (frame, smooth), account = _smooth_part(random, rows), random.integers(ids, size=rows)
    y = smooth + levels[account] + slopes[account] * frame.x1.to_numpy() + random.normal(size=rows)
    return frame.assign(account=_names("a", account, ids)), y


def crossed(rows, seed, ids=100_000):
    """Four categories, each with a level for every value. The levels and the noise all have a deviation of 1."""
    random, levels = np.random.default_rng([seed, 1]), np.random.default_rng(0).normal(size=(4, ids))
    (frame, smooth), codes = _smooth_part(random, rows), random.integers(ids, size=(4, rows))
    y = smooth + np.take_along_axis(levels, codes, axis=1).sum(axis=0) + random.normal(size=rows)
    return frame.assign(**{name: _names(name, own, ids) for name, own in zip("abcd", codes, strict=True)}), y


def board(squares, rows, seed, flipped=0.03):
    X, y = checkerboard(rows, squares, 2, seed)
    return X, y ^ (np.random.default_rng([seed, 2]).random(rows) < flipped)


def smooth(rows, seed):
    """Waves in ten numbers, under noise of about their own size."""
    X, _, f = waves(rows, 10, seed)
    return X, f + np.random.default_rng([seed, 2]).normal(0, 3, rows)
