"""Running the compiled loop on any backend's arrays, in stretches that a person can watch."""

import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import jax
import numpy as np

from arrayfit.backends import Array, backend_of, tree_map
from arrayfit.backends.jax import JAX
from arrayfit.backends.jax.batching import over_batch_axes
from arrayfit.backends.jax.compiling import jit_recent
from arrayfit.backends.progress import progress_bar
from arrayfit.estimators.descent import loop
from arrayfit.estimators.descent.calibration import calibrate, recalibrate
from arrayfit.estimators.descent.preconditioner import Whitening
from arrayfit.estimators.descent.settings import GradientDescent, RowLoss
from arrayfit.estimators.descent.setup import Calibration, Data, Plan
from arrayfit.estimators.descent.steps import checked_optimizer
from arrayfit.estimators.descent.stopping import Tolerance
from arrayfit.estimators.descent.variables import Units, variables_shape
from arrayfit.linalg.arithmetic import nonzero
from arrayfit.linalg.moments import Moments
from arrayfit.linalg.problem import Problem
from arrayfit.linalg.solution import Line

_DEFAULT_TOL = {"float64": Tolerance(1e-8, 1e-6), "float32": Tolerance(1e-5, 1e-4)}
_STRETCH_SECONDS = 0.2
_MOST_STEPS = 2**30  # steps are counted in 32 bits
_MOST_RECORDED_STEPS = 100_000  # at first: outside a trace the history grows with the run


def descend(
    problem: Problem,
    moments: Moments,
    whitening: Whitening | None,
    settings: GradientDescent,
    loss: RowLoss | None,
) -> tuple[Line, Array, Array, Array]:
    """The line, the status, the number of steps and the history, in the rows' backend."""
    backend = problem.backend
    # On wide data a whitener cannot see error in the null space, which other variables enter.
    if problem.is_wide and problem.penalty is not None and settings.precondition is not True:
        whitening = None
    data = _gather(problem, moments, whitening)
    needs_x64 = any(
        _is_64_bit(problem, array) for array in (problem.X, problem.Y, problem.frame.x_shift)
    )

    with backend.handover.running_jax(), JAX.keeping_float64(needs_x64), JAX.full_precision():
        data = tree_map(backend.handover.to_jax, data)
        # Not to JAX's default device, which may be a GPU that the user did not ask for.
        to_device = backend_of(data.X).from_host
        plan = _plan(problem, settings, loss, data.whitener)
        plan, calibration = (plan, None) if loss is None else _calibrated(plan, data)
        tolerance = to_device(_tolerance(problem, settings))
        run = _for_members(loop.start, plan, (data, calibration), (tolerance,))

        def advance(run: loop.Run, until: int) -> loop.Run:
            shared = to_device((np.uint32(settings.seed), np.int32(until)))
            return _for_members(loop.advance, plan, (data, run), shared)

        if JAX.is_concrete(run.active):
            run = _in_stretches(advance, run, plan, problem.n)
        else:
            run = advance(run, plan.max_steps)
        return tree_map(backend.handover.from_jax, _for_members(loop.finish, plan, (data, run), ()))


def _tolerance(problem: Problem, settings: GradientDescent) -> Tolerance:
    if settings.tol is None:
        return tree_map(np.float64, _DEFAULT_TOL[problem.precision.name])
    return Tolerance(np.float64(settings.tol), np.float64(settings.tol))


def _plan(
    problem: Problem, settings: GradientDescent, loss: RowLoss | None, whitener: Array | None
) -> Plan:
    only_scale = settings.precondition == "scale" or (settings.precondition and whitener is None)
    precondition: bool | Literal["scale"] = "scale" if only_scale else bool(settings.precondition)

    optimizer = None
    if settings.optimizer is not None:  # the shape matters to some, such as Adafactor
        shape = variables_shape(problem, whitener, precondition)
        variables = jax.ShapeDtypeStruct(shape, problem.precision.name)
        optimizer = checked_optimizer(settings.optimizer, variables)

    batch_size = None
    is_quick = optimizer is None and loss is None and precondition is True
    default_steps = 1_000 if is_quick else 10_000
    if settings.batch_size is not None:
        batch_size = min(int(settings.batch_size), problem.n)
        default_steps = max(10_000, 100 * math.ceil(problem.n / batch_size))
    max_steps = min(int(settings.max_steps or default_steps), _MOST_STEPS)
    recorded_steps = min(max_steps, max(default_steps, _MOST_RECORDED_STEPS))
    return Plan(
        problem.precision,
        problem.intercept,
        precondition,
        optimizer,
        loss,
        batch_size,
        max_steps,
        recorded_steps,
    )


def _calibrated(plan: Plan, data: Data) -> tuple[Plan, Calibration]:
    """Apart from the loop, so that only the code for this kind of loss is compiled."""

    def possibly(flags: Array, value: bool) -> bool:
        return not JAX.is_concrete(flags) or bool(np.any(jax.device_get(flags) == value))

    calibration = _for_members(calibrate, plan, (data,), ())
    if plan.precondition is True and possibly(calibration.convex, False):
        calibration = _for_members(recalibrate, plan, (data, calibration), ())
    kinked, smooth = (possibly(calibration.kinked, value) for value in (True, False))
    return plan._replace(may_be_kinked=kinked, may_be_smooth=smooth), calibration


def _gather(problem: Problem, moments: Moments, whitening: Whitening | None) -> Data:
    xp, p = problem.backend.xp, problem.p
    spread = nonzero(xp, moments.norm / xp.sqrt(moments.weight))
    mean, spread = (Units(row[..., :p], row[..., p:]) for row in (moments.mean, spread))
    whitened = (None,) * 3 if whitening is None else (*whitening.inverse, whitening.slack)
    penalty, small = tree_map(
        problem.narrow, (problem.penalty, (moments.weight, mean, spread, *whitened))
    )
    weights = problem.arrays[2]
    if weights is not None:  # scaled here, since XLA reads subnormal numbers as zero
        weights = problem.root_weights(weights) ** 2
    return Data._make(
        (problem.X, problem.Y, weights, penalty, problem.frame, *small, moments.valid)
    )


def _is_64_bit(problem: Problem, array: Array) -> bool:
    backend = problem.backend
    return backend.kind(array.dtype) != "bool" and backend.bits(array.dtype) > 32


@partial(jit_recent, most=120)
def _for_members(function: Callable[..., Any], plan: Plan, members: Any, shared: Any) -> Any:
    """`function(plan, *member, *shared)` for each member of the batch."""
    mapped = over_batch_axes(lambda *member: function(plan, *member, *shared), members[0].X)
    result = mapped(*members)
    # Weak types would make the second stretch's arguments differ from the first's, and compile.
    return jax.tree.map(lambda leaf: jax.numpy.asarray(leaf, leaf.dtype), result)


def _in_stretches(
    advance: Callable[[loop.Run, int], loop.Run], run: loop.Run, plan: Plan, rows: int
) -> loop.Run:
    """Return to Python a few times a second, to draw progress and to notice an interrupt."""
    done = 0
    stretch = 16
    epoch_steps = math.ceil(rows / (plan.batch_size or rows))
    with progress_bar("gradient descent") as show:
        while True:
            began = time.perf_counter()
            until = min(done + stretch, plan.max_steps)
            last = until - 1 + epoch_steps  # an epoch is not cut short
            run = advance(_with_room(run, last, plan.max_steps), until)
            active, step, error = jax.device_get((run.active, run.state.step, run.error))
            if not active.any():
                return run
            speed_up = _STRETCH_SECONDS / (time.perf_counter() - began)
            done = int(step.max())
            stretch = max(1, int(stretch * min(speed_up, 16)))
            show(done, plan.max_steps, f"error {error[active].max():.1e}")


def _with_room(run: loop.Run, step: int, max_steps: int) -> loop.Run:
    """With a history that reaches that step. It grows in leaps, since each size compiles anew."""
    history = run.state.history
    if min(step, max_steps) < history.shape[-1]:
        return run
    more = min(8 * step, max_steps) + 1 - history.shape[-1]
    widths = [(0, 0)] * (history.ndim - 1) + [(0, more)]
    history = jax.numpy.pad(history, widths, constant_values=np.nan)
    return run._replace(state=run.state._replace(history=history))
