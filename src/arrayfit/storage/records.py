"""A fit as a JSON header and named arrays."""

from typing import Any

import numpy as np

from arrayfit.backends import tree_map
from arrayfit.backends.precision import DOUBLE, SINGLE
from arrayfit.curves.catalogue import curve_named
from arrayfit.curves.conclusion import CurveEstimates, CurveOptions
from arrayfit.curves.functions import NamedCurve
from arrayfit.curves.result import CurveFit
from arrayfit.inputs.values import on_host, readable
from arrayfit.linear.groups import GroupedFit
from arrayfit.results.estimates import Estimates, Evidence
from arrayfit.results.fit import Fit
from arrayfit.storage.designs import model_from, model_record, plain, restored

_PRECISIONS = {each.name: each for each in (SINGLE, DOUBLE)}
_EVIDENCE = "evidence/"


def to_record(fit: Any) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    if not isinstance(fit, Fit | CurveFit):
        raise TypeError(
            f"af.save(fit, path) takes a fit first, such as result.fit or accumulator.fit(). "
            f"It got {type(fit).__name__}."
        )
    refusal = "a traced fit cannot be saved. Return it, and save it outside."
    estimates: Any = tree_map(lambda array: readable(array, refusal), fit._estimates)
    arrays = on_host(estimates)._asdict()
    if (evidence := arrays.pop("evidence", None)) is not None:
        arrays |= {_EVIDENCE + name: array for name, array in evidence._asdict().items()}
    arrays = {name: np.asarray(array) for name, array in arrays.items() if array is not None}

    header: dict[str, Any] = {
        "kind": "linear",
        "arrays": list(arrays),
        "model": model_record(fit._model),
    }
    if isinstance(fit, GroupedFit):
        labels = fit.groups.astype(str) if fit.groups.dtype.kind in "mM" else fit._labels
        header |= {
            "kind": "grouped",
            "groups": plain(labels),
            "groups_dtype": fit._label_dtype,
            "groups_column": fit._column,
        }
    if isinstance(fit, CurveFit):
        function, precision, working, drop_missing = fit._options
        if not isinstance(function, NamedCurve):
            raise TypeError("a curve that is a Python function cannot be saved. Use a named one.")
        header |= {
            "kind": "curve",
            "curve": fit.model,
            "precisions": [precision.name, working.name],
            "drops": drop_missing,
        }
    return header, arrays


def from_record(header: dict[str, Any], arrays: dict[str, np.ndarray]) -> Fit | CurveFit:
    if set(arrays) != set(header["arrays"]) or any(
        a.dtype.kind not in "bif" for a in arrays.values()
    ):
        raise ValueError("its arrays are not those that it lists")
    model = model_from(header["model"])
    if header["kind"] == "curve":
        curve, found = (
            curve_named(header["curve"]),
            CurveEstimates(*map(arrays.get, CurveEstimates._fields)),
        )
        precision, working = (_PRECISIONS[name] for name in header["precisions"])
        function = NamedCurve(curve, scaled=found.placing is not None, eps=working.eps)
        _require_count(found.params.shape[-2], found.own_params.shape[-2], len(curve.names))
        options = CurveOptions(function, precision, working, header["drops"])
        return CurveFit(found, model, options, curve.names, curve.name)

    evidence = Evidence(*(arrays.get(_EVIDENCE + name) for name in Evidence._fields))
    estimates = Estimates._make(map(arrays.get, Estimates._fields))
    estimates = estimates._replace(evidence=None if evidence.residual is None else evidence)
    width = model.n_inputs if model.plan is None else model.plan.width
    _require_count(estimates.shift.shape[-1], estimates.line()[2].shape[-2], width)
    if header["kind"] == "linear":
        return Fit(estimates, model)
    dtype = header["groups_dtype"]
    labels = np.fromiter(restored(header["groups"]), dtype)
    _require_count(len(labels), len(estimates.shift))
    return GroupedFit(estimates, model, tuple(labels.tolist()), dtype, header["groups_column"])


def _require_count(*counts: int) -> None:
    if len(set(counts)) > 1:
        raise ValueError("its arrays do not suit its description")
