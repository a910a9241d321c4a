"""A row of totals, means or deviations must not be fitted as data.

Rows are compared with the moments of the others: each column's count, sum and sum of squares.
"""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import groupby, pairwise

import numpy as np

from arrayfit.files.cells import matches
from arrayfit.files.columns import Field
from arrayfit.files.options import Reading

_SURE = (
    "((grand|sub)[ -]?)?(totals?|sums?)|summe|gesamt|averages?|avg|means?|mittelwert|moyenne|"
    r"promedio|totale|medians?|(standard|std?\.?) ?(dev|err)\w*|std|variance|(source|note)s?:.*"
)
_UNSURE = r"(over)?all|s\.?[de]\.?m?|var|min(imum)?|max(imum)?|count|n|range|cv"
_LABEL = rf"(?i)^\W*({_SURE}|{_UNSURE})\b|\b({_SURE})\W*$|^\s*$"
_END_ROWS, _MOST_LABELS = 8, 50

Place = tuple[int, int]  # a block, and a row in it


@np.errstate(all="ignore")
def require_no_summaries(numeric: list[Field], texts: list[Field], reading: Reading) -> None:
    """In each file: the rows with a label among `texts`, the first row, and the last few."""
    pieces = numeric[0].pieces

    @lru_cache(2)
    def block(b: int) -> np.ndarray:
        return np.stack([each.pieces[b].load() for each in numeric], axis=1)

    for _, group in groupby(range(len(pieces)), lambda b: pieces[b].source.label):
        blocks = list(group)
        last = [(b, i) for b in blocks[-2:] for i in range(len(pieces[b].rows))[-_END_ROWS:]]
        ends = sorted({(blocks[0], 0), *last[-_END_ROWS:]})
        found = (pair for each in texts for b in blocks for pair in _labels(each, b))
        labels = {place: label for place, label in sorted(found) if label[0] or place in ends}
        labels = dict(list(labels.items())[-_MOST_LABELS:])
        moments = np.array([[each.pieces[b].moments for each in numeric] for b in blocks]).T
        cells = {}
        for b, i in sorted(_summaries(block, moments, ends, labels)):
            source, row, j = pieces[b].source, pieces[b].rows[i], np.isfinite(block(b)[i]).argmax()
            text, name = labels.get((b, i), ("", ""))
            cell = f"{text!r} in {name!r}" if text else f"{block(b)[i, j]:g} in {numeric[j].name!r}"
            if not {str(row), f"{source.prefix}{row}", text} & {*reading.keep_rows}:
                cells[f"{source.prefix}{row}"] = f"{source.label}: data row {row}, with {cell},"
        for first in cells.values():
            raise ValueError(
                f"{first} sums up or annotates other rows. Pass --drop-rows {','.join(cells)} to "
                "leave out all such, or --keep-rows if they are data."
            )


def _summaries(
    block: Callable[[int], np.ndarray],
    moments: np.ndarray,
    ends: list[Place],
    labels: dict[Place, tuple[str, str]],
) -> Iterator[Place]:
    """`moments` is (5, columns, blocks), in the order of `Moments`."""
    rows = {(b, i): block(b)[i].copy() for b, i in sorted({*ends, *labels})}
    others = moments[:3].sum(axis=-1) - sum(_moments(rows[place]) for place in labels)
    named = {"min": moments[3].min(axis=-1), "max": moments[4].max(axis=-1)}
    named |= dict.fromkeys(["n", "cou"], others[0])
    are_few = len(labels) <= min(_END_ROWS, others[0].max() / 2)
    for before, (b, i) in pairwise([(-1, -1), *labels]):
        text, row = labels[b, i][0].lower(), rows[b, i]
        above = _moments(block(b)[(before[1] + 1) * (before[0] == b) : i])  # for a subtotal
        is_sure = re.search(rf"(^|\s)({_SURE}|range|cv ?%?)[.:]?( \(.*)?$", text)
        suits_label = is_sure or np.array_equal(row, named.get(text[:3], ()))
        if (
            (are_few and (b, i) in ends and suits_label)
            or (_is_sum(row, others, 1e-2) | _is_sum(row, above, 1e-4)).any()
            or min(_chance(row, others), _chance(row, above)) < 0.02
        ):
            yield b, i
    yield from _unlabelled([place for place in ends if place not in labels], rows, others)


def _labels(each: Field, b: int) -> Iterator[tuple[Place, tuple[str, str]]]:
    """The place of each text such as "Total", with that text and its column's name."""
    if not each.raw[b].moments and each.kind != "date":
        coded = each.raw[b].load()
        is_label = matches(coded.dictionary.fill_null(""), _LABEL)
        # A state called SD recurs, and so does a gap. Only subtotals are both frequent and sure.
        is_rare = np.bincount(coded.indices, minlength=len(is_label)) <= 2
        is_label[is_label & ~is_rare] = matches(
            coded.dictionary.filter(is_label & ~is_rare), f"(?i){_SURE}"
        )
        for i in np.flatnonzero(is_label[coded.indices])[-_MOST_LABELS:]:
            yield (b, int(i)), ((coded[i].as_py() or "").strip(), each.name)


def _unlabelled(
    places: list[Place], rows: dict[Place, np.ndarray], moments: np.ndarray
) -> Iterator[Place]:
    """The first row against those below, and each run of last rows against those above."""
    for run in (places[:1], *(places[k:] for k in range(1, len(places)))):
        rest = moments - sum(_moments(rows[place]) for place in run)
        for place, row in ((place, rows[place]) for place in run):
            # A small whole number is often the sum of others by chance, but not in every column.
            sums = _is_sum(row, rest, 1e-4) & (row**2 > 1.2 * rest[2]) & (rest[0] > 4)
            is_central = ~(np.abs(row - rest[1] / rest[0]) > np.sqrt(rest[2] / rest[0]))
            is_total = place == run[0] and np.all(sums | is_central)
            is_total = is_total and np.prod(_unit(row[sums]) / np.abs(row[sums])) < 0.005
            if is_total or _chance(row, rest) < 1e-4:
                yield place


def _moments(rows: np.ndarray) -> np.ndarray:
    return np.nansum(np.array([rows * 0 + 1, rows, rows**2]).reshape(3, -1, rows.shape[-1]), axis=1)


def _is_sum(row: np.ndarray, moments: np.ndarray, tolerance: float) -> np.ndarray:
    n, total, squares = moments  # values of both signs may add up to an ordinary one by chance
    return (n > 1) & (row**2 > 0.6 * squares) & np.isclose(row, total, tolerance, 0)


def _unit(row: np.ndarray) -> np.ndarray:
    """Of each value's last decimal."""
    scales = 10.0 ** np.r_[:15, 200][:, None]
    return 1 / scales[np.argmax(np.round(row * scales) / scales == row, axis=0), 0]


def _chance(row: np.ndarray, moments: np.ndarray) -> float:
    """That data would round to every column's mean, or to its deviation, as this row does."""
    n, total, squares = moments
    sd = np.sqrt((squares - total**2 / n) / (n - 1))
    unit = _unit(row)
    counts, chances = np.isfinite(row) & (sd > 0) & (n > 2), [1.0]
    for statistic in (total / n, sd, sd * np.sqrt(1 - 1 / n), sd / np.sqrt(n), sd**2):
        width = np.maximum(unit, 2 * abs(row - statistic))
        if np.all((width <= unit + 1e-3 * sd)[counts]):
            # The centre point of a design is the mean of its factors, exactly.
            own = np.where((row == statistic) & (unit == 1), 0.2, np.minimum(width / sd, 1))
            chances.append(np.prod(own[counts & (row != 0)]))
    return float(min(chances))
