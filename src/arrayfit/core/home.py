"""Where a stream's work is done and its answers go.

Between batches a stream keeps float64 sums. They stay with the engine that made them, since handing
them back to a library such as JAX with x64 off would round them.
"""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from arrayfit.backends import NUMPY, Array, Backend, Tree, backend_of, tree_leaves, tree_map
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


def detached(arrays: Tree, owner: str) -> Tree:
    """The arrays without their derivatives, and as NumPy's where NumPy is their engine."""
    refusal = (
        f"{owner} keeps its sums between calls, so it cannot run under jit, vmap or another "
        "transformation. Return the rows from that function, and call it outside."
    )
    return tree_map(lambda array: backend_of(array).host_view(readable(array, refusal)), arrays)


def on_host(arrays: Tree) -> Tree:
    return tree_map(lambda array: backend_of(array).to_host(array), arrays)


def in_float64(arrays: Tree, wanted: str) -> Tree:
    """On the host, for something that is `wanted` as Python's numbers."""
    refusal = f"{wanted} reads values, so it cannot be traced. Return the fit, and call it outside."

    def read(array: Array) -> Array:
        array = backend_of(array).to_host(readable(array, refusal))
        return array.astype(float) if array.dtype.kind == "f" else array

    return tree_map(read, arrays)
