"""What is inferred about a file is checked on all of it, or else asked for."""

import os
import re

import numpy as np
import pandas as pd
import pytest
from commands import fails, fitted, run

import arrayfit as af

rng = np.random.default_rng(7)
X = np.round(rng.uniform(10, 90, 30), 1)
Y = np.round(400 + 3 * X + rng.normal(0, 2, 30), 2)
SLOPE = np.polyfit(X, Y, 1)[0]


def lines(*columns, between=","):
    return "".join(between.join(map(str, row)) + "\n" for row in zip(*columns, strict=True))


@pytest.fixture
def saved(tmp_path):
    def save(text, name="data.csv"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return save


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr("arrayfit.files.scanning._BLOCK_BYTES", 2000)
    monkeypatch.setattr("arrayfit.files.scanning._FEWEST_ROWS", 50)


def assert_line(found, rows=30):
    assert (list(found["coef"].values()), found["n_obs"]) == (pytest.approx([SLOPE]), rows)


# Layouts

BODY = lines(X, Y)
ALIGNED = "".join(f"{x:9.1f}{y:12.2f}\n" for x, y in zip(X, Y, strict=True))
LAYOUTS = {
    "thousands of comments": '# He said, "no quote is closed\n\n' * 3000 + "x,y\n" + BODY,
    "MATLAB's comments": "% run 4, 2024\n% x, y\n" + BODY,
    "header in a comment": "# x,y\n" + BODY,
    "header above a comment on units": "# station 5\n#  x  y\n#  m  kg\n" + ALIGNED,
    "aligned": "    x     y\n" + ALIGNED,
    "aligned above a ruler": "    x     y\n   ---   ---\n" + ALIGNED,
    "aligned, with a space in a name": "  dose rate     y\n" + ALIGNED,
    "aligned under a title": "Readings, as logged\n\n    x     y\n" + ALIGNED,
    "aligned with decimal commas": "x y\n" + ALIGNED.replace(".", ","),
    "tabs and spaces": "x\t\ty\n"
    + lines(X[:9], Y[:9], between=" \t")
    + lines(X[9:], Y[9:], between="\t\t"),
    "R's quoted names": '"x" "y"\n' + lines(X, Y, between=" "),
    "R's row names": '"x" "y"\n' + lines([f'"r{i}"' for i in range(30)], X, Y, between=" "),
    "pandas' to_string": pd.DataFrame({"x": X, "y": Y}).to_string(),
    "settings above": "Instrument,A7\nGain,2\n\nx,y\n" + BODY,
    "footnotes": "x,y\n" + BODY + "\nSource: own survey\nNotes follow,\n",
    "comment between rows": "x,y\n" + BODY.replace("\n", "\n# 2nd run\n", 1),
    "delimiter after each row": "x,y\n" + BODY.replace("\n", ",\n"),
    "old Mac line ends": ("x,y\n" + BODY).replace("\n", "\r"),
    "note beside one row": "x,y\n" + BODY.replace("\n", ",,checked\n", 1),
    "note in an unnamed column": "x,y,,\n"
    + BODY.replace("\n", ",,\n").replace(",,", ",R2,0.98", 2),
    "note in the header": "x,y,,slope,3.0\n" + BODY.replace("\n", ",,,\n"),
    "sparse remarks": "x,y,remark\n" + lines(X, Y, ["windy", "calm"] * 2 + [""] * 26),
    "Fortran's exponents": "x,y\n" + lines([f"{x:.3E}".replace("E", "D") for x in X], Y),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_layouts(saved, name):
    assert_line(fitted(saved(LAYOUTS[name]), "--target", "y"))


@pytest.mark.parametrize("options", [{}, {"delimiter": ","}, {"delimiter": "\t", "fmt": "%.2f"}])
def test_what_savetxt_writes(tmp_path, options):
    header = options.get("delimiter", " ").join("xy")
    np.savetxt(tmp_path / "a.txt", np.c_[X, Y], header=header, footer="the end", **options)
    assert af.read_table(tmp_path / "a.txt").to_dict("list") == {"x": list(X), "y": list(Y)}
    np.savetxt(tmp_path / "a.txt", np.c_[X, Y], **options)
    assert af.read_table(tmp_path / "a.txt").column2.tolist() == list(Y)


def test_skip_and_delimiter(saved):
    path = saved("1:2\n" * 200 + "x:y\nm:kg\n" + lines(X, Y, between=":"))
    options = "--target", "y", "--skip", "200", "--delimiter", ":"
    assert "--drop-rows 1" in fails("fit", path, *options)
    assert_line(fitted(path, *options, "--drop-rows", "1"))
    assert af.read_table(path, skip=200, delimiter=":", drop_rows="m").y.tolist() == list(Y)


@pytest.mark.parametrize("names", [["1990", "2000"], ["2020-01-31", "2020-02-29"]])
def test_years_and_days_as_names(saved, names):
    table = af.read_table(saved(",".join(["land", *names]) + "\n" + lines(["a b"] * 30, X, Y)))
    assert (list(table), len(table)) == (["land", *names], 30)
    assert list(af.read_table(saved(",".join(names) + "\n" + BODY))) == names


def test_a_first_row_of_numbers(saved):
    assert len(af.read_table(saved("1990,2000\n1991,2003\n1992,2001\n"))) == 3
    with pytest.raises(ValueError, match="--header or --no-header"):
        af.read_table(path := saved("400,410,420\n" + lines(X, Y, Y)))
    assert list(af.read_table(path, header=True)) == ["400", "410", "420"]


@pytest.mark.parametrize("cells", [["town 1", "town 2"], ["Mark 12", "Junior 45"]])
def test_one_column_with_spaces(saved, cells):
    assert af.read_table(saved(lines(["name", *cells]))).name.tolist() == cells


def test_parquet_types(tmp_path):
    table = pd.DataFrame({"span": pd.to_timedelta([6, 48], "h"), "raw": [b"\xff", b"a"]})
    table.assign(at=pd.date_range("2020", periods=2, tz="Asia/Tokyo")).to_parquet(tmp_path / "a.pq")
    found = af.read_table(tmp_path / "a.pq")
    assert (found.span.tolist(), found["at"][0]) == ([0.25, 2], pd.Timestamp("2019-12-31 15:00"))


def test_a_quote_that_is_never_closed_swallows_no_rows(saved):
    text = "x,y,size\n" + lines(X, Y, ["a"] * 20 + ['"5'] + ["b"] * 9)
    assert "damaged" in fails("fit", saved(text), "--target", "y", "--features", "x")
    assert_line(fitted(saved(text.replace('"5', '5"')), "--target", "y", "--features", "x"))


def test_cells_of_several_lines_across_blocks(saved, small_blocks):
    table = pd.DataFrame({"note": ['a\n1,"2\n'] * 900, "y": np.arange(900.0)})
    found = af.read_table(saved(table.to_csv(index=False)))
    assert (found.y.tolist(), set(found.note)) == (table.y.tolist(), {'a\n1,"2'})


# Several files


def test_partitions_become_columns(tmp_path):
    table = pd.DataFrame({"x": X, "year": [2019, 2020, 2021] * 10, "site": ["a/b", "c d"] * 15})
    table.to_parquet(tmp_path / "t", partition_cols=["year", "site"])
    for pattern in (tmp_path / "t", tmp_path / "t/**/*.parquet"):
        found = af.read_table(pattern).astype({"site": str})
        assert sorted(found.to_numpy().tolist()) == sorted(table.to_numpy().tolist())


def test_a_file_counts_once_by_whatever_name(saved, tmp_path):
    path = saved("x,y\n" + BODY)
    os.link(path, tmp_path / "hard.csv")
    (tmp_path / "soft.csv").symlink_to(path)
    assert_line(fitted(path, f"{tmp_path}/./data.csv", tmp_path / "*.csv", "--target", "y"))


def test_one_file_settles_the_doubts_of_another(saved, tmp_path):
    saved("day;x\n03/04/2021;1.500\n", "a.csv"), saved("day;x\n04/25/2021;2,75\n", "b.csv")
    table = af.read_table(tmp_path / "*.csv")
    assert table.x.tolist() == [1500, 2.75]
    assert table.day.tolist() == [pd.Timestamp(2021, 3, 4), pd.Timestamp(2021, 4, 25)]
    saved("day;x\n25/04/2021;3\n", "c.csv")
    with pytest.raises(ValueError, match="--dates"):
        af.read_table(tmp_path / "*.csv")


def test_a_column_serves_one_name(saved, tmp_path):
    af.save(af.fit(pd.DataFrame({"v": X, "V": Y}), X * Y), tmp_path / "m")
    assert "no column 'V'" in fails("predict", tmp_path / "m", saved("v,w\n1,2\n"))


# Kinds and decimal marks


@pytest.mark.parametrize(
    ("early", "late", "want"),
    [
        ("", "big", "big"),
        ("", "2021-03-04", pd.Timestamp(2021, 3, 4)),
        ("", "TRUE", True),
        ("007", "b", "b"),
    ],
)
def test_the_kind_is_that_of_all_rows(saved, small_blocks, early, late, want):
    table = af.read_table(saved("x,y\n" + f"{early},1\n" * 2100 + f"{late},2\n" * 9000))
    assert table.x.iloc[-1] == want
    assert table.x[0] == early if early else pd.isna(table.x[0])


@pytest.mark.parametrize(
    ("delimiter", "late", "want"),
    [
        (";", ["2.000", "0,5"], [2000, 0.5]),
        (";", ["2,000", "0.5"], [2000, 0.5]),
        (";", ["2,000", "2,5"], [2, 2.5]),
        ("\t", ["2.000", "1.234.567"], [2000, 1234567]),
        (",", ["2.000", '"2,5"'], None),
        (",", ["2.000", "3.125"], [2, 3.125]),
        (";", ["2.000", "3"], None),
        (";", ["2,000", "3"], None),
        ("\t", ["2.000", "3"], None),
        (";", ["2.5", "2,5"], None),
    ],
)
def test_the_decimal_mark_is_that_of_all_rows(saved, small_blocks, delimiter, late, want):
    x = [*range(2100), late[0], *range(900), late[1]]
    path = saved(lines(["x", *x], ["y", *[1] * len(x)], between=delimiter))
    if want is None:
        with pytest.raises(ValueError, match="--decimal"):
            af.read_table(path)
    else:
        assert af.read_table(path).x[[2100, 3001]].tolist() == want


@pytest.mark.parametrize(
    ("text", "want"),
    [
        ("12,34,567.5", 1234567.5),
        ("($1,200.50)", -1200.5),
        ("−3.5", -3.5),
        ("-$4", -4),
        ("7.5-", -7.5),
        ("1 234.5", 1234.5),
        ("1'234.5", 1234.5),
        ("+2e-2", 0.02),
        (".5%", 0.005),
        ("#DIV/0!", np.nan),
    ],
)
def test_numbers_as_people_write_them(saved, text, want):
    np.testing.assert_equal(af.read_table(saved(f'x,y\n0.5,1\n"{text}",2\n')).x[1], want)


@pytest.mark.parametrize(("cells", "cause"), [(["$5", "€6"], "currencies"), (["5%", "15"], "'15'")])
def test_two_units_are_no_one_column(saved, cells, cause):
    assert cause in fails("fit", saved("x,y\n" + lines(cells * 15, Y)), "--target", "y")


# Dates

DAYS = pd.date_range("2022-11-20", periods=90)
MONTHS = pd.date_range("1952-01-01", "1988-12-01", freq="MS") + pd.Timedelta(days=19)


def read_days(saved, texts, **options):
    return af.read_table(
        saved("when;y\n" + lines(texts, [1] * len(texts), between=";")), **options
    ).when


@pytest.mark.parametrize(
    "pattern",
    [
        "%d-%m-%Y",
        "%m/%d/%y",
        "%d.%m.%Y",
        "%Y/%m/%d",
        "%d-%b-%y",
        "%A, %B %d, %Y",
        "%d%b%Y",
        "%m-%d-%Y",
    ],
)
def test_dates_that_leave_no_doubt(saved, pattern):
    assert read_days(saved, DAYS.strftime(pattern)).tolist() == list(DAYS)


@pytest.mark.parametrize(
    ("days", "pattern", "cure"),
    [
        (DAYS, "%y-%m-%d", "ymd"),
        (DAYS, "%y-%m-%d", "%y-%m-%d"),
        (DAYS, "%y/%m/%d", "ymd"),
        (DAYS, "%d-%m-%y", "dmy"),
        (pd.date_range("2024", periods=9, freq="MS"), "%y/%m/%d", "ymd"),
        (pd.date_range("2011", periods=30, freq="MS"), "%b-%y", "%b-%y"),
        (pd.date_range("2011", periods=30, freq="MS"), "%y-%b", "%y-%b"),
        (MONTHS[:100], "%d/%m/%y", "dmy from 1900"),
        (MONTHS[:100], "%d/%m/%y", "%d/%m/%y from 1950"),
    ],
)
def test_dates_in_doubt_ask_and_then_obey(saved, days, pattern, cure):
    with pytest.raises(ValueError, match="--dates"):
        read_days(saved, days.strftime(pattern))
    assert read_days(saved, days.strftime(pattern), dates=cure).tolist() == list(days)


@pytest.mark.parametrize("options", [{}, {"dates": "%d/%m/%y"}])
def test_a_series_is_not_torn_between_centuries(saved, options):
    assert read_days(saved, MONTHS.strftime("%d/%m/%y"), **options).tolist() == list(MONTHS)


@pytest.mark.parametrize("pattern", ["%Y%m%d", "%d%m%Y", "day %j of %Y", "%Y.%j"])
def test_a_pattern_reads_what_nothing_else_would(saved, pattern):
    assert read_days(saved, DAYS.strftime(pattern), dates=pattern).tolist() == list(DAYS)


@pytest.mark.parametrize(
    ("clock", "want"),
    [
        ("T10:00:00+05:30", "04:30"),
        (" 10:00 UTC+2", "08:00"),
        (" 10:00 GMT-0300", "13:00"),
        (" 12:15 AM", "00:15"),
        (" 1:00:01.5 pm", "13:00:01.5"),
        ("T10:00Z", "10:00"),
    ],
)
def test_clocks_and_zones(saved, clock, want):
    assert read_days(saved, [f"2021-06-01{clock}"])[0] == pd.Timestamp(f"2021-06-01 {want}")


@pytest.mark.parametrize(
    "text", ["2021-06-01 10:00 CST", "2021-02-30", "2021-06-01 25:00", "9999-12-31", "1900-01-01"]
)
def test_what_is_no_one_moment_is_named(saved, text):
    with pytest.raises(ValueError, match=f"row 2 has '{text}'"):
        read_days(saved, ["2021-05-01", text])


# What is no measurement


@pytest.mark.parametrize(
    "code", [-999, -9999.0, 9999, 999.9, -9.99, -32768, 1e20, -999.25, -3.40282e38, -666666666]
)
def test_a_repeated_code_asks_for_na(saved, tmp_path, code):
    path = saved("x,y\n" + lines([5, *X, 6], [code, *Y, code]))
    cure = re.search(r"--na=\S+(?=\. )", fails("fit", path, "--target", "y"))[0]
    assert_line(fitted(path, "--target", "y", cure))
    assert af.read_table(path, na=[code]).y.isna().sum() == 2
    assert af.read_table(path, na=[]).y[0] == code
    assert fitted(path, "--target", "y", "--na", "")["n_obs"] == 32


def test_codes_in_single_precision_and_in_several_columns(saved, tmp_path):
    pd.DataFrame({"y": np.float32([*Y, -99.99, -99.99])}).to_parquet(path := tmp_path / "a.parquet")
    with pytest.raises(ValueError, match=r"--na=-99\.99\."):
        af.read_table(path)
    assert af.read_table(path, na=-99.99).y.isna().sum() == 2
    assert "--na=-999" in fails("fit", saved(f"x,y\n{BODY}-999,1\n2,-999\n"), "--target", "y")


@pytest.mark.parametrize(
    "values",
    [
        [*Y, *[0] * 40],
        [*Y, -999],
        [*Y, 5000, 5000],
        [*range(100), 99],
        [-1, 1] * 9,
        [-1, 0, 0, 1] * 9,
        [*range(-20, 20), -9],
        [*range(1, 13)] * 3,
        [84, 97] * 9,
        [24.99, 49.99, 99.99] * 9,
        [1, 2, 3, 6],
    ],
)
def test_zeros_outliers_and_ordinary_nines_are_data(saved, values):
    assert af.read_table(saved("y\n" + lines(values))).y.tolist() == values


def test_marks_that_may_be_levels(saved):
    path = saved("land,y\n" + lines(["NA", "ZA", "BW"] * 10, Y))
    assert "--na ''" in fails("fit", path, "--target", "y")
    assert af.read_table(path, na=[]).land.value_counts()["NA"] == 10
    assert af.read_table(path, na=["NA"]).land.isna().sum() == 10
    assert "--na ''" in fails("fit", saved("dose,y\n" + lines("+-" * 15, Y)), "--target", "y")
    assert af.read_table(saved("ion,y\n" + lines(["Na", "K"] * 15, Y))).ion.notna().all()


def footer(label, statistic):
    return f"{label},{statistic(X):.2f},{statistic(Y):.2f}\n"


def sd(values):
    return values.std(ddof=1)


@pytest.mark.parametrize(
    "tail",
    [
        footer("Mean", np.mean),
        footer("SD", sd),
        footer("Mittelwert", np.mean) + footer("Max", np.max),
        footer("Median", np.median),
        footer("Std. dev.", np.std),
        footer("", np.mean),
        f",{X.mean():.1f},{Y.mean():.1f}\n",
        f"Whole country,{X.mean():.1f},{Y.sum():.2f}\n",
        "Weighted mean,50,551\nCount,30,30\n",
        footer("", np.mean) + footer("", sd),
        ",,\n" + footer("x̄", np.mean) + footer("σ", sd),
    ],
)
def test_rows_of_means_and_deviations(saved, tail):
    path = saved("name,x,y\n" + lines([f"s{i}" for i in range(30)], X, Y) + tail)
    rows = re.search(r"--drop-rows (\S+)", fails("fit", path, "--target", "y"))[1]
    assert_line(fitted(path, "--target", "y", "--drop-rows", rows))
    assert fitted(path, "--target", "y", "--keep-rows", rows)["n_obs"] > 30


def test_no_row_of_ordinary_data_is_taken_for_a_summary(saved):
    for seed in range(40):
        g = np.random.default_rng(seed)
        rows, columns = g.integers(4, 60), g.integers(1, 5)
        values = np.round(g.normal(g.choice([0, 50]), g.choice([1, 10]), (columns, rows)), seed % 3)
        names = ["Total Recall", *(f"n{i}" for i in range(rows - 4)), "SD", "Max", "All Saints"]
        assert len(af.read_table(saved(lines(names, *values)), header=False, na=[])) == rows


def test_predict_takes_no_code_for_a_value(saved, tmp_path):
    run("fit", saved("x,y\n" + BODY), "--target", "y", "--save", tmp_path / "m")
    path = saved("x\n20\n-999\n30\n-999\n")
    assert "--na=-999" in fails("predict", tmp_path / "m", path)
    assert "2 of 4" in run("predict", tmp_path / "m", path, "--na=-999").stderr


def test_too_many_columns_are_refused(saved):
    with pytest.raises(ValueError, match="may have 100,000"):
        af.read_table(saved(("1," * 100_000 + "1\n") * 2))


def test_an_outlier_beyond_a_code_does_not_hide_it(saved):
    with pytest.raises(ValueError, match=r"--na=-999\. "):
        af.read_table(saved("y\n" + lines([-999, -1600, -999, *X])))


def test_codes_with_a_percent_sign(saved):
    path = saved("y\n" + lines([f"{x / 4}%" for x in (*X, -399.6, -399.6)]))
    with pytest.raises(ValueError, match="--na"):
        af.read_table(path)
    assert af.read_table(path, na=[-99.9]).y.isna().sum() == 2


@pytest.mark.parametrize("delimiter", [",", "\t", ";"])
def test_one_stray_comma_makes_no_thousands(saved, delimiter):
    path = saved(lines(["x", "19.903", "21.455", "20.125", '"1,5"'], "y1234", between=delimiter))
    with pytest.raises(ValueError, match="--decimal"):
        af.read_table(path)


def test_a_row_is_dropped_from_its_own_file_alone(saved, tmp_path):
    rows = lines(X, range(30), Y).splitlines(keepends=True)
    total = f"{X[:10].sum():.1f},Total,{Y[:10].sum():.2f}\n"
    saved("".join(["x,name,y\n", *rows[:10], total]), "a.csv")
    saved("".join(["x,name,y\n", *rows[10:]]), "b.csv")
    words = tmp_path / "?.csv", "--target", "y", "--features", "x"
    cure = re.search(r"--drop-rows (.*) to leave", fails("fit", *words))[1]
    assert_line(fitted(*words, "--drop-rows", cure))
    assert_line(fitted(*words, "--drop-rows", "Total"))


@pytest.mark.parametrize("tail", ["\nCalibration standards\n1,200\n2,400\n", "gamm"])
def test_a_remark_above_data_or_a_cut_label_is_no_footnote(saved, tail):
    assert "fewer cells" in fails("fit", saved("x,y\n" + BODY + tail), "--target", "y")


def test_predict_answers_every_row(saved, tmp_path):
    run("fit", saved("x,y\n" + BODY), "--target", "y", "--save", tmp_path / "m")
    found = run("predict", tmp_path / "m", saved("id,x\n1,20\nblank,\n3,30\nspare,\n"))
    assert [bool(row.strip('"')) for row in found.stdout.split()[1:]] == [True, False] * 2


def test_a_pattern_leaves_other_columns_alone(saved):
    area = np.linspace(1100, 3000, 30).astype(int)
    text = "year,area,seen\n" + lines(range(1990, 2020), area, ["2020-02-03"] * 30)
    table = af.read_table(saved(text), dates="%Y")
    assert table.iloc[0].tolist() == [pd.Timestamp("1990"), 1100, pd.Timestamp("2020-02-03")]


def test_unnamed_row_numbers_and_doses_as_names(saved):
    assert af.read_table(saved(pd.Series(Y).to_csv()))["0"].tolist() == list(Y)
    assert af.read_table(saved(pd.Series(Y, name="y").to_csv())).y.tolist() == list(Y)
    with pytest.raises(ValueError, match="--header"):
        af.read_table(saved("plant,0,5,50\n" + lines(["a"] * 30, X, Y, Y)))
