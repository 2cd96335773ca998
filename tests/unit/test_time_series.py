"""The forecast of a structural time series, on series whose best forecast is known."""

import numpy as np
import pytest

from kernmill.gp.time_series import predictor

TIMES, HORIZONS = np.linspace(-1, 0, 120), np.array([0.1, 0.4])


def of_series(series, period=None):
    return predictor(TIMES, series.T @ series / len(series), period, HORIZONS)


def test_a_random_walk_stays_where_it_is_and_its_variance_grows_in_proportion():
    walks = np.random.default_rng(0).normal(size=(500, 120)).cumsum(axis=1) / np.sqrt(119)
    found = of_series(walks)
    assert (np.mean((walks @ found.weights.T - walks[:, -1:]) ** 2, axis=0) < 0.3 * HORIZONS).all()
    np.testing.assert_allclose(found.variances, HORIZONS, rtol=0.5)


def test_white_noise_is_forecast_by_its_mean():
    noise = np.random.default_rng(0).normal(size=(500, 120))
    assert (noise @ of_series(noise).weights.T).std(axis=0).max() < 0.3  # the last value has 1


@pytest.mark.parametrize("period", [0.25, 0.7])
def test_a_line_and_a_season_go_on(period):
    def series(times):
        return 2 * times + np.sin(2 * np.pi * times / period + 1)

    seen = series(TIMES) + 0.02 * np.random.default_rng(0).normal(size=(50, 120))
    np.testing.assert_allclose((seen @ of_series(seen, period).weights.T).mean(axis=0), series(HORIZONS), atol=0.15)


def test_a_season_is_not_guessed_from_half_a_period():
    step = (TIMES > -0.6) + 0.02 * np.random.default_rng(0).normal(size=(50, 120))
    np.testing.assert_array_equal(of_series(step, 1.8).weights, of_series(step).weights)


def test_neither_the_unit_nor_the_level_of_a_series_matters():
    walks = np.random.default_rng(1).normal(size=(20, 120)).cumsum(axis=1)
    plain, moved = of_series(walks), of_series(1e-4 * (walks + 50))
    np.testing.assert_allclose(moved.weights, plain.weights, atol=1e-4)
    np.testing.assert_allclose(moved.variances, 1e-8 * plain.variances, rtol=1e-3)
