"""The examples, and the code in the docs."""

import importlib.util
import re
from pathlib import Path

import pytest
from sklearn.linear_model import Ridge

ROOT = Path(__file__).parents[1]


def run(name):
    spec = importlib.util.spec_from_file_location(name, ROOT / "examples" / f"{name}.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return vars(module)


def test_tuning_finds_the_best_alpha():
    example = run("tune_ridge")
    X, X_valid, y, y_valid = (
        example[name] for name in ("X_train", "X_valid", "y_train", "y_valid")
    )
    on_a_grid = [
        ((Ridge(1.2**power).fit(X, y).predict(X_valid) - y_valid) ** 2).mean()
        for power in range(40)
    ]
    assert example["losses"][-1] <= min(on_a_grid) + 1e-4


@pytest.mark.parametrize("library", ["jax", "torch"])
def test_a_network_learns_through_its_last_layer(library):
    pytest.importorskip(library)
    example = run(f"last_layer_{library}")
    assert example["losses"][-1] < example["losses"][0] / 10
    assert example["r2"] > 0.99


def test_comparing_optimizers():
    example = run("compare_optimizers")
    statuses = {row.solver: row.status for row in example["comparison"].rows}
    assert statuses["SGD, raw"] == "diverged"
    for name in ("SGD", "Adam", "L-BFGS"):
        assert example["test_r2"][f"{name}, scaled"] == pytest.approx(
            example["test_r2"]["closed form"]
        )
    *runs, closed_form = example["ax"].lines
    assert len(runs) == 6
    assert runs[0].get_ydata()[-1] == pytest.approx(closed_form.get_ydata()[0])


def test_forecast():
    example = run("forecast")
    assert example["lower"] < 120 + 4.5 * 35 < example["upper"] < example["lower"] + 35


def test_the_true_basis_ranks_first():
    assert run("compare_bases")["ranking"][0] == "x sin x and log x"


def code_of(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))


PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if code_of(page)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_in_the_docs_runs_without_error_or_warning(page):
    if "import torch" in code_of(page):
        pytest.importorskip("torch")
    exec(compile(code_of(page), str(page), "exec"), {})
