"""Running the command line in this process."""

import json

from typer.testing import CliRunner

from arrayfit.cli import app


def _invoke(arguments, **options):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False, **options)


def run(*arguments, **options):
    result = _invoke(arguments, **options)
    assert result.exit_code == 0, result.stderr
    return result


def fitted(*arguments, **options):
    return json.loads(run("fit", *arguments, "--json", **options).stdout)


def fails(*arguments):
    """The one line of its message."""
    result = _invoke(arguments)
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    return result.stderr
