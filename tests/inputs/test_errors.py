"""Bad input gets an error that names the place; under a trace, NaN."""

import jax
import numpy as np
import optax
import pytest
from problems import ordinary

import arrayfit as af

SOLVERS = ["auto", "normal", "lstsq", "gradient"]
BAD_VALUES = [
    ("X", (17, 2), np.nan, "X has NaN at row 17, column 2.*missing='drop'"),
    ("X", (0, 0), -np.inf, "X has infinity at row 0, column 0"),
    ("y", 199, np.nan, "y has NaN at row 199"),
    ("y", 5, np.inf, "y has infinity at row 5"),
    ("weights", 8, np.nan, "weights has NaN at row 8"),
    ("weights", 8, np.inf, "weights has infinity at row 8"),
    ("weights", 3, -1e-30, "weights is negative at row 3"),
    ("weights", ..., -1, "weights is negative at row 0"),
    ("weights", ..., 0, "weights are all zero"),
]


def spoiled(name, index, value):
    X, y = ordinary(dtype="float32")
    arrays = {"X": X, "y": y, "weights": np.ones_like(y)}
    arrays[name][index] = value
    return arrays


@pytest.mark.parametrize("solver", SOLVERS)
def test_bad_values_are_named(eager, solver):
    for name, index, value, message in BAD_VALUES:
        with pytest.raises(ValueError, match=message):
            eager.fit(**spoiled(name, index, value), solver=solver)


@pytest.mark.parametrize("solver", SOLVERS)
def test_bad_values_give_nan_under_a_trace(solver):
    run = jax.jit(lambda arrays: af.fit(**arrays, solver=solver))
    for name, index, value, _ in BAD_VALUES:
        fit = run(spoiled(name, index, value))
        assert np.isnan(fit.coef).all()
        assert (fit.status, fit.converged) == ("invalid_input", False)


def test_a_refusal_gives_nan_under_a_trace():
    X, y = ordinary(dtype="float32")
    fit = jax.jit(lambda X: af.fit(X, y, solver="normal"))(X[:, [0, 0, 1]])
    assert np.isnan(fit.coef).all()
    assert (fit.status, fit.converged) == ("refused", False)


def test_bad_values_in_wide_data_are_named():
    X, y = ordinary(n=3, p=9)
    X[1, 7] = np.nan
    for solver in SOLVERS:
        with pytest.raises(ValueError, match="row 1, column 7"):
            af.fit(X, y, solver=solver)


def test_drop_does_not_hide_infinity_or_an_empty_table():
    with pytest.raises(ValueError, match="infinity at row 4"):
        af.fit(**spoiled("y", 4, np.inf), missing="drop")
    with pytest.raises(ValueError, match="no rows are left"):
        af.fit(**spoiled("y", ..., np.nan), missing="drop")


def test_coefficients_that_overflow_are_an_error():
    X, y = ordinary(dtype="float32")
    with pytest.raises(ValueError, match="overflow float32"):
        af.fit(X * np.float32(1e-25), y * np.float32(1e25))


X, y = ordinary(n=6, p=2)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"X": X[:0], "y": y[:0]}, ValueError, "X has no rows"),
        ({"X": X[:, :0]}, ValueError, "X has no columns"),
        ({"X": 3.0}, ValueError, "single number"),
        ({"y": y[:5]}, ValueError, r"y has shape \(5,\), but X has 6 rows"),
        ({"y": X[:, :0]}, ValueError, "y has no targets"),
        ({"y": y[:, None, None]}, ValueError, "y has shape"),
        ({"weights": np.ones((6, 1))}, ValueError, r"weights needs shape \(6,\)"),
        ({"X": X + 0j}, TypeError, "X is complex"),
        ({"y": [1, 2, "three", 4, 5, 6]}, TypeError, "y holds 'three' at row 2"),
        ({"X": [[1, 2]] * 5 + [[3, None]]}, TypeError, "X holds None at row 5, column 1"),
        ({"X": [[1, 2]] * 5 + [[3]]}, ValueError, "X has rows of unequal length"),
        ({"X": np.arange(6).astype("M8[D]")}, TypeError, "X has dtype datetime64"),
        ({"X": np.ma.masked_less(X, 0)}, TypeError, "X is a masked array"),
        ({"solver": "qr"}, ValueError, "unknown solver 'qr'.*'lstsq'"),
        ({"missing": "skip"}, ValueError, "missing must be"),
        ({"intercept": "no"}, TypeError, "intercept must be"),
        ({"names": ["a"]}, ValueError, "names has 1 entries, but X has 2"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        af.fit(**({"X": X, "y": y} | arguments))


def test_libraries_do_not_mix():
    with pytest.raises(TypeError, match="y is a jax array but X is a numpy array"):
        af.fit(X, jax.numpy.ones(6))


def test_lstsq_uses_its_own_argument_names():
    with pytest.raises(ValueError, match=r"b has NaN at row 0\. Remove or fill it\."):
        af.lstsq(X, y * np.nan)


def test_predict_checks_the_columns():
    with pytest.raises(ValueError, match=r"a single row is \(1, 2\)"):
        af.fit(X, y).predict([1.0, 2.0])


@pytest.mark.parametrize("test_size", [0, 0.0, 1.0, 6, -0.1])
def test_split_needs_rows_on_both_sides(test_size):
    with pytest.raises(ValueError, match="leaves no"):
        af.split(X, y, test_size=test_size)


@pytest.mark.parametrize(
    "setting",
    [{"batch_size": 0}, {"max_steps": 1.5}, {"tol": -1}, {"seed": -1}, {"precondition": "yes"}],
)
def test_bad_gradient_settings(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        af.GradientDescent(**setting)


def test_other_arguments_of_the_wrong_kind():
    with pytest.raises(TypeError, match="seed must be an integer"):
        af.split(X, y, seed=np.random.default_rng(0))
    with pytest.raises(TypeError, match="y holds None"):
        af.compare(X, None)
    with pytest.raises(TypeError, match="alpha holds arrays that NumPy cannot read"):
        jax.jit(lambda alpha: af.fit(X, X, penalty=af.Ridge([alpha, 2 * alpha])))(1.0)
    with pytest.raises(TypeError, match="lookahead"):
        af.fit(X, y, solver=af.GradientDescent(optax.lookahead(optax.sgd(0.5), 5, 0.5)))
