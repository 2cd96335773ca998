"""Learning the kernel and the coordinates by Adam. Each step takes several batches of a sample, side by side."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from kernmill.core import progress
from kernmill.core.arrays import Array, largest
from kernmill.core.hashing import generator
from kernmill.core.threads import parallel_each, parallel_map, spans, stop_if_abandoned
from kernmill.gp.coordinates import Coordinates
from kernmill.gp.likelihood import LEAST_NOISE, Batch, Likelihood, likelihood
from kernmill.gp.shaping import Shaping, first_coordinates
from kernmill.kernels import operator
from kernmill.kernels.learned import LearnedKernel
from kernmill.learner.task import Budget
from kernmill.stages.stage import Rows
from kernmill.targets.base import Target

NEIGHBOURHOODS = 4  # in a batch
AVERAGED_SHARE = 0.3  # of the steps, at the end
RATES = {"weights": 0.2, "sizes": 0.2, "stretches": 0.2, "mixing": 0.02, "link": 0.1}
# The inverse variance of each prior. A coordinate's weight is drawn toward the mean of its kind, and the rest toward 0.
PRIORS = {"weights": 0.17, "sizes": 0.2, "stretches": 4.0, "mixing": 1.0, "link": 1.0}
SCARCE_NATS = 900  # with this little information in the labels, learning fits chance, so the priors count twice
DIRECTION_SHARE = 0.3  # of the first weights, beside the other coordinates'
_MOMENTUM, _MEMORY = 0.5, 0.85  # Adam's β₁ and β₂; they are low, since the steps are few
_STEPS, _MOST_BATCHES = 30, 16  # more batches than so many steps have in all make more steps
_SEEDS, _TASK_ROWS = 64, 2048  # of one search for neighbourhoods
_FEWEST_STEPS = 10  # whatever the deadline

Parameters = dict[str, Array]
Draw = Callable[[], Array]  # the rows of a batch, which its own task finds


@dataclass(frozen=True)
class Learned:
    coordinates: Coordinates
    kernel: LearnedKernel
    noise: float
    squared_error: float  # of chances that were predicted without their own rows
    prior_scale: float  # from 1 up: the less information the labels had, the more of what was learned is chance


class Objective:
    """The log-likelihood of a batch under a kernel, as a function of parameters that are all 0 at the start.

    `weights` are the logarithms of factors on w, v and a. `sizes` are those on s and the noise. `link` has the
    logarithm of the sharpness, and then the biases. The kernel predicts the truth less each row's `means`.
    """

    def __init__(self, sample: Rows, means: Array, target: Target, first: LearnedKernel, first_noise: float) -> None:
        self.target, self.truth, self.weights = target, sample.truth.astype(np.float32), sample.weights
        self.means, self._X = np.broadcast_to(means, self.truth.shape), sample.X
        self._first, self._first_noise = first, first_noise
        self.start: Parameters = {
            "weights": np.zeros((3, len(first.linear_weights))),
            "sizes": np.zeros(2),
            "link": np.zeros(1 + target.outputs),
        }

    def coordinates(self, parameters: Parameters, rows: Array) -> Array:
        return self._X[rows]

    def _shaping_gradients(self, parameters: Parameters, rows: Array, coordinates: Array, slopes: Array) -> Parameters:
        return {}

    def kernel_and_noise(self, parameters: Parameters) -> tuple[LearnedKernel, float]:
        scale, noise = np.array([self._first.scale, self._first_noise]) * np.exp(parameters["sizes"])
        w, v, a = self._first.weights * np.exp(parameters["weights"])
        return LearnedKernel(w, v, a, float(scale), self._first.numbers), float(noise)

    def of_batches(self, parameters: Parameters, batches: Sequence[Draw]) -> tuple[list[Likelihood], Parameters]:
        """Each one's likelihood, and their mean gradient."""
        kernel, noise = self.kernel_and_noise(parameters)
        link = np.append(1.5 * np.exp(parameters["link"][0]), parameters["link"][1:])

        def of_batch(draw: Draw) -> tuple[Likelihood, Parameters]:
            rows = draw()
            coordinates = self.coordinates(parameters, rows)
            batch = Batch(coordinates, self.truth[rows], self.weights[rows])
            found = likelihood(batch, self.target, self.means[rows], kernel, noise, link)
            return found, self._shaping_gradients(parameters, rows, coordinates, found.by_coordinates)

        found, of_shaping = zip(*parallel_map(of_batch, batches), strict=True)
        sums = {name: np.sum([own[name] for own in of_shaping], axis=0) for name in of_shaping[0]} | {
            "weights": sum(part.by_weights for part in found) * kernel.weights,
            "sizes": np.sum([(part.by_scale, part.by_noise) for part in found], axis=0) * (kernel.scale, noise),
            "link": sum(part.by_link for part in found) * np.append(link[0], np.ones(len(link) - 1)),
        }
        return list(found), {name: total / len(batches) for name, total in sums.items()}


class ShapingObjective(Objective):
    """It also has the `stretches` and the `mixing` of the coordinates."""

    def __init__(
        self,
        sample: Rows,
        is_category: Array,
        target: Target,
        random: np.random.Generator,
        unmixed: Sequence[int] = (),
        additive: Sequence[int] = (),
    ) -> None:
        """The `unmixed` features enter no direction. Nor do the `additive` ones, which have no joint weights either."""
        truth, mean = sample.truth.astype(np.float32), np.average(sample.truth, axis=0, weights=sample.weights)
        nats = sample.weights.sum() * target.information(sample.truth, sample.weights)
        self.prior_scale = 1 + SCARCE_NATS / max(nats, 1)
        first = first_coordinates(sample.X, truth, is_category, random)
        self.shaping = shaping = Shaping(first, sample.X, truth, nats, random, [*unmixed, *additive])
        self._last_rises = shaping.first_stretches, shaping.rises(shaping.first_stretches)
        start = {"stretches": shaping.first_stretches, "mixing": shaping.first_mixing}

        # Equal weights, under which two random rows have Σ w·δ = 0.4, Σ v·δ² = 0.6 and Σ a·δ = 0.1.
        left, right = (self.coordinates(start, random.integers(len(sample), size=2000)) for _ in range(2))
        distances = np.abs(left - right).clip(max=1).astype(np.float64)
        shares = np.ones(distances.shape[1])
        shares[shaping.direction_places] = DIRECTION_SHARE * (len(shares) / max(shaping.directions, 1) - 1)
        moments = np.array([distances.mean(axis=0), (distances**2).mean(axis=0), distances.mean(axis=0)]) @ shares
        w, v, a = np.outer(np.array([0.4, 0.6, 0.1]) / moments.clip(min=0.01), shares)
        places = np.flatnonzero(np.isin(first.features, additive))
        w[places] = v[places] = 0  # steps are factors, so they stay 0
        super().__init__(sample, mean, target, LearnedKernel(w, v, a, 0.5, shaping.number_count), 0.3)
        self.start = start | self.start

    def _rises(self, stretches: Array) -> Array:
        """All the batches of a step have the same."""
        last = self._last_rises
        if last[0] is not stretches:
            last = self._last_rises = stretches, self.shaping.rises(stretches)
        return last[1]

    def coordinates(self, parameters: Parameters, rows: Array) -> Array:
        return self.shaping.coordinates(self._rises(parameters["stretches"]), parameters["mixing"], rows)

    def _shaping_gradients(self, parameters: Parameters, rows: Array, coordinates: Array, slopes: Array) -> Parameters:
        gradients = self.shaping.gradients(self._rises(parameters["stretches"]), rows, coordinates, slopes)
        return dict(zip(("stretches", "mixing"), gradients, strict=True))


def _prior_gradient(name: str, values: Array) -> Array:
    if name == "weights":
        values = values - values.mean(axis=1, keepdims=True)
    return -PRIORS[name] * values * (len(values) if name == "mixing" else 1)  # a direction has a length of about 1


class _Adam:
    """For one array of parameters."""

    def __init__(self, shares_size_in_rows: bool) -> None:
        self._shares_size_in_rows, self._steps = shares_size_in_rows, 0
        self._mean: Array | float = 0.0
        self._square: Array | float = 0.0

    def step(self, gradient: Array) -> Array:
        square = gradient**2
        if self._shares_size_in_rows and square.size:  # so that an entry with hardly any evidence moves little
            square = (square + square.mean(axis=1, keepdims=True)) / 2
        self._steps += 1
        self._mean = _MOMENTUM * self._mean + (1 - _MOMENTUM) * gradient
        self._square = _MEMORY * self._square + (1 - _MEMORY) * square
        return self._mean / (1 - _MOMENTUM**self._steps) / (np.sqrt(self._square / (1 - _MEMORY**self._steps)) + 1e-4)


class Batches:
    """Random rows, and in turn a few neighbourhoods, in which the rows lie as densely as in the whole sample."""

    def __init__(
        self, objective: Objective, size: int, random: np.random.Generator, parts: int = NEIGHBOURHOODS
    ) -> None:
        self._size, self._parts = size, parts
        self._objective, self._random, self._rows = objective, random, np.arange(len(objective.truth))
        self._waiting: list[Array] = []
        surprises = ((objective.truth - objective.means) ** 2).sum(axis=1) + 1e-9  # a rare class gets its share
        self._chances = surprises.cumsum(dtype=np.float64)

    def at_random(self) -> Draw:
        rows = self._random.choice(len(self._rows), min(len(self._rows), self._size), replace=False)
        return lambda: rows

    def of_neighbours(self, parameters: Parameters) -> Draw:
        if len(self._rows) <= self._size:
            return lambda: self._rows
        if not self._waiting:
            self._waiting = np.split(self._similarities(parameters), _SEEDS // self._parts)
        similarities, size = self._waiting.pop(), self._size // self._parts
        return lambda: np.unique([largest(own, size) for own in similarities])

    def _similarities(self, parameters: Parameters) -> Array:
        """Of some new seeds to all the rows."""
        coordinates = partial(self._objective.coordinates, parameters)
        seeds = coordinates(np.searchsorted(self._chances, self._random.random(_SEEDS) * self._chances[-1]))
        kernel = self._objective.kernel_and_noise(parameters)[0].joint_part()
        result = np.empty((_SEEDS, len(self._rows)), np.float32)

        def fill(span: slice) -> None:
            result[:, span] = operator.values(kernel, seeds, coordinates(self._rows[span]))

        parallel_each(fill, spans(len(self._rows), _TASK_ROWS))
        return result


def _shares_done(steps: int, budget: Budget) -> Iterator[float]:
    """Before each step. Under a deadline, the schedule runs ahead so as to end in time."""
    seconds, done, step = max(budget.seconds_left, 1e-9), 0.0, 0
    while done < 1:
        yield done
        step += 1
        by_clock = 1 - budget.seconds_left / seconds if budget.has_deadline else 0
        done = max(step / steps, min(by_clock, done + 1 / _FEWEST_STEPS))


def ascend(
    objective: Objective,
    draws: Callable[[Parameters, int, float], list[Draw]],
    batch_count: int,
    prior_share: float,
    budget: Budget,
    advance: progress.Advance,
    most_steps: int = _STEPS,
) -> tuple[Parameters, float]:
    """The mean of the last steps' parameters, and their squared error.

    `draws` takes the parameters, the count of a step's batches, and the share of the steps that are done.
    """
    parameters, last_parameters, last_errors = dict(objective.start), [], []
    optimisers = {name: _Adam(shares_size_in_rows=name == "stretches") for name in parameters}
    width = 2 * int(np.clip(round(batch_count / most_steps / 2), 1, _MOST_BATCHES // 2))
    steps, speed = round(batch_count / width), width ** (1 / 3)  # a mean of more gradients bears longer steps
    for step, done in enumerate(_shares_done(steps, budget)):
        stop_if_abandoned()
        found, gradients = objective.of_batches(parameters, draws(parameters, width, done))
        rate = speed * min(1, 2.1 - 2 * done)
        for name, values in parameters.items():
            gradient = gradients[name] + prior_share * _prior_gradient(name, values)
            parameters[name] = values + rate * RATES[name] * optimisers[name].step(gradient)
        if done >= 1 - AVERAGED_SHARE:
            last_parameters.append(dict(parameters))
            last_errors += [part.squared_error for part in found]
        advance(step + 1, steps)
    mean = {name: np.mean([own[name] for own in last_parameters], axis=0) for name in parameters}
    return mean, float(np.mean(last_errors))


def learn(
    sample: Rows,
    is_category: Array,
    target: Target,
    seed: int,
    batch_count: int,
    batch_rows: int,
    budget: Budget,
    unmixed: Sequence[int],
    additive: Sequence[int],
) -> Learned:
    """The sample's rows are distinct and in random order, and their mean weight is about 1."""
    random = generator(seed, "learning")
    objective = ShapingObjective(sample, is_category, target, random, unmixed, additive)
    batches, prior_share = Batches(objective, batch_rows, random), min(batch_rows / len(sample), 1)

    def draws(parameters: Parameters, count: int, done: float) -> list[Draw]:
        neighbourly = [batches.of_neighbours(parameters) for _ in range(count // 2 if done >= 1 / 6 else 0)]
        return neighbourly + [batches.at_random() for _ in range(count - len(neighbourly))]

    with progress.step("Learning the kernel") as advance:
        mean, error = ascend(objective, draws, batch_count, objective.prior_scale * prior_share, budget, advance)
    kernel, noise = objective.kernel_and_noise(mean)
    coordinates = objective.shaping.finished(mean["stretches"], mean["mixing"])
    return Learned(coordinates, kernel, noise + LEAST_NOISE * kernel.diagonal, error, objective.prior_scale)


def thinned(sample: Rows) -> Rows:
    """Groups are subsampled to their effective size, which for m rows is m / (1 + (m − 1)·ρ) (Moulton 1986).

    ρ is the product of the correlations within groups, of the features and of the labels.
    """
    if sample.block.groups is None:
        return sample
    _, group, sizes = np.unique(sample.block.groups, return_inverse=True, return_counts=True)
    alike = _correlation_within(np.nan_to_num(sample.X), group) * _correlation_within(sample.truth, group)
    worth = np.round(sizes / (1 + (sizes - 1) * alike))
    order = np.argsort(group, kind="stable")
    is_kept = np.arange(len(order)) - np.searchsorted(group[order], group[order]) < worth[group[order]]
    return sample.take(np.sort(order[is_kept]))


def _correlation_within(values: Array, group: Array) -> float:
    """1 − the variance within groups over the whole variance, as a mean over the columns that vary."""
    sizes, correlations = np.bincount(group), []
    for column in values.T.astype(np.float64):
        if np.ptp(column) and len(column) > len(sizes):
            deviations = column - (np.bincount(group, column) / sizes)[group]
            correlations.append(1 - (deviations**2).sum() / (len(column) - len(sizes)) / column.var(ddof=1))
    return max(float(np.mean(correlations)), 0.0) if correlations else 0.0
