"""The GPU path: what can be checked on any machine, and then what needs the hardware."""

import os
import re
import subprocess
import sys

import jax
import numpy as np
import optax
import pytest
from libraries import GPU, host
from oracle import exact_fit
from problems import ordinary

import arrayfit as af
from arrayfit.backends.flow import Flow
from arrayfit.backends.jax import JAX


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    """JAX takes the branches that it takes on an accelerator."""
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr("arrayfit.backends.jax.JaxBackend._is_on_host", lambda *_: False)


def lowered_for_cuda(function, *shapes):
    arguments = (jax.ShapeDtypeStruct(shape, "f4") for shape in shapes)
    return jax.jit(function).trace(*arguments).lower(lowering_platforms=("cuda",)).as_text()


@pytest.mark.parametrize(
    ("n", "p", "options"),
    [
        (9001, 12, {}),
        (11, 31, {}),
        (9001, 12, {"solver": "gradient"}),
        (9001, 12, {"loss": optax.log_cosh}),
    ],
)
def test_every_product_has_the_highest_precision(as_on_a_gpu, n, p, options):
    def loss(X, Y, weights, alpha):
        fit = af.fit(X, Y, weights=weights, penalty=af.Ridge(alpha), **options)
        return fit.score(X, Y, weights).r2.sum()

    with jax.default_matmul_precision("tensorfloat32"):
        gradient = jax.grad(jax.jit(loss), (0, 1, 2, 3))
        both = lambda *a: (loss(*a), jax.jvp(gradient, a, a))  # noqa: E731
        text = lowered_for_cuda(both, (n, p), (n, 2), (n,), (2,))
    products = re.findall(r"stablehlo\.dot_general.*", text)
    assert len(products) > 20
    assert [line for line in products if "precision = [HIGHEST, HIGHEST]" not in line] == []


@pytest.mark.parametrize(("n", "p"), [(30_000_000, 100), (2**31 + 10**8, 1)])
def test_no_factorisation_sees_2_to_the_31_entries(as_on_a_gpu, n, p):
    text = lowered_for_cuda(af.fit, (n, p), (n,))
    shapes = re.findall(r"geqrf.*?\(tensor<(\d+)x(\d+)x", text)
    assert shapes
    assert max(int(rows) * int(columns) for rows, columns in shapes) < 2**27


@pytest.mark.parametrize("solver", ["auto", "gradient"])
@pytest.mark.slow
def test_nothing_crosses_the_transfer_guard(as_on_a_gpu, solver):
    arrays = ordinary(n=5003, p=9, dtype="float32")
    X, y = jax.device_put(arrays)

    def run(X, y):
        fit = af.fit(X, y, solver=solver, penalty=af.Ridge(0.5))
        return fit.coef, fit.converged, fit.score(X, y)

    with jax.transfer_guard("disallow"):
        results = run(X, y), jax.jit(run)(X, y)
    for coef, converged, _ in results:
        assert converged
        np.testing.assert_allclose(coef, exact_fit(*arrays, ridge=0.5).coef, rtol=1e-4)


@pytest.mark.parametrize("platform", ["cpu", "cuda"])
def test_lapack_takes_one_member_at_a_time_only_on_the_cpu(as_on_a_gpu, platform):
    """Batched calls there can deadlock, whichever platform is JAX's default."""
    grams = jax.ShapeDtypeStruct((7, 20, 20), "f4")
    traced = jax.jit(jax.vmap(JAX.linalg.cholesky)).trace(grams)
    text = traced.lower(lowering_platforms=(platform,)).as_text()
    assert ("stablehlo.while" in text) == (platform == "cpu")


def test_a_gradient_fit_of_numpy_arrays_leaves_the_default_device_alone():
    script = """
import jax, numpy as np, arrayfit as af
jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_default_device", jax.devices()[1])
with jax.transfer_guard_device_to_device("disallow"):
    assert af.fit(np.arange(5.0), np.arange(5.0), solver="gradient").converged
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_host_synchronisations_do_not_grow_with_the_blocks(monkeypatch, small_blocks):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr("arrayfit.backends.torch.TorchBackend._is_on_host", lambda *_: False)
    waits, possibly = [], Flow.possibly
    monkeypatch.setattr(Flow, "possibly", lambda *a: waits.append(1) or possibly(*a))
    af.fit(*map(torch.tensor, ordinary(n=5000, dtype="float32")))
    assert 0 < len(waits) <= 10


@pytest.mark.parametrize("chosen", [None, "true"])
def test_jax_does_not_preallocate_for_a_tensor_unless_asked(chosen):
    pytest.importorskip("torch")
    name = "XLA_PYTHON_CLIENT_PREALLOCATE"
    script = f"""
import os, jax, torch, arrayfit as af
def devices(*_):
    print(os.environ["{name}"], flush=True)
    os._exit(0)
jax.devices = devices
assert not jax._src.xla_bridge.backends_are_initialized()
af.fit(torch.arange(5.0), torch.arange(5.0), solver="gradient")
"""
    environment = {key: value for key, value in os.environ.items() if key != name}
    environment |= {name: chosen} if chosen else {}
    result = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert result.stdout.decode().strip() == (chosen or "false"), result.stderr


@pytest.mark.gpu
@pytest.mark.parametrize("gpu", GPU, ids=str)
def test_more_than_2_to_the_31_entries(gpu, monkeypatch):
    X, y = ordinary(n=2000, p=20, dtype="float32")
    with gpu.active(monkeypatch):
        xp = __import__(gpu.module) if gpu.module != "jax" else jax.numpy
        copies = 2**31 // X.size + 1
        fit = af.fit(xp.tile(gpu.array(X), (copies, 1)), xp.tile(gpu.array(y), (copies,)))
        assert exact_fit(X, y).error(host(fit.coef)) <= 1
