"""The compiled loop, for one problem: start, advance, and say how it ended."""

from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
import optax
from jax import lax

from arrayfit.backends import Array
from arrayfit.core.precision import Precision
from arrayfit.core.refinement import Line
from arrayfit.core.solution import Status
from arrayfit.solvers.descent import steps
from arrayfit.solvers.descent.identity import ByValue
from arrayfit.solvers.descent.objective import Data, Objective

# Rounds in which the default optimisers may improve neither the loss nor the error.
_PATIENCE = 50


class Plan(NamedTuple):
    """What a compiled loop depends on, beside the shapes."""

    precision: Precision
    intercept: bool
    precondition: bool | Literal["scale"]
    optimizer: ByValue | None
    batch_size: int | None
    max_steps: int


class Run(NamedTuple):
    state: steps.State
    error: Array
    first_value: Array
    best: Array  # the lowest value and the lowest error so far
    idle: Array  # rounds since either fell
    active: Array


def start(plan: Plan, data: Data, tol: Array) -> Run:
    objective, optimizer = _set_up(plan, data)
    variables = objective.start()
    current = objective.evaluate(variables)
    history = jnp.full(plan.max_steps + 1, jnp.nan, variables.dtype).at[0].set(current.loss)
    zero = jnp.zeros((), jnp.int32)
    state = steps.State(zero, variables, optimizer.init(variables), current, history)
    error = objective.error(variables, current)
    best = jnp.stack([current.value, error])
    return Run(state, error, current.value, best, zero, data.valid[0, 0] & (error > tol))


def advance(plan: Plan, data: Data, run: Run, tol: Array, seed: Array, until: Array) -> Run:
    """Go on until the run ends, or has taken at least `until` steps."""
    objective, optimizer = _set_up(plan, data)

    def one_round(run: Run) -> Run:
        if plan.batch_size is None:
            state = steps.full_batch_step(objective, optimizer, run.state)
        else:
            epoch = steps.self_tuning_epoch if plan.optimizer is None else steps.epoch
            state = epoch(objective, optimizer, run.state, plan.batch_size, seed)
        error = objective.error(state.variables, state.current)
        marks = jnp.stack([state.current.value, error])
        idle = jnp.where(jnp.any(marks < run.best), 0, run.idle + 1)
        active = (error > tol) & jnp.isfinite(state.current.value) & (state.step < plan.max_steps)
        if plan.optimizer is None:
            active &= idle < _PATIENCE
        return Run(state, error, run.first_value, jnp.minimum(marks, run.best), idle, active)

    return lax.while_loop(lambda run: run.active & (run.state.step < until), one_round, run)


def finish(plan: Plan, data: Data, run: Run, tol: Array) -> tuple[Line, Array, Array, Array]:
    """The line, the status, the number of steps and the history, each with two axes."""
    objective, _ = _set_up(plan, data)
    value = run.state.current.value
    status = jnp.where(value <= run.first_value, int(Status.STOPPED_EARLY), int(Status.DIVERGED))
    status = jnp.where(jnp.isfinite(value) & (run.error <= tol), int(Status.OK), status)
    line = objective.line(jnp.where(jnp.isfinite(value), run.state.variables, jnp.nan))
    return line, status[None, None], run.state.step[None, None], run.state.history[None]


def _set_up(plan: Plan, data: Data) -> tuple[Objective, Any]:
    objective = Objective.of(data, plan.precision, plan.intercept, plan.precondition)
    if plan.optimizer is not None:
        return objective, plan.optimizer.value
    if plan.batch_size is None:
        return objective, optax.lbfgs()
    return objective, steps.self_tuning_sgd(plan.batch_size, objective.rows.p)
