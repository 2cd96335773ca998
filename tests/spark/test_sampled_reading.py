import gzip

import numpy as np
import pytest

import kernmill
from kernmill.core.errors import InputError
from kernmill.data.synthetic import sphere
from kernmill.io.engine import Engine
from kernmill.io.readers.formats import read_dataset
from kernmill.io.readers.options import ReadOptions
from support import write_libsvm

FIT = ("--C", 1, "--gamma", 1, "--sample-size", 100, "--samples", 5)


@pytest.mark.parametrize("method", ["kmdr", "ss-kmdr --candidates pooled --smart-size 300"])
def test_it_gives_the_model_of_reading_everything(cli, engine_flags, tmp_path, method):
    X, y = sphere(2000, 3)
    data = write_libsvm(tmp_path / "data.svm", X, y)
    data.write_bytes(b"# a comment\n" + data.read_bytes().replace(b"\n", b"\r\n\r\n", 500).rstrip())
    (tmp_path / "data.gz").write_bytes(gzip.compress(data.read_bytes()))
    options = ("--model", tmp_path / "m", "--method", *method.split(), *FIT)
    cli("train", data, *options)
    expected = kernmill.load(tmp_path / "m").decision_function(X)
    for source in (data, tmp_path / "data.gz"):
        report = cli("train", source, *options, "--read", "sampled", "--partitions", 3, *engine_flags).report
        assert "unchecked" in report["warnings"][0] and (report["rows"], report["features"]) == (2000, 3)
        np.testing.assert_allclose(kernmill.load(tmp_path / "m").decision_function(X), expected, atol=1e-6)


def test_a_bad_row_that_is_drawn_is_reported(cli, engine_flags, tmp_path):
    data = tmp_path / "data.svm"
    data.write_text("-1 1:1\n" * 300 + "1 1:oops")
    options = ("--model", tmp_path / "m", "--method", "kmdr", "--read", "sampled", "--partitions", 3)
    cli("train", data, *options, *FIT, *engine_flags, check=False).refused("data.svm:301", "1:oops")


def test_it_is_refused_where_a_pass_needs_every_row(cli, tmp_path):
    data = write_libsvm(tmp_path / "data.svm", *sphere(50, 2))
    for options in (["--method", "ss-kmdr", *FIT], ["--method", "kmdr"], ["--C", 1, "--gamma", 1]):
        cli("train", data, "--model", tmp_path / "m", "--read", "sampled", *options, check=False).refused("--read all")


@pytest.mark.parametrize("ending", [b"", b"\n", b"\r", b"\n# end"])
def test_rows_are_read_again_up_to_the_last_byte_and_a_shrunken_file_is_refused(tmp_path, ending):
    path = tmp_path / "rows.svm"
    path.write_bytes(b"1 1:1\n\n2 1:2\n1 1:345" + ending)
    (block,) = read_dataset(Engine(), str(path), ReadOptions(read="sampled", partitions=1)).blocks.collect()
    assert block.take(np.array([0, 2])).X.tolist() == [[1], [345]]
    path.write_bytes(b"1 1:1\n\n2 1:2\n1 1:3")
    with pytest.raises(InputError, match="changed while"):
        block.take(np.array([2]))
