"""One problem as the compiled loop takes it: its arrays, and the plan that fixes its code."""

from typing import Literal, NamedTuple

import jax.numpy as jnp

from arrayfit.backends import Array
from arrayfit.backends.jax import JAX
from arrayfit.backends.jax.programs import ByProgram
from arrayfit.backends.precision import Precision
from arrayfit.estimators.descent.objective import Objective
from arrayfit.estimators.descent.settings import RowLoss
from arrayfit.estimators.descent.variables import Units, Variables
from arrayfit.linalg.problem import Frame, Problem
from arrayfit.linalg.ridge import RidgePenalty
from arrayfit.linalg.weights import read_weights

_SAMPLE_ROWS = 1024


class Plan(NamedTuple):
    """What a compiled loop depends on, beside the shapes."""

    precision: Precision
    intercept: bool
    precondition: bool | Literal["scale"]
    optimizer: ByProgram | None
    loss: RowLoss | None
    batch_size: int | None
    max_steps: int
    recorded_steps: int  # those that the history has room for at first
    may_be_kinked: bool = True  # these spare compiling what no member of the batch needs
    may_be_smooth: bool = True


class Data(NamedTuple):
    """The moments are in the frame, and in the working precision."""

    X: Array
    Y: Array
    weights: Array | None
    penalty: RidgePenalty | None
    frame: Frame
    weight: Array  # the sum of the weights
    mean: Units
    spread: Units
    whitener: Array | None
    gain: Array | None
    slack: Array | None
    valid: Array


class Calibration(NamedTuple):
    """Where predictions start, and the units of y and of the loss."""

    y_start: Array
    y_spread: Array
    loss_unit: Array
    kinked: Array  # whether the loss's slope jumps
    centred_share: Array  # of `y_spread`, which without an intercept includes y's mean
    convex: Array
    origin: Array  # the variables at the start


def objective_of(
    plan: Plan, data: Data, calibration: Calibration, smoothing: Array | None = None
) -> Objective:
    mean = Units(data.mean.x, calibration.y_start)
    spread = Units(data.spread.x, calibration.y_spread)
    variables = variables_of(plan, data._replace(mean=mean, spread=spread))
    smoothing = smoothing if plan.loss is not None and plan.may_be_kinked else None
    return Objective(variables, data.weight, plan.loss, calibration.loss_unit, smoothing)


def variables_of(plan: Plan, data: Data) -> Variables:
    weights = read_weights(JAX, data.weights)
    problem = Problem(
        JAX, plan.precision, plan.intercept, data.X, data.Y, weights, data.frame, data.penalty
    )
    return Variables(problem, data.mean, data.spread, data.whitener, data.gain, plan.precondition)


def counted_targets(problem: Problem) -> Array:
    """A sample of the targets whose weight is not zero."""
    if problem.weights is None:
        return problem.narrow(problem.sample(_SAMPLE_ROWS).Y)
    counted = jnp.cumsum(problem.weights.values[:, 0] > 0)
    ranks = jnp.linspace(1, counted[-1], min(problem.n, _SAMPLE_ROWS)).round().astype(counted.dtype)
    return problem.narrow(problem.Y[jnp.searchsorted(counted, ranks)])
