"""Reading arrays' values, without losing a derivative or a trace unnoticed."""

from arrayfit.backends import UNREADABLE, Array, Tree, backend_of, tree_map


def readable(array: Array, refusal: str) -> Array:
    """The array without its derivatives, unless a trace hides its values."""
    backend = backend_of(array)
    array = backend.autodiff.detach(array)
    if not backend.is_concrete(array):
        raise TypeError(refusal)
    return array


def without_graph(array: Array, refusal: str = UNREADABLE) -> Array:
    """The array without its graph, unless a transformation would take the result for a constant."""
    backend = backend_of(array)
    if backend.autodiff.is_transformed(array):
        raise TypeError(refusal)
    return backend.autodiff.detach(array) if backend.autodiff.is_differentiated(array) else array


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
