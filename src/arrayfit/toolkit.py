"""What a front end needs beside the fits: columns of tables, arrays of any library, and text.

The command line, the plots and the scikit-learn estimators are written on `arrayfit`, this module,
and `files` and `storage` for what is on disk. So the core can change without touching them.
"""

from typing import Any

import numpy as np

from arrayfit.backends import Backend, backend_of, default_backend, is_foreign, progress_bar
from arrayfit.design.column import FLAGS, Column
from arrayfit.design.formulas import columns_used
from arrayfit.design.labels import UNSEEN, codes_among, label_at
from arrayfit.design.limits import MOST_DUMMIES
from arrayfit.design.tables import DeviceTable, Table, is_series, is_table, names_of, read_column
from arrayfit.inference.tables import Section, as_html, as_text, number, printable
from arrayfit.inputs.arrays import numeric_array
from arrayfit.inputs.row_labels import require_same_order
from arrayfit.linear.streams.accumulator import accumulator_of, singular_values

__all__ = [
    "FLAGS",
    "MOST_DUMMIES",
    "UNSEEN",
    "Backend",
    "Column",
    "DeviceTable",
    "Section",
    "Table",
    "accumulator_of",
    "as_html",
    "as_text",
    "codes_among",
    "columns_used",
    "default_backend",
    "is_foreign",
    "is_series",
    "is_table",
    "label_at",
    "names_of",
    "number",
    "printable",
    "progress_bar",
    "read_column",
    "require_same_order",
    "singular_values",
    "to_numpy",
]


def to_numpy(array: Any, dtype: Any = float) -> np.ndarray:
    """Any library's array of numbers, on the host and without derivatives."""
    array = numeric_array(array, "the data")
    backend = backend_of(array)
    return np.asarray(backend.to_host(backend.autodiff.detach(array)), dtype)
