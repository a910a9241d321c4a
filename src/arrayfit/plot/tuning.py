"""What cross-validation saw."""

import numpy as np

import arrayfit as af
from arrayfit.plot.drawing import Axes, axes_or_new, label, legend
from arrayfit.toolkit import to_numpy

_MOST_NAMED = 10
_MOST_DRAWN = 300


def path(result: af.CrossValidation, *, target: int = 0, ax: Axes | None = None) -> Axes:
    """Each coefficient against alpha. The largest are named, and the chosen alpha is marked.

    Args:
        result: that of `af.fit_cv`.
        target: the one to draw, if y has several.
        ax: the axes to draw on. By default those of a new figure.

    Returns:
        The axes.

    Example:
        >>> import numpy as np
        >>> import arrayfit as af
        >>> X = np.random.default_rng(0).normal(size=(40, 4))
        >>> result = af.fit_cv(X[:, :3], X[:, 0] + X[:, 3], "ridge")
        >>> af.plot.path(result).get_ylabel()
        'coefficient'
    """
    order, coef = np.argsort(result.alphas), to_numpy(result.path)
    coef = (coef[..., target] if coef.ndim == 3 else coef)[order]
    ranked = np.argsort(-np.abs(coef).max(axis=0), kind="stable")
    named, others = ranked[:_MOST_NAMED], ranked[_MOST_NAMED:_MOST_DRAWN]
    ax = axes_or_new(ax)
    lines = ax.plot(result.alphas[order], coef[:, named])
    if len(others):
        ax.plot(result.alphas[order], coef[:, others], color="0.75", linewidth=0.7, zorder=1)
    legend(ax, lines, [result.fit.names[j] for j in named])
    return _mark(ax, result, target, "coefficient")


def cv_error(result: af.CrossValidation, *, target: int = 0, ax: Axes | None = None) -> Axes:
    """The held-out error against alpha, with one standard error on each side.

    Args:
        result: that of `af.fit_cv`.
        target: the one to draw, if y has several.
        ax: the axes to draw on. By default those of a new figure.

    Returns:
        The axes.

    Example:
        >>> import numpy as np
        >>> import arrayfit as af
        >>> X = np.random.default_rng(0).normal(size=(40, 4))
        >>> result = af.fit_cv(X[:, :3], X[:, 0] + X[:, 3], "ridge")
        >>> af.plot.cv_error(result).get_xlabel()
        'alpha'
    """
    order = np.argsort(result.alphas)
    mse, stderr = (
        (a[:, target] if a.ndim == 2 else a)[order] for a in (result.mse, result.mse_stderr)
    )
    ax = axes_or_new(ax)
    (line,) = ax.plot(result.alphas[order], mse)
    band = mse - stderr, mse + stderr
    ax.fill_between(result.alphas[order], *band, color=line.get_color(), alpha=0.2, linewidth=0)
    return _mark(ax, result, target, "held-out mean squared error")


def _mark(ax: Axes, result: af.CrossValidation, target: int, y_label: str) -> Axes:
    chosen = result.alpha[target] if np.ndim(result.alpha) else result.alpha
    ax.axvline(chosen, color="black", linestyle="--", linewidth=1)
    ax.set_xscale("log")
    label(ax, "alpha", y_label)
    return ax
