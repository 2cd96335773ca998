import numpy as np
import pytest
from scipy.io import arff
from sklearn.svm import SVC

import kernmill
from kernmill.core.errors import InputError
from kernmill.data.matrix import to_dense
from kernmill.io.engine import Engine
from kernmill.io.readers.formats import read_dataset
from kernmill.io.readers.options import ReadOptions
from kernmill.io.readers.tables.table import BATCH_CELLS
from table_support import read, with_sizes, written

HEADER = """% Who buys
@RELATION shop

@ATTRIBUTE 'net spend' REAL
@attribute plan {basic, 'plus, yearly', "café"}
@attribute member {1,0}
@attribute note string
@attribute label{-1,1}
@DATA
"""
DENSE = "1.5,basic,1,'it\\'s\\n?',-1\n% between\n\n?, 'plus, yearly', 0, '?', 1\n0\tcafé\t?\t?\t-1 % last\n"
SPARSE = "{0 1.5, 3 'it\\'s\\n?'}\n% between\n\n{4 1,0 ?,1 \"plus, yearly\",2 0,3 '?'}\n{ 1 café , 2 ? }\n"
ROWS = [[1.5, "basic", 1, "it's\n?", -1], [None, "plus, yearly", 0, "?", 1], [0.0, "café", None, None, -1]]
TAGS = "@attribute t1 {0,1}\n@attribute x numeric\n@attribute t2 {0,1}\n@attribute t3 {0,1}\n@data\n1,2,0,1\n"
MULAN = '<labels xmlns="http://mulan.sourceforge.net/labels"><label name="t3"><label name="t1"/></label></labels>'


def wide_file(path, X, y, names=None):
    names = names or [f"w{place}" for place in range(X.shape[1])]
    lines = ["@relation words", "@attribute key string", *(f"@attribute {name} numeric" for name in names)]
    lines += ["@attribute label {no,yes}", "@data"]
    for row, own in enumerate(X):
        pairs = [f"0 k{row}", *(f"{place + 1} {own[place]}" for place in np.flatnonzero(own))]
        lines.append("{" + ",".join([*pairs, f"{len(own) + 1} {y[row]}"]) + "}")
    return written(path, "\n".join(lines))


@pytest.mark.parametrize("data", [DENSE, SPARSE])
@pytest.mark.parametrize("partitions", [1, 30])
def test_dense_and_sparse_rows_give_the_same_columns(tmp_path, data, partitions):
    content = (HEADER + data).replace("\n", "\r\n").encode("cp1252")
    result = read(written(tmp_path / "d.arff", content), engine=with_sizes(), partitions=partitions, encoding="cp1252")
    assert result.table.names == ["net spend", "plan", "member", "note", "label"]
    assert result.rows == ROWS and result.lines == [10, 13, 14]
    assert result.table.category_columns == ("plan", "label") and result.table.label_columns == ()


def test_short_sparse_rows_that_fill_many_columns_come_in_several_batches(tmp_path):
    count = BATCH_CELLS // 200 + 10
    header = "".join(f"@attribute w{index} real\n" for index in range(199)) + "@attribute label {a,b}\n@data\n"
    data = [f"{{7 {row % 9},199 {'ab'[row % 2]}}}\n\n" for row in range(count)]
    data[-2] = "{7 x}\n\n"
    path = written(tmp_path / "d.arff", header + "".join(data))
    with pytest.raises(InputError, match=f"d.arff:{202 + 2 * (count - 2)}: 'x'"):
        read_dataset(Engine(), str(path), ReadOptions())
    data[-2] = f"{{7 {(count - 2) % 9}}}\n"
    dataset = read_dataset(Engine(), str(written(path, header + "".join(data))), ReadOptions(partitions=1))
    blocks = dataset.blocks.collect()
    assert list(map(len, blocks)) == [count - 10, 10]
    assert np.concatenate([to_dense(block.X)[:, 7] for block in blocks]).tolist() == [row % 9 for row in range(count)]


def test_a_dense_file_reads_as_in_scipy(tmp_path):
    random = np.random.default_rng(0)
    lines = [f"{random.normal():.6e},{random.integers(99)},{random.choice(['a', 'b'])}" for _ in range(50)]
    header = "@relation r\n@attribute x real\n@attribute n integer\n@attribute c {a,b}\n@data\n"
    path = written(tmp_path / "d.arff", header + "\n".join(lines))
    assert read(path).rows == [[x, n, c.decode()] for x, n, c in arff.loadarff(path)[0]]


@pytest.mark.parametrize(
    ("relation", "xml", "labels"),
    [
        ("'tags: -C 1 -split 5'", None, ("t1",)),
        ("'tags: -C -2'", None, ("t2", "t3")),
        ("tags", "tags.xml", ("t1", "t3")),
        ("tags", "labels.xml", ("t1", "t3")),
        ("tags", None, ()),
    ],
)
def test_meka_and_mulan_declare_the_labels(tmp_path, relation, xml, labels):
    path = written(tmp_path / "tags-train.arff", f"@relation {relation}\n{TAGS}")
    if xml:
        written(tmp_path / xml, MULAN)
    assert read(path).table.label_columns == labels


def test_a_folder_may_hold_mulans_xml_file(cli, tmp_path):
    written(tmp_path / "tags" / "part.arff", f"@relation r\n{TAGS}")
    written(tmp_path / "tags" / "labels.xml", MULAN)
    assert cli("inspect", tmp_path / "tags", "--label-col", "t1").report["rows"] == 1


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("1,basic,1,x", "does not have 5 values"),
        ("1,basic,1,two words,1", "does not have 5 values"),
        ("1,basic,1,'open,1", "not closed"),
        ("1,gold,1,x,1", "'gold' is not among the values of the attribute 'plan'"),
        ("one,basic,1,x,1", "'one' in the attribute 'net spend' is not a number"),
        ("1,basic,1,x,1,{2}", "--weight-col"),
        ("{0 1}, {2}", "--weight-col"),
        ("{5 1}", "from 0 to 4"),
        ("{0 1, 0 2}", "at most once"),
        ("{0:1}", "sparse row"),
        ("{0 1, 1 basic", "closing brace"),
    ],
)
def test_a_bad_row_keeps_its_place(tmp_path, row, cause):
    result = read(written(tmp_path / "d.arff", f"{HEADER}{row}\n{DENSE}"))
    assert result.rows == [None, *ROWS] and cause in result.malformed[10]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (HEADER.replace("string", "relational"), r"d\.arff:7: .*'relational'"),
        (HEADER.replace("@DATA\n", ""), "no @data"),
        (HEADER.replace("@DATA\n", DENSE), r"d\.arff:9: .*Put @data"),
        (HEADER.replace("shop", "'shop: -C 5'"), "leaves no feature"),
    ],
)
def test_a_bad_header_is_refused(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(written(tmp_path / "d.arff", content))


def test_a_wide_sparse_file_stays_sparse(tmp_path):
    words = "".join(f"@attribute w{place} {{0,1}}\n" for place in range(150_000))
    header = (
        f"@relation 'r: -C 1'\n@attribute tag {{0,1}}\n@attribute size {{s,m,l}}\n@attribute x real\n{words}@data\n"
    )
    result = read(written(tmp_path / "d.arff", header + "{0 1,1 l,150002 1,2 0.5}\n{}\n{3 ?}\n"))
    assert result.table.names == ["tag", "features"] and "no gaps" in result.malformed[150_008]
    assert result.rows[:2] == [
        [1, {"size": 150_003, "indices": [1, 2, 150_002], "values": [1.0, 0.5, 1.0]}],
        [0, {"size": 150_003, "indices": [], "values": []}],
    ]


def test_words_called_label_or_features_stay_in_the_vector(cli, tmp_path):
    words = ["label", "features", "tag", *(f"w{place}" for place in range(297))]
    attributes = "".join(f"@attribute {name} {{0,1}}\n" for name in ["Tag", "Other", *words])
    path = written(tmp_path / "d.arff", f"@relation 'r: -C 2'\n{attributes}@data\n" + "{0 1,2 1}\n{1 1,3 1,4 1}\n" * 3)
    trained = cli("train", path, "--model", tmp_path / "m", "--method", "sml", "--gamma", 1)
    assert trained.report["features"] == 300 and trained.report["labels"] == ["Other", "Tag"]
    assert cli("predict", path, "--model", tmp_path / "m").out.split() == ["Tag", "Other"] * 3


def test_a_model_of_a_wide_file_matches_scikit_learn_and_knows_its_attributes(cli, tmp_path):
    random = np.random.default_rng(1)
    X = random.integers(1, 4, (40, 300)) * (random.random((40, 300)) < 0.05)
    y = np.where(X[:, :150].sum(axis=1) > X[:, 150:].sum(axis=1), "yes", "no")
    path, model = wide_file(tmp_path / "d.arff", X, y), ("--model", tmp_path / "m")
    cli("train", path, *model, check=False).refused("'key'", "--id-col")
    cli("train", path, *model, "--id-col", "key", "--C", 1, "--gamma", 0.02)
    svc = SVC(gamma=0.02).fit(X, y)
    np.testing.assert_allclose(kernmill.load(tmp_path / "m").decision_function(X), svc.decision_function(X), atol=3e-3)
    assert cli("predict", path, *model).out.split() == svc.predict(X).tolist()
    reordered = wide_file(tmp_path / "new.arff", X, y, [f"w{place}" for place in reversed(range(300))])
    cli("predict", reordered, *model, check=False).refused("other features")
