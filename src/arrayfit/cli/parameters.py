"""The options that commands share."""

import csv
from collections.abc import Callable
from functools import wraps
from inspect import Parameter, Signature, signature
from typing import Annotated, Any, Literal

import typer

from arrayfit.files.options import Reading


def option(text: str, panel: str, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=panel, show_default=False, **settings)


def listed(values: list[str] | None) -> list[str]:
    """An option may be repeated, or hold several values with commas between, as a CSV row does."""
    rows = csv.reader(values or (), skipinitialspace=True)
    return [part.strip() for row in rows for part in row if part.strip()]


FILES = typer.Argument(
    metavar="FILE",
    help="Delimited text (also .gz), Parquet or Excel; globs; or - for standard input.",
)
Target = Annotated[str | None, option("The column to predict.", "Columns")]
Features = Annotated[
    list[str] | None,
    option("Columns to predict from. Default: all but IDs and free text.", "Columns"),
]
Formula = Annotated[
    str | None, option("Such as 'log(price) ~ area + city', in place of both.", "Columns")
]
Categorical = Annotated[
    list[str] | None, option("Columns to fit with a dummy for each value.", "Columns")
]
Weights = Annotated[str | None, option("The column of weights.", "Columns")]

_READING = {
    "na": Annotated[
        list[str] | None,
        option("More marks or codes for missing. With '' among them, the only ones.", "File"),
    ],
    "skip": Annotated[int | None, option("The number of lines above the header.", "File", min=0)],
    "drop_rows": Annotated[
        list[str] | None, option("Rows to leave out, by number or by label.", "File")
    ],
    "keep_rows": Annotated[
        list[str] | None, option("Rows that are data, though they look like totals.", "File")
    ],
    "delimiter": Annotated[
        str | None, option(r"Such as ';' or '\t'. ' ' is any run of blanks.", "File")
    ],
    "decimal": Annotated[
        Literal[".", ","] | None, option("The decimal mark, if that is in doubt.", "File")
    ],
    "dates": Annotated[
        str | None,
        option(
            "dmy, mdy, ymd or a pattern such as %b-%y; 'dmy from 1930' for short years.", "File"
        ),
    ],
    "encoding": Annotated[
        str | None, option("If it is not UTF-8: cp1252, utf-16 and so on.", "File")
    ],
    "header": Annotated[
        bool | None,
        option("Whether the first row names the columns.", "File", "--header/--no-header"),
    ],
    "sheet": Annotated[str | None, option("The sheet of a workbook.", "File")],
}


def reads_files(command: Callable[..., None]) -> Callable[..., None]:
    """The command with an option for each way of reading, in place of its argument `reading`."""

    @wraps(command)
    def with_options(**given: Any) -> None:
        own = {name: given.pop(name) for name in _READING}
        marks = csv.reader(own["na"] or (), skipinitialspace=True)
        own["na"] = tuple(mark.strip() for row in marks for mark in row or [""])
        own |= {name: tuple(listed(own[name])) for name in ("drop_rows", "keep_rows")}
        command(**given, reading=Reading(**own))

    kept = [each for each in signature(command).parameters.values() if each.name != "reading"]
    added = [
        Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for name, annotation in _READING.items()
    ]
    with_options.__signature__ = Signature([*kept, *added])  # type: ignore[attr-defined]
    with_options.__annotations__ = {each.name: each.annotation for each in (*kept, *added)}
    return with_options


Json = Annotated[bool, option("Print strict JSON in place of text.", "Output", "--json")]
