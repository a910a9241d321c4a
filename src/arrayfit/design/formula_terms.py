"""From a formula to its terms, by Wilkinson's rules, on formulaic's syntax tree.

Outside a call, `+ - * / : ^` combine terms, not numbers. R reads `x^2` as `x` and ignores the
removal of a term that is absent. Here, what was surely meant as arithmetic is refused.
"""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any, NoReturn

from arrayfit.design import formula_text
from arrayfit.design.formula_text import Factor, Term, factors_of, formulaic, values_in
from arrayfit.design.limits import MOST_TERMS
from arrayfit.design.tables import suggest

#: Terms in their order, each under its set of factors, since a:b is b:a.
Terms = dict[frozenset[Factor], Term]

# Products that repeat a term cost time too, as in (a + b + c)^3 * (a + b + c)^3.
_MOST_PRODUCTS = 25 * MOST_TERMS


def parse(
    formula: str, columns: list[str], aside: list[str]
) -> tuple[tuple[Term, ...], tuple[Term, ...]]:
    """The targets, and the terms in order of their degree.

    Args:
        columns: of the table. `.` stands for those that are neither on the left nor `aside`.
    """
    targets, text = formula_text.sides_of(formula, columns)
    left = tuple((_factor(_tree(target, is_right=False)),) for target in targets)
    taken = {*aside, *values_in(factors_of(left))}
    algebra = _Algebra(text, columns, taken)
    right = tuple(sorted(algebra.sum(_tree(text, is_right=True), is_top=True).values(), key=len))
    _require_target_on_one_side(left, right, columns)
    return left, right


def named_columns(formula: str, columns: list[str]) -> set[str]:
    """The names that the formula spells out, as against those that `.` stands for."""
    targets, text = formula_text.sides_of(formula, columns)
    trees = [_tree(text, is_right=True), *(_tree(each, is_right=False) for each in targets)]
    return values_in(_factor(token) for tree in trees for token in _tokens(tree))


def _require_target_on_one_side(
    left: tuple[Term, ...], right: tuple[Term, ...], columns: list[str]
) -> None:
    """A change may be regressed on its baseline, `after - before ~ before`, but not on both."""
    inputs = values_in(factors_of(right))
    for target in left:
        own = values_in(target) & set(columns)
        if own and own <= inputs:
            raise ValueError(
                f"{' and '.join(map(repr, sorted(own)))} cannot be on both sides of the formula, "
                "since the fit would need the target to predict it. Remove it from the right."
            )


@cache
def _parser(is_right: bool) -> Any:
    return formulaic().parser.DefaultFormulaParser(include_intercept=is_right)


def _tree(text: str, is_right: bool) -> Any:
    try:
        tree = _parser(is_right).get_ast(text)
        values_in(map(_factor, _tokens(tree)))
    except (RecursionError, MemoryError):
        raise ValueError(formula_text.TOO_DEEP) from None
    except (formulaic().errors.FormulaicError, SyntaxError, LookupError, AttributeError) as error:
        power = re.search(r"[\w.`]+(\([^()]*\))?\s*\*\*\s*(-\s*[\w.]+|0(?![\w.]))", text[:1000])
        cure = f" For a power, write I({power[0].replace('**', '^')})." if power else ""
        raise ValueError(
            f"the formula's part {text!r} cannot be read: {formula_text.plain(error)}{cure}"
        ) from error
    return tree


def _factor(token: Any) -> Factor:
    if _symbol(token):
        raise ValueError("the left side of a formula needs a column, or arithmetic on columns.")
    return Factor("lookup" if token.kind.value == "name" else "python", token.token)


def _symbol(node: Any) -> str | None:
    return node.operator.symbol if hasattr(node, "operator") else None


def _tokens(node: Any) -> Iterator[Any]:
    waiting = [node]
    while waiting:
        if _symbol(node := waiting.pop()):
            waiting += node.args
        else:
            yield node


def _chain(node: Any, symbols: tuple[str, ...]) -> list[tuple[str, Any]]:
    """`a + b - c` as its operands, each after its symbol, without recursing along it."""
    links = []
    while (symbol := _symbol(node)) in symbols and len(node.args) == 2:
        links.append((symbol, node.args[1]))
        node = node.args[0]
    return [("+", node), *reversed(links)]


def _is_one(node: Any) -> bool:
    return not _symbol(node) and node.kind.value == "value" and node.token == "1"


class _ConstantError(Exception):
    """A number stands where a term should."""


class _Algebra:
    def __init__(self, text: str, columns: list[str], taken: set[str]) -> None:
        self.text, self.columns = text, dict.fromkeys(columns)
        self.taken = taken
        self.products, self.has_dot = 0, False

    def sum(self, node: Any, is_top: bool = False) -> Terms:
        terms: Terms = {}
        last = node
        for symbol, operand in _chain(node, ("+", "-")):
            try:
                own = self.operand(operand)
            except _ConstantError:
                if not is_top:
                    raise
                self.refuse(*([operand] if _symbol(operand) else [last, operand]))
            if symbol == "-" and not is_top and _is_one(operand) and frozenset() not in terms:
                self.refuse(node, cure=" To leave out the intercept, write - 1 outside brackets.")
            if symbol == "-":
                self.remove(terms, own, last, operand)
            else:
                terms.update((key, term) for key, term in own.items() if key not in terms)
                _require_few(len(terms))
            last = operand
        return terms

    def operand(self, node: Any) -> Terms:
        symbol = _symbol(node)
        if symbol is None:
            return self.single(node)
        if symbol == ".":
            self.has_dot = True
            return _keyed((Factor("lookup", n),) for n in self.columns if n not in self.taken)
        if symbol == "**":
            return self.power(node)
        if len(node.args) == 1:
            own = self.operand(node.args[0])
            if symbol == "-" and any(own):
                self.refuse(node, sign="-")
            return own if symbol == "+" else {}
        if symbol in ("+", "-"):
            return self.sum(node)
        if symbol in ("*", "/", ":", "in"):
            return self.interaction(node)
        raise ValueError(f"the formula's terms cannot hold {symbol!r}, outside of I().")

    def single(self, token: Any) -> Terms:
        if _is_one(token):
            return _keyed([()])
        factor = _factor(token)
        names = values_in([factor])
        # An unknown name is reported later, with a suggestion.
        if names <= {"pi", "np", "TRUE", "FALSE"} and not names & self.columns.keys():
            raise _ConstantError
        return _keyed([(factor,)])

    def interaction(self, node: Any) -> Terms:
        (_, first), *links = chain = _chain(node, ("*", "/", ":", "in"))
        if any(_is_one(operand) for _, operand in chain):
            raise _ConstantError
        terms = self.operand(first)
        lone: set[Factor] = set(*terms) if len(terms) == 1 else set()  # factors that stood alone
        for symbol, operand in links:
            other = self.operand(operand)
            if len(other) == 1:
                if not lone.isdisjoint(*other):
                    self.refuse(node)
                lone.update(*other)
            if symbol == "in":
                terms, other = other, terms
            if symbol in ("/", "in"):
                terms = terms | self.crossed([tuple(factors_of(terms.values()))], other.values())
            else:
                crossed = self.crossed(terms.values(), other.values())
                terms = crossed if symbol == ":" else _merged(terms, other, crossed)
            _require_few(len(terms))
        return terms

    def power(self, node: Any) -> Terms:
        """All interactions of up to that many terms, each step extending only the newest."""
        base, exponent = self.operand(node.args[0]), node.args[1]
        is_whole = not _symbol(exponent) and exponent.kind.value == "value"
        is_lone = sum(map(bool, base)) < 2 and _symbol(node.args[0]) != "."
        if not (is_whole and exponent.token.isdigit()) or (is_lone and not _is_one(exponent)):
            self.refuse(node)
        terms, newest = dict(base), base
        for _ in range(int(min(float(exponent.token), len(base))) - 1):
            crossed = self.crossed(newest.values(), base.values())
            newest = {key: term for key, term in crossed.items() if key not in terms}
            terms |= newest
            _require_few(len(terms))
        is_product = _symbol(node.args[0]) in ("*", "/")
        if is_product and len(terms) == len(base) and not _is_one(exponent):
            self.refuse(node)
        return terms

    def crossed(self, first: Iterable[Term], second: Iterable[Term]) -> Terms:
        terms: Terms = {}
        second = list(second)
        for one in first:
            for other in second:
                term = tuple(dict.fromkeys(one + other))
                terms.setdefault(frozenset(term), term)
            self.products += len(second) * (1 + len(one) // 8)
            _require_few(len(terms) if self.products <= _MOST_PRODUCTS else self.products)
        return terms

    def remove(self, terms: Terms, removed: Terms, last: Any, node: Any) -> None:
        for key, term in removed.items():
            if terms.pop(key, None) is not None or not term:
                continue
            names = values_in(term)
            unknown = sorted(names - {*self.columns, *formula_text.TRANSFORMS, "np"})
            if self.has_dot and names & self.taken:
                continue  # it would have been in `.`
            cure = (
                suggest(unknown[0], list(self.columns))
                if unknown
                else f"To subtract it, write I({self.spelling(last, node, sign='-')})."
            )
            name = ":".join(factor.text for factor in term)
            raise ValueError(f"the formula removes {name!r}, which is not among its terms. {cure}")

    def refuse(self, *nodes: Any, sign: str = "", cure: str = "") -> NoReturn:
        # formulaic puts a token without a place in the text for the intercept, and for a zero.
        is_placed = all(token.source is not None for node in nodes for token in _tokens(node))
        spelling = self.spelling(*nodes, sign=sign) if is_placed else self.spelling()
        raise ValueError(
            f"in a formula, {spelling} is not arithmetic, since its operators combine terms. "
            f"Write I({spelling.replace(':', '*')}).{cure}"
        ) from None

    def spelling(self, *nodes: Any, sign: str = "") -> str:
        """The nodes as the user wrote them, after `sign` if that stood before them."""
        spans = [t.source_loc for node in nodes for t in _tokens(node) if t.source is not None]
        if not spans:
            return self.text.strip().replace("**", "^")
        start, stop = min(span[0] for span in spans), max(span[1] for span in spans) + 1
        stop += self.text[stop : stop + 1] in ("`", "}")
        depth = lowest = 0
        for character in self.text[start:stop]:
            depth += (character == "(") - (character == ")")
            lowest = min(lowest, depth)
        text = "(" * -lowest + self.text[start:stop] + ")" * (depth - lowest)
        return sign * self.text[:start].rstrip().endswith(sign) + text.replace("**", "^")


def _keyed(terms: Iterable[Term]) -> Terms:
    return {frozenset(term): term for term in terms}


def _merged(*parts: Terms) -> Terms:
    """A term keeps its first spelling."""
    terms: Terms = {}
    for part in parts:
        terms.update((key, term) for key, term in part.items() if key not in terms)
    return terms


def _require_few(count: int) -> None:
    if count > MOST_TERMS + 1:  # and the intercept
        raise ValueError(
            f"the formula makes too many terms: the limit is {MOST_TERMS:,}. Write fewer "
            "interactions, or pass the table to af.fit."
        )
