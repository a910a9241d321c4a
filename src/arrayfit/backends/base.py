"""A backend: a library on a device, a way to call functions there, and five parts."""

from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from arrayfit.backends.blocks import Blocks
from arrayfit.backends.flow import Flow
from arrayfit.backends.handover import Handover
from arrayfit.backends.library import Library
from arrayfit.backends.linalg import Linalg
from arrayfit.backends.transformations import Derivatives
from arrayfit.backends.trees import Tree, tree_map


class Backend(Library):
    """All that the layers above may ask of an array library.

    Attributes:
        linalg: products and factorisations.
        flow: branches and loops that survive a trace.
        blocks: work on blocks of rows, and on parts of a batch.
        autodiff: derivative rules.
        handover: the way to JAX and back, for the gradient solver.
    """

    #: Whether arrays are lazy chunks of another library's, reached only through `blocks.*_chunks`.
    chunked = False

    def __init__(
        self,
        xp: Any,
        device: Any = None,
        *,
        linalg: type[Linalg] = Linalg,
        flow: type[Flow] = Flow,
        blocks: type[Blocks] = Blocks,
        autodiff: type[Derivatives] = Derivatives,
        handover: type[Handover] = Handover,
    ) -> None:
        super().__init__(xp, device)
        self.linalg = linalg(self)
        self.flow = flow(self)
        self.blocks = blocks(self, self.flow)
        self.autodiff = autodiff(self)
        self.handover = handover(self)

    def call(
        self, function: Callable[..., Tree], arrays: Any, options: Hashable, compiled: bool = True
    ) -> Tree:
        """Run `function(engine, arrays, options)` at full precision, and answer in this library.

        The engine is the backend that does the work. Derivatives flow through the call. A function
        that is not `compiled` stays in Python, to drive JAX and to make calls of its own.
        """
        if not compiled:
            self.handover.before_starting_jax()
        with self.full_precision():
            return function(self, tree_map(self.adopt, arrays), options)

    def call_detached(
        self, function: Callable[..., Tree], arrays: Any, options: Hashable, compiled: bool = True
    ) -> Tree:
        """As `call`, but hidden from automatic differentiation, so that it may loop and branch."""
        return self.call(function, arrays, options, compiled)

    def full_precision(self) -> AbstractContextManager[Any]:
        """A context in which arithmetic is IEEE's: not narrowed, and quietly NaN on failure."""
        return np.errstate(all="ignore")  # for every library that is built on NumPy
