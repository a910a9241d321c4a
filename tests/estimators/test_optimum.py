"""A fit with the user's loss has converged at the minimum, and only there."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.optimize import linprog
from scipy.special import expit

import arrayfit as af

n, rng = 250, np.random.default_rng(7)
X, noise, uniform = rng.normal(size=(n, 3)), rng.normal(size=n), rng.random(n)
logistic = optax.sigmoid_binary_cross_entropy


def pinball(prediction, target):
    return jnp.maximum(0.25 * (target - prediction), 0.75 * (prediction - target))


def poisson(prediction, target):
    return jnp.exp(prediction) - target * prediction


def biweight(prediction, target):
    return 1 - (1 - jnp.minimum(((target - prediction) / 5) ** 2, 1)) ** 3


def with_level(rows):
    return np.c_[X[:, :2], np.arange(n) < rows]


def fitted(fit, X):
    return X.astype(float) @ fit.coef + float(fit.intercept)


def newton(X, start, derivatives):
    """The predictions at the stationary point near those. `derivatives` gives each row's two."""
    design = np.c_[np.ones(n), X]
    predictions = design @ np.linalg.lstsq(design, start)[0]
    for _ in range(30):
        slope, curvature = derivatives(predictions)
        predictions -= design @ np.linalg.solve(design.T * curvature @ design, design.T @ slope)
    return predictions


@pytest.mark.parametrize(
    ("dtype", "signal", "outliers", "excess"),
    [("f8", 3, 0, 1e-6), ("f8", 2e7, 0, 1e-6), ("f8", 4e5, 1e6, 1e-5), ("f4", 3e3, 0, 1e-3)],
)
def test_a_quantile_of_precise_data(dtype, signal, outliers, excess):
    """The excess over the linear program's minimum is in units of the noise."""
    rows = X.astype(dtype)
    trend = signal * rows[:, 1].astype(float)
    y = (trend + noise + outliers * (uniform < 0.1)).astype(dtype)
    dual = linprog(trend - y, A_eq=np.c_[np.ones(n), rows].T, b_eq=[0] * 4, bounds=(-0.75, 0.25))
    fit = af.fit(rows, y, loss=pinball)
    residuals = y - fitted(fit, rows)
    assert fit.converged
    assert (np.maximum(0.25 * residuals, -0.75 * residuals).sum() + dual.fun) / n < excess


def test_a_quantile_of_an_exact_relation_with_outliers():
    fit = af.fit(X, 2 + X @ [5, -1, 0] + 40 * (uniform < 0.2), loss=pinball)
    assert fit.converged
    np.testing.assert_allclose([fit.intercept, *fit.coef], [2, 5, -1, 0], atol=1e-12)


@pytest.mark.parametrize("signal", [1, 3e3])
def test_a_smooth_loss_of_precise_data(signal):
    y = signal * X[:, 0] + noise
    fit = af.fit(X, y, loss=optax.log_cosh)
    want = newton(X, y, lambda at: (np.tanh(at - y), np.cosh(at - y) ** -2))
    assert fit.converged
    np.testing.assert_allclose(fit.predict(X), want, rtol=0, atol=1e-6)


@pytest.mark.parametrize(("dtype", "error"), [("f8", 1e-7), ("f4", 1e-4)])
def test_a_logarithm_of_counts_of_any_size(dtype, error):
    counts = np.random.default_rng(0).poisson(np.exp(X[:, 0] / 2 - 1))
    for y in (counts, 1e5 * counts, np.round(np.exp(16 + X[:, 0] / 3 + noise / 1e3))):
        fit = af.fit(X.astype(dtype), y.astype(dtype), loss=poisson)
        want = newton(X, np.log(y + y.mean()), lambda at, y=y: (np.exp(at) - y, np.exp(at)))
        assert fit.converged
        np.testing.assert_allclose(fitted(fit, X), want, rtol=0, atol=error)


def test_a_gamma_loss_in_any_unit():
    for unit in (1e-6, 200, 1e11):
        y = unit * np.exp(X[:, 0] / 2) * -np.log(uniform)
        fit = af.fit(X, y, loss=lambda at, target: target * jnp.exp(-at) + at)
        want = newton(X, np.log(y), lambda at, y=y: (1 - y / np.exp(at), y / np.exp(at)))
        assert fit.converged
        np.testing.assert_allclose(fit.predict(X), want, rtol=0, atol=1e-7)


def test_classes_that_barely_overlap_have_a_minimum():
    y = 1.0 * (uniform < expit(15 * X[:, 0]))
    fit = af.fit(X, y, loss=logistic)
    want = newton(X, 0 * y, lambda at: (expit(at) - y, expit(at) * expit(-at)))
    assert fit.converged
    np.testing.assert_allclose(fit.predict(X), want, rtol=0, atol=1e-6)


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize("rows", [1, 25])
def test_a_level_with_one_outcome_has_no_minimum(dtype, rows):
    counts = np.round(np.exp(1 + X[:, 0] / 2 + noise / 3))
    for loss, y in ((logistic, uniform < expit(X[:, 0])), (poisson, counts)):
        y = np.where(np.arange(n) < rows, 0, y).astype(dtype)
        with pytest.warns(af.ConvergenceWarning, match="single outcome"):
            assert not af.fit(with_level(rows).astype(dtype), y, loss=loss).converged


def test_a_penalty_gives_it_one_and_a_batch_tells_them_apart():
    y = np.where(np.arange(n) < 5, 1.0, uniform < 0.5)
    assert af.fit(with_level(5), y, loss=logistic, penalty=af.Ridge(1e-3)).converged
    run = jax.jit(lambda X: af.fit(X, np.stack([y, y]), loss=logistic).converged)
    assert run(np.stack([with_level(5), with_level(60)])).tolist() == [False, True]


def test_a_class_that_one_level_never_has():
    classes = np.where(np.arange(n) < 20, 2 * uniform, 3 * uniform).astype(int)
    assert af.fit(X, np.eye(3)[classes], loss=optax.softmax_cross_entropy).converged
    with pytest.warns(af.ConvergenceWarning):
        af.fit(with_level(20), np.eye(3)[classes], loss=optax.softmax_cross_entropy)


@pytest.mark.parametrize("loss", [lambda p, t: t - p, lambda p, t: 1.0 * (abs(p - t) > 1)])
def test_an_unbounded_or_flat_loss(loss):
    with pytest.warns(af.ConvergenceWarning, match="no minimum"):
        assert not af.fit(X, noise, loss=loss, solver=af.GradientDescent(max_steps=200)).converged


def test_a_flat_valley_is_a_minimum():
    y = X[:, 0] + noise + np.r_[30, -30, np.zeros(n - 2)]
    fit = af.fit(with_level(2), y, loss=optax.huber_loss)
    pulls = np.clip(y - fit.predict(with_level(2)), -1, 1)
    assert fit.converged
    np.testing.assert_allclose(pulls @ with_level(2), 0, atol=1e-5)


@pytest.mark.parametrize("signal", [50, 1e6])
def test_a_loss_that_ignores_far_rows_does_not_stay_at_its_start(signal):
    trend = signal * X[:, 2]
    y = trend + noise + 8 * signal * (uniform < 0.15)

    def derivatives(at):
        share = np.minimum(((y - at) / 5) ** 2, 1)
        return (at - y) * (1 - share) ** 2, (1 - share) * (1 - 5 * share)

    fit = af.fit(X, y, loss=biweight)
    assert fit.converged
    np.testing.assert_allclose(fit.predict(X), newton(X, trend, derivatives), rtol=0, atol=1e-6)


@pytest.mark.parametrize("batch_size", [None, 100])
def test_the_history_grows_with_the_run(batch_size, monkeypatch):
    def run(max_steps):
        solver = af.GradientDescent(
            optax.sgd(0.5 if batch_size else 1e-3),
            batch_size=batch_size,
            max_steps=max_steps,
            tol=1e-9,
        )
        return af.fit(X, X.sum(axis=1), solver=solver)

    want = run(50_000)
    monkeypatch.setattr("arrayfit.estimators.descent.driver._MOST_RECORDED_STEPS", 0)
    found = run(10**12)
    assert found.converged
    assert batch_size or found.n_iter > 10_000
    np.testing.assert_array_equal(found.history, want.history)
