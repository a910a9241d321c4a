"""Files as people save them give the clean file's fit, or a message that names the cause."""

import gzip
import io
import re

import pandas as pd
import pytest
from commands import fails, fitted, run

import arrayfit as af

ROWS = [
    (f"town {i}", 100.25 * i, i * i % 7, f"2024-03-{5 * i % 28 + 1:02}", 3 + 200.5 * i - i * i % 7)
    for i in range(1, 13)
]
CLEAN = "name,area,rooms,sold,price\n" + "".join(",".join(map(str, row)) + "\n" for row in ROWS)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
TABLE = pd.read_csv(io.StringIO(CLEAN), parse_dates=["sold"])


def dated(pattern):
    return TABLE.assign(sold=TABLE.sold.dt.strftime(pattern)).to_csv(index=False)


@pytest.fixture
def saved(tmp_path):
    def save(content, name="sales.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


def assert_clean(found, dropped=0):
    assert (found["n_obs"], found["dropped_rows"]) == (12, dropped)
    assert [found["intercept"], *found["coef"].values()] == pytest.approx([3, 2, -1, 0], abs=1e-7)


VARIANTS = {
    "clean": CLEAN,
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 4),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", " , "),
    "decimal commas": EUROPEAN,
    "thousands and currency": TABLE.assign(price=TABLE.price.map("${:,.2f}".format)).to_csv(
        index=False
    ),
    "title": "Sales, in euros\n\n" + CLEAN,
    "padded title": "Sales,,,,\nYear,2024,,,\n,,,,\n" + CLEAN,
    "empty rows": CLEAN.replace("town 4", "\n,,,,\n  \ntown 4") + ",,,,\n\n",
    "another case": CLEAN.replace("price", " PRICE "),
    "empty column": CLEAN.replace("\n", ",\n"),
    "index": TABLE.to_csv(),
    "day first": dated("%d/%m/%Y"),
    "month first": dated("%m/%d/%y"),
    "month names": dated("%d %b %Y"),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_variants(saved, name):
    found = fitted(saved(VARIANTS[name]), "--target", "price")
    assert_clean(found)
    assert "name" in found["ignored_columns"]


def test_missing_values_and_no_header(saved):
    holes = "".join(f"x,{mark},1,2024-03-01,5\n" for mark in ("", "NA", "?", " n/a ", "-", "#N/A"))
    assert_clean(fitted(saved(CLEAN + holes), "--target", "price"), dropped=6)
    assert_clean(fitted(saved(CLEAN.partition("\n")[2]), "--target", "column5"))


def test_other_formats(saved, tmp_path):
    TABLE.to_parquet(tmp_path / "a.parquet")
    TABLE.to_excel(tmp_path / "a.xlsx", startrow=2, index=False)
    saved(TABLE[:8].to_csv(index=False), "part 1.csv")
    saved(TABLE[8:].iloc[:, ::-1].to_csv(index=False, sep=";"), "part 2.csv")
    packed = gzip.compress(CLEAN.encode())
    for path in (
        saved(packed, "a.csv.gz"),
        *(tmp_path / n for n in ("a.parquet", "a.xlsx", "part *.csv")),
    ):
        assert_clean(fitted(path, "--target", "price"))
    assert_clean(fitted("-", "--target", "price", input=packed))
    assert_clean(fitted(saved(CLEAN.encode("utf-16")), "--target", "price", "--encoding", "utf-16"))
    for name in ("a.csv.gz", "a.parquet", "a.xlsx"):
        cut = saved((tmp_path / name).read_bytes()[:-20], name)
        assert "cut off" in fails("fit", cut, "--target", "price")


LONG = "x,price\n" + "".join(f"{i % 97},{i % 89}\n" for i in range(5000))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            CLEAN.replace("300.75", "about 300"),
            "'area' holds numbers, but data row 3 has 'about 300'",
        ),
        (CLEAN.replace("town 1,", ",m2,count,day,EUR\ntown 1,"), "data row 1 has 'm2'"),
        (LONG + "12 m,3\n", "data row 5001 has '12 m'"),
        (LONG + "12", "data row 5001 has fewer cells"),
        (LONG + "1,2,3\n", "data row 5001 has more cells"),
        (CLEAN.replace("300.75", "inf"), "'area' is infinite in data row 3"),
        (CLEAN + "Total,7819.5,27,,15648\n", "data row 13, with 'Total' in 'name'"),
        (CLEAN + ",7819.5,27,,15648\n", "data row 13, with 7819.5 in 'area'"),
        (CLEAN.replace("town 4", "Subtotal,601.5,7,,1205\ntown 4"), "data row 4, with 'Subtotal'"),
        ("x;price\n1,250;3\n2,500;4\n", "--decimal"),
        ("x,price\n01/02/2024,3\n03/02/2024,4\n", "--dates"),
        (CLEAN.replace("town", "cité").encode("latin-1"), "--encoding"),
        (CLEAN.encode("utf-16"), "--encoding"),
        (CLEAN.replace("rooms", "area"), "2 columns named 'area'"),
        (CLEAN.partition("\n")[2], "no header"),
        ("name,price\na,1\nb,2\nc,4\n", "no column to predict from"),
        ("x,price\n" + "Oslo,1\nBern,2\n" * 4 + "oslo.,3\n", "both 'Oslo' and 'oslo.'"),
        ("x,price\n", "no rows"),
        ("", "empty"),
    ],
    ids=lambda value: re.sub(r"\W", "", str(value))[-24:],
)
def test_a_doubtful_file_gets_one_message(saved, content, message):
    assert message in fails("fit", saved(content), "--target", "price")


def test_a_missing_file():
    assert "no file" in fails("fit", "absent*.csv", "--target", "price")


@pytest.mark.parametrize(
    ("tail", "cause"),
    [
        ("Average,651.6,2.25,,1304\nTotal,7819.5,27,,15648\n", "row 13, with 'Average'"),
        ("Total,7822,,,15655\n", "row 13, with 'Total'"),
        ("All,7819.5,27,,15648\nSource: a survey,,,,\n", "row 13, with 'All'"),
        ("town 13,TRUE,1,2024-03-01,5\n", "row 13 has 'TRUE'"),
    ],
)
def test_a_last_row_that_is_no_data_is_named(saved, tail, cause):
    assert cause in fails("fit", saved(CLEAN + tail), "--target", "price")


def test_a_row_that_lacks_every_used_value_is_counted(saved):
    path = saved("x,y,note\n1,2,a\n,,b\n,,\n3,5,c\n4,5,d\n5,9,e\n")
    found = fitted(path, "--target", "y", "--features", "x")
    assert (found["n_obs"], found["dropped_rows"]) == (4, 1)


def test_row_numbers_and_repeated_ids_are_no_predictors(saved):
    table = TABLE.assign(customer_id=[7, 8, 9] * 4).set_axis([0, 2, 5, 6] * 3)
    assert_clean(fitted(saved(table.to_csv()), "--target", "price"))


def test_whole_numbers_are_one_level_however_they_are_written(saved, tmp_path):
    saved(CLEAN, "a.csv"), saved(TABLE.astype({"rooms": float}).to_csv(index=False), "b.csv")
    options = "--target", "price", "--features", "rooms", "--categorical", "rooms"
    assert len(fitted(tmp_path / "?.csv", *options)["coef"]) == TABLE.rooms.nunique() - 1


def test_parquet_text_takes_decimal_commas_and_keeps_the_level_na(tmp_path):
    area = TABLE.area.map("{:.3f}".format).str.replace(".", ",")
    TABLE.assign(area=area, region=["NA", "EU"] * 6).to_parquet(tmp_path / "t.parquet")
    options = "--target", "price", "--features", "area,rooms,region", "--decimal", ","
    assert_clean(fitted(tmp_path / "t.parquet", *options))


def test_predict_keeps_a_known_level_that_looks_missing(saved, tmp_path):
    table = pd.DataFrame({"region": ["NA", "EU"] * 3, "y": [1.0, 5.0] * 3})
    af.save(af.fit(table, "y"), tmp_path / "m")
    found = run("predict", tmp_path / "m", saved("region\nNA\nEU\n")).stdout.split()[1:]
    assert list(map(float, found)) == pytest.approx([1, 5])


@pytest.mark.parametrize("content", ["x0\n1,5\n2,5\n", '"1,5"\n"2,5"\n'])
def test_predict_reads_one_column_with_decimal_commas(saved, tmp_path, content):
    af.save(af.fit([1.0, 2.0, 3.0], [2.0, 4.0, 6.0]), tmp_path / "m")
    found = run("predict", tmp_path / "m", saved(content), "--decimal", ",").stdout.split()[1:]
    assert list(map(float, found)) == pytest.approx([3, 5])


def test_a_misspelt_name_in_a_formula_gets_a_suggestion(saved):
    assert "'rooms'" in fails("fit", saved(CLEAN), "--formula", "price ~ log(area) + roms")
