"""How solvers approach the solution."""

import numpy as np

import arrayfit as af
from arrayfit.plot.drawing import Axes, axes_or_new, label, legend
from arrayfit.toolkit import to_numpy

_MOST_STEPS_DRAWN = 2000


def convergence(comparison: af.Comparison, *, excess: bool = False, ax: Axes | None = None) -> Axes:
    """Each gradient solver's loss at each step, against the closed form's.

    Args:
        comparison: the result of `af.compare`.
        excess: whether to draw how far above that loss each lies, which tells close runs apart.
            A minibatch's own loss may lie below, and is then left out.
        ax: the axes to draw on. By default those of a new figure.

    Returns:
        The axes.

    Example:
        >>> import numpy as np
        >>> import arrayfit as af
        >>> x = np.arange(20.0)
        >>> y = 2 * x + np.sin(x)
        >>> comparison = af.compare(x, y, solvers=["gradient"], backends=["numpy"])
        >>> af.plot.convergence(comparison).get_ylabel()
        'loss'
    """
    if not isinstance(comparison, af.Comparison):
        raise TypeError(
            "convergence draws the result of af.compare. For one fit, plot fit.history."
        )
    rows = [row for row in comparison.rows if row.fit and row.fit.history is not None]
    if not rows:
        raise ValueError("the comparison has no gradient solver. Pass one in solvers=.")
    ax, lines, labels = axes_or_new(ax), [], []
    several_backends = len({row.backend for row in rows}) > 1
    histories = [to_numpy(row.fit.history) for row in rows if row.fit]
    for row, losses in zip(rows, histories, strict=True):
        steps = np.unique(np.geomspace(1, len(losses), _MOST_STEPS_DRAWN).round().astype(int)) - 1
        shown = losses[steps] - comparison.lowest_loss * excess
        drawn = shown > 0 if excess else slice(None)
        lines += ax.plot(
            steps[drawn], shown[drawn], marker="o", markevery=slice(-1, None), markersize=4
        )
        outcome = f" ({row.status.replace('_', ' ')})" if row.note else ""
        labels.append(row.solver + f" on {row.backend}" * several_backends + outcome)
    if not excess:
        lines.append(ax.axhline(comparison.lowest_loss, color="black", linestyle="--", linewidth=1))
        labels.append("closed form")
    ax.set_xscale("symlog", linthresh=1, linscale=0.4)
    ax.set_xlim(left=0)
    # A run that diverges would flatten all the others.
    highest = max(losses[0] for losses in histories)
    lowest = max(0 if excess else comparison.lowest_loss, highest * 1e-16)
    if 0 < lowest <= highest < np.inf:
        ax.set_ylim(lowest / 1.5, highest * 4)
        ax.set_yscale("log")
    legend(ax, lines, labels)
    label(ax, "step", "loss above the closed form's" if excess else "loss")
    return ax
