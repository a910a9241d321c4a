"""Input that reads as one thing and would be fitted as another, and designs too large to make."""

import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import interp1d

import arrayfit as af


@pytest.fixture
def data():
    rng = np.random.default_rng(4)
    a, b = rng.normal(size=(2, 90))
    price = np.exp(2 + 0.5 * a + rng.normal(0, 0.2, 90))
    return pd.DataFrame(dict(a=a, b=b, dose=np.arange(90) % 5, site=np.arange(90) % 2, price=price))


@pytest.mark.parametrize(
    ("right", "spelling"),
    [
        ("a*(b - 1)", "I(b - 1)"),
        ("b:(a - 1)", "I(a - 1)"),
        ("a + (b - 1)", "outside brackets"),
        ("a*b*a", "I(a*b*a)"),
        ("(a*b)^2", "I((a*b)^2)"),
        ("(a/b)^3", "I((a/b)^3)"),
    ],
)
def test_arithmetic_that_would_be_ignored_is_refused(data, right, spelling):
    with pytest.raises(ValueError, match="not arithmetic") as error:
        af.fit_formula(f"price ~ {right}", data)
    assert spelling in str(error.value)


@pytest.mark.parametrize("right", ["(a + b)^2", "a*(a + b)", "a*b - 1", "(1 + a)*b"])
def test_operations_on_terms_stay(data, right):
    assert set(af.fit_formula(f"price ~ {right}", data).names) == {"a", "b", "a:b"}


def test_poly_needs_more_values_than_its_degree(data):
    with pytest.raises(ValueError, match="has 5"):
        af.fit_formula("price ~ poly(dose, 5)", data)
    want = np.polyval(np.polyfit(data.dose, data.price, 4), 1.5)
    assert_allclose(af.fit_formula("price ~ poly(dose, 4)", data).predict({"dose": [1.5]}), want)


@pytest.mark.filterwarnings("ignore")
def test_a_group_with_too_few_values_for_poly_is_nan(data):
    data["dose"] = np.where(data.site == 0, data.dose % 3, data.dose)
    fit = af.fit_formula("price ~ poly(dose, 3)", data, groups="site")
    own = data[data.site == 1]
    want = np.polyval(np.polyfit(own.dose, own.price, 3), 1.5)
    assert_allclose(fit.predict({"dose": [1.5, 1.5], "site": [0, 1]}), [np.nan, want])


@pytest.mark.parametrize("function", [np.log, np.log1p, np.sqrt])
@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame])
def test_a_transformed_target_is_not_predicted_from_itself(data, function, library):
    table = library(data.to_dict("list"))
    with pytest.raises(ValueError, match="transform of the column 'price'"):
        af.fit(table, function(table["price"]))


@pytest.mark.parametrize("left", ["log(price)", "sqrt(price)", "price / 1000"])
@pytest.mark.parametrize("groups", [None, "site"])
def test_raw_values_are_not_scored_as_the_left_side(data, left, groups):
    fit = af.fit_formula(f"{left} ~ a", data, groups=groups)
    with pytest.raises(ValueError, match="'price' itself"):
        fit.score(data[["a", "site"]], data.price.to_numpy())
    right = eval(left, {"log": np.log, "sqrt": np.sqrt, "price": data.price.to_numpy()})
    assert_allclose(fit.score(data[["a", "site"]], right).r2, fit.score(data).r2)


def test_a_useless_fit_is_still_scored(data):
    fit, y = af.fit_formula("b / 100 ~ dose", data), data.b.to_numpy() / 100
    assert_allclose(fit.score(data[["dose"]], y).r2, np.corrcoef(data.dose, y)[0, 1] ** 2)


@pytest.mark.filterwarnings("ignore::arrayfit.RankWarning")
def test_r_beside_a_constant_column_does_not_hide_a_fall(data):
    X = data[["a"]].assign(one=1.0)
    assert np.isnan(af.fit(X, -data.price).summary().r)
    assert_allclose(af.fit(X, data.price).summary().r, data.a.corr(data.price))


def test_own_sine_that_is_only_rounding_is_zero():
    t = np.arange(80.0)
    y = np.sin(np.pi * t / 2) + np.random.default_rng(0).normal(0, 0.1, 80)
    with pytest.warns(af.RankWarning):
        fit = af.fit(t, y, basis=[lambda t: np.sin(np.pi * t / 2), lambda t: np.sin(np.pi * t)])
    assert_allclose(fit.coef, [np.polyfit(np.sin(np.pi * t / 2), y, 1)[0], 0], atol=1e-12)


def test_own_columns_in_tiny_units_are_kept():
    t = np.arange(1.0, 40)
    basis = [lambda t: 1e-20 * t, lambda t: np.where(t >= 7, 1e-20, -1e-20)]
    y = 3 * t + np.where(t >= 7, 2, -2)
    assert_allclose(af.fit(t, y, basis=basis).coef, [3e20, 2e20])


def test_single_rows_show_that_a_basis_reads_other_rows():
    with pytest.raises(ValueError, match="other rows"):
        af.Accumulator([lambda x: x / x.max()]).update([[3.0]], [1.0])
    stream = af.Accumulator([interp1d([0, 4], [0, 8])])
    for x in (1.0, 3.0, 4.0):
        stream.update([[x]], [6 * x])
    assert_allclose(stream.fit().coef, [3])


@pytest.mark.parametrize(
    "right",
    ["hashed(a, levels=10**9)", "+".join(f"bs(a + {j}, df=900)" for j in range(900))],
    ids=["hashed", "splines"],
)
def test_wide_transforms_are_refused_before_all_are_made(data, right):
    with pytest.raises(ValueError, match="limit is 20,000"):
        af.fit_formula(f"price ~ {right}", data)


@pytest.mark.skipif(sys.platform != "linux", reason="limits the address space")
def test_dummies_that_memory_cannot_hold_are_refused():
    script = """
import resource, numpy as np, pandas as pd, pytest, arrayfit as af
resource.setrlimit(resource.RLIMIT_DATA, (2**33, 2**33))
table = pd.DataFrame(dict(g=pd.Categorical(np.arange(300_000) % 9000), y=1.0))
for call in (lambda: af.fit(table, "y"), lambda: af.fit_formula("y ~ g", table)):
    with pytest.raises(ValueError, match="limit of the memory"):
        call()
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


@pytest.mark.parametrize("key", ["price", ["price"]])
def test_a_transformed_column_is_scored_under_its_old_name(data, key):
    fit = af.fit_formula("log(price) ~ a", data)
    want = np.corrcoef(data.a, np.log(data.price))[0, 1] ** 2
    assert_allclose(fit.score(data[["a"]], np.log(data[key])).r2, want)
    assert_allclose(fit.score(data[["a"]], data[["price"]]).r2, want)
    with pytest.raises(ValueError, match="'price' itself"):
        fit.score(data[["a"]], data.price)


def test_lstsq_keeps_every_column(data):
    assert_allclose(af.lstsq(data[["a", "b"]], data.b), [0, 1], atol=1e-14)
