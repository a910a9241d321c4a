"""The default fit on a CUDA device, against each library's own lstsq and its bare Gram product."""

import multiprocessing
import time
from importlib import import_module
from importlib.util import find_spec
from itertools import product

import arrayfit as af
from benchmarks.data import exact_slopes, regression
from benchmarks.harness import Timing, correct_digits, heading, race, show, to_numpy, wait

SHAPES = [(10_000_000, 100), (1_000_000, 1000)]
LEAST_DIGITS = {"float32": 5, "float64": 12}
# The rows are copies of this many, so the exact answer is cheap and the host needs little memory.
DISTINCT_ROWS = 10_000


def _jax(device):
    jax = import_module("jax")
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_default_matmul_precision", "highest")
    place = jax.devices(device)[0]
    return jax.numpy, place.device_kind, lambda array: jax.device_put(array, place), jax.jit


def _torch(device):
    torch = import_module("torch")
    name = torch.cuda.get_device_name() if device == "cuda" else device
    return torch, name, lambda array: torch.tensor(array, device=device), lambda function: function


def _cupy(device):
    cupy = import_module("cupy")
    name = cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
    return cupy, name, cupy.asarray, lambda function: function


LIBRARIES = {"jax": _jax, "torch": _torch, "cupy": _cupy}


def _time_once(run, judge):
    """For a peer that takes seconds: one warm-up and one timed call."""
    digits, began = judge(run()), time.perf_counter()
    wait(run())
    return Timing(time.perf_counter() - began, digits)


def _problem(library, n, p, dtype):
    """Ways to X and to the centred X on the device; y; and the judge of the slopes."""
    xp, _, to_device, _ = library
    X, y = regression(DISTINCT_ROWS, p, dtype)
    slopes, spread = exact_slopes(X, y)

    def judge(got):
        got = to_numpy(got).ravel()
        return correct_digits(got * spread, slopes * spread) if got.size == p else 0.0

    def tiled(array):
        return xp.tile(to_device(array), (n // DISTINCT_ROWS, *[1] * (array.ndim - 1)))

    return lambda: tiled(X), lambda: tiled(X - X.mean(axis=0)), tiled(y), judge


def _against_gram(library, case, problem, least_digits):
    rows, _, y, judge = problem
    X, gram = rows(), library[3](lambda X: X.T @ X)
    times = race({"ours": lambda: af.fit(X, y).coef, "bare": lambda: gram(X)[:1, :1]}, judge)
    show(case, times["ours"], "bare X.T @ X", times["bare"], least_digits)
    return times["ours"]


def _against_lstsq(library, case, problem, least_digits, ours):
    (xp, _, _, compiled), (_, centred_rows, y, judge) = library, problem
    X, lstsq = centred_rows(), compiled(lambda X, y: xp.linalg.lstsq(X, y[:, None])[0])
    try:
        peer = _time_once(lambda: lstsq(X, y), judge)
    except (RuntimeError, MemoryError, ValueError) as error:
        print(f"| {case} | | | lstsq failed: {str(error).splitlines()[0][:80]} | | | |")
    else:
        show(case, ours, "lstsq", peer, least_digits)


def run_library(name, device="cuda", shapes=SHAPES):
    try:
        library = LIBRARIES[name](device)
    except (RuntimeError, AssertionError) as error:
        raise SystemExit(f"{name} has no CUDA device: {error}") from None
    heading(f"{name} on {library[1]}")
    cases = [
        (library, f"{n:,} × {p}, {dtype}", _problem(library, n, p, dtype), LEAST_DIGITS[dtype])
        for (n, p), dtype in product(shapes, LEAST_DIGITS)
    ]
    # The peers' lstsq comes last, since it can be slow or leave the device unusable.
    for case, ours in zip(cases, [_against_gram(*case) for case in cases], strict=True):
        _against_lstsq(*case, ours)


def main():
    """Each library runs in a process of its own, so that it has all of the device's memory."""
    failures = 0
    for name in filter(find_spec, LIBRARIES):
        process = multiprocessing.get_context("spawn").Process(target=run_library, args=(name,))
        process.start()
        process.join()
        failures += process.exitcode != 0
    raise SystemExit(failures)
