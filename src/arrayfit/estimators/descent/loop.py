"""The compiled loop, for one problem: start, advance, and say how it ended.

A loss with kinks is smoothed, and the smoothing narrows each time the optimiser has caught up.
A smooth loss of the user's has its curvature measured wherever the run seems to have ended.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax

from arrayfit.backends import Array
from arrayfit.estimators.descent import kinks, steps, stopping
from arrayfit.estimators.descent.calibration import calibrate
from arrayfit.estimators.descent.curvature import Curvature, measure
from arrayfit.estimators.descent.objective import Objective
from arrayfit.estimators.descent.setup import Calibration, Data, Plan, objective_of
from arrayfit.linalg.solution import Line, Status

# Rounds in which the default optimisers may improve neither the loss nor the error.
_PATIENCE = 50
_VALUE_NOISE = 1e-2
_LONGEST_STAGE = 200  # rounds at one width


class Run(NamedTuple):
    state: steps.State
    calibration: Calibration
    tol: Array
    smoothing: kinks.Smoothing
    secant: Array  # the curvature along the last step
    measured: Curvature  # where the run last seemed to have ended
    first_value: Array
    error: Array
    best: Array  # the lowest value and the lowest error so far
    idle: Array  # rounds since either fell
    stage: Array  # rounds since the smoothing narrowed
    converged: Array
    active: Array


def start(
    plan: Plan, data: Data, calibration: Calibration | None, tolerance: stopping.Tolerance
) -> Run:
    calibration = calibration or calibrate(plan, data)
    variables = calibration.origin
    dtype = data.weight.dtype
    ones = jnp.ones(data.Y.shape[1], dtype)
    width = jnp.where(calibration.kinked, kinks.FIRST_WIDTH * ones, 0)
    objective = objective_of(plan, data, calibration, width)
    current = objective.evaluate(variables)
    history = jnp.full(plan.recorded_steps + 1, jnp.nan, dtype).at[0].set(current.loss)
    zero = jnp.zeros((), jnp.int32)
    infinity = jnp.full((), jnp.inf, dtype)
    optimizer_state = _optimizer(plan, data).init(variables)
    run = Run(
        steps.State(zero, variables, optimizer_state, current, history),
        calibration,
        tol=jnp.where(calibration.kinked, tolerance.kinked, tolerance.smooth).astype(dtype),
        smoothing=kinks.Smoothing(width, kinks.FIRST_WIDTH * ones, ones < 0),
        secant=ones * (plan.loss is None),
        measured=Curvature(infinity * ones, ones, ones),
        first_value=current.value,
        error=infinity,
        best=jnp.stack([infinity, infinity]),
        idle=zero,
        stage=zero,
        converged=jnp.zeros((), bool),
        active=data.valid[0, 0],
    )
    return _assess(plan, data, objective, run)


def advance(plan: Plan, data: Data, run: Run, seed: Array, until: Array) -> Run:
    """Go on until the run ends, or has taken at least `until` steps."""
    optimizer = _optimizer(plan, data)

    def goes_on(run: Run) -> Array:
        return run.active & (run.state.step < until)

    def one_round(run: Run) -> Run:
        objective = objective_of(plan, data, run.calibration, run.smoothing.width)
        if plan.batch_size is None:
            state = steps.full_batch_step(objective, optimizer, run.state, plan.optimizer is None)
        else:
            epoch = steps.self_tuning_epoch if plan.optimizer is None else steps.epoch
            state = epoch(objective, optimizer, run.state, plan.batch_size, seed, plan.max_steps)
        if plan.loss is None:
            return _assess(plan, data, objective, run._replace(state=state))
        secant = stopping.secant_curvature(objective, run.state, state, run.secant)
        run = _assess(plan, data, objective, run._replace(state=state, secant=secant))
        return _narrow_smoothing(plan, data, objective, run) if plan.may_be_kinked else run

    def to_a_checked_end(run: Run) -> Run:
        run = lax.while_loop(goes_on, one_round, run)
        due = ~run.active & ~run.calibration.kinked
        return lax.cond(due, partial(_check_curvature, plan, data), lambda run: run, run)

    is_checked = plan.loss is not None and plan.may_be_smooth
    return lax.while_loop(goes_on, to_a_checked_end if is_checked else one_round, run)


def finish(plan: Plan, data: Data, run: Run) -> tuple[Line, Array, Array, Array]:
    """The line, the status, the number of steps and the history, each with two axes."""
    state = run.state
    variables = objective_of(plan, data, run.calibration).variables
    finite = jnp.isfinite(state.current.value)
    lower = (state.current.value <= run.first_value) | (state.current.loss <= state.history[0])
    status = jnp.where(finite & lower, int(Status.STOPPED_EARLY), int(Status.DIVERGED))
    status = jnp.where(finite & run.converged, int(Status.OK), status)
    line = variables.line(variables.standard(jnp.where(finite, state.variables, jnp.nan)))
    return line, status[None, None], state.step[None, None], state.history[None]


def _optimizer(plan: Plan, data: Data) -> Any:
    if plan.optimizer is not None:
        return plan.optimizer.value
    if plan.batch_size is None and plan.loss is None:
        return optax.lbfgs()
    if plan.batch_size is None:
        # With precise data, the rounding of the predictions is a large part of the loss. Values
        # this close count as equal, and the line search then goes by slopes.
        search = optax.scale_by_zoom_linesearch(
            20, approx_dec_rtol=_VALUE_NOISE, initial_guess_strategy="one"
        )
        return optax.lbfgs(linesearch=search)
    return steps.self_tuning_sgd(plan.batch_size, data.X.shape[1])


def _assess(plan: Plan, data: Data, objective: Objective, run: Run) -> Run:
    """The run with its error, and with whether it has converged or should stop short."""
    state = run.state
    error, converged = _judge_smooth(plan, data, objective, run)
    if state.current.blur is not None:
        kinked = run.calibration.kinked
        verdict = kinks.judge(objective, state, run.smoothing, run.tol)
        # Where no row has a slope, only a convex loss is sure to be at its lowest.
        plateau = ~run.calibration.convex & jnp.any(state.current.blur.depth == 0)
        error = jnp.where(kinked, jnp.max(verdict.excess), error)
        converged = jnp.where(kinked, jnp.all(verdict.converged) & ~plateau, converged)
        run = run._replace(smoothing=verdict.smoothing)
    scores = jnp.stack([state.current.value, error])
    idle = jnp.where(jnp.any(scores < run.best), 0, run.idle + 1)
    active = run.active & ~converged & jnp.isfinite(state.current.value)
    active &= (state.step < plan.max_steps) & ((idle < _PATIENCE) | (plan.optimizer is not None))
    best = jnp.minimum(scores, run.best)
    return run._replace(error=error, best=best, idle=idle, converged=converged, active=active)


def _judge_smooth(plan: Plan, data: Data, objective: Objective, run: Run) -> tuple[Array, Array]:
    """The worst error in the fitted values, and whether all are small enough."""
    weakest, typical, scale = run.measured
    curvature = jnp.minimum(run.secant, weakest)
    errors, of_predictions, of_products = stopping.fitted_error(
        objective, run.state, data.slack, curvature
    )
    tol = run.tol * jnp.minimum(run.calibration.centred_share, scale)
    rounding = of_predictions + of_products
    if plan.loss is not None:
        # A direction without a minimum is weak enough for any error to pass as rounding. So the
        # excuse ends at a tenth of a standard error, which a single separated row exceeds.
        spread = jnp.fmax(typical / curvature, 1)
        most = 0.1 * scale / objective.problem.n**0.5 + of_predictions * jnp.minimum(spread, 16)
        rounding = jnp.minimum(of_predictions * spread + of_products, most)
    error = jnp.max(errors)
    # What may be rounding is only excused once steps no longer remove it.
    stalled = error > run.error / 2
    return error, jnp.all(errors <= tol) | (jnp.all(errors <= tol + rounding) & stalled)


def _check_curvature(plan: Plan, data: Data, run: Run) -> Run:
    """Judge a smooth loss again by its weakest curvature. The run may then have to go on."""
    objective = objective_of(plan, data, run.calibration, run.smoothing.width)
    whitened = plan._replace(precondition="scale" if data.whitener is None else True)
    standard = objective.variables.standard(run.state.variables)
    measured = measure(objective_of(whitened, data, run.calibration), standard)
    run = run._replace(secant=measured.weakest, measured=measured, active=jnp.ones((), bool))
    checked = _assess(plan, data, objective, run)
    return checked._replace(active=checked.active & (run.converged | (run.idle < _PATIENCE)))


def _narrow_smoothing(plan: Plan, data: Data, objective: Objective, run: Run) -> Run:
    state = run.state
    verdict = kinks.judge(objective, state, run.smoothing, run.tol)
    waited = (run.stage >= _LONGEST_STAGE) | (run.idle >= _PATIENCE // 5)
    ready = jnp.all(verdict.caught_up | ~verdict.too_smooth) | waited
    due = run.active & jnp.any(verdict.too_smooth) & ready

    def narrow(run: Run) -> Run:
        width = run.smoothing.width * jnp.where(verdict.too_smooth, kinks.NARROWING, 1)
        current = objective_of(plan, data, run.calibration, width).evaluate(state.variables)
        new = state._replace(current=current)
        if plan.optimizer is None and plan.batch_size is None:  # its memory is of another function
            fresh = _optimizer(plan, data).init(state.variables)
            new = new._replace(optimizer=jax.tree.map(steps.cast_like, fresh, state.optimizer))
        smoothing = run.smoothing._replace(width=width)
        best = jnp.full_like(run.best, jnp.inf)
        zero = jnp.zeros_like(run.idle)
        return run._replace(state=new, smoothing=smoothing, best=best, idle=zero, stage=zero)

    later = run._replace(stage=run.stage + 1)
    return lax.cond(due & run.calibration.kinked, narrow, lambda _: later, run)
