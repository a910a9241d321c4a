"""The part of a fit that is not an array."""

from typing import NamedTuple

from arrayfit.design.encoding import Reader, Variable
from arrayfit.design.expansion import BasisPlan


class Model(NamedTuple):
    n_inputs: int  # X's columns, before any basis
    given_names: tuple[str, ...] | None = None
    targets: tuple[str, ...] | None = None
    reader: Reader | None = None
    plan: BasisPlan | None = None
    has_intercept: bool = True
    cov: str = "classical"
    penalty: str | None = None  # its name, or that of a constraint
    robust_loss: str | None = None
    notes: tuple[str, ...] = ()  # for the summary

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.given_names or tuple(f"x{j}" for j in range(self.n_inputs))

    @property
    def variables(self) -> tuple[Variable, ...]:
        """The columns that are read from a table, or an array's own."""
        return self.reader.inputs if self.reader else tuple(map(Variable, self.inputs))

    @property
    def names(self) -> tuple[str, ...]:
        """Of the coefficients."""
        return self.inputs if self.plan is None else self.plan.names(self.inputs)
