"""Runs the checks in `sharded.py`, in processes of their own."""

import socket
import subprocess
import sys
from pathlib import Path

import pytest


def run_together(*argument_lists):
    command = [sys.executable, str(Path(__file__).parents[1] / "sharded.py")]
    processes = [subprocess.Popen([*command, *arguments]) for arguments in argument_lists]
    try:
        return [process.wait(timeout=300) for process in processes]
    finally:
        for process in processes:
            process.kill()
            process.wait()


@pytest.mark.parametrize("mesh", ["Auto", pytest.param("Explicit", marks=pytest.mark.slow)])
def test_four_devices(mesh):
    assert run_together([mesh]) == [0]


@pytest.mark.slow
def test_two_processes():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    assert run_together(["Auto", port, "0"], ["Auto", port, "1"]) == [0, 0]
