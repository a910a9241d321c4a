"""The arguments of `fit_curve`, checked as far as they can be read."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from arrayfit.backends import Array, Backend, backend_of, is_foreign, tree_map
from arrayfit.backends.precision import DOUBLE, highest_precision
from arrayfit.curves.catalogue import curve_named
from arrayfit.curves.conclusion import CurveOptions
from arrayfit.curves.estimation import CurveArrays
from arrayfit.curves.functions import MeanFunction, NamedCurve
from arrayfit.curves.probing import with_autodiff, without_autodiff
from arrayfit.design.model import Model
from arrayfit.design.reading import read_tables
from arrayfit.design.tables import is_series, require_same_order
from arrayfit.inputs.arrays import dense_array, shared_backend
from arrayfit.inputs.limits import require_in_memory
from arrayfit.linear.options import check_missing


class CurveArguments(NamedTuple):
    backend: Backend
    arrays: CurveArrays
    options: CurveOptions
    model: Model
    names: tuple[str, ...]
    title: str


def read_arguments(
    model: Any, x: Any, y: Any, start: Any, bounds: Any, weights: Any, terms: Any, missing: str
) -> CurveArguments:
    drop_missing = check_missing(missing) == "drop"
    curve = curve_named(model, terms) if isinstance(model, str) else None
    if curve is None and (not callable(model) or terms is not None):
        raise TypeError("model must be a curve's name, or a function f(x, *params) without terms=.")
    several = curve is None and isinstance(x, tuple)  # of predictors, as SciPy's users write them
    predictors = {f"x[{j}]": each for j, each in enumerate(x)} if several else {"x": x}
    require_same_order(**predictors, y=y, weights=weights)
    (x, reader, targets, _), y, weights, _ = read_tables(x, y, weights)
    require_in_memory("fit_curve", x=x, y=y)
    x, y = dense_array(x, "x"), dense_array(y, "y")
    weights = None if weights is None else dense_array(weights, "weights")
    if y.ndim == 2 and y.shape[1] == 1 and x.shape[0] == y.shape[0]:
        y = y[:, 0]
    if x.ndim == 2 and y.ndim == 1 and x.shape[1] == 1:
        x = x[:, 0]
    x_axes = _x_axes(x, y, weights)
    x_axes = x.ndim if several else x_axes
    if x_axes > 1 and (curve or drop_missing):
        wanted = f"model={model!r}" if curve else "missing='drop'"
        raise ValueError(f"x has shape {tuple(x.shape)}, but {wanted} needs one value for each y.")

    names = curve.names if curve else _parameter_names(model, start)
    if y.shape[-1] < len(names) and bounds is None:
        raise ValueError(
            f"there are {y.shape[-1]} points for {len(names)} parameters, {names}. Add points."
        )
    bounds = None if bounds is None else _read_bounds(bounds, names, y)
    if start is None and curve is None:  # as SciPy starts
        start = np.ones(len(names)) if bounds is None else _inside(*bounds)
    if start is not None:  # a minimum does not move with it, so it passes on no derivative
        start = _per_parameter(start, "start", names, y)
        start = backend_of(start).autodiff.detach(start)
    others = {"weights": weights, "start": start, "bounds": bounds and bounds[0]}
    backend = shared_backend({"x": x, "y": y, **others}, numpy_may_lead=True)
    if start is not None and bounds is not None:
        _require_inside(start, bounds, names)

    def padded(array: Array, own_axes: int = 1) -> Array:
        return array[(*[None] * (y.ndim - 1 + own_axes - array.ndim), ...)]

    arrays = CurveArrays(padded(x, x_axes), *tree_map(padded, (y, weights, start, bounds)))
    precision = backend.precision_of(x)
    on_host = all(isinstance(backend_of(a).host_view(a), np.ndarray) for a in (x, y))
    working = DOUBLE if on_host else highest_precision(backend)
    function: MeanFunction | None
    if curve:
        function = NamedCurve(curve, scaled=start is None and bounds is None, eps=working.eps)
    elif function := with_autodiff(model, backend, arrays, precision):
        working = precision
    else:
        function = without_autodiff(model, backend, arrays, working)

    described = Model(
        1 if reader is None else len(reader.names),
        reader.names if reader else None,
        targets,
        reader,
    )
    title = curve.name if curve else getattr(model, "__name__", "<f>")
    options = CurveOptions(function, precision, working, drop_missing)
    return CurveArguments(
        backend, arrays, options, described, names, title if title.isidentifier() else "f"
    )


def _x_axes(x: Array, y: Array, weights: Array | None) -> int:
    """How many of x's axes are its own, and not the batch's."""
    if y.ndim == 0 or 0 in y.shape:
        raise ValueError(f"y has shape {tuple(y.shape)}. It needs a value for each point.")
    *batch, n = y.shape
    if weights is not None and tuple(weights.shape) not in (tuple(y.shape), (n,)):
        raise ValueError(f"weights has shape {tuple(weights.shape)}, but y has {tuple(y.shape)}.")
    own = tuple(
        x.shape[len(batch) :]
        if x.ndim > len(batch) and list(x.shape[: len(batch)]) == batch
        else x.shape
    )
    if n not in own:
        raise ValueError(
            f"x has shape {tuple(x.shape)}, but y has {tuple(y.shape)}, with the points last."
        )
    return len(own)


def _parameter_names(model: Callable[..., Any], start: Any) -> tuple[str, ...]:
    """Those after x. A start says how many, if some have defaults or they are `*params`."""
    try:
        first, *parameters = inspect.signature(model).parameters.values()
        parameters = [first] if first.kind is first.VAR_POSITIONAL else parameters
    except ValueError:
        parameters = []
    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    required = sum(p.default is p.empty for p in positional)
    rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), None)
    count = required
    if start is not None:
        nested = _has_more_than_numbers(start) and any(np.ndim(entry) for entry in start)
        flat = isinstance(start, Mapping | list | tuple) and not nested
        count = len(start) if flat else (1, *np.shape(start))[-1]
    if count == 0 or (rest and start is None):
        raise TypeError("the model's signature does not tell its parameters. Pass start=.")
    if count < required or (count > len(positional) and not rest):
        raise ValueError(
            f"start has {count} values, but the model takes {[p.name for p in positional]} after x."
        )
    return (
        *(p.name for p in positional[:count]),
        *(f"{rest}{j}" for j in range(count - len(positional))),
    )


def _has_more_than_numbers(value: Any) -> bool:
    """Whether it is a list or a tuple that may hold arrays or other lists."""
    return isinstance(value, list | tuple) and not set(map(type, value)) <= {int, float}


def _per_parameter(value: Any, argument: str, names: tuple[str, ...], y: Array) -> Array:
    """(P,), or one row for each member."""
    if is_series(value) and set(getattr(value, "index", ())) == set(names):
        value = dict(value.items())
    if isinstance(value, Mapping):
        if set(value) != set(names):
            raise ValueError(
                f"{argument} names {list(value)}, but the parameters are {list(names)}."
            )
        value = [value[name] for name in names]
    if _has_more_than_numbers(value) and (arrays := [v for v in value if is_foreign(v)]):
        backend = backend_of(arrays[0])
        dtype = backend.float_for(arrays[0].dtype)
        value = backend.xp.stack(
            [
                backend.cast(v if is_foreign(v) else backend.from_host(np.asarray(v, float)), dtype)
                for v in value
            ]
        )
    array = dense_array(value, argument)
    if array.ndim == 0 and (argument != "start" or len(names) == 1):
        array = backend_of(array).xp.broadcast_to(array, (len(names),))
    if tuple(array.shape) not in ((len(names),), (*y.shape[:-1], len(names))):
        raise ValueError(
            f"{argument} has shape {tuple(array.shape)}, but the parameters are {list(names)}."
        )
    return array


def _read_bounds(bounds: Any, names: tuple[str, ...], y: Array) -> tuple[Array, Array]:
    """From `(lower, upper)`, or from `{name: (lower, upper)}`, where None is no bound."""
    if isinstance(bounds, Mapping):
        pairs = dict.fromkeys(names, (None, None)) | dict(bounds)
        bounds = [
            {name: infinite if pair[side] is None else pair[side] for name, pair in pairs.items()}
            for side, infinite in enumerate((-np.inf, np.inf))
        ]
    bounds = (bounds.lb, bounds.ub) if hasattr(bounds, "lb") else bounds
    if not hasattr(bounds, "__len__") or len(bounds) != 2:
        raise ValueError("bounds must be (lower, upper), or {name: (lower, upper)}.")
    lower, upper = (_per_parameter(side, "bounds", names, y) for side in bounds)
    if (values := _on_host(lower, upper)) is not None:
        for *_, j in np.argwhere(~(values[0] <= values[1]))[:1]:
            raise ValueError(
                f"the lower bound of {names[j]!r} must not be above the upper, or NaN."
            )
    return lower, upper


def _on_host(*arrays: Array) -> list[np.ndarray] | None:
    if not all(backend_of(array).is_concrete(array) for array in arrays):
        return None
    return list(np.broadcast_arrays(*(backend_of(array).to_host(array) for array in arrays)))


def _inside(lower: Array, upper: Array) -> np.ndarray:
    if (values := _on_host(lower, upper)) is None:
        raise TypeError("traced bounds need start=.")
    low, high = values
    with np.errstate(invalid="ignore"):
        return np.where(np.isfinite(high - low), (low + high) / 2, np.clip(1.0, low + 1, high - 1))


def _require_inside(start: Array, bounds: tuple[Array, Array], names: tuple[str, ...]) -> None:
    if (values := _on_host(start, *bounds)) is not None:
        for index in np.argwhere((values[0] < values[1]) | (values[0] > values[2]))[:1]:
            own, low, high = (part[tuple(index)] for part in values)
            raise ValueError(
                f"start has {names[index[-1]]} = {own:g}, outside its bounds, {low:g} to {high:g}."
            )
