import pandas as pd
import pytest

from lgan.errors import InputError


def moments(text):
    return [pd.Timestamp(cell) for cell in text.split("|")]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ("17.11.22|02.01.23", "2022-11-17|2023-01-02"),
        ("17-11-22|02-01-23", "2022-11-17|2023-01-02"),
        ("11-17-22|01-02-23", "2022-11-17|2023-01-02"),
        ("17/11/98|02/01/03", "1998-11-17|2003-01-02"),
        ("17-Nov-70|2-JAN-23", "1970-11-17|2023-01-02"),
        ("17 Sept. 2022|Jan 2, 2023|2023-02-01", "2022-09-17|2023-01-02|2023-02-01"),
        ("2 Mar 2022|11/17/2022|1/2/2023", "2022-03-02|2022-11-17|2023-01-02"),
        ("11/17/22 1:05 PM|1/2/23 12:00 AM", "2022-11-17 13:05|2023-01-02"),
        ("17/11/2022 9:05|17/11/2022|2/1/2023", "2022-11-17 09:05|2022-11-17|2023-01-02"),
        ("17/11/2022 10:00+02:00|2023-01-02T10:00Z", "2022-11-17 08:00Z|2023-01-02 10:00Z"),
        ("Thursday, November 17, 2022|Mon 2nd Jan 2023", "2022-11-17|2023-01-02"),
        ("17NOV2022|2/Jan/2023|2023-Feb-01", "2022-11-17|2023-01-02|2023-02-01"),
        ("17. 11. 2022|2. 1. 2023", "2022-11-17|2023-01-02"),
        ("2022年11月17日|2023年1月2日", "2022-11-17|2023-01-02"),
        ("17/11/2022, 10:00|2/1/2023  9:00:01,5", "2022-11-17 10:00|2023-01-02 09:00:01.5"),
        ("Thu, 17 Nov 2022 10:00:00 GMT|20230102T090000Z", "2022-11-17 10:00Z|2023-01-02 09:00Z"),
    ],
)
def test_spellings(column, cells, expected):
    assert column(cells).tolist() == moments(expected)


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        ("6/19/88|3/14/52", {"earliest_year": 1930}, "1988-06-19|1952-03-14"),
        ("6/19/28|3/14/52", {"earliest_year": 2000}, "2028-06-19|2052-03-14"),
        ("19-Jun-05|14-Mar-52", {"earliest_year": 1930}, "2005-06-19|1952-03-14"),
        ("19/06/03|20/01/28", {"year_first": True}, "2019-06-03|2020-01-28"),
        ("19/06/03|20/01/28", {"year_first": False}, "2003-06-19|2028-01-20"),
        ("98.06.03|99.01.28", {"year_first": True}, "1998-06-03|1999-01-28"),
        ("19-06-01|22-07-01", {"year_first": True}, "2019-06-01|2022-07-01"),
    ],
)
def test_a_short_year_in_doubt_names_its_option(column, cells, options, expected):
    with pytest.raises(InputError, match=f"data row ., column 'v'.*set {next(iter(options))}"):
        column(cells)
    assert column(cells, **options).tolist() == moments(expected)


@pytest.mark.parametrize("day_first", [None, True, False])
def test_two_orders_in_one_column_are_refused(column, day_first):
    with pytest.raises(InputError, match=r"row 3.*'25/03/2020'.*row 2.*'03/26/2020'"):
        column("01/02/2020|03/26/2020|25/03/2020", day_first=day_first)


def test_a_cell_that_contradicts_day_first_is_refused(column):
    with pytest.raises(InputError, match="'03/26/2020' contradicts day_first"):
        column("01/02/2020|03/26/2020", day_first=True)


def test_an_impossible_date_is_never_mended(column):
    cells = column("25/03/2020 1:00 PM|26/03/2020|31/02/2020|NA")
    assert cells[2] == "31/02/2020"
    assert pd.isna(cells[3])


@pytest.mark.parametrize("cells", ["1.2.10|1.3.11", "20-45-77|40-47-84"])
def test_codes_that_resemble_dates_stay_labels(column, cells):
    assert column(cells).tolist() == cells.split("|")
