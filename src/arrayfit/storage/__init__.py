"""Fits in files that hold numbers and text alone. docs/command-line.md describes the format."""

import json
import zipfile
import zlib
from dataclasses import replace
from io import BytesIO
from os import PathLike
from typing import Any

import numpy as np

from arrayfit.backends import default_backend, tree_map
from arrayfit.curves.result import CurveFit
from arrayfit.results.fit import Fit
from arrayfit.storage.atomic import replacing
from arrayfit.storage.migrations import migrated
from arrayfit.storage.records import from_record, to_record

FORMAT = "arrayfit model"
VERSION = 2
_HEADER = "model.json"


def save(fit: Fit | CurveFit, path: str | PathLike[str]) -> None:
    """Write a fit, whole or not at all. What only Python could rebuild is refused."""
    header, arrays = to_record(fit)
    text = json.dumps({"format": FORMAT, "version": VERSION, **header}, indent=1)
    with replacing(path, "wb") as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_HEADER), text)
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def load(path: str | PathLike[str], backend: str = "numpy", device: str | None = None) -> Any:
    """A saved fit. With NumPy's arrays, the default, it predicts on those of every library."""
    destination = default_backend(backend, device)
    damage = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError)
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                header = json.loads(archive.read(_HEADER))
                is_newer = header["format"] == FORMAT and header["version"] > VERSION
                if not is_newer:
                    fit: Any = from_record(migrated(header), _arrays(archive))
        except (
            *damage,
            OSError,
            ValueError,
            TypeError,
            LookupError,
            AttributeError,
            SyntaxError,
        ) as error:
            raise ValueError(f"{path} is damaged, or is no arrayfit model: {error}") from error
    if is_newer:
        raise ValueError(
            f"{path} has format version {header['version']}, but this arrayfit reads up to "
            f"{VERSION}. Upgrade arrayfit."
        )
    return replace(fit, _estimates=tree_map(destination.from_host, fit._estimates))


def _arrays(archive: zipfile.ZipFile) -> dict[str, np.ndarray]:
    """Each member is read to its end, which checks its checksum."""
    names = (name for name in archive.namelist() if name != _HEADER)
    return {
        name.removesuffix(".npy"): np.lib.format.read_array(
            BytesIO(archive.read(name)), allow_pickle=False
        )
        for name in names
    }
