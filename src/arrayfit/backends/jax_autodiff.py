"""A model's values and Jacobian, compiled once for each program that it traces to."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from arrayfit.backends.autodiff import over_members
from arrayfit.backends.identity import ByValue
from arrayfit.backends.jax_compiling import jit_recent
from arrayfit.backends.trees import Array, DType


class JaxAutodiff(NamedTuple):
    function: ByValue
    x_axes: int

    def values(self, x: Array, params: Array) -> Array:
        return self._call(False, x, params)

    def linearised(self, x: Array, params: Array) -> tuple[Array, Array]:
        return self._call(True, x, params)

    def _call(self, with_jacobian: bool, x: Array, params: Array) -> Any:
        result = _compiled(self, with_jacobian, x, params)
        return jax.device_get(result) if isinstance(params, np.ndarray) else result


def _evaluate(model: JaxAutodiff, with_jacobian: bool, x: Array, params: Array) -> Any:
    def values(x: Array, params: Array) -> Array:
        return jnp.asarray(model.function.value(x, *params), params.dtype)

    def both(x: Array, params: Array) -> tuple[Array, Array]:
        return jax.jacfwd(lambda params: (values(x, params),) * 2, has_aux=True)(params)[::-1]

    each = both if with_jacobian else values
    with jax.default_matmul_precision("highest"):
        return over_members(jax.vmap, each, x.ndim == model.x_axes, params)(x, params)


_compiled = jit_recent(_evaluate, most=64)


def trace(
    function: Callable[..., Any], x_shape: tuple[int, ...], count: int, dtype: DType
) -> JaxAutodiff | None:
    """None for a function that needs concrete values, as NumPy's own do."""
    x, params = jax.ShapeDtypeStruct(x_shape, dtype), [jax.ShapeDtypeStruct((), dtype)] * count
    try:
        program = jax.make_jaxpr(lambda *arguments: function(*arguments))(x, *params)
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError):
        return None
    if any(isinstance(constant, jax.core.Tracer) for constant in program.consts):
        raise TypeError("the model closes over a traced value. Pass it through x, or fit it.")
    fingerprint = str(program), [np.asarray(constant) for constant in program.consts]
    return JaxAutodiff(ByValue(function, fingerprint), len(x_shape))
