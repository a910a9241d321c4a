"""How a fit misses."""

from typing import Any, Literal, get_args

import numpy as np

import arrayfit as af
from arrayfit.plot import data
from arrayfit.plot.drawing import Axes, axes_or_new, complete, label, points
from arrayfit.plot.tracing import spanning
from arrayfit.toolkit import to_numpy

View = Literal["fitted", "qq", "scale", "leverage"]
KINDS = get_args(View)
_GUIDE = {"color": "C3", "linewidth": 1.2}
_TREND_BINS = 20
_QUANTILES = 600


def predicted(fit: Any, X: Any, y: Any = None, *, ax: Axes | None = None) -> Axes:
    """Predicted against actual values, with the line on which they would agree.

    Args:
        fit: a linear fit or a curve, of one target.
        X: its rows, as for `fit.score`.
        y: the targets, which a table may hold itself.
        ax: the axes to draw on. By default those of a new figure.

    Returns:
        The axes.

    Example:
        >>> import numpy as np
        >>> import arrayfit as af
        >>> x = np.arange(20.0)
        >>> y = 2 * x + np.sin(x)
        >>> af.plot.predicted(af.fit(x, y), x, y).get_ylabel()
        'predicted y'
    """
    actual, fitted, _ = data.observed(fit, X, y)
    actual, fitted = complete(actual, fitted)
    name = data.target_name(fit)
    ax = axes_or_new(ax)
    points(ax, actual, fitted)
    both = np.r_[actual, fitted]
    diagonal = spanning(both.min(), both.max(), both)  # which bends if only one axis is logarithmic
    ax.plot(diagonal, diagonal, **_GUIDE)
    label(ax, f"actual {name}", f"predicted {name}")
    return ax


def residuals(
    fit: Any,
    X: Any,
    y: Any = None,
    weights: Any = None,
    *,
    kind: View = "fitted",
    ax: Axes | None = None,
) -> Axes:
    """One view of the weighted residuals.

    Args:
        fit: a linear fit or a curve, of one target.
        X: its rows, as for `fit.score`.
        y: the targets, which a table may hold itself.
        weights: one for each row, or the name of a table's column.
        kind: "fitted" for their trend, "qq" against normal quantiles, "scale" for their spread,
            or "leverage", which needs the fit's own rows.
        ax: the axes to draw on. By default those of a new figure.

    Returns:
        The axes.

    Example:
        >>> import numpy as np
        >>> import arrayfit as af
        >>> x = np.arange(20.0)
        >>> y = 2 * x + np.sin(x)
        >>> af.plot.residuals(af.fit(x, y), x, y, kind="qq").get_title()
        'Normal Q-Q'
    """
    if kind not in KINDS:
        raise ValueError(f"kind must be one of {KINDS}, not {kind!r}.")
    return _draw({kind: ax}, fit, X, y, weights)[0]


def diagnostics(fit: Any, X: Any, y: Any = None, weights: Any = None, *, axes: Any = None) -> Any:
    """All four views of `residuals`. Where a fit has no leverages, `predicted` is the last.

    Args:
        fit: a linear fit or a curve, of one target.
        X: its rows, as for `fit.score`.
        y: the targets, which a table may hold itself.
        weights: one for each row, or the name of a table's column.
        axes: four axes to draw on. By default those of a new figure.

    Returns:
        The four axes.

    Example:
        >>> import numpy as np
        >>> import arrayfit as af
        >>> x = np.arange(20.0)
        >>> y = 2 * x + np.sin(x)
        >>> af.plot.diagnostics(af.fit(x, y), x, y).shape
        (2, 2)
    """
    if axes is None:
        from matplotlib import pyplot

        axes = pyplot.subplots(2, 2, figsize=(9, 7), layout="constrained")[1]
    if np.size(axes) != len(KINDS):
        raise ValueError(f"diagnostics needs {len(KINDS)} axes, not {np.size(axes)}.")
    panels = dict(zip(KINDS, np.ravel(axes), strict=True))
    if not (isinstance(fit, af.Fit) and fit.has_intervals and fit.scale is None):
        predicted(fit, X, y, ax=panels.pop("leverage"))
    _draw(panels, fit, X, y, weights)
    return axes


def _draw(panels: dict[str, Axes | None], fit: Any, X: Any, y: Any, weights: Any) -> list[Axes]:
    actual, fitted, row_weights = data.observed(fit, X, y, weights)
    residual = actual - fitted if row_weights is None else (actual - fitted) * np.sqrt(row_weights)
    fitted, residual = complete(fitted, residual)
    scaled = residual / (np.sqrt(np.mean(residual**2)) or 1)
    x_label = f"fitted {data.target_name(fit)}"
    drawn = [axes_or_new(ax) for ax in panels.values()]
    for kind, ax in zip(panels, drawn, strict=True):
        if kind == "fitted":
            _with_trend(ax, fitted, residual)
            ax.axhline(0, color="0.6", linewidth=0.8)
            label(ax, x_label, "weighted " * (weights is not None) + "residual", "Residuals")
        elif kind == "scale":
            _with_trend(ax, fitted, np.sqrt(np.abs(scaled)))
            label(ax, x_label, "√|residual / RMS|", "Spread")
        elif kind == "qq":
            _quantiles(ax, scaled)
        else:
            _leverage(ax, af.diagnostics(fit, X, y, weights), int(to_numpy(fit.rank).max()))
    return drawn


def _with_trend(ax: Axes, x: np.ndarray, y: np.ndarray) -> None:
    """With the means of bins that hold about as many rows each."""
    points(ax, x, y)
    count = min(_TREND_BINS, len(x) // 10)
    if count > 2:
        stride = len(x) // 500_000 | 1
        x, y = x[::stride], y[::stride]
        bins = np.searchsorted(np.quantile(x, np.arange(1, count) / count), x)
        sizes = np.bincount(bins)
        ax.plot(*(np.bincount(bins, v)[sizes > 0] / sizes[sizes > 0] for v in (x, y)), **_GUIDE)


def _quantiles(ax: Axes, scaled: np.ndarray) -> None:
    from scipy.special import ndtr, ndtri

    n = len(scaled)
    ranks = np.arange(n)
    if n > _QUANTILES:  # evenly along the axis, which keeps each row of the far tails
        ranks = np.unique((ndtr(np.linspace(1, -1, _QUANTILES) * ndtri(0.5 / n)) * n).astype(int))
    ax.scatter(ndtri((ranks + 0.5) / n), np.sort(scaled)[ranks], s=12, color="0.35", linewidths=0)
    ax.axline((0, 0), slope=1, **_GUIDE)
    label(ax, "normal quantile", "residual / RMS", "Normal Q-Q")


def _leverage(ax: Axes, found: Any, rank: int) -> None:
    leverage, standardized = map(data.one_column, (found.leverage, found.standardized))
    if np.isfinite(standardized).any():
        points(ax, leverage, standardized)
    limits = ax.get_xlim(), ax.get_ylim()
    h = np.linspace(max(limits[0][1], 1e-12) / 200, min(limits[0][1], 0.999), 200)
    for distance, style in ((0.5, ":"), (1, "--")):
        contour = np.sqrt(distance * rank * (1 - h) / h)
        ax.plot(h, contour, h, -contour, linestyle=style, **_GUIDE)
    ax.set(xlim=limits[0], ylim=limits[1])
    label(ax, "leverage", "standardised residual", "Influence, with Cook's distance 0.5 and 1")
