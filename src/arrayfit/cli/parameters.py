"""The options that commands share."""

import csv
from typing import Annotated, Any, Literal

import typer


def option(text: str, panel: str, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=panel, show_default=False, **settings)


def listed(values: list[str] | None) -> list[str]:
    """An option may be repeated, or hold several values with commas between, as a CSV row does."""
    rows = csv.reader(values or (), skipinitialspace=True)
    return [part.strip() for row in rows for part in row if part.strip()]


FILES = typer.Argument(
    metavar="FILE", help="CSV or TSV (also .gz), Parquet or Excel; globs; or - for standard input."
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

Decimal = Annotated[
    Literal[".", ","] | None, option("The decimal mark, if that is in doubt.", "File")
]
Dates = Annotated[
    Literal["dmy", "mdy"] | None, option("The order in dates such as 01/02/2024.", "File")
]
Encoding = Annotated[str | None, option("If it is not UTF-8: cp1252, utf-16 and so on.", "File")]
Header = Annotated[
    bool | None, option("Whether the first row names the columns.", "File", "--header/--no-header")
]
Sheet = Annotated[str | None, option("The sheet of a workbook.", "File")]

Json = Annotated[bool, option("Print strict JSON in place of text.", "Output", "--json")]
