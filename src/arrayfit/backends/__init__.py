"""The only place that asks which library an array is from.

`backend_of(array)` gives a `Backend`. It and its parts (`linalg`, `flow`, `blocks`, `autodiff` and
`handover`) are written here with the array API standard alone. A library's own module or package
overrides only what that library does faster, or what its tracing forbids.
"""

from arrayfit.backends.base import Backend
from arrayfit.backends.dispatch import (
    as_array,
    as_scalar,
    backend_of,
    default_backend,
    installed_libraries,
    is_chunked,
    is_foreign,
    out_of_core,
)
from arrayfit.backends.library import UNREADABLE
from arrayfit.backends.model import Autodiff
from arrayfit.backends.numpy import NUMPY
from arrayfit.backends.progress import progress_bar
from arrayfit.backends.sparse import SPARSE
from arrayfit.backends.threads import with_borrowed_threads
from arrayfit.backends.transformations import graph_break, pytree, share_pytrees
from arrayfit.backends.trees import Array, DType, Tree, tree_leaves, tree_map

__all__ = [
    "NUMPY",
    "SPARSE",
    "UNREADABLE",
    "Array",
    "Autodiff",
    "Backend",
    "DType",
    "Tree",
    "as_array",
    "as_scalar",
    "backend_of",
    "default_backend",
    "graph_break",
    "installed_libraries",
    "is_chunked",
    "is_foreign",
    "out_of_core",
    "progress_bar",
    "pytree",
    "share_pytrees",
    "tree_leaves",
    "tree_map",
    "with_borrowed_threads",
]
