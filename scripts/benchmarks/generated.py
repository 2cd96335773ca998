"""Large generated libsvm files, written through Arrow because a Python loop would take minutes."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse
from sklearn.preprocessing import normalize

from kernmill.data.synthetic import sphere
from kernmill.io.writing import as_plain_text


def _lines(labels, X):
    parts = [labels]
    for column in range(X.shape[1]):
        parts += [f" {column + 1}:", pa.array(X[:, column].round(4)).cast(pa.string())]
    return as_plain_text([pa.chunked_array([pc.binary_join_element_wise(*parts, "")])])


def sphere_file(path, rows, seed=0, features=10):
    with open(path, "wb") as file:
        for part, start in enumerate(range(0, rows, 250_000)):
            X, y = sphere(min(250_000, rows - start), features, seed=1000 * seed + part)
            file.write(_lines(pa.array(y).cast(pa.string()), X))
    return path


def label_set_file(path, rows, features, seed=0, repeats=1):
    """Two labels a row, of 20, each shifting one feature. The rows are written `repeats` times over."""
    random = np.random.default_rng(seed)
    labels = random.integers(10, size=(2, rows)) + np.array([[0], [10]])
    X = random.normal(size=(rows, features))
    X[np.arange(rows), labels] += 5
    text = _lines(pc.binary_join_element_wise(*(pa.array(own).cast(pa.string()) for own in labels), ","), X.round(1))
    with open(path, "wb") as file:
        for _ in range(repeats):
            file.write(text)
    return path


def zipf_rows(random, rows, terms=50_000, length=100):
    """Counts of words that are drawn by Zipf's law."""
    chances = 1 / np.arange(1, terms + 1)
    words = random.choice(terms, rows * length, p=chances / chances.sum())
    return sparse.csr_matrix((np.ones(len(words)), (np.repeat(np.arange(rows), length), words)), (rows, terms))


def _joined_by_row(pieces, indptr, separator):
    return pc.binary_join(pa.ListArray.from_arrays(indptr, pieces), separator)


def sparse_file(path, labels, X):
    """`labels` are an Arrow array of text."""
    pairs = [pa.array(own).cast(pa.string()) for own in (X.indices + 1, X.data.round(4))]
    features = _joined_by_row(pc.binary_join_element_wise(*pairs, ":"), X.indptr, " ")
    path.write_bytes(as_plain_text([pa.chunked_array([pc.binary_join_element_wise(labels, features, " ")])]))
    return path


def text_file(path, rows=200_000, terms=1_000_000):
    """Unit rows of 100 words, in two noisy classes."""
    random = np.random.default_rng(0)
    X = normalize(zipf_rows(random, rows, terms))
    scores = X @ random.normal(size=terms)
    is_upper = scores + 0.3 * scores.std() * random.normal(size=rows) > np.median(scores)
    return sparse_file(path, pa.array(np.where(is_upper, "1", "-1")), X)


def many_labels_file(path, rows, labels, seed=0, terms=20_000):
    """Five labels a row, each of which brings four words of its own. With `seed` 0, every label occurs."""
    random, words_of = np.random.default_rng(seed), np.random.default_rng(0).integers(terms, size=(labels, 4))
    own = random.permutation(max(5 * rows, labels))[: 5 * rows] % labels
    X = sparse.csr_matrix((np.ones(20 * rows), (np.arange(rows).repeat(20), words_of[own].ravel())), (rows, terms))
    sets = _joined_by_row(pa.array(own).cast(pa.string()), np.arange(rows + 1, dtype=np.int32) * 5, ",")
    return sparse_file(path, sets, X + zipf_rows(random, rows, terms, 10))
