"""Least-squares regression on the array you already have."""

# A plain fit needs none of these, so they load when one of their names is first used.
__lazy_modules__ = [
    "arrayfit.comparison",
    "arrayfit.curves.fitting",
    "arrayfit.curves.result",
    "arrayfit.files",
    "arrayfit.linear.formula",
    "arrayfit.linear.groups",
    "arrayfit.selection.cross_validation",
    "arrayfit.selection.split",
    "arrayfit.selection.stepwise",
    "arrayfit.storage",
]

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

from arrayfit import metrics
from arrayfit.comparison import Comparison, compare
from arrayfit.curves.fitting import fit_curve
from arrayfit.curves.result import CurveFit
from arrayfit.design.encoding import Variable
from arrayfit.design.fourier import Fourier
from arrayfit.design.polynomial import Polynomial
from arrayfit.design.spline import Spline
from arrayfit.estimators.descent.settings import GradientDescent
from arrayfit.estimators.penalties import ElasticNet, Lasso, Ridge
from arrayfit.estimators.robust import Bisquare, Huber
from arrayfit.files import read_table
from arrayfit.inference.anova import Anova
from arrayfit.linalg.solution import Solver, Status
from arrayfit.linear.fitting import fit, lstsq
from arrayfit.linear.formula import fit_formula
from arrayfit.linear.groups import GroupedFit, fit_groups
from arrayfit.linear.reporting import ConvergenceWarning, RankWarning
from arrayfit.linear.streams.accumulator import Accumulator
from arrayfit.metrics import Scores
from arrayfit.results.diagnostics import Diagnostics, diagnostics
from arrayfit.results.fit import Fit
from arrayfit.results.nested import anova
from arrayfit.results.summary import FitSummary
from arrayfit.selection.cross_validation import CrossValidation, GridWarning, fit_cv
from arrayfit.selection.split import fold_labels, split
from arrayfit.selection.stepwise import Stepwise, stepwise
from arrayfit.storage import load, save

if TYPE_CHECKING:
    from arrayfit import plot

__all__ = [
    "Accumulator",
    "Anova",
    "Bisquare",
    "Comparison",
    "ConvergenceWarning",
    "CrossValidation",
    "CurveFit",
    "Diagnostics",
    "ElasticNet",
    "Fit",
    "FitSummary",
    "Fourier",
    "GradientDescent",
    "GridWarning",
    "GroupedFit",
    "Huber",
    "Lasso",
    "Polynomial",
    "RankWarning",
    "Ridge",
    "Scores",
    "Solver",
    "Spline",
    "Status",
    "Stepwise",
    "Variable",
    "anova",
    "compare",
    "diagnostics",
    "fit",
    "fit_curve",
    "fit_cv",
    "fit_formula",
    "fit_groups",
    "fold_labels",
    "load",
    "lstsq",
    "metrics",
    "plot",
    "read_table",
    "save",
    "split",
    "stepwise",
]


def __getattr__(name: str) -> ModuleType:
    """The plots are written on the names above, so they load when they are first used."""
    if name == "plot":
        return import_module("arrayfit.plot")
    raise AttributeError(f"module 'arrayfit' has no attribute {name!r}")
