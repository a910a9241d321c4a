"""Where a descent starts, and in which units it measures y and the loss."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

from arrayfit.backends import Array
from arrayfit.estimators.descent import losses
from arrayfit.estimators.descent.huber_start import huber_fit
from arrayfit.estimators.descent.settings import RowLoss
from arrayfit.estimators.descent.setup import (
    Calibration,
    Data,
    Plan,
    counted_targets,
    objective_of,
    variables_of,
)
from arrayfit.estimators.descent.variables import Variables


def calibrate(plan: Plan, data: Data) -> Calibration:
    """For squared error, y's mean and variance.

    A user's loss may be meant for outliers, so it starts from y's median and its typical
    deviation; or it may take a logit or a logarithm, so from zero and 1 if the loss is lower there.
    If its best constant is near the logarithm of y's mean, it starts from that, and 1.
    """
    loss = plan.loss
    variables = variables_of(plan, data)
    Y = counted_targets(variables.problem)

    if loss is None:
        return Calibration(
            y_start=data.mean.y,
            y_spread=data.spread.y,
            loss_unit=variables.users_spread.y**2,
            kinked=jnp.zeros((), bool),
            centred_share=_centred_share(plan, Y, variables.users_spread.y),
            convex=jnp.ones((), bool),
            origin=variables.zeros(),
        )

    pooled = partial(_pooled, loss)

    def mean_loss(start: Array) -> Array:
        return pooled(jnp.mean(losses.values(loss, jnp.broadcast_to(start, Y.shape), Y), axis=0))

    median = jnp.median(Y, axis=0, keepdims=True) * plan.intercept
    deviation = jnp.median(jnp.abs(Y - median), axis=0, keepdims=True)
    deviation = pooled(jnp.where(deviation > 0, deviation, variables.users_spread.y))
    # A median near zero may lose to zero by chance, but then it lies within y's own units.
    transformed = ~(mean_loss(median) <= mean_loss(jnp.zeros_like(median)))
    start = jnp.where(transformed, 0.0, median)
    unit = jnp.where(transformed & (jnp.abs(median) > deviation), 1.0, deviation)
    log_mean = jnp.log(jnp.mean(Y, axis=0, keepdims=True))
    below, above = (
        jnp.mean(losses.slopes(loss, jnp.broadcast_to(log_mean + step, Y.shape), Y), axis=0)
        for step in (-1, 1)
    )
    has_log_link = (below < 0) & (above > 0) & loss.separable
    start = jnp.where(has_log_link, log_mean * plan.intercept, start)
    unit = pooled(jnp.where(has_log_link, 1.0, unit))
    return _in_units(plan, variables, start, unit, jnp.broadcast_to(start, Y.shape))


def recalibrate(plan: Plan, data: Data, constant: Calibration) -> Calibration:
    """A loss that is not convex starts from Huber's fit, in the units of its residuals, if it is
    lower there than at the constant."""
    objective = objective_of(plan, data, constant)
    variables = objective.variables
    point, size = huber_fit(variables, data.weight, ~constant.convex)
    size = jnp.maximum(size, plan.precision.eps**0.75)
    unit = variables.users_spread.y * size
    Y = counted_targets(variables.problem)
    resistant = _in_units(plan, variables, variables.users_mean.y, unit, Y + unit)
    resistant = resistant._replace(convex=constant.convex, origin=point / size)
    values = lax.map(lambda at: objective.evaluate(at).value, jnp.stack([point, constant.origin]))
    return jax.tree.map(partial(jnp.where, values[0] < values[1]), resistant, constant)


def _in_units(
    plan: Plan, variables: Variables, start: Array, unit: Array, predictions: Array
) -> Calibration:
    """The loss's unit follows from its slopes at those predictions of the counted targets."""
    loss = plan.loss
    assert loss is not None
    Y = counted_targets(variables.problem)
    slopes = jnp.abs(losses.slopes(loss, predictions, Y))
    typical_slope = _pooled(loss, jnp.mean(slopes, axis=0, keepdims=True))
    return Calibration(
        y_start=start * variables.scales.y,  # with a user's loss, y is not shifted
        y_spread=unit * variables.scales.y,
        loss_unit=unit * jnp.where(typical_slope > 0, typical_slope, 1.0),
        kinked=losses.has_kink(loss, Y, unit),
        centred_share=_centred_share(plan, Y, unit),
        convex=losses.seems_convex(loss, Y, unit),
        origin=variables.zeros(),
    )


def _pooled(loss: RowLoss, statistic: Array) -> Array:
    return statistic if loss.separable else jnp.broadcast_to(jnp.mean(statistic), statistic.shape)


def _centred_share(plan: Plan, Y: Array, spread: Array) -> Array:
    centred = jnp.std((Y - Y[:1]) / spread, axis=0)
    return jnp.where(plan.intercept | ~(centred > 0), 1.0, jnp.minimum(centred, 1))
