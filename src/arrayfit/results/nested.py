"""`anova`, and its checks that the fits can be compared."""

from itertools import pairwise

import numpy as np

from arrayfit.backends import graph_break
from arrayfit.inference.anova import Anova, compare_nested
from arrayfit.results.fit import Fit
from arrayfit.results.intervals import require_least_squares
from arrayfit.results.spans import why_not_nested
from arrayfit.results.statistics import Statistics, read_on_host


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
    each = [fit._statistics(*read_on_host(fit._estimates, "anova")) for fit in fits]
    for position, (small, large) in enumerate(pairwise(each), 1):
        if reason := _why_not_comparable(small, large):
            raise ValueError(f"fits {position} and {position + 1} {reason}")

    largest = each[-1]
    rss = np.stack([statistics.residual_norm**2 for statistics in each])
    df = np.stack([statistics.df_residual for statistics in each]) + np.zeros_like(rss)
    variance = (largest.noise * largest.evidence.root_weight) ** 2 / largest.df
    targets = 0 if largest.estimates.one_target else slice(None)
    df, rss, variance = (values[..., 0, targets] for values in (df, rss, variance))
    return compare_nested(df, rss, variance, largest.is_weighted)


def _why_not_comparable(small: Statistics, large: Statistics) -> str | None:
    tolerance = max(small.eps, large.eps) ** 0.5
    is_centred = small.is_centred and large.is_centred
    spreads = _y_spread(small, is_centred), _y_spread(large, is_centred)
    weights = small.evidence.root_weight, large.evidence.root_weight
    if not (
        small.residual.shape == large.residual.shape
        and np.array_equal(small.n_obs, large.n_obs)
        and all(np.allclose(a, b, tolerance, 0, equal_nan=True) for a, b in (weights, spreads))
    ):
        return (
            f"differ in their rows, target or weights: n_obs is {small.estimates.n_obs} and "
            f"{large.estimates.n_obs}. Drop incomplete rows before fitting either."
        )
    worse = large.residual - small.residual > tolerance * spreads[1]
    if np.all(large.estimates.rank <= small.estimates.rank) or worse.any():
        return (
            "are not nested: the second must have more parameters, and fit no worse. "
            "List fits from the smallest to the largest, or compare others by their AIC."
        )
    if reason := why_not_nested(small, large):
        return (
            f"are not nested: {reason}. Add the first's terms to the second, or compare "
            "them by their AIC."
        )
    return None


def _y_spread(fit: Statistics, is_centred: bool) -> np.ndarray:
    """About y's mean, or about zero as a fit without an intercept has it."""
    if is_centred == fit.is_centred:
        return fit.evidence.y_spread
    _, value, slopes = fit.estimates.line()
    return np.hypot(fit.evidence.y_spread, value + fit.evidence.remainder @ slopes)
