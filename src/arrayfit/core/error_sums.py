"""The mergeable sums under the metrics.

A sum of squares is kept as `scale² · squares`, so that tiny and huge units neither underflow nor
overflow, and a mean as `anchor + offset`, so that a large one costs no digits. Scales and anchors
are constants to differentiation. Blocks are (..., rows, k), and sums are (..., 1, k).
"""

from typing import Any, NamedTuple

from arrayfit.backends import Array, Backend
from arrayfit.core.arithmetic import heaviest_row, nonzero


class Squares(NamedTuple):
    scale: Array
    squares: Array


class Spread(NamedTuple):
    anchor: Array
    offset: Array
    deviations: Squares


class ErrorSums(NamedTuple):
    weight: Array
    absolute: Array
    squared: Squares
    spread: Spread | None  # of the true values


def sum_errors(
    backend: Backend, truth: Array, prediction: Array, weights: Array | None, spread: bool
) -> ErrorSums:
    """The sums of one block. Weights are in the widest float, and at most 1."""
    xp = backend.xp
    high, low = backend.split(truth, backend.wide)
    predicted_high, predicted_low = backend.split(prediction, backend.wide)
    error = high - predicted_high
    if low is not None:
        error = error + low
    if predicted_low is not None:
        error = error - predicted_low

    if weights is None:
        weight = xp.full_like(high[..., :1, :], high.shape[-2])
    else:
        weight = xp.zeros_like(high[..., :1, :]) + _total(xp, weights, None)
        error = _without_removed_nan(backend, error, weights)
    absolute = _total(xp, xp.abs(error), weights)
    squared = _squares(backend, error, weights, absolute / nonzero(xp, weight))
    return ErrorSums(
        weight, absolute, squared, _spread(backend, high, low, weights, weight) if spread else None
    )


def merge_errors(backend: Backend, first: ErrorSums, second: ErrorSums) -> ErrorSums:
    xp, spread = backend.xp, None
    if first.spread is not None and second.spread is not None:
        spread = _merge_spreads(backend, first.spread, second.spread, first.weight, second.weight)
    squared = _add_squares(xp, first.squared, second.squared)
    return ErrorSums(first.weight + second.weight, first.absolute + second.absolute, squared, spread)


def _total(xp: Any, values: Array, weights: Array | None) -> Array:
    return xp.sum(values if weights is None else values * weights, axis=-2, keepdims=True)


def _without_removed_nan(backend: Backend, values: Array, weights: Array) -> Array:
    """A zero weight removes a NaN too. Finite values stay, for the derivative in the weight."""
    xp, removed = backend.xp, weights == 0
    if not backend.possibly(removed):
        return values
    return xp.where(removed & ~xp.isfinite(values), 0.0, values)


def _squares(backend: Backend, values: Array, weights: Array | None, typical: Array) -> Squares:
    xp = backend.xp
    smallest = float(xp.finfo(values.dtype).smallest_normal)
    scale = backend.detach(xp.where(typical > smallest, typical, 1.0))
    scaled = values * (1 / scale)
    return Squares(scale, _total(xp, scaled, scaled if weights is None else scaled * weights))


def _spread(
    backend: Backend, high: Array, low: Array | None, weights: Array | None, weight: Array
) -> Spread:
    xp, weight = backend.xp, nonzero(backend.xp, weight)
    # One of the values themselves, so that a constant target has a spread of exactly zero.
    anchor = backend.detach(heaviest_row(xp, high, weights))
    anchor = xp.where(xp.isfinite(anchor), anchor, 0.0)
    shifted = high - anchor if low is None else (high - anchor) + low
    if weights is not None:
        shifted = _without_removed_nan(backend, shifted, weights)
    offset = _total(xp, shifted, weights) / weight
    deviations = shifted - offset
    typical = _total(xp, xp.abs(deviations), weights) / weight
    squares = _squares(backend, deviations, weights, typical)
    return Spread(anchor, offset, squares)


def _add_squares(xp: Any, *terms: Squares) -> Squares:
    scales = xp.stack([xp.where(term.squares > 0, term.scale, 0.0) for term in terms])
    scale = nonzero(xp, xp.max(scales, axis=0))
    # Only an empty term's ratio can pass 1, and it must not turn its zero into NaN.
    ratios = (xp.clip(term.scale / scale, max=1e9) for term in terms)
    return Squares(scale, sum(t.squares * r * r for t, r in zip(terms, ratios, strict=True)))


def _merge_spreads(backend: Backend, first: Spread, second: Spread, *weights: Array) -> Spread:
    xp = backend.xp
    total = nonzero(xp, weights[0] + weights[1])
    gap = (second.anchor - first.anchor) + (second.offset - first.offset)
    scale = backend.detach(nonzero(xp, xp.abs(gap)))
    between = Squares(scale, (gap / scale) ** 2 * (weights[0] * weights[1] / total))
    keep_first = weights[0] >= weights[1]
    return Spread(
        xp.where(keep_first, first.anchor, second.anchor),
        xp.where(
            keep_first,
            first.offset + gap * (weights[1] / total),
            second.offset - gap * (weights[0] / total),
        ),
        _add_squares(xp, first.deviations, second.deviations, between),
    )
