"""What JAX's and PyTorch's transformations must know of us.

That is how to differentiate a call (`backend.autodiff`), which results are trees of arrays, and
which functions not to compile.
"""

import dataclasses
import sys
import threading
from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any

from arrayfit.backends.library import Part
from arrayfit.backends.model import Autodiff
from arrayfit.backends.trees import Array, Tree, tree_leaves, tree_map, tree_with_leaves

TRACED = (
    "arrayfit branches on values, so a PyTorch trace (make_fx, torch.jit.trace, torch.export, "
    "fullgraph=True, fake tensors or a dispatch mode of your own) would freeze its data into "
    "constants. Call it outside the trace, or use torch.compile, which runs it as a graph break. "
    "To trace a plain fit's predictions, write X @ fit.coef + fit.intercept."
)

_waiting: dict[str, list[type]] = {"jax": [], "torch": []}
_lock = threading.Lock()


class Derivatives(Part):
    """As written here, for a library that has no automatic differentiation."""

    def call_with_rule(
        self,
        plain: Callable[[Any], Tree],
        anchored: Callable[[Any], Any],
        attach: Callable[[Any, Any], Tree],
        arrays: Any,
    ) -> Tree:
        """`plain(arrays)`, or `attach(arrays, anchored(arrays))` if it is being differentiated."""
        return plain(arrays)

    def implicit(self, step: Callable[[Tree, Any], Tree], solution: Tree, data: Any) -> Tree:
        """The solution, with the derivatives in `data` of the fixed point of `step(·, data)`.

        At the solution, the step's derivative in its first argument must be zero.
        """
        return solution

    def model(self, function: Callable[..., Array], x: Array, params: Array) -> Autodiff | None:
        """`function(x, *params)` with its Jacobian, if this library can find that."""
        return None

    def gradient(self, function: Callable[[Array], Array]) -> Callable[[Array], Array]:
        """Of a scalar function. Only a library whose fits are differentiated needs it."""
        raise NotImplementedError

    def detach(self, array: Array) -> Array:
        return array

    def derivative_only(self, array: Array) -> Array:
        """Zeros that have the array's derivatives."""
        return array - self.detach(array)

    def is_differentiated(self, array: Array) -> bool:
        """Whether a derivative may be taken through the array, now or later."""
        return False

    def is_transformed(self, array: Array) -> bool:
        """Whether a transformation follows the array. A tensor that requires grad is not enough."""
        return not self.library.is_concrete(array)

    def origins(self, array: Array) -> list[Array]:
        """The arrays in which a backward pass could later ask for this one's derivative."""
        return []

    def refusing_derivative(self, results: Tree, origins: list[Array], refusal: str) -> Tree:
        """The results, such that a backward pass from them to one of the origins raises."""
        return results

    def nan_derivative(self, results: Tree, sources: Any) -> Tree:
        """Results that were computed from detached `sources`, with a NaN derivative in those.

        Without this their derivative would be a silent zero. What does not use them is unharmed.
        """

        def is_float(array: Array) -> bool:
            return self.library.kind(array.dtype) == "float"

        moving = [a for a in tree_leaves(sources) if self.is_differentiated(a) and is_float(a)]
        values = [array for array in tree_leaves(results) if moving and is_float(array)]
        if not values:
            return results
        marked = iter(self._with_nan_derivative(values, moving))
        return tree_map(lambda array: next(marked) if is_float(array) else array, results)

    def _with_nan_derivative(self, values: list[Array], sources: list[Array]) -> Sequence[Array]:
        raise NotImplementedError


def graph_break[**Arguments, Result](
    function: Callable[Arguments, Result],
) -> Callable[Arguments, Result]:
    """Run eagerly inside a compiled function.

    The compiler would turn NumPy calls into its own, and reorder arithmetic that must stay as is.
    """
    uncompiled: list[Callable[Arguments, Result]] = []

    @wraps(function)
    def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        if "torch._dynamo" not in sys.modules:
            return function(*arguments, **options)
        if not uncompiled:
            uncompiled.append(sys.modules["torch"].compiler.disable(function, reason=TRACED))
        return uncompiled[0](*arguments, **options)

    return call


def pytree[Class: type](cls: Class) -> Class:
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
