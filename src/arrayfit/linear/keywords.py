"""The types of `fit`'s keyword options, for editors and for functions that pass them on."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypedDict

from arrayfit.design.basis import Basis
from arrayfit.estimators.descent.settings import GradientDescent
from arrayfit.estimators.penalties import Penalty
from arrayfit.estimators.robust import RobustLoss

ClosedFormSolver = Literal["auto", "normal", "lstsq"]
SolverName = Literal[ClosedFormSolver, "gradient"]
Missing = Literal["raise", "drop"]
Covariance = Literal["classical", "HC0", "HC1", "HC2", "HC3", "cluster"]

#: A ready basis, or functions of X, each of which makes one or more columns.
BasisOption = Basis | Sequence[Callable[..., Any]] | Mapping[str, Callable[..., Any]]
#: A robust loss, or a JAX function of one row's `(prediction, target)`.
Loss = RobustLoss | Callable[[Any, Any], Any]


class FormulaOptions(TypedDict, total=False):
    """The options of `fit` that remain when a formula has chosen the columns."""

    weights: Any
    solver: SolverName | GradientDescent
    missing: Missing
    penalty: Penalty | None
    positive: bool
    loss: Loss | None
    cov: Covariance
    clusters: Any


class FitOptions(FormulaOptions, total=False):
    """All options of `fit`, for `**options: Unpack[FitOptions]`."""

    intercept: bool
    names: Sequence[str] | None
    basis: BasisOption | None


class StreamOptions(TypedDict, total=False):
    """The options of `fit` that a summary of the rows can serve."""

    intercept: bool
    penalty: Penalty | None
    positive: bool
    solver: ClosedFormSolver
    names: Sequence[str] | None


class StepwiseOptions(TypedDict, total=False):
    """The options of `fit` that `stepwise` takes."""

    intercept: bool
    weights: Any
    missing: Missing
    names: Sequence[str] | None


class CrossValidationOptions(StepwiseOptions, total=False):
    """The options of `fit` that `fit_cv` takes."""

    basis: BasisOption | None
    positive: bool
