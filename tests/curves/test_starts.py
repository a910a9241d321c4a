"""Named curves find what a grid or a sample would miss."""

import numpy as np
import pytest
from hidden_features import PROBLEMS, is_found
from libraries import Library, host

import arrayfit as af


def noise(n, size=0.03):
    return np.random.default_rng(5).normal(0, size, n)


def period_of(fit):
    return fit.params[..., fit.names.index("period")]


@pytest.mark.parametrize("problem", PROBLEMS)
def test_random_problems(problem):
    assert all(is_found(problem, seed) for seed in range(2))


def named_fit(x, y, weights, name):
    return af.fit_curve(name, x, y, weights=weights)


SHAPES = {
    "fourier": lambda x, p: 2 + np.cos(900 * p * x),
    "gaussian": lambda x, p: np.exp(-(((x - p) / 0.002) ** 2)),
    "logistic": lambda x, p: 1 + np.tanh((x - p) / 0.002),
    "rational01": lambda x, p: 0.1 / (x - p),
}


def check_a_batch_with_rows_that_do_not_count(lib, name):
    x = np.random.default_rng(3).uniform(0, 1, 4500)
    places = np.array([[0.31], [0.77]])
    counts = np.abs(x - places).min(axis=0) > 0.001
    truth = SHAPES[name](x, places)
    arrays = np.where(counts, x, np.nan), truth + noise(len(x), 0.01), counts * 2.0
    fit = lib.call(named_fit, *(a.astype(lib.widest) for a in arrays), name=name)
    got = host(fit.predict(x[counts].astype(lib.widest)))
    np.testing.assert_allclose(got, truth[:, counts], atol=0.02, rtol=0.01)


@pytest.mark.parametrize("name", SHAPES)
def test_on_each_backend(eager, name):
    check_a_batch_with_rows_that_do_not_count(eager, name)


@pytest.mark.slow
@pytest.mark.parametrize("name", SHAPES)
def test_under_jit(name):
    check_a_batch_with_rows_that_do_not_count(Library("jax", float64=False, traced=True), name)


@pytest.mark.parametrize("period", [2.01, 7.0, 9000.0])
def test_periods_from_nyquists_to_the_whole_span(period):
    t = 1.7e9 + np.arange(12_000.0)
    fit = af.fit_curve("fourier", t, np.cos(2 * np.pi * (t - t[0]) / period) + noise(len(t)))
    assert period_of(fit) == pytest.approx(period, rel=1e-2 if period > 100 else 1e-5)


@pytest.mark.parametrize(
    ("times", "period"),
    [
        (lambda rng: rng.uniform(0, 700, 35), 0.23),
        (lambda rng: rng.choice(60_000, 70, replace=False) * 1.0, 5.3),
        (lambda rng: np.arange(200) + rng.uniform(-0.015, 0.015, 200), 0.83),
    ],
    ids=["few", "sparse days", "slight jitter"],
)
def test_a_clean_wave_far_above_nyquists_frequency(times, period):
    t = times(np.random.default_rng(8))
    fit = af.fit_curve("fourier", t, 2 + np.cos(2 * np.pi * t / period) + noise(len(t), 0.01))
    assert period_of(fit) == pytest.approx(period, rel=1e-4)


@pytest.mark.parametrize("times", ["random", "some nights"])
def test_a_batch_of_slow_waves_hides_no_fast_one(times):
    """On some nights at about one hour, a fast wave has a slow alias that explains most of it."""
    rng = np.random.default_rng(2)
    t = rng.uniform(0, 1000, 100)
    t = t if times == "random" else np.round(t) + rng.uniform(-0.04, 0.04, 100)
    periods = np.r_[np.geomspace(40, 600, 10), 1 / 1.01, 1 / 2.02, 0.31]
    Y = 2 + np.cos(2 * np.pi * t / periods[:, None]) + noise(100, 0.01)
    np.testing.assert_allclose(period_of(af.fit_curve("fourier", t, Y)), periods, rtol=1e-2)


def test_a_wave_too_faint_for_a_sample():
    t = np.arange(150_000.0)
    fit = af.fit_curve("fourier", t, 0.04 * np.sin(2 * np.pi * t / 11.3) + noise(len(t), 1))
    assert period_of(fit) == pytest.approx(11.3, rel=1e-4)


@pytest.mark.parametrize("times", ["months", "jitter", "replicates"])
def test_an_alias_does_not_displace_the_slow_wave(times):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        t = {
            "months": np.arange("2001-01", "2009-01", dtype="M8[M]").astype("M8[D]").astype(float),
            "jitter": 30 * (np.arange(80) + rng.normal(0, 0.03, 80)),
            "replicates": (30 * np.arange(60)[:, None] + [0, 0.01, 0.02]).ravel(),
        }[times]
        y = np.sin(2 * np.pi * t / 365) + rng.normal(0, 0.5, len(t))
        assert period_of(af.fit_curve("fourier", t, y)) == pytest.approx(365, rel=0.05)


@pytest.mark.parametrize("terms", [2, 3, 4])
def test_spare_harmonics_do_not_multiply_the_period(terms):
    t = np.arange(2000.0)
    fit = af.fit_curve("fourier", t, np.sin(2 * np.pi * t / 17) + noise(len(t)), terms=terms)
    assert period_of(fit) == pytest.approx(17, rel=1e-3)


def test_bounds_choose_where_to_search():
    t = np.arange(6000.0)
    y = 3 * np.sin(2 * np.pi * t / 168) + np.sin(2 * np.pi * t / 12.4) + noise(len(t))
    fit = af.fit_curve("fourier", t, y, bounds={"period": (5, 20)})
    assert period_of(fit) == pytest.approx(12.4, rel=1e-3)
    fit = af.fit_curve("sine", t, y, bounds={"b": (0.1, None)})
    assert fit.params[1] == pytest.approx(2 * np.pi / 12.4, rel=1e-3)
    y = 3 * np.exp(-(((t - 700) / 4) ** 2)) + np.exp(-(((t - 4100) / 3) ** 2)) + noise(len(t))
    fit = af.fit_curve("gaussian", t, y, bounds={"m": (2000, 6000)})
    np.testing.assert_allclose(fit.params, [1, 4100, 3], rtol=0.06)


def test_more_cycles_than_can_be_searched_ask_for_bounds(monkeypatch):
    monkeypatch.setattr("arrayfit.curves.periodogram._MOST_CYCLES", 1)
    t = np.r_[np.arange(100.0), 4e5 + np.arange(100.0)]
    y = np.sin(2 * np.pi * t / 2.2) + noise(200)
    with pytest.raises(ValueError, match=r"cycles.*bounds="):
        af.fit_curve("fourier", t, y)
    fit = af.fit_curve("fourier", t, y, bounds={"period": (2.1, 2.3)})
    assert period_of(fit) == pytest.approx(2.2, rel=1e-3)


def test_a_small_brief_decay_on_a_long_one():
    t = np.linspace(0, 500, 40_000)
    y = 0.2 * np.exp(-8 * t) + np.exp(-0.01 * t) + noise(len(t), 0.01)
    fit = af.fit_curve("exponential2", t, y)
    np.testing.assert_allclose(fit.params, [0.2, -8, 1, -0.01], rtol=0.15)


def test_a_pole_in_the_very_middle():
    x = np.linspace(0, 4, 40)
    np.testing.assert_allclose(af.fit_curve("rational01", x, 3 / (2 - x)).params, [1.5, -0.5])


@pytest.mark.parametrize("seed", range(4))
def test_a_weak_pole_in_much_noise(seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 3, 2000)
    fit = af.fit_curve("rational11", x, 1 + 0.1 / (x - 1.1) + rng.normal(0, 2, 2000))
    assert -1 / fit.params[2] == pytest.approx(1.1, abs=1e-3)


def test_noise_earns_no_pole():
    x = np.linspace(0, 5, 60)
    for seed in range(6):
        y = x / (1 + x) + np.random.default_rng(seed).normal(0, 0.1, 60)
        assert af.fit_curve("rational11", x, y).params[2] > 0
