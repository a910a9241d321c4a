"""The generic backend: calls, control flow and blocks of rows, with the array API standard alone.

A library's own backend overrides only what it does faster, or what tracing forbids.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from operator import sub
from typing import Any

import numpy as np

from arrayfit.backends.algebra import Algebra
from arrayfit.backends.autodiff import Autodiff
from arrayfit.backends.blocks import merge_in_tree, take_block
from arrayfit.backends.handover import host_to_jax, portable
from arrayfit.backends.progress import counting_calls
from arrayfit.backends.trees import Array, DType, Tree, tree_leaves, tree_map

UNREADABLE = (
    "this call reads an argument's values, so that argument cannot be traced or differentiated. "
    "Pass it as a constant, or make the call outside the transformation."
)


class Backend(Algebra):
    """One array library on one device."""

    #: Entries in a block of rows. Large, because every block costs kernel launches on a GPU.
    block_entries = 2**26
    #: The same for work that has no product, and makes several temporary arrays.
    elementwise_entries = 2**24
    #: Whether arrays are lazy chunks of another library's, reached only through `*_chunks`.
    chunked = False

    def __init__(self, xp: Any, device: Any = None) -> None:
        super().__init__(xp, device)
        self.linalg = self.flow = self.blocks = self.autodiff = self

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
            dtype = self.xp.float32 if array.itemsize <= 4 else self.highest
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

    def model(self, function: Callable[..., Array], x: Array, params: Array) -> Autodiff | None:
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

    def is_differentiated(self, array: Array) -> bool:
        """Whether a derivative may be taken through the array, now or later."""
        return False

    def is_transformed(self, array: Array) -> bool:
        """Whether a transformation follows the array. A tensor that requires grad is not enough."""
        return not self.is_concrete(array)

    def origins(self, array: Array) -> list[Array]:
        """The arrays in which a backward pass could later ask for this one's derivative."""
        return []

    def refusing_derivative(self, results: Tree, origins: list[Array], refusal: str) -> Tree:
        """The results, such that a backward pass from them to one of the origins raises."""
        return results

    def nan_derivative(self, results: Tree, sources: Any) -> Tree:
        """Results that were computed from detached `sources`, with a NaN derivative in those.

        Without this their derivative would be a silent zero. What does not use them is unharmed.
        """

        def is_float(array: Array) -> bool:
            return self.kind(array.dtype) == "float"

        moving = [a for a in tree_leaves(sources) if self.is_differentiated(a) and is_float(a)]
        values = [array for array in tree_leaves(results) if moving and is_float(array)]
        if not values:
            return results
        marked = iter(self._with_nan_derivative(values, moving))
        return tree_map(lambda array: next(marked) if is_float(array) else array, results)

    def _with_nan_derivative(self, values: list[Array], sources: list[Array]) -> Sequence[Array]:
        raise NotImplementedError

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

    def map_chunks(self, function: Callable[..., Array], array: Array, **beside: Array) -> Array:
        """Join `function(chunk, *beside)` over the chunks of the first axis, lazily.

        The vectors `beside` have an entry for each row, and are cut in the same places.
        """
        return function(array, *beside.values())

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
