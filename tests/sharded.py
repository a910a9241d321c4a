"""Checks on JAX arrays over several devices, which must be set up before JAX starts.

`python sharded.py MESH` uses four devices, and `python sharded.py Auto PORT RANK` two processes.
"""

import re
import sys
import warnings

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from oracle import exact_fit
from problems import conditioned, ordinary

import arrayfit as af

ROWS = 1600


def spread(mesh, *arrays):
    sharding = NamedSharding(mesh, PartitionSpec("rows"))
    return [jax.make_array_from_callback(a.shape, sharding, a.__getitem__) for a in arrays]


def run_without_gathering(function, X, *others):
    """The jitted result, once no device is seen to hold more than its share of the rows."""
    program = jax.jit(function).lower(X, *others).compile()
    shapes = re.findall(r"= \(?\w+\[([\d,]+)\]", program.as_text())
    largest = max(np.prod([int(size) for size in shape.split(",")]) for shape in shapes)
    assert largest < X.size, f"a device holds {largest} entries"
    return program(X, *others)


def check_closed_forms(mesh):
    rng = np.random.default_rng(0)
    weights = rng.uniform(0, 2, ROWS) * (np.arange(ROWS) > 500)
    for condition, solver in [(3, "normal"), (1e10, "auto")]:
        X = conditioned(rng, ROWS, 8, condition) + 3
        y = X @ np.arange(8) + rng.normal(size=ROWS) / condition
        exact, arrays = exact_fit(X, y, weights), spread(mesh, X, y, weights)

        def fit(X, y, weights, solver=solver):
            return af.fit(X, y, weights=weights, solver=solver)

        for result in (fit(*arrays), run_without_gathering(fit, *arrays)):
            assert result.solver == ("normal" if solver == "normal" else "lstsq")
            assert exact.error(result.coef) <= 1
    fitted = run_without_gathering(result.predict, arrays[0])
    assert fitted.sharding.is_equivalent_to(arrays[1].sharding, 1)
    mse = np.average((y - exact.fitted) ** 2, weights=weights)
    assert result.score(*arrays).mse == pytest.approx(mse, rel=1e-3)


def check_derivative(mesh, solver):
    X, y = ordinary(n=ROWS, p=8)
    design = np.c_[X, np.ones(ROWS)]
    coef, inverse = np.linalg.lstsq(design, y)[0], np.linalg.inv(design.T @ design)[0]
    in_X = (np.outer(y - design @ coef, inverse) - np.outer(design @ inverse, coef))[:, :8]
    slope = jax.value_and_grad(lambda X, y: af.fit(X, y, solver=solver).coef[0])
    value, gradient = run_without_gathering(slope, *spread(mesh, X, y))
    assert value == pytest.approx(coef[0], rel=1e-6)
    for shard in gradient.addressable_shards:
        np.testing.assert_allclose(shard.data, in_X[shard.index], atol=1e-8 * np.abs(in_X).max())


def check_eager_calls(mesh):
    X, y = ordinary(n=ROWS, p=8)
    exact = exact_fit(X, y)
    descent = af.fit(*spread(mesh, X), y, solver=af.GradientDescent(batch_size=200))
    np.testing.assert_allclose(descent.coef, exact.coef, rtol=1e-5)
    assert np.isfinite(descent.history).all()
    accumulator = af.Accumulator()
    for half in (slice(0, ROWS // 2), slice(ROWS // 2, None)):
        accumulator.update(*spread(mesh, X[half], y[half]))
    assert exact.error(accumulator.fit().coef) <= 1
    X[1234, 2] = np.nan
    with pytest.raises(ValueError, match="NaN at row 1234, column 2"):
        af.fit(*spread(mesh, X, y))


def main(kind, port=None, rank=None):
    warnings.simplefilter("error")
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_num_cpu_devices", 4 if port is None else 2)
    if port is not None:
        address = f"127.0.0.1:{port}"
        jax.distributed.initialize(
            address,
            num_processes=2,
            process_id=int(rank),
            coordinator_bind_address=address,
            cluster_detection_method="deactivate",
        )
    mesh = jax.make_mesh((4,), ("rows",), axis_types=(AxisType[kind],))
    if port is None:
        check_closed_forms(mesh)
        check_derivative(mesh, "gradient" if kind == "Explicit" else "lstsq")
    else:
        check_derivative(mesh, "auto")
    if port is not None or kind == "Explicit":
        check_eager_calls(mesh)


if __name__ == "__main__":
    main(*sys.argv[1:])
