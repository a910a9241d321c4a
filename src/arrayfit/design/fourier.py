"""Sines and cosines of a known period."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real

from arrayfit.backends import Array, Backend, DType
from arrayfit.design.basis import Basis, extent, require_count
from arrayfit.design.limits import MOST_HARMONICS


@dataclass(frozen=True)
class Fourier(Basis):
    """`sin(2π j x / period)` and then its cosine, for j from 1 to `terms` and each column of X.

    Args:
        terms: the number of harmonics.
        period: in x's units.

    Example:
        >>> import numpy as np
        >>> import arrayfit as af
        >>> hours = np.arange(48)
        >>> y = 3 * np.sin(2 * np.pi * hours / 24) + np.cos(2 * np.pi * hours / 24)
        >>> af.fit(hours, y, basis=af.Fourier(1, period=24)).coef.round(3)
        array([3., 1.])
    """

    terms: int
    period: float

    def __post_init__(self) -> None:
        require_count(self.terms, "terms", MOST_HARMONICS)
        if not (isinstance(self.period, Real) and 0 < self.period < math.inf):
            raise ValueError(f"period must be a positive number, not {self.period!r}.")

    def width(self, inputs: int) -> int:
        return 2 * self.terms * inputs

    def names(self, inputs: Sequence[str]) -> list[str]:
        return [
            f"{wave}({2 * j}*pi*{name}/{self.period:.15g})"
            for j in range(1, self.terms + 1)
            for wave in ("sin", "cos")
            for name in inputs
        ]

    def settle(self, backend: Backend, x: Array, weights: Array | None, dtype: DType) -> Array:
        """The largest magnitude of each column that has been rounded."""
        low, high = extent(backend, x, weights, dtype)
        return backend.xp.maximum(-low, high) * float(backend.kind(x.dtype) == "float")

    def rounding(self, backend: Backend, state: Array) -> Array:
        """So that a sine that vanishes at every x, as the sixth does for months, counts as zero."""
        first = 8 + backend.cast(state, backend.highest) * (2 * math.pi / self.period)
        return backend.xp.concat([first * (1 + j // 2) for j in range(2 * self.terms)], axis=-1)

    def columns(self, backend: Backend, x: Array, state: Array, dtype: DType) -> Array:
        xp, period = backend.xp, float(self.period)
        # A remainder is exact, so a timestamp's phase keeps its digits.
        high, low = backend.blocks.split(x.mT, backend.highest)
        phase = xp.remainder(high, period)
        phase = phase if low is None else xp.remainder(phase + low, period)
        angle = backend.cast(phase * (2 * math.pi / period), dtype)
        sine, cosine = waves = [xp.sin(angle), xp.cos(angle)]
        for _ in range(self.terms - 1):
            last_sine, last_cosine = waves[-2:]
            waves.append(last_sine * cosine + last_cosine * sine)
            waves.append(last_cosine * cosine - last_sine * sine)
        return xp.concat(waves, axis=-2).mT
