"""Penalties on the coefficients."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, eq=False)
class Ridge:
    """Adds `alpha · ‖coef‖²` to the weighted sum of squared residuals, as scikit-learn does.

    `alpha` is a number, or an array with one for each target or with the shape of the fit's
    intercept. A fit is differentiable in it. The intercept is never penalised.
    """

    alpha: Any = 1.0
