"""What a named curve supplies.

Without a start, a curve is fitted to `u = (x - origin) / unit`, which lies within -1 to 1. So its
`grid` of guesses is the same for all data, and `to_x` converts the parameters afterwards.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from arrayfit.curves.dual import Dual

Formula = Callable[..., Dual]  # of (maths, x, *params)


@dataclass(frozen=True, eq=False)
class Curve:
    name: str
    text: str  # the equation's right side, with its parameters in braces
    formula: Formula
    linear: str  # the parameters in which it is linear, which need no guess
    grid: Callable[[int], Sequence[np.ndarray]]  # for that many rows: (regions, guesses) each other
    to_x: Callable[..., Sequence[Dual]]  # of (maths, origin, unit, *params)
    domain: Literal["any", "zero or more", "positive"] = "any"
    from_lowest: bool = False  # whether u starts at zero, so that a fast decay does not overflow
    has_level: bool = False  # whether it can add any constant
    tries: int = 1  # the best regions that are followed to their minimum
    inner: Formula | None = None  # for u, if another form is better there
    before: "Curve | None" = None  # the sum with one term less, whose fit is a start
    splits: Callable[..., list[Sequence[Any]]] | None = None  # of one term's guesses into two
    afresh: Callable[[], Sequence[np.ndarray]] | None = None  # as `grid`, for all terms at once
    order: str = ""  # of the parameters, if not that of the text
    scout: Callable[..., Any] | None = None  # guesses for the last term, from `curves.scouts`
    # Which parameter the scout seeks, and its bounds in u: of (xp, low, high, origin, unit).
    window: tuple[int, Callable[..., tuple[Any, Any]]] | None = None
    periodic: bool = False  # whether only all rows can show its scout what to look for
    has_poles: bool = False
    positive: tuple[str, str] | None = None  # a parameter that must be, and what it means if not
    unsigned: str = ""  # the parameters whose sign has no effect

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(self.order.split() or dict.fromkeys(re.findall(r"\{(\w+)\}", self.text)))

    @property
    def origin(self) -> str:
        if self.has_poles:
            return "near the middle"
        return "zero" if self.domain != "any" else "lowest" if self.from_lowest else "middle"

    @cached_property
    def is_linear(self) -> list[bool]:
        return [name in self.linear.split() for name in self.names]


def crossed(*axes: np.ndarray, regions: int) -> list[np.ndarray]:
    """All combinations, in regions along the first axis."""
    return [values.reshape(regions, -1) for values in np.meshgrid(*axes, indexing="ij")]
