"""Rank-deficient and wide data."""

import numpy as np
import pytest
from libraries import host
from oracle import exact_fit
from problems import conditioned, ordinary

import arrayfit as af


def shortest(X, y, weights=None):
    """By the float64 pseudo-inverse, for columns whose scales are alike."""
    weights = np.ones(len(y)) if weights is None else weights.astype(float)
    X, y = X.astype(float), y.astype(float)
    X, y = (a - np.average(a, axis=0, weights=weights) for a in (X, y))
    root = np.sqrt(weights)
    return np.linalg.pinv(X * root[:, None], rtol=1e-10) @ (y.T * root).T


def tolerance(dtype):
    return 1e-5 if dtype == "float32" else 1e-11


def test_dependent_columns_get_the_shortest_coefficients(lib):
    for dtype in lib.dtypes:
        for seed in range(10):
            rng = np.random.default_rng(seed)
            free = rng.integers(-50, 50, (60, 4))
            X = np.c_[free, free @ rng.integers(-2, 3, (4, 2))] * 2 ** rng.integers(0, 7, 6)
            X, y = X.astype(dtype), rng.normal(size=60).astype(dtype)
            fit, want = lib.fit_deficient(X, y), shortest(X, y)
            assert (fit.status, host(fit.rank), fit.solver) == ("rank_deficient", 5, "lstsq")
            assert host(fit.converged)
            assert host(fit.condition) == np.inf
            atol = 10 * tolerance(dtype) * np.abs(want).max()
            np.testing.assert_allclose(host(fit.coef), want, atol=atol)


@pytest.mark.parametrize("solver", ["auto", "lstsq", "gradient"])
def test_fitted_values_are_right_whatever_the_scales(eager, solver):
    for dtype in eager.dtypes:
        base, y = ordinary(p=3, dtype=dtype)
        X = np.c_[base, base[:, 0] * 2.0**40, base[:, 1] * 2.0**-40].astype(dtype)
        fit = eager.fit_deficient(X, y, solver=solver)
        assert host(fit.rank) == 4
        atol = tolerance(dtype) * (1000 if solver == "gradient" else 1) * y.std()
        np.testing.assert_allclose(eager.predict(fit, X), exact_fit(base, y).fitted, atol=atol)


def test_an_unrelated_column_in_other_units_leaves_the_dummies_shortest(eager):
    rng = np.random.default_rng(0)
    level = rng.integers(0, 3, 500)
    X = np.c_[np.eye(3)[level], rng.normal(size=500) * 1e-12].astype(eager.widest)
    y = (level + X[:, 3] * 1e12).astype(eager.widest)
    coef = host(eager.fit_deficient(X, y).coef)
    np.testing.assert_allclose(coef / [1, 1, 1, 1e12], [-1, 0, 1, 1], atol=tolerance(eager.widest))


def test_a_column_that_is_constant_to_rounding_gets_no_slope(lib):
    for dtype in lib.dtypes:
        X, y = ordinary(p=2, dtype=dtype)
        angle = X[:, 1]
        for constant in (np.full_like(angle, 0.1), np.sin(angle) ** 2 + np.cos(angle) ** 2):
            fit = lib.fit_deficient(np.c_[X, constant], y)
            assert host(fit.rank) == 3
            assert host(fit.coef)[2] == 0
            assert exact_fit(X, y).error(host(fit.coef)[:2]) <= 1


def test_start_end_and_duration_in_float32_keep_their_fit(lib):
    rng = np.random.default_rng(1)
    start, duration = 1.7e9 + rng.uniform(0, 1e6, 400), rng.uniform(1e4, 1e5, 400)
    X = np.c_[start, start + duration, duration].astype("f4")
    y = (duration * 1e-4 + rng.normal(0, 1e-3, 400)).astype("f4")
    fit = lib.fit_deficient(X, y)
    assert host(fit.rank) == 3
    assert np.std(lib.predict(fit, X) - y) < 1.1e-3


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_dummy_trap_is_found_at_millions_of_rows(dtype):
    level = np.random.default_rng(2).integers(0, 3, 3_000_000)
    with pytest.warns(af.RankWarning):
        fit = af.fit(np.eye(3, dtype=dtype)[level], level.astype(dtype))
    np.testing.assert_allclose(fit.coef, [-1, 0, 1], atol=tolerance(dtype))


@pytest.mark.parametrize(("dtype", "condition"), [("float32", 1e5), ("float64", 1e13)])
@pytest.mark.parametrize("p", [10, 100, 400])
def test_weak_directions_above_rounding_are_kept(dtype, condition, p):
    X = conditioned(np.random.default_rng(p), 4 * p, p, condition).astype(dtype)
    assert af.fit(X, X[:, 0]).rank == p + 1


def test_the_warning_names_the_columns_and_the_cure():
    X, y = ordinary(p=3)
    X = np.c_[X, X[:, 0] - X[:, 2]]
    with pytest.warns(af.RankWarning, match=r"'a', 'c', 'd' are .* drop 1 of") as caught:
        af.fit(X, y, names=["a", "b", "c", "d"])
    assert [warning.filename for warning in caught] == [__file__]


def test_normal_refuses_dependent_columns_that_cholesky_accepts():
    for seed in range(100):
        X, y = ordinary(seed, n=50, p=3, dtype=["float32", "float64"][seed % 2])
        with pytest.raises(ValueError, match="solver='lstsq'"):
            af.fit(np.c_[X, X[:, 0] * X.dtype.type(0.3)], y, solver="normal")


@pytest.mark.parametrize("solver", ["auto", "lstsq"])
def test_wide_data_gets_the_shortest_exact_fit(lib, solver, small_blocks):
    rng = np.random.default_rng(4)
    X = ((rng.normal(size=(20, 90)) + 5) * np.geomspace(1, 30, 90)).astype(lib.widest)
    y = rng.normal(size=(20, 2)).astype(lib.widest)
    weights = np.r_[0, 0, rng.uniform(0.5, 2, 18)].astype(lib.widest)
    fit, want = lib.fit_deficient(X, y, weights=weights, solver=solver), shortest(X, y, weights)
    assert (host(fit.rank), fit.solver) == (18, "normal" if solver == "auto" else solver)
    np.testing.assert_allclose(host(fit.coef), want, atol=tolerance(lib.widest) * abs(want).max())
    np.testing.assert_allclose(lib.predict(fit, X)[2:], y[2:], atol=tolerance(lib.widest))


def test_wide_data_with_repeated_rows_averages_them(eager):
    X, y = ordinary(n=6, p=15, dtype=eager.widest)
    X[1] = X[0]
    fit = eager.fit_deficient(X, y)
    assert host(fit.rank) == 5
    want = np.r_[y[:2].mean(), y[:2].mean(), y[2:]]
    np.testing.assert_allclose(eager.predict(fit, X), want, atol=10 * tolerance(eager.widest))


def test_wide_data_in_wild_units_is_still_fitted_exactly(eager):
    eager.require("float64")
    X, y = ordinary(n=10, p=14)
    X *= np.geomspace(1e-60, 1e60, 14)
    fit = eager.fit_deficient(X, y)
    assert host(fit.rank) == 10
    np.testing.assert_allclose(eager.predict(fit, X), y, atol=1e-11)


def test_one_row(eager):
    fit = eager.fit_deficient(np.array([[2, 3]], "f4"), np.array([7], "f4"))
    assert (host(fit.intercept), list(host(fit.coef)), host(fit.rank)) == (7, [0, 0], 1)


@pytest.mark.parametrize("shape", [(30, 4), (5, 5), (4, 30), (1, 1), (3, 12, 4)])
def test_lstsq_matches_the_pseudo_inverse(eager, shape):
    rng = np.random.default_rng(5)
    A = rng.integers(1, 20, shape).astype(eager.widest)
    A[..., -1] = A[..., 0]
    b = rng.normal(size=(*shape[:-1], 2)).astype(eager.widest)
    want = np.linalg.pinv(A.astype(float), rtol=1e-10) @ b
    atol = tolerance(eager.widest) * np.abs(want).max()
    np.testing.assert_allclose(host(eager.call(af.lstsq, A, b)), want, atol=atol)
    np.testing.assert_allclose(host(eager.call(af.lstsq, A, b[..., 0])), want[..., 0], atol=atol)


def test_lstsq_of_a_zero_matrix_is_zero(eager):
    for shape in [(5, 3), (3, 5)]:
        x = eager.call(af.lstsq, np.zeros(shape, "f4"), np.ones(shape[0], "f4"))
        assert not host(x).any()
