"""Covariances that hold without equal variances: HC0 to HC3, and by cluster.

With Z the orthonormal columns `[constant | design · W]` and r the residuals over their norm, the
*meat* is `Σ r² z zᵀ`. Under equal variances it would be near the identity over the residual
degrees of freedom, which is the classical covariance.
"""

from typing import Any

from arrayfit.backends import Array, Backend
from arrayfit.linalg.arithmetic import add_trees, nonzero
from arrayfit.linalg.moments import Moments
from arrayfit.linalg.problem import Block, Problem, count_rows
from arrayfit.linalg.refinement import residuals
from arrayfit.linalg.solution import Solution

KINDS = ("classical", "HC0", "HC1", "HC2", "HC3", "cluster")
_LEVERAGE_POWER = {"HC2": 0.5, "HC3": 1.0}


def kept_directions(backend: Backend, whitener: Array, rank: Array) -> Array:
    """Flags, as a row, for the whitener's columns that are not null. The rank is (..., 1, 1)."""
    return backend.xp.arange(whitener.shape[-1], device=backend.device) < rank


def is_whole_leverage(leverage: Array, eps: float) -> Array:
    """Whether a row alone decides its fitted value, so that its residual says nothing."""
    return 1 - leverage < eps**0.625


def meat_rounding(xp: Any, meat: Array, df: Array, eps: float) -> Array:
    """The variance, for a unit direction, that is only the meat's rounding: (..., 1, k).

    That is all there is where residuals vanish by design, as in a cluster with its own dummy.
    """
    largest = xp.max(xp.linalg.diagonal(meat), axis=-1)[..., None, :]
    return 64 * eps * xp.maximum(largest, 1 / df)


def orthonormaliser(problem: Problem, moments: Moments, solution: Solution) -> Array:
    """The matrix that takes a block's `[constant | X]` to Z."""
    backend, xp, p, whitener = problem.backend, problem.backend.xp, problem.p, solution.whitener
    assert whitener is not None
    whitener = xp.where(kept_directions(backend, whitener, solution.rank), whitener, 0.0)
    whitener = whitener / nonzero(xp, moments.norm[..., :p].mT)
    top = [float(problem.intercept) / xp.sqrt(moments.weight), -moments.mean[..., :p] @ whitener]
    below = xp.concat([xp.zeros_like(whitener[..., :1]), whitener], axis=-1)
    return xp.concat([xp.concat(top, axis=-1), below], axis=-2)


def meat(
    problem: Problem, moments: Moments, solution: Solution, kind: str, clusters: Array | None
) -> tuple[Array, Array | None]:
    """The meat, (..., k, p + 1, p + 1), and the number of clusters, (..., 1, 1)."""
    backend, xp, p = problem.backend, problem.backend.xp, problem.p
    whiten = problem.narrow(orthonormaliser(problem, moments, solution))
    residuals_of, unit = residuals(problem, solution.line), problem.narrow(solution.residual)

    def factors(block: Block) -> tuple[Array, Array]:
        Z = backend.linalg.matmul(xp.concat([block.constant, block.X], axis=-1), whiten)
        scaled = residuals_of(block) / unit
        if kind in _LEVERAGE_POWER:
            leverage = xp.vecdot(Z, Z)[..., None]
            left = xp.where(
                is_whole_leverage(leverage, problem.precision.eps), xp.nan, 1 - leverage
            )
            scaled = scaled / left ** _LEVERAGE_POWER[kind]
        return Z, scaled

    n = backend.cast(count_rows(problem), backend.highest)[..., None, None]
    df = n - backend.cast(solution.rank, backend.highest) - float(problem.intercept)
    if clusters is None:

        def sum_block(*part: Array) -> Array:
            Z, scaled = factors(problem.block(*part))
            scores = Z[..., None, :, :] * scaled.mT[..., None]
            return backend.linalg.cross(scores, scores)

        size = max(problem.block_rows // problem.k, 2 * p)
        total = backend.blocks.reduce_rows(sum_block, add_trees, problem.arrays, size)
        return total * (n / df)[..., None] if kind == "HC1" else total, None

    def scores_of(block: Block) -> Array:
        Z, scaled = factors(block)
        scores = xp.reshape(scaled[..., None] * Z[..., None, :], (*Z.shape[:-1], -1))
        return xp.concat([backend.cast(block.constant > 0, scores.dtype), scores], axis=-1)

    sums, count = _sum_by_label(backend, problem.map(scores_of), clusters)
    sums = xp.reshape(sums, (*sums.shape[:-1], problem.k, p + 1))
    sums = xp.moveaxis(sums, -2, -3)
    adjustment = xp.where(count > 1, count / (count - 1) * (n - 1) / df, xp.nan)
    return backend.linalg.cross(sums, sums) * adjustment[..., None], count


def _sum_by_label(backend: Backend, values: Array, labels: Array) -> tuple[Array, Array]:
    """A row of sums for each label, then rows of zeros; and how many labels have a row that counts.

    The first column of `values` flags the rows that count. The standard has no scatter, and a
    GPU's is not repeatable, so these are differences of running sums. Scores sum to zero, which
    keeps those small.
    """
    xp = backend.xp

    def differences(running: Array) -> Array:
        at_ends = _take_rows(backend, running, ends)
        return xp.diff(at_ends, axis=-2, prepend=xp.zeros_like(at_ends[..., :1, :]))

    order = xp.argsort(labels, axis=-2, stable=True)
    labels, values = (_take_rows(backend, array, order) for array in (labels, values))
    ends = _ends_of_runs(backend, labels)
    counted = xp.cumulative_sum(backend.cast(values[..., :1], backend.integer), axis=-2)
    count = xp.sum(backend.cast(differences(counted) > 0, backend.integer), axis=-2, keepdims=True)
    running = xp.cumulative_sum(values[..., 1:], axis=-2, dtype=backend.highest)
    return differences(running), backend.cast(count, backend.highest)


def _ends_of_runs(backend: Backend, labels: Array) -> Array:
    """The last row of each label, then the very last row as often as shapes require."""
    xp, n = backend.xp, labels.shape[-2]
    is_end = labels != xp.concat([labels[..., 1:, :], labels[..., -1:, :]], axis=-2)
    ends = xp.sort(xp.where(is_end, xp.arange(n, device=backend.device)[:, None], n - 1), axis=-2)
    return ends[..., : backend.flow.at_most(xp.count_nonzero(is_end, axis=-2) + 1, n), :]


def _take_rows(backend: Backend, array: Array, index: Array) -> Array:
    return backend.blocks.take_own_rows(array, index)[..., 0, :]
