"""The header of an earlier format, as the current one has it."""

from typing import Any


def migrated(header: dict[str, Any]) -> dict[str, Any]:
    return _from_version_1(header) if header["version"] == 1 else header


def _from_version_1(header: dict[str, Any]) -> dict[str, Any]:
    """Its coefficients belong to predictors in NumPy's arithmetic, in which True + True is True."""
    formula = (header["model"]["table"] or {}).get("formula")
    for term in formula["right"]["terms"] if formula else ():
        term[:] = [["numpy" if method == "python" else method, text] for method, text in term]
    return header
