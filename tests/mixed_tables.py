"""A made-up table of customers, with a column of every kind."""

import numpy as np
import pandas as pd

FEATURES = ["spend", "visits", "plan", "joined", "active", "remark"]
_WORDS = ["the", "bill", "was", "again", "my", "router", "line", "support", "month", "today", "really", "quite"]


def customers(rows, seed=0):
    """Each column tells something of the label. `spend` and `plan` have gaps."""
    random = np.random.default_rng(seed)
    spend, plan = random.normal(2000, 800, rows).round(2), random.choice(["basic", "plus", "café", None], rows)
    joined = pd.Timestamp("2023-01-01") + pd.to_timedelta(random.integers(0, 700, rows), "D")
    mood, active = random.choice(["awful", "great"], rows), random.random(rows) < 0.5
    logits = (spend - 2000) / 500 + 2 * (plan == "plus") + 2 * (mood == "awful") + (joined.year == 2024) - active - 1.5
    table = pd.DataFrame(
        {
            "spend": np.where(np.arange(rows) % 17 == 3, np.nan, spend),
            "visits": random.integers(0, 30, rows),
            "plan": plan,
            "joined": joined,
            "active": active,
            "remark": [" ".join([*random.choice(_WORDS, 4), word]) + "!" for word in mood],
        }
    )
    return table.assign(label=np.where(logits + random.logistic(size=rows) / 2 > 0, "leave", "stay"))


def saved(table, path, **options):
    if path.suffix == ".parquet":
        table.to_parquet(path, index=False, **options)
    else:
        table.to_csv(path, index=False, **options)
    return path


def payments(rows, seed=0, offset=-5):
    """About one in sixteen is "fraud", a label that sorts first. Column c says nothing."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.normal(size=(rows, 3)).round(4), columns=["a", "b", "c"])
    logits = 2.4 * table["a"] - 1.2 * table["b"] + offset
    labels = np.where(logits + random.logistic(size=rows) > 0, "fraud", "ok")
    return table.assign(id=[f"p{seed}-{row}" for row in range(rows)], label=labels)


def accounts(rows, ids, seed=0):
    """Each account has a level, and a slope on `x`. The noise has a deviation of 1. Also the label without it."""
    random, (levels, slopes) = np.random.default_rng([seed, 1]), np.random.default_rng(7).normal(size=(2, ids))
    (x, other, idle), account = random.normal(size=(3, rows)), random.integers(ids, size=rows)
    signal = np.sin(2 * other) + levels[account] + slopes[account] * x
    columns = {"account": np.char.add("a", account.astype(str)), "x": x, "other": other, "idle": idle}
    return pd.DataFrame(columns | {"label": signal + random.normal(size=rows)}), signal


def policies(rows, seed):
    """With each one's true rate of claims. About half have none."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame({"age": random.integers(18, 80, rows), "power": random.uniform(40, 200, rows).round()})
    table["area"], table["years"] = (
        random.choice(["city", "town", "land"], rows),
        random.uniform(0.05, 2, rows).round(3),
    )
    rates = np.exp(2 * np.exp((18 - table["age"]) / 15) + table["power"] / 100 + 0.6 * (table["area"] == "city") - 2)
    claims = random.poisson(rates * table["years"])
    return table.assign(claims=claims, cost=random.gamma(2 * claims, 500).round(2)), rates.to_numpy()
