"""The greedy search of stepwise selection, on a summary's few rows, on the host."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import solve_triangular


class Rows(NamedTuple):
    """`[X | y]`, with X's columns of unit norm or zero, and y of unit norm."""

    matrix: np.ndarray
    left: float  # the squared norm of y that lies outside them
    noise: np.ndarray  # for each column, the norm below which what is left of it is rounding
    terms: dict[Any, tuple[int, ...]]


class State(NamedTuple):
    """The matrix is rotated so that the basis is triangular in its first rows."""

    matrix: np.ndarray
    terms: tuple[Any, ...] = ()
    basis: tuple[int, ...] = ()  # the terms' independent columns


class Move(NamedTuple):
    action: str  # "start", "add" or "drop"
    term: Any
    rss: float
    rank: int


def search(
    rows: Rows, n: int, cost: float, direction: str, full: bool, most: int
) -> tuple[list[Move], State]:
    """Take the move that lowers `n log(RSS) + cost · rank` most, until none does.

    `most` is the highest rank that leaves a degree of freedom.
    """
    floor = float(np.max(rows.noise, initial=0)) ** 2  # an exact fit cannot be improved

    def criterion(move: Move) -> float:
        return n * math.log(max(move.rss, floor, 1e-300)) + cost * move.rank

    state = _with_terms(rows, State(rows.matrix), rows.terms if full else ())
    path = [Move("start", None, _rss(rows, state), len(state.basis))]
    while True:
        drops = [] if direction == "forward" else list(_drops(rows, state))
        adds = [] if direction == "backward" else [m for m in _adds(rows, state) if m.rank <= most]
        redundant = [move for move in drops if move.rank == len(state.basis)]  # go first, as in R
        best = redundant[-1] if redundant else min((*drops, *adds), key=criterion, default=None)
        if best is None or not (redundant or criterion(best) < criterion(path[-1]) - 1e-7):
            return path, state
        state = (
            _with_terms(rows, state, [best.term])
            if best.action == "add"
            else _without(rows, state, best.term)
        )
        path.append(best._replace(rss=_rss(rows, state), rank=len(state.basis)))


def _rss(rows: Rows, state: State) -> float:
    rest = state.matrix[len(state.basis) :, -1]
    return rows.left + float(rest @ rest)


def _with_terms(rows: Rows, state: State, terms: Iterable[Any]) -> State:
    """By a Householder reflection for each column that is independent of those before it."""
    matrix, basis, terms = state.matrix.copy(), list(state.basis), tuple(terms)
    for column in (j for term in terms for j in rows.terms[term]):
        rest = matrix[len(basis) :]
        mirror = rest[:, column].copy()
        length = float(np.linalg.norm(mirror))
        if length > rows.noise[column]:
            mirror[0] += math.copysign(length, mirror[0])
            rest -= np.outer(mirror / (length * abs(mirror[0])), mirror @ rest)
            basis.append(column)
    return State(matrix, (*state.terms, *terms), tuple(basis))


def _without(rows: Rows, state: State, term: Any) -> State:
    """The terms before it keep their rotation."""
    position = state.terms.index(term)
    earlier = {j for each in state.terms[:position] for j in rows.terms[each]}
    start = State(
        state.matrix, state.terms[:position], tuple(j for j in state.basis if j in earlier)
    )
    return _with_terms(rows, start, state.terms[position + 1 :])


def _adds(rows: Rows, state: State) -> Iterator[Move]:
    rank, rss, taken = len(state.basis), _rss(rows, state), set(state.terms)
    rest = state.matrix[rank:]
    squares, products = np.einsum("ij,ij->j", rest, rest), rest[:, -1] @ rest
    for term, columns in rows.terms.items():
        if term in taken or not any(squares[j] > rows.noise[j] ** 2 for j in columns):
            continue
        if len(columns) == 1:
            yield Move("add", term, rss - products[columns[0]] ** 2 / squares[columns[0]], rank + 1)
        else:
            own = rows._replace(
                terms={term: tuple(range(len(columns)))}, noise=rows.noise[list(columns)]
            )
            added = _with_terms(own, State(rest[:, [*columns, -1]]), [term])
            yield Move("add", term, _rss(rows, added), rank + len(added.basis))


def _drops(rows: Rows, state: State) -> Iterator[Move]:
    rank, rss = len(state.basis), _rss(rows, state)
    if rank < sum(len(rows.terms[term]) for term in state.terms):
        for term in state.terms:  # a dependent column may step in for the one that leaves
            smaller = _without(rows, state, term)
            yield Move("drop", term, _rss(rows, smaller), len(smaller.basis))
        return
    inverse = solve_triangular(state.matrix[:rank, state.basis], np.eye(rank), check_finite=False)
    target, position = state.matrix[:rank, -1], {j: i for i, j in enumerate(state.basis)}
    singly = (inverse @ target) ** 2 / np.einsum("ij,ij->i", inverse, inverse)
    for term in state.terms:
        own = [position[j] for j in rows.terms[term]]
        lost = (
            singly[own[0]]
            if len(own) == 1
            else np.sum((target @ np.linalg.qr(inverse[own].T)[0]) ** 2)
        )
        yield Move("drop", term, rss + float(lost), rank - len(own))
