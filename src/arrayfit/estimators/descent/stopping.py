"""How far a run is from the solution. A flat loss says nothing about that, so it is not used."""

from typing import NamedTuple

import jax.numpy as jnp

from arrayfit.backends import Array
from arrayfit.estimators.descent.objective import Objective
from arrayfit.estimators.descent.steps import State


class Tolerance(NamedTuple):
    smooth: Array
    kinked: Array


def whitened_gradient(objective: Objective, state: State) -> Array:
    return objective.variables.whitened(state.current.gradient) / objective.emphasis


def resolution(objective: Objective, state: State) -> Array:
    """The rounding of each target's predictions, relative to y's spread."""
    variables = objective.variables
    size = 1 + jnp.linalg.norm(variables.standard(state.variables), axis=0)
    if objective.loss is not None:  # it sees predictions in the user's units, offset and all
        size += jnp.abs(variables.users_mean.y / variables.users_spread.y)[0]
    return objective.problem.precision.eps * size


def fitted_error(
    objective: Objective, state: State, slack: Array | None, curvature: Array
) -> tuple[Array, Array, Array]:
    """The error in each target's fitted values, and how much of it may be the rounding of the
    predictions, and that of the gradient's products.

    It is a root mean square, relative to y's spread: a bound for squared error, whose curvature
    is 1, and an estimate for another smooth loss.
    """
    eps = objective.problem.precision.eps
    gradient = whitened_gradient(objective, state)
    residual = 1.0
    if objective.loss is None:
        residual = jnp.sqrt(jnp.minimum(2 * state.current.value / jnp.max(objective.emphasis), 1))
    if slack is None:  # the weakest direction is unknown: assume a very weak one
        slack = eps**-0.25
        condition = 1.0
    else:
        condition = jnp.linalg.norm(objective.variables.whitener)

    bound = jnp.hypot(gradient[0], slack * jnp.linalg.norm(gradient[1:], axis=0))
    # As in QR, the condition number magnifies the rounding of the residuals' products.
    of_products = slack * eps * condition * residual / jnp.maximum(curvature, eps)
    of_predictions = 4 * slack * resolution(objective, state)
    # A loss that has gone flat, as for separable classes, has no minimum to be near.
    return jnp.where(curvature > 64 * eps, bound / curvature, jnp.inf), of_predictions, of_products


def secant_curvature(objective: Objective, old: State, new: State, known: Array) -> Array:
    """The loss's curvature along the last step, for each target, or else the known one."""
    assert objective.loss is not None
    change = whitened_gradient(objective, new) - whitened_gradient(objective, old)
    work = (new.current.gradient - old.current.gradient) * (new.variables - old.variables)
    axis = 0 if objective.loss.separable else None
    seen = jnp.sum(change**2, axis=axis) / jnp.sum(work / objective.emphasis, axis=axis)
    return jnp.where((seen > 0) & jnp.isfinite(seen), seen, known)
