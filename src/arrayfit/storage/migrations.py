"""The contents of a file of an earlier format, rewritten as the current format has them."""

import re
from typing import Any

import numpy as np

from arrayfit.design.formula_factors import state_keys
from arrayfit.design.formula_text import factors_of
from arrayfit.storage.designs import read_terms
from arrayfit.storage.records import Record


def migrated(record: Record) -> Record:
    return _from_version_1(record) if record.header["version"] == 1 else record


def _from_version_1(record: Record) -> Record:
    if formula := (record.header["model"]["table"] or {}).get("formula"):
        formula["ranges"] = {"pairs": []}
        _keep_numpy_arithmetic(formula["right"])
        _quote_state_keys(formula["left"])
        _quote_state_keys(formula["right"])
    if record.header["kind"] == "curve":
        return Record(record.header, _curve_arrays(record.arrays, record.header["drops"]))
    return record


def _curve_arrays(old: dict[str, np.ndarray], drops: bool) -> dict[str, np.ndarray]:
    """A curve had arrays of its own, each with two axes after the batch's.

    They held norms, with the largest weight as 1, and not the sum of the weights. Any sum gives the
    same errors if all spreads refer to it, so the number of rows stands in.
    """
    params, status = old["params"][..., 0], old["status"][..., 0, 0]
    root_total = np.sqrt(np.maximum(old["n_obs"], 1)).astype(old["residual"].dtype)
    zeros = np.zeros_like(old["own_root"][..., :1, :])
    arrays = {
        "coef": params,
        "intercept": np.zeros(status.shape, params.dtype),
        "shift": np.zeros_like(params),
        "value_at_shift": np.zeros(status.shape, params.dtype),
        "n_obs": old["n_obs"][..., 0, 0],
        "rank": old["rank"][..., 0, 0],
        "status": status,
        "converged": np.asarray(status <= 1),  # ok, or rank_deficient
        "n_iter": old["steps"][..., 0, 0],
        "aliased": old["aliased"][..., 0],
        "idle": old["idle"][..., 0],
        "whitener": old["own_root"],
        "design_coef": old["own_params"][..., 0],
        "evidence/remainder": zeros,
        "evidence/x_spread": zeros + 1 / root_total,
        "evidence/y_spread": old["y_spread"] / root_total,
        "evidence/residual": old["residual"] / root_total,
        "evidence/root_weight": old["root_largest"] * root_total,
        "evidence/log_weights": old["log_weights"],
        "evidence/rounding": np.where(np.isnan(old["noise"]), np.inf, np.zeros_like(root_total)),
    }
    if "placing" in old:
        arrays["basis_state"] = old["placing"]
    if drops:
        arrays["n_dropped"] = old["n_dropped"][..., 0, 0]
    return arrays


def _keep_numpy_arithmetic(side: dict[str, Any]) -> None:
    """The coefficients belong to predictors in NumPy's arithmetic, in which True + True is True."""
    for term in side["terms"]:
        term[:] = [["numpy" if method == "python" else method, text] for method, text in term]


def _quote_state_keys(side: dict[str, Any]) -> None:
    """The state of scale(`a b`) was kept under scale(a_b)."""

    def as_identifier(quoted: re.Match[str]) -> str:
        return re.sub(r"\W|^(?=\d)", "_", quoted[1])

    state = dict(side["state"]["pairs"])
    for factor in factors_of(read_terms(side["terms"])):
        for key in state_keys(factor):
            old_key = re.sub("`([^`]*)`", as_identifier, key)
            if key not in state and old_key in state:
                side["state"]["pairs"].append([key, state[old_key]])
