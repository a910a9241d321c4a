"""One array library on one device: its dtypes, and the way to and from NumPy."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from arrayfit.backends.precision import DOUBLE, SINGLE, Precision
from arrayfit.backends.trees import Array, DType

UNREADABLE = (
    "this call reads an argument's values, so that argument cannot be traced or differentiated. "
    "Pass it as a constant, or make the call outside the transformation."
)


class Library:
    """The core of a backend, on which its parts are built."""

    def __init__(self, xp: Any, device: Any = None) -> None:
        self.xp = xp
        self.device = device
        self.name: str = xp.__name__.rpartition(".")[2]

    # Dtypes

    @property
    def highest(self) -> DType:
        """The dtype of the device's highest precision."""
        floats = self.xp.__array_namespace_info__().dtypes(device=self.device)
        return floats.get("float64", self.xp.float32)

    @property
    def integer(self) -> DType:
        """The dtype of counts and codes."""
        return self.xp.__array_namespace_info__().default_dtypes(device=self.device)["integral"]

    def kind(self, dtype: DType) -> str:
        """One of "float", "integer", "bool" and "other"."""
        kinds = {"real floating": "float", "integral": "integer", "bool": "bool"}
        return next((kinds[kind] for kind in kinds if self.xp.isdtype(dtype, kind)), "other")

    def bits(self, dtype: DType) -> int:
        """The width of a float or an integer."""
        info = self.xp.finfo if self.kind(dtype) == "float" else self.xp.iinfo
        return int(info(dtype).bits)

    def float_for(self, dtype: DType) -> DType:
        """The float in which values of `dtype` are computed."""
        narrow = self.kind(dtype) == "float" and self.bits(dtype) <= 32
        return self.xp.float32 if narrow else self.highest

    def precision_of(self, array: Array) -> Precision:
        """The precision in which `array`, of this library or of NumPy, is computed and answered."""
        dtype, float32 = array.dtype, self.xp.float32
        if isinstance(array, np.ndarray | np.generic):
            is_narrow = dtype.kind in "fV" and dtype.itemsize <= 4  # bfloat16's kind is V
            return SINGLE if is_narrow or self.highest == float32 else DOUBLE
        if self.kind(dtype) == "float":
            return SINGLE if self.bits(dtype) <= 32 else DOUBLE
        return SINGLE if self.highest == float32 else DOUBLE

    def keeping_float64(self, wanted: bool) -> AbstractContextManager[Any]:
        """A context in which 64-bit arrays stay so, for a library that narrows them by default."""
        return nullcontext()

    # Making arrays

    def cast(self, array: Array, dtype: DType) -> Array:
        return array if array.dtype == dtype else self.xp.astype(array, dtype)

    def full(self, shape: tuple[int, ...], value: float, dtype: DType) -> Array:
        return self.xp.full(shape, value, dtype=dtype, device=self.device)

    def scalars(self, *arrays: Array) -> Sequence[Array]:
        """The arrays, or for each that has one entry that number, if sums on it are quicker."""
        return arrays

    def eye(self, size: int, dtype: DType) -> Array:
        return self.xp.eye(size, dtype=dtype, device=self.device)

    def finite(self, array: Array) -> Array:
        """The array with zero for each NaN and infinity."""
        return self.xp.where(self.xp.isfinite(array), array, 0.0)

    def rounded(self, array: Array) -> Array:
        """The array, such that every use of it sees the same floats."""
        return array

    # Crossing to and from NumPy

    def is_concrete(self, array: Array) -> bool:
        """Whether Python can read the array's values, as it cannot under a trace."""
        return True

    def to_host(self, array: Array) -> np.ndarray:
        return np.from_dlpack(array, device="cpu")

    def from_host(self, array: Any) -> Array:
        array = portable(np.asarray(array))
        dtype = None
        if array.dtype.kind == "f":
            dtype = self.xp.float32 if array.itemsize <= 4 else self.highest
        return self.xp.asarray(array, dtype=dtype, device=self.device)

    def adopt(self, array: Array) -> Array:
        """Bring a NumPy array to this library and device; leave the library's own alone."""
        return self.from_host(array) if isinstance(array, np.ndarray | np.generic) else array

    def host_view(self, array: Array) -> Array:
        """NumPy's view of the array where NumPy is the engine for it, otherwise the array."""
        return array


def portable(array: np.ndarray) -> np.ndarray:
    """In a dtype that other libraries have: native byte order, and no long double."""
    if array.itemsize > 8:
        return array.astype(np.float64)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


class Part:
    """One job of a backend."""

    def __init__(self, library: Library) -> None:
        self.library = library
        self.xp = library.xp
