"""Branches and loops that survive a trace: `backend.flow`."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from arrayfit.backends.library import Part
from arrayfit.backends.trees import Array, Tree, tree_map


class Flow(Part):
    """A flag has shape (..., 1, 1): one for each member of a batch."""

    def possibly(self, flag: Array) -> bool:
        """False only if `flag` is known to be false everywhere."""
        return not self.library.is_concrete(flag) or bool(self.xp.any(flag))

    def at_most(self, counts: Array, bound: int) -> int:
        """A size that holds every count: the largest of them, if it can be read."""
        return min(int(self.xp.max(counts)), bound) if self.library.is_concrete(counts) else bound

    def select(self, flag: Array, new: Tree, old: Tree) -> Tree:
        return tree_map(lambda a, b: self.xp.where(flag, a, b), new, old)

    def when(self, flag: Array, compute: Callable[[], Tree], otherwise: Tree) -> Tree:
        """`compute()` for flagged members. It runs only if there is one."""
        return self.select(flag, compute(), otherwise) if self.possibly(flag) else otherwise

    def loop(
        self, active: Callable[[Tree], Array], step: Callable[[Tree], Tree], state: Tree
    ) -> Tree:
        """Step each member of the state for as long as it is active."""
        while self.possibly(flag := active(state)):
            state = self.select(flag, step(state), state)
        return state

    def eagerly(self) -> AbstractContextManager[Any]:
        """A context in which what does not depend on a traced value can be read."""
        return nullcontext()
