import json
import pickle
import sys

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from scipy.special import logsumexp
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.svm import SVC

import kernmill
import reference
from kernmill.core.errors import InputError
from kernmill.core.threads import use_threads
from kernmill.kernels.base import Kernel
from kernmill.kernels.cpu import boxes, fused, sparse_products
from kernmill.kernels.cpu.layout import Layout
from kernmill.kernels.cpu.tiles import gram
from kernmill.kernels.dot_product import Polynomial
from kernmill.kernels.names import kernel_class
from kernmill.kernels.operator import KernelExpansion
from kernmill.kernels.radial import Rbf
from kernmill.sklearn import KernelSVC
from support import ROOT, read_jsonl, run_process, write_libsvm

KERNELS = [{"name": "rbf", "gamma": 0.2}, {"name": "poly", "gamma": 0.3, "degree": 3, "coef0": 1.0}, {"name": "linear"}]
STORAGE = [np.asarray, sparse.csr_array]


def kernel_of(name, **numbers):
    return kernel_class(name)(**numbers)


def mixed_columns(random, rows, width):
    """Some columns dense and some rare, so that both the head and the tail are used."""
    return random.normal(size=(rows, width)) * (random.random((rows, width)) < 1 / np.arange(1, width + 1))


@pytest.mark.parametrize("options", KERNELS)
@pytest.mark.parametrize("store", STORAGE)
@pytest.mark.parametrize("query_width", [60, 90, 100])
def test_equals_plain_loops_at_any_query_width(options, store, query_width):
    random = np.random.default_rng(0)
    X, Z, W = mixed_columns(random, 61, 90), mixed_columns(random, 9, query_width), random.normal(size=(61, 2))
    Z[0, -1], Z[1] = 1.5, 0
    sums = KernelExpansion(kernel_of(**options), store(X), W)(store(Z))
    np.testing.assert_allclose(sums, reference.kernel_sums(Z, X, W, **options), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("options", KERNELS)
@pytest.mark.parametrize(("outputs", "store_weights"), [(1, np.asarray), (5, np.asarray), (150, sparse.csr_array)])
def test_many_tiles_and_threads_equal_scikit_learn(options, outputs, store_weights):
    random = np.random.default_rng(1)
    X, Z = mixed_columns(random, 1303, 200), mixed_columns(random, 1100, 200)
    W = random.normal(size=(1303, outputs)) * (random.random((1303, outputs)) < 0.3)
    parameters = {name: value for name, value in options.items() if name != "name"}
    expected = pairwise_kernels(Z, X, metric=options["name"], **parameters) @ W
    expansion = pickle.loads(pickle.dumps(KernelExpansion(kernel_of(**options), sparse.csr_array(X), store_weights(W))))
    with use_threads(2):
        np.testing.assert_allclose(expansion(Z), expected, atol=2e-5 * np.abs(expected).max())


@pytest.mark.parametrize(("offset", "spread"), [(100, 1), (1e7, 1), (0, 300)])
@pytest.mark.parametrize("store", STORAGE)
def test_rows_far_from_the_origin_or_from_each_other(offset, spread, store):
    random = np.random.default_rng(2)
    X = offset + spread * random.normal(size=(200, 5))
    Z, W = X[:50] + random.normal(size=(50, 5)), random.normal(size=(200, 1))
    expected = np.exp(-0.5 * cdist(Z, X, "sqeuclidean")) @ W
    np.testing.assert_allclose(KernelExpansion(Rbf(0.5), store(X), W)(store(Z)), expected, atol=1e-4)


def test_sums_far_below_the_smallest_float_keep_their_size_and_merge():
    random = np.random.default_rng(3)
    X, Z = (rows / np.linalg.norm(rows, axis=1)[:, None] for rows in random.normal(size=(2, 700, 60)))
    W, kernel = np.eye(3)[random.integers(3, size=700)], Rbf(1000, unit_rows=True)
    first, second = (
        KernelExpansion(kernel, X[part], W[part], ranked=True).sums(Z) for part in np.split(np.arange(700), [600])
    )
    sums = first.merge(second)
    expected = logsumexp(-1000 * cdist(Z, X, "sqeuclidean")[:, :, None], b=W, axis=1)
    assert expected.max() < -745
    np.testing.assert_allclose(np.log(sums.values) + sums.shift[:, None] * np.log(2), expected, atol=5e-3)


@pytest.mark.parametrize("options", KERNELS)
def test_leaving_a_centre_out(options):
    X = np.random.default_rng(4).normal(size=(20, 3))
    W = np.ones((20, 1))
    sums = KernelExpansion(kernel_of(**options), X, W, ranked=True).sums(X, np.arange(20)).plain()
    expected = [reference.kernel_sums(X[[i]], np.delete(X, i, 0), W[1:], **options)[0] for i in range(20)]
    np.testing.assert_allclose(sums, expected, rtol=1e-4, atol=1e-4)


def test_indices_near_the_limit():
    X = sparse.csr_array(([1.0, 2.0], [5, 2**31 - 2], [0, 1, 2]), shape=(2, 2**31 - 1))
    sums = KernelExpansion(Rbf(0.1), X, np.eye(2))(X)
    np.testing.assert_allclose(sums, [[1, np.exp(-0.5)], [np.exp(-0.5), 1]], rtol=1e-5)


def test_an_overflow_is_refused():
    with pytest.raises(InputError, match="overflow"):
        KernelExpansion(Polynomial(1, 40), np.full((2, 2), 1e6), np.ones((2, 1)))(np.ones((1, 2)))


@pytest.mark.parametrize("options", KERNELS[:2])
@pytest.mark.parametrize("store", STORAGE)
@pytest.mark.parametrize(("outputs", "exact"), [(1, False), (1, True), (4, False)])
def test_dense_common_and_rare_columns_in_any_order(options, store, outputs, exact):
    random = np.random.default_rng(5)
    shares = random.permutation(np.repeat([0.9, 0.15, 0.05, 0.005], [5, 60, 40, 200]))
    X, Z = (0.4 * random.normal(size=(rows, 305)) * (random.random((rows, 305)) < shares) for rows in (701, 613))
    W, kernel = random.normal(size=(701, outputs)), kernel_of(**options)
    embedded = Layout(kernel, store(X)).embed(store(X), np.float32)
    assert 60 < embedded.common_width < embedded.tail_width
    parameters = {name: value for name, value in options.items() if name != "name"}
    expected = pairwise_kernels(Z, X, metric=options["name"], **parameters) @ W
    sums = KernelExpansion(kernel, store(X), W, exact=exact)(store(Z))
    np.testing.assert_allclose(sums, expected, atol=(1e-11 if exact else 2e-5) * np.abs(expected).max())


def test_the_vector_blocks_compile():
    """The other tests would pass on the slower loops that stand in for them."""
    assert fused.is_available(np.dtype(np.float32))
    assert fused.is_available(np.dtype(np.float64))
    assert sparse_products.vectors_are_available(np.dtype(np.float32))
    assert sparse_products.vectors_are_available(np.dtype(np.float64))


@pytest.mark.long
def test_the_vector_blocks_at_the_width_of_a_plain_processor(tmp_path):
    plain = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    lanes = run_process(sys.executable, "-c", "from kernmill.kernels.cpu.simd import LANES; print(LANES)", **plain)
    assert lanes.stdout.strip() == "4", lanes.stderr
    chosen = "many_tiles or common_and_rare or far_centres or gram_matrix or vector_blocks_compile"
    result = run_process(sys.executable, "-m", "pytest", "-q", __file__, "-k", chosen, cwd=ROOT, **plain)
    assert result.returncode == 0, result.stdout


WITHOUT_VECTOR_BLOCKS = """
import sys
from llvmlite import ir
from kernmill.cli import main

def unsupported(*arguments, **keywords):
    raise TypeError("as from a version of llvmlite with another interface")

ir.IRBuilder.shuffle_vector = unsupported
sys.exit(main(sys.argv[1:]))
"""


@pytest.mark.long
def test_vector_blocks_that_fail_to_compile_change_no_result(cli, tmp_path):
    random = np.random.default_rng(6)
    shares = np.repeat([0.9, 0.15, 0.005], [5, 60, 100])
    X = (random.normal(size=(1501, 165)) * (random.random((1501, 165)) < shares)).round(3)
    data = write_libsvm(tmp_path / "data.svm", X, (X[:, :30].sum(axis=1) > 0).astype(int))
    train = ("train", data, "--method", "svm", "--C", 1, "--gamma", 0.05, "--tol", 1e-5)

    def without_vector_blocks(*arguments):
        command = (sys.executable, "-c", WITHOUT_VECTOR_BLOCKS, *arguments, "--report", tmp_path / "report.json")
        result = run_process(*command, NUMBA_CACHE_DIR=str(tmp_path / "empty-cache"))
        assert result.returncode == 0, result.stderr
        report = json.loads((tmp_path / "report.json").read_text())
        for purpose in ("RBF sums", "sparse products"):
            assert any(f"{purpose} did not compile" in warning for warning in report["warnings"])
        return report

    expected = cli(*train, "--model", tmp_path / "usual").report
    assert expected["warnings"] == []
    report = without_vector_blocks(*train, "--model", tmp_path / "plain")
    assert report["converged"] and report["dual_objective"] == pytest.approx(expected["dual_objective"], rel=1e-5)
    without_vector_blocks("predict", data, "--model", tmp_path / "plain", "--output", tmp_path / "scores.jsonl")
    scores = [row["score"] for row in read_jsonl(tmp_path / "scores.jsonl")]
    np.testing.assert_allclose(scores, kernmill.load(tmp_path / "usual").decision_function(X), atol=2e-4)


def far_apart_groups(random, rows):
    """Three numbers and a category of 60 values, one-hot. At gamma 32, two categories are out of each other's reach."""
    return np.hstack([random.random((rows, 3)), np.eye(60)[random.zipf(1.5, rows) % 60]])


@pytest.mark.parametrize("store", STORAGE)
@pytest.mark.parametrize("queries", [1, 129, 3001])
def test_leaving_out_far_centres_stays_within_its_bound(store, queries):
    random = np.random.default_rng(0)
    X, W = far_apart_groups(random, 2500), 32 * random.normal(size=(2500, 1))
    Z = np.hstack([far_apart_groups(random, queries), np.arange(queries)[:, None] % 7 / 50])  # and a new column
    Z[::5, :3] *= 1.5
    kernel = Rbf(gamma=32)
    assert boxes.are_worthwhile(kernel, Layout(kernel, store(X)).embed_centres(store(X), 1.0))
    expected = np.exp(-32 * cdist(Z, np.pad(X, ((0, 0), (0, 1))), "sqeuclidean")) @ W
    assert np.abs(expected).max() > 1
    np.testing.assert_allclose(KernelExpansion(kernel, store(X), W)(store(Z)), expected, atol=1e-12 * np.abs(W).sum())


def test_a_centre_just_within_reach_is_counted():
    X = np.column_stack([np.arange(2500) * 100.0, np.zeros(2500)])
    distances = np.linspace(4.5, 5.25, 300)  # k falls from 2e-9 to 1.1e-12
    expansion = KernelExpansion(Rbf(gamma=1), X, np.ones((2500, 1)))
    sums = [expansion(np.array([[125_000, distance]]))[0, 0] for distance in distances]
    np.testing.assert_allclose(sums, np.exp(-(distances**2)), rtol=1e-4)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("rows", [15, 16, 17, 63, 64, 65, 127, 200])
def test_the_gram_matrix_at_the_edges_of_its_blocks(rows, dtype):
    X, kernel = np.random.default_rng(rows).normal(size=(rows, 5)), Rbf(gamma=0.3)
    matrix = gram(kernel, Layout(kernel, X).embed(X, dtype))
    np.testing.assert_allclose(matrix, pairwise_kernels(X, metric="rbf", gamma=0.3), atol=50 * np.finfo(dtype).eps)


def test_the_exact_svm_on_far_apart_groups():
    random = np.random.default_rng(1)
    X, Z = far_apart_groups(random, 4000), far_apart_groups(random, 500)
    y = np.sin(9 * X[:, 0]) + X[:, 3:] @ random.normal(size=60) + 0.3 * random.normal(size=4000) > 0
    ours, theirs = (own(C=8, gamma=32).fit(X, y).decision_function(Z) for own in (KernelSVC, SVC))
    np.testing.assert_allclose(ours, theirs, atol=5e-3)


def test_many_unit_rows_that_are_all_zero():
    expansion = KernelExpansion(Rbf(gamma=5000.0, unit_rows=True), np.zeros((2100, 3)), np.ones((2100, 1)))
    np.testing.assert_allclose(expansion(np.zeros((200, 3))), 0, atol=1e-200)


class OwnRadial(Kernel):
    """exp(−‖x − z‖), with nothing but what every kernel must have."""

    name, parameters, is_radial = "own", (), True

    def row_terms(self, squares):
        return -squares / 2

    def finish(self, tile):
        tile[:] = np.exp(-np.sqrt(np.maximum(-2 * tile, 0)))
        return tile

    def fits_float32(self, largest_square, gain, slack=1.0):
        return False


class AlteredRbf(Rbf):
    row_scale, finish, exponents = 1.0, OwnRadial.finish, Kernel.exponents


@pytest.mark.parametrize("kernel", [OwnRadial(), AlteredRbf()], ids=["own", "subclass"])
@pytest.mark.parametrize(("outputs", "ranked"), [(1, False), (3, False), (3, True)])
@pytest.mark.parametrize("spread", [1, 30])
def test_another_radial_kernel_is_never_taken_for_rbf(kernel, outputs, ranked, spread):
    random = np.random.default_rng(0)
    X, Z = spread * random.normal(size=(2, 700, 3))
    weights = random.random((700, outputs))
    sums = KernelExpansion(kernel, X, weights, ranked=ranked, exact=True)(Z)
    np.testing.assert_allclose(sums, np.exp(-cdist(Z, X)) @ weights, rtol=1e-6)
    np.testing.assert_allclose(gram(kernel, Layout(kernel, X).embed(X, np.float64)), np.exp(-cdist(X, X)), atol=1e-4)


@pytest.mark.parametrize("name", ["rbf", "laplace"])
def test_sums_at_several_gammas_share_their_distances(name):
    random, gammas = np.random.default_rng(0), [0.01, 300.0, 1.0]
    X, weights = random.normal(size=(700, 5)), sparse.csr_array(1.0 * (random.random((700, 3)) < 0.3))
    own = np.where(np.arange(600) % 2, np.arange(600), -1)
    found = KernelExpansion(kernel_class(name)(300.0), X, weights, ranked=True).sums_at_gammas(X[:600], own, gammas)
    distances = cdist(X[:600], X, "sqeuclidean" if name == "rbf" else "euclidean")
    distances[own[own >= 0], own[own >= 0]] = np.inf
    for gamma, sums in zip(gammas, found, strict=True):
        expected = logsumexp(-gamma * distances, axis=1, b=weights.sum(axis=1))
        is_labelled = weights.sum(axis=1)[distances.argmin(axis=1)] > 0  # else the others may underflow beside it
        logs = np.log(sums.values.sum(axis=1)[is_labelled]) + np.log(2) * sums.shift[is_labelled]
        np.testing.assert_allclose(logs, expected[is_labelled], atol=1e-3)
