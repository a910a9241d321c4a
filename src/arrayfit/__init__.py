"""Least-squares regression on the array you already have."""

from arrayfit import metrics
from arrayfit.comparison import Comparison, compare
from arrayfit.core.solution import Solver, Status
from arrayfit.linear.accumulator import Accumulator
from arrayfit.linear.fitting import fit, lstsq
from arrayfit.linear.groups import GroupedFit, fit_groups
from arrayfit.linear.penalties import Ridge
from arrayfit.linear.reporting import ConvergenceWarning, RankWarning
from arrayfit.linear.result import Fit
from arrayfit.metrics import Scores
from arrayfit.selection.split import split
from arrayfit.solvers.gradient import GradientDescent

__all__ = [
    "Accumulator",
    "Comparison",
    "ConvergenceWarning",
    "Fit",
    "GradientDescent",
    "GroupedFit",
    "RankWarning",
    "Ridge",
    "Scores",
    "Solver",
    "Status",
    "compare",
    "fit",
    "fit_groups",
    "lstsq",
    "metrics",
    "split",
]
