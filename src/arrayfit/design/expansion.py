"""A basis applied to some of X's columns, with the others, such as dummies, passed through."""

from collections.abc import Sequence
from typing import NamedTuple

from arrayfit.backends import Array, Backend, DType, tree_map
from arrayfit.design.basis import Basis, RangedBasis, pick_columns
from arrayfit.design.column_subset import ColumnSubset
from arrayfit.design.limits import MOST_BASIS_COLUMNS
from arrayfit.design.polynomial import Number, Polynomial
from arrayfit.linalg.double import Double, exactly, joined


class BasisPlan(NamedTuple):
    """The part of an expansion that is not an array. Passed columns come last in the design."""

    basis: Basis
    inputs: int
    passed: tuple[int, ...] = ()

    @property
    def expanded(self) -> list[int]:
        return sorted(set(range(self.inputs)) - set(self.passed))

    @property
    def width(self) -> int:
        width = self.basis.width(self.inputs - len(self.passed))
        if width > MOST_BASIS_COLUMNS and not isinstance(self.basis, ColumnSubset):
            raise ValueError(
                f"the basis would make more columns than the limit of {MOST_BASIS_COLUMNS:,}, and "
                "a closed form takes at most 20,000. Use a smaller basis, or fewer columns of X."
            )
        return width + len(self.passed)

    @property
    def rewrites(self) -> bool:
        """Whether the user sees other coefficients than those of the design's columns."""
        return isinstance(self.basis, Polynomial) and self.basis.form != "powers"

    @property
    def has_range(self) -> bool:
        """Whether the columns depend on the range of the rows. Plain powers do not."""
        is_powers = isinstance(self.basis, Polynomial) and self.basis.form == "powers"
        return isinstance(self.basis, RangedBasis) and not is_powers

    def names(self, inputs: Sequence[str]) -> tuple[str, ...]:
        own = self.basis.names([inputs[j] for j in self.expanded])
        return (*own, *(inputs[j] for j in self.passed))

    def arguments(self, backend: Backend, X: Array) -> Array:
        """The columns that the basis takes."""
        return pick_columns(backend, X, self.expanded) if self.passed else X

    def settle(
        self, backend: Backend, X: Array, weights: Array | None, dtype: DType
    ) -> "FittedBasis":
        state = self.basis.settle(backend, self.arguments(backend, X), weights, dtype)
        return FittedBasis(backend, self, state, dtype)


class FittedBasis(NamedTuple):
    backend: Backend
    plan: BasisPlan
    state: Array | None
    dtype: DType

    @property
    def width(self) -> int:
        return self.plan.width

    @property
    def rewrites(self) -> bool:
        return self.plan.rewrites

    @property
    def rounding(self) -> Array:
        own, passed = self.plan.basis.rounding(self.backend, self.state), len(self.plan.passed)
        if isinstance(own, float) or not passed:
            return own
        return self.backend.xp.concat([own, *[0 * own[..., :1]] * passed], axis=-1)

    def columns(self, X: Array) -> Array:
        backend, plan = self.backend, self.plan
        own = plan.basis.columns(backend, plan.arguments(backend, X), self.state, self.dtype)
        if not plan.passed:
            return own
        passed = backend.cast(pick_columns(backend, X, plan.passed), self.dtype)
        return backend.xp.concat([own, passed], axis=-1)

    def exact(self, X: Array) -> Double:
        backend, plan = self.backend, self.plan
        if not isinstance(plan.basis, Polynomial):
            return exactly(backend, self.columns(X))
        own = plan.basis.exact_columns(backend, plan.arguments(backend, X), self.state)
        passed = [exactly(backend, pick_columns(backend, X, plan.passed))] if plan.passed else []
        return joined(backend.xp, [own, *passed], axis=-1)

    def reported(self, numbers: Number) -> Number:
        """From the constant above the design's coefficients to those that the user sees."""
        return self.rewritten(numbers, None) if self.rewrites else numbers

    def rewritten(self, numbers: Number, into: Array | None) -> Number:
        """As `RangedBasis.rewrite`."""
        basis, own = self.plan.basis, 1 + self.width - len(self.plan.passed)
        assert isinstance(basis, RangedBasis)
        terms = tree_map(lambda a: a[..., :own, :], numbers)
        terms = basis.rewrite(self.backend, terms, self.state, into)
        if not self.plan.passed:
            return terms
        return joined(self.backend.xp, [terms, tree_map(lambda a: a[..., own:, :], numbers)], -2)
