"""The robust losses. A residual's *size* u is its absolute value, in robust standard deviations."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from numbers import Real
from typing import Any

from arrayfit.backends import Array
from arrayfit.estimators.base import Loss
from arrayfit.estimators.reweighting import Reweighting


class RobustLoss(Loss):
    """A loss ρ(u) with the slope ψ(u)."""

    @abstractmethod
    def weight(self, xp: Any, size: Array) -> Array:
        """ψ(u) / u, by which a row counts."""

    @abstractmethod
    def curvature(self, xp: Any, size: Array) -> Array:
        """ψ′(u)."""

    def _estimator(self) -> Reweighting:
        return Reweighting(self)


@dataclass(frozen=True)
class Huber(RobustLoss):
    """Squared error for small residuals and absolute error for large ones, for `fit`'s `loss`.

    Args:
        k: where the two meet, in robust standard deviations. The default loses 5% of the
            efficiency of least squares on normal errors.

    Example:
        >>> import arrayfit as af
        >>> x, y = [0, 1, 2, 3, 4, 5, 6], [0.1, 1.9, 4.1, 5.9, 8.1, 9.9, 50.0]
        >>> af.fit(x, y, loss=af.Huber()).coef.round(1)
        array([2.1])
    """

    k: float = 1.345

    def __post_init__(self) -> None:
        _require_positive(self.k, "k")

    def weight(self, xp: Any, size: Array) -> Array:
        return self.k / xp.clip(size, min=self.k)

    def curvature(self, xp: Any, size: Array) -> Array:
        return xp.astype(size <= self.k, size.dtype)


@dataclass(frozen=True)
class Bisquare(RobustLoss):
    """Tukey's biweight, under which a far row has no say at all, for `fit`'s `loss`.

    Args:
        c: how far, in robust standard deviations. The default loses 5% of the efficiency of least
            squares on normal errors.

    Example:
        >>> import arrayfit as af
        >>> x, y = [0, 1, 2, 3, 4, 5, 6], [0.1, 1.9, 4.1, 50.0, 8.1, 9.9, 12.1]
        >>> af.fit(x, y, loss=af.Bisquare()).robust_weights.round()
        array([1., 1., 1., 0., 1., 1., 1.])
    """

    c: float = 4.685

    def __post_init__(self) -> None:
        _require_positive(self.c, "c")

    def weight(self, xp: Any, size: Array) -> Array:
        return (1 - (xp.clip(size, max=self.c) / self.c) ** 2) ** 2

    def curvature(self, xp: Any, size: Array) -> Array:
        square = (xp.clip(size, max=self.c) / self.c) ** 2
        return (1 - square) * (1 - 5 * square)


def _require_positive(value: Any, name: str) -> None:
    if not (isinstance(value, Real) and 0 < float(value) < math.inf):
        raise ValueError(f"{name} must be a positive number, not {value!r}.")
