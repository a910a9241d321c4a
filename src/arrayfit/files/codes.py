"""Codes for missing, such as -999, must not be fitted as measurements."""

from collections import Counter

import numpy as np

from arrayfit.files.cells import without
from arrayfit.files.columns import Field
from arrayfit.files.options import Reading
from arrayfit.files.spool import Piece

_NINES = [float("9" * k + "." + "9" * m) for k in range(1, 11) for m in range(7)]
_SURVEYS = [int(digit * k) for digit in "78" for k in range(2, 10)]
_SURVEYS += [97, 98, 997, 998, 9997, 9998, 666666666]
_INSTRUMENTS = [999.25, 6999, 7999, 32767, 32768, 65535, 2**31 - 1, 2**31]
_SIZES = np.array([*_NINES, *_SURVEYS, *_INSTRUMENTS])
_CODES = np.array([-1, -7, -8, -0.99, -0.999, -0.9999, *-_SIZES, *_SIZES[_SIZES > 10]])
_HUGE = 0.99e20  # formats fill with 1e20, 9.96921e36 or the largest float
_FEW_VALUES = 8


def require_finite(each: Field) -> None:
    for piece in each.pieces:
        if piece.moments.least == -np.inf or piece.moments.greatest == np.inf:
            raise ValueError(
                f"{piece.source.label}: column {each.name!r} is infinite in data row "
                f"{piece.rows[np.isinf(piece.load()).argmax()]}. To drop it, pass --na inf,-inf."
            )


def require_no_codes(fields: list[Field], reading: Reading) -> None:
    """One far value may be an outlier. Twice the same code is no accident, even in two columns."""
    found = {each.name: _far_codes(each.pieces) for each in fields if "" not in reading.na}
    total = Counter(code for codes in found.values() for code in codes)
    for name, codes in found.items():
        if codes.total() > 1 or any(total[code] > 1 for code in codes):
            listed = ",".join(str(code).removesuffix(".0") for code in codes)
            raise ValueError(
                f"column {name!r} holds {listed}, far outside its other values. If that is a code "
                f"for missing, pass --na={listed}. If it was measured, add --na ''."
            )


@np.errstate(over="ignore")
def _far_codes(pieces: list[Piece]) -> Counter[float]:
    """The codes that lie far from the bulk of a column and from every other value; how often."""
    ends = (
        min(piece.moments.least for piece in pieces),
        max(piece.moments.greatest for piece in pieces),
    )
    slack = 1e-7 * np.abs(_CODES)  # they may be stored in single precision
    codes = _CODES[(ends[0] <= _CODES + slack) & (_CODES - slack <= ends[1])].tolist()
    codes += [end for end in ends if _HUGE < abs(end) < np.inf]
    # Among other negative values, -1 is just one more.
    if not (codes := [code for code in codes if abs(code) >= 9 or code < ends[0] + 1e-6]):
        return Counter()
    large = [code for code in codes if abs(code) > 9 or code < 0]

    def others(values: np.ndarray, code: float) -> np.ndarray:
        return values[~np.isnan(without(values, [code, *large]))]

    some = [piece.load() for piece in pieces[:: len(pieces) // 3 + 1]]
    bulk = others(np.concat([each[:: len(each) // 5000 + 1] for each in some]), np.nan)
    if not len(bulk):
        return Counter()
    low, middle, high = np.quantile(bulk, [0.05, 0.5, 0.95], method="nearest")
    found, are_prices = Counter[float](), np.mean(np.isclose(bulk % 1, 0.99)) > 0.3
    # A few values, such as doses, have no spread to judge by.
    least = 5 * max(np.abs(bulk).max(), 0.4) if len(np.unique(bulk)) < _FEW_VALUES else 0
    for code in codes:
        is_negative = code < 0 <= low and (code not in (-1, -7, -8) or low > -10 * code)
        reach = -code / 2 if is_negative else max(high - low, 0.15 * abs(code - middle), least)
        if max(low - code, code - high) > reach and not (are_prices and 0 < code < 1000):
            near = np.concat([v[np.abs(v - code) <= reach] for v in map(Piece.load, pieces)])
            if (count := int(np.isnan(without(near, [code])).sum())) > 2 * len(others(near, code)):
                found[code] = count
    return found
