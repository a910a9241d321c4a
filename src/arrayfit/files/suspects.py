"""What is no measurement must not be fitted: codes for missing, and rows that sum up others."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby, pairwise

import numpy as np

from arrayfit.files.cells import matches, without
from arrayfit.files.columns import Field
from arrayfit.files.options import Reading
from arrayfit.files.spool import Piece

_NINES = [10**k - 1 + fraction for k in range(1, 11) for fraction in (0, 0.9, 0.99, 0.999)]
_SURVEYS = [*(int(digit * k) for digit in "78" for k in range(2, 7)), 97, 98, 997, 998, 9997, 9998]
_INSTRUMENTS = [999.25, 6999, 7999, 32767, 32768, 65535, 2**31 - 1, 2**31, 1e20, 1e30, 1e31, 1e36]
_SIZES = [*_NINES, *_SURVEYS, *_INSTRUMENTS, 9.9e37, 9.96921e36, 3.4028235e38]
_SIGNED = [-1, -7, -8, *(-size for size in _SIZES), *(size for size in _SIZES if size > 10)]
#: By each value that it may be stored as, in single precision too.
_CODES = {float(kind(code)): float(code) for kind in (np.float32, float) for code in _SIGNED}

_SURE = (
    "((grand|sub)[ -]?)?(totals?|sums?)|summe|gesamt|averages?|avg|means?|mittelwert|moyenne|"
    r"promedio|medians?|(standard|std?\.?) ?(dev|err)\w*|std|variance"
)
_LABEL = rf"(?i)^\W*({_SURE}|(over)?all|s\.?[de]\.?m?|var|min(imum)?|max(imum)?)\b|\b({_SURE})\W*$"
_END_ROWS, _MOST_LABELS = 8, 50

Place = tuple[int, int]  # a block, and a row in it


def require_no_codes(fields: list[Field], reading: Reading) -> None:
    """One far value may be an outlier. Twice the same code is no accident, even in two columns."""
    for each in fields:
        for piece in (p for p in each.pieces if p.moments[3] == -np.inf or p.moments[4] == np.inf):
            raise ValueError(
                f"{piece.source.label}: column {each.name!r} is infinite in data row "
                f"{piece.rows[np.isinf(piece.load()).argmax()]}. To drop it, pass --na inf,-inf."
            )
    found = {each.name: _far_codes(each.pieces) for each in fields if "" not in reading.na}
    total = Counter(code for codes in found.values() for code in codes)
    for name, codes in found.items():
        if codes.total() > 1 or any(total[code] > 1 for code in codes):
            listed = ",".join(f"{code:.15g}" for code in codes)
            raise ValueError(
                f"column {name!r} holds {listed}, far outside its other values. If that is a code "
                f"for missing, pass --na={listed}. If it was measured, add --na ''."
            )


def _far_codes(pieces: list[Piece]) -> Counter[float]:
    """Those further from the other values than most of these are from each other, and how often."""
    found = Counter[float]()
    ends = min(piece.moments[3] for piece in pieces), max(piece.moments[4] for piece in pieces)
    for code in filter(_CODES.__contains__, ends):
        alike = [other for other in _SIGNED if abs(other) >= min(abs(_CODES[code]), 700)]
        low, high, spread, seen = np.inf, -np.inf, 0.0, Counter[float]()
        for values in map(Piece.load, pieces):
            is_other = ~np.isnan(without(values, alike))
            seen.update(map(_CODES.__getitem__, values[~is_other & (values * code > 0)].tolist()))
            if len(rest := values[is_other]):
                low, high = min(low, rest.min()), max(high, rest.max())
                inner = np.ptp(np.quantile(rest, [0.05, 0.95], method="nearest"))
                spread = max(spread, inner, 0.15 * (high - low))
                if max(low - code, code - high) <= (spread or 2) and not code <= -9 < 0 <= low:
                    break
        else:
            found |= Counter({c: n for c, n in seen.items() if c < low <= high or c > high >= low})
    return found


def require_no_summaries(numeric: list[Field], texts: list[Field], reading: Reading) -> None:
    """In each file: the rows with a label among `texts`, the first row, and the last few."""
    first = numeric[0].pieces

    @lru_cache(2)
    def block(b: int) -> np.ndarray:
        return np.stack([each.pieces[b].load() for each in numeric], axis=1)

    for label, group in groupby(range(len(first)), lambda b: first[b].source.label):
        blocks = list(group)
        labels = dict(pair for each in texts for b in blocks for pair in _labels(each, b))
        labels = dict(sorted(labels.items())[-_MOST_LABELS:])
        last = [(b, i) for b in blocks[-2:] for i in range(len(first[b].rows))[-_END_ROWS:]]
        ends = [(blocks[0], 0), *last[-_END_ROWS:]]
        own = {(b, i): block(b)[i].copy() for b, i in sorted({*ends, *labels})}
        moments = np.array([[each.pieces[b].moments for each in numeric] for b in blocks]).T
        others = moments[:3].sum(axis=-1) - sum(_moments(own[place]) for place in labels)
        found = set(_unlabelled([p for p in own if p not in labels], own, others))
        for before, (b, i) in pairwise([(-1, -1), *labels]):
            text, row = labels[b, i][0], own[b, i]
            above = _moments(block(b)[(before[1] + 1) * (before[0] == b) : i])  # for a subtotal
            extreme = moments[3].min(axis=-1) if "min" in text.lower() else moments[4].max(axis=-1)
            is_named = re.fullmatch(rf"(?i)\W*({_SURE})\W*", text) or np.array_equal(row, extreme)
            if (
                (is_named and (b, i) in ends[1:] and len(labels) <= _END_ROWS < others[0].max())
                or (_is_sum(row, others, 1e-2) | _is_sum(row, above, 1e-4)).any()
                or min(_chance(row, others), _chance(row, above)) < 0.02
            ):
                found.add((b, i))
        cells = {}
        for b, i in sorted(found):
            j = int(np.isfinite(own[b, i]).argmax())
            text, name = labels.get((b, i), (f"{own[b, i][j]:.15g}", numeric[j].name))
            if not {str(first[b].rows[i]), text} & {*reading.keep_rows}:
                shown = repr(text) if (b, i) in labels else text
                cells[str(first[b].rows[i])] = f"{shown} in {name!r}"
        for number, cell in cells.items():
            raise ValueError(
                f"{label}: data row {number}, with {cell}, sums up other rows. Pass --drop-rows "
                f"{','.join(cells)} to leave out all such, or --keep-rows if they are data."
            )


def _labels(each: Field, b: int) -> Iterator[tuple[Place, tuple[str, str]]]:
    """The place of each text such as "Total", with that text and its column's name."""
    if not each.raw[b].moments:
        coded = each.raw[b].load()
        for i in np.flatnonzero(matches(coded.dictionary, _LABEL)[coded.indices])[-_MOST_LABELS:]:
            yield (b, int(i)), (coded[i].as_py().strip(), each.name)


def _unlabelled(
    places: list[Place], rows: dict[Place, np.ndarray], moments: np.ndarray
) -> Iterator[Place]:
    """The first row against those below, and each run of last rows against those above."""
    for run in (places[:1], *(places[k:] for k in range(1, len(places)))):
        rest = moments - sum(_moments(rows[place]) for place in run)
        for place, row in ((place, rows[place]) for place in run):
            least = max(np.isfinite(row).sum() / 2, len(row) > 1)
            is_sum = place == run[0] and _is_sum(row, rest, 1e-4).sum() > least
            if (is_sum and rest[0].max() > 2) or _chance(row, rest) < 1e-4:
                yield place


@np.errstate(all="ignore")
def _moments(rows: np.ndarray) -> np.ndarray:
    """Each column's count, sum and sum of squares."""
    return np.nansum(np.array([rows * 0 + 1, rows, rows**2]).reshape(3, -1, rows.shape[-1]), axis=1)


@np.errstate(all="ignore")
def _is_sum(row: np.ndarray, moments: np.ndarray, tolerance: float) -> np.ndarray:
    n, total, squares = moments  # values of both signs may add up to an ordinary one by chance
    return (n > 1) & (row**2 > 0.6 * squares) & np.isclose(row, total, tolerance, 0)


@np.errstate(all="ignore")
def _chance(row: np.ndarray, moments: np.ndarray) -> float:
    """That data would round to every column's mean, or to its deviation, as this row does."""
    n, total, squares = moments
    sd = np.sqrt((squares - total**2 / n) / (n - 1))
    unit = 10.0 ** -np.argmax(
        [np.round(row, digits) == row for digits in (*range(15), 300)], axis=0
    )
    counts, chances = np.isfinite(row) & (sd > 0) & (n > 2), [1.0]
    for statistic in (total / n, sd, sd * np.sqrt(1 - 1 / n), sd / np.sqrt(n), sd**2):
        width = np.maximum(unit, 2 * abs(row - statistic))
        if np.all((width <= unit + 1e-3 * sd)[counts]):
            chances.append(np.prod(np.minimum(width / sd, 1)[counts & (row != 0)]))
    return float(min(chances))
