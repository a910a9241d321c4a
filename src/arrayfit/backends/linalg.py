"""Products and factorisations: `backend.linalg`."""

from collections.abc import Callable

from arrayfit.backends.blocks import take_block
from arrayfit.backends.library import Part
from arrayfit.backends.trees import Array

# Rounding in a sum of products grows with its length, and a library may add in plain sequence.
_LONGEST_SUM = 2048


class Linalg(Part):
    """Matrices are the last two axes, and any axes before those are a batch."""

    def matmul(self, a: Array, b: Array) -> Array:
        """`a @ b` at the dtype's full precision."""
        return a @ b

    def column_dots(self, a: Array, b: Array) -> Array:
        """The dot product of each column of `a` with that of `b`, as a row in high precision."""
        return self.library.cast(self.xp.sum(a * b, axis=-2, keepdims=True), self.library.highest)

    def cross(self, a: Array, b: Array) -> Array:
        """`aᵀb`, summed over rows in short runs that are added in the highest precision."""
        run = max(_LONGEST_SUM, min(a.shape[-1], b.shape[-1]) * 2)
        return self.sum_in_runs(lambda a, b: self.matmul(a.mT, b), (a, b), run)

    def sum_in_runs(
        self, product: Callable[..., Array], arrays: tuple[Array, ...], run: int
    ) -> Array:
        """The sum of `product` over runs of rows, which it takes as one more batch axis."""
        xp, rows = self.xp, arrays[0].shape[-2]
        if rows < 2 * run:
            return self.library.cast(product(*arrays), self.library.highest)
        whole = rows - rows % run
        runs = (
            xp.reshape(m[..., :whole, :], (*m.shape[:-2], rows // run, run, m.shape[-1]))
            for m in arrays
        )
        total = xp.sum(product(*runs), axis=-3, dtype=self.library.highest)
        if whole == rows:
            return total
        return total + self.library.cast(
            product(*take_block(arrays, whole, run)), self.library.highest
        )

    def cholesky(self, gram: Array) -> Array:
        """The upper factor, or NaN for each member that is not positive definite."""
        xp = self.xp
        try:
            return xp.linalg.cholesky(gram, upper=True)
        except ValueError:  # NumPy's LinAlgError is one
            if gram.ndim == 2:
                return xp.full_like(gram, xp.nan)
            return xp.stack([self.cholesky(member) for member in xp.unstack(gram)])

    def triangular_factor(self, matrix: Array) -> Array:
        """R of a Householder QR."""
        return self.orthogonal_factors(matrix)[1]

    def orthogonal_factors(self, matrix: Array) -> tuple[Array, Array]:
        """Q and R of a reduced Householder QR."""
        return self.xp.linalg.qr(matrix)

    def svd(self, matrix: Array) -> tuple[Array, Array, Array]:
        """The reduced SVD. A member that is not finite counts as zero, and spoils no other."""
        return self.xp.linalg.svd(self.library.finite(matrix), full_matrices=False)

    def singular_values(self, matrix: Array) -> Array:
        return self.xp.linalg.svdvals(self.library.finite(matrix))

    def solve_triangular(self, upper: Array, rhs: Array) -> Array:
        """Back substitution. A singular member gives NaN or infinity, not an exception."""
        xp = self.xp
        singular = xp.any(xp.linalg.diagonal(upper) == 0, axis=-1)[..., None, None]
        safe = xp.where(singular, self.library.eye(upper.shape[-1], upper.dtype), upper)
        return xp.where(singular, xp.nan, xp.linalg.solve(safe, rhs))

    def solve_cholesky(self, upper: Array, rhs: Array) -> Array:
        """The solution of `upperᵀ upper x = rhs`."""
        flip = self.xp.flip  # reversing both axes turns a lower triangle into an upper one
        half = self.solve_triangular(flip(upper.mT, axis=(-2, -1)), flip(rhs, axis=-2))
        return self.solve_triangular(upper, flip(half, axis=-2))

    def invert_triangular(self, upper: Array) -> Array:
        identity = self.xp.broadcast_to(self.library.eye(upper.shape[-1], upper.dtype), upper.shape)
        return self.solve_triangular(upper, identity)
