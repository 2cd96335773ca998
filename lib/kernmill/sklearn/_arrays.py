"""scikit-learn's X, y and sample_weight as blocks, and libsvm files as X and y."""

from __future__ import annotations

import os
from dataclasses import replace
from itertools import chain, pairwise
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, column_or_1d

from kernmill.core.arrays import Array, offsets
from kernmill.core.errors import InputError, quoted
from kernmill.core.hashing import generator, mix
from kernmill.core.partitions import LocalPartitions, Partitions
from kernmill.core.threads import use_threads
from kernmill.data.blocks import BLOCK_BYTES, Block, even_spans
from kernmill.data.columns.values import unusable
from kernmill.data.labels import Labels, Vocabulary
from kernmill.data.matrix import as_matrix, matrix_bytes, stack, to_csr, widened
from kernmill.io.engine import Engine
from kernmill.io.readers.dataset import Dataset
from kernmill.io.readers.formats import read_without_model
from kernmill.io.readers.tables.frames import is_frame
from kernmill.workflows.estimator_options import in_python_words


def single_labels(y: Any) -> Labels:
    y = check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=None, input_name="y")
    if y.dtype == object and isinstance(y[0], str):  # sorting Python's strings is slow, so only distinct ones are
        import pandas as pd

        codes, seen = pd.factorize(y, use_na_sentinel=False)
        check_classification_targets(y if 2 * len(seen) > len(y) else seen.repeat(2))  # it warns of many classes
        names, places = np.unique(seen, return_inverse=True)
        return Labels(tuple(names.tolist()), places.astype(np.int32)[codes])
    check_classification_targets(y)
    names, codes = np.unique(y, return_inverse=True)
    return Labels(tuple(names.tolist()), codes.astype(np.int32))


def number_labels(y: Any) -> Labels:
    import pandas as pd

    given = column_or_1d(y, warn=True)
    if given.dtype.kind in "mMc":
        raise InputError(f"y holds {given.dtype}. Convert it to real numbers, such as seconds.")
    numbers = pd.to_numeric(pd.Series(given), errors="coerce").to_numpy(np.float64, na_value=np.nan)
    if (is_bad := unusable(numbers)).any():
        row = int(is_bad.argmax())
        raise InputError(
            f"y row {row + 1}: {quoted(str(given[row]))} is no number within ±3.4e38. "
            "Correct it, or drop the rows with text, NaN or infinity."
        )
    return Labels.of_numbers(numbers)


def is_label_sets(y: Any, expected: bool = False) -> bool:
    """Sets or tuples of labels; lists too, unless they form a table of 0 and 1. [0, 1] is whichever is expected."""
    if sparse.issparse(y) or getattr(y, "ndim", 1) != 1 or not hasattr(y, "__iter__"):
        return False
    first = next(iter(y), None)
    if isinstance(first, list | np.ndarray):
        is_table = len(set(map(len, y))) == 1 and set(chain.from_iterable(y)) <= {0, 1}
        return not is_table or (expected and set(map(len, map(set, y))) == {len(first)})
    return isinstance(first, set | frozenset | tuple)


def any_labels(y: Any, sets_expected: bool = False) -> tuple[Labels, bool, int]:
    """The labels, whether they are sets, and the number of columns if they came as an indicator matrix."""
    if is_label_sets(y, sets_expected):
        names, codes = np.unique(list(chain.from_iterable(y)), return_inverse=True)
        return Labels.ragged(names.tolist(), codes, offsets(list(map(len, y)))), True, 0
    y = y if sparse.issparse(y) else np.asarray(y)
    if y.ndim != 2 or (y.shape[1] == 1 and not sparse.issparse(y)):
        return single_labels(y), False, 0
    matrix = sparse.csr_array(check_array(y, accept_sparse="csr", input_name="y"), copy=True)
    matrix.eliminate_zeros()
    if (matrix.data != 1).any():
        raise InputError("a 2-D y must be an indicator matrix of 0 and 1. Pass label sets as a list of sets.")
    return Labels.ragged(range(y.shape[1]), matrix.indices, matrix.indptr.astype(np.int64)), True, y.shape[1]


def checked_weights(sample_weight: Any, rows: int) -> Array | None:
    if sample_weight is None:
        return None
    weights = check_array(sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != (rows,) or (weights < 0).any():
        raise InputError(f"sample_weight must hold {rows} numbers, none of them negative.")
    return np.asarray(weights)


def group_hashes(groups: Any, rows: int) -> Array | None:
    if groups is None:
        return None
    values = np.asarray(groups)
    if values.shape != (rows,):
        raise InputError(f"groups must hold {rows} values, one for each row.")
    import pandas as pd

    codes = pd.factorize(values)[0]
    if (codes < 0).any():
        raise InputError(f"groups has no value for row {int((codes < 0).argmax()) + 1}. Fill it in, or drop the row.")
    return mix(codes.astype(np.uint64))


def with_groups(blocks: Partitions[Block], hashes: Array | None) -> Partitions[Block]:
    return blocks if hashes is None else blocks.map(lambda block: replace(block, groups=hashes[block.rows]))


def frame_if_it_has_gaps(X: Any) -> Any:
    """None for a sparse matrix, and for an array with no NaN."""
    if sparse.issparse(X):
        return None
    array = check_array(X, ensure_all_finite=False)
    if not np.isnan(array.min()):
        return None
    check_array(array, ensure_all_finite="allow-nan")
    import pandas as pd

    return pd.DataFrame(array)


def some_rows(X: Any, count: int) -> Any:
    """A random sample of a frame or a matrix."""
    table = X if is_frame(X) else check_array(X, accept_sparse="csr", dtype=None, ensure_all_finite=False)
    rows = table.shape[0]
    drawn = np.sort(generator(0, "some rows").choice(rows, min(count, rows), replace=False))
    return table.take(drawn) if is_frame(X) and hasattr(table, "take") else table[drawn]


def _check_lengths(rows: int, labels: Labels) -> None:
    if labels.rows != rows:
        raise InputError(f"X and y have inconsistent numbers of samples: {rows} and {labels.rows}.")


def with_labels(data: Dataset, labels: Labels, weights: Array | None) -> Partitions[Block]:
    """The rows of a frame, each with its label and weight."""
    _check_lengths(data.rows, labels)

    def labelled(block: Block) -> Block:
        return replace(block, labels=labels.take(block.rows), weights=None if weights is None else weights[block.rows])

    return data.blocks.map(labelled).cache()


def as_blocks(X: Any, labels: Labels, weights: Array | None) -> Partitions[Block]:
    """X is an array in any order, or a CSR matrix."""
    rows = X.shape[0]
    _check_lengths(rows, labels)

    def block_of(span: slice) -> Block:
        numbers = np.arange(span.start, span.stop)
        return Block(numbers, as_matrix(X[span]), labels.take(numbers), None if weights is None else weights[span])

    most_rows = 1 + rows * BLOCK_BYTES // max(matrix_bytes(X), 1)
    return LocalPartitions(even_spans(rows, most_rows)).map(block_of).cache()


@in_python_words()
def read_libsvm(
    path: str | os.PathLike[str],
    multilabel: bool = False,
    *,
    n_features: int | None = None,
    index_base: int | str = "auto",
    threads: int | None = None,
) -> tuple[Any, Any]:
    """X as a float64 CSR matrix, and y as an array, or with `multilabel` as a list of sorted tuples.

    `path` is a file, folder or glob. Give a test file the `n_features` and `index_base` of its training file.
    """
    with use_threads(threads):
        data = read_without_model(Engine(), os.fspath(path), bool(multilabel), index_base)
        blocks = data.blocks.map(lambda block: (to_csr(block.X), block.labels)).collect()
    if n_features is not None and n_features < data.schema.features:
        raise InputError(f"{path} has {data.schema.features} features, more than n_features={n_features}.")
    X = widened(stack([block[0] for block in blocks]), n_features or data.schema.features)
    X = sparse.csr_matrix(X, dtype=np.float64)
    labels = Labels.concatenate([block[1] for block in blocks])
    if labels.numbers is not None:
        return X, labels.numbers
    if not labels.names:
        return X, [()] * X.shape[0]
    vocabulary = Vocabulary.of(labels.names)
    if not multilabel:
        return X, vocabulary.array()[vocabulary.classes(labels)]
    sets = vocabulary.indicator(labels)[0]
    names = vocabulary.array()[sets.indices].tolist()
    return X, [tuple(names[start:end]) for start, end in pairwise(sets.indptr.tolist())]
