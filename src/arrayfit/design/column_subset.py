"""Some of X's columns, as a basis, so that a fit to them can predict from all."""

from collections.abc import Sequence
from dataclasses import dataclass

from arrayfit.backends import Array, Backend, DType
from arrayfit.design.basis import Basis, pick_columns


@dataclass(frozen=True)
class ColumnSubset(Basis):
    selected: tuple[int, ...]

    def width(self, inputs: int) -> int:
        return len(self.selected)

    def names(self, inputs: Sequence[str]) -> list[str]:
        return [inputs[j] for j in self.selected]

    def columns(self, backend: Backend, x: Array, state: Array, dtype: DType) -> Array:
        return pick_columns(backend, x, self.selected)
