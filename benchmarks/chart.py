"""The README's chart of speed against correct digits."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator
from sklearn.linear_model import LinearRegression, Ridge

import arrayfit as af
from benchmarks.data import regression, with_ones
from benchmarks.harness import race
from benchmarks.large import judge_of

PATH = Path(__file__).parents[1] / "docs" / "speed-and-digits.svg"


def chart():
    import torch

    X, y = regression(500_000, 100, condition=300)
    design = with_ones(X)
    tensors = torch.asarray(design), torch.asarray(y[:, None])
    runs = {
        "arrayfit": lambda: af.fit(X, y).coef,
        "normal equations": lambda: np.linalg.solve(design.T @ design, design.T @ y),
        "scikit-learn Ridge": lambda: Ridge(0, solver="cholesky").fit(X, y).coef_,
        "scikit-learn LinearRegression": lambda: LinearRegression().fit(X, y).coef_,
        "torch.linalg.lstsq": lambda: torch.linalg.lstsq(*tensors, driver="gels")[0][:, 0],
        "np.linalg.lstsq": lambda: np.linalg.lstsq(design, y)[0],
    }
    figure = Figure((7, 3.3), layout="constrained")
    ax = figure.add_subplot(
        xscale="log", xlabel="milliseconds (fewer is better)", ylabel="correct digits"
    )
    for name, timing in race(runs, judge_of(X, y)).items():
        point, colour = (timing.seconds * 1e3, timing.digits), "C3" if name == "arrayfit" else "0.3"
        ax.scatter(*point, color=colour)
        ax.annotate(
            name,
            point,
            (6, -9 if name.startswith("np.") else 2),
            textcoords="offset points",
            color=colour,
        )
        print(f"{name}: {point[0]:.0f} ms, {point[1]:.1f} digits")
    ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    ax.xaxis.set_minor_locator(NullLocator())
    low, high = ax.get_xlim()
    ax.set(xlim=(low, 4 * high), title="500,000 × 100, float64, condition number 300, two cores")
    ax.margins(y=0.12)
    ax.xaxis.set_major_formatter("{x:,.0f}")
    ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(PATH, metadata={"Date": None})
