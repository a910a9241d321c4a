"""The command line's three commands."""

import csv
import html
import io
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from commands import fails, fitted, run
from r_results import names_of

import arrayfit as af

rng = np.random.default_rng(0)
SALES = pd.DataFrame({"area": rng.uniform(40, 200, 120), "city": rng.choice(["Oslo", "Bern"], 120)})
SALES = SALES.assign(
    rooms=rng.integers(1, 6, 120), w=rng.uniform(1, 2, 120), noise=rng.normal(size=120)
)
SALES["price"] = 100 * np.exp(SALES.area / 90) + 50 * (SALES.city == "Oslo") + rng.normal(0, 9, 120)
SALES.loc[3, "area"] = np.nan


@pytest.fixture
def sales(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    SALES.to_csv("sales.csv", index=False)
    return "sales.csv"


@pytest.fixture(params=["in memory", "streamed"])
def any_size(request, monkeypatch):
    if request.param == "streamed":
        monkeypatch.setattr("arrayfit.cli.dataset._MOST_LOADED_CELLS", 0)
        monkeypatch.setattr("arrayfit.cli.running._BLOCK_CELLS", 0)
        monkeypatch.setattr("arrayfit.cli.running._FEWEST_BLOCK_ROWS", 17)


def test_the_summary_is_statsmodels(sales, any_size):
    found = fitted(sales, "--target", "Price", "--features", "area,city", "--weights", "w")
    want = smf.wls("price ~ area + city", SALES, weights=SALES.w).fit()
    assert (found["n_obs"], found["dropped_rows"]) == (119, 1)
    assert found["coef"] == pytest.approx(want.params[1:].to_dict())
    errors = {term["name"]: term["stderr"] for term in found["summary"]["terms"]}
    assert errors == pytest.approx(want.bse.to_dict())
    assert found["scores"]["r2"] == pytest.approx(want.rsquared)


OPTIONS = [
    "--target price",
    "--target price --features area --degree 3 --test-size 0.25 --seed 4",
    "--target price --features area --degree 1,2 --curve exponential,power,sine",
    "--target price --penalty lasso --folds 3",
    "--target price --penalty elasticnet --alpha 2 --l1-ratio 0.9 --categorical rooms",
    "--target price --stepwise --criterion bic --test-size 20",
    "--target price --robust huber --weights w",
    "--target price --features area --groups city --cov HC3",
    "--target price --features area --clusters rooms --no-intercept",
    "--formula log(price)~poly(area,2)*city+C(rooms)",
    "--formula price~. --groups city",
]


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.filterwarnings("ignore::arrayfit.GridWarning")
def test_the_report_reproduces_the_saved_model(sales, any_size, options, tmp_path):
    result = run("fit", sales, *options.split(), "--save", "m", "--report", "r.html")
    page = (tmp_path / "r.html").read_text()
    assert page.count("data:image/png") == 2
    assert "MAE" in result.stdout
    scope = {}
    exec(html.unescape(re.search("<code>(.*)</code>", page, re.DOTALL)[1]), scope)
    predicted = pd.read_csv(io.StringIO(run("predict", "m", sales).stdout), skip_blank_lines=False)
    table = af.read_table(sales, categorical=["rooms"] * ("--categorical" in options))
    np.testing.assert_allclose(predicted["prediction"], scope["fit"].predict(table), rtol=1e-7)


def test_ranking_and_held_out_scores(sales, tmp_path):
    found = fitted(sales, *OPTIONS[2].split(), "--test-size", "0.3", "--plot", "fit.png")
    assert found["ranking"][-1]["model"] in ("degree 1", "sine")
    merits = [each["merit"] for each in found["ranking"][:3]]
    assert merits == sorted(merits, reverse=True)
    assert (tmp_path / "fit.png").read_bytes().startswith(b"\x89PNG")
    train, test, _, _ = af.split(SALES.dropna(), SALES.dropna(), test_size=0.3)
    misses = test.price - np.polyval(np.polyfit(train.area, train.price, 2), test.area)
    quadratic = next(each for each in found["ranking"] if each["model"] == "degree 2")
    assert quadratic["test_scores"]["mae"] == pytest.approx(misses.abs().mean())


@pytest.mark.parametrize(
    "engine", ["--backend jax --device cpu", "--backend torch", "--solver gradient"]
)
def test_engines(sales, engine):
    if "torch" in engine:
        pytest.importorskip("torch")
    want = fitted(sales, "--target", "price")["coef"]
    assert fitted(sales, "--target", "price", *engine.split())["coef"] == pytest.approx(
        want, rel=1e-5
    )


def test_predict_keeps_rows_order_and_text(sales, tmp_path):
    run("fit", sales, "--target", "price", "--features", "area,city", "--save", "m")
    (tmp_path / "new.csv").write_text(
        'ID;City;AREA\n007;Oslo;50,5\n=1+1;Bern;\n;;\n"a\nb";Bern;-3\n'
    )
    result = run(
        "predict", "m", "new.csv", "--keep", "id,area", "--interval", "prediction", "-o", "out.csv"
    )
    assert "2 of 4 rows" in result.stderr
    header, *rows = csv.reader(io.StringIO((tmp_path / "out.csv").read_text()))
    assert header == ["ID", "AREA", "prediction", "lower", "upper"]
    assert [row[:2] for row in rows] == [["007", "50,5"], ["'=1+1", ""], ["", ""], ["a\nb", "-3"]]
    assert rows[1][2:] == rows[2][2:] == [""] * 3
    want = (
        smf.ols("price ~ area + city", SALES)
        .fit()
        .get_prediction(pd.DataFrame({"area": [50.5], "city": ["Oslo"]}))
    )
    assert list(map(float, rows[0][2:])) == pytest.approx(
        [*want.predicted_mean, *want.conf_int(obs=True)[0]]
    )
    assert json.loads(run("predict", "m", "new.csv", "--json").stdout)["missing_rows"] == 2


def test_a_failed_run_leaves_outputs_alone(sales, tmp_path):
    run("fit", sales, "--target", "price", "--save", "m")
    SALES.assign(city="Lima").to_csv("new.csv", index=False)
    (tmp_path / "out").write_text("precious")
    assert "'Lima' in data row 1" in fails("predict", "m", "new.csv", "-o", "out")
    assert "cannot hold" in fails(
        "fit", sales, "--formula", "price ~ np.arctan(area)", "--save", "m", "--report", "out"
    )
    assert "also an input" in fails("fit", sales, "--target", "price", "--save", sales)
    assert (tmp_path / "out").read_text() == "precious"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m", "new.csv", "out", sales]


def test_names_stay_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = "<b>\"'); drop table t; --$x$\x1b[2J"
    SALES[["area", "price"]].rename(columns={"area": name}).to_csv("it's [1].csv", index=False)
    assert (
        "\x1b" not in run("fit", "it's [1].csv", "--target", "price", "--report", "r.html").stdout
    )
    page = (tmp_path / "r.html").read_text()
    assert '<b>"' not in page
    scope = {}
    exec(html.unescape(re.search("<code>(.*)</code>", page, re.DOTALL)[1]), scope)
    assert scope["fit"].names == (name,)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "give --target"),
        ("--target prise", "Did you mean 'price'"),
        ("--target city", "holds text"),
        ("--target price --features price", "is the target"),
        ("--target price --curve logistic", "one numeric predictor"),
        ("--target price --curve logistic --robust huber", "--curve cannot"),
        ("--target price --alpha 1", "needs --penalty"),
        ("--target price --degree two", "whole numbers"),
        ("--target price --stepwise --degree 2", "basis"),
        ("--target price --device cuda:9", "no device"),
        ("--target price --save nowhere/m", "no folder"),
    ],
)
def test_refusals(sales, options, message):
    assert message in fails("fit", sales, *options.split())


def test_json_is_strict_and_warnings_go_to_stderr():
    result = run("fit", "-", "--target", "y", "--json", input="a,b,y\n1,2,5\n2,4,5\n3,6,5\n")
    parsed = json.loads(result.stdout, parse_constant=pytest.fail)
    assert (parsed["scores"]["r2"], parsed["condition"]) == (None, None)
    assert "'a', 'b' are constant or linearly dependent" in result.stderr


def test_a_small_fit_loads_nothing_heavy(sales):
    code = (
        "import sys; from arrayfit.cli import app;"
        f"app(['fit', {sales!r}, '--target', 'price'], standalone_mode=False);"
        "assert not {'jax', 'torch', 'matplotlib'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)


def test_compare(sales):
    assert "gradient" in run("compare", sales, "--formula", "price ~ log(area) + city").stdout
    rows = json.loads(run("compare", "--json").stdout)["rows"]
    assert {row["solver"] for row in rows} == {"auto", "normal", "lstsq", "gradient"}
    assert all(row["status"] == "ok" and row["distance"] < 1e-6 for row in rows)


@pytest.mark.parametrize("name", names_of("lm"))
def test_real_tables_match_r(reference, name):
    want = json.loads((reference / "expected" / name).read_text())
    formula, weights = re.fullmatch(
        r"lm\((.*), data = d(?:, weights = (\w+))?\)", want["call"]
    ).groups()
    found = fitted(
        reference / want["data"], "--formula", formula, *["--weights", weights] * bool(weights)
    )
    assert (found["n_obs"], found["dropped_rows"]) == (want["nobs"], want["n_dropped_na"])
    assert [found["summary"][key] for key in ("sigma", "aic")] == pytest.approx(
        [want["sigma"], want["aic"]], rel=1e-9
    )


def test_free_text_is_left_out_of_a_real_table(reference):
    result = run("fit", reference / "real" / "auto_mpg.csv", "--target", "mpg")
    assert "Left out: name (free text or an ID)" in result.stdout
    assert "dropped for missing values: 6" in result.stdout


def test_a_formula_reads_only_its_own_columns(sales):
    found = fitted(sales, "--formula", "price ~ . - area - city")
    assert (list(found["coef"]), found["dropped_rows"]) == (["rooms", "w", "noise"], 0)
    assert "Did you mean 'rooms'" in fails("fit", sales, "--formula", "price ~ area + Room")


def test_a_name_with_a_comma_can_be_quoted(sales):
    SALES.rename(columns={"area": "area, m2"}).to_csv(sales, index=False)
    found = fitted(sales, "--target", "price", "--features", 'rooms,"area, m2"')
    assert list(found["coef"]) == ["rooms", "area, m2"]


def test_a_search_refuses_an_option_by_its_flag(sales):
    options = "--target", "price", "--penalty", "ridge", "--loss", "huber"
    assert "--penalty cannot be combined with --loss" in fails("fit", sales, *options)


@pytest.mark.parametrize(("name", "cure"), [("torch", "arrayfit[torch]"), ("cupy", "cupy-cuda")])
def test_a_missing_backend_says_what_to_install(sales, monkeypatch, name, cure):
    monkeypatch.setattr("arrayfit.backends.dispatch.find_spec", lambda _: None)
    assert cure in fails("fit", sales, "--target", "price", "--backend", name)


def test_compare_draws_an_unwhitened_descent(sales, tmp_path):
    options = "--target", "price", "--backend", "numpy", "--precondition", "scale", "--json"
    rows = json.loads(run("compare", sales, *options, "--plot", "steps.svg").stdout)["rows"]
    assert [row["backend"] for row in rows] == ["numpy"] * 4
    assert rows[-1]["n_iter"] > 3
    assert "loss above the closed form" in (tmp_path / "steps.svg").read_text()


def test_the_commands_in_the_manual(sales, tmp_path):
    SALES.assign(id=SALES.index).to_csv("new.csv", index=False)
    SALES[["area"]].assign(size=SALES.price).to_csv("growth.csv", index=False)
    page = (Path(__file__).parents[2] / "docs" / "command-line.md").read_text()
    for line in "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)).splitlines():
        run(*shlex.split(line, comments=True)[1:])
    assert list(pd.read_csv("prices.csv")) == ["id", "prediction", "lower", "upper"]
    assert {"sales.html", "fits.png"} <= {path.name for path in tmp_path.iterdir()}
