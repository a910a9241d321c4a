"""What goes together. Each option says what it needs and what it rules out, and no more."""

from collections.abc import Iterable
from enum import Enum
from itertools import permutations
from typing import NamedTuple


class Need(Enum):
    """Each is the refusal of an `option` with this need, beside an `other` that rules it out."""

    OWN_SOLVER = (
        "{option} has its own solver, for squared error, so it cannot be combined with {other}."
    )
    CLOSED_FORM = "{option} rests on a closed form, so it cannot be combined with {other}."
    NO_PENALTY = "{option} is for an unpenalised fit, so it cannot be combined with {other}."
    LEAST_SQUARES = "{option} is for plain least squares, so it cannot be combined with {other}."
    WEIGHTED_SQUARES = (
        "{option} minimises squared error only, so it cannot take {other}. Use solver='gradient'."
    )
    SECOND_PASS = (
        "{option} reads the rows more than once, but {other} are read once. Leave that option "
        "out, or load the rows."
    )
    ONE_TARGET = "{option} takes one target, not {other}. Fit several apart, or as a batch."
    MORE_ROWS = "{option} needs more rows than {other}."
    IN_MEMORY = "{other}, and {option} would load it whole. {cure}"
    WIDE_IN_MEMORY = "{other}, and {option}, on wide data, would load it whole. {cure}"


class Option(NamedTuple):
    """A choice of the user's, or a property of their data."""

    words: str  # for it in a message
    needs: tuple[Need, ...] = ()
    rules_out: tuple[Need, ...] = ()
    cure: str = ""


def require_compatible(options: Iterable[Option]) -> None:
    for option, other in permutations(options, 2):
        for need in option.needs:
            if need in other.rules_out:
                raise ValueError(
                    need.value.format(option=option.words, other=other.words, cure=other.cure)
                )
