"""The gradient solver."""

import io
import os
import subprocess
import sys

import jax
import numpy as np
import optax
import pytest
from libraries import host
from oracle import exact_fit
from problems import conditioned, hard, ordinary

import arrayfit as af
from arrayfit.backends import progress
from arrayfit.estimators.descent import preconditioner


def distance(fit, X, y, **options):
    return np.abs(fit.predict(X) - exact_fit(X, y, **options).fitted).max() / y.std()


def test_needs_no_tuning_on_any_backend(lib):
    for dtype in lib.dtypes:
        X, y = ordinary(n=1000, dtype=dtype)
        fit = lib.fit(X, y, solver="gradient")
        error = np.abs(lib.predict(fit, X) - exact_fit(X, y).fitted).max() / y.std()
        assert error < (1e-6 if dtype == "float64" else 1e-3)
        history = host(fit.history)[: host(fit.n_iter) + 1]
        assert history[0] == pytest.approx(y.var() / 2, rel=1e-5)
        assert history[-1] == pytest.approx(np.mean((lib.predict(fit, X) - y) ** 2) / 2, rel=1e-4)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_converges_on_hard_problems(dtype):
    eps = np.finfo(dtype).eps
    for seed in range(40):
        X, y, weights = hard(seed, dtype)
        exact, fit = exact_fit(X, y, weights), af.fit(X, y, weights=weights, solver="gradient")
        assert fit.converged, seed
        error = np.linalg.norm(np.sqrt(weights) * (fit.predict(X) - exact.fitted))
        rounding = 10 * eps * (exact.condition * exact.spread + np.linalg.norm(y))
        assert error <= max(rounding, (1e-6 if dtype == "float64" else 1e-3) * exact.spread), seed


def test_float64_survives_with_x64_off():
    X, y = ordinary()
    X[:, 0] += 1e9
    fit = af.fit(X, y, solver="gradient")
    assert not jax.config.jax_enable_x64
    assert fit.coef.dtype == np.float64
    assert distance(fit, X, y) < 1e-6


def test_a_rare_level_that_the_sample_misses():
    X, y = ordinary(n=20_000, p=2)
    X = np.c_[X, np.arange(20_000) == 12_346]
    y[12_346] += 50
    assert distance(af.fit(X, y, solver="gradient"), X, y) < 1e-6


@pytest.mark.parametrize(
    ("optimizer", "precondition"),
    [
        (optax.sgd(0.5), True),
        (optax.sgd(0.1, momentum=0.8), "scale"),
        (optax.adam(0.05), "scale"),
        (optax.chain(optax.clip(1.0), optax.rmsprop(optax.linear_schedule(0.05, 0, 3000))), True),
        (optax.lbfgs(linesearch=optax.scale_by_backtracking_linesearch(20)), "scale"),
        (None, False),
    ],
)
def test_any_optimizer(optimizer, precondition):
    X, y = ordinary()
    solver = af.GradientDescent(optimizer, precondition=precondition, tol=1e-5)
    assert distance(af.fit(X, y, solver=solver), X, y) < 1e-4


def test_unpreconditioned_is_textbook_descent():
    rng = np.random.default_rng(0)
    X, y = rng.normal(1, 2, (50, 3)), rng.normal(4, 3, 50)
    design, theta, losses = np.c_[np.ones(50), X], np.zeros(4), []
    for _ in range(20):
        losses.append(np.mean((design @ theta - y) ** 2) / 2)
        theta -= 0.01 * design.T @ (design @ theta - y) / 50
    solver = af.GradientDescent(optax.sgd(0.01), max_steps=20, precondition=False)
    with pytest.warns(af.ConvergenceWarning, match="stopped after 20 steps"):
        fit = af.fit(X, y, solver=solver)
    assert (fit.status, fit.converged, fit.n_iter) == ("stopped_early", False, 20)
    np.testing.assert_allclose(np.r_[fit.intercept, fit.coef], theta, rtol=1e-12)
    np.testing.assert_allclose(fit.history[:-1], losses, rtol=1e-12)


def test_divergence_is_reported():
    solver = af.GradientDescent(optax.sgd(0.1), precondition=False)
    with pytest.warns(af.ConvergenceWarning, match="diverged"):
        fit = af.fit(*ordinary(), solver=solver)
    assert (fit.status, fit.converged) == ("diverged", False)
    assert np.isnan(fit.coef).all()
    assert fit.history[5] > fit.history[0]


def test_a_flat_loss_is_not_convergence():
    """Descent barely moves along a weak direction, where most of the signal lies."""
    X = conditioned(np.random.default_rng(1), 200, 3, 1e6)
    y = np.linalg.svd(X, full_matrices=False)[0][:, -1]
    solver = af.GradientDescent(optax.sgd(0.3), precondition="scale", max_steps=500, tol=1e-4)
    with pytest.warns(af.ConvergenceWarning):
        assert not af.fit(X, y, solver=solver).converged


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("batch_size", [7, 64])
def test_default_minibatches_reach_the_solution(dtype, batch_size):
    X, y = ordinary(n=1001, dtype=dtype)
    weights = np.linspace(0, 3, 1001)
    fit = af.fit(X, y, weights=weights, solver=af.GradientDescent(batch_size=batch_size))
    assert distance(fit, X, y, weights=weights) < (1e-6 if dtype == "float64" else 1e-3)
    assert np.isfinite(fit.history).all()


def test_minibatches_are_shuffled_by_the_seed():
    X, y = ordinary(n=1001)
    order = np.argsort(y)

    def run(seed):
        optimizer = optax.sgd(optax.cosine_decay_schedule(0.1, 3000))
        solver = af.GradientDescent(optimizer, batch_size=32, tol=3e-3, seed=seed)
        return af.fit(X[order], y[order], solver=solver)

    assert distance(run(0), X, y) < 2e-2
    assert run(0).coef.tolist() == run(0).coef.tolist() != run(1).coef.tolist()


def test_a_second_call_compiles_nothing(caplog):
    def run(seed, rate=0.5):
        caplog.clear()
        with jax.log_compiles():
            solver = af.GradientDescent(optax.sgd(rate), seed=seed, tol=10.0**-seed)
            fit = af.fit(*ordinary(seed, n=123), solver=solver)
        return fit, "Compiling" in caplog.text

    assert run(5)[1]
    assert not run(6)[1]
    assert run(6, rate=0.1)[0].n_iter > 3 * run(6)[0].n_iter


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_many_columns_need_no_square_matrix(monkeypatch, dtype):
    monkeypatch.setattr(preconditioner, "MOST_WHITENED_COLUMNS", 10)
    monkeypatch.setattr(preconditioner, "_whiten", None)
    X, y = ordinary(n=301, p=12, dtype=dtype)
    fit = af.fit(X, y, solver="gradient")
    assert distance(fit, X, y) < (1e-6 if dtype == "float64" else 1e-3)
    assert fit.rank == -1
    assert np.isnan(fit.condition)


def test_very_wide_data():
    X, y = ordinary(n=20, p=100_000)
    with pytest.warns(af.RankWarning, match="20 rows for 100001 parameters"):
        fit = af.fit(X, y, solver="gradient")
    np.testing.assert_allclose(fit.predict(X), y, atol=1e-6 * y.std())


def test_a_constant_target():
    X, _ = ordinary()
    fit = af.fit(X, np.full(200, 0.1), solver="gradient")
    assert (fit.intercept, fit.n_iter, fit.coef.any()) == (0.1, 0, False)


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_only_in_a_terminal(monkeypatch, terminal):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    af.fit(*ordinary(), solver=af.GradientDescent(optax.sgd(0.1)))
    assert ("gradient descent" in stream.getvalue()) == terminal


def test_a_step_that_is_changed_after_its_line_search_is_evaluated_again():
    X, y = ordinary()
    optimizer = optax.chain(optax.lbfgs(), optax.clip_by_global_norm(0.1))
    assert distance(af.fit(X, y, solver=af.GradientDescent(optimizer)), X, y) < 1e-6


@pytest.mark.parametrize(("dtype", "offset"), [("float64", 1e8), ("float32", 1e3)])
def test_without_an_intercept_the_tolerance_is_still_of_the_spread(dtype, offset):
    X, y = ordinary(n=2000)
    X, y = np.c_[np.ones(2000), X].astype(dtype), (y + offset).astype(dtype)
    fit = af.fit(X, y, intercept=False, solver="gradient")
    assert distance(fit, X, y, intercept=False) < (1e-6 if dtype == "float64" else 1e-3)


def test_subnormal_weights_and_long_doubles():
    X, y = ordinary()
    weights = np.arange(1, 201) * 5e-324
    fit = af.fit(X.astype(np.longdouble), y.astype(">f8"), weights=weights, solver="gradient")
    assert distance(fit, X, y, weights=weights) < 1e-6


MANY_COLUMNS = """
import numpy as np, pytest, scipy.signal, arrayfit as af
rng = np.random.default_rng(3)
X = scipy.signal.lfilter([1], [1, -0.95], rng.normal(size=(3000, 2100))).astype("f4")
X[:, 7] = 3
y = X @ rng.normal(size=2100).astype("f4")
with pytest.warns(af.RankWarning, match="column 7 is constant"):
    fit = af.fit(X, y, solver="gradient")
np.testing.assert_allclose(fit.predict(X), y, atol=1e-3 * y.std())
"""


@pytest.mark.slow
def test_many_correlated_float32_columns_and_a_constant_one():
    """In a process whose compiler optimises, or its thousand steps would take minutes."""
    command = [sys.executable, "-W", "error", "-c", MANY_COLUMNS]
    subprocess.run(command, env=os.environ | {"XLA_FLAGS": ""}, check=True)


RATE = 0


def test_a_schedule_that_reads_a_global_sees_it_change(monkeypatch):
    steps = []
    for rate in (0.5, 0.1):
        monkeypatch.setitem(globals(), "RATE", rate)
        steps.append(
            af.fit(*ordinary(), solver=af.GradientDescent(optax.sgd(lambda _: RATE))).n_iter
        )
    assert steps[1] > 3 * steps[0]
