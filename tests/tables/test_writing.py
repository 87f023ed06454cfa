import csv
import errno

import numpy as np
import pandas as pd
import pytest

from lgan.errors import InputError
from lgan.tables import read_table, write_samples

FRAME = pd.DataFrame(
    {
        "=name": ["=1+1", 'say "hi", twice', "@x"],
        "value": [-1.5, 0.1, 1e-9],
        "count": [-3, 0, 7],
        "flag": [True, False, True],
        "day": pd.to_datetime(["2024-01-01", "2024-02-01", "1960-05-05"]),
    }
)


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".parquet", ".xlsx"])
def test_chunks_read_back_as_one_table(tmp_path, suffix):
    path = tmp_path / f"samples{suffix}"
    write_samples(path, iter([FRAME[:1], FRAME[1:]]))
    assert read_table(path).to_dict("list") == FRAME.to_dict("list")


def test_formulas_stay_text_and_negative_numbers_stay_numbers(tmp_path):
    write_samples(tmp_path / "s.csv", [FRAME.astype({"=name": "category"})])
    header, first, *_ = csv.reader((tmp_path / "s.csv").read_text().splitlines())
    assert header[0] == "'=name"
    assert first == ["'=1+1", "-1.5", "-3", "true", "2024-01-01"]
    write_samples(tmp_path / "s.xlsx", [FRAME])
    cells = read_table(tmp_path / "s.xlsx").iloc[0].tolist()  # a formula would read as its result
    assert cells[:2] == ["=1+1", -1.5]


def test_arrays(tmp_path):
    images = np.random.default_rng(0).random((1005, 2, 3), dtype=np.float32)
    for name in ("s.npy", "s.csv"):
        write_samples(tmp_path / name, [images[:5], images[5:]])
    assert (np.load(tmp_path / "s.npy") == images).all()
    flat = np.loadtxt(tmp_path / "s.csv", delimiter=",", skiprows=1, dtype=np.float32)
    assert (flat == images.reshape(-1, 6)).all()


def test_a_missing_value_in_a_single_column_keeps_its_row(tmp_path):
    write_samples(tmp_path / "s.csv", [pd.DataFrame({"a": [1.5, np.nan, 2.5]})])
    assert pd.read_csv(tmp_path / "s.csv")["a"].isna().tolist() == [False, True, False]


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".npy", ".xlsx"])
def test_a_failure_leaves_the_earlier_file_whole(tmp_path, suffix):
    def failing():
        yield np.zeros((2, 2))
        raise KeyboardInterrupt

    path = tmp_path / f"s{suffix}"
    path.write_text("earlier")
    with pytest.raises(KeyboardInterrupt):
        write_samples(path, failing())
    assert path.read_text() == "earlier"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(("name", "message"), [("s.doc", r"\.csv"), ("s.npy", "only numbers")])
def test_an_unsuitable_format_is_refused(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        write_samples(tmp_path / name, [FRAME])


def test_what_a_sheet_s_cells_would_change_is_written_as_text(tmp_path):
    days = pd.to_datetime(["1850-01-02", "1900-01-01", "1900-02-28", "1900-03-01"])
    frame = pd.DataFrame({"day": days, "code": [2**60 + 1, 2**60 + 2, -(10**15) - 1, 7]})
    write_samples(tmp_path / "s.xlsx", [frame])
    assert read_table(tmp_path / "s.xlsx").to_dict("list") == frame.to_dict("list")
    with pytest.raises(InputError, match="round the integers of 'code'"):
        write_samples(tmp_path / "s.npy", [frame[["code"]]])


@pytest.mark.parametrize("full", ["os.fsync", "tempfile.mkstemp", "zipfile.ZipFile.write"])
def test_a_workbook_on_a_full_disk_gets_one_line_and_leaves_nothing(tmp_path, monkeypatch, full):
    def fail(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(full, fail)
    with pytest.raises(InputError, match="No space left"):
        write_samples(tmp_path / "s.xlsx", [FRAME])
    assert not list(tmp_path.iterdir())
