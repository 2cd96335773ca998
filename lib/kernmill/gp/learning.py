"""Learning the kernel and the coordinates by Adam, on batches of a sample."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from kernmill.core import progress
from kernmill.core.arrays import Array
from kernmill.core.hashing import generator
from kernmill.core.threads import stop_if_abandoned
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
_STEPS_PER_SEARCH = 16  # for neighbourhoods
_FEWEST_STEPS = 10  # whatever the deadline

Parameters = dict[str, Array]


@dataclass(frozen=True)
class Learned:
    coordinates: Coordinates
    kernel: LearnedKernel
    noise: float
    squared_error: float  # of chances that were predicted without their own rows
    prior_scale: float  # from 1 up: the less information the labels had, the more of what was learned is chance


class Objective:
    """The log-likelihood of a batch, as a function of parameters that are all 0 at the start but for the mixing.

    `weights` are the logarithms of factors on w, v and a. `sizes` are those on s and the noise. `link` has the
    logarithm of the sharpness, and then the biases.
    """

    def __init__(self, sample: Rows, is_category: Array, target: Target, random: np.random.Generator) -> None:
        self.target, self.truth, self.weights = target, sample.truth.astype(np.float32), sample.weights
        self.mean = np.average(sample.truth, axis=0, weights=sample.weights)
        first = first_coordinates(sample.X, self.truth, is_category, random)
        nats = sample.weights.sum() * target.information(self.mean)
        self.prior_scale = 1 + SCARCE_NATS / max(nats, 1)
        self.shaping = shaping = Shaping(first, sample.X, self.truth, nats, random)
        self.start: Parameters = {"stretches": shaping.first_stretches, "mixing": shaping.first_mixing}

        # Equal weights, under which two random rows have Σ w·δ = 0.4, Σ v·δ² = 0.6 and Σ a·δ = 0.1.
        left, right = (self.coordinates(self.start, random.integers(len(sample), size=2000)) for _ in range(2))
        distances = np.abs(left - right).clip(max=1).astype(np.float64)
        shares = np.ones(distances.shape[1])
        shares[shaping.direction_places] = DIRECTION_SHARE * (len(shares) / max(shaping.directions, 1) - 1)
        moments = np.array([distances.mean(axis=0), (distances**2).mean(axis=0), distances.mean(axis=0)]) @ shares
        self._first_weights = np.outer(np.array([0.4, 0.6, 0.1]) / moments.clip(min=0.01), shares)
        self.start |= {
            "weights": np.zeros((3, len(shares))),
            "sizes": np.zeros(2),
            "link": np.zeros(1 + target.outputs),
        }

    def coordinates(self, parameters: Parameters, rows: Array) -> Array:
        return self.shaping.coordinates(parameters["stretches"], parameters["mixing"], rows)

    def kernel_and_noise(self, parameters: Parameters) -> tuple[LearnedKernel, float]:
        linear_weights, squared_weights, additive_weights = self._first_weights * np.exp(parameters["weights"])
        scale, noise = np.array([0.5, 0.3]) * np.exp(parameters["sizes"])
        return LearnedKernel(
            linear_weights, squared_weights, additive_weights, float(scale), self.shaping.number_count
        ), float(noise)

    def of_batch(self, parameters: Parameters, rows: Array) -> tuple[Likelihood, Parameters]:
        """The likelihood, and its gradient."""
        batch = Batch(self.coordinates(parameters, rows), self.truth[rows], self.weights[rows])
        kernel, noise = self.kernel_and_noise(parameters)
        sharpness, biases = 1.5 * float(np.exp(parameters["link"][0])), parameters["link"][1:]
        found = likelihood(batch, self.target, self.mean, kernel, noise, sharpness, biases)
        by_kernel = found.by_kernel
        stretches, mixing = self.shaping.gradients(
            parameters["stretches"], rows, batch.coordinates, found.by_coordinates
        )
        weights = [
            by_kernel.linear_weights * kernel.linear_weights,
            by_kernel.squared_weights * kernel.squared_weights,
            by_kernel.additive_weights * kernel.additive_weights,
        ]
        return found, {
            "stretches": stretches,
            "mixing": mixing,
            "weights": np.array(weights),
            "sizes": np.array([by_kernel.scale * kernel.scale, found.by_noise * noise]),
            "link": np.append(found.by_sharpness * sharpness, found.by_biases),
        }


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
        self._mean = 0.8 * self._mean + 0.2 * gradient
        self._square = 0.95 * self._square + 0.05 * square
        return self._mean / (1 - 0.8**self._steps) / (np.sqrt(self._square / (1 - 0.95**self._steps)) + 1e-4)


class _Batches:
    """Random rows, and in turn a few neighbourhoods, in which the rows lie as densely as in the whole sample."""

    def __init__(self, objective: Objective, size: int, random: np.random.Generator) -> None:
        self._size = size
        self._objective, self._random, self._rows = objective, random, np.arange(len(objective.truth))
        self._waiting: list[Array] = []
        surprises = ((objective.truth - objective.mean) ** 2).sum(axis=1) + 1e-9  # a rare class gets its share
        self._chances = surprises / surprises.sum()

    def at_random(self) -> Array:
        return self._random.choice(self._rows, min(len(self._rows), self._size), replace=False)

    def of_neighbours(self, parameters: Parameters) -> Array:
        if len(self._rows) <= self._size:
            return self._rows
        if not self._waiting:
            coordinates = self._objective.coordinates(parameters, self._rows)
            seeds = self._random.choice(self._rows, NEIGHBOURHOODS * _STEPS_PER_SEARCH // 2, p=self._chances)
            kernel = self._objective.kernel_and_noise(parameters)[0].joint_part()
            size = self._size // NEIGHBOURHOODS
            nearest = np.argpartition(-operator.values(kernel, coordinates, coordinates[seeds]).T, size, axis=1)[
                :, :size
            ]
            self._waiting = list(nearest.reshape(-1, NEIGHBOURHOODS * size))
        return np.unique(self._waiting.pop())


def _shares_done(steps: int, budget: Budget) -> Iterator[float]:
    """Before each step. Under a deadline, the schedule runs ahead so as to end in time."""
    seconds, done, step = max(budget.seconds_left, 1e-9), 0.0, 0
    while done < 1:
        yield done
        step += 1
        by_clock = 1 - budget.seconds_left / seconds if budget.has_deadline else 0
        done = max(step / steps, min(by_clock, done + 1 / _FEWEST_STEPS))


def learn(
    sample: Rows, is_category: Array, target: Target, seed: int, steps: int, batch_rows: int, budget: Budget
) -> Learned:
    """The sample's rows are distinct and in random order, and their mean weight is about 1."""
    random = generator(seed, "learning")
    objective = Objective(sample, is_category, target, random)
    parameters, batches = dict(objective.start), _Batches(objective, batch_rows, random)
    optimisers = {name: _Adam(shares_size_in_rows=name == "stretches") for name in parameters}
    last_parameters, last_errors = [], []

    with progress.step("Learning the kernel") as advance:
        for step, done in enumerate(_shares_done(steps, budget)):
            stop_if_abandoned()
            rows = batches.of_neighbours(parameters) if done >= 1 / 6 and step % 2 else batches.at_random()
            found, gradients = objective.of_batch(parameters, rows)
            rate = min(1, 2.1 - 2 * done)
            for name, values in parameters.items():
                gradient = gradients[name] + objective.prior_scale * len(rows) / len(sample) * _prior_gradient(
                    name, values
                )
                parameters[name] = values + rate * RATES[name] * optimisers[name].step(gradient)
            if done >= 1 - AVERAGED_SHARE:
                last_parameters.append(dict(parameters))
                last_errors.append(found.squared_error)
            advance(step + 1, steps)

    mean = {name: np.mean([own[name] for own in last_parameters], axis=0) for name in parameters}
    kernel, noise = objective.kernel_and_noise(mean)
    coordinates = objective.shaping.finished(mean["stretches"], mean["mixing"])
    return Learned(
        coordinates, kernel, noise + LEAST_NOISE * kernel.diagonal, float(np.mean(last_errors)), objective.prior_scale
    )
