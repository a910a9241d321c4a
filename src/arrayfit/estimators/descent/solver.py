"""The gradient solver's way from any backend to JAX and back."""

from dataclasses import dataclass, replace

from arrayfit.backends import Backend, tree_map
from arrayfit.estimators.base import RowEstimator, Setup, Solved
from arrayfit.estimators.descent.preconditioner import prepare
from arrayfit.estimators.descent.settings import GradientDescent, RowLoss
from arrayfit.estimators.least_squares import LeastSquares
from arrayfit.estimators.linearisation import Linearisation, State
from arrayfit.estimators.needs import Need, Option
from arrayfit.linalg.moments import Moments
from arrayfit.linalg.problem import Arrays, Problem, pose_problem
from arrayfit.linalg.solution import Solution, Solver, Status

_ON_DEVICE = Need.SECOND_PASS, Need.IN_MEMORY
_NO_FACTOR = Need.OWN_SOLVER, Need.CLOSED_FORM


@dataclass(frozen=True)
class Descent(RowEstimator):
    """Of the squared error, whose condition and Jacobian are those of the closed form."""

    settings: GradientDescent
    loss: RowLoss | None = None

    compiled = False

    @property
    def option(self) -> Option:
        return Option("the gradient solver", _ON_DEVICE, rules_out=_NO_FACTOR)

    def solve(self, backend: Backend, arrays: Arrays, setup: Setup) -> Solved:
        from arrayfit.estimators.descent.driver import descend  # loads JAX and optax

        precision, intercept, _, expansion = setup
        if expansion is not None:
            size = backend.blocks.block_rows(arrays.X, expansion.width)
            arrays = arrays._replace(X=backend.blocks.map_rows(expansion.columns, arrays[:1], size))
        frame, moments, whitening = backend.call(prepare, arrays, (precision, intercept))
        problem = pose_problem(backend, arrays, precision, intercept, frame)
        if self.loss is not None:
            problem, moments = _with_y_unshifted(problem, moments)
        line, status, n_iter, history = descend(
            problem, moments, whitening, self.settings, self.loss
        )

        shape = moments.weight.shape
        if whitening is None:
            rank = backend.full(shape, -1, backend.integer)
            aliased, whitener = (moments.norm[..., : problem.p] == 0) | problem.is_wide, None
        else:
            _, _, rank, aliased, whitener = whitening
        solution = Solution(
            tree_map(lambda part: backend.cast(part, backend.highest), line),
            backend.cast(status, backend.integer),
            backend.full(shape, int(Solver.GRADIENT), backend.integer),
            rank,
            aliased,
            whitener,
            residual=None,
            n_iter=backend.cast(n_iter, backend.integer),
            history=history,
        )
        return Solved(problem, moments, solution)

    def linearise(self, solved: Solved) -> tuple[Linearisation, State]:
        """Descent only approaches the solution whose derivative is wanted."""
        return LeastSquares().linearise(solved)

    def explain(self, status: Status, steps: int, dtype: str) -> str:
        if status == Status.DIVERGED:
            return (
                f"the gradient solver diverged: after {steps} steps its loss is above where it "
                "began. Lower the learning rate, or keep the default optimizer and precondition."
            )
        return (
            f"the gradient solver stopped after {steps} steps, short of the solution. Raise "
            "max_steps or tol, keep the default optimizer and precondition, or use solver='auto'."
        )


def _with_y_unshifted(problem: Problem, moments: Moments) -> tuple[Problem, Moments]:
    """A loss may predict a logarithm, whose digits would be lost beside y's mean."""
    backend, shift, mean = problem.backend, problem.frame.y_shift, moments.mean
    y_mean = mean[..., problem.p :] + backend.cast(shift * problem.scales[1], mean.dtype)
    frame = problem.frame._replace(y_shift=backend.xp.zeros_like(shift))
    mean = backend.xp.concat([mean[..., : problem.p], y_mean], axis=-1)
    return replace(problem, frame=frame), moments._replace(mean=mean)
