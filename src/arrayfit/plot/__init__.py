"""Plots on matplotlib. Each takes the axes to draw on, or makes its own, and returns them."""

from arrayfit.plot.fits import fit, surface
from arrayfit.plot.misfit import diagnostics, predicted, residuals
from arrayfit.plot.solvers import convergence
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
