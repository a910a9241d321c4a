"""The derivative of a fit: one rule for every estimator, to every order.

It differentiates the condition that defines the solution, not the algorithm that found it. If x
solves `F(x, data) = 0` and J is ∂F/∂x there, then x is a fixed point of Newton's step

    N(x, data) = x - J⁻¹ F(x, data).

With J frozen, ∂N/∂x is zero at the solution, so `dx = ∂N/∂data`. No decomposition is
differentiated, so repeated singular values do no harm, and nothing is larger than the data.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from arrayfit.backends import Backend, Tree


class Equations(NamedTuple):
    """What an estimator supplies, for some data."""

    condition: Callable[[Any], Any]  # x to F(x), with derivatives flowing from x and the data
    step: Callable[[Any, Any], Any]  # x and F(x) to `x - J⁻¹ F(x)`

    def newton(self, x: Tree) -> Tree:
        return self.step(x, self.condition(x))


def differentiable(
    backend: Backend, equations: Callable[[Any], Equations], solution: Tree, data: Any
) -> Tree:
    """The solution of `equations(data)`, unchanged, but with its derivatives in the data.

    `data` is a tree of all arrays that the equations use, the frozen Jacobian's included.
    """
    return backend.autodiff.implicit(lambda x, data: equations(data).newton(x), solution, data)
