"""A fit of any kind as a JSON header and named arrays."""

from typing import Any, NamedTuple

import numpy as np

from arrayfit.backends import tree_map
from arrayfit.curves.catalogue import curve_named
from arrayfit.curves.functions import NamedCurve
from arrayfit.curves.result import CurveFit
from arrayfit.inputs.values import on_host, readable
from arrayfit.linear.groups import GroupedFit
from arrayfit.results.fit import Fit
from arrayfit.results.result import Result
from arrayfit.storage.arrays import read_estimates, write_estimates
from arrayfit.storage.designs import read_model, write_model
from arrayfit.storage.values import from_json, to_json


class Record(NamedTuple):
    header: dict[str, Any]
    arrays: dict[str, np.ndarray]


def write_fit(fit: Any) -> Record:
    if not isinstance(fit, Result):
        raise TypeError(
            f"af.save(fit, path) takes a fit first, such as result.fit or accumulator.fit(). "
            f"It got {type(fit).__name__}."
        )
    refusal = "a traced fit cannot be saved. Return it, and save it outside."
    estimates = on_host(tree_map(lambda array: readable(array, refusal), fit._estimates))
    header: dict[str, Any] = {"kind": "linear", "model": write_model(fit._model)}
    if isinstance(fit, GroupedFit):
        groups = fit.groups
        header |= {
            "kind": "grouped",
            "groups": to_json(groups.astype(str) if groups.dtype.kind in "mM" else groups),
            "groups_dtype": groups.dtype.str,
            "groups_column": fit.group_column,
        }
    if isinstance(fit, CurveFit):
        if not isinstance(fit._function, NamedCurve):
            raise TypeError("a curve that is a Python function cannot be saved. Use a named one.")
        header |= {"kind": "curve", "curve": fit.model}
    return Record(header, write_estimates(estimates))


def read_fit(record: Record) -> Result:
    header = record.header
    estimates, model = read_estimates(record.arrays), read_model(header["model"])
    columns = estimates.shift.shape[-1], estimates.line()[2].shape[-2]
    if header["kind"] == "curve":
        curve = curve_named(header["curve"])
        _require_count(*columns, estimates.coef.shape[-1], len(curve.names))
        function = NamedCurve(curve, scaled=estimates.basis_state is not None, eps=estimates.eps)
        return CurveFit(estimates, model, function, curve.names, curve.name)

    _require_count(*columns, model.n_inputs if model.plan is None else model.plan.width)
    if header["kind"] == "linear":
        return Fit(estimates, model)
    dtype = header["groups_dtype"]
    labels = np.fromiter(from_json(header["groups"]), dtype)
    _require_count(len(labels), len(estimates.shift))
    return GroupedFit(estimates, model, tuple(labels.tolist()), dtype, header["groups_column"])


def _require_count(*counts: int) -> None:
    if len(set(counts)) > 1:
        raise ValueError("its arrays do not suit its description")
