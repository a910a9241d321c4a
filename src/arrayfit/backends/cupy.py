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
from arrayfit.backends.handover import device_to_jax, spare_gpu_memory
from arrayfit.backends.trees import Array


class CupyBackend(Backend):
    highest = np.float64
    integer = np.int64

    def to_host(self, array: Array) -> np.ndarray:
        return cupy.asnumpy(array)

    def before_starting_jax(self) -> None:
        spare_gpu_memory()

    def to_jax(self, array: Array) -> Any:
        return device_to_jax(cupy.ascontiguousarray(array))

    def from_jax(self, array: Any) -> Array:
        return cupy.from_dlpack(array).copy()

    @contextmanager
    def full_precision(self) -> Iterator[None]:
        with cupy.cuda.Device(self.device.id):
            yield

    def matmul(self, a: Array, b: Array) -> Array:
        if a.dtype == np.float32 and os.environ.get("CUPY_TF32", "0") != "0":
            return (a.astype(np.float64) @ b.astype(np.float64)).astype(np.float32)
        return a @ b

    def cholesky(self, gram: Array) -> Array:
        with cupyx.errstate(linalg="raise"):  # by default a failure goes unnoticed
            return super().cholesky(gram)


@cache
def _on_device(index: int) -> Backend:
    return CupyBackend(xp, cupy.cuda.Device(index))


def backend_for(array: Array) -> Backend:
    return _on_device(array.device.id)
