"""What a kind of fit supplies at new rows: its values, and their errors from the Jacobian."""

from collections.abc import Callable
from operator import truediv
from typing import Any, Protocol

from arrayfit.backends import Array, Backend, DType
from arrayfit.backends.precision import Precision
from arrayfit.linalg.rank import is_estimable
from arrayfit.results.estimates import Estimates


class Evaluator(Protocol):
    """It holds no arrays and is hashable, so it can be an option of a compiled call.

    `members` is None, or for each row of X the member of the batch that the row belongs to.
    """

    @property
    def precision(self) -> Precision:
        """Of the answers."""

    def predict(self, backend: Backend, X: Array, members: Array, estimates: Estimates) -> Array:
        """The fitted values, shaped like y and with their derivatives."""

    def with_errors(
        self, backend: Backend, X: Array, members: Array, estimates: Estimates
    ) -> tuple[Array, Array]:
        """The fitted values, (..., n, k), and their standard errors over the residuals' spread."""

    def call(
        self,
        backend: Backend,
        function: Callable[..., Any],
        arrays: tuple[Any, ...],
        options: Any,
    ) -> Any:
        """As `backend.call`, for a function that uses `with_errors`, with right or NaN derivatives.

        The arrays begin with X, the members and the estimates.
        """


def whiten(
    backend: Backend, rows: Array, x_spread: Array, whitener: Array, kept: Array
) -> tuple[Array, Array]:
    """Rows of a centred design or of a Jacobian, as z in the fit's orthonormal columns.

    A value's variance is proportional to ‖z‖². With z come flags for the rows that lie in the span
    of a rank-deficient fit's own, or plain True if the fit is known to have full rank.
    """
    scaled = backend.blocks.with_each_row(truediv, rows, x_spread)
    z = backend.linalg.matmul(whitener.mT, scaled.mT).mT  # each column in one piece
    if not backend.flow.possibly(~kept):
        return z, True
    return backend.xp.where(kept, z, 0.0), is_estimable(backend.xp, z, kept, least=1.0)


def of_own_member(backend: Backend, members: Array | None, dtype: DType, array: Array) -> Array:
    """A fit's (..., 1, k) numbers, for each row if rows belong to members."""
    array = backend.cast(array, dtype)
    return array if members is None else backend.blocks.take_rows(array[:, 0, :], members)
