"""The files in which R's results are kept."""

import pandas as pd
from conftest import REFERENCE


def names_of(kind):
    """Without the folder there is one stand-in, for the `reference` fixture to skip or fail."""
    return sorted(path.name for path in REFERENCE.glob(f"expected/{kind}_*.json")) or ["absent"]


def read_table(reference, expected):
    separator = ";" if 'sep = ";"' in expected["read"] else ","
    path = reference / expected["data"]
    return pd.read_csv(path, sep=separator, na_values="?")
