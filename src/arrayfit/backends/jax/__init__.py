"""JAX: every call is compiled, and loops and branches survive a trace."""

from arrayfit.backends.jax.backend import JAX, JaxBackend, backend_for

__all__ = ["JAX", "JaxBackend", "backend_for"]
