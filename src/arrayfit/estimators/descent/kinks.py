"""When a loss with kinks is at its minimum, and when its smoothing should narrow.

The loss must be within `tol` of its minimum in the units of the residuals, which precise data makes
far smaller than y's. The smoothing itself measures them, from all rows and for any kind of kink:
they are about as large as its width when half of the rows have a kink within reach.
"""

from typing import NamedTuple

import jax.numpy as jnp

from arrayfit.backends import Array
from arrayfit.estimators.descent import stopping
from arrayfit.estimators.descent.objective import Objective
from arrayfit.estimators.descent.steps import State

FIRST_WIDTH = 0.25
NARROWING = 0.25


class Smoothing(NamedTuple):
    """For each target, in the objective's units."""

    width: Array
    depth: Array  # the loss that residuals of typical size cause, as far as is known
    proved: Array  # whether the loss has been shown to be near its minimum in y's units


class Verdict(NamedTuple):
    smoothing: Smoothing
    excess: Array  # the bound on the distance from the lowest loss, over the depth
    converged: Array
    too_smooth: Array
    caught_up: Array  # whether the optimiser is done with this width


def judge(objective: Objective, state: State, smoothing: Smoothing, tol: Array) -> Verdict:
    width, depth, proved = smoothing
    problem = objective.problem
    blur = state.current.blur
    assert blur is not None
    # The smoothed slopes are subgradients at points near the predictions. Their tangents lie under
    # the loss, by the gap here, and fall at this rate as the predictions move. So the sum of the
    # two bounds how far a convex loss lies above its minimum.
    slope = jnp.linalg.norm(stopping.whitened_gradient(objective, state), axis=0)
    resolution = stopping.resolution(objective, state)
    # The optimum passes through as many rows as it has parameters, however noisy they are.
    crowded = blur.near > min((1 + (problem.p + 1) / problem.n) / 2, 0.99)
    depth = jnp.where(crowded, jnp.minimum(blur.depth, 1), depth)

    # A narrow smoothing magnifies the predictions' rounding in the slope. That is excused only
    # after a stronger one has given a bound that needs no excuse.
    provable = jnp.maximum(tol, 4 * blur.near * jnp.sqrt(resolution))
    proved |= blur.gap + slope <= provable
    noise = jnp.where(proved, 4 * blur.near * resolution / width, 0.0)
    too_smooth = (blur.gap > tol * depth / 2) & (width > 4 * resolution)
    converged = ~too_smooth & (slope <= tol / 2 + noise)

    goal = jnp.maximum(jnp.minimum(width / depth, FIRST_WIDTH) / 10, tol + noise)
    caught_up = (slope <= goal) & (proved | (blur.gap > provable / 2))
    excess = slope + jnp.where(blur.gap > 0, blur.gap / depth, 0.0)
    return Verdict(Smoothing(width, depth, proved), excess, converged, too_smooth, caught_up)
