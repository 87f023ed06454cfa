from datetime import time, timedelta

import pandas as pd
import pytest
import xlsxwriter

from lgan.encoding import fit_encoding
from lgan.errors import InputError
from lgan.tables import read_table, write_samples


def spans(text):
    return [pd.Timedelta(cell) for cell in text.split("|")]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ("9:30:00|123:00:01.5|-00:02:00", "570min|442801.5s|-2min"),
        ("0 days 01:00:00|-1 days +22:00:00|3 days", "1h|-2h|72h"),
        ("2 days, 1:00:00|-1 day, 22:00:00", "49h|-2h"),
        ("12:05 AM|1:05:30 pm|12:00PM", "5min|47130s|12h"),
        ("|".join(f"{n} days" for n in range(11)), "|".join(f"{24 * n}h" for n in range(11))),
    ],
)
def test_spellings(column, cells, expected):
    assert column(cells).tolist() == spans(expected)


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
@pytest.mark.parametrize("values", ["1h|-2h|259201.5s|0s", "24h|72h|0s"])
def test_what_lgan_writes_is_read_back(tmp_path, suffix, values):
    frame = pd.DataFrame({"waiting time": spans(values)})
    write_samples(tmp_path / f"s{suffix}", [frame[:1], frame[1:]])
    assert read_table(tmp_path / f"s{suffix}").to_dict("list") == frame.to_dict("list")


def test_a_workbook_s_times_and_durations(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "b.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["start", "took"])
        for row, hour in enumerate((0, 9, 23), 1):
            cells = {"h:mm": time(hour, 30), "[h]:mm:ss": timedelta(hours=3 * hour)}
            for at, (style, cell) in enumerate(cells.items()):
                sheet.write_datetime(row, at, cell, book.add_format({"num_format": style}))
    frame = read_table(tmp_path / "b.xlsx")
    assert frame["start"].tolist() == spans("30min|570min|1410min")
    assert frame["took"].tolist() == spans("0h|27h|69h")
    assert [column.kind for column in fit_encoding(frame).columns] == ["duration"] * 2


def test_a_few_terms_in_days_stay_labels(column):
    assert column("7 days|30 days").tolist() == ["7 days", "30 days"]


def test_minutes_and_seconds_never_pass_for_hours(column):
    frame = column("1:02:03|1:10:00|3:45|2:00:30").to_frame()
    with pytest.raises(InputError, match=r"row 3.*'3:45' is not a duration"):
        fit_encoding(frame)
