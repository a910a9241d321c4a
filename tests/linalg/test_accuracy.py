"""The accuracy contract, against exact answers."""

from functools import cache

import numpy as np
import pytest
from libraries import host
from oracle import exact_fit
from problems import conditioned, hard, ordinary

import arrayfit as af
from arrayfit.backends import NUMPY
from arrayfit.linalg.normal import _estimate_inverse_norm

DTYPES = ["float32", "float64"]


@cache
def solved(seed, dtype):
    X, y, weights = hard(seed, dtype)
    weights = weights if seed % 3 else np.ones_like(weights)
    return X, y, weights, exact_fit(X, y, weights)


def in_layout(X, seed):
    """C order, Fortran order, or a view with gaps."""
    return [X, np.asfortranarray(X), np.repeat(X, 2, axis=1)[:, ::2]][seed % 3]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("solver", ["auto", "lstsq"])
def test_meets_the_qr_bound_on_hard_problems(lib, optimised, dtype, solver):
    lib.require(dtype)
    routes = set()
    for seed in range(60):
        X, y, weights, exact = solved(seed, dtype)
        weights = weights if seed % 3 or lib.traced else None
        fit = lib.fit(in_layout(X, seed // 3), y, weights=weights, solver=solver)
        assert fit.status == "ok", seed
        assert exact.error(host(fit.coef)) <= 1, seed
        routes.add(str(fit.solver))
    assert routes == ({"normal", "lstsq"} if solver == "auto" else {"lstsq"})


@pytest.mark.parametrize("dtype", DTYPES)
def test_normal_meets_the_bound_or_refuses(dtype):
    refusals = []
    for seed in range(60):
        X, y, weights, exact = solved(seed, dtype)
        try:
            assert exact.error(af.fit(X, y, weights=weights, solver="normal").coef) <= 1, seed
        except ValueError as refusal:
            refusals.append((str(refusal), exact.condition))
    assert refusals
    assert all("lstsq" in message for message, _ in refusals)
    assert min(condition for _, condition in refusals) > (50 if dtype == "float32" else 1e6)


@pytest.mark.parametrize("dtype", DTYPES)
def test_predictions_are_as_good_as_qr(eager, dtype):
    eager.require(dtype)
    eps = np.finfo(dtype).eps
    for seed in range(30):
        X, y, weights, exact = solved(seed, dtype)
        fitted = eager.predict(eager.fit(X, y, weights=weights), X)
        # A backward-stable fit loses one factor of the condition, on the residual alone.
        residual = np.linalg.norm(np.sqrt(weights) * (y - exact.fitted))
        sizes = np.linalg.norm(exact.column_norms * exact.coef) + np.linalg.norm(y)
        allowed = max(10 * eps * (sizes + exact.condition * residual), 1e-12 * exact.spread)
        assert np.linalg.norm(np.sqrt(weights) * (fitted - exact.fitted)) <= allowed, seed


@pytest.mark.parametrize("condition", [1, 1e4, 1e11])
def test_without_an_intercept(eager, condition):
    eager.require("float64")
    rng = np.random.default_rng(1)
    X = conditioned(rng, 100, 4, condition) * [1e-80, 1, 5, 1e90]
    y = rng.normal(3, 1, 100)
    fit = eager.fit(X, y, intercept=False)
    assert exact_fit(X, y, intercept=False).error(host(fit.coef)) <= 1
    assert host(fit.intercept) == 0
    assert host(fit.rank) == 4


@pytest.mark.parametrize("solver", ["auto", "lstsq"])
def test_many_blocks_of_sorted_float32_timestamps(lib, solver, small_blocks):
    rng = np.random.default_rng(2)
    n = 3001
    X = np.c_[1.75e9 + np.linspace(0, 3600, n), rng.normal(size=n)].astype("f4")
    y = (20 + 0.005 * (X[:, 0] - X[0, 0]) + X[:, 1] + rng.normal(0, 0.1, n)).astype("f4")
    exact = exact_fit(X, y)
    fit = lib.fit(X, y, solver=solver)
    assert exact.error(host(fit.coef)) <= 1
    np.testing.assert_allclose(lib.predict(fit, X), exact.fitted, atol=1e-5 * y.std())


@pytest.mark.parametrize("solver", ["auto", "lstsq"])
def test_float32_dummies_keep_five_digits_at_millions_of_rows(lib, solver):
    """Repeated values round the same way each time, the worst case for a long sum."""
    level = np.random.default_rng(3).integers(0, 4, 2_000_000)
    X, means = np.eye(4, dtype="f4")[level][:, 1:], np.array([0.1, 1.7, -2.3, 4.9], "f4")
    fit = lib.fit(X, means[level], solver=solver)
    np.testing.assert_allclose(host(fit.coef), means[1:].astype(float) - means[0], rtol=1e-5)


@pytest.mark.parametrize("dtype", DTYPES)
def test_an_outlier_or_a_dominant_weight_does_not_spoil_the_shift(dtype):
    X, y = ordinary(n=3000, p=2, dtype=dtype)
    X[0] = 1e12
    for weights in (None, np.r_[1e-30, np.ones(2999)], np.r_[np.zeros(2990), np.ones(10)]):
        exact = exact_fit(X[:, :1], y, weights)
        assert exact.error(af.fit(X[:, :1], y, weights=weights).coef) <= 1


@pytest.mark.parametrize(("dtype", "unit"), [("float32", 1e25), ("float64", 1e250)])
@pytest.mark.parametrize("power", [-1, 1])
def test_extreme_units_of_y_and_of_the_weights(eager, dtype, unit, power):
    eager.require(dtype)
    X, y = ordinary(dtype=dtype)
    factor = np.array(2.0 ** (power * round(np.log2(unit))), dtype)
    weights = np.linspace(1, 2, len(y), dtype=dtype)
    fit = eager.fit(X, y * factor, weights=weights * factor)
    assert exact_fit(X, y, weights).error(host(fit.coef) / factor) <= 1


@pytest.mark.parametrize("solver", ["auto", "gradient"])
def test_long_integers_are_shifted_before_they_round(lib, solver):
    start, dtype = (1_750_000_000_123_456_789, "i8") if lib.float64 else (1_750_000_001, "i4")
    steps = np.arange(50) * 3
    X, y = (start + steps).astype(dtype), (2.0 + 0.5 * steps).astype(lib.widest)
    fit = lib.fit(X, y, solver=solver)
    assert host(fit.coef).dtype == lib.widest
    np.testing.assert_allclose(host(fit.coef), [0.5], rtol=1e-5)
    np.testing.assert_allclose(lib.predict(fit, X), y, atol=1e-3)


def test_a_float64_target_keeps_its_digits_beside_float32_columns():
    X, y = ordinary(dtype="float32")
    y = 1e9 + y.astype(float) * 1e-3
    assert exact_fit(X, y).error(af.fit(X, y).coef) <= 1


def test_condition_is_that_of_the_centred_unit_columns(eager):
    eager.require("float64")
    for seed in range(12):
        X, y, weights, exact = solved(seed, "float64")
        condition = host(eager.fit(X, y, weights=weights).condition)
        assert condition == pytest.approx(exact.condition, rel=0.01)


def test_known_line(lib):
    x = np.array([150, 200, 250, 300, 350, 400, 600], lib.widest)
    y = np.array([6450, 7450, 8450, 9450, 11450, 15450, 18450], lib.widest)
    fit, rel = lib.fit(x, y), 1e-13 if lib.float64 else 1e-5
    assert host(fit.intercept) == pytest.approx(1771.8085106383014, rel=rel)
    assert host(fit.coef) == pytest.approx([28.77659574468084], rel=rel)


@pytest.mark.parametrize("p", [130, 1100])
def test_many_correlated_columns(p):
    rng = np.random.default_rng(p)
    steps = rng.integers(-9, 10, (3 * p, p))
    X, coef = np.cumsum(steps, axis=1) + 1000.0, rng.integers(-9, 10, p)  # y is exact
    fit = af.fit(X, X @ coef, solver="normal")
    np.testing.assert_allclose(fit.coef, coef, atol=1e-11)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kernels", ["Haswell", "SkylakeX"])
def test_long_rows_by_each_product(monkeypatch, dtype, kernels):
    """Long blocks take other products, and are not copied or shifted where that is needless."""
    monkeypatch.setattr("arrayfit.backends.numpy.products.blas_architectures", lambda: {kernels})
    for seed in range(6):
        rng, intercept = np.random.default_rng(seed), seed % 2 == 0
        X = rng.integers(0, 2, (9001, 3 + seed)) * 0.1 + rng.choice([0, 0.01, 3 * intercept])
        X, y = X.astype(dtype), (X.sum(axis=1) > X.sum(axis=1).mean()).astype(dtype) / 3
        X = np.asfortranarray(X[::-1])[::-1] if seed == 5 else in_layout(X, seed // 2)
        fit, exact = af.fit(X, y, intercept=intercept), exact_fit(X, y, intercept=intercept)
        assert exact.error(fit.coef) <= 1, seed
        assert np.linalg.norm(fit.predict(X) - exact.fitted) <= exact.bound, seed


@pytest.mark.parametrize("offset", [0, 2, 1e6])
def test_many_rows_are_predicted_to_rounding_at_any_offset(eager, offset):
    rng = np.random.default_rng(0)
    X = (offset + rng.normal(size=(20_000, 2))).astype("f4")
    exact = (X.astype(float) - offset) @ [2, -3]
    fitted = eager.predict(eager.fit(X, exact.astype("f4")), X)
    np.testing.assert_allclose(fitted, exact, atol=1e-6 * np.abs(exact).max(), rtol=0)


@pytest.mark.parametrize("weak", ["pair", "all", "alternating", "none"])
def test_the_weakness_of_many_columns_is_estimated_well(weak):
    p = 400
    directions = {"pair": np.eye(p)[7] - np.eye(p)[300], "all": np.ones(p)}
    direction = directions.get(weak, (-1.0) ** np.arange(p) * (weak != "none"))
    inverse = np.eye(p) + 1e6 * np.outer(direction, direction)
    root = np.linalg.cholesky(inverse)
    size = _estimate_inverse_norm(NUMPY, root).item()
    assert size == pytest.approx(np.linalg.norm(inverse), rel=0.3)
