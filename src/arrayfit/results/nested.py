"""`anova`."""

from itertools import pairwise

import numpy as np

from arrayfit.backends import NUMPY, graph_break
from arrayfit.inference.anova import Anova, compare_nested
from arrayfit.results.estimates import Estimates
from arrayfit.results.fit import Fit
from arrayfit.results.intervals import require_least_squares
from arrayfit.results.spans import why_not_nested
from arrayfit.results.statistics import read_on_host


@graph_break
@np.errstate(all="ignore")
def anova(*fits: Fit) -> Anova:
    """Test each fit against the one before it, by an F test.

    Args:
        fits: two or more least-squares fits to the same rows, from the smallest to the largest.
            Each must be able to express all that the one before it can.

    Returns:
        An `Anova`, which prints as a table.

    Example:
        >>> import arrayfit as af
        >>> x, y = [1, 2, 3, 4, 5, 6], [1, 5, 8, 17, 24, 37]
        >>> table = af.anova(af.fit(x, y), af.fit(x, y, basis=af.Polynomial(2)))
        >>> print(table.f[1].round(1), table.p[1].round(4))
        29.4 0.0123
    """
    if len(fits) < 2 or not all(isinstance(fit, Fit) for fit in fits):
        raise TypeError("anova takes two or more fits: af.anova(small, large).")
    for fit in fits:
        require_least_squares(fit._estimates, fit._model, "anova")
        if fit._model.cov != "classical":
            raise ValueError(
                f"anova assumes equal variances, so it cannot take cov={fit._model.cov!r}."
            )
    hosts, epsilons = zip(*(read_on_host(fit._estimates, "anova") for fit in fits), strict=True)
    tolerance = max(epsilons) ** 0.5
    for position, pair in enumerate(pairwise(zip(hosts, fits, strict=True)), 2):
        _require_nested(*pair, position, tolerance)

    def shaped(values: np.ndarray) -> np.ndarray:
        return values[..., 0, 0] if hosts[0].one_target else values[..., 0, :]

    rss = np.stack([(e.evidence.residual * e.evidence.root_weight) ** 2 for e in hosts])
    df = np.stack([e.n_obs - e.rank for e in hosts])[..., None, None] + np.zeros_like(rss)
    largest = hosts[-1].noise(NUMPY, epsilons[-1]) * hosts[-1].evidence.root_weight
    variance, weighted = largest**2 / df[-1], fits[-1].has_weights
    return compare_nested(shaped(df), shaped(rss), shaped(variance), weighted)


def _about_zero(estimates: Estimates) -> Estimates:
    """With y's spread about zero, as a fit without an intercept has it."""
    evidence, (_, value, slopes) = estimates.evidence, estimates.line()
    assert evidence is not None
    spread = np.hypot(evidence.y_spread, value + evidence.remainder @ slopes)
    return estimates._replace(evidence=evidence._replace(y_spread=spread))


def _require_nested(
    first: tuple[Estimates, Fit], second: tuple[Estimates, Fit], position: int, tolerance: float
) -> None:
    (small, small_fit), (large, large_fit) = first, second
    pair = f"fits {position - 1} and {position}"
    same = ["root_weight", "y_spread"]
    if small_fit._model.has_intercept != large_fit._model.has_intercept:
        small, large = (_about_zero(each) for each in (small, large))
    assert small.evidence is not None
    assert large.evidence is not None
    if not (
        small.evidence.residual.shape == large.evidence.residual.shape
        and np.array_equal(small.n_obs, large.n_obs)
        and all(
            np.allclose(getattr(small.evidence, n), getattr(large.evidence, n), tolerance, 0, True)
            for n in same
        )
    ):
        raise ValueError(
            f"{pair} differ in their rows, target or weights: n_obs is {small.n_obs} and "
            f"{large.n_obs}. Drop incomplete rows before fitting either."
        )
    worse = large.evidence.residual - small.evidence.residual > tolerance * large.evidence.y_spread
    if np.all(large.rank <= small.rank) or worse.any():
        raise ValueError(
            f"{pair} are not nested: the second must have more parameters, and fit no worse. "
            "List fits from the smallest to the largest, or compare others by their AIC."
        )
    if reason := why_not_nested((first[0], small_fit._model), (second[0], large_fit._model)):
        raise ValueError(
            f"{pair} are not nested: {reason}. Add the first's terms to the second, or compare "
            "them by their AIC."
        )
