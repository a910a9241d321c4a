"""NumPy's array API, with less Python around the functions that small fits call most.

A small fit is a few hundred operations on tiny arrays, where NumPy's wrappers take longer than
the arithmetic. The results are NumPy's own, bit for bit.
"""

from functools import partial
from operator import methodcaller
from types import SimpleNamespace
from typing import Any

import numpy as np

from arrayfit.backends.trees import Array, DType


def _count_nonzero(flags: Array, axis: Any = None, keepdims: Any = False) -> Array:
    return np.add.reduce(flags.astype(bool, copy=False), axis, keepdims=keepdims)


def _clip(array: Array, min: Any = None, max: Any = None) -> Array:
    array = array if min is None else np.maximum(array, min)
    return array if max is None else np.minimum(array, max)


def _zeros_like(array: Array, dtype: DType = None) -> Array:
    return np.zeros(array.shape, dtype or array.dtype)


def _reshape(array: Array, shape: tuple[int, ...]) -> Array:
    return array.reshape(shape)


def _broadcast_to(array: Array, shape: tuple[int, ...]) -> Array:
    return array if array.shape == shape else np.broadcast_to(array, shape)


def _take(array: Array, index: Array, axis: int | None = None) -> Array:
    return array.take(index, axis)


def _stack(arrays: list[Array], axis: int = 0) -> Array:
    new_axis = (*[slice(None)] * (axis % (arrays[0].ndim + 1)), None)
    return np.concat([array[new_axis] for array in arrays], axis)


_LEAN = dict(
    all=partial(np.logical_and.reduce, axis=None),
    any=partial(np.logical_or.reduce, axis=None),
    max=partial(np.maximum.reduce, axis=None),
    min=partial(np.minimum.reduce, axis=None),
    sum=partial(np.add.reduce, axis=None),
    count_nonzero=_count_nonzero,
    clip=_clip,
    zeros_like=_zeros_like,
    reshape=_reshape,
    broadcast_to=_broadcast_to,
    take=_take,
    stack=_stack,
)
_LINALG = SimpleNamespace(**vars(np.linalg) | dict(diagonal=methodcaller("diagonal", 0, -2, -1)))
# NumPy loads `fft` on first use, so it may not be among its variables yet.
XP = SimpleNamespace(**vars(np) | _LEAN | dict(linalg=_LINALG, fft=np.fft))
