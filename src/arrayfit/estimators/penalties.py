"""Penalties on the coefficients, with scikit-learn's scaling. The intercept is never penalised.

`alpha` is a number, or an array with one for each target or with the shape of the fit's intercept,
and a fit is differentiable in it. `standardize=True` penalises the coefficients of columns with
unit variance, and still reports those of the user's own.
"""

from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any

import numpy as np

from arrayfit.backends import Array, backend_of
from arrayfit.estimators.lasso import Shrinkage


@dataclass(frozen=True, eq=False)
class Ridge:
    """Minimises `Σ w r² + alpha · ‖coef‖²`.

    Args:
        alpha: the strength: a number, or one for each target. A fit is differentiable in it.
        standardize: whether to penalise the coefficients of columns with unit variance.

    Example:
        >>> import arrayfit as af
        >>> X, y = [[1, 1], [1, -1], [-1, 1], [-1, -1]], [3.5, 2.5, -2.5, -3.5]
        >>> af.fit(X, y, penalty=af.Ridge(4.0)).coef.round(3)
        array([1.5 , 0.25])
    """

    alpha: Any = 1.0
    _: KW_ONLY
    standardize: bool = False


@dataclass(frozen=True, eq=False)
class Lasso:
    """Minimises `Σ w r² / (2 Σ w) + alpha · ‖coef‖₁`.

    Args:
        alpha: the strength: a number, or one for each target. A fit is differentiable in it.
        standardize: whether to penalise the coefficients of columns with unit variance.

    Example:
        >>> import arrayfit as af
        >>> X, y = [[1, 1], [1, -1], [-1, 1], [-1, -1]], [3.5, 2.5, -2.5, -3.5]
        >>> af.fit(X, y, penalty=af.Lasso(1.0)).coef.round(3)
        array([2., 0.])
    """

    alpha: Any = 1.0
    _: KW_ONLY
    standardize: bool = False


@dataclass(frozen=True, eq=False)
class ElasticNet:
    """As `Lasso`, with the penalty `alpha · (l1_ratio ‖coef‖₁ + (1 - l1_ratio) ‖coef‖² / 2)`.

    Args:
        alpha: the strength: a number, or one for each target. A fit is differentiable in it.
        l1_ratio: the lasso's share, from 0 to 1.
        standardize: whether to penalise the coefficients of columns with unit variance.

    Example:
        >>> import arrayfit as af
        >>> X, y = [[1, 1], [1, -1], [-1, 1], [-1, -1]], [3.5, 2.5, -2.5, -3.5]
        >>> af.fit(X, y, penalty=af.ElasticNet(2.0, l1_ratio=0.5)).coef.round(3)
        array([1., 0.])
    """

    alpha: Any = 1.0
    l1_ratio: float = 0.5
    _: KW_ONLY
    standardize: bool = False

    def __post_init__(self) -> None:
        if not (isinstance(self.l1_ratio, Real) and 0 <= float(self.l1_ratio) <= 1):
            raise ValueError(f"l1_ratio must be a number from 0 to 1, not {self.l1_ratio!r}.")


Penalty = Ridge | Lasso | ElasticNet
PENALTIES: dict[str, Any] = {"ridge": Ridge, "lasso": Lasso, "elasticnet": ElasticNet}


def shrinkage_of(penalty: Any, positive: Any) -> Shrinkage | None:
    """None for no penalty and for a plain ridge, which every solver takes itself."""
    if penalty is not None and not isinstance(penalty, Penalty):
        raise TypeError(
            f"penalty must be af.Ridge, af.Lasso, af.ElasticNet or None, not {penalty!r}."
        )
    standardize = penalty is not None and penalty.standardize
    for name, flag in (("positive", positive), ("standardize", standardize)):
        if flag not in (True, False):
            raise TypeError(f"{name} must be True or False, not {flag!r}.")
    ratio = 1.0 if isinstance(penalty, Lasso) else getattr(penalty, "l1_ratio", None)
    if ratio is None and not standardize and not positive:
        return None
    return Shrinkage(None if ratio is None else float(ratio), bool(standardize), bool(positive))


def check_alpha(alpha: Array, batch: tuple[int, ...], targets: tuple[int, ...]) -> Array:
    backend, shape = backend_of(alpha), tuple(alpha.shape)
    if shape not in ((), (1,), targets, (*batch, *targets)):
        raise ValueError(
            f"alpha has shape {shape}. Pass one number, or one for each target: the shape of the "
            f"intercept, {(*batch, *targets)}."
        )
    if backend.is_concrete(alpha):
        values = backend.to_host(alpha)
        for bad in values[~(np.isfinite(values) & (values >= 0))]:
            raise ValueError(f"alpha must be finite and zero or more, not {bad}.")
    count = shape[-1] if shape and targets else 1
    own_batch = batch if shape == (*batch, *targets) else ()
    alpha = backend.xp.reshape(alpha, (*own_batch, 1, count))
    return backend.xp.broadcast_to(alpha, (*batch, 1, count))
