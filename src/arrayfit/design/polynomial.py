"""Polynomials: fitted in Chebyshev's basis over the data's range, and reported in powers of x."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, reduce
from itertools import combinations_with_replacement
from operator import add, mul
from typing import Any, Literal

import numpy as np

from arrayfit.backends import Array, Backend, DType, tree_map
from arrayfit.design.basis import RangedBasis, extent, require_count
from arrayfit.design.limits import MOST_DEGREE
from arrayfit.linalg.arithmetic import nonzero
from arrayfit.linalg.double import Double, exactly, joined

Number = Any  # an array or a Double
Term = tuple[tuple[int, int], ...]  # (column, power) for each factor


@dataclass(frozen=True)
class Polynomial(RangedBasis):
    """Every product of X's columns up to `degree`, in scikit-learn's order.

    For one column, `coef` belongs to the powers 1 to `degree`, in x's own units.

    Args:
        degree: the highest sum of the powers in a term.
        form: the columns that are fitted. A fit sets it, to suit its intercept and penalty.

    Example:
        >>> import arrayfit as af
        >>> fit = af.fit([0, 1, 2, 3], [1, 6, 17, 34], basis=af.Polynomial(2))
        >>> fit.names, fit.coef.round(3)
        (('x0', 'x0^2'), array([2., 3.]))
    """

    degree: int
    #: A fit without an intercept needs columns that vanish at zero, and a penalty plain powers.
    form: Literal["chebyshev", "through origin", "powers"] = field(
        default="chebyshev", repr=False, kw_only=True
    )

    def __post_init__(self) -> None:
        require_count(self.degree, "degree", MOST_DEGREE)

    def width(self, inputs: int) -> int:
        return math.comb(inputs + self.degree, inputs) - 1

    def names(self, inputs: Sequence[str]) -> list[str]:
        return [
            "*".join(inputs[j] + f"^{power}" * (power > 1) for j, power in term)
            for term in _terms(self.degree, len(inputs))[1:]
        ]

    def rounding(self, backend: Backend, state: Array) -> Array:
        return float(self.degree) * (self.form == "chebyshev")

    def settle(self, backend: Backend, x: Array, weights: Array | None, dtype: DType) -> Array:
        """The centre of each column's range, above half its width."""
        return _state(backend, *extent(backend, x, weights, dtype))

    def columns(self, backend: Backend, x: Array, state: Array, dtype: DType) -> Array:
        centre, scale = _centre_and_scale(backend, state, dtype)
        twice_u = (backend.blocks.subtract(x, centre) * scale).mT
        return self._products(backend, backend.cast(x, dtype).mT, twice_u)

    def exact_columns(self, backend: Backend, x: Array, state: Array) -> Double:
        centre, scale = _centre_and_scale(backend, state, backend.highest)
        x = exactly(backend, x.mT)
        return self._products(backend, x, (x - centre.mT) * scale.mT)

    def rewrite(
        self, backend: Backend, numbers: Number, state: Array, into: Array | None = None
    ) -> Number:
        """Without `into`, the result is in powers of x. With it, in Chebyshev's basis."""
        xp, size, inputs = backend.xp, self.degree + 1, state.shape[-1]
        centre, scale = (part.mT for part in _centre_and_scale(backend, state, backend.highest))
        # Polynomials in v = (x - origin) / unit are rows of coefficients, which `step` takes by v.
        step, origin, unit = np.eye(size, k=1), xp.zeros_like(centre), xp.ones_like(centre)
        if into is not None:
            step = (step + step.T) / 2
            step[0, 1] = 1
            origin, unit = (backend.cast(into[..., i, :, None], backend.highest) for i in (0, 1))
        step, one = backend.from_host(step), backend.from_host(np.eye(1, size)) + 0 * centre

        def times_x_minus(point: Array, row: Number) -> Number:
            by_v = tree_map(lambda part: (part @ step) * unit, row)
            return by_v + row * (origin - point)

        leading, other = self._families(
            exactly(backend, one) if isinstance(numbers, Double) else one,
            lambda row: times_x_minus(0.0, row),
            lambda row: times_x_minus(centre, row) * scale,
        )
        table = joined(xp, [*other, *leading], axis=-1)

        def substitute(numbers: Number, column: int) -> Number:
            sources, entries = map(backend.from_host, _sources(self.degree, inputs, column))
            terms = tree_map(lambda a: xp.take(a, sources, axis=a.ndim - 2), numbers) * tree_map(
                lambda a: xp.take(a[..., column, :, None], entries, axis=a.ndim - 2), table
            )
            terms = tree_map(lambda a: xp.reshape(a, (*a.shape[:-2], size, -1, a.shape[-1])), terms)
            return reduce(
                add, (_part(terms, (..., m, slice(None), slice(None))) for m in range(size))
            )

        # From the last column back, so that a term's leading factor is known when its turn comes.
        return reduce(substitute, reversed(range(inputs)), numbers)

    def widened(self, backend: Backend, first: Array, second: Array) -> Array:
        xp = backend.xp
        lows, highs = (
            [state[..., :1, :] + sign * state[..., 1:, :] for state in (first, second)]
            for sign in (-1, 1)
        )
        return _state(backend, xp.minimum(*lows), xp.maximum(*highs))

    def _families(
        self, one: Number, times_x: Callable[..., Number], times_2u: Callable[..., Number]
    ) -> tuple[list[Number], list[Number]]:
        """The polynomial of each degree: for a term's leading factor, and for its others."""
        family = [one, times_x(one) if self.form == "powers" else times_2u(one) * 0.5]
        while len(family) <= self.degree:
            last = family[-1]
            family.append(times_x(last) if self.form == "powers" else times_2u(last) - family[-2])
        if self.form == "through origin":
            return [one, *map(times_x, family[:-1])], family
        return family, family

    def _products(self, backend: Backend, x: Number, twice_u: Number) -> Number:
        """The columns, from inputs that are transposed so that every operation runs along rows."""
        leading, other = self._families(1.0, lambda row: x * row, lambda row: twice_u * row)
        inputs = (x.high if isinstance(x, Double) else x).shape[-2]

        def factor(family: list[Number], j: int, power: int) -> Number:
            return _part(family[power], (..., slice(j, j + 1), slice(None)))

        rows = [
            reduce(mul, (factor(other, *each) for each in term[1:]), factor(leading, *term[0]))
            for term in _terms(self.degree, inputs)[1:]
        ]
        return tree_map(lambda a: a.mT, joined(backend.xp, rows, axis=-2))


def _state(backend: Backend, low: Array, high: Array) -> Array:
    return backend.xp.concat([low / 2 + high / 2, high / 2 - low / 2], axis=-2)


def _centre_and_scale(backend: Backend, state: Array, dtype: DType) -> tuple[Array, Array]:
    """`(x - centre) * scale` is 2u, where u spans -1 to 1."""
    state = backend.cast(state, dtype)
    return state[..., :1, :], 2 / nonzero(backend.xp, state[..., 1:, :])


def _part(number: Number, index: tuple[Any, ...]) -> Number:
    return tree_map(lambda array: array[index], number)


@lru_cache(16)
def _terms(degree: int, inputs: int) -> list[Term]:
    """The constant first."""
    return [
        tuple(Counter(columns).items())
        for total in range(degree + 1)
        for columns in combinations_with_replacement(range(inputs), total)
    ]


@lru_cache(16)
def _index(degree: int, inputs: int) -> tuple[dict[Term, int], list[list[Term]]]:
    """Each term's position, and for each column the terms that hold it."""
    terms = _terms(degree, inputs)
    holders: list[list[Term]] = [[] for _ in range(inputs)]
    for term in terms:
        for column, _ in term:
            holders[column].append(term)
    return {term: i for i, term in enumerate(terms)}, holders


@lru_cache(64)
def _sources(degree: int, inputs: int, column: int) -> tuple[np.ndarray, np.ndarray]:
    """For each rise in one column's power and each term: the higher term that contributes to it,
    and where in the table of families the factor stands."""
    (position, holders), size = _index(degree, inputs), degree + 1
    sources = np.zeros((size, len(position)), np.int32)
    entries = np.ones_like(sources)  # that entry is zero
    sources[0], entries[0] = np.arange(len(position)), 0  # a term without the column stays
    for term in holders[column]:
        source, power, leads = position[term], dict(term)[column], term[0][0] == column
        for lower in range(power + 1):
            lowered = ((j, lower if j == column else own) for j, own in term)
            target = position[tuple(each for each in lowered if each[1])]
            sources[power - lower, target] = source
            entries[power - lower, target] = (leads * size + power) * size + lower
    return sources.ravel(), entries.ravel()
