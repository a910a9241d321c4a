"""A model's values and Jacobian, compiled once for each program that it traces to."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxpr_as_fun

from arrayfit.backends.jax.compiling import jit_recent
from arrayfit.backends.jax.programs import ByProgram, with_own_constants
from arrayfit.backends.model import COMPLEX_MODEL, over_members
from arrayfit.backends.trees import Array, DType


@dataclass(frozen=True)
class JaxAutodiff:
    """Runs the program that the function traced to, for one shape of x.

    Tracing the function again would read what it captures anew, under the old program's key.
    """

    function: ByProgram
    x_axes: int
    program: Any = field(compare=False)

    def values(self, x: Array, params: Array) -> Array:
        return self._call(False, x, params)

    def linearised(self, x: Array, params: Array) -> tuple[Array, Array]:
        return self._call(True, x, params)

    def renewed(self, x: Array, params: Array) -> "JaxAutodiff":
        own = x.dtype if jnp.issubdtype(x.dtype, jnp.floating) else float
        shape, dtype = x.shape[x.ndim - self.x_axes :], jnp.result_type(own, params.dtype)
        if (model := trace(self.function.value, shape, params.shape[-1], dtype)) is None:
            raise TypeError("the model cannot be traced. Write it with jax's own functions.")
        return model

    def captured(self, x: Array, params: Array) -> None:
        """Nothing, since `trace` refuses a function that captures a tracer."""

    def _call(self, with_jacobian: bool, x: Array, params: Array) -> Any:
        result = _compiled(self, with_jacobian, x, params)
        return jax.device_get(result) if isinstance(params, np.ndarray) else result


def _evaluate(model: JaxAutodiff, with_jacobian: bool, x: Array, params: Array) -> Any:
    dtype = model.program.in_avals[0].dtype

    def values(x: Array, params: Array) -> Array:
        arguments = x.astype(dtype), *params.astype(dtype)
        (result,) = jaxpr_as_fun(model.program)(*arguments)
        return jnp.asarray(result, params.dtype)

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

    def values(x: Array, params: list[Array]) -> Array:
        return jnp.asarray(function(x, *params))

    def tangents(x: Array, params: list[Array], directions: list[Array]) -> Array:
        return jax.jvp(partial(values, x), (params,), (directions,))[1]

    try:
        with jax.default_matmul_precision("highest"):
            program = jax.make_jaxpr(values)(x, params)
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError):
        return None
    if any(isinstance(constant, jax.core.Tracer) for constant in program.consts):
        raise TypeError(
            "the model closes over a traced value, in which a fit has no derivative. Pass it "
            "through x, or make it a parameter and fix that with equal bounds."
        )
    if jnp.issubdtype(program.out_avals[0].dtype, jnp.complexfloating):
        raise ValueError(COMPLEX_MODEL)
    key = ByProgram(function, program, lambda: jax.make_jaxpr(tangents)(x, params, params))
    return JaxAutodiff(key, len(x_shape), with_own_constants(program))
