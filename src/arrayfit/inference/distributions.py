"""Student's t and Fisher's F. SciPy's special functions load on first use."""

from functools import lru_cache, reduce
from numbers import Real
from typing import Any

import numpy as np

from arrayfit.backends import Array, Backend

_TABULATED = 256


def t_quantile(level: float, df: np.ndarray) -> np.ndarray:
    """The half-width of a central interval."""
    from scipy.special import stdtrit

    return -stdtrit(np.asarray(df, float), (1 - level) / 2)


def t_quantile_on_device(backend: Backend, level: float, df: Array) -> Array:
    """The same for whole degrees of freedom that may be traced, which SciPy cannot take."""
    xp, (table, series) = backend.xp, _tabulated(level)
    index = backend.cast(xp.clip(backend.finite(df), 0, _TABULATED), backend.integer)
    few = backend.blocks.take_rows(backend.cast(backend.from_host(table), df.dtype), index)
    many = reduce(lambda total, term: total * (_TABULATED / df) + term, series)
    return xp.where(df > _TABULATED, many, few)


@lru_cache(16)
def _tabulated(level: float) -> tuple[np.ndarray, list[float]]:
    """The quantiles from no degrees of freedom up, and beyond them a polynomial in the inverse."""
    inverse = (1 + np.cos(np.linspace(0, np.pi, 12)[:-1])) / 2
    series = np.polyfit(inverse, t_quantile(level, _TABULATED / inverse), 8)
    return t_quantile(level, np.arange(_TABULATED + 1.0)), series.tolist()


def t_p_value(t: np.ndarray, df: np.ndarray) -> np.ndarray:
    from scipy.special import stdtr

    return 2 * stdtr(df, -np.abs(t))


def f_p_value(f: np.ndarray, numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    from scipy.special import fdtrc

    return fdtrc(numerator, denominator, f)


def check_level(level: Any) -> None:
    if not (isinstance(level, Real) and 0 < float(level) < 1):
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")


def check_interval(kind: Any, level: Any) -> None:
    check_level(level)
    if kind not in ("confidence", "prediction"):
        raise ValueError(f"kind must be 'confidence' or 'prediction', not {kind!r}.")
