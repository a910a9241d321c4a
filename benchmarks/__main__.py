"""`python -m benchmarks [SECTION ...]` prints Markdown tables."""

import argparse
import os
import platform
from importlib import import_module
from importlib.metadata import version

from threadpoolctl import threadpool_info

SECTIONS = {
    "tall": "closed_form",
    "small": "small",
    "shapes": "closed_form",
    "memory": "closed_form",
    "gradient": "gradient",
    "evaluate": "metrics",
    "derivative": "layers",
    "batches": "layers",
    "stream": "large",
    "probes": "large",
    "chunks": "large",
    "inference": "statistics",
    "penalties": "selection",
    "robust": "selection",
    "stepwise": "selection",
    "curves": "curves",
    "starts": "curves",
    "files": "command_line",
    "sweep": "sweep",
    "growth": "sweep",
    "chart": "chart",
}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; default all")
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    arguments = parser.parse_args()
    if arguments.device == "gpu":
        if arguments.sections:
            parser.error("--device gpu has no sections")
        import_module("benchmarks.gpu").main()
        return
    sections = arguments.sections or list(SECTIONS)
    if unknown := set(sections) - set(SECTIONS):
        parser.error(f"unknown section {unknown.pop()!r}")
    runs = [getattr(import_module(f"benchmarks.{SECTIONS[name]}"), name) for name in sections]

    kernels = {info["architecture"] for info in threadpool_info() if "architecture" in info}
    print(f"{platform.machine()}, {os.cpu_count()} cores, BLAS kernels {sorted(kernels)}")
    print(", ".join(f"{name} {version(name)}" for name in ("numpy", "jax", "torch")))
    for run in runs:
        run()


if __name__ == "__main__":
    main()
