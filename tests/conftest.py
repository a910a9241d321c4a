import importlib.util
import os
import sys
from pathlib import Path

import jax
import pytest
from libraries import CPU, GPU, QUICKLY

# The GPU tests share one device among libraries and workers.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ["MPLBACKEND"] = "agg"
os.environ.setdefault("XLA_FLAGS", " ".join(f"--{k}={v}".lower() for k, v in QUICKLY.items()))

REFERENCE = Path(
    os.environ.get("ARRAYFIT_REFERENCE", Path(__file__).parents[2] / "shared" / "reference")
)


def _enter(request, monkeypatch):
    with request.param.active(monkeypatch):
        yield request.param


def _params(wanted):
    on_gpu = [pytest.param(lib, marks=pytest.mark.gpu) for lib in GPU if wanted(lib)]
    # Each traced test compiles. Users run JAX with x64 off, so that one is in the quick set.
    on_cpu = [
        pytest.param(lib, marks=[pytest.mark.slow] * (lib.traced and lib.float64))
        for lib in filter(wanted, CPU)
    ]
    return {"params": [*on_cpu, *on_gpu], "ids": str}


@pytest.fixture(**_params(lambda lib: True))
def lib(request, monkeypatch):
    """Each array library, in each way that reaches different code."""
    yield from _enter(request, monkeypatch)


@pytest.fixture(**_params(lambda lib: not lib.traced))
def eager(request, monkeypatch):
    """The libraries in which a fit can raise and warn."""
    yield from _enter(request, monkeypatch)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    if "matplotlib.pyplot" in sys.modules:
        sys.modules["matplotlib.pyplot"].close("all")


@pytest.fixture
def optimised(monkeypatch):
    """Compiled as for users, since fused arithmetic rounds differently."""
    monkeypatch.setattr("libraries.optimised", True)


@pytest.fixture(scope="module", autouse=True)
def _forget_compiled_programs():
    """The tests' own jitted functions would otherwise use up the process's memory mappings."""
    yield
    jax.clear_caches()


@pytest.fixture(scope="session")
def reference():
    """The folder of other people's data, which is not part of the project."""
    if not REFERENCE.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            f"no reference data at {REFERENCE}; set ARRAYFIT_REFERENCE"
        )
    return REFERENCE


@pytest.fixture(scope="session")
def cases(reference):
    """Inputs on which popular tools fail, with their exact answers."""
    spec = importlib.util.spec_from_file_location("cases", reference.parent / "cases.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture
def small_blocks(monkeypatch):
    """Blocks of a few hundred entries, so that small inputs are merged, and on threads."""
    parts = ["blocks.Blocks", "numpy.blocks.NumpyBlocks", "jax.blocks.JaxBlocks"]
    if importlib.util.find_spec("torch"):
        parts.append("torch.blocks.CpuBlocks")
    for part in parts:
        monkeypatch.setattr(f"arrayfit.backends.{part}.block_entries", 300)
        monkeypatch.setattr(f"arrayfit.backends.{part}.elementwise_entries", 300)
