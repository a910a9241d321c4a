"""A proof that a function treats each row alone, which spares checking it on every row.

The function is called on a stand-in that has no values. If all that it does is apply NumPy's
elementwise functions to that stand-in and to constants, no row can reach another.
"""

from collections.abc import Callable
from numbers import Number
from typing import Any, NoReturn

import numpy as np

_REFUSED = "refused"


def is_elementwise(function: Callable[[Any], Any], is_matrix: bool) -> bool:
    """False proves nothing. If the argument `is_matrix`, the function may pick its columns."""
    first: list[Any] = []
    second: list[Any] = []  # the steps differ if a constant is random, or counts the calls
    try:
        results = [function(_StandIn(is_matrix, steps)) for steps in (first, second)]
    except Exception:
        return False
    return type(results[0]) is _StandIn and first == second and _REFUSED not in first


class _StandIn(np.lib.mixins.NDArrayOperatorsMixin):
    """Rows without values, a length or a type, which note what is done to them."""

    def __init__(self, is_matrix: bool, steps: list[Any]) -> None:
        self._is_matrix, self._steps = is_matrix, steps

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        constants = [each for each in inputs if not self._is_like(each)]
        is_plain = method == "__call__" and ufunc.signature is None and ufunc.nout == 1
        if options or not is_plain or not all(isinstance(each, Number) for each in constants):
            self._refuse()
        self._steps.append((ufunc, *constants))
        return self

    def __getitem__(self, key: Any) -> "_StandIn":
        """One column, as `X[:, j]` or `X[..., j]`."""
        rows, column = key if type(key) is tuple and len(key) == 2 else (None, None)
        is_all = rows is ... or (type(rows) is slice and rows == slice(None))
        if not (self._is_matrix and is_all and type(column) is int):
            self._refuse()
        self._steps.append(column)
        return _StandIn(False, self._steps)

    def _is_like(self, other: Any) -> bool:
        """A column against a matrix would be broadcast across the rows."""
        return type(other) is _StandIn and other._is_matrix == self._is_matrix

    def _refuse(self, *_: Any) -> NoReturn:
        self._steps.append(_REFUSED)  # since the function may catch the error
        raise TypeError("the stand-in for rows allows elementwise functions alone.")

    __getattr__ = __array_function__ = __bool__ = __float__ = __iter__ = __len__ = _refuse
    __class__ = property(_refuse)  # which `isinstance` reads
