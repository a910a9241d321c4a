"""Cubic regression splines, in the B-spline basis."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Number
from typing import Any

import numpy as np

from arrayfit.backends import Array, Backend, DType, as_array, backend_of
from arrayfit.design.basis import RangedBasis, extent, require_count
from arrayfit.design.limits import MOST_KNOTS
from arrayfit.inputs.arrays import require_constant
from arrayfit.linalg.arithmetic import nonzero
from arrayfit.linalg.weights import heaviest_row


@dataclass(frozen=True)
class Spline(RangedBasis):
    """A cubic between knots, with two continuous derivatives, for each column of X.

    Beyond the data the end cubics continue.

    Args:
        knots: the interior knots' positions, or their number, which puts them at evenly spaced
            quantiles of the distinct values.

    Example:
        >>> import numpy as np
        >>> import arrayfit as af
        >>> x = np.linspace(0, 6, 50)
        >>> af.fit(x, np.sin(x), basis=af.Spline(5)).predict([np.pi / 2]).round(2)
        array([1.])
    """

    knots: Any

    def __post_init__(self) -> None:
        if isinstance(self.knots, Number):
            require_count(self.knots, "the number of knots", MOST_KNOTS, least=0)
            return
        require_constant(self.knots, "knots")
        array = as_array(self.knots, "knots")
        positions = backend_of(array).to_host(array)
        usable = positions.ndim == 1 and positions.dtype.kind in "fiu"
        if not (usable and np.isfinite(positions).all() and len(set(positions)) == len(positions)):
            raise ValueError(f"knots must be a count or distinct finite numbers, not {self.knots}.")
        require_count(len(positions), "the number of knots", MOST_KNOTS, least=0)
        object.__setattr__(self, "knots", tuple(sorted(map(float, positions))))

    @property
    def has_positions(self) -> bool:
        return isinstance(self.knots, tuple)

    def width(self, inputs: int) -> int:
        return inputs * (3 + (len(self.knots) if self.has_positions else self.knots))

    def names(self, inputs: Sequence[str]) -> list[str]:
        return [f"bs({name})[{j + 1}]" for name in inputs for j in range(self.width(1))]

    def settle(self, backend: Backend, x: Array, weights: Array | None, dtype: DType) -> Array:
        """One row's x, above the distances from it of all knots, with the two at the ends."""
        origin = backend.cast(heaviest_row(backend, x, weights), dtype)
        if self.has_positions:
            return self._state(backend, origin, *extent(backend, x, weights, dtype, origin))
        x = backend.blocks.map_rows(
            lambda x: backend.blocks.subtract(x, origin), (x,), backend.blocks.block_rows(x)
        )
        return backend.xp.concat([origin, _quantiles(backend, x, weights, self.knots + 2)], axis=-2)

    def widened(self, backend: Backend, first: Array, second: Array) -> Array:
        xp, moved = backend.xp, second[1:, :] + (second[:1, :] - first[:1, :])
        low = xp.minimum(first[1:2, :], moved[:1, :])
        high = xp.maximum(first[-1:, :], moved[-1:, :])
        return self._state(backend, backend.cast(first[:1, :], low.dtype), low, high)

    def _state(self, backend: Backend, origin: Array, low: Array, high: Array) -> Array:
        """A knot beyond the data changes nothing there, so it moves to the end."""
        xp, coarse = backend.xp, np.array(self.knots, np.float32).tolist()
        knots = [
            (part - origin) + (knot - part) for knot, part in zip(self.knots, coarse, strict=True)
        ]
        inner = (xp.minimum(xp.maximum(knot, low), high) for knot in knots)
        return xp.concat([origin, low, *inner, high], axis=-2)

    def columns(self, backend: Backend, x: Array, state: Array, dtype: DType) -> Array:
        each, state = [], backend.cast(state, dtype)
        for j in range(x.shape[-1]):
            own = backend.blocks.subtract(x[..., j : j + 1], state[..., :1, j : j + 1]).mT
            # The first function is left out, since all of them add up to the constant.
            each.append(_b_splines(backend, state[..., 1:, j : j + 1], own, [own] * 3)[..., 1:, :])
        return (each[0] if len(each) == 1 else backend.xp.concat(each, axis=-2)).mT

    def rewrite(self, backend: Backend, numbers: Array, state: Array, into: Array) -> Array:
        """A B-spline's coefficient is the function's blossom at its three inner knots."""
        xp, width = backend.xp, self.width(1)
        state, into = (backend.cast(part, backend.highest) for part in (state, into))
        constant = numbers[:1, :]
        rest: list[Array] = []
        for j in range(state.shape[-1]):
            old = (into[1:, j : j + 1] + (into[:1, j : j + 1] - state[:1, j : j + 1])).mT
            old = xp.concat([*[old[:, :1]] * 3, old, *[old[:, -1:]] * 3], axis=1)
            first, *inner, last = (old[:, i : i + width + 1] for i in range(5))
            blossoms = _b_splines(backend, state[1:, j : j + 1], first / 2 + last / 2, inner)
            coef = blossoms[1:, :].mT @ numbers[1 + j * width : 1 + (j + 1) * width, :]
            constant, rest = constant + coef[:1, :], [*rest, coef[1:, :] - coef[:1, :]]
        return xp.concat([constant, *rest])


def _b_splines(backend: Backend, knots: Array, where: Array, arguments: list[Array]) -> Array:
    """Cox and de Boor's recursion for a column of knots, in the pieces that hold the row `where`.

    With that row as all three arguments, these are the functions' values.
    """
    xp, last = backend.xp, knots.shape[-2] - 1
    padded = xp.concat([*[knots[..., :1, :]] * 2, knots, *[knots[..., last:, :]] * 2], axis=-2)
    inner = knots[..., 1:last, :]
    past = ((where >= inner) & (inner < knots[..., last:, :])) | (inner <= knots[..., :1, :])
    past, zeros = backend.cast(past, knots.dtype), xp.zeros_like(where)
    values = xp.concat([zeros + 1, past], axis=-2) - xp.concat([past, zeros], axis=-2)
    for degree, x in enumerate(arguments, 1):
        # Function i spans the knots from i + 1 - degree to i + 1, held within the ends.
        start, stop = padded[..., 3 - degree : last + 2, :], padded[..., 3 : last + 2 + degree, :]
        rising = values * (x - start) * (1 / nonzero(xp, stop - start))
        falling = values - rising
        middle = falling[..., 1:, :] + rising[..., :-1, :]
        values = xp.concat([falling[..., :1, :], middle, rising[..., -1:, :]], axis=-2)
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
