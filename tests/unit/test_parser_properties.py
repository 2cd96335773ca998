import io
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

from kernmill.io.readers.chunks import IssueKind
from kernmill.io.readers.libsvm.parser import LibsvmParser
from kernmill.io.readers.text import Piece, Split, splits_of, stream_pieces, terminated
from kernmill.io.storage.base import LocalStorage
from kernmill.sklearn import read_libsvm
from support import ROOT, run_process, write_libsvm

SHAPES = st.tuples(st.integers(1, 8), st.integers(1, 6))
MATRICES = arrays(np.float64, SHAPES, elements=st.one_of(st.just(0), st.floats(-1e38, 1e38)))
NUMBERS = st.from_regex(
    r"[+-]?([0-9]{1,25}(\.[0-9]{0,25})?|\.[0-9]{1,25})([eE](-[0-9]{1,2}|\+?0?[0-9]))?", fullmatch=True
)
FRAGMENTS = [
    b"1",
    b"-1",
    b"x",
    b" ",
    b"\t",
    b"\n",
    b"\r",
    b"\r\n",
    b"#",
    b",",
    b":",
    b" 1:2",
    b" 3:.5",
    b"\xef\xbb\xbf",
]


def read_back(write):
    with tempfile.TemporaryDirectory() as folder:
        write(f"{folder}/d")
        return read_libsvm(f"{folder}/d", index_base=1, n_features=6)


@given(MATRICES, st.booleans())
def test_round_trip(X, by_scikit_learn):
    X[0, 0], y = 1, np.arange(len(X)) - 3
    read, labels = read_back(
        lambda path: dump_svmlight_file(X, y, path, zero_based=False) if by_scikit_learn else write_libsvm(path, X, y)
    )
    np.testing.assert_allclose(read.toarray()[:, : X.shape[1]], X, rtol=2e-15, atol=1e-290)
    assert labels.tolist() == y.tolist()


@given(st.lists(st.lists(NUMBERS, min_size=1, max_size=6), min_size=1, max_size=5))
def test_any_spelling_agrees_with_scikit_learn(rows):
    text = "".join("1 " + " ".join(f"{j}:{value}" for j, value in enumerate(row, 1)) + "\n" for row in rows).encode()
    expected = load_svmlight_file(io.BytesIO(text), n_features=6, zero_based=False)[0]
    np.testing.assert_allclose(
        read_back(lambda path: Path(path).write_bytes(text))[0].toarray(), expected.toarray(), rtol=1e-15
    )


def rows_and_lines(pieces):
    rows, bad_lines, first_line = [], [], 0
    for piece in pieces:
        chunk = LibsvmParser(index_base=1).parse(Piece("d", (1, 0), piece.text))
        X, labels = chunk.block.X, chunk.block.labels
        X = X if isinstance(X, np.ndarray) else X.toarray()
        for row in range(chunk.rows):
            names = [labels.names[code] for code in labels.take(np.array([row])).codes]
            rows.append((names, {column: value for column, value in enumerate(X[row]) if value}))
        bad_lines += (
            [first_line + line for line, _ in chunk.issues[IssueKind.BAD_ROW].places]
            if chunk.count(IssueKind.BAD_ROW)
            else []
        )
        first_line += chunk.lines
    return rows, bad_lines[:5], first_line


@settings(max_examples=300)
@given(
    st.lists(st.sampled_from(FRAGMENTS), min_size=1, max_size=30)
    .map(b"".join)
    .filter(lambda text: b"1111" not in text),
    st.integers(1, 20),
)
def test_any_split_gives_the_same_rows_and_line_numbers(text, size):
    whole = rows_and_lines([Piece("d", (0, 0), terminated(text))])
    assert whole[2] == len(text.splitlines())
    with tempfile.NamedTemporaryFile() as file:
        file.write(text)
        file.flush()
        splits = splits_of(Split(LocalStorage(), file.name, piece_bytes=3), len(text), size)
        assert rows_and_lines(piece for split in splits for piece in split.pieces()) == whole
    assert rows_and_lines(stream_pieces("d", io.BytesIO(text), size)) == whole


@pytest.mark.long
def test_reading_libsvm_loads_no_pyarrow(tmp_path):
    (tmp_path / "d.svm").write_text("1 1:0.5\n-1 2:3\n")
    program = (
        "import sys; from kernmill.io.readers.formats import Engine, ReadOptions, read_dataset;"
        "print(read_dataset(Engine(), 'd.svm', ReadOptions()).rows, 'pyarrow' in sys.modules)"
    )
    assert run_process(sys.executable, "-c", program, cwd=tmp_path).stdout == "2 False\n"


@pytest.mark.long
def test_fuzzing_with_bounds_checking(tmp_path):
    result = run_process(sys.executable, ROOT / "scripts/fuzz_parser.py", 3000, NUMBA_CACHE_DIR=str(tmp_path))
    assert result.returncode == 0 and "3000 texts" in result.stdout, result.stderr
