"""The compiled loop, for one problem: start, advance, and say how it ended.

A loss with kinks is smoothed, and the smoothing narrows each time the optimiser has caught up.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax

from arrayfit.backends import Array
from arrayfit.core.refinement import Line
from arrayfit.core.solution import Status
from arrayfit.solvers.descent import steps, stopping
from arrayfit.solvers.descent.objective import Objective
from arrayfit.solvers.descent.problem import Calibration, Data, Plan, calibrate, objective_of

# Rounds in which the default optimisers may improve neither the loss nor the error.
_PATIENCE = 50
_FIRST_SMOOTHING = 0.25
_NARROWING = 0.25
_LONGEST_STAGE = 200  # rounds at one width


class Run(NamedTuple):
    state: steps.State
    calibration: Calibration
    tol: Array
    smoothing: Array
    curvature: Array
    first_value: Array
    error: Array
    best: Array  # the lowest value and the lowest error so far
    idle: Array  # rounds since either fell
    stage: Array  # rounds since the smoothing narrowed
    arrived: Array
    active: Array


def start(plan: Plan, data: Data, tolerance: stopping.Tolerance) -> Run:
    calibration, dtype = calibrate(plan, data), data.weight.dtype
    smoothing = jnp.where(calibration.kinked, _FIRST_SMOOTHING, 0).astype(dtype)
    objective = objective_of(plan, data, calibration, smoothing)
    variables = objective.variables.zeros()
    current = objective.evaluate(variables)
    history = jnp.full(plan.max_steps + 1, jnp.nan, dtype).at[0].set(current.loss)
    zero, infinity = jnp.zeros((), jnp.int32), jnp.full((), jnp.inf, dtype)
    optimizer_state = _optimizer(plan, data).init(variables)
    if isinstance(optimizer_state, optax.LookaheadState):
        raise TypeError(
            "optax.lookahead needs parameters of its own kind. Pass its inner optimizer."
        )
    run = Run(
        steps.State(zero, variables, optimizer_state, current, history),
        calibration,
        tol=jnp.where(calibration.kinked, tolerance.kinked, tolerance.smooth).astype(dtype),
        smoothing=smoothing,
        curvature=jnp.full(data.Y.shape[1], plan.loss is None, dtype),
        first_value=current.value,
        error=infinity,
        best=jnp.stack([infinity, infinity]),
        idle=zero,
        stage=zero,
        arrived=jnp.zeros((), bool),
        active=data.valid[0, 0],
    )
    return _assess(plan, data, objective, run)


def advance(plan: Plan, data: Data, run: Run, seed: Array, until: Array) -> Run:
    """Go on until the run ends, or has taken at least `until` steps."""
    optimizer = _optimizer(plan, data)

    def one_round(run: Run) -> Run:
        objective = objective_of(plan, data, run.calibration, run.smoothing)
        if plan.batch_size is None:
            state = steps.full_batch_step(objective, optimizer, run.state, plan.optimizer is None)
        else:
            epoch = steps.self_tuning_epoch if plan.optimizer is None else steps.epoch
            state = epoch(objective, optimizer, run.state, plan.batch_size, seed)
        if plan.loss is None:
            return _assess(plan, data, objective, run._replace(state=state))
        curvature = stopping.secant_curvature(objective, run.state, state, run.curvature)
        run = _assess(plan, data, objective, run._replace(state=state, curvature=curvature))
        return _narrow_smoothing(plan, data, objective, run)

    return lax.while_loop(lambda run: run.active & (run.state.step < until), one_round, run)


def finish(plan: Plan, data: Data, run: Run) -> tuple[Line, Array, Array, Array]:
    """The line, the status, the number of steps and the history, each with two axes."""
    variables, state = objective_of(plan, data, run.calibration).variables, run.state
    finite = jnp.isfinite(state.current.value)
    lower = (state.current.value <= run.first_value) | (state.current.loss <= state.history[0])
    status = jnp.where(finite & lower, int(Status.STOPPED_EARLY), int(Status.DIVERGED))
    status = jnp.where(finite & run.arrived, int(Status.OK), status)
    line = variables.line(variables.standard(jnp.where(finite, state.variables, jnp.nan)))
    return line, status[None, None], state.step[None, None], state.history[None]


def _optimizer(plan: Plan, data: Data) -> Any:
    if plan.optimizer is not None:
        return plan.optimizer.value
    if plan.batch_size is None:
        return optax.lbfgs()
    return steps.self_tuning_sgd(plan.batch_size, data.X.shape[1])


def _assess(plan: Plan, data: Data, objective: Objective, run: Run) -> Run:
    state = run.state
    errors, rounding = stopping.fitted_error(objective, state, data.slack, run.curvature)
    tol = run.tol * run.calibration.centred_share
    error, within_tol = jnp.max(errors), jnp.all(errors <= tol)
    # What may be rounding is only excused once steps no longer remove it.
    arrived = within_tol | (jnp.all(errors <= tol + rounding) & (error > run.error / 2))
    if plan.loss is not None:
        excess = stopping.stationarity(objective, state) + state.current.gap
        error = jnp.where(run.calibration.kinked, excess, error)
        arrived = jnp.where(run.calibration.kinked, excess <= run.tol, arrived)
    marks = jnp.stack([state.current.value, error])
    idle = jnp.where(jnp.any(marks < run.best), 0, run.idle + 1)
    active = run.active & ~arrived & jnp.isfinite(state.current.value)
    active &= (state.step < plan.max_steps) & ((idle < _PATIENCE) | (plan.optimizer is not None))
    best = jnp.minimum(marks, run.best)
    return run._replace(error=error, best=best, idle=idle, arrived=arrived, active=active)


def _narrow_smoothing(plan: Plan, data: Data, objective: Objective, run: Run) -> Run:
    state = run.state
    caught_up = stopping.stationarity(objective, state) <= jnp.maximum(run.smoothing / 10, run.tol)
    waited = (run.stage >= _LONGEST_STAGE) | (run.idle >= _PATIENCE // 5)
    due = run.active & (state.current.gap > run.tol / 2) & (caught_up | waited)

    def narrow(run: Run) -> Run:
        smoothing = run.smoothing * _NARROWING
        current = objective_of(plan, data, run.calibration, smoothing).evaluate(state.variables)
        new = state._replace(current=current)
        if plan.optimizer is None and plan.batch_size is None:  # its memory is of another function
            fresh = _optimizer(plan, data).init(state.variables)
            new = new._replace(optimizer=jax.tree.map(steps.cast_like, fresh, state.optimizer))
        best, zero = jnp.full_like(run.best, jnp.inf), jnp.zeros_like(run.idle)
        return run._replace(state=new, smoothing=smoothing, best=best, idle=zero, stage=zero)

    later = run._replace(stage=run.stage + 1)
    return lax.cond(due & run.calibration.kinked, narrow, lambda _: later, run)
