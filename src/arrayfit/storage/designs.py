"""A fit's way from X to its columns, as JSON."""

import re
from typing import Any

import numpy as np

from arrayfit.design.column_subset import ColumnSubset
from arrayfit.design.encoding import Encoding, Reader, Variable
from arrayfit.design.expansion import BasisPlan
from arrayfit.design.formula_factors import state_keys
from arrayfit.design.formula_matrix import Side
from arrayfit.design.formula_text import (
    LISTED,
    TRANSFORMS,
    Factor,
    Term,
    factors_of,
    is_listed,
    require_small,
    values_in,
)
from arrayfit.design.formulas import FormulaReader
from arrayfit.design.fourier import Fourier
from arrayfit.design.group_reader import GroupReader
from arrayfit.design.limits import MOST_TERMS, require_at_most
from arrayfit.design.model import Model
from arrayfit.design.polynomial import Polynomial
from arrayfit.design.spline import Spline

_BASES: dict[str, Any] = {
    "polynomial": Polynomial,
    "fourier": Fourier,
    "spline": Spline,
    "selection": ColumnSubset,
}
_INTERCEPT = [["literal", "1"]]
_PLAIN_FIELDS = (
    "n_inputs",
    "given_names",
    "targets",
    "has_intercept",
    "cov",
    "penalty",
    "robust_loss",
    "notes",
)


def plain(value: Any) -> Any:
    """As JSON holds it. A mapping becomes pairs, since its keys need not be text."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {"pairs": [[plain(key), plain(entry)] for key, entry in value.items()]}
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    if not isinstance(value, str | int | float | None):
        raise TypeError(
            f"a saved fit cannot hold {value!r}. Levels and labels must be text or numbers."
        )
    return value


def restored(value: Any, sequence: type = tuple) -> Any:
    if isinstance(value, dict):
        return {key: restored(entry, sequence) for key, entry in value["pairs"]}
    return (
        sequence(restored(entry, sequence) for entry in value) if isinstance(value, list) else value
    )


def model_record(model: Model) -> dict[str, Any]:
    fields = {name: plain(getattr(model, name)) for name in _PLAIN_FIELDS}
    return fields | {
        "basis": model.plan and _plan_record(model.plan),
        "table": model.reader and _reader_record(model.reader),
    }


def model_from(record: dict[str, Any]) -> Model:
    fields = {name: restored(record[name]) for name in _PLAIN_FIELDS}
    plan = None
    if (basis := record["basis"]) is not None:
        settings = restored(basis["settings"])
        plan = BasisPlan(
            _BASES[basis["kind"]](**settings), record["n_inputs"], tuple(basis["passed"])
        )
    return Model(**fields, plan=plan, reader=record["table"] and _reader_from(record["table"]))


def _plan_record(plan: BasisPlan) -> dict[str, Any]:
    kind = next((name for name, cls in _BASES.items() if type(plan.basis) is cls), None)
    if kind is None:
        raise TypeError(
            "a basis of Python functions cannot be saved. Use a built-in basis, or a formula with "
            f"the transforms {', '.join(LISTED)}."
        )
    return {"kind": kind, "settings": plain(vars(plan.basis)), "passed": list(plan.passed)}


def _reader_record(reader: Reader) -> dict[str, Any]:
    if isinstance(reader, GroupReader):
        return {
            "pooled": _reader_record(reader.pooled),
            "parts": [part and _reader_record(part) for part in reader.parts],
            "part_of": list(reader.part_of),
        }
    if not isinstance(reader, FormulaReader):
        return {"variables": plain(reader.inputs), "formula": None}
    for name in reader.context:
        raise TypeError(f"the formula uses {name!r} from your program, so it cannot be saved.")
    sides = {"left": reader.left, "right": reader.right}
    for side in sides.values():
        _require_listed(side.terms, reader.variables)
    formula = {name: _side_record(side) for name, side in sides.items()}
    return {
        "variables": plain(reader.variables),
        "formula": formula | {"names": list(reader.names), "ranges": plain(reader.ranges)},
    }


def _reader_from(record: dict[str, Any]) -> Reader:
    if "parts" in record:
        parts = tuple(part and _reader_from(part) for part in record["parts"])
        return GroupReader(_reader_from(record["pooled"]), parts, tuple(record["part_of"]))
    variables = tuple(Variable(*restored(each)) for each in record["variables"])
    if (formula := record["formula"]) is None:
        return Encoding(variables)
    left, right = (_side_from(formula[side], variables) for side in ("left", "right"))
    ranges = restored(formula.get("ranges")) or {}
    return FormulaReader(left, right, variables, {}, tuple(formula["names"]), ranges)


def _side_record(side: Side) -> dict[str, Any]:
    return {
        "terms": [plain(term) or _INTERCEPT for term in side.terms],
        "state": plain(side.state),
        "levels": plain(side.levels),
    }


def _side_from(record: dict[str, Any], variables: tuple[Variable, ...]) -> Side:
    require_at_most(len(record["terms"]) - 1, MOST_TERMS, "its number of terms", "")
    terms = tuple(
        () if term == _INTERCEPT else tuple(map(Factor._make, term)) for term in record["terms"]
    )
    require_small(" ".join(text for method, text in factors_of(terms) if method != "lookup"))
    _require_listed(terms, variables)
    state = restored(record["state"], list)
    for key in (key for factor in factors_of(terms) for key in state_keys(factor)):
        # The format also allows a key with underscores in place of a name in backticks.
        if key not in state and (other := re.sub("`([^`]*)`", _as_identifier, key)) in state:
            state[key] = state[other]
    return Side(terms, state, restored(record["levels"], list))


def _as_identifier(quoted: re.Match[str]) -> str:
    return re.sub(r"\W|^(?=\d)", "_", quoted[1])


def _require_listed(terms: tuple[Term, ...], variables: tuple[Variable, ...]) -> None:
    """Predicting evaluates the terms, so they must not be able to run anything else."""
    factors = factors_of(terms)
    others = [
        f.text for f in factors if f.method not in ("lookup", "python", "numpy") or not is_listed(f)
    ]
    literals = (text for term in terms for method, text in term if method == "literal")
    others += [text for text in literals if not text.isdigit()]
    known = {*(each.name for each in variables), *TRANSFORMS, *LISTED, "np"}
    for text in others or sorted(values_in(factors) - known):
        raise ValueError(
            f"a saved formula cannot hold {text!r}: only column names, arithmetic and the "
            f"transforms {', '.join(LISTED)}."
        )
