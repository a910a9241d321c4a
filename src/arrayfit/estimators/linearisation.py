"""A linear fit near its solution: what is frozen there, and the rows that derivatives flow from."""

from typing import Any, NamedTuple

from arrayfit.backends import Array, Backend, DType, tree_map
from arrayfit.linalg.problem import Frame, Problem
from arrayfit.linalg.ridge import Inverse
from arrayfit.linalg.solution import Line


class RowSpace(NamedTuple):
    """What it takes to stay the shortest solution: `coef = units² ⊙ Aᵀλ`, in the frame."""

    deficient: Array  # (..., 1, 1) whether there is a null space
    inverse: Inverse  # of AᵀA, with the whitener W
    cowhitener: Array  # (..., p, m) D: `W Dᵀ` projects along the null space
    units: Array  # (..., p, 1)
    dual_per_residual: Array  # (..., 1, k) with a ridge λ = w r / α: that factor, or else zero


class State(NamedTuple):
    """The unknowns of the optimality condition."""

    line: Line
    dual: Array | None = None  # (..., n, k) λ, if there is a row space


class Linearisation(NamedTuple):
    """The frozen part of Newton's step, in the working precision."""

    frame: Frame
    weight: Array  # (..., 1, 1) Σ w
    mean: Array  # (..., 1, p) on which A is centred
    jacobian: Any  # in the form that the estimator's `solve_jacobian` takes
    row_space: RowSpace | None = None


def narrowed(backend: Backend, dtype: DType, arrays: Any) -> Any:
    """A tree of flags and floats, with the floats in that dtype."""
    return tree_map(lambda a: a if a.dtype == backend.xp.bool else backend.cast(a, dtype), arrays)


class LiveRows:
    """All rows at once, with derivatives flowing through them. Weights enter without a root."""

    def __init__(self, problem: Problem, frozen: Linearisation) -> None:
        backend = problem.backend
        self.problem, self.backend, self.frozen = problem, backend, frozen
        _, self.X, self.Y = problem.block(problem.X, problem.Y, None)
        self.weights: Array = 1.0
        if problem.weights is not None:
            values, largest, may_be_zero = problem.weights
            self.weights = problem.narrow(backend.cast(values, largest.dtype) / largest)
            if may_be_zero:  # finite values stay, for the derivative in a zero weight
                self.X, self.Y = backend.finite(self.X), backend.finite(self.Y)

    def fitted(self, line: Line) -> Array:
        return line.level + self.backend.linalg.matmul(self.X, line.coef)

    def against(self, values: Array) -> tuple[Array, Array]:
        """The sum of the values, and `Aᵀ values`, where A is the centred X."""
        total = self.backend.xp.sum(values, axis=-2, keepdims=True) * float(self.problem.intercept)
        products = self.problem.narrow(self.backend.linalg.cross(values, self.X)).mT
        return total, products - self.frozen.mean.mT * total
