"""From the options of a fit that are not arrays to its estimator."""

from typing import Any, NamedTuple, cast, get_args

from arrayfit.backends import Backend, out_of_core
from arrayfit.backends.precision import Precision
from arrayfit.design.expansion import BasisPlan
from arrayfit.estimators.base import Estimator, Loss
from arrayfit.estimators.descent.settings import GradientDescent
from arrayfit.estimators.descent.solver import Descent
from arrayfit.estimators.least_squares import LeastSquares
from arrayfit.estimators.needs import Need, Option
from arrayfit.estimators.penalties import shrinkage_of
from arrayfit.inference import sandwich
from arrayfit.inputs.limits import how_to_load, is_too_wide_to_load
from arrayfit.linalg import ladder
from arrayfit.linalg.solution import Solver
from arrayfit.linear.keywords import Missing

#: Rows that come in batches, or in the chunks of a Dask array.
STREAMED = Option("batches and Dask arrays", rules_out=(Need.SECOND_PASS,))


class Options(NamedTuple):
    """What the code of a fit depends on, beside the shapes."""

    precision: Precision
    intercept: bool
    drop_missing: bool
    estimator: Estimator
    demand: ladder.Demand
    # Shapes cannot tell these once vmap has added its axes.
    one_column: bool
    one_target: bool
    plan: BasisPlan | None
    cov: str
    must_stream: bool = False  # wide and out of core, so that QR's factor would be X made dense
    coef_only: bool = False  # no statistics are wanted


class Choice(NamedTuple):
    """What `solver`, `penalty`, `positive`, `loss` and `cov` amount to. By default, nothing."""

    estimator: Estimator = LeastSquares()
    method: ladder.Method = "auto"
    cov: str = "classical"
    penalty_name: str | None = None
    loss_name: str | None = None
    options: tuple[Option, ...] = ()  # which must go together, and with the data


def choose(
    solver: Any, penalty: Any, positive: Any, loss: Any, cov: Any, has_clusters: bool, data: Any
) -> Choice:
    """`data` is the backend, the shape of one row's target and its precision, for a user's loss."""
    checked, cov = check_solver(solver), _check_cov(cov, has_clusters)
    method: ladder.Method = checked if isinstance(checked, str) else "auto"
    settings = None if isinstance(checked, str) else checked

    # More than one of these is a pair that will be refused.
    estimators: list[Estimator] = []
    if shrinkage := shrinkage_of(penalty, positive):
        estimators.append(shrinkage)
    if isinstance(loss, Loss):
        estimators.append(loss._estimator())
    if loss is not None and not isinstance(loss, Loss):
        estimators.append(_own_loss(loss, settings or GradientDescent(), *data))
    elif settings is not None:
        estimators.append(Descent(settings))

    options = [estimator.option for estimator in estimators]
    if method != "auto":
        needs = (Need.WEIGHTED_SQUARES, *[Need.WIDE_IN_MEMORY] * (method == "lstsq"))
        options.append(Option(f"solver={method!r}", needs, rules_out=(Need.OWN_SOLVER,)))
    if penalty is not None or positive:
        words = "positive=True" if positive else "penalty="
        options.append(Option(words, rules_out=(Need.NO_PENALTY,)))
    if cov != "classical":
        needs = Need.SECOND_PASS, Need.NO_PENALTY, Need.CLOSED_FORM, Need.LEAST_SQUARES
        options.insert(0, Option(f"cov={cov!r}", (*needs, *[Need.IN_MEMORY] * has_clusters)))

    penalty_name = type(penalty).__name__ if penalty else "Non-negative" if positive else None
    loss_name = type(loss).__name__ if isinstance(loss, Loss) else None
    estimator = estimators[0] if estimators else LeastSquares()
    return Choice(estimator, method, cov, penalty_name, loss_name, tuple(options))


def traits_of(given: dict[str, Any], rows: int, columns: int, targets: int) -> list[Option]:
    """What the data rules out. `given` holds X and y as the user passed them."""
    traits = []
    if targets > 1:
        traits.append(Option(str(targets), rules_out=(Need.ONE_TARGET,)))
    if rows <= columns:
        traits.append(Option(f"the {columns} columns", rules_out=(Need.MORE_ROWS,)))
    for position, (name, value) in enumerate(given.items()):
        if (found := out_of_core(value)) is not None:
            is_large_x = position == 0 and is_too_wide_to_load(value)
            rules_out = (Need.IN_MEMORY, *[Need.WIDE_IN_MEMORY] * is_large_x)
            traits.append(
                Option(f"{name} is {found[0]}", (), rules_out, how_to_load(name, found[1]))
            )
    return traits


def check_missing(missing: Any) -> Missing:
    if missing not in ("raise", "drop"):
        raise ValueError(f"missing must be 'raise' or 'drop', not {missing!r}.")
    return missing


def solver_names() -> list[str]:
    return [*get_args(ladder.Method), "gradient"]


def check_solver(solver: Any) -> ladder.Method | GradientDescent:
    """A closed-form solver's name, or the gradient solver's settings."""
    if isinstance(solver, GradientDescent):
        return solver
    if isinstance(solver, Solver):
        solver = str(solver)
    if not (isinstance(solver, str) and solver in solver_names()):
        raise ValueError(
            f"unknown solver {solver!r}. Use one of {', '.join(map(repr, solver_names()))}, "
            "or af.GradientDescent(optimizer)."
        )
    return GradientDescent() if solver == "gradient" else cast(ladder.Method, solver)


def _own_loss(
    function: Any,
    settings: GradientDescent,
    backend: Backend,
    targets: tuple[int, ...],
    precision: Precision,
) -> Estimator:
    if not callable(function) or isinstance(function, type):
        raise TypeError(
            f"loss must be af.Huber(), af.Bisquare() or a function of (prediction, target), "
            f"not {function!r}."
        )
    backend.handover.before_starting_jax()
    from arrayfit.estimators.descent.losses import checked_loss  # these load JAX
    from arrayfit.estimators.descent.own_loss import OwnLoss

    return OwnLoss(settings, checked_loss(function, targets, precision))


def _check_cov(cov: Any, has_clusters: bool) -> str:
    kinds = {kind.lower(): kind for kind in sandwich.KINDS}
    if not isinstance(cov, str) or cov.lower() not in kinds:
        raise ValueError(f"unknown cov {cov!r}. Use one of {', '.join(map(repr, sandwich.KINDS))}.")
    kind = "cluster" if cov == "classical" and has_clusters else kinds[cov.lower()]
    if (kind == "cluster") != has_clusters:
        raise ValueError(
            f"clusters= cannot be combined with cov={kind!r}. Use cov='cluster'."
            if has_clusters
            else "cov='cluster' needs clusters=, the label of each row."
        )
    return kind
