"""Recognising an optimiser that was built again, so that it does not compile again."""

from functools import partial
from types import FunctionType
from typing import Any

_DEEPEST = 16


class ByValue:
    """Wraps nested closures, and equals another made of the same code and the same values.

    `optax.adam(0.1)` makes new functions on every call, which JAX would compare by identity.
    """

    def __init__(self, value: Any) -> None:
        self.value = value  # keeps alive whatever the key holds only the id of
        self._key = _key(value, _DEEPEST)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ByValue) and self._key == other._key


def _key(value: Any, depth: int) -> Any:
    if isinstance(value, int | float | str | None):
        return type(value), value
    if depth > 0 and (parts := _parts(value)) is not None:
        origin = (value.__code__, id(value.__globals__)) if type(value) is FunctionType else None
        return type(value), origin, tuple(_key(part, depth - 1) for part in parts)
    return id(value)


def _parts(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return value
    if isinstance(value, dict):
        return value.items()
    if isinstance(value, partial):
        return value.func, value.args, value.keywords
    if type(value) is FunctionType:
        cells = [_contents(cell) for cell in value.__closure__ or ()]
        return cells, value.__defaults__, value.__kwdefaults__
    return None


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # a variable that its branch never set
        return None
