"""libsvm files as scikit-learn's X and y."""

from __future__ import annotations

import os
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from kernmill.core.errors import InputError
from kernmill.core.threads import use_threads
from kernmill.data.labels import Labels, Vocabulary
from kernmill.data.matrix import stack, to_csr, widened
from kernmill.io.engine import Engine
from kernmill.io.readers.formats import read_without_model
from kernmill.workflows.estimator_options import in_python_words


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
