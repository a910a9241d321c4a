"""The sums under the metrics.

As for a fit, a cheap frame is tried first, and an exact one found only if the sums show that tiny
units, huge units or a large mean cost digits. Frames are constants to differentiation. Values are
(..., rows, k), and sums are (..., 1, k) in the highest precision.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from arrayfit.backends import Array, Backend, tree_map
from arrayfit.linalg.arithmetic import add_trees
from arrayfit.linalg.weights import heaviest_row

_FEWEST_BLOCK_ROWS = 128
_SAMPLE_ROWS = 64

# A number as a large part and, perhaps, a remainder that the large part cannot hold.
Shift = tuple[Array, Array | None]


class ErrorSums(NamedTuple):
    """A sum of squares is `scale² · squares`, so that it neither underflows nor overflows."""

    weight: Array
    absolute: Array
    error_squares: Array
    spread_squares: Array | None  # of the true values about their mean
    mean: tuple[Array, ...]  # of the true values, as a shift and a remainder; with the spread
    error_scale: Array | float = 1.0
    spread_scale: Array | float = 1.0


class Residuals(NamedTuple):
    backend: Backend
    truth: Array
    prediction: Array
    weights: Array | None  # in the highest precision, and at most 1

    def reduce(self, function: Callable[..., Any], shift: Shift | None) -> Any:
        """Add up `function(errors, truth - shift, weights)` over blocks."""
        backend = self.backend

        def read(truth: Array, prediction: Array, weights: Array | None) -> Any:
            parts = backend.blocks.split(truth, backend.highest)
            errors = _difference(parts, backend.blocks.split(prediction, backend.highest))
            shifted = None if shift is None else _difference(parts, shift)
            return function(*_without_removed_nan(backend, weights, errors, shifted), weights)

        row_entries = math.prod(self.truth.shape) // self.truth.shape[-2]
        size = max(_FEWEST_BLOCK_ROWS, backend.blocks.elementwise_entries // row_entries)
        return backend.blocks.reduce_rows(read, add_trees, self[1:], size)


def sum_errors(residuals: Residuals, *, spread: bool) -> ErrorSums:
    backend, truth, _, weights = residuals
    xp, rows = backend.xp, truth.shape[-2]
    weight = float(rows) if weights is None else xp.sum(weights, axis=-2, keepdims=True)
    if all(backend.is_concrete(array) for array in residuals[1:] if array is not None):
        shift = None
        if spread:
            sample = backend.autodiff.detach(truth[..., :: rows // _SAMPLE_ROWS | 1, :])
            shift = _total(xp, backend.cast(sample, backend.highest), None) / sample.shape[-2], None
        sums, sound = _sums_in_frame(residuals, weight, shift, None)
        if not backend.flow.possibly(~sound):
            return sums
    shift, scales = _exact_frame(residuals, weight, spread)
    return _sums_in_frame(residuals, weight, shift, scales)[0]


def _sums_in_frame(
    residuals: Residuals, weight: Array, shift: Shift | None, scales: tuple[Array, Array] | None
) -> tuple[ErrorSums, Array]:
    """The sums, and whether the frame cost them no digits."""
    backend, xp = residuals.backend, residuals.backend.xp

    def squares(values: Array, weights: Array | None) -> Array:
        return backend.linalg.column_dots(values, values if weights is None else values * weights)

    def sum_block(errors: Array, shifted: Array | None, weights: Array | None) -> tuple[Array, ...]:
        absolute = _total(xp, xp.abs(errors), weights)
        if scales is not None:
            errors, shifted = errors / scales[0], None if shifted is None else shifted / scales[1]
            errors, shifted = _without_removed_nan(backend, weights, errors, shifted)
        if shifted is None:
            return absolute, squares(errors, weights), None, None
        spread = _total(xp, shifted, weights), squares(shifted, weights)
        return absolute, squares(errors, weights), *spread

    absolute, error_squares, total, shifted_squares = residuals.reduce(sum_block, shift)
    info = xp.finfo(backend.highest)
    least = residuals.truth.shape[-2] * float(info.smallest_normal) / float(info.eps)
    sound = ((error_squares > least) | (absolute == 0)) & xp.isfinite(error_squares)
    centred = None
    mean: tuple[Array, ...] = ()
    if shift is not None:
        remainder = total / weight * (1.0 if scales is None else scales[1])
        mean = shift[0], remainder if shift[1] is None else shift[1] + remainder
        centred = shifted_squares - total * (total / weight)
        sound = sound & (centred > shifted_squares / 4 + least)
    return ErrorSums(weight, absolute, error_squares, centred, mean, *(scales or ())), sound


def _exact_frame(
    residuals: Residuals, weight: Array, spread: bool
) -> tuple[Shift | None, tuple[Array, Array]]:
    """The mean of the true values, and the typical sizes of the errors and of the deviations."""
    backend, xp = residuals.backend, residuals.backend.xp
    # One of the values themselves, so that a constant target has a spread of exactly zero.
    anchor = backend.blocks.split(
        heaviest_row(backend, residuals.truth, residuals.weights), backend.highest
    )

    def sum_block(errors: Array, shifted: Array, weights: Array | None) -> tuple[Array, ...]:
        return tuple(_total(xp, v, weights) for v in (shifted, xp.abs(errors), xp.abs(shifted)))

    offset, *sizes = (total / weight for total in residuals.reduce(sum_block, anchor))
    smallest = float(xp.finfo(backend.highest).smallest_normal)
    sizes = [xp.clip(size, max=1 / smallest) for size in sizes]
    error_scale, spread_scale = (
        backend.autodiff.detach(xp.where(s > smallest, s, 1.0)) for s in sizes
    )
    mean = anchor[0], offset if anchor[1] is None else anchor[1] + offset
    return tree_map(backend.autodiff.detach, mean) if spread else None, (error_scale, spread_scale)


def _difference(first: Shift, second: Shift) -> Array:
    difference = first[0] - second[0]
    if first[1] is None:
        return difference if second[1] is None else difference - second[1]
    return difference + (first[1] if second[1] is None else first[1] - second[1])


def _total(xp: Any, values: Array, weights: Array | None) -> Array:
    return xp.sum(values if weights is None else values * weights, axis=-2, keepdims=True)


def _without_removed_nan(backend: Backend, weights: Array | None, *arrays: Array) -> Any:
    """A zero weight removes a NaN too. Finite values stay, for the derivative in the weight."""
    if weights is None or not backend.flow.possibly(removed := weights == 0):
        return arrays
    xp = backend.xp
    return [a if a is None else xp.where(removed & ~xp.isfinite(a), 0.0, a) for a in arrays]
