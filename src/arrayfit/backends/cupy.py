"""CuPy: the generic backend, on the array's device and with failures reported."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from types import SimpleNamespace
from typing import Any

import array_api_compat.cupy as xp
import cupy
import cupyx
import numpy as np
from cupyx.scipy.linalg import solve_triangular

from arrayfit.backends.base import Backend
from arrayfit.backends.blocks import WritableBlocks
from arrayfit.backends.handover import DeviceHandover
from arrayfit.backends.linalg import Linalg
from arrayfit.backends.trees import Array


def _clip(array: Array, min: Any = None, max: Any = None) -> Array:
    """The standard version waits for the device twice."""
    array = array if min is None else cupy.maximum(array, min)
    return array if max is None else cupy.minimum(array, max)


class CupyLinalg(Linalg):
    def matmul(self, a: Array, b: Array) -> Array:
        if a.dtype == np.float32 and os.environ.get("CUPY_TF32", "0") != "0":
            return (a.astype(np.float64) @ b.astype(np.float64)).astype(np.float32)
        return a @ b

    def cholesky(self, gram: Array) -> Array:
        """CuPy reports a failure for a whole batch or not at all, so each factor is checked."""
        with cupyx.errstate(linalg="ignore"):
            upper = cupy.linalg.cholesky(gram).mT
        wanted, found = xp.linalg.diagonal(gram), (upper * upper).sum(axis=-2)
        # Rounding leaves far less than this, and a pivot that was not positive far more.
        allowed = np.finfo(gram.dtype).eps ** 0.5 * wanted
        is_root = (xp.linalg.diagonal(upper) > 0) & (abs(found - wanted) <= allowed)
        return cupy.where(is_root.all(axis=-1)[..., None, None], upper, cupy.nan)

    def triangular_factor(self, matrix: Array) -> Array:
        return cupy.linalg.qr(matrix, mode="r")

    def solve_triangular(self, upper: Array, rhs: Array) -> Array:
        batch = np.broadcast_shapes(upper.shape[:-2], rhs.shape[:-2])
        upper, rhs = (cupy.broadcast_to(m, (*batch, *m.shape[-2:])) for m in (upper, rhs))
        return solve_triangular(upper, rhs)


class CupyHandover(DeviceHandover):
    def to_jax(self, array: Array) -> Any:
        in_place = array.flags.c_contiguous and array.data.ptr % self.alignment == 0
        return super().to_jax(array if in_place else array.copy("C"))

    def from_jax(self, array: Any) -> Array:
        return cupy.from_dlpack(array).copy()


class CupyBackend(Backend):
    highest = np.float64
    integer = np.int64

    def to_host(self, array: Array) -> np.ndarray:
        return cupy.asnumpy(array)

    @contextmanager
    def full_precision(self) -> Iterator[None]:
        with cupy.cuda.Device(self.device.id):
            yield


@cache
def _on_device(index: int) -> Backend:
    mended = SimpleNamespace(**vars(xp) | {"clip": _clip})
    return CupyBackend(
        mended,
        cupy.cuda.Device(index),
        linalg=CupyLinalg,
        blocks=WritableBlocks,
        handover=CupyHandover,
    )


def backend_for(array: Array) -> Backend:
    return _on_device(array.device.id)
