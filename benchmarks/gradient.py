"""The gradient solver, against optax used plainly."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import arrayfit as af
from benchmarks.data import exact_slopes, regression
from benchmarks.harness import heading, race, show, to_numpy

# Both are held to the accuracy that arrayfit promises, though it goes further by default.
ACCURACY = 1e-6


@jax.jit
def plain_lbfgs(X, y, exact, gram, limit):
    """L-BFGS on standardised columns, told for free when its fitted values are close enough."""
    spread = X.std(axis=0)
    X, y = (X - X.mean(axis=0)) / spread, y - y.mean()
    optimizer = optax.lbfgs()

    def loss(coef):
        return jnp.mean((X @ coef - y) ** 2) / 2

    def step(carry):
        coef, state = carry
        value, grad = optax.value_and_grad_from_state(loss)(coef, state=state)
        updates, state = optimizer.update(grad, state, coef, value=value, grad=grad, value_fn=loss)
        return optax.apply_updates(coef, updates), state

    def too_far(carry):
        error = carry[0] / spread - exact
        return error @ gram @ error > limit**2

    start = jnp.zeros(X.shape[1])
    return jax.lax.while_loop(too_far, step, (start, optimizer.init(start)))[0] / spread


def gradient():
    heading("Gradient descent (digits of the fitted values)")
    X, y = regression(200_000, 100, correlation=0.95)
    exact, gram = exact_slopes(X, y)[0], np.cov(X.T, bias=True)

    def judge(coef):
        error = to_numpy(coef) - exact
        return -np.log10(np.sqrt(error @ gram @ error) / y.std())

    with jax.enable_x64(True):
        jax_X, jax_y = jnp.asarray(X), jnp.asarray(y)
        same_accuracy = af.GradientDescent(tol=ACCURACY)
        runs = {
            "NumPy, default": lambda: af.fit(X, y, solver="gradient").coef,
            "JAX, default": lambda: af.fit(jax_X, jax_y, solver="gradient").coef,
            "JAX, tol=1e-6": lambda: af.fit(jax_X, jax_y, solver=same_accuracy).coef,
        }
        ours = race(runs, judge)
        for name, timing in ours.items():
            limit = 10**-timing.digits * y.std()
            peer = race({"": lambda at=limit: plain_lbfgs(jax_X, jax_y, exact, gram, at)}, judge)
            show(f"200,000 × 100, {name}", timing, "plain optax.lbfgs", peer[""], 6)
