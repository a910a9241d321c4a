"""`compare`."""

import importlib.util

import numpy as np
import optax
import pytest
from oracle import exact_fit
from problems import ordinary

import arrayfit as af


def test_every_solver_on_every_installed_backend():
    X, y = ordinary()
    X[:, 0] += 1e9  # lost if any backend were given float32
    rows = af.compare(X, y).rows
    backends = [
        name for name in ("numpy", "jax", "torch", "cupy") if importlib.util.find_spec(name)
    ]
    solvers = ["auto", "normal", "lstsq", "gradient"]
    assert [(r.backend, r.solver) for r in rows] == [(b, s) for b in backends for s in solvers]
    mse = np.mean((exact_fit(X, y).fitted - y) ** 2)
    for row in rows:
        assert (row.status, row.note) == ("ok", "")
        assert min(row.time, row.first_time) > 0
        assert (row.n_iter > 0) == (row.solver == "gradient")
        assert row.distance < 1e-7
        assert row.scores.mse == pytest.approx(mse, rel=1e-10)
        assert type(row.fit.coef).__module__.startswith(row.backend)


def test_a_refusal_a_divergence_and_an_early_stop_keep_their_rows():
    X, y = ordinary()
    solvers = {
        "normal": "normal",
        "reckless": af.GradientDescent(optax.sgd(1.0), precondition=False),
        "hasty": af.GradientDescent(optax.sgd(0.5), max_steps=1),
    }
    with pytest.warns(af.RankWarning) as caught:
        comparison = af.compare(X[:, [0, 1, 2, 3, 3]], y, solvers=solvers, backends=["numpy"])
    assert len(caught) == 1
    refused, diverged, stopped = comparison.rows
    assert (refused.status, refused.fit, diverged.status) == ("refused", None, "diverged")
    assert "lstsq" in refused.note
    assert diverged.scores is None
    # One step of rate 0.5 on whitened columns goes half way.
    assert stopped.distance == pytest.approx(0.5 * exact_fit(X, y).fitted.std() / y.std())
    assert all(row.note in str(comparison) for row in comparison.rows)


def test_options_reach_the_fits_and_the_scores():
    X, y = ordinary()
    weights = np.linspace(1, 5, len(y))
    fitted = exact_fit(X[1:], y[1:], weights[1:], intercept=False).fitted
    X[0, 0] = np.nan
    options = {"weights": weights, "missing": "drop", "intercept": False}
    (row,) = af.compare(X, y, solvers=["auto"], backends=["jax"], **options).rows
    assert row.scores.mae == pytest.approx(np.average(abs(fitted - y[1:]), weights=weights[1:]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"solvers": ["qr"]}, "unknown solver"),
        ({"backends": ["mlx"]}, "backend 'mlx'"),
        ({"weights": -np.ones(200)}, "negative"),
    ],
)
def test_bad_input_raises(options, message):
    with pytest.raises(ValueError, match=message):
        af.compare(*ordinary(), **options)


def test_every_backend_gets_the_same_numbers():
    X, y = ordinary()
    options = {"weights": np.full(200, 1e307), "solvers": [af.Solver.NORMAL]}
    rows = af.compare(X.astype(">f4"), (y * 1e9).astype("i8"), **options).rows
    assert all(row.solver == "normal" and row.distance < 1e-5 for row in rows)


def test_a_formula_in_place_of_X():
    def halved(x):
        return x / 2

    table = {"x": np.arange(6.0), "y": np.array([1, 4, 7, np.nan, 13, 16])}
    (row,) = af.compare("y ~ halved(x)", table, solvers=["normal"], backends=["numpy"]).rows
    np.testing.assert_allclose([row.fit.intercept, *row.fit.coef], [1, 6])
