"""A factor's Python, compiled so that its arithmetic, comparisons and calls go through hooks."""

import ast
import operator
import re
from collections.abc import Callable
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple

from arrayfit.design.formula_text import code_of

ARITHMETIC: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
}
COMPARISONS: dict[type, Callable[..., Any]] = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}


class Call(NamedTuple):
    node: ast.Call
    key: str
    names: frozenset[str]  # all that it refers to
    within: tuple[int, ...]  # the calls of which it is part of a setting, as knots= is


class _Rewriter(ast.NodeTransformer):
    """Builds new nodes, so that each call keeps the tree of its arguments."""

    def __init__(self, quoted: dict[str, str]) -> None:
        self.quoted = quoted
        self.calls: list[Call] = []
        self.within: tuple[int, ...] = ()

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        return self.operation(node, ast.BinOp, "left", "right")

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        return self.operation(node, ast.UnaryOp, "operand")

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        left, *others = map(self.visit, [node.left, *node.comparators])
        if len(others) > 1 or type(node.ops[0]) not in COMPARISONS:
            return ast.Compare(left, node.ops, others)
        return _hook("__compared__", type(node.ops[0]).__name__, [left, *others])

    def operation(self, node: Any, kind: Any, *fields: str) -> Any:
        operands = [self.visit(getattr(node, field)) for field in fields]
        if type(node.op) not in ARITHMETIC:
            return kind(op=node.op, **dict(zip(fields, operands, strict=True)))
        return _hook("__arithmetic__", type(node.op).__name__, operands)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        number, outer = len(self.calls), self.within
        key = re.sub(r"_quoted_\d+_", lambda m: f"`{self.quoted.get(m[0])}`", ast.unparse(node))
        names = (each.id for each in ast.walk(node) if isinstance(each, ast.Name))
        own = frozenset(self.quoted.get(name, name) for name in names)
        self.calls.append(Call(node, key, own, outer))
        function = (
            _hook("__function__", node.func.id, [])
            if isinstance(node.func, ast.Name)
            else self.visit(node.func)
        )
        first = list(map(self.visit, node.args[:1]))
        self.within = (*outer, number)
        settings, keywords = (list(map(self.visit, p)) for p in (node.args[1:], node.keywords))
        self.within = outer
        call = _hook("__call__", number, [function, *first, *settings])
        call.keywords = keywords
        return call


def _hook(name: str, constant: Any, arguments: list[ast.expr]) -> ast.Call:
    return ast.Call(ast.Name(name, ast.Load()), [ast.Constant(constant), *arguments], [])


@lru_cache(4096)
def compiled(text: str) -> tuple[CodeType, list[Call]]:
    code = code_of.__wrapped__(text)  # a tree of its own, which the rewriter changes
    rewriter = _Rewriter(code.quoted)
    tree = ast.fix_missing_locations(ast.Expression(rewriter.visit(code.tree)))
    return compile(tree, "<formula>", "eval"), rewriter.calls
