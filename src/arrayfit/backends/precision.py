"""The two working precisions."""

from typing import Any, NamedTuple

from arrayfit.backends.trees import DType


class Precision(NamedTuple):
    name: str
    eps: float
    tiny: float  # the smallest normal number
    huge: float
    floor: float  # an error this small, relative to y's spread, always meets the contract
    inference: float  # the relative error that variances may have

    def dtype(self, backend: Any) -> DType:
        return getattr(backend.xp, self.name)


SINGLE = Precision("float32", 2.0**-23, 2.0**-126, 2.0**127, floor=1e-5, inference=1e-4)
DOUBLE = Precision("float64", 2.0**-52, 2.0**-1022, 2.0**1023, floor=1e-12, inference=1e-10)


def highest_precision(backend: Any) -> Precision:
    return SINGLE if backend.highest == backend.xp.float32 else DOUBLE
