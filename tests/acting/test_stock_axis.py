import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from dopamine_gm.acting.stock import Stock
from dopamine_gm.acting.stock_axis import FocusedAxis
from dopamine_gm.acting.units import Scaling, Units


def focused(scale):
    return FocusedAxis(Scaling(Units(return_scale=scale), ()), 2.5)


@given(st.floats(-1e9, 1e9), st.sampled_from([1e-3, 1.0, 1e4]), st.booleans())
def test_a_place_is_the_asinh_and_leads_back_to_its_stock(units, scale, is_tensor):
    axis, stocks = focused(scale), np.float32([units * scale])
    places = axis.place_of(tf.constant(stocks) if is_tensor else stocks)
    np.testing.assert_allclose(places, np.arcsinh(units / 2.5), 1e-5, 1e-6)
    np.testing.assert_allclose(axis.stock_at(places), stocks, 1e-4, 1e-5 * scale)


@pytest.mark.parametrize("outlier", [-1e7, 1e7])
def test_one_huge_reward_leaves_the_usual_stocks_resolved(outlier):
    """A typical return is 800."""
    stock, usual = Stock(None, 1.0, None, None, focused(100.0)), tf.constant([-800.0, -700.0])
    stock.note([1500.0, -500.0], [True, True])
    before = stock.feature(usual).numpy()
    stock.note([outlier, 0.0], [True, True])

    np.testing.assert_array_equal(stock.feature(usual), before)
    assert np.ptp(before) > 0.2
    candidates = stock.at(np.linspace(0, 1, 256, dtype=np.float32)).numpy()
    assert np.abs(candidates + 800).min() < 40
    np.testing.assert_allclose(candidates[[0, -1]], stock.range, 1e-4)
    rng = np.random.default_rng(0)
    varied = [stock.varied(-800.0, 0, rng) for _ in range(200)]
    assert np.median(varied) == pytest.approx(-800, abs=40)
    assert 50 < np.std(varied) < 200
