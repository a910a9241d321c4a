"""A formula's text as Python, and what its factors may do when they are evaluated."""

import ast
import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from arrayfit.design.limits import MOST_BRACKETS, MOST_CHARACTERS, MOST_OPERATIONS, require_at_most

_NUMPY = (
    "log",
    "log2",
    "log10",
    "log1p",
    "exp",
    "exp2",
    "sqrt",
    "abs",
    "sin",
    "cos",
    "tan",
    "tanh",
)
#: Beside formulaic's own, whose exp10 is x¹⁰.
TRANSFORMS: dict[str, Any] = {
    **{name: getattr(np, name) for name in (*_NUMPY, "pi")},
    "exp10": lambda x: 10.0**x,
    "TRUE": True,
    "FALSE": False,
}
#: Each treats a row alone, or keeps as numbers what it learned of the others.
LISTED = (*_NUMPY, "exp10", "I", "C", "center", "scale", "poly", "bs", "cr", "cc")
_QUOTED = re.compile(r"""(`[^`]*`|"[^"]*"|'[^']*')""")
# formulaic would read 1e-3 as a name, less three.
_SCIENTIFIC = re.compile(r"(?<![\w.])\d+\.?\d*[eE][+-]?\d\d?(?!\w)")
_LARGEST_SETTING = 1000
_STEPS = {**dict.fromkeys("([{", 1), **dict.fromkeys(")]}", -1)}
_SHORTEN = "Compute a part of it as a column of the table."
TOO_DEEP = (
    f"a term of the formula is too deep: the limit is {MOST_OPERATIONS} operations, one upon the "
    f"other. {_SHORTEN}"
)


CODE = ("python", "numpy")  # the methods whose text is run


class Factor(NamedTuple):
    # "lookup" for a column's bare name, or "python". A saved fit may also have "literal", and
    # "numpy" for Python without the rules of `formula_factors`.
    method: str
    text: str


#: A product of factors. The intercept has none.
Term = tuple[Factor, ...]


class Code(NamedTuple):
    """A factor that is Python."""

    tree: ast.expr
    quoted: dict[str, str]  # for each stand-in in the tree, the name that was in backticks
    values: frozenset[str]  # the names of columns and constants
    functions: frozenset[str]  # the names that are called, which a column cannot hide


def formulaic() -> Any:
    import formulaic.transforms  # loads pandas

    return formulaic


def require_small(text: str) -> None:
    cure = "Write . for all other columns, or pass the table to af.fit."
    require_at_most(len(text), MOST_CHARACTERS, "the formula's length in characters", cure)
    brackets = re.findall(r"[][(){}]", "".join(_QUOTED.split(text)[::2]))
    depth = max(accumulate(map(_STEPS.__getitem__, brackets)), default=0)
    require_at_most(depth, MOST_BRACKETS, "the depth of the formula's brackets", _SHORTEN)


def sides_of(formula: str, columns: list[str]) -> tuple[list[str], str]:
    """Each target, and the right side. The left is arithmetic, and `cbind(a, b)` is two targets."""
    if not isinstance(formula, str):
        raise TypeError(f"formula must be text such as 'y ~ x', not {type(formula).__name__}.")
    require_small(formula)
    sides = _split(_as_python(formula, columns), "~")
    if len(sides) != 2 or not all(map(str.strip, sides)) or len(_split(sides[1], "|")) > 1:
        raise ValueError(f"the formula {formula!r} needs the form 'target ~ terms', with no '|'.")
    several = re.fullmatch(r"\s*cbind\((.*)\)\s*", sides[0], re.DOTALL)
    targets = [each.strip() for each in (_split(several[1], ",") if several else sides[:1])]
    return [t if re.fullmatch(r"\w+|`[^`]*`", t) else f"I({t})" for t in targets], sides[1]


def _as_python(formula: str, columns: list[str]) -> str:
    """R's `^` is a power where Python's is a bitwise operator, and R's names may hold dots."""
    dotted = {name for name in columns if "." in name}

    def translate(code: str) -> str:
        code = re.sub(r"\b(as\.)?factor\(", "C(", code.replace("^", "**"))
        code = _SCIENTIFIC.sub(lambda m: np.format_float_positional(float(m[0]), trim="0"), code)
        return re.sub(r"[^\W\d][\w.]*", lambda m: f"`{m[0]}`" if m[0] in dotted else m[0], code)

    pieces = _QUOTED.split(re.sub(r"""\bQ\((["'])(.*?)\1\)""", r"`\2`", formula))
    return "".join(piece if i % 2 else translate(piece) for i, piece in enumerate(pieces))


def _split(text: str, mark: str) -> list[str]:
    """At each mark outside quotes and brackets."""
    parts, depth = [""], 0
    for i, piece in enumerate(_QUOTED.split(text)):
        for token in [piece] if i % 2 else piece:
            depth += _STEPS.get(token, 0)
            if token == mark and depth == 0:
                parts.append("")
            else:
                parts[-1] += token
    return parts


@lru_cache(4096)
def code_of(text: str) -> Code:
    pieces, quoted = _QUOTED.split(text), {}
    for i, piece in enumerate(pieces):
        if i % 2 and piece[0] == "`":
            pieces[i] = f" _quoted_{i}_ "
            quoted[pieces[i].strip()] = piece[1:-1]
    try:
        tree = ast.parse("".join(pieces).strip(), mode="eval").body
    except (RecursionError, MemoryError):  # as Python's parser reports depth
        raise ValueError(TOO_DEEP) from None
    level: list[ast.AST] = [tree]
    for _ in range(MOST_OPERATIONS + 3):  # the call around them, a name, and its context
        level = [child for node in level for child in ast.iter_child_nodes(node)]
        if not level:
            break
    else:
        raise ValueError(TOO_DEEP)
    called = {node.func for node in ast.walk(tree) if isinstance(node, ast.Call)}
    names = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
    values = frozenset(quoted.get(node.id, node.id) for node in names if node not in called)
    return Code(tree, quoted, values, frozenset(node.id for node in names if node in called))


def factors_of(terms: Iterable[Term]) -> list[Factor]:
    """Those that have a value for each row."""
    return list(dict.fromkeys(f for term in terms for f in term if f.method != "literal"))


def values_in(factors: Iterable[Factor]) -> set[str]:
    """The columns and constants that the factors refer to."""
    return {
        name
        for method, text in factors
        for name in (code_of(text).values if method in CODE else [text])
    }


def functions_in(factors: Iterable[Factor]) -> set[str]:
    return {name for method, text in factors if method in CODE for name in code_of(text).functions}


def declared_name(factor: Factor) -> str | None:
    """The column in `C(column, ...)`."""
    found = factor.method in CODE and re.match(r"C\((?:`([^`]*)`|(\w+))[,)]", factor.text)
    return found[1] or found[2] if found else None


def is_listed(factor: Factor) -> bool:
    """Whether it is no more than names, arithmetic and the listed transforms."""
    method, text = factor
    return method == "lookup" or (not _hides_code(text) and _is_plain(code_of(text).tree))


def _hides_code(text: str) -> bool:
    """Backticks inside a string or a comment would show another tree than the one that runs."""
    outside = "".join(_QUOTED.split(text)[::2])
    quoted = (piece for piece in _QUOTED.findall(text) if piece[0] != "`" or "\\" in piece)
    return bool(set("#\\`'\"\n") & set(outside)) or any(set("`\\") & set(piece) for piece in quoted)


def _is_plain(node: ast.AST) -> bool:
    match node:
        case ast.Name(id=name):
            return not name.startswith("__")
        case ast.Constant(value=int() | float()):
            return True
        case ast.UnaryOp(operand=operand):
            return _is_plain(operand)
        case ast.BinOp(left=left, op=operator, right=right):
            shifts = isinstance(operator, ast.LShift | ast.RShift | ast.MatMult)
            # A tower of whole numbers would never finish.
            tower = isinstance(operator, ast.Pow) and not (_has_column(node) or _is_setting(right))
            return not (shifts or tower) and _is_plain(left) and _is_plain(right)
        case ast.Compare(left=left, comparators=[right]):
            return _is_plain(left) and (_is_plain(right) or _is_setting(right))
        case ast.Call(
            func=ast.Attribute(value=ast.Name(id="np"), attr=name), args=[one], keywords=[]
        ):
            return name in _NUMPY and _is_plain(one)
        case ast.Call(func=ast.Name(id=name), args=[first, *settings], keywords=keywords):
            named = all(each.arg and each.arg[0] != "_" for each in keywords)
            settings += [each.value for each in keywords]
            return name in LISTED and named and _is_plain(first) and all(map(_is_setting, settings))
    return False


def _has_column(node: ast.AST) -> bool:
    return any(isinstance(n, ast.Name) and n.id not in TRANSFORMS for n in ast.walk(node))


def _is_setting(node: ast.AST) -> bool:
    match node:
        case ast.Constant(value=int() as value):
            return value <= _LARGEST_SETTING
        case ast.Constant() | ast.Name(id="TRUE" | "FALSE") | ast.UnaryOp(operand=ast.Constant()):
            return True
        case ast.List(elts=entries) | ast.Tuple(elts=entries):
            return all(isinstance(entry, ast.Constant) or _is_setting(entry) for entry in entries)
    return False


def plain(error: Exception) -> str:
    return " ".join(re.sub(r"\x1b\[[\d;]*m", "", str(error)).split())
