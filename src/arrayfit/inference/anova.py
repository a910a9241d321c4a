"""F tests between nested fits."""

from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from arrayfit.inference.distributions import f_p_value
from arrayfit.inference.tables import Printable, Section, number, p_value

_FIELDS = ("df_residual", "rss", "df", "sum_sq", "f", "p")


@dataclass(frozen=True, eq=False, repr=False)
class Anova(Printable):
    """The result of `anova`. The first axis follows the fits, and then members and targets.

    Attributes:
        df_residual, rss: each fit's residual degrees of freedom, and sum of squares.
        df, sum_sq: how much each is below that of the fit before; NaN for the first.
        f, p: the test of that fall, against the largest fit's variance.
        weighted: whether the sums of squares are.

    Example:
        >>> import arrayfit as af
        >>> x, y = [1, 2, 3, 4, 5, 6], [1, 5, 8, 17, 24, 37]
        >>> table = af.anova(af.fit(x, y), af.fit(x, y, basis=af.Polynomial(2)))
        >>> table.df_residual
        array([4., 3.])
    """

    df_residual: np.ndarray
    rss: np.ndarray
    df: np.ndarray
    sum_sq: np.ndarray
    f: np.ndarray
    p: np.ndarray
    weighted: bool = False

    def to_frame(self) -> Any:
        """The table, for pandas.

        Returns:
            A DataFrame with a row for each fit, of each member and target.

        Example:
            >>> import arrayfit as af
            >>> x, y = [1, 2, 3, 4, 5, 6], [1, 5, 8, 17, 24, 37]
            >>> table = af.anova(af.fit(x, y), af.fit(x, y, basis=af.Polynomial(2)))
            >>> list(table.to_frame().columns)
            ['df_residual', 'rss', 'df', 'sum_sq', 'f', 'p']
        """
        import pandas as pd

        index = pd.MultiIndex.from_product(list(map(range, self.rss.shape)))
        columns = {name: getattr(self, name).ravel() for name in _FIELDS}
        return pd.DataFrame(columns, index if self.rss.ndim > 1 else None)

    def sections(self) -> list[Section]:
        header = ("fit", "residual df", "RSS", "df", "sum of squares", "F", "p")
        title = "Weighted analysis of variance" if self.weighted else "Analysis of variance"

        def row(*index: int) -> tuple[str, ...]:
            *numbers, p = (getattr(self, name)[index] for name in _FIELDS)
            return str(index[0] + 1), *(number(value, 8) for value in numbers), p_value(p)

        return [
            Section(
                title + f" for {place}" * bool(place),
                header,
                tuple(row(fit, *place) for fit in range(len(self.rss))),
            )
            for place in islice(np.ndindex(self.rss.shape[1:]), 8)
        ]


def compare_nested(
    df_residual: np.ndarray, rss: np.ndarray, variance: np.ndarray, weighted: bool = False
) -> Anova:
    """Every F has the largest fit's variance under it, as in R."""
    df, sum_sq = (-np.diff(values, axis=0, prepend=np.nan) for values in (df_residual, rss))
    sum_sq = np.maximum(sum_sq, 0)
    f = sum_sq / np.where(df > 0, df, np.nan) / variance
    return Anova(df_residual, rss, df, sum_sq, f, f_p_value(f, df, df_residual[-1]), weighted)
