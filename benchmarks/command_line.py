"""From a CSV file to a fit, each in a process of its own."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

COLUMNS = 20
PEER = """
import json, sys, pandas
from sklearn.linear_model import LinearRegression
table = pandas.read_csv(sys.argv[1])
y = table.pop("y")
print(json.dumps({"coef": dict(zip(table, LinearRegression().fit(table, y).coef_))}))
"""


def write_csv(path, gigabytes):
    """The same 50,000 rows again and again."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(50_000, COLUMNS))
    table = np.c_[X, X @ np.arange(COLUMNS) + rng.normal(size=len(X))]
    block = "".join(",".join(f"{value:.6f}" for value in row) + "\n" for row in table).encode()
    with path.open("wb") as file:
        file.write((",".join([*(f"x{j}" for j in range(COLUMNS)), "y"]) + "\n").encode())
        for _ in range(round(gigabytes * 1e9 / len(block))):
            file.write(block)
        os.fsync(file.fileno())


def timed(*arguments):
    """Seconds and peak megabytes."""
    began = time.perf_counter()
    process = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE)
    coef = list(json.load(process.stdout)["coef"].values())
    usage = os.wait4(process.pid, 0)[2]
    np.testing.assert_allclose(coef, np.arange(COLUMNS), atol=0.03)
    return time.perf_counter() - began, usage.ru_maxrss / 1024


def files(sizes=(1, 10)):
    print("\n## Files\n\n| CSV | s | peak MB | pandas and scikit-learn, s | its MB | speed-up |")
    print("|--:|--:|--:|--:|--:|--:|")
    with TemporaryDirectory() as folder:
        path = Path(folder) / "table.csv"
        for gigabytes in sizes:
            write_csv(path, gigabytes)
            command, raced = (
                ("-m", "arrayfit", "fit", path, "--target", "y", "--json"),
                gigabytes == 1,
            )
            seconds, megabytes = min(timed(*command) for _ in range(1 + raced))
            peer = "| | |"
            if raced:
                its_seconds, its_megabytes = min(timed("-c", PEER, path) for _ in range(2))
                peer = f"{its_seconds:.1f} | {its_megabytes:.0f} | {its_seconds / seconds:.1f}× |"
            print(f"| {gigabytes} GB | {seconds:.1f} | {megabytes:.0f} | {peer}", flush=True)
