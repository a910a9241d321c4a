"""The two working precisions."""

from typing import NamedTuple

from arrayfit.backends import Array, Backend, DType, backend_of


class Precision(NamedTuple):
    name: str
    eps: float
    tiny: float  # the smallest normal number
    huge: float
    floor: float  # an error this small, relative to y's spread, always meets the contract
    inference: float  # the relative error that variances may have

    def dtype(self, backend: Backend) -> DType:
        return getattr(backend.xp, self.name)


SINGLE = Precision("float32", 2.0**-23, 2.0**-126, 2.0**127, floor=1e-5, inference=1e-4)
DOUBLE = Precision("float64", 2.0**-52, 2.0**-1022, 2.0**1023, floor=1e-12, inference=1e-10)


def highest_precision(backend: Backend) -> Precision:
    return SINGLE if backend.highest == backend.xp.float32 else DOUBLE


def precision_of(backend: Backend, array: Array) -> Precision:
    """The precision in which `array`, of this backend or of NumPy, is computed and answered."""
    owner = backend_of(array)
    narrow = owner.float_for(array.dtype) == owner.xp.float32
    if owner.kind(array.dtype) != "float" or owner is not backend:
        narrow = narrow or backend.highest == backend.xp.float32
    return SINGLE if narrow else DOUBLE
