"""The command line."""

import json

import pytest
from typer.testing import CliRunner

from arrayfit.cli import app

ROWS = [(f"town {i}", 10.5 * i, i * i % 7, 3 + 21.0 * i - i * i % 7) for i in range(1, 13)]
CLEAN = "name,area,rooms,price\n" + "".join(",".join(map(str, row)) + "\n" for row in ROWS)


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def fit_text(tmp_path):
    def fit(text, *options, command="fit"):
        path = tmp_path / "sales [1].csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return run(command, path, "--target", "price", *options)

    return fit


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (CLEAN, []),
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), []),
        (CLEAN.replace(",", "\t"), []),
        (CLEAN.replace(",", ", "), []),
        (CLEAN.replace(",", ";").replace(".", ","), ["--decimal", ","]),
        (CLEAN.replace("price", " Price") + ",,,\n", []),
        (CLEAN, ["--features", "area,rooms", "--solver", "lstsq"]),
    ],
)
def test_fit_reads_ordinary_files(fit_text, text, options):
    result = json.loads(fit_text(text, "--json", *options).stdout)
    assert (result["n_obs"], result["dropped_rows"]) == (12, 0)
    assert result["intercept"] == pytest.approx(3)
    assert result["coef"] == pytest.approx({"area": 2, "rooms": -1})
    assert result["scores"]["r2"] == pytest.approx(1)


def test_what_is_left_out_is_said(fit_text):
    output = fit_text(CLEAN + "town 13,?,2,5\n#N/A,1,NA,5\n").stdout
    assert "Rows dropped for missing values: 2" in output
    assert "Left out, not numeric: name" in output


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("31.5", "about 30"), "'area' is numeric, but data row 3 holds 'about 30'"),
        (CLEAN.replace(",", ";").replace(".", ","), "--decimal"),
        (CLEAN.replace("31.5", "inf"), "'area' is infinite in data row 3"),
        (CLEAN.replace("price", "prices"), "Did you mean 'prices'?"),
        (CLEAN + "Total,819.0,27,1647.0\n", "data row 13 is the total"),
        (CLEAN.replace("town", "cité").encode("latin-1"), "UTF-8"),
        ("name,price\na,1\nb,2\n", "no numeric column beside 'price'"),
        ("", "no rows"),
    ],
)
def test_a_doubtful_file_gets_one_message(fit_text, text, message):
    result = fit_text(text)
    assert (result.exit_code, result.stdout) == (1, "")
    assert message in result.stderr


def test_json_is_strict_and_warnings_go_to_stderr(fit_text):
    result = fit_text("a,b,price\n1,2,5\n2,4,5\n3,6,5\n", "--json")
    parsed = json.loads(result.stdout, parse_constant=pytest.fail)
    assert (parsed["scores"]["r2"], parsed["condition"]) == (None, None)
    assert "'a', 'b' are constant or linearly dependent" in result.stderr


def test_names_cannot_send_control_codes(fit_text):
    assert "\\x1b[2J" in fit_text(CLEAN.replace("area", "\x1b[2J")).stdout


def test_compare_a_file(fit_text):
    assert "gradient" in fit_text(CLEAN, command="compare").stdout


def test_compare_the_built_in_table():
    rows = json.loads(run("compare", "--json").stdout)["rows"]
    assert {row["solver"] for row in rows} == {"auto", "normal", "lstsq", "gradient"}
    assert all(row["status"] == "ok" and row["distance"] < 1e-6 for row in rows)


def test_a_real_table_matches_r(reference):
    want = json.loads((reference / "expected" / "lm_winequality.json").read_text())
    path = reference / "real" / "winequality-red.csv"
    result = json.loads(run("fit", path, "--target", "quality", "--json").stdout)
    assert [result["intercept"], *result["coef"].values()] == pytest.approx(want["coef"], rel=1e-9)
