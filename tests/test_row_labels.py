"""Rows are matched by position, so pandas labels that say otherwise are refused."""

import numpy as np
import pandas as pd
import pytest

import arrayfit as af

rng = np.random.default_rng(3)
x = rng.uniform(1, 5, 40)
y = 4 - 3 * x + rng.normal(0, 0.1, 40)
DAYS = pd.date_range("2021", periods=41)
DEFAULT = pd.RangeIndex(40)


def slope(x_labels, y_labels):
    return af.fit(pd.DataFrame({"x": x}, x_labels), pd.Series(y, y_labels)).coef[0]


@pytest.mark.parametrize(
    "labels",
    [
        (DAYS[1:], DAYS[:-1]),
        (DAYS[1:], DAYS[:0:-1]),
        (DEFAULT + 1, DEFAULT + 2),
        (DEFAULT + 100, DEFAULT.map("r{}".format)),
        (DEFAULT, DEFAULT[::-1]),
        (DEFAULT, rng.integers(0, 40, 40)),
        (DEFAULT // 2, DEFAULT % 20),
        (pd.MultiIndex.from_product([range(2), range(20)]), DAYS[1:]),
    ],
)
def test_labels_that_disagree(labels):
    for pair in (labels, labels[::-1]):
        with pytest.raises(ValueError, match="row labels"):
            slope(*pair)


@pytest.mark.parametrize(
    "labels",
    [
        DAYS[1:],
        DEFAULT * 2,
        rng.permutation(60)[:40],
        DEFAULT % 20,
        pd.MultiIndex.from_product([range(2), range(20)]),
    ],
)
def test_a_default_index_pairs_by_position(labels):
    for pair in ((labels, DEFAULT), (DEFAULT, labels), (labels, labels.copy())):
        assert slope(*pair) == pytest.approx(np.polyfit(x, y, 1)[0])


def test_a_default_index_does_not_hide_two_others():
    with pytest.raises(ValueError, match="X and weights have different row labels"):
        af.fit(pd.Series(x, DAYS[1:]), pd.Series(y), weights=pd.Series(x, DAYS[:-1]))
