"""Plots on matplotlib. Each takes the axes to draw on, or makes its own, and returns them."""

from arrayfit.plot.curves import fit, surface
from arrayfit.plot.errors import diagnostics, predicted, residuals
from arrayfit.plot.progress import convergence
from arrayfit.plot.tuning import cv_error, path

__all__ = [
    "convergence",
    "cv_error",
    "diagnostics",
    "fit",
    "path",
    "predicted",
    "residuals",
    "surface",
]
