"""The command line: a thin layer over the public names."""

from arrayfit.cli.commands import app
from arrayfit.cli.process import unwind_on_signals


def main() -> None:
    unwind_on_signals()
    app(prog_name="arrayfit")
