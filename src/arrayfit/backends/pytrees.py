"""Results that JAX's and PyTorch's transformations can take and return."""

import dataclasses
import sys
import threading
from functools import partial
from typing import Any, TypeVar

from arrayfit.backends.trees import tree_leaves, tree_map, tree_with_leaves

Class = TypeVar("Class", bound=type)

_waiting: dict[str, list[type]] = {"jax": [], "torch": []}
_lock = threading.Lock()


def pytree(cls: Class) -> Class:
    """Mark a dataclass whose first field is a tree of arrays, and whose others are static."""
    for classes in _waiting.values():
        classes.append(cls)
    share_pytrees()
    return cls


def share_pytrees() -> None:
    """Tell each library that is loaded by now, and load none."""
    for library, classes in _waiting.items():
        if classes and library in sys.modules:
            with _lock:
                while classes:
                    _register(library, classes[-1])
                    classes.pop()


def _register(library: str, cls: type) -> None:
    if library == "jax":
        from jax.tree_util import register_pytree_node

        register_pytree_node(cls, _flatten, lambda static, leaves: _unflatten(cls, leaves, static))
    else:
        from torch.utils._pytree import register_pytree_node

        register_pytree_node(cls, _flatten, partial(_unflatten, cls))


def _flatten(result: Any) -> tuple[list[Any], Any]:
    arrays, *static = (getattr(result, field.name) for field in dataclasses.fields(result))
    return tree_leaves(arrays), (tree_map(lambda _: 0, arrays), *static)


def _unflatten(cls: type, leaves: Any, static: Any) -> Any:
    outline, *others = static
    return cls(tree_with_leaves(outline, leaves), *others)
