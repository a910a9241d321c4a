"""Polynomials, Fourier series, splines and the user's functions."""

import pickle
import tracemalloc

import dask.array as da
import jax
import numpy as np
import pytest
import scipy.sparse
from libraries import host
from oracle import exact_fit
from scipy.interpolate import LSQUnivariateSpline
from sklearn.linear_model import Ridge
from sklearn.preprocessing import PolynomialFeatures

import arrayfit as af

rng = np.random.default_rng(0)
x = rng.uniform(1, 9, 300)
y = np.sin(x) + 0.1 * rng.normal(size=300)
new = np.linspace(0.5, 9.5, 7)


def wave(x):
    return x * (x.sin() if hasattr(x, "sin") else x.__array_namespace__().sin(x))


def by_lstsq(columns):
    def design(x):
        return np.stack([np.ones_like(x), *columns(x)], axis=1)

    return design(new) @ np.linalg.lstsq(design(x), y)[0]


BASES = {
    "polynomial": (af.Polynomial(5), np.polynomial.Polynomial.fit(x, y, 5)(new)),
    "fourier": (
        af.Fourier(3, 7.5),
        by_lstsq(
            lambda x: [f(2 * np.pi * j * x / 7.5) for j in (1, 2, 3) for f in (np.sin, np.cos)]
        ),
    ),
    "knots": (af.Spline([6, 3]), LSQUnivariateSpline(np.sort(x), y[x.argsort()], [3, 6])(new)),
    "count": (
        af.Spline(3),
        LSQUnivariateSpline(np.sort(x), y[x.argsort()], np.quantile(x, [0.25, 0.5, 0.75]))(new),
    ),
    "functions": ((wave, lambda x: 1 / x), by_lstsq(lambda x: [x * np.sin(x), 1 / x])),
}


def fit_and_predict(x, y, weights, new, basis):
    return af.fit(x, y, weights=weights, basis=basis).predict(new)


@pytest.mark.parametrize("name", BASES)
def test_each_basis_on_each_backend(lib, small_blocks, name):
    basis, want = BASES[name]
    arrays = np.r_[x, 1e30, np.nan], np.r_[y, 0, 0], np.r_[np.ones(300), 0, 0], new
    got = lib.call(fit_and_predict, *(a.astype(lib.widest) for a in arrays), basis=basis)
    np.testing.assert_allclose(host(got), want, atol=1e-10 if lib.float64 else 2e-5)


@pytest.mark.parametrize("name", BASES)
def test_each_basis_in_batches_groups_and_streams(name):
    basis, want = BASES[name]
    X, Y = np.stack([x + 1, x])[..., None], np.stack([y, y])
    grouped = af.fit_groups(X.ravel(), Y.ravel(), np.repeat([0, 1], 300), basis=basis)
    found = [af.fit(X, Y, basis=basis).predict(new[:, None])[1], grouped.predict(new, [1] * 7)]
    if name != "count":
        total = af.Accumulator(basis)
        for rows in np.split(x.argsort(), [1, 2, 40, 200]):
            part = af.Accumulator(basis).update(x[rows], y[rows])
            total.merge(part if name == "functions" else pickle.loads(pickle.dumps(part)))
        found += [
            total.fit().predict(new),
            af.fit(da.from_array(x, 70), y, basis=basis).predict(new),
        ]
        np.testing.assert_allclose(
            total.fit().interval(new), af.fit(x, y, basis=basis).interval(new)
        )
    np.testing.assert_allclose(found, [want] * len(found), atol=1e-10)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("alpha", [None, 3.0])
@pytest.mark.parametrize("inputs", [1, 3])
def test_polynomial_coefficients_are_in_the_users_units(intercept, alpha, inputs):
    X = rng.integers(2, 60, (300, inputs)) / 8  # so that the powers are exact
    features = PolynomialFeatures(3, include_bias=False).fit(X)
    want = exact_fit(features.transform(X), y, intercept=intercept, ridge=alpha or 0)
    options = dict(intercept=intercept, penalty=alpha and af.Ridge(alpha))
    stream = af.Accumulator(af.Polynomial(3))
    for rows in np.array_split(X[:, 0].argsort(), 4):
        stream.merge(af.Accumulator(af.Polynomial(3)).update(X[rows], y[rows]))
    for fit in (af.fit(X, y, basis=af.Polynomial(3), **options), stream.fit(**options)):
        assert fit.names == tuple(n.replace(" ", "*") for n in features.get_feature_names_out())
        np.testing.assert_allclose([*fit.coef, fit.intercept], [*want.coef, want.intercept], 1e-9)
        np.testing.assert_allclose(fit.predict(X), want.fitted, atol=1e-11)


def test_wide_gradient_and_penalised_polynomials():
    with pytest.warns(af.RankWarning, match="smaller basis"):
        fit = af.fit(x[:4], y[:4], basis=af.Polynomial(6))
    np.testing.assert_allclose(fit.predict(x[:4]), y[:4])
    fit = af.fit(x, y, basis=af.Polynomial(3), solver="gradient")
    np.testing.assert_allclose(fit.coef, np.polyfit(x, y, 3)[2::-1], rtol=1e-6)
    want = Ridge(2.0).fit(np.vander(x[:4], 7)[:, :-1], y[:4]).coef_[::-1]
    fit = af.fit(x[:4], y[:4], basis=af.Polynomial(6), penalty=af.Ridge(2.0))
    np.testing.assert_allclose(fit.coef, want, rtol=1e-4)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
def test_a_cubic_in_calendar_years(cases, dtype):
    case = cases.cubic_in_years()
    years, rtol = case["x"].astype(dtype), 1e-5 if dtype == "float32" else 1e-12
    fit = af.fit(years, case["y"], basis=af.Polynomial(3))
    np.testing.assert_allclose(fit.predict(years), case["want_fitted"], atol=10 * rtol)
    s = fit.summary()
    np.testing.assert_allclose([s.estimate, s.stderr], [case["want"], case["want_se"]], rtol=rtol)


def test_powers_that_float32_cannot_hold_are_nan_and_not_zero():
    fit = af.fit((x * 1e8).astype("f4"), y.astype("f4"), basis=af.Polynomial(5))
    assert np.isnan(fit.coef[-1])
    np.testing.assert_allclose(fit.predict(new * 1e8), BASES["polynomial"][1], atol=1e-4)
    np.testing.assert_allclose(fit.summary().estimate[-1], np.polyfit(x, y, 5)[0] / 1e40, 1e-3)


def test_a_fourier_series_of_timestamps_and_of_whole_months():
    t = 1_750_000_000_000_000_000 + np.arange(200) * 7
    fit = af.fit(t, np.sin(2 * np.pi * (t % 100) / 100), basis=af.Fourier(1, 100))
    np.testing.assert_allclose(fit.coef, [1, 0], atol=1e-12)
    for months, year in ((np.arange(300), 12), (2000 + np.arange(300) / 12, 1)):
        with pytest.warns(af.RankWarning, match=r"column 'sin\(12"):  # it is zero at each month
            fit = af.fit(months, y, basis=af.Fourier(6, year))
        assert np.abs(fit.coef).max() < 1


def test_derivatives_through_a_polynomial():
    def ours(x, y):
        fit = af.fit(x, y, basis=af.Polynomial(2))
        return fit.coef.sum() + fit.intercept + fit.predict(x[:3] + 1).sum()

    def theirs(x, y):
        coef = jax.numpy.polyfit(x, y, 2)
        return coef.sum() + jax.numpy.polyval(coef, x[:3] + 1).sum()

    with jax.enable_x64(True):
        got, want = (jax.grad(f, (0, 1))(x[:20], y[:20]) for f in (ours, theirs))
    np.testing.assert_allclose(got, want, atol=1e-9)


@pytest.mark.parametrize("basis", [af.Polynomial(20), [np.log, lambda x: np.vander(x, 9)[:, :-1]]])
def test_a_basis_is_expanded_a_block_at_a_time(basis):
    x = np.linspace(1, 2, 2_000_000)
    tracemalloc.start()
    af.fit(x, x, basis=basis).predict(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * x.nbytes


def test_names():
    assert af.fit(x, y, basis=[np.log, lambda x: x], names="t").names == ("log(t)", "f1(t)")
    assert af.fit(x, y, basis={"root": np.sqrt}).names == ("root",)
    assert af.fit(x, y, basis=af.Fourier(1, 12)).names == ("sin(2*pi*x0/12)", "cos(2*pi*x0/12)")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: af.Polynomial(0), "degree must"),
        (lambda: af.Polynomial(2.5), "degree must"),
        (lambda: af.Fourier(2, 0), "period must"),
        (lambda: af.Spline([1, 1]), "distinct"),
        (lambda: af.Accumulator(af.Spline(3)), "positions"),
        (lambda: af.fit(x, y, basis=3), "basis must be"),
        (lambda: af.fit(x, y, basis=[np.sum]), "for each row"),
        (lambda: af.fit(x, y, basis=[lambda x: x - x.mean()]), "other rows"),
        (lambda: af.fit(np.sort(x), y, basis=[lambda x: x - x.min()]), "other rows"),
        (lambda: af.fit(x - 5, y, basis=[np.log]), r"log\(x0\) has NaN at row"),
        (lambda: af.fit(x - 5, y, basis=[np.log], missing="drop"), r"log\(x0\) has NaN"),
        (lambda: af.fit(np.r_[x[1:], np.nan], y, basis=af.Spline(2)), "NaN at row 299"),
        (lambda: af.fit(np.ones((300, 50)), y, basis=af.Polynomial(9)), "at most 20,000"),
        (
            lambda: (
                af.Accumulator().update(x, y).merge(af.Accumulator(af.Polynomial(2)).update(x, y))
            ),
            "another basis",
        ),
    ],
)
def test_refusals(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@pytest.mark.parametrize(("origin", "unit"), [(1.7e9, 400), (-5e6, 1e6), (1990, 3)])
@pytest.mark.parametrize("options", [{}, dict(intercept=False), dict(penalty=af.Ridge(1e-3))])
def test_a_streamed_spline_is_the_one_in_memory(origin, unit, options):
    X = origin + unit * np.c_[x, x[::-1].round()]
    basis, total = af.Spline([origin + unit * 5, origin + unit * 5.5]), af.Accumulator()
    for rows in np.split(x.argsort(), [1, 2, 40, 155, 200]):
        total.merge(af.Accumulator(basis).update(X[rows], y[rows]))
    np.testing.assert_allclose(
        total.fit(**options).coef, af.fit(X, y, basis=basis, **options).coef, 1e-7
    )


def test_splines_of_long_integers_sparse_columns_and_far_knots():
    steps = np.arange(300)
    want = af.fit(steps, y, basis=af.Spline(4)).predict(steps)
    for X in (1_700_000_000_000_000_000 + 3 * steps, scipy.sparse.csr_array(steps[:, None])):
        np.testing.assert_allclose(af.fit(X, y, basis=af.Spline(4)).predict(X), want, atol=1e-12)
    with pytest.warns(af.RankWarning):
        fit = af.fit(x, y, basis=af.Spline([-1, 3, 6, 20]))
    np.testing.assert_allclose(fit.predict(new), BASES["knots"][1])
