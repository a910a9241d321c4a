"""A user's function is known by its program: never a stale one, and no needless compilation."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from problems import ordinary

import arrayfit as af
from arrayfit.backends.jax.compiling import jit_recent
from arrayfit.backends.jax.model import trace
from arrayfit.backends.jax.programs import ByProgram
from arrayfit.backends.precision import SINGLE
from arrayfit.estimators.descent.losses import checked_loss
from arrayfit.estimators.descent.steps import checked_optimizer


def with_slope(slope):
    """The identity, with another derivative."""
    function = jax.custom_jvp(lambda x: x)
    function.defjvps(lambda tangent, *_: slope * tangent)
    return function


def with_reverse_slope(slope):
    function = jax.custom_vjp(lambda x: x)
    function.defvjp(lambda x: (x, None), lambda _, cotangent: (slope * cotangent,))
    return function


FUNCTIONS = {
    "a number's last bit": lambda c: lambda x: x * (1 + c * 2.0**-23),
    "an array": lambda c: lambda x: jnp.sum(x * np.r_[np.zeros(2000), c, np.zeros(2000)]),
    "a power": lambda c: lambda x: x**c,
    "the order of operands": lambda c: lambda x: jnp.subtract(*(x, x * x)[:: (-1) ** c]),
    "a jitted helper": lambda c: jax.jit(lambda x: jnp.sum(x * np.full(3, c))),
    "a branch": lambda c: lambda x: jax.lax.cond(x > 0, lambda: x * c, lambda: x),
    "a forward rule": with_slope,
}


def assert_known_by_value(key_for):
    first, again, other = key_for(1), key_for(1), key_for(2)
    assert first == again
    assert hash(first) == hash(again)
    assert first != other


@pytest.mark.parametrize(
    "build", [*FUNCTIONS.values(), with_reverse_slope], ids=[*FUNCTIONS, "vjp"]
)
def test_a_loss(build):
    assert_known_by_value(lambda c: checked_loss(lambda p, y: build(c)(p - y), (), SINGLE))


@pytest.mark.parametrize("build", FUNCTIONS.values(), ids=FUNCTIONS)
def test_a_curve(build):
    assert_known_by_value(lambda c: trace(lambda x, a: x * build(c)(a), (5,), 1, np.float32))


OPTIMIZERS = {
    "rate": lambda c: optax.adam(0.1 * c),
    "late schedule": lambda c: optax.sgd(optax.piecewise_constant_schedule(0.1, {500 * c: 0.1})),
    "rate in the state": lambda c: optax.inject_hyperparams(optax.sgd)(0.1 * c),
    "line search": lambda c: optax.lbfgs(linesearch=optax.scale_by_zoom_linesearch(10 * c)),
    "random key": lambda c: optax.noisy_sgd(0.1, key=jax.random.key(c)),
    "only for large shapes": lambda c: optax.adafactor(0.1, min_dim_size_to_factor=100 * c),
}


@pytest.mark.parametrize("build", OPTIMIZERS.values(), ids=OPTIMIZERS)
def test_an_optimizer(build):
    variables = jax.ShapeDtypeStruct((150, 160), np.float32)
    assert_known_by_value(lambda c: checked_optimizer(build(c), variables))


def test_an_earlier_function_that_has_changed_is_not_traced_again():
    def scaling(factor):
        def scale(x):
            return x * factor[0]

        return ByProgram(scale, jax.make_jaxpr(scale)(1.0))

    run, factor = jit_recent(lambda function, _, x: function.value(x), most=2), [2]
    run(scaling(factor), None, np.float32(1))
    factor[0] = 5
    assert run(scaling([2]), None, np.int32(1)) == 2


@pytest.mark.slow
def test_a_traced_learning_rate():
    def steps(rate, X, y):
        return af.fit(X, y, solver=af.GradientDescent(optax.sgd(rate))).n_iter

    slow, fast = jax.jit(jax.vmap(steps, (0, None, None)))(
        jnp.array([0.1, 0.5]), *ordinary(dtype="float32")
    )
    assert slow > 3 * fast


def test_a_loss_follows_an_array_that_it_captures():
    """With x64 off, JAX remembers its float32 copy of a float64 array."""
    offset, x = np.zeros(1), np.linspace(0, 1, 20, dtype="f4")

    def loss(prediction, target):
        return jnp.sum((prediction + offset - target) ** 2)

    for value in (0.0, 2.0, 0.0):
        offset[0] = value
        assert af.fit(x, 3 * x + 5, loss=loss).intercept == pytest.approx(5 - value, abs=1e-3)
