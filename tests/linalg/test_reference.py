"""Reported failures of other tools, textbook answers and real tables."""

import csv

import numpy as np
import pytest
from libraries import host
from oracle import exact_fit

import arrayfit as af

TARGETS = {
    "airquality": "Ozone",
    "auto_mpg": "mpg",
    "california_housing": "median_house_value",
    "cement": "y",
    "diabetes": "target",
    "diamonds": "price",
    "grunfeld": "invest",
    "mtcars": "mpg",
    "prestige": "prestige",
    "puromycin": "rate",
    "stackloss": "stack.loss",
    "winequality-red": "quality",
}


def numeric_table(path, target):
    """The complete rows of the numeric columns, as X and y."""
    lines = path.read_text().splitlines()
    header, *rows = csv.reader(lines, delimiter=";" if ";" in lines[0] else ",")
    columns = {}
    for name, cells in zip(header, zip(*rows, strict=True), strict=True):
        try:
            columns[name] = [np.nan if cell in ("", "NA", "?") else float(cell) for cell in cells]
        except ValueError:
            continue
    table = np.array([columns.pop(target), *columns.values()]).T
    table = table[~np.isnan(table).any(axis=1)]
    return table[:, 1:], table[:, 0]


def assert_line(fit, want, dtype, rtol=None):
    rtol = rtol or (1e-5 if dtype == np.float32 else 1e-11)
    np.testing.assert_allclose(np.r_[host(fit.intercept), host(fit.coef)], want, rtol=rtol)


@pytest.mark.parametrize(
    "name",
    [
        "mixed_units",
        "epoch_seconds",
        "float32_age_income",
        "float32_tall_correlated",
        "gradient_descent_raw_units",
    ],
)
def test_full_rank_cases(lib, cases, name):
    case = getattr(cases, name)()
    lib.require(case["X"].dtype)
    assert_line(lib.fit(case["X"], case["y"]), case["want"], case["X"].dtype)


def test_cubic_in_years(lib, cases):
    lib.require("float64")
    case = cases.cubic_in_years()
    fitted = lib.predict(lib.fit(case["X"], case["y"]), case["X"])
    np.testing.assert_allclose(fitted, case["want_fitted"], atol=1e-8)


@pytest.mark.parametrize("name", ["dummy_trap", "empty_column"])
def test_rank_cases(lib, cases, name):
    case = getattr(cases, name)()
    X, y = case["X"].astype(lib.widest), case["y"].astype(lib.widest)
    fit = lib.fit_deficient(X, y)
    assert host(fit.rank) == case["want_rank"]
    assert_line(fit, case["want"], X.dtype)


def test_zero_weights_and_a_missing_value(lib, cases):
    lib.require("float64")
    case = cases.zero_weights()
    fit = lib.fit(case["X"], case["y"], weights=case["w"])
    assert_line(fit, case["want"], np.float64)
    assert host(fit.n_obs) - host(fit.rank) == case["want_df"]
    case = cases.one_missing_value()
    assert_line(lib.fit(case["X"], case["y"], missing="drop"), case["want"], np.float64)


def test_gradient_in_raw_units(eager, cases):
    eager.require("float64")
    case = cases.gradient_descent_raw_units()
    assert_line(eager.fit(case["X"], case["y"], solver="gradient"), case["want"], None, 1e-6)


def test_metric_cases(lib, cases):
    def metric(function, case):
        y, pred = (
            v.astype(lib.widest) if v.dtype == "f8" else v for v in (case["y"], case["pred"])
        )
        return host(lib.call(function, y, pred))

    case = cases.r2_large_mean()
    assert metric(af.metrics.r2, case) == pytest.approx(case["want"], rel=1e-6)
    assert np.isnan(metric(af.metrics.r2, cases.r2_constant_target()))
    for case in (cases.mse_uint8(), cases.mse_column_against_vector()):
        assert metric(af.metrics.mse, case) == pytest.approx(case["want"], rel=1e-6, abs=0)


def test_r2_is_centred_without_an_intercept(eager, cases):
    case = cases.r2_without_intercept()
    X, y = (eager.array(case[name].astype(eager.widest)) for name in "Xy")
    r2 = af.fit(X, y, intercept=False).score(X, y).r2
    assert host(r2) == pytest.approx(case["want"], rel=1e-5)


def test_boston(eager, reference):
    eager.require("float64")
    X, y = numeric_table(reference / "textbook" / "boston.csv", "MEDV")
    X_train, X_test, y_train, y_test = eager.call(af.split, X, y, test_size=0.2, seed=1)
    r2 = af.fit(X_train, y_train).score(X_test, y_test).r2
    assert host(r2) == pytest.approx(0.7634174432138463, abs=1e-13)


def test_accidents(eager, reference):
    path = reference / "textbook" / "accidents.csv"
    x, y = np.loadtxt(path, eager.widest, delimiter=",", skiprows=1, usecols=(13, 3), unpack=True)
    assert_line(eager.fit(x, y), [142.71201717265396, 1.2563942738769837e-04], x.dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("table", TARGETS)
@pytest.mark.slow
def test_gradient_matches_the_closed_form_on_real_tables(reference, table, dtype):
    X, y = numeric_table(reference / "real" / f"{table}.csv", TARGETS[table])
    X, y = X.astype(dtype), y.astype(dtype)
    exact, fit = exact_fit(X, y), af.fit(X, y, solver="gradient")
    assert fit.converged
    allowed = (1e-3 if dtype == "float32" else 1e-6) * y.std()
    np.testing.assert_allclose(fit.predict(X), exact.fitted, rtol=0, atol=allowed)
    assert exact.error(af.fit(X, y).coef) <= 1


def test_every_real_table_is_covered(reference):
    assert {path.stem for path in (reference / "real").glob("*.csv")} == set(TARGETS)
