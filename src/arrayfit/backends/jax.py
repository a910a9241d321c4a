"""JAX: every call is compiled, and loops and branches survive a trace."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_derivatives import SymbolicZero as Zero
from jax.flatten_util import ravel_pytree
from jax.scipy.linalg import solve_triangular

from arrayfit.backends import tiny
from arrayfit.backends.autodiff import Autodiff
from arrayfit.backends.base import UNREADABLE, Backend
from arrayfit.backends.blocks import take_block
from arrayfit.backends.handover import portable
from arrayfit.backends.jax_autodiff import trace
from arrayfit.backends.jax_batching import any_member, in_parts, lapack
from arrayfit.backends.jax_compiling import jit_recent
from arrayfit.backends.jax_sharding import merge_devices, mesh_of, over_shards, row_shards
from arrayfit.backends.jax_unknown import with_nan_derivative
from arrayfit.backends.numpy import NUMPY
from arrayfit.backends.trees import (
    Array,
    DType,
    Tree,
    tree_leaves,
    tree_map,
    tree_with_leaves,
    with_positions,
)


class JaxBackend(Backend):
    elementwise_entries = 2**62  # XLA fuses such work, and sums in a tree

    def __init__(self, device: Any = None) -> None:
        super().__init__(jnp)  # new arrays name no device: the compiler places them
        self.name = "jax"
        self._device = device

    @property
    def block_entries(self) -> int:  # type: ignore[override]
        return 2**20 if jax.default_backend() == "cpu" else Backend.block_entries

    @property
    def highest(self) -> DType:
        return jax.dtypes.canonicalize_dtype(np.float64)

    @property
    def integer(self) -> DType:
        return jax.dtypes.canonicalize_dtype(np.int64)

    def kind(self, dtype: DType) -> str:
        return NUMPY.kind(dtype)

    def is_concrete(self, array: Array) -> bool:
        return not isinstance(array, jax.core.Tracer)

    def to_host(self, array: Array) -> np.ndarray:
        if not self.is_concrete(array):
            raise TypeError(UNREADABLE)
        return jax.device_get(array)

    def from_host(self, array: Any) -> Array:
        return jax.device_put(tree_map(portable, array), self._device)

    def host_view(self, array: Array) -> Array:
        return np.asarray(array) if self._is_on_host(array) else array

    def copy(self, array: Array) -> Array:
        return jnp.copy(array)

    def running_jax(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def to_jax(self, array: Array) -> Any:
        return array

    def from_jax(self, array: Any) -> Array:
        return array

    def call(
        self, function: Callable[..., Tree], arrays: Any, options: Hashable, compiled: bool = True
    ) -> Tree:
        if all(map(self._is_on_host, tree_leaves(arrays))):
            return self.from_host(
                NUMPY.call(function, tree_map(np.asarray, arrays), options, compiled)
            )
        if compiled or mesh_of(arrays) is not None:
            return self.call_in_jax(function, arrays, options)
        arrays = tree_map(self.adopt, arrays)
        with jax.transfer_guard_host_to_device("allow"):  # only Python's scalars are left to cross
            return _run(function, options, arrays)

    def call_in_jax(self, function: Callable[..., Tree], arrays: Any, options: Hashable) -> Tree:
        return _run_compiled(function, options, tree_map(self.adopt, arrays))

    def call_detached(
        self, function: Callable[..., Tree], arrays: Any, options: Hashable, compiled: bool = True
    ) -> Tree:
        return self.call(function, tree_map(self.detach, arrays), options, compiled)

    def call_with_rule(
        self,
        plain: Callable[[Any], Tree],
        anchored: Callable[[Any], Any],
        attach: Callable[[Any, Any], Tree],
        arrays: Any,
    ) -> Tree:
        leaves = tree_leaves(arrays)
        traced = [i for i, leaf in enumerate(leaves) if not self.is_concrete(leaf)]
        if not traced:
            return plain(arrays)

        def gather(*leaves: Array) -> list[Array]:
            return list(leaves)

        def rule(primals: Any, tangents: Any) -> Any:
            point = with_positions(gather, leaves, traced)(*primals)
            anchor = anchored(tree_with_leaves(arrays, point))
            moving = {
                i: t for i, t in zip(traced, tangents, strict=True) if not isinstance(t, Zero)
            }
            live = with_positions(
                lambda *a: attach(tree_with_leaves(arrays, a), anchor), point, moving
            )
            return jax.jvp(live, [point[i] for i in moving], list(moving.values()))

        function = jax.custom_jvp(
            with_positions(lambda *a: plain(tree_with_leaves(arrays, a)), leaves, traced)
        )
        function.defjvp(rule, symbolic_zeros=True)
        return function(*(leaves[i] for i in traced))

    def implicit(self, step: Callable[[Tree, Any], Tree], solution: Tree, data: Any) -> Tree:
        # As one vector, since JAX cannot transpose a linear solve that is constant in some leaves.
        flat, unravel = ravel_pytree(solution)

        def identity(_: Any, value: Array) -> Array:
            return value

        # The linear system is the identity in value, and JAX differentiates its coefficients.
        root = lax.custom_root(
            lambda state: state - ravel_pytree(step(unravel(state), data))[0],
            flat,
            identity,
            lambda product, rhs: lax.custom_linear_solve(product, rhs, identity, identity),
        )
        return unravel(root)

    def model(self, function: Callable[..., Array], x: Array, params: Array) -> Autodiff | None:
        return trace(function, x.shape, len(params), params.dtype)

    def gradient(self, function: Callable[[Array], Array]) -> Callable[[Array], Array]:
        return jax.grad(function)

    def _is_on_host(self, array: Array) -> bool:
        if not isinstance(array, jax.Array):
            return True
        return self.is_concrete(array) and [d.platform for d in array.devices()] == ["cpu"]

    def full_precision(self) -> AbstractContextManager[Any]:
        return jax.default_matmul_precision("highest")

    def keeping_float64(self, wanted: bool) -> AbstractContextManager[Any]:
        return jax.enable_x64(True) if wanted else nullcontext()

    def rounded(self, array: Array) -> Array:
        # XLA recomputes a product in each user, and fuses it unrounded with a sum in some of them.
        # A barrier is gone by then, but a selection is not.
        return jnp.where(jnp.isnan(array), jnp.nan, array)

    def detach(self, array: Array) -> Array:
        return array if self.is_concrete(array) else lax.stop_gradient(array)

    def is_differentiated(self, array: Array) -> bool:
        return not self.is_concrete(array)

    def _with_nan_derivative(self, values: list[Array], sources: list[Array]) -> Sequence[Array]:
        return with_nan_derivative(values, sources)

    def when(self, flag: Array, compute: Callable[[], Tree], otherwise: Tree) -> Tree:
        return lax.cond(
            any_member(flag), lambda: self.select(flag, compute(), otherwise), lambda: otherwise
        )

    def loop(
        self, active: Callable[[Tree], Array], step: Callable[[Tree], Tree], state: Tree
    ) -> Tree:
        def unfinished(state: Tree) -> Array:
            return any_member(active(state))

        def run(state: Tree) -> Tree:
            return lax.while_loop(unfinished, lambda s: self.select(active(s), step(s), s), state)

        # XLA moves invariant work out of a loop, where it would be done even for no trips.
        return lax.cond(unfinished(state), run, lambda state: state, state)

    def reduce_rows(
        self,
        function: Callable[..., Tree],
        merge: Callable[[Tree, Tree], Tree],
        arrays: tuple[Array, ...],
        size: int,
    ) -> Tree:
        if axes := row_shards(arrays[0]):

            def on_device(*own: Array) -> Tree:
                return merge_devices(merge, self._reduce_blocks(function, merge, own, size), axes)

            return over_shards(on_device, arrays, joined=False)
        return self._reduce_blocks(function, merge, arrays, size)

    def _reduce_blocks(
        self,
        function: Callable[..., Tree],
        merge: Callable[[Tree, Tree], Tree],
        arrays: tuple[Array, ...],
        size: int,
    ) -> Tree:
        """A binary counter builds the tree: slot i holds the merge of 2^i blocks."""
        count = (arrays[0].shape[-2] - 1) // size
        last = function(*take_block(arrays, count * size, size))
        if count == 0:
            return last

        def merge_slot(slots: Tree, level: Array, part: Tree) -> Tree:
            return merge(tree_map(lambda slot: slot[level], slots), part)

        def absorb(index: Array, slots: Tree) -> Tree:
            start = index.astype(jax.dtypes.canonicalize_dtype(np.uint64)) * size  # past 2³¹ too
            block = tree_map(lambda a: lax.dynamic_slice_in_dim(a, start, size, -2), arrays)
            level, part = lax.while_loop(
                lambda carry: (index >> carry[0]) & 1 == 1,
                lambda carry: (carry[0] + 1, merge_slot(slots, *carry)),
                (0, function(*block)),
            )
            return tree_map(lambda slot, leaf: slot.at[level].set(leaf), slots, part)

        depth = count.bit_length()
        slots = tree_map(lambda leaf: jnp.zeros((depth, *leaf.shape), leaf.dtype), last)
        slots = lax.fori_loop(jnp.int32(0), jnp.int32(count), absorb, slots)
        filled = np.array([level for level in range(depth) if count >> level & 1], np.int32)
        return lax.scan(lambda part, level: (merge_slot(slots, level, part), None), last, filled)[0]

    def map_rows(
        self, function: Callable[..., Array], arrays: tuple[Array, ...], size: int
    ) -> Array:
        return function(*arrays)

    def map_members(self, function: Callable[[Any], Tree], arrays: Any, cost: int = 1) -> Tree:
        if mesh_of(arrays) is not None:
            return function(arrays)
        return in_parts(function, self.block_entries // (4 * cost))(arrays)

    def every_nth_row(self, array: Array, stride: int) -> Array:
        def every_nth(rows: Array) -> Array:
            return rows[..., ::stride, :]

        if row_shards(array):
            return over_shards(every_nth, (array,), joined=True)
        return every_nth(array)

    def matmul(self, a: Array, b: Array) -> Array:
        return jnp.matmul(a, b, precision="highest")

    def cross(self, a: Array, b: Array) -> Array:
        if jax.default_backend() != "cpu":
            return super().cross(a, b)
        if a is b and a.dtype == np.float64 and a.shape[-1] > 16:
            # XLA's fast float64 kernel for CPUs does not take a transposed left side.
            transposed = lax.optimization_barrier(a.mT)
            return self.matmul(transposed, transposed.mT)
        return self.cast(self.matmul(a.mT, b), self.highest)

    def cholesky(self, gram: Array) -> Array:
        if gram.shape[-1] <= tiny.LARGEST:
            return _along_batch(tiny.cholesky, gram)
        return lapack(partial(lax.linalg.cholesky, symmetrize_input=False), gram).mT

    def triangular_factor(self, matrix: Array) -> Array:
        return lapack(partial(jnp.linalg.qr, mode="r"), _fence_layout(matrix))

    def orthogonal_factors(self, matrix: Array) -> tuple[Array, Array]:
        return lapack(jnp.linalg.qr, _fence_layout(matrix))

    def svd(self, matrix: Array) -> tuple[Array, Array, Array]:
        return lapack(super().svd, matrix)

    def singular_values(self, matrix: Array) -> Array:
        # `svdvals` reserves room for the full singular vectors: p × p for wide data.
        svd = partial(lax.linalg.svd, full_matrices=False, compute_uv=False)
        return lapack(svd, self.finite(matrix))

    def solve_triangular(self, upper: Array, rhs: Array) -> Array:
        if upper.shape[-1] <= tiny.LARGEST:
            return _along_batch(tiny.solve_triangular, upper, rhs)
        return lapack(solve_triangular, upper, rhs)


JAX = JaxBackend()


def _along_batch(function: Callable[..., Array], *matrices: Array) -> Array:
    leading = (jnp.moveaxis(matrix, (-2, -1), (0, 1)) for matrix in matrices)
    return jnp.moveaxis(function(jnp, *leading), (0, 1), (-2, -1))


def _fence_layout(matrix: Array) -> Array:
    """Stop QR's wish for column-major input here, or XLA copies all of X, even if QR never runs."""
    return lax.optimization_barrier(matrix.ravel()).reshape(matrix.shape)


def _run(function: Callable[..., Tree], options: Hashable, arrays: Any) -> Tree:
    with JAX.full_precision():
        return function(JAX, arrays, options)


_run_compiled = jit_recent(_run, most=48)
_committed_to = cache(JaxBackend)


def backend_for(array: Array) -> Backend:
    if JAX.is_concrete(array) and array.committed and len(array.devices()) == 1:
        return _committed_to(*array.devices())
    return JAX
