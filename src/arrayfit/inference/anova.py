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
    """The first axis follows the fits. The last four compare each with the one before it."""

    df_residual: np.ndarray
    rss: np.ndarray
    df: np.ndarray
    sum_sq: np.ndarray
    f: np.ndarray
    p: np.ndarray
    weighted: bool = False  # whether the sums of squares are

    def to_frame(self) -> Any:
        """A pandas table with a row for each fit, of each member and target."""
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
