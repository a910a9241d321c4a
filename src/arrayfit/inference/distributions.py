"""Student's t and Fisher's F. SciPy's special functions load on first use."""

from numbers import Real
from typing import Any

import numpy as np


def t_quantile(level: float, freedom: np.ndarray) -> np.ndarray:
    """The half-width of a central interval."""
    from scipy.special import stdtrit

    return -stdtrit(np.asarray(freedom, float), (1 - level) / 2)


def t_p_value(t: np.ndarray, freedom: np.ndarray) -> np.ndarray:
    from scipy.special import stdtr

    return 2 * stdtr(freedom, -np.abs(t))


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
