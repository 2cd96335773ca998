"""Each kind's features against their equations, worked out with other libraries."""

import numpy as np
import pyarrow as pa
import pytest
from scipy import stats
from scipy.special import logit
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import roc_auc_score

from kernmill.core.hashing import mix
from kernmill.data.columns.base import TrainingColumn
from kernmill.data.columns.category_encoders import MOST_COUNTED, OneHotEncoder, ValueCounts
from kernmill.data.columns.date import DateEncoder
from kernmill.data.columns.number import NumberColumn, NumberEncoder
from kernmill.data.columns.scores import RateEncoder, rate_folds
from kernmill.data.columns.text import BUCKETS, TextCounts, TextEncoder
from kernmill.data.distinct import Distinct

keys_of = NumberColumn("a").rate_keys


def fitted(encoder_class, values, has_gaps=False, counts=None):
    return encoder_class.fit(TrainingColumn(values, len(values), has_gaps, counts))


def test_a_number_is_a_squashed_z_score_and_a_rank():
    values = np.random.default_rng(0).exponential(5, 3000).round()
    features = fitted(NumberEncoder, values).apply(values)
    z = stats.zscore(values)
    np.testing.assert_allclose(features[:, 0], 0.7 * z / np.sqrt(1 + z**2 / 9), atol=1e-9)
    np.testing.assert_allclose(features[:, 1], 0.7 * stats.zscore(stats.rankdata(values)), atol=0.01)


def test_a_gap_is_the_median_with_a_flag_and_an_outlier_is_bounded():
    encoder = fitted(NumberEncoder, np.array([1, 2, np.nan, 7, 100, 3.0]), has_gaps=True)
    gap, median, outlier = encoder.apply(np.array([np.nan, 3, 3e38]))
    assert gap.tolist() == [*median[:2], 1] and median[2] == 0
    assert outlier[0] == pytest.approx(2.1)


def test_a_column_of_two_values_is_a_flag():
    assert fitted(NumberEncoder, np.array([5, 9, 5.0])).apply(np.array([9, 5.0])).tolist() == [[1], [0]]


def test_a_date_has_its_weekday_and_season():
    days = np.array(["2024-03-02", "2024-03-04", "2024-03-09", "2025-03-02"], "datetime64[D]").astype(float)
    saturday, monday, next_saturday, next_year = fitted(DateEncoder, days).apply(days)
    week, year, weekend = [3, 6], [2, 5], 8
    np.testing.assert_allclose(saturday[week], next_saturday[week], atol=1e-9)
    np.testing.assert_allclose(saturday[year], next_year[year], atol=0.01)
    assert np.abs(saturday[week] - monday[week]).max() > 0.3
    assert [row[weekend] for row in (saturday, monday, next_year)] == [0.5, 0, 0.5]


def test_rare_and_unseen_categories_share_a_feature():
    column = pa.array(["a"] * 60 + ["b"] * 5 + ["c"] * 4 + [None])
    encoder = fitted(OneHotEncoder, column, has_gaps=True, counts=ValueCounts.of(column))
    new = pa.array(["b", "a", "c", "d", None])
    assert encoder.apply(new).indices.tolist() == [1, 0, 2, 2, 3]
    assert encoder.unseen(new) == (1, "'d'")


def test_too_many_categories_are_not_kept_and_the_common_ones_are_still_found():
    parts = [pa.array([f"{part}-{number}" for number in range(MOST_COUNTED // 2 + 1)] + ["x"] * 9) for part in "ab"]
    first, second = map(ValueCounts.of, parts)
    assert first.table is not None and first.merge(second).table is None
    encoder = OneHotEncoder.fit(TrainingColumn(parts[0][-100:], 10**7, counts=first.merge(second)))
    assert encoder.values == ("x",) and len(encoder.seen) == 1


def similarities(X):
    return (X @ X.T).toarray()


def fitted_text(texts):
    halves = pa.array(texts[:2]), pa.array(texts[2:])
    counts = TextCounts.of(halves[0]).merge(TextCounts.of(halves[1]))
    return fitted(TextEncoder, texts, counts=counts).apply(pa.array(texts))


def test_long_text_is_sublinear_tf_idf():
    random = np.random.default_rng(0)
    words = [f"word{number}" for number in range(80)] + ["Word1", "!", "(word2)"]
    texts = [" ".join(random.choice(words, 70)) for _ in range(12)]
    expected = TfidfVectorizer(token_pattern=r"\w+|[^\w\s]", sublinear_tf=True).fit_transform(texts)
    np.testing.assert_allclose(similarities(fitted_text(texts)), similarities(expected), atol=1e-5)


@pytest.mark.parametrize(
    ("part", "length", "options"),
    [
        (0, 1, {}),
        (1, 1, {"analyzer": "char_wb", "ngram_range": (3, 5)}),
        (2, 0.5, {"ngram_range": (2, 2)}),
    ],
)
def test_short_text_has_words_pieces_and_pairs(part, length, options):
    texts = ["very good very good food", "not good food", "goodness this жук", "not very жуки food", ""]
    reference = TfidfVectorizer(sublinear_tf=True, **options).fit(texts)
    reference.idf_ = reference.idf_**0.25
    ours = fitted_text(texts)[:, part * BUCKETS : (part + 1) * BUCKETS]
    np.testing.assert_allclose(similarities(ours), length**2 * similarities(reference.transform(texts)), atol=1e-5)


def test_a_rate_is_the_smoothed_log_odds():
    column = keys_of(np.repeat([1.0, 2, np.nan, 4], [10, 20, 6, 4]))
    is_second = np.repeat([True, False, True], [10, 20, 10])
    encoder = RateEncoder.fit(column, is_second, rate_folds(np.arange(40)))
    expected = [logit(15 / 20), logit(5 / 30), logit(11 / 16), 0, 0]  # each starts with 10 rows, 5 of them second
    np.testing.assert_allclose(encoder.apply(keys_of(np.array([1, 2, np.nan, 4, 9])), None)[:, 0], expected, atol=1e-6)


def test_no_training_row_sees_its_own_label():
    random = np.random.default_rng(0)
    column, is_second, folds = (
        keys_of(random.integers(0, 800, 6000).astype(float)),
        random.random(6000) < 0.5,
        rate_folds(np.arange(6000)),
    )
    encoder = RateEncoder.fit(column, is_second, folds)
    assert roc_auc_score(is_second, encoder.apply(column, None)) > 0.65
    assert roc_auc_score(is_second, encoder.apply(column, folds)) == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize(("count", "error"), [(4000, 0), (300_000, 0.05)])
def test_distinct_values_are_counted_in_bounded_memory(count, error):
    hashes = mix(np.arange(count, dtype=np.uint64))
    merged = Distinct.of(hashes[: 2 * count // 3]).merge(Distinct.of(hashes[count // 3 :]))
    assert merged.count == pytest.approx(count, rel=error) and len(merged.hashes) <= 4096
