"""The options of a fit that are not arrays, and their checks."""

from typing import Any, NamedTuple, get_args

from arrayfit.backends.precision import Precision
from arrayfit.design.expansion import BasisPlan
from arrayfit.estimators.descent.settings import GradientDescent, RowLoss
from arrayfit.estimators.lasso import Shrinkage
from arrayfit.estimators.penalties import shrinkage_of
from arrayfit.estimators.robust import RobustLoss
from arrayfit.inference import sandwich
from arrayfit.linalg import ladder
from arrayfit.linalg.solution import Solver


class Options(NamedTuple):
    """What the code of a fit depends on, beside the shapes."""

    precision: Precision
    intercept: bool
    drop_missing: bool
    solver: Any
    loss: RowLoss | None
    # Shapes cannot tell these once vmap has added its axes.
    one_column: bool
    one_target: bool
    must_stream: bool  # wide and out of core, so that QR's factor would be X made dense
    last_digits: bool  # whether the fit is small enough to be given them
    plan: BasisPlan | None
    cov: str
    shrinkage: Shrinkage | None
    robust: RobustLoss | None
    differentiated: bool = False
    coef_only: bool = False  # no statistics are wanted

    @property
    def closed_form(self) -> bool:
        return isinstance(self.solver, str)


class Method(NamedTuple):
    solver: Any
    shrinkage: Shrinkage | None
    robust: RobustLoss | None
    cov: str
    names: tuple[str | None, str | None]  # of the penalty and of the robust loss


def choose_method(
    solver: Any, penalty: Any, positive: Any, loss: Any, cov: Any, has_clusters: bool
) -> Method:
    """How to fit, once the options are known to go together."""
    shrinkage, robust = (
        shrinkage_of(penalty, positive),
        loss if isinstance(loss, RobustLoss) else None,
    )
    solver = check_solver(solver) if loss is None or robust else _solver_for_loss(loss, solver)
    penalty_name = type(penalty).__name__ if penalty else "Non-negative" if positive else None
    shrunk_by = "positive=True" if positive else "penalty=" if penalty else None
    if shrinkage and not positive:
        shrunk_by = f"penalty={penalty_name}" + " with standardize=True" * (not shrinkage.has_zeros)
    stepped_by = None if isinstance(solver, str) else "loss=" if loss else "solver='gradient'"
    if robust and (other := shrunk_by or (stepped_by and "solver='gradient'")):
        raise ValueError(
            f"loss={robust} reweights a plain closed form, so it cannot be combined with {other}."
        )
    if shrinkage and (stepped_by or (shrinkage.has_zeros and solver != "auto")):
        raise ValueError(
            f"{shrunk_by} has its own solver, for squared error, so it cannot be combined with "
            f"{stepped_by or f'solver={solver!r}'}."
        )
    cov = _check_cov(
        cov, has_clusters, shrunk_by or stepped_by or (f"loss={robust}" if robust else None)
    )
    return Method(
        solver, shrinkage, robust, cov, (penalty_name, type(robust).__name__ if robust else None)
    )


def check_missing(missing: str) -> str:
    if missing not in ("raise", "drop"):
        raise ValueError(f"missing must be 'raise' or 'drop', not {missing!r}.")
    return missing


def solver_names() -> list[str]:
    return [*get_args(ladder.Method), "gradient"]


def check_solver(solver: Any) -> str | GradientDescent:
    """A closed-form solver's name, or the gradient solver's settings."""
    if isinstance(solver, GradientDescent):
        return solver
    if isinstance(solver, Solver):
        solver = str(solver)
    if not isinstance(solver, str) or solver not in solver_names():
        raise ValueError(
            f"unknown solver {solver!r}. Use one of {', '.join(map(repr, solver_names()))}, "
            "or af.GradientDescent(optimizer)."
        )
    return GradientDescent() if solver == "gradient" else solver


def _solver_for_loss(loss: Any, solver: Any) -> GradientDescent:
    if not callable(loss) or isinstance(loss, type):
        raise TypeError(
            f"loss must be af.Huber(), af.Bisquare() or a function of (prediction, target), "
            f"not {loss!r}."
        )
    checked = check_solver(solver)
    if checked != "auto" and isinstance(checked, str):
        raise ValueError(
            f"solver={checked!r} minimises squared error only, so it cannot take loss=. "
            "Use solver='gradient'."
        )
    return GradientDescent() if isinstance(checked, str) else checked


def _check_cov(cov: Any, has_clusters: bool, conflict: str | None) -> str:
    """The kind of covariance. `conflict` names an option that rules out all but the classical."""
    if cov == "classical" and not has_clusters:
        return "classical"
    kinds = {kind.lower(): kind for kind in sandwich.KINDS}
    if not isinstance(cov, str) or cov.lower() not in kinds:
        raise ValueError(f"unknown cov {cov!r}. Use one of {', '.join(map(repr, sandwich.KINDS))}.")
    kind = "cluster" if cov == "classical" else kinds[cov.lower()]
    if (kind == "cluster") != has_clusters:
        raise ValueError(
            f"clusters= cannot be combined with cov={kind!r}. Use cov='cluster'."
            if has_clusters
            else "cov='cluster' needs clusters=, the label of each row."
        )
    if conflict and kind != "classical":
        raise ValueError(
            f"cov={kind!r} cannot be combined with {conflict}: those standard errors are for "
            "plain least squares, in closed form."
        )
    return kind
