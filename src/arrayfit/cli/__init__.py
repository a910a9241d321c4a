"""The command line: a thin layer over the public names."""

from arrayfit.cli.commands import app


def main() -> None:
    app(prog_name="arrayfit")
