"""NumPy's dtypes, calls and branches.

A small fit's time goes to calls, not to arithmetic. So the common case of each method in this
package calls no helper, and NumPy's own function is bound directly where it does the whole job.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from arrayfit.backends.base import Backend
from arrayfit.backends.flow import Flow
from arrayfit.backends.numpy.blocks import NumpyBlocks
from arrayfit.backends.numpy.linalg import NumpyLinalg
from arrayfit.backends.numpy.namespace import XP
from arrayfit.backends.precision import DOUBLE, SINGLE, Precision
from arrayfit.backends.threads import with_borrowed_threads
from arrayfit.backends.trees import Array, DType, Tree

_KINDS = {"f": "float", "i": "integer", "u": "integer", "b": "bool"}
# BLAS threads a problem with more columns well by itself.
_MOST_THREADED_COLUMNS = 1024
# From here on LAPACK starts threads, and NumPy's and SciPy's copies of BLAS fight for the cores.
_FEWEST_CONTENDING_COLUMNS = 64


class NumpyFlow(Flow):
    def possibly(self, flag: Array) -> bool:
        return bool(flag if flag.size == 1 else np.count_nonzero(flag))

    def select(self, flag: Array, new: Tree, old: Tree) -> Tree:
        count = np.count_nonzero(flag)
        return new if count == flag.size else super().select(flag, new, old) if count else old


class NumpyBackend(Backend):
    highest = np.float64
    integer = np.int64
    cast: Any = staticmethod(np.asanyarray)
    rounded: Any = staticmethod(np.asanyarray)
    to_host: Any = staticmethod(np.asarray)

    def __init__(self, blocks: type[NumpyBlocks] = NumpyBlocks) -> None:
        super().__init__(XP, linalg=NumpyLinalg, flow=NumpyFlow, blocks=blocks)

    def kind(self, dtype: DType) -> str:
        return _KINDS.get(dtype.kind) or ("float" if dtype.name == "bfloat16" else "other")

    def bits(self, dtype: DType) -> int:
        return 8 * np.dtype(dtype).itemsize

    def float_for(self, dtype: DType) -> DType:
        return np.float32 if dtype.itemsize <= 4 and dtype.kind in "fV" else np.float64

    def precision_of(self, array: Array) -> Precision:
        return SINGLE if array.dtype.itemsize <= 4 and array.dtype.kind in "fV" else DOUBLE

    def full(self, shape: tuple[int, ...], value: float, dtype: DType) -> Array:
        array = np.empty(shape, dtype)
        array.fill(value)
        return array

    def scalars(self, *arrays: Array) -> Sequence[Array]:
        return [array.flat[0] if array.size == 1 else array for array in arrays]

    def is_concrete(self, array: Array) -> bool:
        return True

    def from_host(self, array: np.ndarray) -> Array:
        return array

    @np.errstate(all="ignore")  # twice as quick as in a `with`
    def call(
        self, function: Callable[..., Tree], arrays: Any, options: Hashable, compiled: bool = True
    ) -> Tree:
        """`function(self, arrays, options)`, with BLAS's threads lent to large arrays' blocks."""
        entries = columns = 0
        pending = [arrays]
        while pending:  # from the last leaf back, so that the first matrix gives the columns
            node = pending.pop()
            if isinstance(node, tuple):
                pending += node
            elif node is not None:
                entries += node.size
                if node.ndim > 1 and node.shape[-2] > 1:
                    columns = min(node.shape[-2:])
        if large := entries > self.blocks.block_entries // 4:
            # glibc returns freed blocks to the system, to fault them in again for the next block,
            # until it has seen a larger allocation freed. This one is never touched.
            np.empty(2**24, np.uint8)
        pays = large or columns >= _FEWEST_CONTENDING_COLUMNS
        if pays and compiled and columns <= _MOST_THREADED_COLUMNS:
            return with_borrowed_threads(lambda: function(self, arrays, options))
        return function(self, arrays, options)

    call_detached = call


NUMPY = NumpyBackend()
