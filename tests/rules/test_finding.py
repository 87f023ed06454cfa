"""Rules that rows obey are found, and none that chance explains."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import lgan
from lgan.rules.calendar import DAY, days_of, part_of
from lgan.rules.parsing import parse

ROWS = 600


def rules_of(frame, **options):
    return lgan.ArrayDataModule(frame, test_fraction=0, **options).cell_encoding().rule_texts


@pytest.fixture
def random():
    return np.random.default_rng(0)


def days(random, start="2020-01-01", span=900):
    return pd.Series(pd.Timestamp(start) + pd.to_timedelta(random.integers(0, span, ROWS), "D"))


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.integers(-300_000, 2_900_000))
def test_the_calendar_is_numpys(day):
    date, seconds = np.datetime64(day, "D").item(), torch.tensor([day * DAY + 3723.0], dtype=float)
    names = "year", "month", "day", "weekday", "hour", "minute"
    found = [int(part_of(seconds, name)) for name in names]
    assert found == [date.year, date.month, date.day, date.weekday(), 1, 2]
    assert days_of(part_of(seconds, "months")) == day - date.day + 1


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("rows", [12, 60, 2000])
def test_independent_columns_have_no_rule(rows, seed):
    random = np.random.default_rng(seed)
    columns = {f"flag {at}": random.random(rows) < 0.03 * at for at in range(1, 6)}
    columns |= {f"count {at}": random.poisson(3 * at, rows) for at in range(1, 6)}
    columns |= {f"size {at}": random.normal(at, 1, rows).round(2) for at in range(5)}
    columns |= {f"kind {at}": random.choice(list("abcdefgh")[:at], rows) for at in (2, 4, 8)}
    assert rules_of(pd.DataFrame(columns)) == []


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_sums_with_weights_and_holes(random, dtype):
    a, b, c = random.uniform(0, 100, (3, ROWS)).round(2)
    frame = pd.DataFrame({"a": a, "b": b, "c": c, "total": a + b - c, "cents": 100 * b + 7})
    frame.loc[:50, ["c", "total"]] = np.nan
    assert set(rules_of(frame.astype(dtype))) == {"cents = 100 * b + 7", "a + b = c + total"}


def test_orderings_leave_out_those_that_follow(random):
    low = random.normal(size=ROWS)
    middle = low + random.exponential(size=ROWS)
    frame = pd.DataFrame({"low": low, "middle": middle, "high": middle + random.random(ROWS)})
    assert rules_of(frame.assign(far=low + 100 * random.random(ROWS) + 50)) == [
        "middle > low",
        "high > middle",
    ]


def test_lookups_by_one_column_and_by_two(random):
    origin, city = random.integers(0, 3, ROWS), random.integers(0, 9, ROWS)
    miles = random.permutation(1000)[origin * 9 + city] % 13 * 50
    frame = pd.DataFrame({"origin": origin, "city": city, "north": city % 4 == 1, "miles": miles})
    found = rules_of(frame.astype({"origin": str, "city": "category"}))
    assert found[:2] == ["north follows from city", "miles follows from city and origin"]


def test_parts_of_a_date_in_a_zone_whose_clocks_change(random):
    moments = days(random) + pd.to_timedelta(random.integers(12, 24, ROWS), "h")
    local = moments.dt.tz_localize("UTC").dt.tz_convert("America/New_York").dt
    frame = pd.DataFrame({"at": moments, "month": local.month, "hour": local.hour})
    assert rules_of(frame) == [
        "month is the month of at",
        "hour is the hour of at",
        "at keeps its times of day",
    ]


def test_times_that_add_up_past_midnight(random):
    planned, late = random.integers(0, 1440, ROWS), random.integers(-10, 200, ROWS)
    clocks = {"planned": planned, "left": (planned + late) % 1440}
    frame = pd.DataFrame({name: at // 60 * 100 + at % 60 for name, at in clocks.items()})
    assert "left = planned + late, in minutes" in rules_of(frame.assign(late=late))


def test_a_rule_can_be_added_or_removed(random):
    low = random.normal(size=ROWS)
    frame = pd.DataFrame({"the low": low, "high": low + random.random(ROWS), "n": low.round()})
    assert "high > the low" in rules_of(frame)
    assert "high > the low" not in rules_of(frame, rules=["not high > the low"])
    assert rules_of(frame, rules=False) == []
    assert rules_of(frame, rules=["`the low` + high < 4"])[0] == "`the low` + high < 4"


@pytest.mark.parametrize(
    ("text", "relation", "weights", "constant"),
    [
        ("b >= a", ">=", {"b": 1, "a": -1}, 0),
        ("a<b", ">", {"b": 1, "a": -1}, 0),
        ("a b = 2*a - b + 1.5", "=", {"a b": 1, "a": -2, "b": 1}, -1.5),
        ("-3 <= a * 2", ">=", {"a": 2}, 3),
    ],
)
def test_a_rules_text_is_read(text, relation, weights, constant):
    rule = parse(text, ["a", "b", "a b"])
    assert (rule.relation, rule.constant) == (relation, constant)
    assert dict(zip(rule.names, rule.weights, strict=True)) == weights


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        (["open('ran', 'w') > a"], "names 'open'"),
        (["a(b) > 0"], "can't be read"),
        (["a * b > 0"], "can't be read"),
        (["a > b > 0"], "can't be read"),
        (["(" * 900 + "a"], "can't be read"),
        (["a >= c"], "names 'c'"),
        (["a >= b"], r"\d\d% of the rows break"),
        (["a -> kind"], "don't bear out"),
        (["kind > 0"], "arithmetic on a category"),
        (["not a, b"], "removes nothing"),
        ("a >= b", "rules is a list"),
    ],
)
def test_a_bad_rule_is_refused_and_never_run(random, rules, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = pd.DataFrame(random.normal(size=(100, 2)), columns=["a", "b"])
    with pytest.raises(lgan.InputError, match=cause):
        rules_of(frame.assign(kind=["x", "y"] * 50), rules=rules)
    assert not list(tmp_path.iterdir())
