"""A fit's way from X to its columns, as JSON."""

from typing import Any

import numpy as np

from arrayfit.design.encoding import Encoding, Reader, Variable
from arrayfit.design.expansion import Plan
from arrayfit.design.formula_text import LISTED, TRANSFORMS, formulaic, names_in, unlisted
from arrayfit.design.formulas import FormulaReader
from arrayfit.design.fourier import Fourier
from arrayfit.design.polynomial import Polynomial
from arrayfit.design.selection import Selection
from arrayfit.design.spline import Spline
from arrayfit.linear.model import Model

_BASES: dict[str, Any] = {
    "polynomial": Polynomial,
    "fourier": Fourier,
    "spline": Spline,
    "selection": Selection,
}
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
        plan = Plan(_BASES[basis["kind"]](**settings), record["n_inputs"], tuple(basis["passed"]))
    return Model(**fields, plan=plan, reader=record["table"] and _reader_from(record["table"]))


def _plan_record(plan: Plan) -> dict[str, Any]:
    kind = next((name for name, cls in _BASES.items() if type(plan.basis) is cls), None)
    if kind is None:
        raise TypeError(
            "a basis of Python functions cannot be saved. Use a built-in basis, or a formula with "
            f"the transforms {', '.join(LISTED)}."
        )
    return {"kind": kind, "settings": plain(vars(plan.basis)), "passed": list(plan.passed)}


def _reader_record(reader: Reader) -> dict[str, Any]:
    if not isinstance(reader, FormulaReader):
        return {"variables": plain(reader.inputs), "formula": None}
    for name in reader.context:
        raise TypeError(f"the formula uses {name!r} from your program, so it cannot be saved.")
    sides = {"left": reader.left, "right": reader.right}
    for side in sides.values():
        _require_listed(side.formula, reader.variables)
    formula = {name: _side_record(side) for name, side in sides.items()}
    return {
        "variables": plain(reader.variables),
        "formula": formula | {"names": list(reader.names)},
    }


def _reader_from(record: dict[str, Any]) -> Reader:
    variables = tuple(Variable(*restored(each)) for each in record["variables"])
    if (formula := record["formula"]) is None:
        return Encoding(variables)
    left, right = (_side_from(formula[side], variables) for side in ("left", "right"))
    return FormulaReader(left, right, variables, {}, tuple(formula["names"]))


def _side_record(spec: Any) -> dict[str, Any]:
    levels = {
        name: state["categories"]
        for name, (_, state) in spec.encoder_state.items()
        if "categories" in state
    }
    return {
        "terms": [[[f.eval_method.value, f.expr] for f in term.factors] for term in spec.formula],
        "state": plain(spec.transform_state),
        "levels": plain(levels),
    }


def _side_from(record: dict[str, Any], variables: tuple[Variable, ...]) -> Any:
    library = formulaic()
    types = library.parser.types
    terms = [
        types.Term([types.Factor(text, eval_method=method) for method, text in term])
        for term in record["terms"]
    ]
    formula = library.SimpleFormula(terms, _ordering="none")
    _require_listed(formula, variables)
    encoders = {
        name: (types.Factor.Kind.CATEGORICAL, {"categories": levels})
        for name, levels in restored(record["levels"], list).items()
    }
    return library.ModelSpec(
        formula, transform_state=restored(record["state"], list), encoder_state=encoders
    )


def _require_listed(formula: Any, variables: tuple[Variable, ...]) -> None:
    """Predicting evaluates the terms, so they must not be able to run anything else."""
    literals = [
        f.expr for term in formula for f in term.factors if f.eval_method.value == "literal"
    ]
    unknown = names_in(formula) - {*(each.name for each in variables), *TRANSFORMS, *LISTED, "np"}
    for text in (
        *unlisted(formula),
        *sorted(unknown),
        *(each for each in literals if not each.isdigit()),
    ):
        raise ValueError(
            f"a saved formula cannot hold {text!r}: only column names, arithmetic and the "
            f"transforms {', '.join(LISTED)}."
        )
