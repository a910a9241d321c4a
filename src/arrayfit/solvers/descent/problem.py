"""One problem as the compiled loop takes it: its arrays, and the plan that fixes its code."""

from typing import Literal, NamedTuple

import jax.numpy as jnp

from arrayfit.backends import Array
from arrayfit.backends.identity import ByValue
from arrayfit.backends.jax import JAX
from arrayfit.core.precision import Precision
from arrayfit.core.rows import Frame, Rows
from arrayfit.core.weights import read_weights
from arrayfit.solvers.descent import losses
from arrayfit.solvers.descent.objective import Objective
from arrayfit.solvers.descent.variables import Units, Variables
from arrayfit.solvers.gradient import RowLoss

_SAMPLE_ROWS = 1024


class Plan(NamedTuple):
    """What a compiled loop depends on, beside the shapes."""

    precision: Precision
    intercept: bool
    precondition: bool | Literal["scale"]
    optimizer: ByValue | None
    loss: RowLoss | None
    batch_size: int | None
    max_steps: int


class Data(NamedTuple):
    """The moments are in the frame, and in the working precision."""

    X: Array
    Y: Array
    weights: Array | None
    alpha: Array | None
    frame: Frame
    weight: Array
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
    kinked: Array
    centred_share: Array  # of `y_spread`, which without an intercept includes y's mean


def objective_of(
    plan: Plan, data: Data, calibration: Calibration, smoothing: Array | float = 0.0
) -> Objective:
    mean, spread = (
        Units(data.mean.x, calibration.y_start),
        Units(data.spread.x, calibration.y_spread),
    )
    variables = _variables(plan, data._replace(mean=mean, spread=spread))
    return Objective(variables, data.weight, plan.loss, calibration.loss_unit, smoothing)


def _variables(plan: Plan, data: Data) -> Variables:
    weights = read_weights(JAX, data.weights)
    rows = Rows(
        JAX, plan.precision, plan.intercept, data.X, data.Y, weights, data.frame, data.alpha
    )
    return Variables(rows, data.mean, data.spread, data.whitener, data.gain, plan.precondition)


def calibrate(plan: Plan, data: Data) -> Calibration:
    """For squared error, y's mean and variance.

    A user's loss may be meant for outliers, so it starts from y's median and its typical
    deviation; or it may take a logit or a logarithm, so from zero and 1 if the loss is lower there.
    """
    variables, loss = _variables(plan, data), plan.loss
    Y = counted_targets(variables.rows)

    def share(spread: Array) -> Array:
        centred = jnp.std((Y - Y[:1]) / spread, axis=0)
        return jnp.where(plan.intercept | ~(centred > 0), 1.0, jnp.minimum(centred, 1))

    if loss is None:
        variance = variables.users_spread.y**2
        return Calibration(
            data.mean.y,
            data.spread.y,
            variance,
            jnp.zeros((), bool),
            share(variables.users_spread.y),
        )

    def pooled(statistic: Array) -> Array:
        return (
            statistic if loss.separable else jnp.broadcast_to(jnp.mean(statistic), statistic.shape)
        )

    def mean_loss(start: Array) -> Array:
        return pooled(jnp.mean(losses.values(loss, jnp.broadcast_to(start, Y.shape), Y), axis=0))

    median = jnp.median(Y, axis=0, keepdims=True) * plan.intercept
    deviation = jnp.median(jnp.abs(Y - median), axis=0, keepdims=True)
    deviation = pooled(jnp.where(deviation > 0, deviation, variables.users_spread.y))
    # A median near zero may lose to zero by chance, but then it lies within y's own units.
    transformed = ~(mean_loss(median) <= mean_loss(jnp.zeros_like(median)))
    start = jnp.where(transformed, 0.0, median)
    unit = jnp.where(transformed & (jnp.abs(median) > deviation), 1.0, deviation)
    unit = pooled(unit)

    slopes = losses.slopes(loss, jnp.broadcast_to(start, Y.shape), Y)
    typical_slope = pooled(jnp.mean(jnp.abs(slopes), axis=0, keepdims=True))
    y_shift, y_scale = variables.rows.narrow(data.frame.y_shift), variables.scales.y
    return Calibration(
        y_start=(start - y_shift) * y_scale,
        y_spread=unit * y_scale,
        loss_unit=unit * jnp.where(typical_slope > 0, typical_slope, 1.0),
        kinked=losses.has_kink(loss, Y, unit),
        centred_share=share(unit),
    )


def counted_targets(rows: Rows) -> Array:
    """A sample of the targets whose weight is not zero."""
    if rows.weights is None:
        return rows.narrow(rows.sample(_SAMPLE_ROWS).Y)
    counted = jnp.cumsum(rows.weights.values[:, 0] > 0)
    ranks = jnp.linspace(1, counted[-1], min(rows.n, _SAMPLE_ROWS)).round().astype(counted.dtype)
    return rows.narrow(rows.Y[jnp.searchsorted(counted, ranks)])
