"""Fits under jit, vmap and differentiation in JAX."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from libraries import AS_FOR_USERS
from oracle import exact_fit
from paths import PATHS, exact_derivatives
from problems import hard, ordinary

import arrayfit as af
from arrayfit.linalg import orthogonal

pytestmark = pytest.mark.filterwarnings("ignore::arrayfit.RankWarning")


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


def first_and_second(function):
    return lambda t: jax.jvp(jax.grad(function), (t,), (jnp.ones_like(t),))


@pytest.mark.parametrize("name", PATHS)
def test_first_and_second_derivatives_under_jit(x64, name):
    got = jax.jit(first_and_second(partial(PATHS[name].value, convert=jnp.asarray)))(0.0)
    np.testing.assert_allclose(got, exact_derivatives(PATHS[name])[:2], rtol=1e-6)


@pytest.mark.parametrize("solver", ["normal", "lstsq", "gradient"])
@pytest.mark.parametrize("name", ["tall", "condition 1e3", "condition 1e6", "ridge"])
def test_each_solver_has_the_same_derivatives(x64, name, solver):
    function = partial(PATHS[name].value, convert=jnp.asarray, solver=solver)
    got = first_and_second(function)(jnp.zeros(()))
    np.testing.assert_allclose(got, exact_derivatives(PATHS[name])[:2], rtol=1e-6)


@pytest.mark.slow
def test_third_derivative(x64):
    function = partial(PATHS["tall"].value, convert=jnp.asarray)
    got = jax.jit(jax.grad(jax.hessian(function)))(0.0)
    assert got == pytest.approx(exact_derivatives(PATHS["tall"])[2], rel=1e-6)


@pytest.mark.parametrize(("name", "solver"), [("ridge", "gradient"), ("wide ridge", "auto")])
@pytest.mark.slow
def test_compositions_with_x64_off(name, solver):
    function = partial(PATHS[name].value, convert=jnp.asarray, solver=solver)
    first, second, _ = exact_derivatives(PATHS[name])
    zeros = jnp.zeros(2)
    np.testing.assert_allclose(jax.vmap(jax.hessian(jax.jit(function)))(zeros), second, rtol=1e-3)
    summed = jax.grad(lambda t: jax.vmap(function)(t).sum())
    np.testing.assert_allclose(jax.jit(summed)(zeros), first, rtol=1e-4)


def test_gradient_at_repeated_singular_values(x64, cases):
    case = cases.gradient_orthogonal_design()
    got = jax.grad(lambda A: af.lstsq(A, case["y"]).sum())(case["A"])
    np.testing.assert_allclose(got, case["want"], atol=1e-14)


def test_differentiating_never_changes_the_value():
    X, y = ordinary(dtype="float32")
    coef, _ = jax.vjp(lambda X: af.fit(X, y).coef, jnp.asarray(X))
    np.testing.assert_array_equal(coef, af.fit(jnp.asarray(X), y).coef)


def test_derivatives_on_float32_timestamps_and_dropped_rows():
    x = (1.75e9 + 128.0 * np.arange(40)).astype("f4")
    y = np.r_[np.nan, np.arange(39.0)].astype("f4")
    got = jax.jit(jax.grad(lambda x, y: af.fit(x, y, missing="drop").coef[0], (0, 1)))(x, y)
    centred = x[1:].astype(float) - x[1:].mean(dtype=float)
    per_target = np.r_[0, centred / (centred @ centred)]
    np.testing.assert_allclose(got[1], per_target, atol=1e-5 * per_target.max())
    np.testing.assert_allclose(got[0], -per_target / 128, atol=1e-5 * per_target.max() / 128)


def test_a_fit_is_a_pytree():
    X, y = ordinary(n=30, batch=(3,), dtype="float32")
    fit = jax.vmap(partial(af.fit, names=list("abcd")))(X, y)
    assert (fit.names, list(fit.status), fit.coef.shape) == (tuple("abcd"), ["ok"] * 3, (3, 4))
    r2 = jax.jit(jax.vmap(lambda fit, X, y: fit.score(X, y).r2))(fit, X, y)
    want = [1 - np.var(exact_fit(*m).fitted - m[1]) / m[1].var() for m in zip(X, y, strict=True)]
    np.testing.assert_allclose(r2, want, rtol=1e-5)
    assert "ShapeDtypeStruct" in repr(jax.eval_shape(lambda fit: fit, fit))


def test_a_fit_of_constants_inside_a_trace():
    X, y = ordinary()
    scaled = jax.jit(lambda t: t * af.fit(X, y, solver="gradient").coef)(2.0)
    np.testing.assert_allclose(scaled, 2 * exact_fit(X, y).coef, rtol=1e-5)


def test_auto_keeps_its_accuracy_under_vmap(x64, small_blocks):
    problems = [hard(seed, "float64", n=25, p=3) for seed in range(31)]
    each = jax.vmap(lambda X, y, weights: af.fit(X, y, weights=weights))
    run = jax.jit(each, compiler_options=AS_FOR_USERS)
    fit = run(*map(np.stack, zip(*problems, strict=True)))
    assert set(map(str, fit.solver)) == {"normal", "lstsq"}
    for problem, coef in zip(problems, np.asarray(fit.coef), strict=True):
        assert exact_fit(*problem).error(coef) <= 1


def test_the_fallback_runs_only_when_a_member_needs_it(monkeypatch):
    runs, solve = [], orthogonal.solve

    def counted(*arguments, **options):
        jax.debug.callback(lambda: runs.append(1))
        return solve(*arguments, **options)

    monkeypatch.setattr(orthogonal, "solve", counted)
    X, y = ordinary(n=37, p=9, batch=(2, 3), dtype="float32")
    run = jax.jit(jax.vmap(jax.vmap(af.fit)))
    jax.block_until_ready(run(X, y))
    jax.effects_barrier()
    assert not runs
    X[1, 2, :, 0] = X[1, 2, :, 1]
    assert run(X, y).rank.tolist() == [[10, 10, 10], [10, 10, 9]]
    jax.effects_barrier()
    assert runs


def test_the_compiled_fallback_stays_behind_its_branch():
    """XLA hoists work out of loops, and copies X for a layout that only QR wants."""
    X, y = (jax.ShapeDtypeStruct(shape, "f4") for shape in [(2, 400_000, 20), (2, 400_000)])
    compiled = jax.jit(jax.vmap(af.fit)).lower(X, y).compile()
    text = compiled.as_text()
    assert "geqrf" in text
    assert "geqrf" not in text[text.index("\nENTRY") :]


@pytest.mark.slow
def test_memory_of_a_fit_and_of_its_gradient():
    def memory(function, n, p):
        X, y = jax.ShapeDtypeStruct((n, p), "f4"), jax.ShapeDtypeStruct((n,), "f4")
        compiled = jax.jit(function).lower(X, y).compile()
        return compiled.memory_analysis().temp_size_in_bytes / (4 * n * p)

    def slope(X, y):
        return af.fit(X, y).coef.sum()

    assert memory(slope, 2_000_000, 50) < 0.2
    assert memory(jax.grad(slope), 2_000_000, 50) < 4
    assert memory(jax.grad(slope), 50, 200_000) < 20


@pytest.mark.parametrize("mapped", ["X", "y", "alpha"])
def test_vmap_over_one_argument(mapped, small_blocks):
    X, y = ordinary(n=41, p=2, batch=(9,), dtype="float32")
    batches = {"X": X, "y": y, "alpha": np.arange(1, 10, dtype="f4")}

    def member(i):
        return {name: values[i if name == mapped else 0] for name, values in batches.items()}

    def coef(arrays):
        return af.fit(arrays["X"], arrays["y"], penalty=af.Ridge(arrays["alpha"])).coef

    axes = {name: 0 if name == mapped else None for name in batches}
    for i, got in enumerate(jax.vmap(coef, (axes,))(jax.device_put(member(slice(None))))):
        X, y, alpha = member(i).values()
        assert exact_fit(X, y, ridge=float(alpha)).error(got) <= 1


def test_vmap_over_y_does_not_copy_x_for_each_member():
    X, Y = jax.ShapeDtypeStruct((20_000, 50), "f4"), jax.ShapeDtypeStruct((1000, 20_000), "f4")
    compiled = jax.jit(jax.vmap(af.fit, (None, 0))).lower(X, Y).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 100 * 4 * 20_000 * 50


@pytest.mark.parametrize(
    "slopes",
    [
        lambda x, y: af.fit(x, y).coef,
        lambda x, y: af.fit_groups(x, y, np.arange(12) % 2).coef,
        lambda x, y: af.fit_curve("logarithmic", x, y).params,
    ],
)
def test_an_eager_derivative_names_a_nan(slopes):
    x = jnp.arange(1.0, 13)
    with pytest.raises(ValueError, match="y has NaN at row 3"):
        jax.grad(lambda y: slopes(x, y).sum())(x.at[3].set(jnp.nan))
