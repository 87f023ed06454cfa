"""Durations, and times of day, which count as the time since midnight."""

import pandas as pd


def parse_durations(text: pd.Series) -> pd.Series:
    """Whatever pandas reads, and 13:45 and 1:45 PM too. Anything else gives NaT."""
    text = text.mask(text.str.fullmatch(r"[-+\d,]*", na=True))  # pandas takes 5 for nanoseconds
    text = text.str.replace(r"^(-?\d+:\d\d)( ?[AaPp][Mm])?$", r"\1:00\2", regex=True)
    on_dial = text.str.contains(r":.*[AaPp][Mm]$", na=False)
    if on_dial.any():
        moments = pd.to_datetime("2000-01-01 " + text[on_dial], format="mixed", errors="coerce")
        text = text.mask(on_dial, moments.dt.strftime("%H:%M:%S.%f"))
    return pd.to_timedelta(text, errors="coerce")


def durations_as_text(spans: pd.Series) -> pd.Series:
    """As pandas writes them, but always with the clock, and without "0 days" before it."""
    text = spans.astype("string").str.replace("days$", "days 00:00:00", regex=True)
    return text.str.replace(r"^0 days |\.0+$", "", regex=True)
