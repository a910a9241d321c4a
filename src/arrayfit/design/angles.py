"""A sine within its argument's rounding of zero is zero.

sin(pi*t) at whole t is about 1e-16 t. A fit scales each column, so it would take that for a signal.
"""

import ast
from collections.abc import Callable
from typing import Any

import numpy as np

_EPS = np.finfo(float).eps


def without_noise(wave: Any, angle: Any, node: ast.expr, lookup: Callable[[str], Any]) -> Any:
    """`wave`, the sine, cosine or tangent of `angle`, which `node` computed from named values."""
    # An angle such as 2*pi*j*t/12 has been rounded several times, by half an eps each.
    error = np.fmax(4 * _EPS * abs(np.asarray(angle)), 2 * _with_error(node, lookup)[1])
    return wave * ~(abs(np.asarray(wave)) <= error) + 0.0


def zero_at_roots(
    function: Callable[[np.ndarray], np.ndarray], x: np.ndarray, values: np.ndarray, eps: float
) -> np.ndarray:
    """The same for a function that cannot be read: zero where it crosses zero within x's rounding.

    `values` is `function(x)`, as rows by columns. Only its rows with a tiny entry are probed.
    """
    if values.dtype.kind != "f" or not (is_tiny := abs(values) < eps**0.5).any():
        return values
    is_tiny &= values != 0
    if not len(rows := np.flatnonzero(is_tiny.any(axis=1))):
        return values
    try:
        below, above = (function(x[np.r_[rows, rows[0]]] * (1 + s * eps))[:-1] for s in (-8, 8))
    except (ValueError, LookupError):  # it is defined only within the data, as an interpolant is
        return values
    own, values = values[rows], values.copy()
    is_root = (np.sign(below) == -np.sign(above)) & (abs(own) < np.fmin(abs(below), abs(above)))
    values[rows] = np.where(is_root & is_tiny[rows], 0, own)
    return values


def _with_error(node: ast.expr, lookup: Callable[[str], Any]) -> tuple[Any, Any]:
    """The value, and the error that it inherits from the stored numbers; or NaN for both.

    That exceeds the value's own rounding where numbers cancel, as in `year - 2000`.
    """
    match node:
        case ast.BinOp(left=left, op=operator, right=right):
            (a, a_error), (b, b_error) = _with_error(left, lookup), _with_error(right, lookup)
            match operator:
                case ast.Add():
                    return a + b, a_error + b_error
                case ast.Sub():
                    return a - b, a_error + b_error
                case ast.Mult():
                    return a * b, a_error * abs(b) + abs(a) * b_error
                case ast.Div():
                    return a / b, (a_error + abs(a / b) * b_error) / abs(b)
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            value, error = _with_error(operand, lookup)
            return -value, error
        case ast.Constant(value=number):
            return _as_stored(number)
        case ast.Attribute(attr="pi"):
            return _as_stored(np.pi)
        case ast.Name(id=name):
            return _as_stored(lookup(name))
    return np.float64(np.nan), np.nan


def _as_stored(number: Any) -> tuple[Any, Any]:
    """A whole number is taken as exact, and any other as rounded to its dtype."""
    stored = np.asarray(number)
    if stored.dtype.kind not in "biuf":
        return np.float64(np.nan), np.nan
    value = stored.astype(float)
    eps = float(np.finfo(stored.dtype).eps) if stored.dtype.kind == "f" else 0.0
    return value, abs(value) * (eps / 2) * (value != np.round(value))
