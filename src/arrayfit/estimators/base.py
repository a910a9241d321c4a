"""What an estimator of a linear model is: an iteration, and the condition at which it ends.

With A the centred design, every such condition reads

    Σ s = 0,    Aᵀs = the penalty's gradient,

where the *scores* s are the rows' weighted residuals, or what stands for them under another loss.
"""

from abc import ABC, abstractmethod
from functools import partial
from typing import Any, ClassVar, NamedTuple

from arrayfit.backends import Array, Backend
from arrayfit.backends.precision import Precision
from arrayfit.design.expansion import FittedBasis
from arrayfit.estimators import row_space
from arrayfit.estimators.linearisation import Linearisation, LiveRows, State
from arrayfit.estimators.needs import Option
from arrayfit.linalg.derivative import Equations
from arrayfit.linalg.ladder import Demand
from arrayfit.linalg.moments import Moments
from arrayfit.linalg.problem import Arrays, Problem
from arrayfit.linalg.solution import Line, Solution, Status
from arrayfit.linalg.summary import Summary


class Setup(NamedTuple):
    """All that an estimator is told, beside the arrays."""

    precision: Precision  # in which the rows are stored
    intercept: bool
    demand: Demand
    expansion: FittedBasis | None = None


class Solved(NamedTuple):
    """A solution, with the problem and the moments in whose frame it stands."""

    problem: Problem
    moments: Moments
    solution: Solution
    kept: Any = None  # for the estimator's own `linearise`


class Slopes(NamedTuple):
    """A solution from a summary, in the user's units."""

    solution: Solution
    valid: Array  # (..., 1, 1) whether the input was
    x_spread: Array  # (..., 1, p) the columns' root mean squares


class Estimator:
    """The condition, which by default is that of least squares. A subclass must be hashable."""

    #: Whether a backend may compile it whole. Otherwise it stays in Python and makes its own calls.
    compiled: ClassVar[bool] = True
    #: Whether it may stop short of the solution.
    iterates: ClassVar[bool] = True
    #: Whether only JAX can evaluate its condition.
    needs_jax: ClassVar[bool] = False

    @property
    def option(self) -> Option:
        """What it needs of the other options and of the data, and what it rules out."""
        return Option("least squares")

    def scores(self, rows: LiveRows, line: Line) -> Array:
        """(..., n, k): minus the slope of each row's weighted loss in its fitted value."""
        return rows.weights * (rows.Y - rows.fitted(line))

    def penalty_gradient(self, rows: LiveRows, coef: Array) -> Array:
        """For a problem that has a penalty."""
        problem = rows.problem
        assert problem.penalty is not None
        return problem.penalty.gradient(rows.backend, problem.scales[0], coef)

    def solve_jacobian(self, rows: LiveRows, total: Array, gradient: Array) -> Line:
        """The change in the value at the means, and in the slopes, that would cancel these."""
        return Line(total / rows.frozen.weight, rows.frozen.jacobian.apply(rows.backend, gradient))

    def settled(
        self, problem: Problem, frozen: Linearisation, state: State
    ) -> tuple[Linearisation, State]:
        """Whatever of `linearise` must wait until the derivative is taken, as in JAX."""
        return frozen, state

    def explain(self, status: Status, steps: int, dtype: str) -> str:
        """Why the iteration stopped early or diverged, and the cure."""
        return f"the fit stopped after {steps} steps, short of the solution."

    # The same for all estimators

    def condition(self, rows: LiveRows, state: State) -> tuple[Array, Array, Array]:
        """`Σ s` and `Aᵀs` less the penalty's gradient, which vanish at the solution; and s."""
        scores = self.scores(rows, state.line)
        total, gradient = rows.against(scores)
        if rows.problem.penalty is not None:
            gradient = gradient - self.penalty_gradient(rows, state.line.coef)
        return total, gradient, scores

    def equations(self, problem: Problem, frozen: Linearisation) -> Equations:
        """For the derivative rule."""
        rows, space = LiveRows(problem, frozen), frozen.row_space

        def step(state: State, condition: tuple[Array, Array, Array]) -> State:
            (level, coef), dual = state
            total, gradient, scores = condition
            rise, change = self.solve_jacobian(rows, total, gradient)
            if space is not None:
                along_null_space, dual = row_space.null_step(rows, space, state, scores)
                change = change + along_null_space
            level = level + rise - rows.backend.linalg.matmul(frozen.mean, change)
            state = State(Line(level, coef + change), dual)
            if space is None:
                return state
            dual = row_space.next_dual(rows, space, partial(self.scores, rows), state)
            return state._replace(dual=dual)

        return Equations(partial(self.condition, rows), step)

    def with_dual(self, problem: Problem, frozen: Linearisation, line: Line) -> State:
        """All unknowns at a solution."""
        if frozen.row_space is None:
            return State(line)
        rows = LiveRows(problem, frozen)
        scores_of = partial(self.scores, rows)
        return State(line, row_space.first_dual(rows, frozen.row_space, scores_of, line))


class RowEstimator(Estimator):
    """One that works on the rows."""

    @abstractmethod
    def solve(self, backend: Backend, arrays: Arrays, setup: Setup) -> Solved: ...

    @abstractmethod
    def linearise(self, solved: Solved) -> tuple[Linearisation, State]:
        """The condition's Jacobian at the solution. Only a differentiated fit pays for it."""


class SummaryEstimator(Estimator):
    """One to which a summary of the rows is enough, so that it can serve a stream."""

    @abstractmethod
    def solve_summary(
        self, backend: Backend, summary: Summary, alpha: Array | None, setup: Setup
    ) -> Slopes: ...

    def linearise_summary(
        self, backend: Backend, summary: Summary, arrays: Arrays, setup: Setup, coef: Array
    ) -> Any:
        """The Jacobian, for an estimator that takes rows in memory through their summary too."""
        raise NotImplementedError

    def summary_precision(self, stored: Precision) -> Precision:
        """To which the rows must be summarised."""
        return stored


class Loss(ABC):
    """A choice for `loss=` that brings its own estimator."""

    @abstractmethod
    def _estimator(self) -> RowEstimator: ...
