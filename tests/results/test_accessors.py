"""What a result tells about the data that it read."""

import numpy as np
import pandas as pd
import pytest

import arrayfit as af

TABLE = pd.DataFrame(
    {
        "price": [3.0, 5.0, 6.0, 9.0, np.nan, 14.0, 15.0, 19.0],
        "area": [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 9.0],
        "city": list("abababab"),
    }
)


def test_a_formula_tells_its_columns_and_its_left_side():
    fit = af.fit_formula("log(price) ~ area + city", TABLE)
    assert [(each.name, each.levels) for each in fit.inputs] == [
        ("area", None),
        ("city", ("a", "b")),
    ]
    assert (fit.targets, fit.n_dropped) == (("log(price)",), 1)
    assert (fit.from_table, fit.has_intercept, fit.has_intervals) == (True, True, True)
    y, fitted, weights = fit.observed(TABLE)
    np.testing.assert_array_equal(y, np.log(TABLE.price))
    np.testing.assert_array_equal(fitted[~np.isnan(y)], fit.predict(TABLE.dropna()))
    assert weights is None


def test_an_array_has_no_names():
    fit = af.fit(TABLE.area.to_numpy(), np.arange(8.0), intercept=False, penalty=af.Ridge(1))
    assert ([each.name for each in fit.inputs], fit.targets, fit.n_dropped) == (["x0"], None, 0)
    assert (fit.from_table, fit.has_intercept, fit.has_intervals) == (False, False, False)


def test_groups_and_curves_tell_the_same():
    grouped = af.fit_groups(TABLE, "price", "city", missing="drop")
    curve = af.fit_curve("exponential", TABLE[["area", "price"]], "price", missing="drop")
    assert grouped.group_column == "city"
    for fit in (grouped, curve):
        assert (fit.inputs[0].name, fit.targets, fit.n_dropped.sum()) == ("area", ("price",), 1)
        np.testing.assert_array_equal(fit.observed(TABLE)[1], fit.predict(TABLE))


def test_a_fit_moves_to_numpy():
    torch = pytest.importorskip("torch")
    x = torch.arange(8.0, requires_grad=True)
    fit = af.fit(x, x.detach() ** 2).to_numpy()
    assert type(fit.coef) is np.ndarray
    np.testing.assert_allclose(fit.predict([0.0, 1.0]), [-7, 0], atol=1e-4)
