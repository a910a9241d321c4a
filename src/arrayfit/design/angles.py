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
