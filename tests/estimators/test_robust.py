import json

import numpy as np
import pytest
import statsmodels.api as sm
from libraries import host
from problems import ordinary
from r_results import names_of, read_table

import arrayfit as af

LOSSES = [af.Huber(), af.Bisquare()]


@pytest.mark.parametrize("name", names_of("rlm"))
def test_rlm(reference, name):
    expected = json.loads((reference / "expected" / name).read_text())
    fit = af.fit(read_table(reference, expected), "stack.loss", loss=LOSSES["bisquare" in name])
    s = fit.summary()
    want = [expected[key] for key in ("coef", "se", "t")]
    np.testing.assert_allclose([s.estimate, s.stderr, s.t], want, rtol=1e-7)
    np.testing.assert_allclose([fit.scale, s.sigma], expected["scale"], rtol=1e-7)
    np.testing.assert_allclose(fit.robust_weights, expected["robustness_weights"], rtol=1e-6)
    assert "R²" not in str(s)


def test_weights_scale_the_rows_on_each_backend(lib):
    X, y = ordinary(n=60, dtype=lib.widest)
    y[::7] += 30
    weights = np.r_[0, np.linspace(1, 4, 59)].astype(lib.widest)
    root = np.sqrt(weights[1:], dtype=float)
    model = sm.RLM(y[1:] * root, sm.add_constant(X[1:].astype(float)) * root[:, None])
    want = model.fit(
        scale_est=lambda _, r: np.median(abs(r)) / 0.6745, conv="coefs", tol=1e-13, maxiter=500
    )
    fit, rtol = lib.fit(X, y, weights=weights, loss=af.Huber()), 1e-8 if lib.float64 else 3e-4
    assert host(fit.converged)
    np.testing.assert_allclose(fit.summary().estimate, want.params, rtol=rtol)
    np.testing.assert_allclose(host(fit.robust_weights), [0, *want.weights], rtol=rtol)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("outlier", [0, 50, 1e12])
def test_most_rows_exactly_on_a_line_of_timestamps(cases, loss, outlier):
    case = cases.robust_epoch_seconds()
    y = case["y"].copy()
    y[[5, 17, 22, 31, 40]] += outlier
    fit = af.fit(case["X"], y, loss=loss)
    np.testing.assert_allclose([fit.intercept, *fit.coef], case["want"], rtol=1e-9)
    np.testing.assert_allclose(fit.predict(case["X"]), case["y"], rtol=1e-9)
    assert np.isnan(fit.summary().p).all()


def test_batches_groups_and_bases():
    X, y = ordinary(n=50, p=1, batch=(2,))
    y[:, ::9] -= 20
    options = dict(loss=af.Bisquare(), basis=af.Polynomial(2))
    alone = af.fit(np.c_[X[1], X[1] ** 2], y[1], loss=af.Bisquare()).summary()
    grouped = af.fit_groups(X.ravel()[20:], y.ravel()[20:], np.arange(20, 100) // 50, **options)
    for s in (af.fit(X, y, **options).summary(), grouped.summary()):
        np.testing.assert_allclose([s.estimate[1], s.stderr[1]], [alone.estimate, alone.stderr])
    with pytest.raises(ValueError, match="one target"):
        af.fit(X[0], y.T, loss=af.Huber())


@pytest.mark.parametrize(("dtype", "fill"), [("f4", 1e20), ("f8", 9.97e36)])
def test_the_size_of_a_far_outlier_does_not_matter(dtype, fill):
    X, y = ordinary(dtype=dtype)
    near, far = (
        af.fit(X, np.r_[value, y[1:]].astype(dtype), loss=af.Huber()) for value in (99, fill)
    )
    np.testing.assert_allclose(far.summary().to_frame(), near.summary().to_frame(), 1e-3, 1e-9)


def test_a_steep_float32_trend_keeps_its_errors():
    t = np.arange(20_000, dtype="f4")
    y = (2 * t + np.random.default_rng(1).normal(0, 0.1, len(t)) + 1000 * (t % 5 == 0)).astype("f4")
    narrow, wide = (af.fit(x, y, loss=af.Huber()).summary() for x in (t, t.astype(float)))
    np.testing.assert_allclose(
        [narrow.sigma, *narrow.stderr], [wide.sigma, *wide.stderr], rtol=0.02
    )


def test_huber_settles_with_a_third_of_the_rows_off_a_plane():
    for seed in range(60):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(20, 2))
        y = X.sum(axis=1) + 5 * np.r_[rng.normal(size=7), np.zeros(13)]
        fit = af.fit(X, y, loss=af.Huber())
        pull = sm.add_constant(X).T @ np.clip(
            y - fit.predict(X), *(1.345 * fit.scale * np.r_[-1, 1])
        )
        assert np.abs(pull).max() < 1e-8
