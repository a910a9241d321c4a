"""Keeping `torch.compile` out of arrayfit."""

import sys
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

TRACED = (
    "arrayfit branches on values, so a PyTorch trace (make_fx, torch.jit.trace, torch.export, "
    "fullgraph=True, fake tensors or a dispatch mode of your own) would freeze its data into "
    "constants. Call it outside the trace, or use torch.compile, which runs it as a graph break. "
    "To trace a plain fit's predictions, write X @ fit.coef + fit.intercept."
)


def graph_break(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Run eagerly inside a compiled function.

    The compiler would turn NumPy calls into its own, and reorder arithmetic that must stay as is.
    """
    uncompiled: list[Callable[Arguments, Result]] = []

    @wraps(function)
    def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        if "torch._dynamo" not in sys.modules:
            return function(*arguments, **options)
        if not uncompiled:
            uncompiled.append(sys.modules["torch"].compiler.disable(function, reason=TRACED))
        return uncompiled[0](*arguments, **options)

    return call
