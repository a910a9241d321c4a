"""A ridge's leave-one-out errors, from the fit to all rows.

Without row i, its error would be `rᵢ / (1 - hᵢ)`: its residual over one minus its leverage.
"""

from typing import NamedTuple

import numpy as np

from arrayfit.backends import Array, Backend
from arrayfit.backends.precision import highest_precision
from arrayfit.design.expansion import FittedBasis
from arrayfit.inputs.values import detached, on_host
from arrayfit.linalg.arithmetic import add_trees
from arrayfit.linalg.problem import Arrays
from arrayfit.linear.arguments import Arguments
from arrayfit.linear.estimation import as_matrices
from arrayfit.linear.options import Options
from arrayfit.linear.parts import Part
from arrayfit.linear.streams.stream import Stream
from arrayfit.selection import paths

_ALPHAS_AT_ONCE = 128


class _Sums(NamedTuple):
    """Over the rows, of each one's squared error times its share of the weight."""

    errors: Array  # (alphas, k)
    squares: Array
    doubtful: Array  # the rows whose `1 - h` is mostly rounding


def ridge_errors(
    arguments: Arguments,
    whole: Stream,
    alphas: np.ndarray,
    setting: paths.Setting,
    per_target: bool,
) -> tuple[np.ndarray, np.ndarray] | None:
    """The mean squared errors and their standard errors, or None if they cannot be trusted."""
    part, n = whole.total()
    assert part is not None
    if len(part.summaries) > 1:
        return None
    arrays = detached(arguments.arrays, "model selection")
    static = arguments.options, setting, per_target
    found = [
        on_host(
            whole.destination.call(_sums, (arrays, part, alphas[i : i + _ALPHAS_AT_ONCE]), static)
        )
        for i in range(0, len(alphas), _ALPHAS_AT_ONCE)
    ]
    mse, squares, doubtful = (np.concat(parts).astype(float) for parts in zip(*found, strict=True))
    with np.errstate(all="ignore"):
        stderr = np.sqrt(np.maximum(n * squares - mse**2, 0) / (n - 1))
    if doubtful.any():
        return None
    return (mse, stderr) if per_target else (mse[:, 0], stderr[:, 0])


def _sums(
    backend: Backend, given: tuple[Arrays, Part, Array], static: tuple[Options, paths.Setting, bool]
) -> _Sums:
    xp, (arrays, part, alphas), (options, setting, per_target) = backend.xp, given, static
    (summary,), matrices = part.summaries, as_matrices(backend, arrays, options)[0]
    root_weight, shift, remainder = summary.centre
    ridge, p = paths.ridge_of(backend, summary, setting), summary.offset.shape[-1]
    gain = ridge.gain(backend, backend.cast(alphas, backend.highest)[:, None])
    slopes, reach = gain[:, :, None] * ridge.along, xp.where(gain > 0, gain / ridge.values, 0.0)
    expansion = options.plan and FittedBasis(
        backend, options.plan, part.basis_state, backend.highest
    )

    def of_block(X: Array, Y: Array, weights: Array | None) -> _Sums:
        X = X if expansion is None else expansion.columns(X)
        values = xp.concat(
            [backend.cast(X, backend.highest), backend.cast(Y, backend.highest)], axis=-1
        )
        values = (values - shift) - remainder if setting.intercept else values
        weights = xp.ones_like(values[:, :1]) if weights is None else weights
        share = backend.cast(weights, backend.highest) / root_weight / root_weight
        values = xp.where(share > 0, values, 0.0)
        along = backend.linalg.matmul(values[:, :p], ridge.V)
        leverage = share * (
            float(setting.intercept) + backend.linalg.matmul(along * along, reach.mT)
        )
        free = 1 - leverage.mT[:, :, None]
        errors = share * ((values[:, p:] - backend.linalg.matmul(along, slopes)) / free) ** 2
        errors = errors if per_target else xp.mean(errors, axis=-1, keepdims=True)
        doubtful = backend.cast(free < highest_precision(backend).eps ** 0.6, backend.highest)
        return _Sums._make(xp.sum(each, axis=1) for each in (errors, errors * errors, doubtful))

    size = max(8, backend.blocks.block_entries // (p + alphas.shape[0] * matrices.Y.shape[-1]))
    return backend.blocks.reduce_rows(of_block, add_trees, matrices[:3], size)
