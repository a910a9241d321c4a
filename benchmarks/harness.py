"""Timing, checking and printing."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

# Idle BLAS and OpenMP threads spin for a while, and would slow whoever runs next.
_SETTLE_SECONDS = 0.15
_ROUNDS = 2
# The first call after a pause faults in fresh memory, which is slow on a virtual machine.
_FEWEST_CALLS = 3
_ROUND_SECONDS = 0.25


@dataclass(frozen=True)
class Timing:
    seconds: float
    digits: float


def to_numpy(result: Any) -> np.ndarray:
    """The result on the host."""
    if hasattr(result, "detach"):
        result = result.detach().cpu()
    return np.asarray(result.get() if hasattr(result, "get") else result)


def wait(result: Any) -> None:
    """Until an asynchronous library has finished."""
    if hasattr(result, "block_until_ready"):
        result.block_until_ready()
    else:
        to_numpy(result)


def correct_digits(result: Any, exact: np.ndarray) -> float:
    """Of the worst entry, relative to the largest."""
    error = np.abs(to_numpy(result).reshape(exact.shape) - exact).max() / np.abs(exact).max()
    return float(np.clip(-np.log10(max(error, 1e-16)), 0, 16)) if np.isfinite(error) else 0.0


def race(runs: dict[str, Callable[[], Any]], judge: Callable[[Any], float]) -> dict[str, Timing]:
    """The best warm time of each run, taken in alternating rounds, and its correct digits."""
    digits = {name: judge(run()) for name, run in runs.items()}
    times: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(_ROUNDS):
        for name, run in runs.items():
            time.sleep(_SETTLE_SECONDS)
            deadline, enough = (
                time.perf_counter() + _ROUND_SECONDS,
                len(times[name]) + _FEWEST_CALLS,
            )
            while (began := time.perf_counter()) < deadline or len(times[name]) < enough:
                wait(run())
                times[name].append(time.perf_counter() - began)
    return {name: Timing(min(times[name]), digits[name]) for name in runs}


def show(case: str, ours: Timing, peer_name: str, peer: Timing, least_digits: float) -> float:
    """Print one row, and return how many times faster arrayfit was."""
    if ours.digits < least_digits:
        raise SystemExit(f"{case}: arrayfit got {ours.digits:.1f} digits, not {least_digits}")
    ratio = peer.seconds / ours.seconds
    print(
        f"| {case} | {ours.seconds * 1e3:.3g} | {ours.digits:.1f} | {peer_name} "
        f"| {peer.seconds * 1e3:.4g} | {peer.digits:.1f} | {ratio:.2f}× |",
        flush=True,
    )
    return ratio


def heading(title: str) -> None:
    print(f"\n## {title}\n\n| case | ms | digits | peer | its ms | its digits | speed-up |")
    print("|---|--:|--:|---|--:|--:|--:|", flush=True)
