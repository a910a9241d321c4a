"""`arrayfit fit` and `arrayfit compare`."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal

import typer

import arrayfit as af
from arrayfit.cli import output
from arrayfit.cli.dataset import Dataset, house_sales
from arrayfit.cli.reading import read_dataset

app = typer.Typer(
    help="Least-squares regression: the speed of the normal equations, the accuracy of QR.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

_FILE = typer.Argument(exists=True, dir_okay=False, metavar="FILE", help="A CSV file.")
_TARGET = typer.Option(help="The column to predict.")
Features = Annotated[
    str | None,
    typer.Option(help="Columns to predict from, with commas between. Default: all numeric ones."),
]
Decimal = Annotated[Literal[".", ","], typer.Option(help="The file's decimal mark.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON in place of a table.")]


@app.command()
def fit(
    file: Annotated[Path, _FILE],
    target: Annotated[str, _TARGET],
    features: Features = None,
    solver: Annotated[str, typer.Option(help="auto, normal, lstsq or gradient.")] = "auto",
    decimal: Decimal = ".",
    json: Json = False,
) -> None:
    """Fit one column of a CSV file from its other numeric columns."""
    with _plain_messages():
        data = _read(file, target, features, decimal)
        result = af.fit(data.X, data.y, solver=solver, names=data.names)
        description = output.describe_fit(result, data)
    text = f"{output.data_text(data)}\n\n{output.fit_text(description)}"
    typer.echo(output.as_json(description) if json else text)


@app.command()
def compare(
    file: Annotated[Path | None, _FILE] = None,
    target: Annotated[str | None, _TARGET] = None,
    features: Features = None,
    decimal: Decimal = ".",
    json: Json = False,
) -> None:
    """Time every solver on every installed backend, on a CSV file or on a built-in table."""
    with _plain_messages():
        if file is not None and target is not None:
            data = _read(file, target, features, decimal)
        elif file is None and target is None and features is None:
            data = house_sales()
        else:
            raise ValueError("give a FILE with its --target, or neither for the built-in table.")
        comparison = af.compare(data.X, data.y, names=data.names)
    text = f"{output.data_text(data)}\n\n{comparison}"
    typer.echo(output.as_json(output.describe_comparison(comparison, data)) if json else text)


def _read(file: Path, target: str, features: str | None, decimal: str) -> Dataset:
    return read_dataset(file, target, None if features is None else features.split(","), decimal)


@contextmanager
def _plain_messages() -> Iterator[None]:
    """Errors and warnings as single lines on standard error, without tracebacks."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default", UserWarning)
        try:
            yield
        except ValueError as error:
            typer.echo(f"Error: {output.printable(str(error))}", err=True)
            raise typer.Exit(1) from error
    for warning in caught:
        typer.echo(f"Warning: {warning.message}", err=True)
