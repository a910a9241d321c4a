"""What a solver hands back."""

from enum import IntEnum
from typing import NamedTuple

from arrayfit.backends import Array


class Code(IntEnum):
    """An integer that survives a trace, and that prints as and equals its lower-case name."""

    def __str__(self) -> str:
        return self.name.lower()

    def __repr__(self) -> str:
        return repr(str(self))

    def __format__(self, spec: str) -> str:
        return format(str(self), spec)

    def __eq__(self, other: object) -> bool:
        return str(self) == other if isinstance(other, str) else int.__eq__(self, other)

    def __ne__(self, other: object) -> bool:
        return str(self) != other if isinstance(other, str) else int.__ne__(self, other)

    __hash__ = int.__hash__


class Status(Code):
    """How a fit ended. The first two count as converged.

    Example:
        >>> import arrayfit as af
        >>> status = af.fit([0, 1, 2], [1, 3, 4]).status
        >>> status, status == "ok", status is af.Status.OK
        ('ok', True, True)
    """

    OK = 0
    RANK_DEFICIENT = 1  # the fitted values are right; some coefficients are not identified
    STOPPED_EARLY = 2  # an iteration ran out of steps or stopped making progress
    DIVERGED = 3
    REFUSED = 4  # `normal` could not meet the accuracy contract
    INVALID_INPUT = 5
    OVERFLOW = 6  # the coefficients do not fit in the dtype


class Solver(Code):
    """The route that produced a fit.

    Example:
        >>> import arrayfit as af
        >>> solver = af.fit([0, 1, 2], [1, 3, 4], solver="lstsq").solver
        >>> solver, solver is af.Solver.LSTSQ
        ('lstsq', True)
    """

    NORMAL = 0
    LSTSQ = 1
    GRADIENT = 2
    ACTIVE_SET = 3


class Line(NamedTuple):
    """A linear function in the frame."""

    level: Array  # (..., 1, k) its value at the shift
    coef: Array  # (..., p, k)


class Solution(NamedTuple):
    """A solver's answer, in the frame and in the highest precision."""

    line: Line
    status: Array  # (..., 1, 1) OK, or why not; rank and input are judged later
    solver: Array  # (..., 1, 1)
    rank: Array  # (..., 1, 1) of the centred columns, or -1 if it was not determined
    aliased: Array  # (..., 1, p) the columns that take part in a dependency
    # (..., p, p) of the centred and unit-scaled columns: it makes them orthonormal, and its columns
    # beyond the rank hold the null directions. None for wide data.
    whitener: Array | None
    residual: Array | None  # (..., 1, k) the norms of the residuals
    n_iter: Array | None = None  # (..., 1, 1)
    history: Array | None = None  # (..., 1, steps + 1), in the user's units
    exact: Array | None = None  # (..., 1 + p, k) the intercept and coef to their last digit, or NaN
    robust_scale: Array | None = None  # (..., 1, 1) in the user's units
    robust_weights: Array | None = None  # (..., n, 1)
    # True if it is known, without reading an array, that all members are finite and of full rank.
    certain: bool | None = None
