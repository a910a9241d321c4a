"""A polynomial's plain powers, as a basis that is the same for every fold."""

from collections.abc import Sequence
from dataclasses import dataclass

from arrayfit.backends import Array, Backend, DType
from arrayfit.design.basis import Basis
from arrayfit.design.polynomial import Polynomial


@dataclass(frozen=True)
class Powers(Basis):
    """Summaries of a `Polynomial` are merged through a square matrix of the basis's size, since
    each has its own range. A penalty acts on plain powers, which need no such thing."""

    polynomial: Polynomial  # in the form "powers"

    def width(self, inputs: int) -> int:
        return self.polynomial.width(inputs)

    def names(self, inputs: Sequence[str]) -> list[str]:
        return self.polynomial.names(inputs)

    def settle(self, backend: Backend, x: Array, weights: Array | None, dtype: DType) -> Array:
        return self.polynomial.settle(backend, x, weights, dtype)

    def columns(self, backend: Backend, x: Array, state: Array, dtype: DType) -> Array:
        return self.polynomial.columns(backend, x, state, dtype)
