"""The gradient solver's way from any backend to JAX and back."""

from dataclasses import replace

from arrayfit.backends import Backend, tree_map
from arrayfit.backends.precision import Precision
from arrayfit.estimators.descent.preconditioner import prepare
from arrayfit.estimators.descent.settings import GradientDescent, RowLoss
from arrayfit.linalg.moments import Moments
from arrayfit.linalg.problem import Arrays, Problem, pose_problem
from arrayfit.linalg.solution import Solution, Solver


def solve(
    backend: Backend,
    arrays: Arrays,
    precision: Precision,
    intercept: bool,
    settings: GradientDescent,
    loss: RowLoss | None,
) -> tuple[Problem, Moments, Solution]:
    from arrayfit.estimators.descent.driver import descend  # loads JAX and optax

    frame, moments, whitening = backend.call(prepare, arrays, (precision, intercept))
    problem = pose_problem(backend, arrays, precision, intercept, frame)
    if loss is not None:
        problem, moments = _with_y_unshifted(problem, moments)
    line, status, n_iter, history = descend(problem, moments, whitening, settings, loss)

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
        None,
        backend.cast(n_iter, backend.integer),
        history,
    )
    return problem, moments, solution


def _with_y_unshifted(problem: Problem, moments: Moments) -> tuple[Problem, Moments]:
    """A loss may predict a logarithm, whose digits would be lost beside y's mean."""
    backend, shift, mean = problem.backend, problem.frame.y_shift, moments.mean
    y_mean = mean[..., problem.p :] + backend.cast(shift * problem.scales[1], mean.dtype)
    frame = problem.frame._replace(y_shift=backend.xp.zeros_like(shift))
    mean = backend.xp.concat([mean[..., : problem.p], y_mean], axis=-1)
    return replace(problem, frame=frame), moments._replace(mean=mean)
