"""From an array to its library's backend."""

import sys
from collections.abc import Callable
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from itertools import chain
from typing import Any

import array_api_compat as compat
import numpy as np

from arrayfit.backends.base import Backend
from arrayfit.backends.numpy import NUMPY
from arrayfit.backends.sparse import SPARSE, SparseRows
from arrayfit.backends.transformations import TRACED
from arrayfit.backends.trees import Array

# Each has a module or package of its name beside this file, imported when its first array is seen.
_LIBRARIES = {
    "jax": compat.is_jax_array,
    "torch": compat.is_torch_array,
    "cupy": compat.is_cupy_array,
    "dask": compat.is_dask_array,
}
_INSTALLS = {"torch": "'arrayfit[torch]'", "cupy": "cupy-cuda13x, or the build for your CUDA"}
_UNSTACKED = (
    "{} holds arrays that NumPy cannot read, or not with their derivatives and traces. "
    "Stack them with their own library."
)
_generic = cache(Backend)
_finders: dict[type, Callable[[Array], Backend]] = {}


def backend_of(array: Array) -> Backend:
    """The backend for an array's library and device."""
    kind = type(array)
    if kind is np.ndarray:
        return NUMPY
    if kind not in _finders:
        _finders[kind] = _finder_for(array)
    return _finders[kind](array)


def _finder_for(array: Array) -> Callable[[Array], Backend]:
    if isinstance(array, np.ndarray | np.generic):
        return lambda _: NUMPY
    if isinstance(array, SparseRows):
        return lambda _: SPARSE
    for name, owns in _LIBRARIES.items():
        if owns(array):
            return import_module(f"{__package__}.{name}").backend_for
    return lambda array: _generic(compat.array_namespace(array), compat.device(array))


def as_array(value: Any, name: str) -> Array:
    """The value itself if it is an array of a supported library, otherwise a NumPy array."""
    if type(value) in (np.ndarray, SparseRows):
        return value
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError(
            f"{name} is a masked array, and its mask would be ignored. Pass "
            f"{name}.astype(float).filled(np.nan); fit drops those rows with missing='drop'."
        )
    if _is_scipy_sparse(value):
        return SparseRows(value) if value.ndim == 2 else value.toarray()
    if type(value).__module__.startswith("torch.fx"):  # a proxy, which has every attribute
        raise ValueError(TRACED)
    if hasattr(value, "toarray") or hasattr(value, "todense"):
        raise TypeError(f"{name} is sparse, but not SciPy's. Convert it, or make it dense.")
    if is_foreign(value):
        return value
    if isinstance(value, list | tuple) and "torch" in sys.modules:
        _require_constant_entries(value, name)
    try:
        return np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} has rows of unequal length. Give each the same.") from error
    except (TypeError, RuntimeError) as error:
        raise TypeError(_UNSTACKED.format(name)) from error


def _require_constant_entries(entries: Any, name: str) -> None:
    """NumPy would read a tensor in a list without its tangent, and hide it from a trace."""
    kinds = set(map(type, entries))
    while kinds and kinds <= {list, tuple}:
        entries = list(chain.from_iterable(entries))
        kinds = set(map(type, entries))
    tensor = sys.modules["torch"].Tensor
    if any(issubclass(kind, tensor) for kind in kinds) and any(
        backend_of(entry).autodiff.is_transformed(entry)
        for entry in entries
        if isinstance(entry, tensor)
    ):
        raise TypeError(_UNSTACKED.format(name))


def _is_scipy_sparse(value: Any) -> bool:
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(value)


def is_foreign(value: Any) -> bool:
    """Whether it is an array of a library other than NumPy."""
    return not isinstance(value, np.ndarray | np.generic) and compat.is_array_api_obj(value)


def is_chunked(value: Any) -> bool:
    return type(value) is not np.ndarray and compat.is_dask_array(value)


def out_of_core(value: Any) -> tuple[str, str] | None:
    """For an input that must not be loaded whole unasked: what it is, and the call to load it."""
    if type(value) is np.ndarray:
        return None
    if isinstance(value, np.memmap) and value.filename is not None:
        return "a memory map", "np.array({})"
    if _is_scipy_sparse(value):
        return "sparse", "{}.toarray()"
    return ("a Dask array", "{}.compute()") if is_chunked(value) else None


def as_scalar(array: Array) -> Array:
    """NumPy's own functions answer with a scalar where other libraries have a 0-d array."""
    return array[()] if isinstance(array, np.ndarray) else array


def installed_libraries() -> list[str]:
    """The names of the libraries of in-memory arrays that can be imported."""
    return ["numpy", *(name for name in _LIBRARIES if name != "dask" and find_spec(name))]


def default_backend(library: str, device: str | None = None) -> Backend:
    """The backend for a library's default device, or for one such as "cpu", "gpu" or "cuda:1"."""
    if library in _INSTALLS and not find_spec(library):
        raise ValueError(f"backend {library!r} is not installed: pip install {_INSTALLS[library]}.")
    if library not in installed_libraries():
        raise ValueError(f"backend {library!r} is not one of {installed_libraries()}.")
    module = import_module("jax.numpy" if library == "jax" else library)
    if device is None:
        return backend_of(module.zeros(()))
    kind, _, index = device.replace("gpu", "cuda").partition(":")
    try:
        if library == "jax":
            return backend_of(
                module.zeros((), device=sys.modules["jax"].devices(kind)[int(index or 0)])
            )
        if library == "cupy" and kind == "cuda":
            with module.cuda.Device(int(index or 0)):
                return backend_of(module.zeros(()))
        return backend_of(module.zeros((), device=kind + f":{index}" * bool(index)))
    except (RuntimeError, AssertionError, ValueError, TypeError, IndexError) as error:
        cures = {
            "numpy": " For a GPU, choose the backend jax, torch or cupy.",
            "jax": " For a CUDA device: pip install 'arrayfit[cuda]'.",
            "torch": " A GPU needs a build of torch for it.",
        }
        raise ValueError(
            f"backend {library!r} has no device {device!r} here.{cures.get(library, '')}"
        ) from error
