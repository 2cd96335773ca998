"""Writes the made-up files of the README and the tutorials into the folder examples/."""

from pathlib import Path

import numpy as np
import pandas as pd

FOLDER = Path("examples")
TOPICS = {
    "billing": ["my invoice is wrong", "I was charged twice", "the bill went up", "a fee that I never agreed to"],
    "login": ["I cannot sign in", "my password is rejected", "the account is locked", "no code arrives by text"],
    "network": ["the line keeps dropping", "pages load very slowly", "the router blinks red", "no signal upstairs"],
    "refund": ["I want my money back", "please return the payment", "credit my card", "I was charged twice"],
}
FILLER = ["since Monday", "as I said before", "please help", "thank you", "this is urgent", "after the update"]


def customers(rows, seed, shifts=0):
    """New customers and those with a high bill leave, and the more so on a monthly contract."""
    random = np.random.default_rng(seed)
    months, bill = random.integers(1, 72, rows), random.gamma(9, 8, rows).round(2)
    contract = random.choice(["monthly", "one year", "two years"], rows, p=[0.5, 0.3, 0.2])
    calls = random.poisson(1.2, rows)
    risk = 3 * np.exp(-months / 10) + (contract == "monthly") * (1 + (bill - 70) / 15) + 1.5 * (calls > 2) - 2.8
    return pd.DataFrame(
        {
            "customer": [f"C{seed}-{number:05d}" for number in range(rows)],
            "contract": contract,
            "region": random.choice(["north", "south", "east", "west"], rows),
            "months": months,
            "monthly_bill": np.where(random.random(rows) < 0.03, np.nan, bill),
            "support_calls": calls,
            "churned": np.where(risk + shifts + random.logistic(size=rows) > 0, "yes", "no"),
        }
    )


def renewals(first_day, days, seed):
    """Fifteen customers a day, on the day that their contract renews. Some weeks are worse than others, by chance."""
    day = np.arange(first_day, first_day + days).repeat(15)
    by_week = np.random.default_rng(0).normal(0, 0.7, 60)
    table = customers(len(day), seed, by_week[day // 7])
    table.insert(1, "day", pd.Timestamp("2026-01-01") + pd.to_timedelta(day, unit="D"))
    return table


def flats(rows, seed):
    """The price is a product of factors, and it is least certain for a flat that needs work."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame({"flat": [f"F{seed}-{number:04d}" for number in range(rows)]})
    table["district"] = random.choice(["centre", "harbour", "suburbs"], rows, p=[0.2, 0.3, 0.5])
    table["area"], table["floor"] = random.lognormal(4.2, 0.4, rows).round(), random.integers(0, 9, rows)
    table["condition"] = random.choice(["new", "used", "needs work"], rows)
    rate = table["district"].map({"centre": 6000, "harbour": 4500, "suburbs": 3000}) * (1 + 0.02 * table["floor"])
    state = table["condition"].map({"new": 1.15, "used": 1.0, "needs work": 0.8})
    noise = table["condition"].map({"new": 0.04, "used": 0.08, "needs work": 0.2}) * random.normal(size=rows)
    return table.assign(price=(table["area"] * rate * state * np.exp(noise)).round(-2).astype(int))


def policies(rows, seed):
    """Young drivers, strong cars and cities have more claims. Most policies have none."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame({"policy": [f"P{seed}-{number:05d}" for number in range(rows)]})
    table["age"], table["power"] = random.integers(18, 80, rows), random.integers(40, 200, rows)
    table["area"] = random.choice(["city", "town", "country"], rows)
    table["years"] = random.uniform(0.05, 1.5, rows).clip(max=1).round(2)
    rates = 0.06 * np.exp(
        1.5 * np.exp((18 - table["age"]) / 12) + table["power"] / 150 + 0.6 * (table["area"] == "city")
    )
    return table.assign(cost=random.gamma(2 * random.poisson(rates * table["years"]), 600).round())


def tickets(rows, seed, topics):
    """Each tag brings a phrase, but one in ten goes unsaid."""
    random, records = np.random.default_rng(seed), []
    for number in range(rows):
        tags = sorted(random.choice(topics, random.choice([1, 2], p=[0.7, 0.3]), replace=False))
        phrases = [random.choice(TOPICS[tag]) for tag in tags if random.random() < 0.9]
        phrases += list(random.choice(FILLER, 2, replace=False))
        records.append((f"T{seed}-{number:04d}", ", ".join(random.permutation(phrases)) + ".", "|".join(tags)))
    return pd.DataFrame(records, columns=["ticket", "text", "tags"])


FILES = {
    "customers.csv": customers(1500, 1),
    "customers-later.csv": customers(1000, 2),
    "customers-new.csv": customers(200, 3).drop(columns="churned"),
    "renewals.csv": renewals(0, 181, 4),
    "renewals-later.csv": renewals(181, 62, 5),
    "renewals-new.csv": renewals(243, 7, 6).drop(columns="churned"),
    "flats.csv": flats(2000, 7),
    "flats-later.csv": flats(1000, 8),
    "flats-new.csv": flats(5, 9).drop(columns="price"),
    "policies.csv": policies(10_000, 10),
    "policies-later.csv": policies(5000, 11),
    "tickets.csv": tickets(800, 1, list(TOPICS)),
    "tickets-later.csv": tickets(300, 2, list(TOPICS)),
    "tickets-new.csv": tickets(3, 3, list(TOPICS)).drop(columns="tags"),
}
FOLDER.mkdir(exist_ok=True)
for name, table in FILES.items():
    table.to_csv(FOLDER / name, index=False)
print(f"Wrote {len(FILES)} files to {FOLDER}/")
