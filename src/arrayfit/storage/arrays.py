"""A fit's numbers under the names that they have in a file.

These names are the format. They stay as they are when a field of `Estimates` changes.
"""

from collections.abc import Mapping

import numpy as np

from arrayfit.results.estimates import Estimates, Evidence


def write_estimates(estimates: Estimates) -> dict[str, np.ndarray]:
    """Of a fit on the host. What it lacks is left out."""
    arrays = {
        "coef": estimates.coef,
        "intercept": estimates.intercept,
        "shift": estimates.shift,
        "value_at_shift": estimates.value_at_shift,
        "n_obs": estimates.n_obs,
        "rank": estimates.rank,
        "status": estimates.status,
        "converged": estimates.converged,
        "solver": estimates.solver,
        "n_iter": estimates.n_iter,
        "aliased": estimates.aliased,
        "history": estimates.history,
        "whitener": estimates.whitener,
        "n_dropped": estimates.n_dropped,
        "basis_state": estimates.basis_state,
        "design_coef": estimates.design_coef,
        "condition": estimates.condition,
        "scale": estimates.scale,
        "robust_weights": estimates.robust_weights,
        "idle": estimates.idle,
    }
    if (evidence := estimates.evidence) is not None:
        arrays |= {
            "evidence/remainder": evidence.remainder,
            "evidence/x_spread": evidence.x_spread,
            "evidence/y_spread": evidence.y_spread,
            "evidence/residual": evidence.residual,
            "evidence/root_weight": evidence.root_weight,
            "evidence/log_weights": evidence.log_weights,
            "evidence/meat": evidence.meat,
            "evidence/n_clusters": evidence.n_clusters,
            "evidence/rounding": evidence.rounding,
        }
    return {name: array for name, array in arrays.items() if array is not None}


def read_estimates(arrays: Mapping[str, np.ndarray]) -> Estimates:
    return Estimates(
        coef=arrays["coef"],
        intercept=arrays["intercept"],
        shift=arrays["shift"],
        value_at_shift=arrays["value_at_shift"],
        n_obs=arrays["n_obs"],
        rank=arrays["rank"],
        status=arrays["status"],
        converged=arrays["converged"],
        solver=arrays.get("solver"),
        n_iter=arrays["n_iter"],
        aliased=arrays["aliased"],
        history=arrays.get("history"),
        whitener=arrays.get("whitener"),
        n_dropped=arrays.get("n_dropped"),
        basis_state=arrays.get("basis_state"),
        design_coef=arrays.get("design_coef"),
        condition=arrays.get("condition"),
        scale=arrays.get("scale"),
        robust_weights=arrays.get("robust_weights"),
        idle=arrays.get("idle"),
        evidence=_read_evidence(arrays) if "evidence/residual" in arrays else None,
    )


def _read_evidence(arrays: Mapping[str, np.ndarray]) -> Evidence:
    return Evidence(
        remainder=arrays["evidence/remainder"],
        x_spread=arrays["evidence/x_spread"],
        y_spread=arrays["evidence/y_spread"],
        residual=arrays["evidence/residual"],
        root_weight=arrays["evidence/root_weight"],
        log_weights=arrays["evidence/log_weights"],
        meat=arrays.get("evidence/meat"),
        n_clusters=arrays.get("evidence/n_clusters"),
        rounding=arrays.get("evidence/rounding"),
    )
