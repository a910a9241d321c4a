"""The gradient solver's loop, on JAX and optax."""
