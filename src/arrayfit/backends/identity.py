"""Recognising a function that was built again, so that it does not compile again."""

from collections.abc import Iterator
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

_DEEPEST = 16
# Their globals never change, so only their closures are compared.
_LIBRARIES = ("jax", "optax")


class ByValue:
    """Wraps nested closures, and equals another made of the same code and the same values.

    `optax.adam(0.1)` makes new functions on every call, which JAX would compare by identity. And a
    user's function may read a global or an attribute that has changed since it was compiled.
    """

    def __init__(self, value: Any, traced: Any = None) -> None:
        self.value = value
        self._kept: list[Any] = []  # whatever the key holds only the id of
        self._key = self._describe((value, traced), ())

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ByValue) and self._key == other._key

    def _describe(self, value: Any, path: tuple[int, ...]) -> Any:
        if isinstance(value, int | float | str | bytes | CodeType | None):
            return type(value), value
        if isinstance(value, np.ndarray | np.generic):
            return value.dtype.str, value.shape, value.tobytes()
        if len(path) < _DEEPEST and id(value) not in path and (parts := _parts(value)) is not None:
            return type(value), tuple(self._describe(part, (*path, id(value))) for part in parts)
        self._kept.append(value)
        return id(value)


def fingerprint(program: Any) -> tuple[str, list[np.ndarray]]:
    """A JAX program's text, and the arrays that it holds, which the text leaves out."""
    return str(program), [np.asarray(constant) for constant in _constants(program)]


def _constants(program: Any) -> Iterator[Any]:
    """Also those of the programs within it, as a jitted helper keeps its own."""
    yield from getattr(program, "consts", ())
    for equation in getattr(program, "eqns", ()):
        for value in equation.params.values():
            for inner in value if isinstance(value, tuple) else (value,):
                yield from _constants(inner)


def _parts(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return value
    if isinstance(value, dict):
        return value.items()
    if isinstance(value, partial):
        return value.func, value.args, value.keywords
    if isinstance(value, MethodType):
        return value.__func__, value.__self__
    if isinstance(value, FunctionType):
        cells = [_contents(cell) for cell in value.__closure__ or ()]
        code, defaults = value.__code__, (value.__defaults__, value.__kwdefaults__)
        own = not _is_from_library(value.__globals__.get("__name__"))
        return code, cells, defaults, [value.__globals__.get(name) for name in _names(code) if own]
    if isinstance(value, type | ModuleType) or _is_from_library(type(value).__module__):
        return None
    return getattr(value, "__dict__", {}).items() or None


def _is_from_library(module: str | None) -> bool:
    return (module or "").startswith(_LIBRARIES)


def _names(code: CodeType) -> list[str]:
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return [*code.co_names, *(name for nested in inner for name in _names(nested))]


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # a variable that its branch never set
        return None
