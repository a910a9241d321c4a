"""What the user chooses for the gradient solver. Importing this loads neither JAX nor optax."""

from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

if TYPE_CHECKING:
    from arrayfit.backends.jax.programs import ByProgram


@dataclass(frozen=True)
class GradientDescent:
    """Minimise the mean loss, by default half the squared error, with optax, in a compiled loop.

    Args:
        optimizer: any optax optimiser. The default needs no learning rate: L-BFGS, or with
            `batch_size` variance-reduced SGD that finds its own.
        batch_size: rows for each step, reshuffled every epoch. None uses all rows.
        max_steps: by default 1,000 for whitened L-BFGS on squared error, otherwise 10,000 or
            100 epochs, whichever is more.
        tol: the error to reach in the fitted values, as a root mean square relative to y's
            spread. By default 1e-8 in float64 and 1e-5 in float32. For a loss with kinks it
            bounds the relative distance from the lowest loss, by default 1e-6 and 1e-4.
        seed: for the shuffling.
        precondition: True centres, scales and whitens the columns; "scale" only standardises
            them; False is textbook descent on the raw coefficients, from zero.

    Example:
        >>> import arrayfit as af
        >>> solver = af.GradientDescent(tol=1e-6)
        >>> fit = af.fit([0.0, 1.0, 2.0, 3.0], [1.0, 3.0, 5.0, 7.0], solver=solver)
        >>> fit.coef.round(3), bool(fit.converged)
        (array([2.]), True)
    """

    optimizer: Any = None
    _: KW_ONLY
    batch_size: int | None = None
    max_steps: int | None = None
    tol: float | None = None
    seed: int = 0
    precondition: bool | Literal["scale"] = True

    def __post_init__(self) -> None:
        if self.optimizer is not None and not all(
            callable(getattr(self.optimizer, name, None)) for name in ("init", "update")
        ):
            raise TypeError(
                f"optimizer must be an optax optimiser, such as optax.adam(0.1), "
                f"not {self.optimizer!r}."
            )
        for name in ("batch_size", "max_steps"):
            count = getattr(self, name)
            if count is not None and not (isinstance(count, Integral) and int(count) > 0):
                raise ValueError(f"{name} must be a positive integer or None, not {count!r}.")
        if self.tol is not None and not (isinstance(self.tol, Real) and 0 <= self.tol < 1):
            raise ValueError(f"tol must be at least 0 and below 1, not {self.tol!r}.")
        if not (isinstance(self.seed, Integral) and 0 <= self.seed < 2**32):
            raise ValueError(f"seed must be an integer from 0 to 2**32 - 1, not {self.seed!r}.")
        if self.precondition not in (True, "scale", False):
            raise ValueError(
                f"precondition must be True, 'scale' or False, not {self.precondition!r}."
            )


class RowLoss(NamedTuple):
    """A user's loss."""

    function: "ByProgram"
    one_target: bool  # whether it takes numbers, not a row's vectors
    separable: bool  # whether it has a term for each target, not one for a row's vector
