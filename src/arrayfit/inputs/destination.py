"""Where a stream's work is done and its answers go.

Between batches a stream keeps float64 sums. They stay with the engine that made them, since handing
them back to a library such as JAX with x64 off would round them.
"""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple
from weakref import ReferenceType, ref

from arrayfit.backends import (
    NUMPY,
    Array,
    Backend,
    Tree,
    backend_of,
    tree_leaves,
    tree_map,
)
from arrayfit.backends.precision import Precision
from arrayfit.inputs.arrays import shared_backend


class Destination(NamedTuple):
    token: Array  # a number in the user's library and on their device, which pickles as theirs do
    precision: Precision

    @property
    def backend(self) -> Backend:
        return backend_of(self.token)

    def joined(self, array: Array, precision: Precision, source: str) -> "Destination":
        """That of a stream that has also seen this array. NumPy follows other libraries."""
        pair = {"the stream": self.token, source: array}
        backend = shared_backend(pair, numpy_may_lead=True)
        if backend.name != self.backend.name:
            return destination_of(array, precision)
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
            if owner is backend and (
                is_flag or owner.bits(array.dtype) <= owner.bits(owner.highest)
            ):
                return array
            return backend.from_host(owner.to_host(array))

        return tree_map(bring, arrays)


def destination_of(array: Array, precision: Precision) -> Destination:
    return Destination(backend_of(array).call_detached(_token, (array,), None), precision)


def _token(backend: Backend, *_: Any) -> Array:
    return backend.full((), 0, backend.xp.float32)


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
        new = [
            each
            for array in tree_leaves(arrays)
            for each in backend_of(array).autodiff.origins(array)
        ]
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
        return backend_of(alive[0]).autodiff.refusing_derivative(results, alive, refusal)
