"""Where a stream's work is done and its answers go.

Between batches a stream keeps float64 sums. They stay with the engine that made them, since handing
them back to a library such as JAX with x64 off would round them.
"""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple
from weakref import ReferenceType, ref

from arrayfit.backends import (
    NUMPY,
    UNREADABLE,
    Array,
    Backend,
    Tree,
    backend_of,
    tree_leaves,
    tree_map,
)
from arrayfit.core.inputs import shared_backend
from arrayfit.core.precision import Precision


class Home(NamedTuple):
    token: Array  # a number in the user's library and on their device, which pickles as theirs do
    precision: Precision

    @property
    def backend(self) -> Backend:
        return backend_of(self.token)

    def joined(self, array: Array, precision: Precision, source: str) -> "Home":
        """The home of a stream that has also seen this array. NumPy follows other libraries."""
        pair = {"the stream": self.token, source: array}
        backend = shared_backend(pair, numpy_may_lead=True)
        if backend.name != self.backend.name:
            return home_of(array, precision)
        if backend.name != backend_of(array).name or self.precision.eps <= precision.eps:
            return self
        return self._replace(precision=precision)

    def call(self, function: Callable[..., Tree], arrays: Any, options: Hashable = None) -> Tree:
        owners = map(backend_of, (*tree_leaves(arrays), self.backend.host_view(self.token)))
        engine = next((owner for owner in owners if owner is not NUMPY), NUMPY)
        with engine.keeping_float64(True):
            return engine.call(function, arrays, options)

    def answer(self, arrays: Tree) -> Tree:
        """The arrays in the user's library, and in dtypes that it has."""
        backend = self.backend

        def bring(array: Array) -> Array:
            owner = backend_of(array)
            is_flag = owner.kind(array.dtype) == "bool"
            if owner is backend and (is_flag or owner.bits(array.dtype) <= owner.bits(owner.wide)):
                return array
            return backend.from_host(owner.to_host(array))

        return tree_map(bring, arrays)


def home_of(array: Array, precision: Precision) -> Home:
    return Home(backend_of(array).call_detached(_token, (array,), None), precision)


def _token(backend: Backend, *_: Any) -> Array:
    return backend.full((), 0, backend.xp.float32)


def readable(array: Array, refusal: str) -> Array:
    """The array without its derivatives, unless a trace hides its values."""
    backend = backend_of(array)
    array = backend.detach(array)
    if not backend.is_concrete(array):
        raise TypeError(refusal)
    return array


def without_graph(array: Array, refusal: str = UNREADABLE) -> Array:
    """The array without its graph, unless a transformation would take the result for a constant."""
    backend = backend_of(array)
    if backend.is_transformed(array):
        raise TypeError(refusal)
    return backend.detach(array) if backend.is_differentiated(array) else array


def detached(arrays: Tree, owner: str) -> Tree:
    """The arrays without their graphs, and as NumPy's where NumPy is their engine."""
    refusal = (
        f"{owner} keeps its sums between calls, so it has no derivative in the rows and cannot run "
        "under jit, grad, vmap or another transformation. Call it outside, or use af.fit and "
        "af.metrics.evaluate. Under jax.grad alone, jax.lax.stop_gradient makes the rows constants."
    )
    return tree_map(
        lambda array: backend_of(array).host_view(without_graph(array, refusal)), arrays
    )


class Origins(NamedTuple):
    """The tensors that a stream's rows were computed from, if those required grad.

    Keeping the rows' graph would take memory for every batch. Weak references are enough to make
    a backward pass through the stream an error, where it would otherwise be silently partial.
    """

    references: tuple[ReferenceType[Array], ...] = ()

    def alive(self) -> list[Array]:
        return [array for reference in self.references if (array := reference()) is not None]

    def joined(self, arrays: Any) -> "Origins":
        """With the origins of a tree of arrays too."""
        new = [each for array in tree_leaves(arrays) for each in backend_of(array).origins(array)]
        return self.merged(Origins(tuple(map(ref, new))))

    def merged(self, other: "Origins") -> "Origins":
        if not other.references:
            return self
        distinct = {id(array): array for array in (*self.alive(), *other.alive())}
        return Origins(tuple(map(ref, distinct.values())))

    def guarded(self, results: Tree) -> Tree:
        if not (alive := self.alive()):
            return results
        refusal = (
            "an Accumulator, metrics.Running, fit_cv and stepwise keep sums, so their results have "
            "no derivative in the rows. Use af.fit or af.metrics.evaluate, or hold the result "
            "constant: .detach() it, or the rows."
        )
        return backend_of(alive[0]).refusing_derivative(results, alive, refusal)


def on_host(arrays: Tree) -> Tree:
    return tree_map(lambda array: backend_of(array).to_host(array), arrays)


def in_float64(arrays: Tree, wanted: str) -> Tree:
    """On the host, for something that is `wanted` as Python's numbers."""
    refusal = (
        f"{wanted} gives NumPy's numbers, so it cannot be traced or differentiated. Return the "
        "fit, and call it outside. Under jax.grad alone, fit.detach() will do."
    )

    def read(array: Array) -> Array:
        array = backend_of(array).to_host(without_graph(array, refusal))
        return array.astype(float) if array.dtype.kind == "f" else array

    return tree_map(read, arrays)
