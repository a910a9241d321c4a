"""Computing on constants at once, even inside a trace."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

from arrayfit.backends.base import Backend


def eagerly(backend: Backend) -> AbstractContextManager[Any]:
    """A context in which what does not depend on a traced value can be read."""
    if backend.name != "jax":
        return nullcontext()
    import jax

    context: AbstractContextManager[Any] = jax.ensure_compile_time_eval()
    return context
