"""A column that is mostly numbers, dates or times is read or refused, and never left out."""

import numpy as np
import pandas as pd
import pytest

from lgan.encoding import fit_encoding
from lgan.errors import InputError


def table(*forms):
    cells = [
        forms[n % len(forms)].format(n=n, day=n % 24, month=n % 12 + 1, year=1980 + n)
        for n in range(30)
    ]
    return pd.DataFrame({"v": cells, "w": np.linspace(0, 1, 30)})


def first_cell(frame, **options):
    encoding = fit_encoding(frame, given=True, **options)
    return encoding.present(encoding.read(frame))["v"][1]


@pytest.mark.parametrize(
    ("form", "what"),
    [
        *((form, "numbers") for form in ("{n}kg", "<{n}.5", "{n}.5K", "{n} 1/2", "{n},-", "'{n}")),
        *((form, "dates") for form in ("3 März {year}", "{year}-W07", "{year}-01-02 9:00 EST")),
        *((form, "times") for form in ("3:{n:02}", "{n}h 5m", "PT{n}M")),
    ],
)
def test_values_that_cannot_be_read_are_refused(form, what):
    with pytest.raises(InputError, match=f"row 1, column 'v'.*column of {what}.*'ignore'"):
        fit_encoding(table(form))
    assert fit_encoding(table(form), kinds={"v": "ignore"}).names == ["w"]


@pytest.mark.parametrize("form", ["{n}.5", "{n}", "{year}-03-04"])
def test_many_notes_among_values_are_refused(form):
    with pytest.raises(InputError, match="row 3, column 'v': 'see note 2'"):
        fit_encoding(table(form, form, "see note {n}"))


@pytest.mark.parametrize(
    "forms",
    [
        ["{n} Main Street"],
        ["{n}A"],
        ["10.0.0.{n}"],
        ["0{year}"],
        ["3{year}", "{year}", "PC {year}"],
    ],
)
def test_codes_and_prose_are_still_left_out(forms):
    assert fit_encoding(table(*forms)).names == ["w"]


@pytest.mark.parametrize(
    ("form", "expected"),
    [
        ("{year}-{month:02}", pd.Timestamp(1981, 2, 1)),
        ("{month}/{year}", pd.Timestamp(1981, 2, 1)),
        ("March {year}", pd.Timestamp(1981, 3, 1)),
        ("{year}Q4", pd.Timestamp(1981, 10, 1)),
        ("{day}:{n:02}", pd.Timedelta(minutes=61)),
    ],
)
def test_months_and_hours_are_labels_if_few_and_values_if_many(form, expected):
    frame = table(form)
    assert first_cell(frame) == expected
    assert first_cell(pd.concat([frame[:3]] * 5, ignore_index=True)) == frame["v"][1]


@pytest.mark.parametrize("form", ["3:{n:02}", "3h {n}m", "PT3H{n}M"])
def test_the_kind_that_the_message_names_reads_them(form):
    assert first_cell(table(form), kinds={"v": "duration"}) == pd.Timedelta(minutes=181)


def test_a_bare_number_is_no_duration():
    with pytest.raises(InputError, match="'0' is not a duration"):
        fit_encoding(table("{n}"), kinds={"v": "duration"})


@pytest.mark.parametrize(("form", "kind"), [("{n}.5", "number"), ("{year}-03-04", "date")])
def test_a_categorical_of_too_many_values_is_read_as_those(form, kind):
    assert fit_encoding(table(form).astype({"v": "category"})).columns[0].kind == kind


@pytest.mark.parametrize("form", ["01/02/{year}", "{month},{n:03}"])
def test_a_doubt_in_a_dataframe_names_no_read_option(form):
    with pytest.raises(InputError, match=r"could be .*convert the column") as caught:
        fit_encoding(table(form))
    assert "set " not in str(caught.value)


def test_times_match_their_levels_whether_parsed_or_not():
    text = pd.DataFrame({"v": ["9:00 AM", "1:00 PM"]})
    parsed = pd.DataFrame({"v": pd.to_timedelta(["9h", "13h"])})
    for fitted, other in ((text, parsed), (parsed, text)):
        encoding = fit_encoding(fitted, kinds={"v": "category"})
        assert encoding.read(other).tolist() == encoding.read(fitted).tolist()


@pytest.mark.parametrize("dtype", [object, "category", "large_string[pyarrow]"])
def test_labels_that_look_the_same_are_one_level(dtype):
    labels = ["San Remo"] * 3 + ["San\xa0Remo", "San\u2009Remo\u200b", "Co\u0302te", "Côte", "Côte"]
    frame = pd.DataFrame({"v": pd.Series(labels, dtype=dtype)})
    expected = ["San Remo"] * 5 + ["Côte"] * 3
    encoding = fit_encoding(frame)
    assert encoding.present(encoding.read(frame))["v"].tolist() == expected
    assert "\xa0" not in "".join(encoding.columns[0].declared_levels)
    encoding = fit_encoding(np.array(labels), given=True)
    assert encoding.present(encoding.read(labels)).tolist() == expected


def test_a_target_that_would_be_left_out_is_refused():
    frame = table("seen on visit {n}")
    with pytest.raises(InputError, match=r"target names 'v'.*free text.*'category'"):
        fit_encoding(frame).refuse_lost_targets({})
    for kind in ("category", "identifier"):
        fit_encoding(frame, kinds={"V": kind}).refuse_lost_targets({"V": kind})
