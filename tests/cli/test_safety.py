"""Commands overwrite nothing, leave nothing behind, and rank models fairly."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from commands import fails, fitted, run
from sklearn.linear_model import LassoCV
from sklearn.model_selection import KFold

import arrayfit as af

rng = np.random.default_rng(3)
TABLE = pd.DataFrame({"x": rng.uniform(1, 9, 60), "w": rng.uniform(50, 90, 60)})
TABLE["y"] = 5 * np.log(TABLE.x) + rng.normal(0, 0.1, 60)
FIT = "fit", "t.csv", "--target", "y", "--features", "x"
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/fd and /dev/full")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("t.csv", index=False)
    run(*FIT, "--save", "m")


def shell(line):
    line = line.replace("arrayfit", f"'{sys.executable}' -m arrayfit")
    return subprocess.run(["bash", "-c", line], capture_output=True, text=True)


@on_linux
@pytest.mark.parametrize("output", ["-o /dev/fd/3 3>>log", "-o link >>log", "-o log >>log"])
def test_an_open_stream_is_added_to(output):
    Path("log").write_text("earlier\n")
    Path("link").symlink_to("/dev/stdout")
    assert shell(f"arrayfit predict m t.csv {output}").returncode == 0
    assert Path("log").read_text() == "earlier\n" + run("predict", "m", "t.csv").stdout


@on_linux
def test_an_input_is_spared_by_any_name():
    before = Path("t.csv").read_text()
    os.link("t.csv", "twin.csv")
    assert "also an input" in fails("predict", "m", "t.csv", "-o", "twin.csv")
    assert "also an input" in shell("arrayfit predict m - -o t.csv <t.csv").stderr
    assert Path("t.csv").read_text() == before


@on_linux
@pytest.mark.parametrize(
    "line", ["fit t.csv --target y >/dev/full", "predict m t.csv -o /dev/full"]
)
def test_a_full_disk_gives_one_line(line):
    done = shell(f"arrayfit {line}")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "the disk is full" in done.stderr


@on_linux
def test_sigterm_leaves_no_drafts(tmp_path):
    os.mkfifo("pipe")  # nobody reads it, so the command waits with its other output half made
    (scratch := tmp_path / "scratch").mkdir()
    words = sys.executable, "-m", "arrayfit", *FIT, "--plot", "fit.png", "--save", "pipe"
    with subprocess.Popen(words, env=os.environ | {"TMPDIR": str(scratch)}) as process:
        while not list(tmp_path.glob(".arrayfit-*")) and process.poll() is None:
            time.sleep(0.02)
        process.terminate()
    assert process.returncode == 128 + signal.SIGTERM
    assert {path.name for path in tmp_path.rglob("*")} == {"t.csv", "m", "pipe", "scratch"}


def test_a_model_that_cannot_predict_a_held_out_row_has_no_merit():
    held = af.split(np.arange(60), test_size=10, seed=5)[1][0]
    TABLE.assign(x=TABLE.x.mask(TABLE.index == held, -2.0)).to_csv("t.csv", index=False)
    options = ["--curve", "logarithmic", "--degree", "1", "--test-size", "10", "--seed", "5"]
    first, last = fitted(*FIT[1:], *options)["ranking"]
    assert (first["model"], last["model"], last["merit"]) == ("degree 1", "logarithmic", None)
    assert "logarithmic has no prediction for 1 rows" in run(*FIT, *options).stderr


def test_models_are_not_ranked_without_a_merit():
    assert "cannot be ranked" in fails(*FIT, "--degree", "1,2", "--test-size", "1")


def test_a_model_that_did_not_converge_is_marked():
    TABLE.assign(y=TABLE.x + 0.01 * TABLE.x**2).to_csv("t.csv", index=False)
    options = "--curve", "michaelis_menten", "--degree", "1"
    assert [each["converged"] for each in fitted(*FIT[1:], *options)["ranking"]] == [True, False]
    assert "michaelis_menten (not converged)" in run(*FIT, *options).stdout


@pytest.mark.filterwarnings("ignore::arrayfit.GridWarning")
@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize(
    ("options", "folds"),
    [(["--seed", "4"], KFold(5, shuffle=True, random_state=4)), (["--no-shuffle"], KFold(5))],
)
def test_folds_are_shuffled_unless_refused(monkeypatch, streams, options, folds):
    monkeypatch.setattr("arrayfit.cli.dataset._MOST_LOADED_CELLS", 0 if streams else 10**6)
    g = np.random.default_rng(1)
    table = pd.DataFrame(g.normal(size=(60, 9)), columns=list("abcdefghy")).eval("y = y + a")
    table.sort_values("y").to_csv("t.csv", index=False)
    X, y = (table := pd.read_csv("t.csv")).drop(columns="y"), table.y
    alphas = af.fit_cv(X, y, "lasso").alphas
    found = fitted("t.csv", "--target", "y", "--penalty", "lasso", "--no-standardize", *options)
    assert found["alpha"] == pytest.approx(
        LassoCV(alphas=alphas, cv=folds, tol=1e-9).fit(X, y).alpha_
    )


def test_weights_are_announced_and_asked_for():
    assert "weighted by: w" in run(*FIT, "--weights", "w", "--save", "m").stdout
    words = "predict", "m", "t.csv", "--interval", "prediction"
    assert "--weights" in fails(*words)
    run(*words, "--weights", "w", "-o", "out.csv")
    want = smf.wls("y ~ x", TABLE, weights=TABLE.w).fit().get_prediction(TABLE, weights=TABLE.w)
    np.testing.assert_allclose(pd.read_csv("out.csv")[["lower", "upper"]], want.conf_int(obs=True))
