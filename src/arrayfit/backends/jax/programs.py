"""Knowing a user's function by the program that it traces to.

JAX knows a function by its identity. So it would compile again for each `optax.adam(0.1)`, and
would not notice that a global or an attribute which the function reads has changed.
"""

from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

_WITH_RULES = ("custom_jvp_call", "custom_vjp_call")


def with_own_constants(program: Any) -> Any:
    """The program, with copies of the NumPy arrays that its function captured.

    The caller may write to those. And for as long as JAX's own conversion of one is held, every
    new trace gets that conversion again.
    """
    constants = [c if isinstance(c, jax.Array) else np.array(c) for c in program.consts]
    return ClosedJaxpr(program.jaxpr, constants)


class ByProgram:
    """Equals another whose program has the same operations and the same constants.

    Args:
        value: the function, or what holds it.
        program: the result of `jax.make_jaxpr` for it, just now.
        derivative: traces its derivative, if that is used. A program hides its custom derivative
            rules, so this is called for one that has any.
    """

    def __init__(
        self, value: Any, program: Any, derivative: Callable[[], Any] | None = None
    ) -> None:
        self.value = value
        self._tracers: list[Any] = []  # kept, so that their ids are not used again
        self._has_rules = False
        self._key = self._describe(program)
        if self._has_rules and derivative is not None:
            self._key = self._key, self._describe(derivative())
        self._hash = hash(self._key)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ByProgram) and self._key == other._key

    def _describe(self, item: Any) -> Hashable:
        """What is not known here stands for itself: at worst, that compiles again."""
        if isinstance(item, tuple | list):
            return tuple(map(self._describe, item))
        if isinstance(item, ClosedJaxpr):
            return self._describe_jaxpr(item.jaxpr), tuple(map(self._describe_array, item.consts))
        return self._describe_jaxpr(item) if isinstance(item, Jaxpr) else item

    def _describe_jaxpr(self, jaxpr: Any) -> Hashable:
        inputs = *jaxpr.constvars, *jaxpr.invars
        variables = *inputs, *(out for equation in jaxpr.eqns for out in equation.outvars)
        numbers = {variable: number for number, variable in enumerate(variables)}

        def operand(atom: Any) -> Hashable:
            if isinstance(atom, Literal):
                return atom.aval, self._describe_array(atom.val)
            return numbers[atom]

        equations = []
        for equation in jaxpr.eqns:
            params = equation.params
            if equation.primitive.name in _WITH_RULES:  # the rules are new objects in each trace
                params = {"call_jaxpr": params["call_jaxpr"]}
                self._has_rules = True
            operands = tuple(map(operand, equation.invars))
            equations.append((equation.primitive, operands, self._describe([*params.items()])))
        types = tuple(variable.aval for variable in inputs)
        return types, tuple(equations), tuple(map(operand, jaxpr.outvars))

    def _describe_array(self, array: Any) -> Hashable:
        if isinstance(array, jax.core.Tracer):
            self._tracers.append(array)
            return id(array)
        if isinstance(array, jax.Array) and jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
            with jax.ensure_compile_time_eval():
                array = jax.random.key_data(array)
        return np.asarray(jax.device_get(array)).tobytes()
