"""A least-squares problem: minimise `Σ w (y - intercept - x·coef)² + penalty` over the rows.

The rows are never copied whole. They are read a block at a time in a *frame*: less a shift near
their mean, so that sums of products do not cancel, and if need be times a scale, so that those
neither overflow nor underflow.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

from arrayfit.backends import Array, Backend, DType
from arrayfit.backends.precision import Precision
from arrayfit.linalg.arithmetic import add_trees, diagonal, nonzero
from arrayfit.linalg.double import Double
from arrayfit.linalg.ridge import RidgePenalty
from arrayfit.linalg.weights import Weights, read_weights

_SAMPLE_ROWS = 256
# Rows that need no shift are multiplied where they lie, once that outweighs the extra products.
_FEWEST_UNCOPIED_ROWS = 4096


class Arrays(NamedTuple):
    """The arrays of a problem. In `linalg` each has the batch axes and two more."""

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
    y_shift: Array  # (..., 1, k), in y's own precision if that is the higher
    scale: Array | None = None  # (..., 1, p + k) powers of two, or None for all ones


#: Of rows that are used as they come.
NO_FRAME = Frame(None, None)


class Block(NamedTuple):
    """Some rows in the frame, each times the root of its weight. The largest weight counts as 1."""

    constant: Array
    X: Array
    Y: Array


class Sums(NamedTuple):
    """Over all weighted rows in the frame, for the columns `Z = [X | Y]`."""

    weight: Array  # (..., 1, 1) Σ w
    totals: Array  # (..., 1, p + k) Σ w z. Only an intercept needs them.
    squares: Array  # (..., 1, p + k) Σ w z²
    products: Array | None  # (..., p, p + k) XᵀZ


@dataclass(slots=True)
class Problem:
    """A design with n rows and p columns, k targets, weights and a penalty.

    The ladder reaches the rows only through `sums` and `reduce`, so another kind of design, such as
    a Jacobian that is evaluated by blocks, is a subclass with its own.
    """

    backend: Backend
    precision: Precision
    intercept: bool
    X: Array  # (..., n, p), or what the expansion makes that of
    Y: Array  # (..., n, k)
    weights: Weights | None = None
    frame: Frame = NO_FRAME
    penalty: RidgePenalty | None = None
    offset: Array | None = None  # (..., 1, p) the columns' distance from zero, if not the shift
    expansion: Expansion | None = None

    n: int = field(init=False)
    p: int = field(init=False)
    k: int = field(init=False)
    is_wide: bool = field(init=False)
    dtype: DType = field(init=False)  # of the blocks
    block_rows: int = field(init=False)

    def __post_init__(self) -> None:
        self.n, inputs = self.X.shape[-2:]
        self.p = inputs if self.expansion is None else self.expansion.width
        self.k = self.Y.shape[-1]
        self.is_wide = self.n - self.intercept < self.p
        self.dtype = getattr(self.backend.xp, self.precision.name)
        self.block_rows = self.backend.blocks.block_rows(
            self.X, 1 + self.k + max(self.p - inputs, 0)
        )

    @property
    def arrays(self) -> tuple[Array, Array, Array | None]:
        return self.X, self.Y, None if self.weights is None else self.weights.values

    @property
    def scales(self) -> tuple[Array, Array]:
        """The frame's, for X and for Y, as rows in the highest precision."""
        backend, scale = self.backend, self.frame.scale
        if scale is None:
            scale = backend.full((*self.X.shape[:-2], 1, self.p + self.k), 1, backend.highest)
        scale = backend.cast(scale, backend.highest)
        return scale[..., : self.p], scale[..., self.p :]

    def rounded_offset(self, stored: Precision) -> Array:
        """The part of the columns' distance from zero that cost digits when they were stored."""
        backend, xp = self.backend, self.backend.xp
        if self.offset is not None:
            return self.offset
        offset = xp.abs(backend.cast(self.frame.x_shift, backend.highest))
        if self.expansion is not None:
            return offset + self.expansion.rounding
        if backend.kind(self.X.dtype) == "float":
            return offset
        return xp.clip(offset, max=1 / (1024 * stored.eps))  # integers are stored exactly

    # Some of the rows

    def take(self, pick: Callable[[Array], Array]) -> "Problem":
        """The rows that `pick` takes, in the same frame and with their share of the penalty."""
        X, weights, penalty = pick(self.X), self.weights, self.penalty
        if weights is not None:
            weights = weights._replace(values=pick(weights.values))
        if penalty is not None:
            penalty = RidgePenalty(penalty.alpha * (X.shape[-2] / self.n))
        return replace(self, X=X, Y=pick(self.Y), weights=weights, penalty=penalty)

    def sample(self, size: int) -> "Problem":
        """At least `size` evenly spaced rows."""
        stride = self.n // size
        if stride < 3:
            return self
        # An odd stride falls in step with fewer of the cycles in sorted data.
        return self.take(lambda array: self.backend.blocks.every_nth_row(array, (stride - 1) | 1))

    # One block

    def design(self, X: Array) -> Array:
        """The columns that are fitted: X's own, or those that a basis makes of them."""
        return X if self.expansion is None else self.expansion.columns(X)

    def narrow(self, array: Array) -> Array:
        """The array in the precision of the blocks."""
        return self.backend.cast(array, self.dtype)

    def root_weights(self, weights: Array) -> Array:
        """NaN for a negative or non-finite weight, so that the sums show it."""
        assert self.weights is not None
        largest = self.weights.largest
        relative = self.backend.cast(weights, largest.dtype) / largest
        return self.narrow(self.backend.xp.sqrt(relative))

    def weigh(self, values: Array, root: Array) -> Array:
        """`values * root`, where a zero weight removes even a NaN."""
        assert self.weights is not None
        if self.weights.may_be_zero:
            return self.backend.blocks.weigh(values, root)
        return values * root

    def block(self, X: Array, Y: Array, weights: Array | None) -> Block:
        backend, (x_shift, y_shift, scale) = self.backend, self.frame
        if self.intercept:
            X = backend.blocks.subtract(self.design(X), x_shift)
            Y = backend.blocks.subtract(Y, y_shift)
        else:  # the shift is zero
            X = backend.blocks.as_block(self.design(X), x_shift.dtype)
            Y = backend.blocks.as_block(Y, y_shift.dtype)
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

    # All blocks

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
        return self.backend.blocks.map_rows(
            lambda *part: function(self.block(*part)), self.arrays, self.block_rows
        )

    def sums(self, *, gram: bool) -> Sums:
        """One pass over the rows. The products are found only for a `gram` matrix."""
        p, cross = self.p, self.backend.linalg.cross
        as_stored = not self.intercept and self.weights is None and self.n >= _FEWEST_UNCOPIED_ROWS
        if not gram or as_stored or self.k > max(8, p // 4):
            return self._sums_by_parts(gram)
        # With B = [1 | X | Y], BᵀB holds them all. It includes YᵀY, so the targets must be few.
        # With 2p rows, forming a block's product outweighs adding it to the others.
        whole = self.reduce(lambda block: cross(block, block), joined=True, fewest_rows=2 * p)
        squares = self.backend.xp.linalg.diagonal(whole)[..., None, 1:]
        return Sums(whole[..., :1, :1], whole[..., :1, 1:], squares, whole[..., 1 : 1 + p, 1:])

    def _sums_by_parts(self, gram: bool) -> Sums:
        xp, linalg = self.backend.xp, self.backend.linalg

        def sum_block(block: Block) -> tuple[Any, ...]:
            constant, X, Y = block
            totals = [linalg.cross(constant, part) for part in block[: 3 if self.intercept else 1]]
            own = (linalg.cross(X, X), linalg.cross(Y, X)) if gram else linalg.column_dots(X, X)
            return own, linalg.column_dots(Y, Y), *totals

        fewest_rows = max(2 * self.p, 256) if gram else 1
        own, y_squares, weight, *totals = self.reduce(sum_block, fewest_rows=fewest_rows)
        squares = xp.concat([diagonal(xp, own[0]) if gram else own, y_squares], axis=-1)
        products = xp.concat([own[0], own[1].mT], axis=-1) if gram else None
        return Sums(weight, xp.concat(totals, axis=-1) if totals else None, squares, products)


def pose_problem(
    backend: Backend,
    arrays: Arrays,
    precision: Precision,
    intercept: bool,
    frame: Frame | None = None,
    expansion: Expansion | None = None,
) -> Problem:
    """The problem in the given frame, or in one that costs almost nothing and suits most data.

    Its shift is the mean of a sample. Without an intercept there can be none.
    """
    X, Y, weights, penalty = arrays.X, arrays.Y, None, None
    if arrays.weights is not None:
        weights = read_weights(backend, arrays.weights)
    if arrays.alpha is not None:  # blocks are weighted relative to the largest weight
        largest = 1 if weights is None else backend.cast(weights.largest, backend.highest)
        penalty = RidgePenalty(backend.cast(arrays.alpha, backend.highest) / largest)
    problem = Problem(
        backend, precision, intercept, X, Y, weights, frame or NO_FRAME, penalty, None, expansion
    )
    if expansion is not None and problem.is_wide:  # read by columns too, and small as its factor
        X = backend.blocks.map_rows(expansion.columns, (X,), problem.block_rows)
        problem = replace(problem, X=X, expansion=None)
    if frame is not None:
        return problem

    y_dtype = backend.highest if problem.dtype == backend.highest else backend.float_for(Y.dtype)
    if intercept:
        problem.frame = _means(problem.sample(_SAMPLE_ROWS), y_dtype)
    else:
        x_zeros = backend.full((*X.shape[:-2], 1, problem.p), 0, problem.dtype)
        problem.frame = Frame(x_zeros, backend.full((*X.shape[:-2], 1, problem.k), 0, y_dtype))
    return problem


def _means(sample: Problem, y_dtype: DType) -> Frame:
    """The frame whose shift is the sample's weighted mean."""
    backend, x_dtype, matmul = sample.backend, sample.dtype, sample.backend.linalg.matmul

    def sum_block(X: Array, Y: Array, weights: Array | None) -> tuple[Array, ...]:
        """`Σ w`, `Σ w x` and `Σ w y`, each divided by n as it goes, so that none overflows."""
        X, Y = backend.cast(sample.design(X), x_dtype), backend.cast(Y, y_dtype)
        if weights is None:
            share, total = backend.full((1, X.shape[-2]), 1 / sample.n, x_dtype), None
        else:
            root = sample.root_weights(weights)
            X, Y = sample.weigh(X, root), sample.weigh(Y, backend.cast(root, y_dtype))
            share = root.mT / sample.n
            total = matmul(share, root)
        return total, matmul(share, X), matmul(backend.cast(share, y_dtype), Y)

    weight, x_mean, y_mean = backend.blocks.reduce_rows(
        sum_block, add_trees, sample.arrays, sample.block_rows
    )
    if weight is not None:
        x_mean, y_mean = x_mean / weight, y_mean / backend.cast(weight, y_dtype)
    return Frame(backend.rounded(x_mean), backend.rounded(y_mean))


def count_rows(problem: Problem) -> Array:
    """The rows that have a weight, for each member."""
    backend, xp, n = problem.backend, problem.backend.xp, problem.n
    # With x64 off, JAX has no integer for 2³¹ rows.
    fits = n < 2**31 or backend.bits(backend.integer) > 32
    dtype = backend.integer if fits else backend.highest
    if problem.weights is None or not problem.weights.may_be_zero:
        return xp.full(problem.X.shape[:-2], n, dtype=dtype, device=backend.device)
    counted = problem.weights.values[..., 0] > 0
    return xp.sum(backend.cast(counted, xp.int8), axis=-1, dtype=dtype)


def sum_log_weights(problem: Problem) -> Array:
    """Over the rows that count, as (..., 1, 1). A likelihood needs it."""
    backend, xp = problem.backend, problem.backend.xp
    if problem.weights is None:
        return xp.zeros((*problem.X.shape[:-2], 1, 1), dtype=backend.highest, device=backend.device)

    def of_block(weights: Array) -> Array:
        logs = xp.log(nonzero(xp, backend.cast(weights, backend.highest)))
        return xp.sum(logs, axis=-2, keepdims=True)

    values = problem.weights.values
    return backend.blocks.reduce_rows(
        of_block, add_trees, (values,), backend.blocks.block_rows(values)
    )
