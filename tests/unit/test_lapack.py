import numpy as np
import pytest

from kernmill.core import fortran, lapack
from kernmill.core.threads import use_threads


def test_an_array_whose_columns_have_gaps_is_refused_and_left_alone():
    matrix = 4 * np.eye(6, order="F")
    with pytest.raises(AssertionError, match="potrf"):
        fortran.call("potrf", b"L", 3, matrix[::2, ::2])
    assert (matrix == 4 * np.eye(6)).all()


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
