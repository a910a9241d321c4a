"""A user's model `f(x, *params)`, differentiated by its own library."""

from collections.abc import Callable
from typing import Any, Protocol

from arrayfit.backends.trees import Array

COMPLEX_MODEL = (
    "the model gives complex values, but y is real. Return their real part or their modulus, or "
    "fit both parts: join the real and imaginary parts end to end, in the model, in x and in y."
)


class Autodiff(Protocol):
    """`params` is (..., P). `x` has the same batch axes, or none. NumPy gets NumPy answers."""

    def __hash__(self) -> int: ...

    def values(self, x: Array, params: Array) -> Array: ...

    def linearised(self, x: Array, params: Array) -> tuple[Array, Array]:
        """The values, (..., n), and their derivatives, (..., n, P)."""

    def renewed(self, x: Array, params: Array) -> "Autodiff":
        """For another x, and for whatever the function captures by now."""

    def captured(self, x: Array, params: Array) -> Array | None:
        """An array that has the derivatives of what the function captures, if that can have any."""


def over_members(
    vmap: Callable[..., Any], function: Callable[..., Any], x_is_shared: bool, params: Array
) -> Callable[..., Any]:
    for _ in range(params.ndim - 1):
        function = vmap(function, (None if x_is_shared else 0, 0))
    return function
