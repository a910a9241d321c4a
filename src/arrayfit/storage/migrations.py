"""The contents of a file of an earlier format, rewritten as the current format has them."""

import re
from typing import Any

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
    return record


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
