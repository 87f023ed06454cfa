import pandas as pd
import pytest

from lgan.encoding import fit_encoding
from lgan.errors import InputError
from lgan.tables import read_table, write_samples


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ("7.25|(1,040.50)|(3.00)", [7.25, -1040.5, -3]),
        ("7,25|1.040,50-|3-", [7.25, -1040.5, -3]),
        ("70|(15)|2-", [70, -15, -2]),
        ("70|(5)|2-", [70, -5, -2]),
        ("12,34,567|8,250|1,00,00,000", [1234567, 8250, 10**7]),
        ("1.250|3.125|0", [1.25, 3.125, 0]),
        ("1.250|310|0.5", [1.25, 310, 0.5]),
        ("3.1|3.10|3.05", [3.1, 3.1, 3.05]),
        ("\u20131.5|2", [-1.5, 2]),
        (f"{2**63 + 1}|5", [2**63 + 1, 5]),
        (f"{2**53 + 1}|5", [2**53 + 1, 5]),
    ],
)
def test_numbers(column, cells, expected):
    assert column(cells).tolist() == expected


def test_a_point_beside_whole_numbers_could_be_thousands(column):
    with pytest.raises(InputError, match=r"row 2.*'4\.170'.*decimal"):
        column("905|4.170|1.033")
    assert column("905|4.170|1.033", decimal=",").tolist() == [905, 4170, 1033]


@pytest.mark.parametrize("form", ["-${}.50", "(${}.50)", "₹{}", "-€ {},20", "USD {}", "({}%)"])
@pytest.mark.parametrize("n_rows", [6, 40])
def test_amounts_are_an_error_that_names_the_cell(column, form, n_rows):
    frame = column("|".join(form.format(n) for n in range(n_rows))).to_frame()
    with pytest.raises(InputError, match=r"data row 1, column 'v'.*not a number"):
        fit_encoding(frame)
    fit_encoding(frame, kinds={"v": "category"})


@pytest.mark.parametrize(
    "cells",
    [
        f"{2**60 + 1}|{2**60 + 2}",
        f"{10**21 + 1}|{10**21 + 2}|7",
        "FR|NA|KE",
        "(1)|(2)|(3)",
        "1|1-|2|2+|3",
        "$5|$10",
    ],
)
def test_codes_are_levels(column, cells):
    series = column("|".join([cells] * 10))
    assert series.tolist() == cells.split("|") * 10
    assert fit_encoding(series.to_frame()).columns[0].levels == sorted(cells.split("|"))


def test_a_dash_for_no_cents_is_no_minus(column):
    assert column("5.-|7.50|8.25").tolist() == ["5.-", 7.5, 8.25]


def test_codes_too_long_for_any_integer_stay_apart(column):
    codes = [str(10**21 + n) for n in range(5)]
    assert column("|".join(codes)).tolist() == codes


def test_long_integers_stay_exact_beside_missing_values(column):
    assert column(f"{2**60 + 1}||{2**60 + 2}").tolist() == [2**60 + 1, pd.NA, 2**60 + 2]


@pytest.mark.parametrize("repeats", [10, 100_000])
def test_versions_stay_apart_as_a_category(column, repeats):
    frame = column("|".join(["2.1|2.9"] * repeats) + "|2.10").to_frame()[-50:]
    assert fit_encoding(frame, kinds={"v": "category"}).columns[0].levels == ["2.1", "2.10", "2.9"]
    assert fit_encoding(frame).columns[0].kind == "number"


@pytest.mark.parametrize("cells", ["red|NA|blue", "M|NA|F", "OK|NA|OK", "FR|N/A|KE"])
def test_na_is_otherwise_missing(column, cells):
    assert column(cells).isna().tolist() == [False, True, False]


def test_a_missing_country_is_written_apart_from_namibia(tmp_path):
    write_samples(tmp_path / "s.csv", [pd.DataFrame({"land": ["FR", "NA", None, "KE"]})])
    assert read_table(tmp_path / "s.csv")["land"].fillna("").tolist() == ["FR", "NA", "", "KE"]


def test_a_no_break_space_makes_no_second_level(column):
    assert set(column("San Remo|San\xa0Remo")) == {"San Remo"}
