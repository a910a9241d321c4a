"""Small tables as plain text and as HTML, in which users' names stay text."""

import math
from html import escape
from typing import NamedTuple


class Section(NamedTuple):
    title: str
    header: tuple[str, ...] = ()
    rows: tuple[tuple[str, ...], ...] = ()
    lines: tuple[str, ...] = ()


def number(value: float, digits: int = 6) -> str:
    return "-" if math.isnan(value) else f"{value:.{digits}g}"


def p_value(value: float) -> str:
    return "<1e-300" if value < 1e-300 else number(value, 3)


def printable(text: str) -> str:
    """A name must not reach a terminal as control codes."""
    return text if text.isprintable() else repr(text)[1:-1]


def as_text(sections: list[Section]) -> str:
    blocks = []
    for title, header, rows, lines in sections:
        table = [tuple(map(printable, row)) for row in (header, *rows) if row]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        aligned = [
            "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
            for row in table
        ]
        blocks += [[printable(title)] * bool(title), aligned, list(map(printable, lines))]
    return "\n\n".join("\n".join(block) for block in blocks if block)


def as_html(sections: list[Section]) -> str:
    def text(content: str) -> str:
        return escape(printable(content))

    parts = []
    for title, header, rows, lines in sections:
        parts += [f"<p><b>{text(title)}</b></p>"] * bool(title)
        if header:
            head = "".join(f"<th>{text(cell)}</th>" for cell in header)
            body = "".join(
                f'<tr><th style="text-align:left">{text(name)}</th>'
                + "".join(f"<td>{text(cell)}</td>" for cell in cells)
                + "</tr>"
                for name, *cells in rows
            )
            parts.append(f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>")
        parts += [f"<p>{'<br>'.join(map(text, lines))}</p>"] * bool(lines)
    # A notebook would set the text between two dollar signs as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


class Printable:
    """Prints as its sections, in a terminal and in a notebook."""

    def sections(self) -> list[Section]:
        """The titles, tables and lines that are printed, for a front end to set in its own way."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return as_text(self.sections())

    def _repr_html_(self) -> str:
        return as_html(self.sections())
