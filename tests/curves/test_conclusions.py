"""What a curve's fit claims: its status, its errors on a bound, and its intervals."""

import jax
import numpy as np
import pandas as pd
import pytest

import arrayfit as af

rng = np.random.default_rng(7)
x = np.linspace(0.5, 6, 30)
noise = rng.normal(0, 0.02, 30)
y = 5 * x / (2 + x) + noise


@pytest.mark.parametrize("start", [None, [-30, -20]])
def test_a_negative_km_is_not_ok(start):
    convex = x + 0.05 * x**2 + noise
    with pytest.warns(af.ConvergenceWarning, match="km is negative"):
        fit = af.fit_curve("michaelis_menten", x, convex, start=start)
    assert not fit.converged
    assert np.isnan(fit.stderr).all()
    assert "km is negative" in str(fit.summary())
    assert af.fit_curve("michaelis_menten", x, convex, bounds={"km": (-99, -7)}).status == "ok"


def test_a_negative_weibull_shape_is_not_ok():
    heavy = (x / 2) ** -3 * np.exp(-((x / 2) ** -2))
    with pytest.warns(af.ConvergenceWarning, match="k is negative"):
        assert not af.fit_curve("weibull", x, heavy, start=[1, 1.5, -1.5]).converged


def test_a_width_is_positive_from_any_start():
    peak = np.exp(-((x - 3) ** 2)) + noise
    fit, want = (af.fit_curve("gaussian", x, peak, start=[1, 3, w]) for w in (-1, 1))
    np.testing.assert_allclose(fit.params, want.params)
    np.testing.assert_allclose(fit.summary().cov, want.summary().cov, atol=1e-12)


@pytest.mark.parametrize("model", ["michaelis_menten", lambda x, vmax, km: vmax * x / (km + x)])
@pytest.mark.parametrize(("limits", "km"), [((3, 9), 3), ((0.1, 1.5), 1.5)])
def test_a_parameter_on_its_bound_is_a_constant(model, limits, km):
    fit = af.fit_curve(model, x, y, bounds={"km": limits})
    column = x / (km + x)
    vmax, (squares,) = np.linalg.lstsq(column[:, None], y)[:2]
    assert fit.status == "ok"
    np.testing.assert_allclose(fit.params, [*vmax, km])
    np.testing.assert_allclose(fit.stderr, [np.sqrt(squares / 29 / (column @ column)), np.nan])
    assert fit.summary().notes[0].startswith("On a bound, and so without a standard error: km.")
    assert not af.fit_curve(model, x, y, bounds={"km": (0, 9)}).summary().notes


def test_every_parameter_on_a_bound():
    fit = af.fit_curve("michaelis_menten", x, y, bounds=([0, 3], [4, 9]))
    assert (fit.status, fit.params.tolist()) == ("ok", [4, 3])
    assert np.isnan(fit.stderr).all()


@pytest.mark.parametrize("weights", [np.full(30, 2500.0), np.linspace(0.1, 1, 30)])
def test_a_prediction_interval_asks_for_weights(weights, tmp_path):
    fit = af.fit_curve("michaelis_menten", x, y, weights=weights)
    af.save(fit, tmp_path / "model")
    for each in (fit, af.load(tmp_path / "model")):
        with pytest.raises(ValueError, match="weights="):
            each.interval(x, "prediction")
    scaled = af.fit_curve("michaelis_menten", x, y, weights=9 * weights)
    np.testing.assert_allclose(
        fit.interval(x, "prediction", weights=2), scaled.interval(x, "prediction", weights=18)
    )
    assert "Weighted" in str(fit.summary())
    assert np.isnan(jax.jit(lambda fit: fit.interval(x, "prediction"))(fit)).all()


def test_rows_that_were_only_left_out_need_no_weights():
    fit = af.fit_curve("michaelis_menten", x, np.r_[np.nan, y[1:]], missing="drop")
    want = af.fit_curve("michaelis_menten", x[1:], y[1:]).interval(x, "prediction")
    np.testing.assert_allclose(fit.interval(x, "prediction"), want)


def test_row_labels_that_disagree_are_refused():
    first, second = pd.Series(x, range(1, 31)), pd.Series(y, range(30, 0, -1))
    fit = af.fit_curve("michaelis_menten", x, y)
    for call in (
        lambda: af.fit_curve("michaelis_menten", first, second),
        lambda: af.fit_curve("michaelis_menten", first, y, weights=second),
        lambda: af.fit_curve(lambda x, a: a * x[0] * x[1], (first, second), y),
        lambda: fit.score(first, second),
        lambda: fit.score(x, first, second),
        lambda: fit.interval(first, "prediction", weights=second),
        lambda: af.plot.fit(fit, first, second),
        lambda: af.plot.predicted(fit, first, second),
        lambda: af.plot.residuals(fit, first, y, second),
        lambda: af.plot.diagnostics(fit, first, second),
    ):
        with pytest.raises(ValueError, match="row labels"):
            call()


def test_a_series_of_bounds_is_read_by_its_labels():
    upper = pd.Series({"km": 1.5, "vmax": 50})
    assert af.fit_curve("michaelis_menten", x, y, bounds=(0, upper)).params[1] == 1.5
