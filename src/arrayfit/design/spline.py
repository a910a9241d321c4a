"""Cubic regression splines, in the B-spline basis."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from numbers import Number
from typing import Any

import numpy as np

from arrayfit.backends import Array, Backend, DType, as_array, backend_of
from arrayfit.core.arithmetic import nonzero
from arrayfit.design.basis import Basis, extent, require_count


@dataclass(frozen=True)
class Spline(Basis):
    """A cubic between knots, with two continuous derivatives, for each column of X.

    `knots` is the interior knots' positions, or their number, which puts them at evenly spaced
    quantiles of the distinct values. Beyond the data the end cubics continue.
    """

    knots: Any
    #: A stream cannot wait for the data's range, so its end knots follow from the others.
    fixed_ends: bool = field(default=False, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        if isinstance(self.knots, Number):
            require_count(self.knots, "a number of knots", least=0)
            return
        array = as_array(self.knots, "knots")
        positions = backend_of(array).to_host(array)
        usable = positions.ndim == 1 and positions.dtype.kind in "fiu"
        if not (usable and np.isfinite(positions).all() and len(set(positions)) == len(positions)):
            raise ValueError(f"knots must be a count or distinct finite numbers, not {self.knots}.")
        object.__setattr__(self, "knots", tuple(sorted(map(float, positions))))

    @property
    def has_positions(self) -> bool:
        return isinstance(self.knots, tuple)

    def width(self, inputs: int) -> int:
        return inputs * (3 + (len(self.knots) if self.has_positions else self.knots))

    def names(self, inputs: Sequence[str]) -> list[str]:
        return [f"bs({name})[{j + 1}]" for name in inputs for j in range(self.width(1))]

    def settle(self, backend: Backend, x: Array, weights: Array | None, dtype: DType) -> Array:
        """All knots, with the two at the ends."""
        xp = backend.xp
        if not self.has_positions:
            return _quantiles(backend, backend.cast(x, dtype), weights, self.knots + 2)
        zeros = backend.full((*x.shape[:-2], 1, x.shape[-1]), 0, dtype)
        if self.fixed_ends:
            low, high = (self.knots or (0.0,))[0], (self.knots or (0.0,))[-1]
            margin = (high - low) / 2 or abs(low) or 1.0
            ends = zeros + (low - margin), zeros + (high + margin)
        else:
            ends = low, high = extent(backend, x, weights, dtype)
        if self.knots and not self.fixed_ends:
            first, last, margin = self.knots[0], self.knots[-1], nonzero(xp, high - low)
            ends = (
                xp.where(low >= first, first - margin, low),
                xp.where(high <= last, last + margin, high),
            )
        return xp.concat([ends[0], *(zeros + knot for knot in self.knots), ends[1]], axis=-2)

    def columns(self, backend: Backend, x: Array, state: Array, dtype: DType) -> Array:
        each = [
            _b_splines(backend, x[..., j : j + 1].mT, backend.cast(state[..., j : j + 1], dtype))
            for j in range(x.shape[-1])
        ]
        return (each[0] if len(each) == 1 else backend.xp.concat(each, axis=-2)).mT


def _b_splines(backend: Backend, x: Array, knots: Array) -> Array:
    """Cox and de Boor's recursion, for a row of x and a column of knots.

    The first function is left out, since all of them add up to the constant.
    """
    xp, last = backend.xp, knots.shape[-2] - 1
    beyond = backend.subtract(x, knots)
    past = backend.cast(beyond[..., 1:last, :] >= 0, knots.dtype)
    zeros = xp.zeros_like(beyond[..., :1, :])
    values = xp.concat([zeros + 1, past], axis=-2) - xp.concat([past, zeros], axis=-2)
    for degree in (1, 2, 3):
        # Function i spans the knots from i + 1 - degree to i + 1, held within the ends.
        spanned = np.arange(last + degree - 1, dtype=np.int32) + 1
        start, stop = (backend.from_host(i.clip(0, last)) for i in (spanned - degree, spanned))
        axis = knots.ndim - 2
        span = xp.take(knots, stop, axis=axis) - xp.take(knots, start, axis=axis)
        rising = values * xp.take(beyond, start, axis=axis) * (1 / nonzero(xp, span))
        falling = values - rising
        middle = falling[..., 1:, :] + rising[..., :-1, :]
        ends = [falling[..., :1, :]] * (degree < 3)
        values = xp.concat([*ends, middle, rising[..., -1:, :]], axis=-2)
    return values


def _quantiles(backend: Backend, x: Array, weights: Array | None, count: int) -> Array:
    """Evenly spaced quantiles of each column's distinct values, from the lowest to the highest."""
    xp = backend.xp
    if weights is not None:
        x = xp.where(backend.cast(weights, xp.bool), x, xp.inf)
    x = xp.sort(x.mT, axis=-1, stable=False)
    is_new = (x[..., 1:] > x[..., :-1]) & (x[..., 1:] < xp.inf)
    ranks = xp.cumulative_sum(backend.cast(is_new, backend.integer), axis=-1, include_initial=True)

    def value_of(rank: Array) -> Array:
        return xp.take_along_axis(
            x, xp.count_nonzero(ranks < rank, axis=-1, keepdims=True), axis=-1
        )

    highest, quantiles = ranks[..., -1:], []
    for step in range(count):
        whole, part = highest // (count - 1), highest % (count - 1) * step
        rank, share = whole * step + part // (count - 1), part % (count - 1)
        below, above = value_of(rank), value_of(xp.minimum(rank + 1, highest))
        quantiles.append(below + (above - below) * backend.cast(share, x.dtype) / (count - 1))
    return xp.concat(quantiles, axis=-1).mT
