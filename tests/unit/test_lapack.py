import ctypes

import numpy as np
import pytest

from kernmill.core import lapack
from kernmill.core.threads import use_threads


@pytest.mark.parametrize("integer", [ctypes.c_int32, ctypes.c_int64])
def test_the_width_of_the_integers_is_measured(integer):
    @ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3)
    def ilaver(*addresses):
        for address, number in zip(addresses, (3, 12, 0), strict=True):
            integer.from_address(address).value = number

    assert lapack.integer_of(ilaver) is integer


def test_a_system_is_solved_with_scipys_own_integers():
    rows = np.random.default_rng(0).normal(size=(20, 6))
    matrix, right = rows.T @ rows, rows[:6, :2]
    np.testing.assert_allclose(lapack.Factor(matrix.copy()).solve(right), np.linalg.solve(matrix, right))


@pytest.mark.parametrize("size", [1, 70, 1700], ids=["one", "one call", "tiles"])
def test_the_factor_its_inverse_and_the_inverse_matrix_are_numpys(size):
    rows = np.random.default_rng(0).normal(size=(size + 50, size))
    matrix = np.eye(size)
    with use_threads(2):
        lapack.add_gram(matrix, rows)
        factor, inverse = lapack.Factor(matrix.copy()), matrix.copy()
        lapack.invert(inverse)
        np.testing.assert_allclose(matrix, np.eye(size) + rows.T @ rows, atol=1e-9)
        np.testing.assert_allclose(np.tril(factor.lower), np.linalg.cholesky(matrix), atol=1e-9)
        np.testing.assert_allclose(inverse, np.linalg.inv(matrix), atol=1e-9)
        np.testing.assert_allclose(factor.inverse_diagonal(np.arange(size)), inverse.diagonal())


def test_a_matrix_that_rounding_has_made_indefinite_gets_a_little_more_diagonal():
    rows = np.random.default_rng(0).normal(size=(5, 60)).astype(np.float32)
    matrix = rows.T @ rows
    lower = np.tril(lapack.Factor(matrix.copy()).lower)
    np.testing.assert_allclose(lower @ lower.T, matrix, atol=1e-2)
