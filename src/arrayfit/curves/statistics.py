"""The errors, notes and equation that are particular to a curve."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from arrayfit.backends import NUMPY, Array, Backend
from arrayfit.curves.curve import Curve
from arrayfit.curves.functions import NamedCurve
from arrayfit.curves.scaling import params_for_x
from arrayfit.inference.equation import digits_for
from arrayfit.inference.sandwich import kept_directions
from arrayfit.results.estimates import Estimates
from arrayfit.results.statistics import Statistics


def covariance_root(backend: Backend, estimates: Estimates, named: NamedCurve | None) -> Array:
    """Of the parameters, as `Covariance.root`. One that was not estimated has a row of NaN."""
    xp, evidence = backend.xp, estimates.evidence
    assert evidence is not None
    whitener = backend.cast(estimates.whitener, backend.highest)
    kept = kept_directions(backend, whitener, estimates.rank[..., None, None])
    root = xp.where(kept, whitener, 0.0) / backend.cast(evidence.x_spread.mT, backend.highest)
    if named is not None and named.scaled:
        params = backend.cast(estimates.line()[2], backend.highest)
        scaling = backend.cast(estimates.basis_state, backend.highest)
        root = params_for_x(backend, named, params, scaling)[1] @ root
    missing = estimates.aliased | _on_bound(backend, estimates) | xp.isnan(estimates.coef)
    return xp.where((missing | ~estimates.converged[..., None])[..., None], xp.nan, root)


def _on_bound(backend: Backend, estimates: Estimates) -> Array:
    return backend.xp.all(estimates.whitener == 0, axis=-1) & ~estimates.aliased


def lost_meaning(curve: Curve | None, params: np.ndarray) -> str | None:
    """Why these parameters, (..., P), do not describe the named curve, if they do not."""
    if curve is None or curve.positive is None:
        return None
    name, cause = curve.positive
    if not (params[..., curve.names.index(name)] <= 0).any():
        return None
    return (
        f"the least squares lie where {name} is negative, which is no {curve.name} curve: {cause}. "
        "Measure over a wider range of x, or use another model."
    )


@dataclass(eq=False)
class CurveStatistics(Statistics):
    parameters: tuple[str, ...]
    title: str
    named: NamedCurve | None  # a user's function is not kept, so that a summary can be pickled

    @property
    def method(self) -> str:
        return f"Weighted {self.title}" if self.is_weighted else self.title

    @property
    def names(self) -> tuple[str, ...]:
        return self.parameters

    @cached_property
    def estimate(self) -> np.ndarray:
        return self.estimates.coef[..., None].copy()

    @cached_property
    def root(self) -> np.ndarray:
        return covariance_root(NUMPY, self.estimates, self.named)

    @cached_property
    def notes(self) -> tuple[str, ...]:
        estimates, converged = self.estimates, self.estimates.converged[..., None]
        is_exact, is_lost = np.isnan(self.noise[..., 0]), np.isnan(estimates.coef)
        conditions = {
            "The fit did not converge, so there are no standard errors.": ~converged,
            "The fit is exact, so there are no standard errors.": converged & is_exact,
            "Parameters without a standard error are not identified.": converged
            & estimates.aliased,
            "A missing estimate is beyond a float's range. Move x's origin.": converged & is_lost,
        }
        notes = [note for note, holds in conditions.items() if holds.any()]
        on_bound = converged & _on_bound(NUMPY, estimates)
        if held := [name for j, name in enumerate(self.names) if on_bound[..., j].any()]:
            notes.append(
                f"On a bound, and so without a standard error: {', '.join(held)}. The other "
                "errors take such a parameter as known."
            )
        unconverged = np.where(converged, np.nan, estimates.line()[2][..., 0])
        if self.named and (reason := lost_meaning(self.named.curve, unconverged)):
            notes.append(reason[0].upper() + reason[1:])
        return tuple(notes)

    def right_side(self, member: tuple[int, ...], target: int) -> str:
        estimates, named = self.estimates, self.named
        x = self.model.given_names[0] if self.model.given_names else "x"
        params, digits = estimates.coef[member], 7
        if named is not None and estimates.basis_state is not None:
            origin, unit = estimates.basis_state[member][0]
            if np.isnan(params).any() and not named.curve.inner:
                params, x = (
                    estimates.line()[2][member][:, 0],
                    f"(({x} - {origin:.17g})/{unit:.17g})",
                )
            if abs(origin) > 9 * unit:  # far from zero, x multiplies every error in a rate
                digits = digits_for(1e3 * abs(origin), unit)

        values = {
            name: f"{value:.{digits}g}" for name, value in zip(self.names, params, strict=True)
        }
        if named is None:
            listed = ", ".join(f"{name}={value}" for name, value in values.items())
            return f"{self.title}({x}, {listed})"
        text = named.curve.text.format(**values)
        text = text.replace("+ -", "- ").replace("- -", "+ ").replace("--", "")
        return x.join(re.split(r"\bx\b", text))
