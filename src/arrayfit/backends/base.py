"""The generic backend: what the array API standard lacks, written with the standard alone.

A library's own backend overrides only what it does faster, or what tracing forbids.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import reduce
from operator import sub
from typing import Any

import numpy as np

from arrayfit.backends.autodiff import Autodiff
from arrayfit.backends.handover import host_to_jax, portable
from arrayfit.backends.progress import counting_calls
from arrayfit.backends.trees import Array, DType, Tree, tree_map

# Rounding in a sum of products grows with its length, and a library may add in plain sequence.
_LONGEST_SUM = 2048
_LONGEST_CHAIN = 16


class Backend:
    """One array library on one device."""

    #: Entries in a block of rows. Large, because every block costs kernel launches on a GPU.
    block_entries = 2**26
    #: The same for work that has no product, and makes several temporary arrays.
    elementwise_entries = 2**24
    #: Whether arrays are lazy chunks of another library's, reached only through `*_chunks`.
    chunked = False

    def __init__(self, xp: Any, device: Any = None) -> None:
        self.xp = xp
        self.device = device
        self.name: str = xp.__name__.rpartition(".")[2]

    # Dtypes

    @property
    def wide(self) -> DType:
        """The widest float of the device."""
        floats = self.xp.__array_namespace_info__().dtypes(device=self.device)
        return floats.get("float64", self.xp.float32)

    @property
    def integer(self) -> DType:
        """The dtype of counts and codes."""
        return self.xp.__array_namespace_info__().default_dtypes(device=self.device)["integral"]

    def kind(self, dtype: DType) -> str:
        """One of "float", "integer", "bool" and "other"."""
        kinds = {"real floating": "float", "integral": "integer", "bool": "bool"}
        return next((kinds[kind] for kind in kinds if self.xp.isdtype(dtype, kind)), "other")

    def bits(self, dtype: DType) -> int:
        """The width of a float or an integer."""
        info = self.xp.finfo if self.kind(dtype) == "float" else self.xp.iinfo
        return int(info(dtype).bits)

    def float_for(self, dtype: DType) -> DType:
        """The float in which values of `dtype` are computed."""
        narrow = self.kind(dtype) == "float" and self.bits(dtype) <= 32
        return self.xp.float32 if narrow else self.wide

    def cast(self, array: Array, dtype: DType) -> Array:
        return array if array.dtype == dtype else self.xp.astype(array, dtype)

    def full(self, shape: tuple[int, ...], value: float, dtype: DType) -> Array:
        return self.xp.full(shape, value, dtype=dtype, device=self.device)

    def finite(self, array: Array) -> Array:
        """The array with zero for each NaN and infinity."""
        return self.xp.where(self.xp.isfinite(array), array, 0.0)

    def eye(self, size: int, dtype: DType) -> Array:
        return self.xp.eye(size, dtype=dtype, device=self.device)

    # Crossing between libraries

    def is_concrete(self, array: Array) -> bool:
        """Whether Python can read the array's values, as it cannot under a trace."""
        return True

    def to_host(self, array: Array) -> np.ndarray:
        return np.from_dlpack(array, device="cpu")

    def from_host(self, array: Any) -> Array:
        array = portable(np.asarray(array))
        dtype = None
        if array.dtype.kind == "f":
            dtype = self.xp.float32 if array.itemsize <= 4 else self.wide
        return self.xp.asarray(array, dtype=dtype, device=self.device)

    def adopt(self, array: Array) -> Array:
        """Bring a NumPy array to this library and device; leave the library's own alone."""
        return self.from_host(array) if isinstance(array, np.ndarray | np.generic) else array

    def host_view(self, array: Array) -> Array:
        """NumPy's view of the array where NumPy is the engine for it, otherwise the array."""
        return array

    def copy(self, array: Array) -> Array:
        return self.xp.asarray(array, copy=True)

    def before_starting_jax(self) -> None:
        """Protect what this library needs from JAX."""

    def running_jax(self) -> AbstractContextManager[Any]:
        """A context in which JAX works on this library's arrays at once, even inside a trace."""
        import jax

        return jax.core.eval_context()

    def to_jax(self, array: Array) -> Any:
        """The array as JAX can take it, on the same device."""
        return host_to_jax(self.to_host(array))

    def from_jax(self, array: Any) -> Array:
        return self.from_host(np.array(array))

    # Calls

    def call(
        self, function: Callable[..., Tree], arrays: Any, options: Hashable, compiled: bool = True
    ) -> Tree:
        """Run `function(engine, arrays, options)` at full precision, and answer in this library.

        The engine is the backend that does the work. Derivatives flow through the call. A function
        that is not `compiled` stays in Python, to drive JAX and to make calls of its own.
        """
        if not compiled:
            self.before_starting_jax()
        with self.full_precision():
            return function(self, tree_map(self.adopt, arrays), options)

    def call_detached(
        self, function: Callable[..., Tree], arrays: Any, options: Hashable, compiled: bool = True
    ) -> Tree:
        """As `call`, but hidden from automatic differentiation, so that it may loop and branch."""
        return self.call(function, arrays, options, compiled)

    def call_with_rule(
        self,
        plain: Callable[[Any], Tree],
        anchored: Callable[[Any], Any],
        attach: Callable[[Any, Any], Tree],
        arrays: Any,
    ) -> Tree:
        """`plain(arrays)`, or `attach(arrays, anchored(arrays))` if it is being differentiated."""
        return plain(arrays)

    def call_in_jax(self, function: Callable[..., Tree], arrays: Any, options: Hashable) -> Tree:
        """As `call`, for a function that only JAX can run."""
        return self.call(function, arrays, options)

    def implicit(self, step: Callable[[Tree, Any], Tree], solution: Tree, data: Any) -> Tree:
        """The solution, with the derivatives in `data` of the fixed point of `step(·, data)`.

        At the solution, the step's derivative in its first argument must be zero.
        """
        return solution

    def autodiff(self, function: Callable[..., Array], x: Array, params: Array) -> Autodiff | None:
        """`function(x, *params)` with its Jacobian, if this library can find that."""
        return None

    def gradient(self, function: Callable[[Array], Array]) -> Callable[[Array], Array]:
        """Of a scalar function. Only a library whose fits are differentiated needs it."""
        raise NotImplementedError

    def full_precision(self) -> AbstractContextManager[Any]:
        """A context in which arithmetic is IEEE's: not narrowed, and quietly NaN on failure."""
        return np.errstate(all="ignore")  # for every library that is built on NumPy

    def keeping_float64(self, wanted: bool) -> AbstractContextManager[Any]:
        """A context in which 64-bit arrays stay so, for a library that narrows them by default."""
        return nullcontext()

    def rounded(self, array: Array) -> Array:
        """The array, such that every use of it sees the same floats."""
        return array

    def detach(self, array: Array) -> Array:
        return array

    def derivative_only(self, array: Array) -> Array:
        """Zeros that have the array's derivatives."""
        return array - self.detach(array)

    # Control flow. A flag has shape (..., 1, 1): one for each member of a batch.

    def possibly(self, flag: Array) -> bool:
        """False only if `flag` is known to be false everywhere."""
        return not self.is_concrete(flag) or bool(self.xp.any(flag))

    def at_most(self, counts: Array, bound: int) -> int:
        """A size that holds every count: the largest of them, if it can be read."""
        return min(int(self.xp.max(counts)), bound) if self.is_concrete(counts) else bound

    def select(self, flag: Array, new: Tree, old: Tree) -> Tree:
        return tree_map(lambda a, b: self.xp.where(flag, a, b), new, old)

    def when(self, flag: Array, compute: Callable[[], Tree], otherwise: Tree) -> Tree:
        """`compute()` for flagged members. It runs only if there is one."""
        return self.select(flag, compute(), otherwise) if self.possibly(flag) else otherwise

    def loop(
        self, active: Callable[[Tree], Array], step: Callable[[Tree], Tree], state: Tree
    ) -> Tree:
        """Step each member of the state for as long as it is active."""
        while self.possibly(flag := active(state)):
            state = self.select(flag, step(state), state)
        return state

    # Blocks of rows. Rows are the last axis but one.

    def reduce_rows(
        self,
        function: Callable[..., Tree],
        merge: Callable[[Tree, Tree], Tree],
        arrays: tuple[Array, ...],
        size: int,
    ) -> Tree:
        """Merge `function(*block)` over blocks of `size` rows, in a tree."""
        starts = range(0, arrays[0].shape[-2], size)
        with counting_calls(function, len(starts)) as counted:
            return merge_in_tree(lambda i: counted(*take_block(arrays, i, size)), merge, starts)

    def map_rows(
        self, function: Callable[..., Array], arrays: tuple[Array, ...], size: int
    ) -> Array:
        """Join `function(*block)` over blocks of `size` rows."""
        starts = range(0, arrays[0].shape[-2], size)
        if len(starts) <= 1:
            return function(*arrays)
        return self.xp.concat([function(*take_block(arrays, i, size)) for i in starts], axis=-2)

    def map_members(self, function: Callable[[Any], Tree], arrays: Any, cost: int = 1) -> Tree:
        """`function(arrays)`, perhaps for a part of the batch at a time.

        `cost` is the memory that it takes, relative to that of a linear fit.
        """
        return function(arrays)

    def reduce_chunks(
        self,
        function: Callable[..., Any],
        merge: Callable[[Any, Any], Any],
        arrays: dict[str, Array | None],
    ) -> Any:
        """Merge `function(*chunk, first_row=…)` over the chunks of the first axis, in one pass."""
        return function(*arrays.values(), first_row=0)

    def map_chunks(self, function: Callable[[Array], Array], array: Array) -> Array:
        """Join `function(chunk)` over the chunks of the first axis, lazily."""
        return function(array)

    def every_nth_row(self, array: Array, stride: int) -> Array:
        return array[..., ::stride, :]

    def take_rows(self, array: Array, index: Array) -> Array:
        """`array[index]`, for an index of any shape."""
        taken = self.xp.take(array, self.xp.reshape(index, (-1,)), axis=0)
        return self.xp.reshape(taken, (*index.shape, *array.shape[1:]))

    def take_columns(self, matrix: Array, index: Array) -> Array:
        """For each member, the columns that its row of indices names."""
        index = self.xp.broadcast_to(index, (*matrix.shape[:-1], index.shape[-1]))
        return self.xp.take_along_axis(matrix, index, axis=-1)

    def take_own_rows(self, matrix: Array, index: Array) -> Array:
        """For each member, the rows that its indices name: (..., n, m) by (..., a, b)."""
        xp, (*batch, rows, columns) = self.xp, matrix.shape
        first = xp.arange(math.prod(batch), dtype=index.dtype, device=self.device) * rows
        flat = xp.reshape(index + xp.reshape(first, (*batch, 1, 1)), (-1,))
        taken = xp.take(xp.reshape(matrix, (-1, columns)), flat, axis=0)
        return xp.reshape(taken, (*index.shape, columns))

    def split(self, values: Array, dtype: DType) -> tuple[Array, Array | None]:
        """The values as floats and, for integers too long for `dtype`, the bits set aside."""
        if self.kind(values.dtype) != "integer" or self.bits(values.dtype) < self.bits(dtype):
            return self.cast(values, dtype), None
        low = values & 0x7FF
        return self.cast(values ^ low, dtype), self.cast(low, dtype)

    def subtract(self, values: Array, shift: Array) -> Array:
        """`values - shift` in the shift's dtype, shifting long integers before they round."""
        if not self.rounds_when_cast(values, shift):
            return self.with_each_row(sub, self.cast(values, shift.dtype), shift)
        high, low = self.split(values, shift.dtype)
        return (high - shift) + low

    def with_each_row(self, operator: Any, values: Array, row: Array) -> Array:
        """`values - row` or `values / row`, for two arrays of one dtype."""
        return operator(values, row)

    def weigh(self, values: Array, factors: Array) -> Array:
        """`values * factors`, where a zero removes even a NaN."""
        return self.xp.where(factors == 0, 0.0, values) * factors

    def as_block(self, values: Array, dtype: DType) -> Array:
        """The values in a layout that suits products, and without a copy if they have one."""
        return self.cast(values, dtype)

    def rounds_when_cast(self, values: Array, shift: Array) -> bool:
        """Whether `values` may be integers so close to `shift` that a cast would blur them."""
        if self.kind(values.dtype) != "integer" or self.bits(values.dtype) < self.bits(shift.dtype):
            return False
        return self.possibly(self.xp.abs(shift) > 0.5 / float(self.xp.finfo(shift.dtype).eps))

    def augment(self, X: Array, x_shift: Array, Y: Array, y_shift: Array) -> Array:
        """`[1 | X - x_shift | Y - y_shift]` in the dtype of `x_shift`."""
        ones = self.full((*X.shape[:-1], 1), 1, x_shift.dtype)
        targets = self.cast(self.subtract(Y, y_shift), x_shift.dtype)
        return self.xp.concat([ones, self.subtract(X, x_shift), targets], axis=-1)

    # Linear algebra

    def matmul(self, a: Array, b: Array) -> Array:
        """`a @ b` at the dtype's full precision."""
        return a @ b

    def column_dots(self, a: Array, b: Array) -> Array:
        """The dot product of each column of `a` with that of `b`, as a row in the widest float."""
        return self.cast(self.xp.sum(a * b, axis=-2, keepdims=True), self.wide)

    def cross(self, a: Array, b: Array) -> Array:
        """`aᵀb`, summed over rows in short runs that are added in the widest float."""
        run = max(_LONGEST_SUM, min(a.shape[-1], b.shape[-1]) * 2)
        return self.sum_in_runs(lambda a, b: self.matmul(a.mT, b), (a, b), run)

    def sum_in_runs(
        self, product: Callable[..., Array], arrays: tuple[Array, ...], run: int
    ) -> Array:
        """The sum of `product` over runs of rows, which it takes as one more batch axis."""
        xp, rows = self.xp, arrays[0].shape[-2]
        if rows < 2 * run:
            return self.cast(product(*arrays), self.wide)
        whole = rows - rows % run
        runs = (
            xp.reshape(m[..., :whole, :], (*m.shape[:-2], rows // run, run, m.shape[-1]))
            for m in arrays
        )
        total = xp.sum(product(*runs), axis=-3, dtype=self.wide)
        if whole == rows:
            return total
        return total + self.cast(product(*take_block(arrays, whole, run)), self.wide)

    def cholesky(self, gram: Array) -> Array:
        """The upper factor, or NaN for each member that is not positive definite."""
        xp = self.xp
        try:
            return xp.linalg.cholesky(gram, upper=True)
        except ValueError:  # NumPy's LinAlgError is one
            if gram.ndim == 2:
                return xp.full_like(gram, xp.nan)
            return xp.stack([self.cholesky(member) for member in xp.unstack(gram)])

    def triangular_factor(self, matrix: Array) -> Array:
        """R of a Householder QR."""
        return self.orthogonal_factors(matrix)[1]

    def orthogonal_factors(self, matrix: Array) -> tuple[Array, Array]:
        """Q and R of a reduced Householder QR."""
        return self.xp.linalg.qr(matrix)

    def svd(self, matrix: Array) -> tuple[Array, Array, Array]:
        """The reduced SVD. A member that is not finite counts as zero, and spoils no other."""
        return self.xp.linalg.svd(self.finite(matrix), full_matrices=False)

    def singular_values(self, matrix: Array) -> Array:
        return self.xp.linalg.svdvals(self.finite(matrix))

    def solve_triangular(self, upper: Array, rhs: Array) -> Array:
        """Back substitution. A singular member gives NaN or infinity, not an exception."""
        xp = self.xp
        singular = xp.any(xp.linalg.diagonal(upper) == 0, axis=-1)[..., None, None]
        safe = xp.where(singular, self.eye(upper.shape[-1], upper.dtype), upper)
        return xp.where(singular, xp.nan, xp.linalg.solve(safe, rhs))

    def solve_cholesky(self, upper: Array, rhs: Array) -> Array:
        """The solution of `upperᵀ upper x = rhs`."""
        flip = self.xp.flip  # reversing both axes turns a lower triangle into an upper one
        half = self.solve_triangular(flip(upper.mT, axis=(-2, -1)), flip(rhs, axis=-2))
        return self.solve_triangular(upper, flip(half, axis=-2))

    def invert_triangular(self, upper: Array) -> Array:
        identity = self.xp.broadcast_to(self.eye(upper.shape[-1], upper.dtype), upper.shape)
        return self.solve_triangular(upper, identity)


def take_block(arrays: tuple[Array, ...], start: int, size: int) -> list[Array]:
    stop = min(start + size, arrays[0].shape[-2])
    return [None if array is None else array[..., start:stop, :] for array in arrays]


def merge_in_tree(
    part: Callable[[Any], Tree], merge: Callable[[Tree, Tree], Tree], items: Sequence[Any]
) -> Tree:
    """Merge `part(item)` over the items, so that rounding grows with the log of their number."""
    if len(items) <= _LONGEST_CHAIN:
        return reduce(merge, map(part, items))
    half = len(items) // 2
    return merge(merge_in_tree(part, merge, items[:half]), merge_in_tree(part, merge, items[half:]))
