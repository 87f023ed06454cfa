import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lgan.errors import InputError
from lgan.tables import ReadOptions, read_table

CLEAN = "site,depth,count\nCôte,1.5,10\nNord,-0.25,1200\nCôte,3.0,7\nSud,12.75,0\n"
EXPECTED = {
    "site": ["Côte", "Nord", "Côte", "Sud"],
    "depth": [1.5, -0.25, 3.0, 12.75],
    "count": [10, 1200, 7, 0],
}
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        GERMAN,
        GERMAN.replace("1200", "1.200"),
        CLEAN.replace("1200", '"1,200"'),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",", "   "),
        CLEAN.replace(",", ", "),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", "\n\n  \n,,\n"),
        CLEAN.replace("Côte", "Co\u0302te", 1),
        CLEAN.replace("-", "\u2212"),
        CLEAN.replace("Sud", "# second day\nSud"),
        "sep=;\n" + GERMAN,
        "Survey 2024,,\n,,\n" + CLEAN,
        "Survey of the north shore\nYear,2024\n" + CLEAN,
        '# from a 5" core, by boat, at dawn\n# see notes\n' + CLEAN,
    ],
)
def test_ordinary_ways_of_saving_give_the_same_values(read, text):
    assert read(text).to_dict("list") == EXPECTED


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_encodings(read, encoding):
    assert read(CLEAN, encoding).to_dict("list") == EXPECTED


def test_other_code_pages_are_an_option(read):
    assert read("city,n\nŁódź,1\n", "cp1250", encoding="cp1250")["city"][0] == "Łódź"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x\n3", {"x": [3]}),
        ("3.5", {"x0": [3.5]}),
        ("1,2\n", {"x0": [1], "x1": [2]}),
        ("Age (day)\n28\n", {"Age (day)": [28]}),
        ("cut\nVery Good\n", {"cut": ["Very Good"]}),
        ("cut,color\nGood,E\n", {"cut": ["Good"], "color": ["E"]}),
        ("a;b\n1,5;2\n", {"a": [1.5], "b": [2]}),
        ("  1.0   2.5\n 10.0  20.5\n", {"x0": [1, 10], "x1": [2.5, 20.5]}),
        ("1,5 2,5\n3,5 4,5\n", {"x0": [1.5, 3.5], "x1": [2.5, 4.5]}),
        ("# t v\n1 2.5\n2 3.5\n", {"t": [1, 2], "v": [2.5, 3.5]}),
        ("0,1\n0.5,0.25\n1.5,2.5\n", {"0": [0.5, 1.5], "1": [0.25, 2.5]}),
        (",a\n0,1.5\n1,2.5\n", {"Unnamed: 0": [0, 1], "a": [1.5, 2.5]}),
        ('"a"\n"1" 5\n"2" 6\n"3" 9\n', {"rownames": [1, 2, 3], "a": [5, 6, 9]}),
        ("#f00,1\n#0f0,5\n", {"x0": ["#f00", "#0f0"], "x1": [1, 5]}),
        ("zip,car\n01234,None\n90210,Van\n", {"zip": ["01234", "90210"], "car": ["None", "Van"]}),
        ('a,b\n"two\nlines",1\nc,2\n', {"a": ["two\nlines", "c"], "b": [1, 2]}),
        ("ok,n\nTRUE,1\nfalse,2\n", {"ok": [True, False], "n": [1, 2]}),
    ],
)
def test_small_and_unusual_files(read, text, expected):
    assert read(text).to_dict("list") == expected


def test_a_first_row_of_missing_values_is_kept(read):
    assert read("a,b\nNA,NA\n1,2\n3,?\n").isna().sum().tolist() == [1, 2]


@pytest.mark.parametrize(
    "dates",
    [
        ("2024-03-01", "2024-03-31"),
        ("1/3/2024", "31/3/2024"),
        ("3/1/24", "3/31/24"),
        ("01.03.2024", "31.03.2024"),
        ("1 Mar 2024", "31 Mar 2024"),
        ("2024/03/01", "2024/03/31"),
    ],
)
def test_dates(read, dates):
    days = read("day\n" + "\n".join(dates))["day"].tolist()
    assert days == [pd.Timestamp(2024, 3, 1), pd.Timestamp(2024, 3, 31)]


@pytest.mark.parametrize(
    ("text", "message", "options", "first"),
    [
        (
            "d,n\n01/02/2024,1\n",
            "row 1, column 'd'.*day_first",
            {"day_first": True},
            pd.Timestamp(2024, 2, 1),
        ),
        ("a\tb\n1,234\t1\n", "'1,234'.*decimal", {"decimal": ","}, 1.234),
        ("a;b\n1.234;1\n", "'1.234'.*decimal", {"decimal": ","}, 1234),
        ("x\n1,5\n2,5\n", "separator", {"separator": ";"}, 1.5),
        ("land,2019,2020\nA,7,3\nB,1,9\n", "header", {"header": True}, "A"),
        ("a,b\nu,1\nv,2\nTotal,3\n", "skip_footer", {"skip_footer": 1}, "u"),
    ],
)
def test_an_ambiguous_file_names_the_option_that_settles_it(read, text, message, options, first):
    with pytest.raises(InputError, match=message):
        read(text)
    assert read(text, **options).iloc[0, 0] == first


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("a,b\n", "no data rows"),
        ("a,b\n1,2\n3,4\n5,6,7\n8,9\n", "line 4 has 3"),
        ("a,b\n1,2\n3,4\n5\n", "line 4 has 1"),
        ("a,b\n1,2\n3,4\n5,6,7\n8,9,10\n9,9,9\n7,7,7\n", "line"),
        ("a,a\n1,2\n", "two columns are named 'a'"),
        ('a,b\n1,x\n2,"y\n3,z\n4,w\n', "line 3.*quote"),
        ("1.5,oops,3\n2.5,4,6\n3.5,5,7\n", "line 1"),
    ],
)
def test_no_row_is_dropped_silently(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


@pytest.mark.parametrize("ending", ["", "\n  \n,,\n", "0.5,oops,a\n"])
def test_a_large_file_reads_like_a_small_one(read, ending):
    numbers = np.random.default_rng(0).normal(size=(30_000, 2))
    frame = pd.DataFrame(numbers, columns=["u", "v"]).assign(w="text")
    result = read("Title\n\n" + frame.to_csv(index=False) + ending)
    assert result[:30_000].to_dict("list") == frame.to_dict("list")
    assert result["v"][30_000:].tolist() == ["oops"] * ("oops" in ending)


@settings(derandomize=True, deadline=None, max_examples=30)
@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=8),
    st.sampled_from([(",", "."), ("\t", "."), (";", ","), (" ", ".")]),
)
def test_what_pandas_writes_is_read_exactly(tmp_path_factory, values, style):
    path = tmp_path_factory.mktemp("floats") / "table.txt"
    pd.DataFrame({"a": values, "b": 0.5}).to_csv(path, sep=style[0], decimal=style[1], index=False)
    assert read_table(path)["a"].tolist() == values


def test_workbooks(tmp_path):
    frame = pd.DataFrame(EXPECTED).assign(day=pd.Timestamp(2024, 3, 1), ratio=1.234)
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"Notes": ["none"]}).to_excel(book, sheet_name="about", index=False)
        frame.to_excel(book, sheet_name="data", index=False, startrow=2, startcol=1)
    assert read_table(path).to_dict("list") == frame.to_dict("list")
    with pytest.raises(InputError, match="set sheet to one of 'about', 'data'"):
        read_table(path, ReadOptions(sheet="dta"))


def test_numpy_files(tmp_path):
    points = np.arange(6.0).reshape(3, 2)
    np.savez(tmp_path / "one.npz", points)
    np.savez(tmp_path / "two.npz", x=points, y=[1, 2, 3])
    np.savez(tmp_path / "columns.npz", x=[4, 5], y=[1, 2])
    np.save(tmp_path / "objects.npy", np.array([{}]))
    assert (read_table(tmp_path / "one.npz") == points).all()
    assert read_table(tmp_path / "two.npz", array="y").tolist() == [1, 2, 3]
    assert read_table(tmp_path / "columns.npz").to_dict("list") == {"x": [4, 5], "y": [1, 2]}
    with pytest.raises(InputError, match="set array to one of 'x', 'y'"):
        read_table(tmp_path / "two.npz")
    with pytest.raises(InputError, match="Python objects"):
        read_table(tmp_path / "objects.npy")


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".xlsx", ".npy", ".npz"])
def test_missing_and_damaged_files_get_one_line(tmp_path, suffix):
    path = tmp_path / f"data{suffix}"
    with pytest.raises(InputError, match="no such file"):
        read_table(path)
    path.write_bytes(np.random.default_rng(0).bytes(999))
    with pytest.raises(InputError, match=path.name):
        read_table(path)


def test_importing_is_cheap():
    code = "import sys, lgan.tables; print('pandas' in sys.modules or 'pyarrow' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
