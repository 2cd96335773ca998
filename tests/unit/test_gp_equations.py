"""The parts of `gp`, against the equations written out in float64."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit, log_softmax

from kernmill.core.partitions import LocalPartitions
from kernmill.data.labels import Vocabulary
from kernmill.gp.learning import ShapingObjective
from kernmill.gp.likelihood import LEAST_NOISE, SOFTNESS
from kernmill.kernels import operator
from kernmill.kernels.cpu import learned_loops as loops
from kernmill.kernels.learned import LearnedKernel
from kernmill.learner.terms import Constant
from kernmill.stages.additive import Hats
from kernmill.stages.exact import Pulls, _solve_roughly, fit_exactly
from kernmill.stages.losses import Logistic, Squares
from kernmill.stages.nystroem import nystroem_stage
from kernmill.stages.stage import Fit, Rows, TrainingRows
from kernmill.targets.classes import Classes
from kernmill.targets.label_sets import LabelSets
from support import blocks_of

KNOTS = np.linspace(0, 1, 9)
KERNEL = LearnedKernel(np.array([1, 0.2, 2, 0.3, 0.1]), np.array([3, 1, 0.5, 0.2, 0.6]), np.linspace(1, 3, 5), 4.0, 3)


def formula(kernel, X, Z):
    distances = np.minimum(np.abs(X[:, None].astype(float) - Z[None]), 1)
    joint = np.exp(-distances @ kernel.linear_weights - distances**2 @ kernel.squared_weights)
    return kernel.scale * joint + (1 - distances) @ kernel.additive_weights


def coordinates(count, seed=0):
    """Three numbers that lie on the knots, and two categories."""
    random = np.random.default_rng(seed)
    return np.hstack([random.choice(KNOTS, (count, 3)), random.integers(6, size=(count, 2))]).astype(np.float32)


def rows_of(X, y, target, weights=None):
    (block,) = blocks_of(X, y, weights=weights).collect()
    return Rows.of(block, target, X.shape[1])


def problem(classes, count=150):
    X, random = np.unique(coordinates(count), axis=0), np.random.default_rng(1)
    y = (classes * (X[:, 0] + X[:, 1] * X[:, 2] + random.random(len(X))) / 2).astype(int) % classes
    return rows_of(X, y, Classes.of(Vocabulary(tuple(range(classes)))), random.uniform(0.5, 2, len(X)))


def dense_solve(gram, rows, constant):
    """The coefficients. One output has the logistic loss, and more have squares."""
    if rows.truth.shape[1] > 1:
        return np.linalg.solve(gram + np.diag(1 / rows.weights), rows.truth - constant)
    root, y = np.linalg.cholesky(gram), rows.truth[:, 0]

    def objective(beta):
        sums = constant + root @ beta
        loss = rows.weights @ (np.logaddexp(0, sums) - y * sums) + beta @ beta / 2
        return loss, root.T @ (rows.weights * (expit(sums) - y)) + beta

    return np.linalg.solve(root.T, minimize(objective, np.zeros(len(y)), jac=True, tol=1e-10).x)[:, None]


@pytest.mark.parametrize("has_vectors", [True, False])
@pytest.mark.parametrize("kernel", [KERNEL, KERNEL.joint_part()], ids=["whole", "joint"])
@pytest.mark.parametrize(("rows", "queries"), [(1, 1), (7, 33), (130, 300)])
def test_the_loop_gives_the_kernel(monkeypatch, has_vectors, kernel, rows, queries):
    assert loops.is_available()
    monkeypatch.setattr(loops, "is_available", lambda: has_vectors)
    X, Z = coordinates(rows), coordinates(queries, 1)
    np.testing.assert_allclose(operator.values(kernel, X, Z), formula(kernel, X, Z), rtol=2e-5, atol=1e-5)


def left_out_likelihood(objective, parameters, rows):
    """Each row is predicted by a solve without it."""
    X, truth = objective.coordinates(parameters, rows), objective.truth[rows].astype(float)
    kernel, noise = objective.kernel_and_noise(parameters)
    gram = formula(kernel, X, X)
    noisy = gram + np.diag(noise / objective.weights[rows] + LEAST_NOISE * kernel.diagonal)
    predicted, mean = np.empty_like(truth), np.average(objective.truth, axis=0, weights=objective.weights)
    for row in range(len(rows)):
        rest = np.arange(len(rows)) != row
        solved = np.linalg.solve(noisy[rest][:, rest], truth[rest] - mean)
        predicted[row] = mean + gram[row, rest] @ solved
    yes, no = (side + np.hypot(side, SOFTNESS) for side in (predicted, 1 - predicted))
    sharpness, biases = 1.5 * np.exp(parameters["link"][0]), parameters["link"][1:]
    if type(objective.target) is Classes:
        terms = truth * log_softmax(sharpness * np.log(yes / (yes + no)) + biases, axis=1)
    else:
        logits = sharpness * np.log(yes / no) + biases
        terms = truth * logits - np.logaddexp(0, logits)
    return objective.weights[rows] @ terms.sum(axis=1)


@pytest.mark.parametrize("labels", ["two", "three", "sets"])
def test_the_gradient_matches_finite_differences(labels):
    random = np.random.default_rng(0)
    X = np.column_stack([random.normal(size=(2000, 3)), random.integers(4, size=2000)])
    X[::9, 1] = np.nan
    flags = np.column_stack([X[:, 0] + X[:, 2] > 0, X[:, 3] + random.normal(size=2000) > 2])
    y, target = {
        "two": (1 * (flags[:, 0] ^ flags[:, 1]), Classes.of(Vocabulary((0, 1)))),
        "three": (flags.sum(axis=1), Classes.of(Vocabulary((0, 1, 2)))),
        "sets": ([set(np.flatnonzero(own).tolist()) for own in flags], LabelSets.of(Vocabulary((0, 1)))),
    }[labels]
    objective = ShapingObjective(rows_of(X, y, target, random.uniform(0.5, 2, 2000)), np.arange(4) == 3, target, random)
    parameters = {name: start + 0.2 * random.normal(size=start.shape) for name, start in objective.start.items()}
    rows = np.arange(40)
    (found,), gradients = objective.of_batches(parameters, [lambda: rows])
    assert found.value == pytest.approx(left_out_likelihood(objective, parameters, rows), rel=1e-4)
    for name, values in parameters.items():
        assert values.size, name
        # The kernel has a corner where two coordinates meet, and a longer step would cross some.
        step = 2e-5 * np.sign(gradients[name]) * random.uniform(0.5, 1.5, values.shape)
        up, down = (left_out_likelihood(objective, parameters | {name: values + own}, rows) for own in (step, -step))
        assert np.vdot(gradients[name], step) == pytest.approx((up - down) / 2, rel=0.02), name


@pytest.mark.parametrize(("classes", "loss"), [(2, Logistic()), (3, Squares())])
def test_the_exact_fit_is_the_dense_solve(classes, loss):
    rows, Z = problem(classes), coordinates(50, 2)
    constant = np.full(rows.truth.shape[1], 0.3)
    fit = fit_exactly(KERNEL, rows.after([Constant(constant)]), loss, np.arange(5))
    gram = formula(KERNEL, rows.X, rows.X)
    expected = formula(KERNEL, Z, rows.X) @ dense_solve(gram, rows, constant)
    np.testing.assert_allclose(
        operator.KernelExpansion(KERNEL, rows.X, fit.coefficients)(Z), expected, atol=0.02 if classes == 2 else 1e-4
    )
    for row in range(5):
        rest = np.delete(np.arange(len(rows)), row)
        without = gram[row, rest] @ dense_solve(gram[np.ix_(rest, rest)], rows.take(rest), constant)
        np.testing.assert_allclose(fit.left_out[row], without, atol=0.15 if classes == 2 else 1e-3)


@pytest.mark.parametrize(("classes", "loss"), [(2, Logistic()), (3, Squares())])
def test_a_left_out_row_is_predicted_from_offsets_without_its_fold(classes, loss):
    rows, folds = problem(classes), np.array([0, 1, 0, -1])
    of_folds = np.random.default_rng(0).normal([[0.4], [-0.4]], 0.2, (len(rows), 2, rows.truth.shape[1]))
    offsets, gram = np.full(rows.truth.shape, 0.3), formula(KERNEL, rows.X, rows.X)
    fit = fit_exactly(KERNEL, replace(rows, earlier_sums=offsets), loss, np.arange(4), pulls=Pulls(of_folds, folds))
    for row, fold in enumerate(folds):
        rest = np.delete(np.arange(len(rows)), row)
        own = (offsets - of_folds[:, fold] * (fold >= 0))[rest].squeeze()
        without = gram[row, rest] @ dense_solve(gram[np.ix_(rest, rest)], rows.take(rest), own)
        np.testing.assert_allclose(fit.left_out[row], without, atol=0.15 if classes == 2 else 1e-3)


@pytest.mark.parametrize("start_share", [0, 0.9])
def test_a_rough_solve_removes_most_of_the_error_of_its_start(start_share):
    random, gram = np.random.default_rng(0), formula(KERNEL, coordinates(200), coordinates(200))
    roots, right = random.uniform(0.1, 0.5, 200).astype(np.float32), random.normal(size=(200, 1))
    matrix = np.eye(200) + roots[:, None] * gram * roots
    expected, active = np.linalg.solve(matrix, right), np.arange(200, dtype=np.uint32)
    coefficients, scratch = start_share * expected * roots[:, None], np.empty((2, 18, 200), np.float32)
    _solve_roughly(matrix.astype(np.float32), active, roots, coefficients, right, scratch)
    assert np.linalg.norm(right - expected) < 0.15 * (1 - start_share) * np.linalg.norm(expected)


def test_the_exact_fit_reaches_the_optimum_from_offsets_that_are_sure_and_often_wrong():
    X, kernel, loss = np.unique(coordinates(400), axis=0), KERNEL.joint_part().times(500), Logistic()
    rows = rows_of(X, (X[:, 0] > X[:, 1]).astype(int), Classes.of(Vocabulary((0, 1))))
    offsets, gram = np.where(X[:, :1] > 0.5, 8.0, -8.0), formula(kernel, X, X)

    def objective(alpha):
        return loss.values(offsets + gram @ alpha, rows.truth).sum() + np.vdot(alpha, gram @ alpha) / 2

    found = fit_exactly(kernel, replace(rows, earlier_sums=offsets), loss, np.arange(0)).coefficients
    assert objective(found) == pytest.approx(objective(dense_solve(gram, rows, offsets[:, 0])), rel=0.02)


@pytest.mark.parametrize(("classes", "loss"), [(2, Logistic()), (3, Squares())])
def test_left_out_sums_are_the_same_for_rows_whose_features_are_not_held(classes, loss):
    rows, hats = problem(classes), Hats.of([KNOTS] * 3, [6, 6])
    first = Fit({"constant": Constant(np.full(rows.truth.shape[1], 0.3))})
    training = TrainingRows(LocalPartitions([rows]), len(rows), len(rows), rows, rows.take(np.arange(0)), True, loss)
    fit = partial(nystroem_stage, KERNEL, rows, hats, training.after(first), first, tol=1e-9, steps=200)
    np.testing.assert_allclose(fit(held_rows=60).left_out, fit().left_out, atol=0.02)


@pytest.mark.parametrize("sureness", [1, 30])
def test_the_left_out_loss_is_that_of_the_dense_formula_whether_or_not_the_curvatures_move(sureness):
    X, kernel, loss = np.unique(coordinates(400), axis=0), KERNEL.times(sureness**2 / 20), Logistic()
    X = np.random.default_rng(0).permutation(X)
    labels = np.random.default_rng(1).logistic(size=len(X)) < 4 * sureness * (X[:, 0] - X[:, 1])
    rows, hats = rows_of(X, labels.astype(int), Classes.of(Vocabulary((0, 1)))), Hats.of([KNOTS] * 3, [6, 6])
    training = TrainingRows(LocalPartitions([rows]), len(rows), len(rows), rows, rows.take(np.arange(0)), True, loss)
    found = nystroem_stage(kernel, rows, hats, training, Fit(), held_rows=len(rows) // 2, tol=1e-7, steps=200).left_out
    gram = formula(kernel, X, X)
    sums = (gram @ dense_solve(gram, rows, 0.0))[:, 0]
    curvatures, residuals = rows.weights * expit(sums) * expit(-sums), rows.weights * (labels - expit(sums))
    variances = np.linalg.solve(np.eye(len(X)) + gram * curvatures, gram).diagonal()
    expected = sums - variances * residuals / (1 - curvatures * variances)
    losses = [rows.weights @ loss.values(own, rows.truth) for own in (found, expected[:, None])]
    assert losses[0] == pytest.approx(losses[1], rel=5e-3)


@pytest.mark.parametrize(("classes", "loss"), [(2, Logistic()), (3, Squares())])
@pytest.mark.parametrize("sample_rows", [None, 60])
def test_with_all_rows_as_centres_the_global_fit_is_the_dense_solve(classes, loss, sample_rows):
    rows, Z = problem(classes), coordinates(50, 2)
    constant, hats = np.full(rows.truth.shape[1], 0.3), Hats.of([KNOTS] * 3, [6, 6])
    data = LocalPartitions([rows.take(own) for own in np.array_split(np.arange(len(rows)), 3)])
    sample, spare = map(rows.take, np.split(np.arange(len(rows)), [sample_rows or len(rows)]))
    first = Fit({"constant": Constant(constant)})
    training = TrainingRows(data, len(rows), len(rows), sample, spare, True, loss).after(first)
    fit = first + nystroem_stage(KERNEL, rows, hats, training, first, tol=1e-9, steps=200)
    expected = constant + formula(KERNEL, Z, rows.X) @ dense_solve(formula(KERNEL, rows.X, rows.X), rows, constant)
    np.testing.assert_allclose(sum(term.values(Z) for term in fit.terms.values()), expected, atol=5e-3)
