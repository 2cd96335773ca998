"""Columns that are read in runs give what each gives alone, and a wide table what pandas reads."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernmill.data.blocks import Faults
from kernmill.data.columns.number import NumberColumn
from kernmill.data.matrix import content_hashes
from kernmill.data.schema import ReadRules
from kernmill.data.transform import read_columns

SPELLINGS = [
    "1",
    "-2.5",
    "1.234",
    " 7 ",
    "1e3",
    "+4",
    ".5",
    "",
    "NA",
    "nan",
    "inf",
    "1e39",
    "1,5",
    "$3",
    "-99",
    "x",
    None,
]
COLUMNS = st.one_of(
    st.lists(st.sampled_from(SPELLINGS), min_size=3, max_size=3).map(lambda own: pa.array(own, pa.string())),
    st.lists(st.sampled_from([1.5, -99, np.nan, np.inf, None]), min_size=3, max_size=3).map(pa.array),
    st.lists(st.sampled_from([True, False, None]), min_size=3, max_size=3).map(pa.array),
)


@given(
    columns=st.lists(st.tuples(COLUMNS, st.sampled_from([None, ".", ","])), min_size=1, max_size=6),
    stated_gaps=st.sampled_from([(), ("-99",), ("x", "-99.0")]),
    gap_remedy=st.sampled_from([None, "Fill it."]),
)
def test_a_run_reads_each_column_as_it_is_read_alone(columns, stated_gaps, gap_remedy):
    kinds = [NumberColumn(f"c{place}", mark) for place, (_, mark) in enumerate(columns)]
    batch = pa.record_batch([own for own, _ in columns], [column.name for column in kinds])
    rules, together, alone = ReadRules(stated_gaps, gap_remedy), Faults(np.zeros(3, bool)), Faults(np.zeros(3, bool))
    X, _ = read_columns(kinds, batch, rules, together)
    np.testing.assert_array_equal(X.T, [column.read(batch[column.name], rules, alone) for column in kinds])
    np.testing.assert_array_equal(together.bad, alone.bad)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_wide_table_is_described_as_pandas_describes_it(cli, tmp_path, suffix):
    """It takes several batches, and one column turns to words only in the last."""
    random = np.random.default_rng(0)
    values = random.integers(0, np.arange(1500) % 40 + 2, (700, 1500)) / 8
    frame = pd.DataFrame(np.where(random.random(values.shape) < 0.01, np.nan, values)).add_prefix("c")
    frame = frame.assign(late=["0", "1"] * 340 + ["3+"] * 20, word=["a", "b"] * 350, label=random.integers(0, 2, 700))
    getattr(frame, f"to_{suffix}")(tmp_path / f"wide.{suffix}", index=False)
    described = pd.DataFrame(cli("inspect", tmp_path / f"wide.{suffix}").report["columns"]).set_index("name")
    features = frame.drop(columns="label")
    assert described["kind"].tolist() == ["number"] * 1500 + ["category"] * 2
    assert described["missing"].tolist() == features.isna().sum().tolist()
    assert described["distinct"].tolist() == features.nunique().tolist()


def test_the_bits_of_a_gap_do_not_show_in_a_rows_hash():
    assert len(set(content_hashes(np.array([[np.nan, 1], [-np.nan, 1], [1, np.nan]])))) == 2
