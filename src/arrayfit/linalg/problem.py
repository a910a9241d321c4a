"""The user's rows, read a block at a time in a frame where they are safe to multiply."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from arrayfit.backends import Array, Backend
from arrayfit.backends.block_size import block_rows
from arrayfit.backends.precision import Precision
from arrayfit.linalg.arithmetic import add_trees, nonzero
from arrayfit.linalg.double import Double
from arrayfit.linalg.weights import Weights


class Arrays(NamedTuple):
    """The arrays of a problem. In the core each has the batch axes and two more."""

    X: Array
    Y: Array
    weights: Array | None
    alpha: Array | None
    clusters: Array | None = None


class Expansion(Protocol):
    """A basis, which turns each block of X into a block of the design."""

    @property
    def width(self) -> int: ...

    @property
    def rounding(self) -> Array:
        """The columns' absolute error, in eps."""

    @property
    def rewrites(self) -> bool:
        """Whether `reported` changes anything."""

    def columns(self, X: Array) -> Array: ...

    def exact(self, X: Array) -> Double: ...

    def reported(self, numbers: Any) -> Any:
        """From the constant above the design's coefficients to those that the user sees."""


class Frame(NamedTuple):
    """A value is read as `(value - shift) * scale`."""

    x_shift: Array  # (..., 1, p)
    y_shift: Array  # (..., 1, k), in y's own precision if that is the wider
    scale: Array | None = None  # (..., 1, p + k) powers of two, or None for all ones


class Block(NamedTuple):
    """Some rows in the frame, each times the root of its weight. The largest weight counts as 1."""

    constant: Array
    X: Array
    Y: Array


class Problem(NamedTuple):
    """A least-squares problem."""

    backend: Backend
    precision: Precision
    intercept: bool
    X: Array  # (..., n, p)
    Y: Array  # (..., n, k)
    weights: Weights | None
    frame: Frame
    alpha: Array | None = None  # (..., 1, 1 or k) a ridge penalty, over the largest weight
    offset: Array | None = None  # (..., 1, p) the columns' distance from zero, if not the shift
    expansion: Expansion | None = None

    @property
    def n(self) -> int:
        return self.X.shape[-2]

    @property
    def p(self) -> int:
        return self.X.shape[-1] if self.expansion is None else self.expansion.width

    @property
    def k(self) -> int:
        return self.Y.shape[-1]

    @property
    def is_wide(self) -> bool:
        return self.n - self.intercept < self.p

    @property
    def arrays(self) -> tuple[Array, Array, Array | None]:
        return self.X, self.Y, None if self.weights is None else self.weights.values

    @property
    def block_rows(self) -> int:
        return block_rows(self.backend, self.X, 1 + self.k + max(self.p - self.X.shape[-1], 0))

    def design(self, X: Array) -> Array:
        return X if self.expansion is None else self.expansion.columns(X)

    def take(self, pick: Callable[[Array], Array]) -> "Problem":
        """The rows that `pick` takes, in the same frame and with their share of the penalty."""
        weights = self.weights
        if weights is not None:
            weights = weights._replace(values=pick(weights.values))
        X, Y = pick(self.X), pick(self.Y)
        alpha = None if self.alpha is None else self.alpha * (X.shape[-2] / self.n)
        return self._replace(X=X, Y=Y, weights=weights, alpha=alpha)

    def sample(self, size: int) -> "Problem":
        """At least `size` evenly spaced rows."""
        stride = self.n // size
        if stride < 3:
            return self
        # An odd stride falls in step with fewer of the cycles in sorted data.
        return self.take(lambda array: self.backend.blocks.every_nth_row(array, (stride - 1) | 1))

    def narrow(self, array: Array) -> Array:
        """The array in the precision of the blocks."""
        return self.backend.cast(array, self.precision.dtype(self.backend))

    def root_weights(self, weights: Array) -> Array:
        """NaN for a negative or non-finite weight, so that the sums show it."""
        assert self.weights is not None
        largest = self.weights.largest
        return self.narrow(
            self.backend.xp.sqrt(self.backend.cast(weights, largest.dtype) / largest)
        )

    def weigh(self, values: Array, root: Array) -> Array:
        """`values * root`, where a zero weight removes even a NaN."""
        assert self.weights is not None
        return (
            self.backend.blocks.weigh(values, root) if self.weights.may_be_zero else values * root
        )

    def block(self, X: Array, Y: Array, weights: Array | None) -> Block:
        backend, (x_shift, y_shift, scale) = self.backend, self.frame
        if self.intercept:
            X, Y = (
                backend.blocks.subtract(self.design(X), x_shift),
                backend.blocks.subtract(Y, y_shift),
            )
        else:  # the shift is zero
            X, Y = (
                backend.blocks.as_block(self.design(X), x_shift.dtype),
                backend.blocks.as_block(Y, y_shift.dtype),
            )
        if scale is not None:
            X, Y = X * scale[..., : self.p], Y * scale[..., self.p :]
        Y = self.narrow(Y)
        if weights is None:
            return Block(backend.full((*X.shape[:-1], 1), 1, X.dtype), X, Y)
        root = self.root_weights(weights)
        return Block(root, self.weigh(X, root), self.weigh(Y, root))

    def joined_block(self, X: Array, Y: Array, weights: Array | None) -> Array:
        """The block as one matrix, `[constant | X | Y]`."""
        x_shift, y_shift, scale = self.frame
        if scale is not None:
            return self.backend.xp.concat(self.block(X, Y, weights), axis=-1)
        block = self.backend.blocks.augment(self.design(X), x_shift, Y, y_shift)
        return block if weights is None else self.weigh(block, self.root_weights(weights))

    def reduce(
        self,
        function: Callable[..., Any],
        merge: Callable[[Any, Any], Any] = add_trees,
        *,
        joined: bool = False,
        fewest_rows: int = 1,
        beside: tuple[Array, ...] = (),
    ) -> Any:
        """Merge `function(block, *beside)` over all blocks. Arrays `beside` have a row for each."""
        read = self.joined_block if joined else self.block
        return self.backend.blocks.reduce_rows(
            lambda X, Y, weights, *others: function(read(X, Y, weights), *others),
            merge,
            (*self.arrays, *beside),
            max(fewest_rows, self.block_rows),
        )

    def map(self, function: Callable[[Block], Array]) -> Array:
        """Join `function(block)` over all blocks."""
        size = self.block_rows
        return self.backend.blocks.map_rows(
            lambda *part: function(self.block(*part)), self.arrays, size
        )


def count_rows(problem: Problem) -> Array:
    """The rows that have a weight, for each member."""
    backend, xp = problem.backend, problem.backend.xp
    # With x64 off, JAX has no integer for 2³¹ rows.
    dtype = (
        backend.integer if problem.n < 2 ** (backend.bits(backend.integer) - 1) else backend.highest
    )
    if problem.weights is None or not problem.weights.may_be_zero:
        return backend.full(problem.X.shape[:-2], problem.n, dtype)
    return xp.sum(backend.cast(problem.weights.values[..., 0] > 0, xp.int8), axis=-1, dtype=dtype)


def sum_log_weights(problem: Problem) -> Array:
    """Over the rows that count, as (..., 1, 1). A likelihood needs it."""
    backend, xp = problem.backend, problem.backend.xp
    if problem.weights is None:
        return backend.full((*problem.X.shape[:-2], 1, 1), 0, backend.highest)

    def of_block(weights: Array) -> Array:
        logs = xp.log(nonzero(xp, backend.cast(weights, backend.highest)))
        return xp.sum(logs, axis=-2, keepdims=True)

    values = problem.weights.values
    return backend.blocks.reduce_rows(of_block, add_trees, (values,), block_rows(backend, values))
