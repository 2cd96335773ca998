import numpy as np
import pytest
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.svm import SVC

import reference
from kernmill.core.threads import use_threads
from kernmill.data.synthetic import sphere
from kernmill.kernels import operator
from kernmill.kernels.names import kernel_class
from kernmill.kernels.radial import Rbf
from kernmill.svm.solver import Dual, Effort, solve, solve_worst


def cold_dual(y, bounds):
    return Dual.of(y.astype(float), bounds, np.zeros(len(y)), np.zeros(len(y)))


@pytest.mark.parametrize(
    ("rows", "features", "C", "name", "options"),
    [
        (300, 4, 10, "rbf", {"gamma": 1}),
        (3500, 4, 30, "rbf", {"gamma": 1}),
        (2500, 40, 5, "rbf", {"gamma": 1}),
        (2000, 4, 1, "poly", {"gamma": 1, "degree": 2, "coef0": 1}),
        (1500, 4, 1, "linear", {}),
    ],
)
def test_reaches_the_objective_of_svc_with_a_bound_for_each_row(rows, features, C, name, options):
    X, y = sphere(rows, features)
    weights, kernel = np.random.default_rng(0).uniform(0.5, 2, rows), kernel_class(name)(**options)
    dual = cold_dual(y, C * weights)
    solve(operator.gram(kernel, X, np.float32), dual, 1e-3, Effort(10**8))
    svc = SVC(C=C, kernel=name, **options).fit(X, y, sample_weight=weights)
    gram = pairwise_kernels(X, metric=name, **options)
    expected = reference.dual_objective(svc.dual_coef_[0], gram[np.ix_(svc.support_, svc.support_)])
    assert reference.dual_objective(dual.beta, gram) == pytest.approx(expected, rel=1e-5)
    assert abs(dual.beta.sum()) < 1e-8 and (dual.low <= dual.beta).all() and (dual.beta <= dual.high).all()
    np.testing.assert_allclose(dual.gradient, y - gram @ dual.beta, atol=2e-3)


def test_stops_when_its_effort_is_spent():
    X, y = sphere(3000, 4)
    kernel, dual = Rbf(1), cold_dual(y, 100)
    solve(operator.gram(kernel, X, np.float32), dual, 1e-3, Effort(50))
    assert 0 < np.count_nonzero(dual.beta) <= 100 and dual.violation() > 1


def test_a_working_set_has_the_last_free_rows_and_each_sides_worst_violators():
    random = np.random.default_rng(0)
    beta, gradient = random.choice([0, 0.5, 1], 3000), random.normal(size=3000)
    dual, previous = Dual(beta, gradient, np.zeros(3000), np.ones(3000)), np.arange(600)
    assert dual.violation() == gradient[beta < 1].max() - gradient[beta > 0].min()
    working, _ = solve_worst(operator.gram(Rbf(1), random.normal(size=(3000, 2))), dual, previous, 1, Effort(1), 200)
    kept, rising, falling = np.split(working, [100, 150])
    assert len(set(working)) == 200 and np.array_equal(kept, previous[beta[previous] == 0.5][-100:])
    others = np.delete(np.arange(3000), working)
    assert (beta[rising] < 1).all() and gradient[rising].min() > gradient[others[beta[others] < 1]].max() - 0.05
    assert (beta[falling] > 0).all() and gradient[falling].max() < gradient[others[beta[others] > 0]].min() + 0.05
    gradient[7] = np.nan
    assert np.isnan(dual.violation())


@pytest.mark.parametrize(("columns", "gamma"), [(3, 0.1), (3, 100), (200, 0.003)])  # computed, in boxes, and cached
def test_any_number_of_threads_gives_the_same_kernel_rows(columns, gamma):
    random = np.random.default_rng(0)
    X, changed, steps = random.normal(size=(20_000, columns)), np.arange(0, 20_000, 15), random.normal(size=1334)
    results = []
    for threads in (1, 2, 16):
        with use_threads(threads):
            gram = operator.gram(Rbf(gamma), X)
            results.append(np.append(gram.columns(1 << 24).times(changed, steps), gram.take(changed).matrix()))
    expected = pairwise_kernels(X[::40], X[changed], metric="rbf", gamma=gamma) @ steps
    np.testing.assert_allclose(results[0][:20_000:40], expected, atol=1e-8)
    assert np.array_equal(results[0], results[1]) and np.array_equal(results[0], results[2])


def test_a_small_row_cache_evicts_without_changing_results():
    random = np.random.default_rng(1)
    X, kernel = random.normal(size=(700, 200)), Rbf(0.003)  # narrower rows are not cached
    gram = pairwise_kernels(X, metric="rbf", gamma=0.003)
    rows = operator.gram(kernel, X, np.float32).columns(cache_bytes=700 * 4 * 25)
    for _ in range(30):
        changed = random.choice(80, random.integers(1, 40), replace=False)
        steps = random.normal(size=len(changed))
        np.testing.assert_allclose(rows.times(changed, steps), gram[:, changed] @ steps, atol=1e-5)
    assert (rows._holder >= 0).sum() == 25
