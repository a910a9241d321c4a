"""Fits in files that hold numbers and text alone. docs/command-line.md describes the format."""

import json
import zipfile
import zlib
from dataclasses import replace
from io import BytesIO
from os import PathLike
from typing import Any, Literal

import numpy as np

from arrayfit.backends import default_backend, tree_map
from arrayfit.curves.result import CurveFit
from arrayfit.results.fit import Fit
from arrayfit.storage.atomic import replacing
from arrayfit.storage.migrations import migrated
from arrayfit.storage.records import Record, read_fit, write_fit

FORMAT = "arrayfit model"
VERSION = 2
_HEADER = "model.json"
_BAD_ARCHIVE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError)
_BAD_CONTENTS = (ValueError, TypeError, LookupError, AttributeError, SyntaxError)


def save(fit: Fit | CurveFit, path: str | PathLike[str]) -> None:
    """Write a fit to a file, whole or not at all. Every bit is kept, and nothing is pickled.

    Args:
        fit: a linear fit, a fit to groups or a named curve. What only Python could rebuild is
            refused, such as a basis or a curve that is a function of your own.
        path: the file, which is replaced if it exists.

    Returns:
        None.

    Example:
        >>> import os, tempfile
        >>> import arrayfit as af
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     af.save(af.fit([1, 2, 3], [2, 4, 7]), f"{folder}/line.model")
        ...     os.listdir(folder)
        ['line.model']
    """
    header, arrays = write_fit(fit)
    header = {"format": FORMAT, "version": VERSION, "arrays": list(arrays), **header}
    text = json.dumps(header, indent=1)
    with replacing(path, "wb") as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_HEADER), text)
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def load(
    path: str | PathLike[str],
    backend: Literal["numpy", "jax", "torch", "cupy"] = "numpy",
    device: str | None = None,
) -> Any:
    """Read a fit that `save` wrote, in this version of arrayfit or an earlier one.

    Nothing in the file is run.

    Args:
        path: the file.
        backend: the library of the fit's arrays. With NumPy's it predicts on those of any library.
        device: such as "cpu", "gpu" or "cuda:1". By default, the library's own choice.

    Returns:
        The `Fit`, `GroupedFit` or `CurveFit` that was saved.

    Example:
        >>> import tempfile
        >>> import arrayfit as af
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     af.save(af.fit([1, 2, 3], [2, 4, 7]), f"{folder}/line.model")
        ...     fit = af.load(f"{folder}/line.model")
        >>> fit.predict([4]).round(2)
        array([9.33])
    """
    destination = default_backend(backend, device)
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                header = json.loads(archive.read(_HEADER))
                is_newer = header["format"] == FORMAT and header["version"] > VERSION
                if not is_newer:
                    record = Record(header, _read_arrays(archive, header["arrays"]))
                    fit = read_fit(migrated(record))
        except (*_BAD_ARCHIVE, *_BAD_CONTENTS) as error:
            raise ValueError(f"{path} is damaged, or is no arrayfit model: {error}") from error
    if is_newer:
        raise ValueError(
            f"{path} has format version {header['version']}, but this arrayfit reads up to "
            f"{VERSION}. Upgrade arrayfit."
        )
    return replace(fit, _estimates=tree_map(destination.from_host, fit._estimates))


def _read_arrays(archive: zipfile.ZipFile, listed: list[str]) -> dict[str, np.ndarray]:
    arrays = {}
    for name in archive.namelist():
        if name != _HEADER:
            whole = BytesIO(archive.read(name))  # reading to the end checks the checksum
            arrays[name.removesuffix(".npy")] = np.lib.format.read_array(whole, allow_pickle=False)
    if set(arrays) != set(listed) or any(a.dtype.kind not in "bif" for a in arrays.values()):
        raise ValueError("its arrays are not those that it lists")
    return arrays
