"""NumPy: cache-sized blocks on threads.

It also does the work for the concrete CPU arrays of JAX and PyTorch, which it views for free:
only NumPy reaches the symmetric BLAS kernel that halves the cost of a Gram matrix.
"""

from arrayfit.backends.numpy.backend import NUMPY

__all__ = ["NUMPY"]
