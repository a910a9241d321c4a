"""Figures, and the page that holds them with the summary and the code."""

import base64
import io
from html import escape
from typing import Any

import arrayfit as af
from arrayfit.cli.dataset import Dataset, Table, label_columns, rows_of, with_labels_as_categories
from arrayfit.cli.recipe import Recipe
from arrayfit.cli.running import Outcome
from arrayfit.files.options import Reading
from arrayfit.toolkit import Section, as_html

_MOST_DRAWN_CELLS = 2**22
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222 }
body { max-width: 58rem; margin: 2rem auto; padding: 0 1rem }
h1, p, th { overflow-wrap: anywhere } h2 { margin-top: 2rem; border-bottom: 1px solid #ddd }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; margin: 1rem 0 }
th, td { padding: .2rem .8rem; text-align: right; border-bottom: 1px solid #eee }
thead th { border-color: #999 }
img { max-width: 100% } pre { background: #f5f5f5; padding: 1rem; overflow-x: auto }
"""


def drawn_rows(data: Dataset) -> Table:
    width = sum(max(len(each.levels), 1) for each in data.fields)
    return data.sample(max(_MOST_DRAWN_CELLS // width, 1000))


def _figure(width: float, height: float) -> Any:
    from matplotlib.figure import Figure

    return Figure((width, height), dpi=110, layout="constrained")


def fit_figure(outcomes: list[Outcome], rows: Table, data: Dataset) -> Any:
    """The curves over the data if there is one predictor, or else predicted against actual."""
    figure, best = _figure(8, 5), outcomes[0].fit
    inputs = best.inputs
    if len(inputs) == 1 and not inputs[0].levels and "groups" not in data.roles:
        fits = {each.recipe.label: each.fit for each in outcomes} if len(outcomes) > 1 else best
        af.plot.fit(fits, rows, ax=figure.add_subplot())
    else:
        af.plot.predicted(best, rows, ax=figure.add_subplot())
    return figure


def residual_figure(fit: Any, rows: Table, data: Dataset) -> Any:
    """Leverages need all rows, so a sample has three views."""
    figure, weights = _figure(9, 6.5), data.roles.get("weights")
    axes = figure.subplots(2, 2)
    if rows_of(rows) >= fit.n_obs.sum():
        af.plot.diagnostics(fit, rows, weights=weights, axes=axes)
        return figure
    kinds: Any = "fitted", "qq", "scale"
    for kind, ax in zip(kinds, axes.flat, strict=False):
        af.plot.residuals(fit, rows, weights=weights, kind=kind, ax=ax)
    af.plot.predicted(fit, rows, ax=axes[1, 1])
    figure.suptitle(f"A sample of {rows_of(rows):,} rows")
    return figure


def convergence_figure(comparison: af.Comparison) -> Any:
    figure = _figure(8, 5)
    af.plot.convergence(comparison, excess=True, ax=figure.add_subplot())
    return figure


def python_lines(
    recipe: Recipe,
    data: Dataset,
    files: list[str],
    reading: Reading,
    split: tuple[float, int] | None,
) -> str:
    """Every value goes in as its `repr`, so a name stays text."""

    def call(function: str, *arguments: str, **options: Any) -> str:
        shown = (
            f"{name}={'af.' * hasattr(value, '__dataclass_fields__')}{value!r}"
            for name, value in options.items()
        )
        return f"af.{function}({', '.join([*arguments, *shown])})"

    reading = with_labels_as_categories(reading, data.roles)
    given = {name: value for name, value in reading._asdict().items() if value not in (None, ())}
    columns = list(dict.fromkeys([*data.columns, *data.removed]))
    source = repr(files[0] if len(files) == 1 else files)
    lines = [
        "import arrayfit as af",
        "",
        f"table = {call('read_table', source, repr(columns), **given)}",
    ]
    if split is not None:
        subset = f"subset={data.columns!r}" if data.removed else ""
        lines += [
            f"table = table.dropna({subset})",
            f"table, test = {call('split', 'table', test_size=split[0], seed=split[1])}",
            "table = table.sort_index()",
        ]
    elif labels := label_columns(data.roles):
        lines.append(f"table = table.dropna(subset={labels!r})")
    arguments = [
        "table" if each is ... else repr(each) for each in recipe.arguments(..., data.target)
    ]
    suffix = ".fit" if recipe.searches else ""
    lines.append(f"fit = {call(recipe.function, *arguments, **recipe.options)}{suffix}")
    lines.append("print(fit.summary())" if recipe.has_summary else "print(fit.equation())")
    return "\n".join(lines)


def page(title: str, sections: list[Section], figures: dict[str, Any], code: str) -> str:
    """Self-contained: it loads nothing, and may run nothing."""
    parts = [f"<h1>{escape(title)}</h1>", as_html(sections)]
    for heading, figure in figures.items():
        image = io.BytesIO()
        figure.savefig(image, format="png")
        source = f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}"
        parts.append(f'<h2>{heading}</h2><img alt="{heading}" src="{source}">')
    parts.append(f"<h2>In Python</h2><pre><code>{escape(code)}</code></pre>")
    policy = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
    head = (
        f'<meta charset="utf-8"><meta http-equiv="Content-Security-Policy" content="{policy}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escape(title)}</title><style>{_STYLE}</style>"
    )
    body = "".join(parts)
    return f'<!doctype html>\n<html lang="en"><head>{head}</head><body>{body}</body></html>\n'
