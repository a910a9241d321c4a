"""`arrayfit fit`, `predict` and `compare`."""

import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import arrayfit as af
from arrayfit.cli import output, predicting, report
from arrayfit.cli import parameters as p
from arrayfit.cli.dataset import ColumnChoice, open_dataset
from arrayfit.cli.example import house_sales
from arrayfit.cli.parameters import listed, option
from arrayfit.cli.process import plain_messages, require_apart
from arrayfit.cli.recipe import ModelOptions, Recipe, recipes
from arrayfit.cli.running import ranked
from arrayfit.files.options import Reading
from arrayfit.files.reader import open_files
from arrayfit.storage.atomic import replacing
from arrayfit.toolkit import as_text, default_backend

app = typer.Typer(
    help="Least-squares regression: the speed of the normal equations, the accuracy of QR.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


@app.command()
@p.reads_files
def fit(
    files: Annotated[list[str], p.FILES],
    target: p.Target = None,
    features: p.Features = None,
    formula: p.Formula = None,
    categorical: p.Categorical = None,
    weights: p.Weights = None,
    groups: Annotated[
        str | None, option("Fit each value of this column on its own.", "Columns")
    ] = None,
    degree: Annotated[
        list[str] | None, option("Of a polynomial. Several are ranked.", "Model")
    ] = None,
    curve: Annotated[
        list[str] | None, option("Such as exponential or logistic. Several are ranked.", "Model")
    ] = None,
    intercept: Annotated[bool, option("Whether to fit a constant.", "Model")] = True,
    penalty: Annotated[
        Literal["ridge", "lasso", "elasticnet"] | None, option("Shrink the coefficients.", "Model")
    ] = None,
    alpha: Annotated[
        float | None, option("The penalty's strength. Default: cross-validated.", "Model")
    ] = None,
    l1_ratio: Annotated[float | None, option("For elasticnet. Default: 0.5.", "Model")] = None,
    folds: Annotated[
        int | None, option("For cross-validation. Default: 5.", "Model", min=2)
    ] = None,
    shuffle: Annotated[bool, option("Draw the folds at random. Default: yes.", "Model")] = True,
    standardize: Annotated[bool, option("Penalise unit-variance columns.", "Model")] = True,
    loss: Annotated[
        Literal["huber", "bisquare"] | None,
        option("Resist outliers.", "Model", "--loss", "--robust"),
    ] = None,
    stepwise: Annotated[bool, option("Select columns.", "Model", "--stepwise")] = False,
    direction: Annotated[
        Literal["both", "forward", "backward"] | None, option("For --stepwise.", "Model")
    ] = None,
    criterion: Annotated[Literal["aic", "bic"] | None, option("For --stepwise.", "Model")] = None,
    cov: Annotated[
        str | None, option("Robust standard errors: HC0 to HC3, or cluster.", "Model")
    ] = None,
    clusters: Annotated[str | None, option("The column for clustered errors.", "Model")] = None,
    test_size: Annotated[
        float | None, option("The share or count of rows to hold out.", "Model")
    ] = None,
    seed: Annotated[int, option("For --test-size and the folds. Default: 0.", "Model")] = 0,
    solver: Annotated[str, option("auto, normal, lstsq or gradient.", "Engine")] = "auto",
    backend: Annotated[str, option("numpy, jax, torch or cupy.", "Engine")] = "numpy",
    device: Annotated[str | None, option("Such as cpu, gpu or cuda:1.", "Engine")] = None,
    json: p.Json = False,
    save: Annotated[
        Path | None, option("Write the model, for `arrayfit predict`.", "Output")
    ] = None,
    plot: Annotated[Path | None, option("Draw the fit: .png, .svg or .pdf.", "Output")] = None,
    page: Annotated[
        Path | None, option("Write a self-contained HTML page.", "Output", "--report")
    ] = None,
    *,
    reading: Reading,
) -> None:
    """Fit one column of a file from its others."""
    roles = {
        role: name
        for role, name in dict(weights=weights, groups=groups, clusters=clusters).items()
        if name
    }
    reading = reading._replace(categorical=tuple(listed(categorical)))
    with plain_messages(), ExitStack() as stack:
        if not all(map(str.isdigit, listed(degree))):
            raise ValueError(f"--degree takes whole numbers, not {','.join(degree or ())}.")
        asked = ModelOptions(
            formula, list(map(int, listed(degree))), listed(curve),
            penalty, alpha, l1_ratio, folds, shuffle, seed, standardize,
            loss, stepwise, direction, criterion, cov, solver, intercept,
        )  # fmt: skip
        if test_size is not None and not (0 < test_size < 1 or test_size.is_integer()):
            raise ValueError(
                f"--test-size takes a share below 1 or a whole number, not {test_size}."
            )
        recipes(asked, roles)  # refusals come before a long read
        require_apart(files, save, plot, page)
        engine = default_backend(backend, device)
        data = stack.enter_context(
            open_dataset(files, ColumnChoice(target, listed(features), formula, roles), reading)
        )
        split = (
            None if test_size is None else (int(test_size) if test_size >= 1 else test_size, seed)
        )
        if split is not None:
            data.hold_out(*split)
        outcomes = ranked(recipes(asked, data.roles), data, engine)
        description = output.describe(outcomes, data)
        sections, best = output.fit_sections(outcomes, data, description), outcomes[0]

        # No file takes its place until all are complete.
        if plot or page:
            rows = report.drawn_rows(data)
            figures = {"Fit": report.fit_figure(outcomes, rows, data)}
        if plot:
            _draw(figures["Fit"], plot, stack)
        if page:
            figures["Residuals"] = report.residual_figure(best.fit, rows, data)
            code = report.python_lines(best.recipe, data, files, reading, split)
            text = report.page(f"Fit of {description['target']}", sections, figures, code)
            print(text, end="", file=stack.enter_context(replacing(page, "w")), flush=True)
        if save:
            af.save(best.fit, save)
        stack.close()
        typer.echo(output.as_json(description) if json else as_text(sections))


@app.command()
@p.reads_files
def predict(
    model: Annotated[
        Path, typer.Argument(metavar="MODEL", help="From `arrayfit fit --save` or af.save.")
    ],
    files: Annotated[list[str], p.FILES],
    interval: Annotated[
        Literal["confidence", "prediction"] | None, option("Add lower and upper limits.", "Output")
    ] = None,
    level: Annotated[float, option("Of the interval. Default: 0.95.", "Output")] = 0.95,
    weights: Annotated[
        str | None,
        option("The column of weights, for a weighted fit's prediction interval.", "Output"),
    ] = None,
    keep: Annotated[list[str] | None, option("Columns to carry through.", "Output")] = None,
    path: Annotated[
        Path | None, option("Default: standard output.", "Output", "--output", "-o")
    ] = None,
    json: p.Json = False,
    *,
    reading: Reading,
) -> None:
    """Write one row of CSV with a prediction for each row of a file."""
    with plain_messages(), ExitStack() as stack:
        require_apart([str(model), *files], path)
        fitted = af.load(model)
        hints = [variable.name for variable in predicting.inputs_of(fitted)]
        opened = stack.enter_context(open_files(files, reading, hints))
        batches = predicting.predictions(fitted, opened, listed(keep), interval, level, weights)
        file = stack.enter_context(replacing(path, "w")) if path else sys.stdout
        if json:
            held = list(batches)
            columns = {name: [cell for batch in held for cell in batch[name]] for name in held[0]}
            empty = predicting.is_empty(columns)
            rows, missing = len(empty), int(empty.sum())
            print(
                output.as_json({"n_rows": rows, "missing_rows": missing, "columns": columns}),
                file=file,
            )
        else:
            rows, missing = predicting.write_csv(batches, file)
        if missing:
            typer.echo(
                f"{missing:,} of {rows:,} rows have no prediction, for a missing value.", err=True
            )


@app.command()
@p.reads_files
def compare(
    files: Annotated[list[str] | None, p.FILES] = None,
    target: p.Target = None,
    features: p.Features = None,
    formula: p.Formula = None,
    categorical: p.Categorical = None,
    weights: p.Weights = None,
    backend: Annotated[
        list[str] | None, option("Default: all that are installed.", "Engine")
    ] = None,
    precondition: Annotated[
        Literal["whiten", "scale", "none"],
        option("For the gradient solver. Default: whiten.", "Engine"),
    ] = "whiten",
    json: p.Json = False,
    plot: Annotated[
        Path | None, option("Draw the convergence: .png, .svg or .pdf.", "Output")
    ] = None,
    *,
    reading: Reading,
) -> None:
    """Time every solver on every installed backend, on a file or on a built-in table."""
    with plain_messages(), ExitStack() as stack:
        require_apart(files or [], plot)
        setting: Any = {"whiten": True, "scale": "scale", "none": False}[precondition]
        solvers = ["auto", "normal", "lstsq", af.GradientDescent(precondition=setting)]
        data = None
        if files:
            roles = {"weights": weights} if weights else {}
            choice = ColumnChoice(target, listed(features), formula, roles)
            reading = reading._replace(categorical=tuple(listed(categorical)))
            data = stack.enter_context(open_dataset(files, choice, reading))
        elif target or features or formula or weights:
            raise ValueError("give a FILE with its --target, or neither for the built-in table.")
        options: dict[str, Any] = {"solvers": solvers, "backends": listed(backend)}
        if data is None:
            comparison = af.compare(house_sales(), "price", **options)
        else:
            options |= {"missing": "drop", **data.roles}
            recipe = Recipe("", "compare", (formula,) if formula else (), (), options)
            comparison = recipe.run(data.whole(), data.target)
        if plot:
            _draw(report.convergence_figure(comparison), plot, stack)
        reference = comparison.reference
        description = output.describe_data(reference, data) | {"features": list(reference.names)}
        if json:
            typer.echo(
                output.as_json(description | {"rows": output.describe_comparison(comparison)})
            )
        else:
            typer.echo(f"{as_text([output.data_section(description, data)])}\n\n{comparison}")


def _draw(figure: Any, path: Path, stack: ExitStack) -> None:
    file = stack.enter_context(replacing(path, "wb"))
    figure.savefig(file, format=path.suffix[1:] or "png")
    file.flush()  # a full disk shows now, before another output has taken its place
