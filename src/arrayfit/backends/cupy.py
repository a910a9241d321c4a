"""CuPy: the generic backend, on the array's device and with failures reported."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import array_api_compat.cupy as xp
import cupy
import cupyx
import numpy as np

from arrayfit.backends.base import Backend
from arrayfit.backends.handover import DeviceHandover
from arrayfit.backends.linalg import Linalg
from arrayfit.backends.trees import Array


class CupyLinalg(Linalg):
    def matmul(self, a: Array, b: Array) -> Array:
        if a.dtype == np.float32 and os.environ.get("CUPY_TF32", "0") != "0":
            return (a.astype(np.float64) @ b.astype(np.float64)).astype(np.float32)
        return a @ b

    def cholesky(self, gram: Array) -> Array:
        with cupyx.errstate(linalg="raise"):  # by default a failure goes unnoticed
            return super().cholesky(gram)

    def triangular_factor(self, matrix: Array) -> Array:
        return cupy.linalg.qr(matrix, mode="r")


class CupyHandover(DeviceHandover):
    def to_jax(self, array: Array) -> Any:
        return super().to_jax(cupy.ascontiguousarray(array))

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
    return CupyBackend(xp, cupy.cuda.Device(index), linalg=CupyLinalg, handover=CupyHandover)


def backend_for(array: Array) -> Backend:
    return _on_device(array.device.id)
