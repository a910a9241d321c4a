"""A fit's names, options and way from X to its columns, as the key `model` of a file's header."""

from typing import Any

from arrayfit.design.basis import Basis
from arrayfit.design.column_subset import ColumnSubset
from arrayfit.design.encoding import Encoding, Reader, Variable
from arrayfit.design.expansion import BasisPlan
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
from arrayfit.storage.values import from_json, to_json

_INTERCEPT = [["literal", "1"]]


def write_model(model: Model) -> dict[str, Any]:
    return {
        "n_inputs": to_json(model.n_inputs),
        "given_names": to_json(model.given_names),
        "targets": to_json(model.targets),
        "has_intercept": to_json(model.has_intercept),
        "cov": model.cov,
        "penalty": model.penalty,
        "robust_loss": model.robust_loss,
        "notes": to_json(model.notes),
        "basis": model.plan and _write_plan(model.plan),
        "table": model.reader and _write_reader(model.reader),
    }


def read_model(record: dict[str, Any]) -> Model:
    plan = None
    if (basis := record["basis"]) is not None:
        plan = BasisPlan(_read_basis(basis), record["n_inputs"], tuple(basis["passed"]))
    return Model(
        n_inputs=record["n_inputs"],
        given_names=from_json(record["given_names"]),
        targets=from_json(record["targets"]),
        has_intercept=record["has_intercept"],
        cov=record["cov"],
        penalty=record["penalty"],
        robust_loss=record["robust_loss"],
        notes=from_json(record["notes"]),
        plan=plan,
        reader=record["table"] and _read_reader(record["table"]),
    )


def _write_plan(plan: BasisPlan) -> dict[str, Any]:
    basis = plan.basis  # a subclass may have other columns, so only the exact types will do
    settings: dict[str, Any]
    if type(basis) is Polynomial:
        kind, settings = "polynomial", {"degree": basis.degree, "form": basis.form}
    elif type(basis) is Fourier:
        kind, settings = "fourier", {"terms": basis.terms, "period": basis.period}
    elif type(basis) is Spline:
        kind, settings = "spline", {"knots": basis.knots}
    elif type(basis) is ColumnSubset:
        kind, settings = "selection", {"selected": basis.selected}
    else:
        raise TypeError(
            "a basis of Python functions cannot be saved. Use a built-in basis, or a formula with "
            f"the transforms {', '.join(LISTED)}."
        )
    return {"kind": kind, "settings": to_json(settings), "passed": list(plan.passed)}


def _read_basis(record: dict[str, Any]) -> Basis:
    settings = from_json(record["settings"])
    match record["kind"]:
        case "polynomial":
            return Polynomial(settings["degree"], form=settings["form"])
        case "fourier":
            return Fourier(settings["terms"], settings["period"])
        case "spline":
            return Spline(settings["knots"])
        case "selection":
            return ColumnSubset(settings["selected"])
    raise ValueError(f"there is no basis {record['kind']!r}")


def _write_reader(reader: Reader) -> dict[str, Any]:
    if isinstance(reader, GroupReader):
        return {
            "pooled": _write_reader(reader.pooled),
            "parts": [part and _write_reader(part) for part in reader.parts],
            "part_of": list(reader.part_of),
        }
    if not isinstance(reader, FormulaReader):
        return {"variables": _write_variables(reader.inputs), "formula": None}
    for name in reader.context:
        raise TypeError(f"the formula uses {name!r} from your program, so it cannot be saved.")
    formula = {
        "left": _write_side(reader.left, reader.variables),
        "right": _write_side(reader.right, reader.variables),
        "names": list(reader.names),
        "ranges": to_json(reader.ranges),
    }
    return {"variables": _write_variables(reader.variables), "formula": formula}


def _read_reader(record: dict[str, Any]) -> Reader:
    if "parts" in record:
        return GroupReader(
            pooled=_read_reader(record["pooled"]),
            parts=tuple(part and _read_reader(part) for part in record["parts"]),
            part_of=tuple(record["part_of"]),
        )
    variables = _read_variables(record["variables"])
    if (formula := record["formula"]) is None:
        return Encoding(variables)
    return FormulaReader(
        left=_read_side(formula["left"], variables),
        right=_read_side(formula["right"], variables),
        variables=variables,
        context={},
        names=tuple(formula["names"]),
        ranges=from_json(formula["ranges"]),
    )


def _write_variables(variables: tuple[Variable, ...]) -> list[Any]:
    return to_json([[v.name, v.is_date, v.levels, v.has_baseline] for v in variables])


def _read_variables(records: list[Any]) -> tuple[Variable, ...]:
    return tuple(
        Variable(name=name, is_date=is_date, levels=levels, has_baseline=has_baseline)
        for name, is_date, levels, has_baseline in from_json(records)
    )


def _write_side(side: Side, variables: tuple[Variable, ...]) -> dict[str, Any]:
    _require_listed(side.terms, variables)
    terms = [[[factor.method, factor.text] for factor in term] for term in side.terms]
    return {
        "terms": [term or _INTERCEPT for term in terms],
        "state": to_json(side.state),
        "levels": to_json(side.levels),
    }


def _read_side(record: dict[str, Any], variables: tuple[Variable, ...]) -> Side:
    terms = read_terms(record["terms"])
    _require_listed(terms, variables)
    return Side(
        terms=terms,
        state=from_json(record["state"], list),
        levels=from_json(record["levels"], list),
    )


def read_terms(records: list[Any]) -> tuple[Term, ...]:
    """One side of a formula, if it is small enough to be parsed."""
    require_at_most(len(records) - 1, MOST_TERMS, "its number of terms", "")
    terms = tuple(
        () if term == _INTERCEPT else tuple(Factor(method=m, text=text) for m, text in term)
        for term in records
    )
    require_small(" ".join(f.text for f in factors_of(terms) if f.method != "lookup"))
    return terms


def _require_listed(terms: tuple[Term, ...], variables: tuple[Variable, ...]) -> None:
    """Predicting evaluates the terms, so they must not be able to run anything else."""
    factors = factors_of(terms)
    others = [
        f.text for f in factors if f.method not in ("lookup", "python", "numpy") or not is_listed(f)
    ]
    literals = (f.text for term in terms for f in term if f.method == "literal")
    others += [text for text in literals if not text.isdigit()]
    known = {*(each.name for each in variables), *TRANSFORMS, *LISTED, "np"}
    for text in others or sorted(values_in(factors) - known):
        raise ValueError(
            f"a saved formula cannot hold {text!r}: only column names, arithmetic and the "
            f"transforms {', '.join(LISTED)}."
        )
