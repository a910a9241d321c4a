"""NumPy's array API, with less Python around the functions that small fits call most.

A small fit is a few hundred operations on tiny arrays, where NumPy's wrappers take longer than
the arithmetic. The results are NumPy's own, bit for bit.
"""

from functools import partial
from typing import Any

import numpy as np

from arrayfit.backends.trees import Array, DType


class LeanNumpy:
    __name__ = "numpy"

    all = staticmethod(partial(np.logical_and.reduce, axis=None))
    any = staticmethod(partial(np.logical_or.reduce, axis=None))
    max = staticmethod(partial(np.maximum.reduce, axis=None))
    min = staticmethod(partial(np.minimum.reduce, axis=None))
    sum = staticmethod(partial(np.add.reduce, axis=None))

    def __getattr__(self, name: str) -> Any:
        vars(self)[name] = found = getattr(np, name)
        return found

    @staticmethod
    def count_nonzero(flags: Array, axis: Any = None, keepdims: Any = False) -> Array:
        return np.add.reduce(flags.astype(bool, copy=False), axis, keepdims=keepdims)

    @staticmethod
    def clip(array: Array, min: Any = None, max: Any = None) -> Array:
        array = array if min is None else np.maximum(array, min)
        return array if max is None else np.minimum(array, max)

    @staticmethod
    def zeros_like(array: Array, dtype: DType = None) -> Array:
        return np.zeros(array.shape, dtype or array.dtype)

    @staticmethod
    def reshape(array: Array, shape: tuple[int, ...]) -> Array:
        return array.reshape(shape)

    @staticmethod
    def broadcast_to(array: Array, shape: tuple[int, ...]) -> Array:
        return array if array.shape == shape else np.broadcast_to(array, shape)

    @staticmethod
    def take(array: Array, index: Array, axis: int | None = None) -> Array:
        return array.take(index, axis)

    @staticmethod
    def stack(arrays: list[Array], axis: int = 0) -> Array:
        new_axis = (*[slice(None)] * (axis % (arrays[0].ndim + 1)), None)
        return np.concat([array[new_axis] for array in arrays], axis)
