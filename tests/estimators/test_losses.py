"""A user's own loss."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from libraries import host
from oracle import exact_fit
from problems import ordinary
from sklearn.linear_model import LogisticRegression, PoissonRegressor, QuantileRegressor

import arrayfit as af

X, y = ordinary(n=300)
rng = np.random.default_rng(0)
weights = rng.integers(0, 4, 300).astype(float)
signal = (y - y.mean()) / y.std()
labels = 1.0 * (rng.random(300) < 1 / (1 + np.exp(-2 * signal)))
pytestmark = pytest.mark.filterwarnings("ignore:'C' was deprecated")  # older versions have only C
NEWTON = {"solver": "newton-cholesky", "tol": 1e-14}


def pinball(prediction, target):
    return jnp.maximum(0.8 * (target - prediction), 0.2 * (prediction - target))


def poisson(prediction, target):
    return jnp.exp(prediction) - target * prediction


def test_half_the_squared_error_is_the_default_loss():
    Y = np.c_[y, 1e6 * labels]
    fit = af.fit(X, Y, weights=weights, penalty=af.Ridge([3, 50]), loss=optax.l2_loss)
    assert fit.solver == "gradient"
    for j, alpha in enumerate([3, 50]):
        np.testing.assert_allclose(
            fit.coef[:, j], exact_fit(X, Y[:, j], weights, ridge=alpha).coef, rtol=1e-6
        )


def test_logistic_regression_with_weights_and_a_ridge(eager):
    want = LogisticRegression(C=1 / 0.3, **NEWTON).fit(X, labels, weights)
    spoiled = np.where(weights[:, None] > 0, X, np.nan)
    arrays = (a.astype(eager.widest) for a in (spoiled, labels))
    loss = optax.sigmoid_binary_cross_entropy
    fit = eager.fit(*arrays, weights=weights.astype(eager.widest), penalty=af.Ridge(0.3), loss=loss)
    np.testing.assert_allclose(host(fit.coef), want.coef_[0], rtol=1e-6 if eager.float64 else 1e-3)


def test_a_loss_of_a_logarithm_with_large_targets():
    counts = rng.poisson(np.exp(7 + 0.3 * signal))
    want = PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-8).fit(X, counts)
    fit = af.fit(X, counts, loss=poisson)
    np.testing.assert_allclose(np.exp(fit.predict(X)), want.predict(X), rtol=1e-6)
    assert fit.history[-1] == pytest.approx(np.mean(want.predict(X) - counts * fit.predict(X)))


def test_a_loss_that_joins_the_targets():
    classes = np.digitize(signal + rng.normal(size=300), [-0.5, 0.5])
    want = LogisticRegression(C=1, **NEWTON).fit(X, classes)
    fit = af.fit(X, np.eye(3)[classes], penalty=af.Ridge(1), loss=optax.softmax_cross_entropy)
    np.testing.assert_allclose(fit.coef, want.coef_.T, atol=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("unit", "outlier"), [(1, 1), (1e-6, 1), (1e6, 300)])
def test_pinball_reaches_the_linear_programs_minimum(dtype, unit, outlier):
    target = y * np.r_[outlier, np.ones(299)]
    best = QuantileRegressor(quantile=0.8, alpha=0).fit(X, target, weights).predict(X)
    fit = af.fit(X.astype(dtype), (target * unit).astype(dtype), weights=weights, loss=pinball)
    assert fit.converged
    residuals = target - np.stack([fit.predict(X) / unit, best])
    ours, lowest = np.maximum(0.8 * residuals, -0.2 * residuals) @ weights / weights.sum()
    assert ours - lowest < (1e-6 if dtype == "float64" else 1e-4) * y.std()


def test_pinball_that_stops_short_says_so():
    with pytest.warns(af.ConvergenceWarning, match="stopped after 10 steps"):
        af.fit(X, y, loss=pinball, solver=af.GradientDescent(max_steps=10))


def test_separable_classes_have_no_solution():
    with pytest.warns(af.ConvergenceWarning):
        assert not af.fit(
            X, X[:, 0] > X[:, 0].mean(), loss=optax.sigmoid_binary_cross_entropy
        ).converged


def along_a_path(t, convert, loss, target):
    move = np.random.default_rng(1).normal(size=X.shape) * X.std(axis=0)
    fit = af.fit(
        convert(X) + t * convert(move),
        convert(target) * (1 + t),
        weights=1 + t * convert(weights),
        penalty=af.Ridge(0.1 + t),
        loss=loss,
        solver=af.GradientDescent(tol=None if loss is pinball else 1e-14),
    )
    return (fit.coef**2).sum() + fit.intercept.sum()


def differences(function):
    steps = np.arange(-3, 4)
    values = [function(step * 1e-3, np.asarray) for step in steps]
    return np.polynomial.polynomial.polyfit(steps, values, 6)[1:3] * [1e3, 2e6]


@pytest.mark.parametrize("joined", [False, True])
def test_jax_derivatives_of_a_smooth_loss(joined):
    loss, target = (
        (optax.softmax_cross_entropy, np.c_[labels, 1 - labels]) if joined else (optax.log_cosh, y)
    )
    function = partial(along_a_path, loss=loss, target=target)
    with jax.enable_x64(True):
        got = jax.jvp(jax.grad(partial(function, convert=jnp.asarray)), (0.0,), (1.0,))
    np.testing.assert_allclose(got, differences(function), rtol=1e-6)


def test_torch_derivatives_of_a_smooth_loss():
    torch = pytest.importorskip("torch")
    function = partial(along_a_path, loss=optax.log_cosh, target=y)
    t = torch.tensor(np.float64(0), requires_grad=True)
    (first,) = torch.autograd.grad(function(t, torch.tensor), t, create_graph=True)
    got = first.item(), torch.autograd.grad(first, t)[0].item()
    np.testing.assert_allclose(got, differences(function), rtol=1e-6)


def test_a_kinked_loss_has_no_derivative():
    assert np.isnan(
        jax.grad(lambda y: af.fit(jnp.asarray(X), y, loss=pinball).intercept)(jnp.asarray(y))
    ).all()


def test_bad_losses():
    with pytest.raises(ValueError, match=r"solver='normal' .* cannot take loss="):
        af.fit(X, y, loss=pinball, solver="normal")
    with pytest.raises(TypeError, match=r"loss must be .* or a function"):
        af.fit(X, y, loss="huber")
    with pytest.raises(ValueError, match=r"loss gave shape \(2,\)"):
        af.fit(X, y, loss=lambda prediction, target: jnp.stack([prediction, target]))
    with pytest.raises(TypeError, match="one-hot"):
        af.fit(X, np.c_[labels, y], loss=optax.softmax_cross_entropy_with_integer_labels)
    with pytest.raises(TypeError, match="closes over a traced value"):
        jax.jit(lambda delta: af.fit(X, y, loss=partial(optax.huber_loss, delta=delta)))(1.0)


SHIFT = 0


def test_a_loss_that_reads_a_global_sees_it_change(monkeypatch):
    def loss(prediction, target):
        return (prediction - target - SHIFT) ** 2

    for shift in (0, 5):
        monkeypatch.setitem(globals(), "SHIFT", shift)
        assert af.fit(X, y, loss=loss).intercept == pytest.approx(exact_fit(X, y).intercept + shift)


def test_a_sharp_but_smooth_loss_has_derivatives():
    """Raising every target by 1 raises the intercept by 1, whatever the loss of the residual."""
    far = np.where(weights[:, None] > 0, X, 1e30).astype("f4")
    run = jax.jit(
        jax.grad(lambda X, y: af.fit(X, y, weights=weights, loss=optax.huber_loss).intercept, 1)
    )
    for target in (y + 1e5, np.r_[y[:-1], 99999]):
        assert run(far, target.astype("f4")).sum() == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("loss", [optax.huber_loss, optax.log_cosh])
def test_derivatives_when_the_signal_dwarfs_the_scale_of_the_loss(loss):
    with jax.enable_x64(True):
        target = jnp.asarray(y + 1e5 * X[:, 0] / X[:, 0].std())
        got = jax.grad(lambda y: af.fit(jnp.asarray(X), y, loss=loss).intercept)(target)
    assert np.sum(np.asarray(got)) == pytest.approx(1)


def test_a_loss_that_overflows_on_a_removed_row_keeps_its_derivative():
    counts = np.round(np.exp(1 + 0.3 * signal))

    def slopes(rows):
        def total(counts):
            return af.fit(jnp.asarray(rows), counts, weights=weights, loss=poisson).coef.sum()

        return np.asarray(jax.grad(total)(jnp.asarray(counts)))

    with jax.enable_x64(True):
        far = np.where(weights[:, None] > 0, X, 1e6 * np.sign(X - X.mean(axis=0)))
        np.testing.assert_allclose(slopes(far), slopes(X), atol=1e-9)
