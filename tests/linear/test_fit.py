"""Shapes, options and the promises about arrays."""

import gc
import pickle
import weakref
from decimal import Decimal
from fractions import Fraction

import jax
import numpy as np
import pytest
from libraries import host
from oracle import exact_fit
from problems import ordinary
from sklearn.model_selection import train_test_split

import arrayfit as af

SOLVERS = ["auto", "normal", "lstsq", "gradient"]


def assert_slopes(fit, want, dtype, iterative=False):
    rtol = {"float32": 2e-4, "float64": 1e-6 if iterative else 1e-10}[str(dtype)]
    np.testing.assert_allclose(host(fit.coef), want, rtol=rtol)


@pytest.mark.parametrize("solver", SOLVERS)
def test_results_stay_in_the_library_device_and_dtype(eager, solver):
    for dtype in eager.dtypes:
        X, y = map(eager.array, ordinary(dtype=dtype))
        fit = af.fit(X, y, solver=solver)
        for result in (fit.coef, fit.intercept, fit.predict(X), *fit.score(X, y), fit.condition):
            assert isinstance(result, type(X) | np.generic)
            assert (result.dtype, result.device) == (X.dtype, X.device)
        assert fit.solver == {"auto": "normal"}.get(solver, solver)
        assert (host(fit.n_obs), host(fit.rank), fit.status) == (200, 5, "ok")


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("k", [1, 3, 40])
def test_each_target_is_fitted_as_if_alone(eager, solver, k, small_blocks):
    X, Y = ordinary(n=300, k=k, dtype=eager.widest)
    Y *= np.geomspace(1e-6, 1e6, k, dtype=Y.dtype)
    fit = eager.fit(X, Y, solver=solver)
    assert (fit.coef.shape, fit.intercept.shape) == ((4, k), (k,))
    assert fit.score(eager.array(X), eager.array(Y)).r2.shape == (k,)
    design = np.c_[np.ones(300), X]
    error = eager.predict(fit, X) - design @ np.linalg.lstsq(design, Y)[0]
    assert np.abs(error / Y.std(axis=0)).max() < (1e-7 if eager.float64 else 1e-4)


@pytest.mark.parametrize("solver", SOLVERS)
def test_weights_equal_repeated_rows(eager, solver):
    X, y = ordinary(dtype=eager.widest)
    counts = np.random.default_rng(0).integers(0, 4, len(y), dtype=np.int32)
    want = exact_fit(np.repeat(X, counts, axis=0), np.repeat(y, counts)).coef
    X[counts == 0, 1], y[counts == 0] = np.nan, np.inf  # a zero weight removes the row
    fit = eager.fit(X, y, weights=counts, solver=solver)
    assert_slopes(fit, want, X.dtype, solver == "gradient")
    assert host(fit.n_obs) == np.count_nonzero(counts)


@pytest.mark.parametrize("solver", ["auto", "gradient"])
def test_missing_rows_are_dropped_on_request(lib, solver, small_blocks):
    X, y = ordinary(n=401, dtype=lib.widest)
    weights = np.linspace(1, 2, 401, dtype=X.dtype)
    want = exact_fit(X[3:], y[3:], weights[3:]).coef
    X[0, 2] = y[1] = weights[2] = np.nan
    fit = lib.fit(X, y, weights=weights, missing="drop", solver=solver)
    assert_slopes(fit, want, X.dtype, solver == "gradient")
    assert host(fit.n_obs) == 398


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "int32"])
def test_integers_and_booleans_become_the_widest_float(eager, dtype):
    rng = np.random.default_rng(1)
    X = rng.integers(0, 2 if dtype == "bool" else 250, (80, 3)).astype(dtype)
    y = rng.integers(0, 250, 80).astype("u1")
    fit = eager.fit(X, y)
    assert host(fit.coef).dtype == eager.widest
    assert_slopes(fit, exact_fit(X.astype(float), y).coef, eager.widest)


@pytest.mark.parametrize("solver", ["auto", "gradient"])
@pytest.mark.parametrize("kind", ["numpy float16", "jax bfloat16", "torch bfloat16"])
def test_half_precision_is_computed_as_float32(kind, solver):
    library, dtype = kind.split()
    xp = pytest.importorskip({"jax": "jax.numpy"}.get(library, library))
    X = np.random.default_rng(2).integers(100, 200, (5000, 3)).astype("f4")  # exact in 8 bits
    y = X @ np.array([1, -1, 0], "f4")
    half = (xp.asarray(values, dtype=getattr(xp, dtype)) for values in (X, y))
    fit = af.fit(*half, solver=solver)
    assert fit.coef.dtype == xp.float32
    np.testing.assert_allclose(host(fit.coef), [1, -1, 0], atol=2e-5)


def test_lists_count_as_numpy_and_a_vector_is_one_column():
    fit = af.fit([1, 2, 3], [3, 5, 7])
    assert (fit.coef.shape, fit.names) == ((1,), ("x0",))
    assert fit.predict([10, 0]) == pytest.approx([21, 1])
    assert fit.predict(np.empty((0, 1))).shape == (0,)
    assert (fit.n_iter, fit.history) == (0, None)


def test_numpy_y_and_weights_follow_x(eager):
    X, y = ordinary(dtype="float32")
    weights = np.linspace(1, 2, len(y))
    fit = af.fit(eager.array(X), y.astype(float), weights=weights)
    assert type(fit.coef) is type(eager.array(X))
    assert exact_fit(X, y, weights).error(host(fit.coef)) <= 1


@pytest.mark.parametrize("solver", SOLVERS)
def test_inputs_are_neither_written_nor_kept_and_the_bits_repeat(solver):
    X, y = ordinary(n=200_000, p=5)
    X.flags.writeable = y.flags.writeable = False
    first, second = (af.fit(X, y, solver=solver) for _ in range(2))
    assert first.coef.tobytes() == second.coef.tobytes()
    alive = weakref.ref(X), weakref.ref(y)
    del X, y
    jax.numpy.zeros(()).block_until_ready()  # JAX releases host buffers on its next call
    gc.collect()
    assert [reference() for reference in alive] == [None, None]


def test_a_fit_pickles():
    X, y = ordinary()
    fit = af.fit(X, y, names=list("abcd"))
    copy = pickle.loads(pickle.dumps(fit))
    assert copy.names == tuple("abcd")
    np.testing.assert_array_equal(copy.predict(X), fit.predict(X))


def test_codes_are_integers_that_read_as_names():
    status = af.fit(*ordinary()).status
    assert status == "ok" == str(status) == f"{status}"
    assert status == af.Status.OK == 0
    assert status != "diverged"


@pytest.mark.parametrize(("n", "test_size"), [(10, 0.2), (101, 0.33), (50, 7)])
def test_split_picks_the_rows_of_scikit_learn(eager, n, test_size):
    X, y = ordinary(n=n, dtype="float32")
    want = train_test_split(X, y, test_size=test_size, random_state=3)
    for ours, theirs in zip(
        eager.call(af.split, X, y, test_size=test_size, seed=3), want, strict=True
    ):
        np.testing.assert_array_equal(host(ours), theirs)


def test_float64_rows_are_shifted_before_a_float32_fit_rounds_them():
    times = 1_700_000_000 + np.arange(200)
    fit = af.fit(jax.numpy.asarray(times), np.arange(200.0))
    np.testing.assert_allclose(fit.predict(times * 1.0), np.arange(200), atol=1e-4)


def test_pythons_other_numbers():
    fit = af.fit([Decimal("0.5"), Fraction(3, 2), 2], [2**70, 3 * 2**70, 4 * 2**70])
    assert fit.coef == pytest.approx([2.0**71])
