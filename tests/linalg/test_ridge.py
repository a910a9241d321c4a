"""The ridge penalty."""

import jax
import numpy as np
import pytest
from libraries import host
from oracle import exact_fit
from problems import hard, ordinary
from sklearn.linear_model import Ridge

import arrayfit as af


def ridge(X, y, alpha, weights=None, **options):
    return af.fit(X, y, weights=weights, penalty=af.Ridge(alpha), **options)


@pytest.mark.parametrize("solver", ["auto", "lstsq", "gradient"])
@pytest.mark.parametrize("shape", [(60, 4), (8, 20)])
def test_matches_scikit_learn_for_each_target(lib, shape, solver):
    X, Y = ordinary(0, *shape, k=3, dtype=lib.widest)
    weights, alphas = np.linspace(0, 7, len(X), dtype=X.dtype), np.array([0.1, 30, 1e4], X.dtype)
    want = Ridge(alphas, solver="svd").fit(X.astype(float), Y, sample_weight=weights.astype(float))
    fit = lib.call(ridge, X, Y, alphas, weights, solver=solver)
    assert fit.status == "ok"
    atol = (1e-7 if solver == "gradient" else 1e-11) if lib.float64 else 1e-4
    np.testing.assert_allclose(lib.predict(fit, X)[1:], want.predict(X)[1:], atol=atol)
    np.testing.assert_allclose(host(fit.coef), want.coef_.T, atol=10 * atol)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("solver", ["auto", "lstsq"])
def test_meets_the_bound_on_hard_problems(dtype, solver):
    for seed in range(40):
        X, y, weights = hard(seed, dtype)
        alpha = 10.0 ** np.random.default_rng(seed).uniform(-12, 4)
        fit = ridge(X, y, alpha, weights, solver=solver)
        assert exact_fit(X, y, weights, ridge=alpha).error(fit.coef) <= 1, seed


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_wide_data_with_a_dominant_column_and_repeated_rows(dtype):
    X, y = ordinary(n=7, p=12, dtype=dtype)
    X[:, 3] *= 1e8 if dtype == "float64" else 1e4
    X[1] = X[0]
    exact, fit = exact_fit(X, y, ridge=0.5), ridge(X, y, 0.5)
    assert fit.solver == "lstsq"
    np.testing.assert_allclose(fit.coef, exact.coef, rtol=1e-9 if dtype == "float64" else 1e-3)


def test_wide_data_needs_no_square_of_the_columns():
    X, y = ordinary(n=10, p=300_000)
    A = X - X.mean(axis=0)
    want = A.T @ np.linalg.solve(A @ A.T + 1e7 * np.eye(10), y - y.mean())
    for solver in ("normal", "lstsq"):
        np.testing.assert_allclose(ridge(X, y, 1e7, solver=solver).coef, want, atol=1e-18)


def test_the_intercept_is_free(lib, cases):
    lib.require("float64")
    case = cases.ridge_free_intercept()
    fit = lib.call(ridge, case["X"], case["y"], alpha=case["alpha"])
    np.testing.assert_allclose(np.r_[host(fit.intercept), host(fit.coef)], case["want"], rtol=1e-12)


def test_only_a_zero_alpha_warns_of_rank():
    X, y = ordinary(p=2)
    X = X[:, [0, 1, 1]]
    half = exact_fit(X[:, :2], y).coef[1] / 2
    for alpha in (1e-9, 1e-60):
        assert ridge(X, y, alpha).coef[1:].sum() == pytest.approx(2 * half)
    with pytest.warns(af.RankWarning):
        assert ridge(X, y, 0).coef[1:] == pytest.approx([half, half])


def test_an_alpha_for_each_member_of_a_batch():
    X, y = ordinary(n=30, batch=(3,))
    alphas = np.array([1.0, 10, 100])
    want = [exact_fit(X[i], y[i], ridge=alphas[i]).coef for i in range(3)]
    np.testing.assert_allclose(ridge(X, y, alphas).coef, want, rtol=1e-11)


def test_alphas_too_far_apart_are_refused():
    X, Y = ordinary(k=2)
    with pytest.raises(ValueError, match="too far apart"):
        ridge(X * [1e-30, 1, 1, 1], Y, [0, 1])


@pytest.mark.parametrize("alpha", [-1, np.nan, np.inf, [1, -1]])
def test_a_bad_alpha(alpha):
    X, Y = ordinary(k=2, dtype="float32")
    with pytest.raises(ValueError, match="alpha must be finite and zero or more"):
        ridge(X, Y, alpha)
    fit = jax.jit(ridge)(X, Y, np.broadcast_to(np.float32(alpha), 2))
    assert fit.status == "invalid_input"


def test_bad_penalty_arguments():
    X, Y = ordinary(k=2)
    with pytest.raises(ValueError, match=r"alpha has shape \(3,\)"):
        ridge(X, Y, [1, 2, 3])
    with pytest.raises(TypeError, match=r"af\.Ridge"):
        af.fit(X, Y, penalty=1.0)
