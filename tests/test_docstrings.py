"""Every public function and class tells its arguments, its result and an example."""

import inspect
import re
from enum import Enum

import pytest

import arrayfit as af
import arrayfit.sklearn

PUBLIC = {
    f"{module.__name__}.{name}": value
    for module in (af, af.metrics, af.plot, af.sklearn)
    for name in module.__all__
    if not inspect.ismodule(value := getattr(module, name))
}


def parameters(value):
    """Those that a user passes. A warning, a code and a result are made by the library."""
    is_given = inspect.isclass(value) and (
        issubclass(value, Warning | Enum) or "Attributes:" in value.__doc__
    )
    found = () if is_given else inspect.signature(value).parameters.values()
    return [each for each in found if not each.name.startswith("_")]


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_is_documented(name):
    """pytest runs the examples themselves, as doctests."""
    value = PUBLIC[name]
    text = inspect.cleandoc(value.__doc__ or "")
    assert re.search(r"^Example:\n +>>> ", text, re.MULTILINE)
    assert inspect.isclass(value) or "\nReturns:\n" in text
    section = re.search(r"^Args:\n(.*?)\n\n\S", text, re.MULTILINE | re.DOTALL)
    heads = re.findall(r"^    \**(\w[\w, \n]*):", section[1] if section else "", re.MULTILINE)
    described = set(re.findall(r"\w+", " ".join(heads)))
    assert not {each.name for each in parameters(value)} - described


@pytest.mark.parametrize("name", PUBLIC)
def test_options_are_typed(name):
    for each in parameters(PUBLIC[name]):
        assert each.annotation is not each.empty
        assert each.kind != each.VAR_KEYWORD or "Unpack[" in str(each.annotation)
