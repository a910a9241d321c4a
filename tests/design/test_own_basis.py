"""A basis of the user's functions changes no array, and treats each row alone. And the limits."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from libraries import host

import arrayfit as af

rng = np.random.default_rng(5)
x = rng.uniform(2, 6, 500)
y = 7 - 4 * (x + 3) + 0.5 * x**2


def shifted(values):
    values += 3
    return values


def squared(values):
    values *= values
    return values


def require_right(fit, predicted):
    np.testing.assert_allclose(host(fit.coef), [-4, 0.5], rtol=1e-3)
    np.testing.assert_allclose(host(predicted), y, rtol=1e-4)


@pytest.mark.parametrize("library", ["numpy", "torch", "torch with gradients", "jax.numpy"])
def test_functions_that_write_into_their_argument(library):
    given = pytest.importorskip(library.split()[0]).asarray(x.copy())
    if "gradients" in library:
        given.requires_grad_()
    fit = af.fit(given, y, basis=[shifted, squared])
    require_right(fit, fit.predict(given))
    fit.interval(given)
    np.testing.assert_allclose(host(given), x, rtol=1e-7)


@pytest.mark.parametrize("kind", ["series", "table", "map", "read-only map", "dask", "stream"])
def test_each_container_is_left_alone(kind, tmp_path):
    np.save(tmp_path / "x.npy", x)
    memory = np.load(tmp_path / "x.npy", "r" if "only" in kind else "r+" if "map" in kind else None)
    given = {
        "series": lambda: pd.Series(memory, copy=False),
        "table": lambda: pd.DataFrame({"t": memory}, copy=False),
        "dask": lambda: da.from_array(memory, 200).persist(),
    }.get(kind, lambda: memory)()
    if kind == "stream":
        fit = af.Accumulator([shifted, squared]).update(given, y).fit()
    else:
        fit = af.fit(given, y, basis=[shifted, squared])
    require_right(fit, np.asarray(fit.predict(given)))
    np.testing.assert_array_equal(np.ravel(np.asarray(given)), x)


def centred_if_it_can_be(values):
    try:
        return values - values.mean()
    except TypeError:
        return values


def tamed(values):
    """Changes only one far row."""
    return values.clip(max=values.mean() + 9 * values.std())


@pytest.mark.parametrize(
    "function",
    [
        tamed,
        lambda v: v.clip(max=np.sort(np.asarray(v).ravel())[int(0.999 * (v.shape[-1] - 1))]),
        lambda v: v * (v > v.mean()),
        lambda v: v.cumsum(-1),
        lambda v: v / v.shape[-1],
        lambda v: v / np.maximum.reduce(np.asarray(v), axis=None),
        centred_if_it_can_be,
        lambda v: v - v.mean() if hasattr(v, "mean") else v,
    ],
)
@pytest.mark.parametrize("route", ["numpy", "torch", "sparse", "stream", "groups", "cv"])
def test_a_function_that_depends_on_other_rows(function, route):
    far = np.where(np.arange(500) == 77, 1e4, x)
    calls = {
        "numpy": lambda: af.fit(far, y, basis=[function]),
        "torch": lambda: af.fit(pytest.importorskip("torch").asarray(far), y, basis=[function]),
        "sparse": lambda: af.fit(scipy.sparse.csr_array(far[:, None]), y, basis=[function]),
        "stream": lambda: af.Accumulator([function]).update(far, y),
        "groups": lambda: af.fit_groups(far, y, np.arange(500) % 2, basis=[function]),
        "cv": lambda: af.fit_cv(far, y, "ridge", basis=[function]),
    }
    with pytest.raises(ValueError, match="other rows"):
        calls[route]()


@pytest.mark.parametrize("library", ["jax", "torch"])
def test_other_rows_are_seen_under_a_trace(library):
    module = pytest.importorskip(library)
    trace = module.jit if library == "jax" else module.vmap
    rows = (module.numpy if library == "jax" else module).asarray(x[None].astype("f4"))

    def slope(function):
        return trace(lambda v: af.fit(v.reshape(-1), v.reshape(-1), basis=[function]).coef)(rows)

    assert host(slope(lambda v: v / 4)).item() == pytest.approx(4)
    with pytest.raises(ValueError, match="other rows"):
        slope(lambda v: v / v.max())


@pytest.mark.parametrize(
    "function",
    [
        lambda X: np.add.accumulate(X),
        lambda X: X[::-1, 0],
        lambda X: X - X[0, 0],
        lambda X: X[:, 0] - np.mean(X),
        lambda X: X / len(X),
        lambda X: X + rng.normal(),
        lambda X: X - X.mean() if isinstance(X, np.ndarray) else X,
    ],
)
def test_other_rows_are_seen_behind_numpy_s_functions(function):
    with pytest.raises(ValueError, match="other rows"):
        af.fit(np.c_[x, x**3], y, basis=[function])


def test_an_elementwise_function_is_not_run_on_the_rows_to_be_checked():
    def calls(wrapped):
        seen = []

        def function(X):
            seen.append(type(X))
            return wrapped(X[:, 0] ** 2) / 2

        fit = af.fit(np.c_[x, x], y, basis=[lambda X: X[..., 1] + 3, function])
        np.testing.assert_allclose(fit.coef, [-4, 1])
        return seen.count(np.ndarray)

    assert calls(np.abs) + 6 <= calls(np.asarray)


def test_one_far_row_in_a_late_block():
    long = np.tile(x, 2000)
    long[-123] = 1e6
    with pytest.raises(ValueError, match="other rows"):
        af.fit(long, long, basis=[tamed])


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_rounding_of_a_matrix_product_is_allowed(dtype):
    X, W = rng.normal(size=(500, 40)).astype(dtype), rng.normal(size=(40, 3)).astype(dtype)
    fit = af.fit(X, np.sin(X @ W) @ [1, 2, 3], basis=[lambda X: np.sin(X @ W)])
    np.testing.assert_allclose(fit.coef, [1, 2, 3], rtol=1e-4)


@pytest.mark.parametrize(
    ("call", "limit"),
    [
        (lambda: af.Polynomial(501), "500"),
        (lambda: af.Fourier(10**9, 24), "5,000"),
        (lambda: af.Spline(10**6), "1,000"),
        (lambda: af.Spline(np.arange(2000)), "1,000"),
        (
            lambda: af.fit(np.ones((5, 90)), y[:5], basis=af.Polynomial(60), solver="gradient"),
            "100,000",
        ),
    ],
)
def test_limits(call, limit):
    with pytest.raises(ValueError, match=f"limit (is|of) {limit}"):
        call()


def test_the_highest_degree_and_many_columns_end():
    with pytest.warns(af.RankWarning):
        fit = af.fit(x[:9], y[:9], basis=af.Polynomial(500))
    np.testing.assert_allclose(fit.predict(x[:9]), y[:9])
    X = rng.normal(size=(9, 2000))
    with pytest.warns(af.RankWarning):
        fit = af.fit(X, y[:9], basis=af.Polynomial(1))
    np.testing.assert_allclose(X @ fit.coef + fit.intercept, y[:9])
