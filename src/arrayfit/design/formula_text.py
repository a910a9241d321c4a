"""Reading a formula as R would, and telling what its terms may do when they are evaluated."""

import ast
import re
from typing import Any

import numpy as np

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
_LARGEST_SETTING = 1000


def formulaic() -> Any:
    import formulaic.transforms  # loads pandas

    return formulaic


def parse(formula: str, columns: list[str], aside: list[str]) -> tuple[Any, Any]:
    """The two sides. The left is arithmetic, as in R, and `cbind(a, b)` is several targets."""
    if not isinstance(formula, str):
        raise TypeError(f"formula must be text such as 'y ~ x', not {type(formula).__name__}.")
    text = _as_python(formula, columns)
    sides = _split(text, "~")
    if len(sides) != 2 or not all(map(str.strip, sides)) or len(_split(sides[1], "|")) > 1:
        raise ValueError(f"the formula {formula!r} needs the form 'target ~ terms', with no '|'.")
    several = re.fullmatch(r"\s*cbind\((.*)\)\s*", sides[0], re.DOTALL)
    targets = [each.strip() for each in (_split(several[1], ",") if several else sides[:1])]
    left = parse_terms([t if re.fullmatch(r"\w+|`[^`]*`", t) else f"I({t})" for t in targets])
    taken = {*aside, *names_in(left)}
    return left, parse_terms(sides[1], [name for name in columns if name not in taken])


def parse_terms(terms: str | list[str], available: list[str] | None = None) -> Any:
    """One side, as text or as a list of its terms. `.` stands for the `available` columns."""
    library = formulaic()
    context = {
        "__formulaic_variables_available__": available or [],
        "__formulaic_variables_used_lhs__": [],
    }
    try:
        ordering = "degree" if isinstance(terms, str) else "none"
        side = library.Formula(terms, _context=context, _ordering=ordering)
        names_in(side)
    except (library.errors.FormulaicError, SyntaxError, TypeError, AttributeError) as error:
        raise ValueError(f"the formula's part {terms!r} cannot be read: {plain(error)}") from error
    return side


def _as_python(formula: str, columns: list[str]) -> str:
    """R's `^` is a power where Python's is a bitwise operator, and R's names may hold dots."""
    dotted = {name for name in columns if "." in name}

    def translate(code: str) -> str:
        code = re.sub(r"\b(as\.)?factor\(", "C(", code.replace("^", "**"))
        return re.sub(r"[^\W\d][\w.]*", lambda m: f"`{m[0]}`" if m[0] in dotted else m[0], code)

    pieces = _QUOTED.split(re.sub(r"""\bQ\((["'])(.*?)\1\)""", r"`\2`", formula))
    return "".join(piece if i % 2 else translate(piece) for i, piece in enumerate(pieces))


def _split(text: str, mark: str) -> list[str]:
    """At each mark outside quotes and brackets."""
    parts, depth = [""], 0
    for i, piece in enumerate(_QUOTED.split(text)):
        for token in [piece] if i % 2 else piece:
            depth += (token in ("(", "[", "{")) - (token in (")", "]", "}"))
            if token == mark and depth == 0:
                parts.append("")
            else:
                parts[-1] += token
    return parts


def _trees(side: Any) -> list[tuple[str, ast.expr]]:
    """Each factor that is Python code, with its tree, in which a quoted name is `_`."""
    code = [f.expr for term in side for f in term.factors if f.eval_method.value == "python"]
    return [(text, ast.parse(re.sub(r"`[^`]*`", "_", text), mode="eval").body) for text in code]


def names_in(side: Any) -> set[str]:
    """The columns, functions and constants that one side refers to."""
    names = {f.expr for term in side for f in term.factors if f.eval_method.value == "lookup"}
    for text, tree in _trees(side):
        names |= {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)} - {"_"}
        names |= set(re.findall(r"`([^`]*)`", text))
    return names


def is_factor(name: str, side: Any) -> bool:
    pattern = rf"\bC\(\s*`?{re.escape(name)}`?\s*[,)]"
    return any(re.search(pattern, text) for text, _ in _trees(side))


def unlisted(side: Any) -> list[str]:
    """The factors that are more than names, arithmetic and the listed transforms."""
    return [text for text, tree in _trees(side) if not _is_plain(tree) or _hides_code(text)]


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
            tower = isinstance(operator, ast.Pow) and not (
                _has_column(node) or (_is_setting(left) and _is_setting(right))
            )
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
