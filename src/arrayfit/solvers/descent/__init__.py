"""The gradient solver's loop. It runs on JAX and optax, which load with this package."""
