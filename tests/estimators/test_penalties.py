"""The lasso, the elastic net and `positive`, against scikit-learn, SciPy and their conditions."""

import tracemalloc

import dask.array as da
import jax
import numpy as np
import optax
import pytest
import scipy.sparse
from libraries import host
from problems import conditioned, ordinary
from scipy.optimize import nnls
from sklearn import linear_model
from sklearn.preprocessing import StandardScaler

import arrayfit as af


def theirs(X, y, alpha, ratio=1.0, weights=None, standardize=False, **options):
    unit = (
        StandardScaler().fit(X, sample_weight=weights).scale_
        if standardize
        else np.ones(X.shape[1])
    )
    model = linear_model.ElasticNet(alpha, l1_ratio=ratio, tol=1e-14, max_iter=10**6, **options)
    if ratio is None:
        model = linear_model.Ridge(alpha, **options)
    model.fit(X / unit, y, sample_weight=weights)
    return (model.coef_ / unit).T, model.intercept_


def net(X, y, weights, alpha):
    return af.fit(X, y, weights=weights, penalty=af.ElasticNet(alpha, 0.9, standardize=True))


@pytest.mark.parametrize("shape", [(60, 8), (10, 40)])
def test_on_each_backend(lib, shape):
    X, Y = ordinary(n=shape[0], p=shape[1], k=2, dtype=lib.widest)
    weights = np.arange(len(X), dtype=lib.widest)
    fit = lib.call(net, X, Y, weights, np.array(0.4, lib.widest))
    coef, intercept = theirs(X.astype(float), Y, 0.4, 0.9, weights, standardize=True)
    assert host(fit.converged)
    assert 0 < np.count_nonzero(coef) < coef.size
    np.testing.assert_allclose(host(fit.coef), coef, rtol=1e-7 if lib.float64 else 5e-3, atol=0)
    np.testing.assert_allclose(host(fit.intercept), intercept, atol=1e-7 if lib.float64 else 1e-3)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize(
    ("ratio", "positive"), [(1.0, False), (1.0, True), (0.3, False), (None, False)]
)
def test_equal_to_scikit_learn_from_each_source(intercept, standardize, ratio, positive):
    X, y = ordinary(n=80, p=7)
    X[:, 3] = 2
    penalty = (
        af.ElasticNet(0.3, ratio, standardize=standardize)
        if ratio
        else af.Ridge(0.3, standardize=standardize)
    )
    options = dict(intercept=intercept, penalty=penalty, positive=positive)
    coef, constant = theirs(
        X, y, 0.3, ratio, None, standardize, fit_intercept=intercept, positive=positive
    )
    stream = af.Accumulator().update(X[:3], y[:3]).merge(af.Accumulator().update(X[3:], y[3:]))
    sources = X, da.from_array(X, 30), scipy.sparse.csr_array(X)
    for fit in (stream.fit(**options), *(af.fit(source, y, **options) for source in sources)):
        np.testing.assert_allclose(
            [*fit.coef, fit.intercept], [*coef, constant], rtol=1e-7, atol=1e-12
        )
        assert fit.summary().r2 > 0


def test_batches_groups_and_an_alpha_for_each():
    X, Y = ordinary(n=40, p=6, k=2, batch=(3,))
    alphas = np.array([[0.01, 1], [0.1, 0.2], [100, 0.05]])
    fit = af.fit(X, Y, penalty=af.Lasso(alphas))
    grouped = af.fit_groups(
        X.reshape(-1, 6)[5:],
        Y.reshape(-1, 2)[5:],
        np.arange(5, 120) // 40,
        penalty=af.Lasso([0.1, 0.2]),
    )
    np.testing.assert_allclose(grouped.coef[1], fit.coef[1])
    for i, j in np.ndindex(3, 2):
        np.testing.assert_allclose(
            fit.coef[i, :, j], theirs(X[i], Y[i, :, j], alphas[i, j])[0], 1e-7
        )


def awkward(seed):
    """Unscaled, strongly correlated, repeated, dummy-coded or wide."""
    rng = np.random.default_rng(seed)
    n, p = [(100, 12), (25, 24), (12, 60)][seed % 3]
    X = rng.normal(size=(n, p)) + rng.choice([0, 10, 1e3, 1e5]) * rng.normal(size=(n, 1))
    if n > p and rng.random() < 0.4:
        X = conditioned(rng, n, p, 10 ** rng.uniform(2, 10))
    if rng.random() < 0.4:
        X[:, 1], X[:, 4:7] = X[:, 0], np.eye(3)[rng.integers(0, 3, n)]
    y = X @ (rng.normal(size=p) * (rng.random(p) < 0.5)) + rng.choice([0, 0.1, 3]) * rng.normal(
        size=n
    )
    return X * 10 ** (rng.choice([0, 5]) * rng.uniform(-1, 1, p)), y, rng


@pytest.mark.parametrize("seeds", np.split(np.arange(240), 3), ids=lambda seeds: str(seeds[0]))
def test_the_optimality_conditions_hold_on_awkward_columns(seeds):
    for seed in seeds:
        X, y, rng = awkward(seed)
        A, b, n = X - X.mean(axis=0), y - y.mean(), len(y)
        alpha = np.abs(A.T @ b).max() / n * 10 ** rng.uniform(-9, 0)
        ratio, positive = rng.choice([1, 1, 0.5]), bool(rng.random() < 0.3)
        coef = af.fit(X, y, penalty=af.ElasticNet(alpha, ratio), positive=positive).coef
        pull = A.T @ (b - A @ coef) / n - alpha * (1 - ratio) * coef
        idle = (pull if positive else np.abs(pull)) - alpha * ratio
        excess = np.where(coef == 0, idle, np.abs(pull - alpha * ratio * np.sign(coef)))
        allowed = 1e-11 * X.std(axis=0) * (y.std() + np.abs(coef) @ X.std(axis=0))
        assert (excess <= allowed).all(), seed
        assert not positive or (coef >= 0).all()


def test_positive_equals_nnls():
    for seed in range(90):
        X, y, _ = awkward(seed)
        fit, (want, distance) = (
            af.fit(X, y, intercept=False, positive=True),
            nnls(X, y, maxiter=10**4),
        )
        assert np.linalg.norm(y - X @ fit.coef) <= distance + 1e-8 * np.linalg.norm(y), seed
    X, y = ordinary(p=10)
    want = nnls(X - X.mean(axis=0), y - y.mean())[0]
    np.testing.assert_allclose(af.fit(X, y, positive=True).coef, want, rtol=1e-10, atol=0)


@pytest.mark.parametrize(
    "penalty", [af.Lasso(0.1), af.ElasticNet(0.1, 0.01), af.Ridge(1, standardize=True)]
)
def test_wide_data_needs_no_square_matrix(penalty):
    X, y = ordinary(n=20, p=30_000)
    tracemalloc.start()
    assert af.fit(X, y, penalty=penalty).converged
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * X.nbytes


FITS = {
    "lasso": lambda a: dict(penalty=af.Lasso(a)),
    "net": lambda a: dict(penalty=af.ElasticNet(a, 0.4, standardize=True), intercept=False),
    "ridge": lambda a: dict(penalty=af.Ridge(a, standardize=True)),
    "positive": lambda a: dict(positive=True),
    "huber": lambda a: dict(loss=af.Huber()),
    "bisquare": lambda a: dict(loss=af.Bisquare(), intercept=False),
}


def along_a_path(name, shape, convert):
    rng = np.random.default_rng(1)
    X, y = ordinary(n=shape[0], p=shape[1])
    moves = rng.normal(size=X.shape) * X.std(axis=0), rng.normal(size=len(y))
    X, y, dX, dy, weights, dw = map(convert, (X, y, *moves, *rng.uniform(1, 2, (2, len(y)))))

    def value(t):
        fit = af.fit(X + t * dX, y + t * dy, weights=weights + t * dw, **FITS[name](0.2 + t))
        return (fit.coef**2).sum() + fit.intercept

    return value


def by_differences(name, shape, h=1e-4):
    a, b, c = map(along_a_path(name, shape, np.asarray), (-h, 0, h))
    return (c - a) / 2 / h, (a - 2 * b + c) / h**2


@pytest.mark.parametrize(
    ("name", "shape"), [*((name, (30, 5)) for name in FITS), ("lasso", (6, 40)), ("ridge", (6, 40))]
)
def test_two_derivatives_in_torch(name, shape):
    torch = pytest.importorskip("torch")
    t = torch.zeros((), dtype=torch.float64, requires_grad=True)
    (first,) = torch.autograd.grad(
        along_a_path(name, shape, torch.asarray)(t), t, create_graph=True
    )
    want = by_differences(name, shape)
    assert first.item() == pytest.approx(want[0], rel=1e-5)
    assert torch.autograd.grad(first, t)[0].item() == pytest.approx(want[1], rel=2e-3)


@pytest.mark.parametrize("name", ["net", "huber"])
def test_a_derivative_under_jit(name):
    with jax.enable_x64(True):
        got = float(jax.jit(jax.grad(along_a_path(name, (30, 5), jax.numpy.asarray)))(0.0))
    assert got == pytest.approx(by_differences(name, (30, 5))[0], rel=1e-5)


X, y = ordinary()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda: dict(penalty=af.Lasso(-1)), "zero or more"),
        (lambda: dict(penalty=af.ElasticNet(1, 1.5)), "l1_ratio must"),
        (lambda: dict(penalty="lasso"), "penalty must be"),
        (lambda: dict(positive="yes"), "positive must"),
        (lambda: dict(penalty=af.Lasso(1), solver="lstsq"), "Lasso.*solver='lstsq'"),
        (lambda: dict(positive=True, solver="gradient"), "positive=True.*gradient"),
        (
            lambda: dict(penalty=af.Ridge(1, standardize=True), loss=optax.log_cosh),
            "standardize.*loss=",
        ),
        (lambda: dict(penalty=af.Ridge(1), loss=af.Huber()), "Huber.*penalty="),
        (lambda: dict(loss=af.Huber(), solver="gradient"), "Huber.*gradient"),
        (lambda: dict(loss=af.Huber(), cov="HC1"), "HC1.*Huber"),
        (lambda: dict(loss=af.Huber), "loss must be"),
        (lambda: dict(loss=af.Bisquare(0)), "c must be"),
        (lambda: dict(penalty=af.Lasso(1), weights=y * np.nan), "weights has NaN"),
        (lambda: dict(penalty=af.Lasso(1), weights=y * 0), "all zero"),
    ],
)
def test_refusals(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        af.fit(X, y, **options())


@pytest.mark.parametrize("options", [dict(penalty=af.Lasso(0.1)), dict(loss=af.Huber())])
def test_a_nan_is_named_or_dropped(options):
    holed = np.r_[X, X[:1] * np.nan], np.r_[y, 1]
    with pytest.raises(ValueError, match="NaN at row 200"):
        af.fit(*holed, **options)
    fit = af.fit(*holed, missing="drop", **options)
    np.testing.assert_allclose(fit.coef, af.fit(X, y, **options).coef)
    assert fit.n_obs == 200
