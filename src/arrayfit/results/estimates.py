"""The arrays that a fit keeps.

A curve keeps those of a linear fit without an intercept, whose design is the curve's Jacobian at
the minimum. Its parameters are `coef`, and those of the form that is evaluated are `design_coef`.
"""

from functools import reduce
from typing import Any, NamedTuple

from arrayfit.backends import Array, Backend, backend_of, tree_map
from arrayfit.backends.precision import DOUBLE


class Evidence(NamedTuple):
    """What inference needs beside the whitener. Spreads are weighted root mean squares."""

    remainder: Array  # (..., 1, p) the columns' means, less the shift
    x_spread: Array  # (..., 1, p) about the mean, or about zero without an intercept
    y_spread: Array  # (..., 1, k) likewise
    residual: Array  # (..., 1, k) its spread
    root_weight: Array  # (..., 1, 1) the root of the sum of the weights
    log_weights: Array  # (..., 1, 1) their sum
    meat: Array | None = None  # (..., k, p + 1, p + 1), as in `inference.sandwich`
    n_clusters: Array | None = None  # (..., 1, 1)
    # (..., 1, k) the largest `residual` that tells nothing of errors, if the slopes do not show it
    rounding: Array | None = None


class Estimates(NamedTuple):
    """In the user's units and shapes. `k` is absent for a vector y."""

    coef: Array  # (..., p, k)
    intercept: Array  # (..., k)
    shift: Array  # (..., p)
    value_at_shift: Array  # (..., k)
    n_obs: Array  # (...)
    rank: Array  # (...)
    status: Array  # (...)
    converged: Array  # (...)
    solver: Array  # (...), or None for a curve
    n_iter: Array  # (...)
    history: Array | None  # (..., steps + 1)
    aliased: Array  # (..., p)
    whitener: Array | None  # (..., p, p), as `Solution.whitener`
    evidence: Evidence | None
    n_dropped: Array | None = None  # (...) for missing values
    basis_state: Array | None = None  # (..., m, inputs), or a named curve's origin and unit of x
    design_coef: Array | None = None  # (..., p, k) where `coef` belongs to other columns
    condition: Array | None = None  # (...) where whiteners could not be kept
    scale: Array | None = None  # (...) of a robust fit
    robust_weights: Array | None = None  # (..., n)
    differences: Array | None = None  # (..., p) the steps, for a Jacobian by finite differences
    idle: Array | None = None  # (..., p) the parameters that do not move a curve

    @property
    def one_target(self) -> bool:
        return self.coef.ndim == self.shift.ndim

    @property
    def eps(self) -> float:
        """Of the precision in which the fit was answered."""
        return backend_of(self.coef).precision_of(self.coef).eps

    def line(self) -> tuple[Array, Array, Array]:
        """The shift, the value there and the slopes of the design, each with two own axes."""
        slopes = self.coef if self.design_coef is None else self.design_coef
        value = self.value_at_shift[..., None]
        if self.one_target:
            return self.shift[..., None, :], value[..., None], slopes[..., None]
        return self.shift[..., None, :], value.mT, slopes

    def df(self, backend: Backend) -> Array:
        """The residual degrees of freedom, (..., 1, 1), and NaN where there are none."""
        df = backend.cast(self.n_obs, backend.highest) - backend.cast(self.rank, backend.highest)
        return backend.xp.where(df > 0, df, backend.xp.nan)[..., None, None]

    def noise(self, backend: Backend, eps: float) -> Array:
        """The residuals' spread, or NaN where it is only rounding and tells nothing of errors."""
        xp, evidence = backend.xp, self.evidence
        assert evidence is not None
        rounding = evidence.rounding
        if rounding is None:
            shift, value, slopes = self.line()
            sizes = 2 * eps * evidence.x_spread + DOUBLE.eps * xp.abs(shift)
            rounding = backend.linalg.matmul(sizes, xp.abs(slopes))
            rounding = rounding + eps * (2 * evidence.y_spread + xp.abs(value))
        has_df = self.n_obs[..., None, None] > self.rank[..., None, None]
        return xp.where((evidence.residual > rounding) & has_df, evidence.residual, xp.nan)


_PER_TARGET = ("coef", "intercept", "value_at_shift", "design_coef")
_EVIDENCE_PER_TARGET = ("y_spread", "residual")


def join_targets(backend: Backend, parts: list[Estimates]) -> Estimates:
    """One fit from those of the same X to several sets of targets. The worst status stands."""

    def joined(records: list[Any], names: tuple[str, ...]) -> dict[str, Array]:
        own = (tuple(getattr(record, name) for name in names) for record in records)
        arrays = tree_map(lambda *pieces: backend.xp.concat(pieces, axis=-1), *own)
        return dict(zip(names, arrays, strict=True))

    def worse(first: Estimates, second: Estimates) -> Estimates:
        flag = second.status > first.status

        def pick(new: Array, old: Array) -> Array:
            own = backend.xp.reshape(flag, (*flag.shape, *[1] * (new.ndim - flag.ndim)))
            return backend.xp.where(own, new, old)

        return tree_map(pick, second, first)

    blank = dict.fromkeys((*_PER_TARGET, "evidence"))
    shared = reduce(worse, (part._replace(**blank) for part in parts))
    evidence: list[Any] = [part.evidence for part in parts]
    return shared._replace(
        evidence=evidence[0]._replace(**joined(evidence, _EVIDENCE_PER_TARGET)),
        **joined(parts, _PER_TARGET),
    )
