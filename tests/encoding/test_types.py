"""Arrow's types, long integers and masks, which a plain conversion to floats would spoil."""

from datetime import date, time, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from lgan.data.raw import pair_rows
from lgan.encoding import fit_encoding
from lgan.errors import InputError
from lgan.tables import read_table

DAYS = [date(2020, 1, 1), date(2020, 7, 9), None]
MOMENTS = [pd.Timestamp(2020, month, 1, 9, tz="Europe/Paris") for month in (1, 7)]


def round_trip(values, **options):
    encoding = fit_encoding(values, **options)
    return encoding.present(encoding.decode(encoding.encode(values)))


def arrow_table(cells, kind=None):
    return pd.DataFrame({"v": pd.arrays.ArrowExtensionArray(pa.array(cells * 5, kind))})


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (DAYS, pa.date32()),
        (DAYS, pa.date64()),
        (MOMENTS, None),
        ([timedelta(seconds=5), timedelta(2)], None),
        ([time(9, 30), time(23), None], None),
        ([time(9, 30), time(23)], pa.time32("s")),
        ([True, False, None], None),
        ([2**64 - 1, 5, None], pa.uint64()),
    ],
)
def test_arrow_columns_come_back_in_their_type(cells, kind):
    frame = arrow_table(cells, kind)
    pd.testing.assert_frame_equal(round_trip(frame), frame)


@pytest.mark.parametrize(
    ("cells", "kind", "expected"),
    [
        ([Decimal("2.630"), Decimal("822.000")], None, [2.63, 822]),
        (["a", "b"], pa.string_view(), ["a", "b"]),
        (["a", "b"], pa.dictionary(pa.int8(), pa.string()), ["a", "b"]),
        ([[1], [2]], None, ["[1]", "[2]"]),
        ([b"a", b"\xff"], None, ["b'a'", "b'\\xff'"]),
    ],
)
def test_other_arrow_columns_keep_their_values(cells, kind, expected):
    frame = arrow_table(cells, kind)
    assert round_trip(frame)["v"][:2].tolist() == expected
    assert pair_rows(frame).take(torch.arange(4)).digest()


def test_a_naive_time_is_in_the_zone_of_an_arrow_column():
    encoding = fit_encoding(frame := arrow_table(MOMENTS), given=True)
    assert encoding.read({"v": "2020-01-01 09:00"}) == encoding.read(frame[:1])


def test_floats_among_objects_are_never_thousands():
    frame = pd.DataFrame({"v": pd.Series([2.631, 822] * 5, dtype=object)})
    assert round_trip(frame)["v"][:2].tolist() == [2.631, 822]


@pytest.mark.parametrize(
    ("codes", "kind"),
    [
        ([2**60 + 1, 2**60 + 2], pa.int64()),
        ([-(2**60) - 1, -(2**60) - 2, None], pa.int64()),
        ([2**64 - 1], pa.uint64()),
        ([2**64 - 1, 3, None], pa.uint64()),
    ],
)
def test_long_codes_in_parquet_stay_exact(tmp_path, codes, kind):
    pq.write_table(pa.table({"v": pa.array(codes * 5, kind)}), tmp_path / "t.parquet")
    assert pa.array(round_trip(read_table(tmp_path / "t.parquet"))["v"]).to_pylist() == codes * 5


def test_long_integers_are_numbers_only_if_rounding_keeps_them_apart():
    steps = np.arange(20)
    encoding = fit_encoding(pd.DataFrame({"code": 2**60 + steps, "ns": 2**60 + steps * 10**9}))
    assert encoding.names == ["ns"]
    assert encoding.left_out == {"code": "it is an identifier"}


def test_long_codes_in_arrays_are_labels_or_refused():
    codes = np.array([2**64 - 1, 2**64 - 2, 3] * 5, np.uint64)
    assert round_trip(codes, given=True).tolist() == codes.tolist()
    with pytest.raises(InputError, match=r"'x0' holds integers past 2\^53"):
        fit_encoding(codes)


@pytest.mark.parametrize("wrap", [np.asarray, lambda values: pd.DataFrame({"x0": values})])
def test_the_largest_integer_does_not_wrap_around(wrap):
    values = wrap(np.full(4, 2**64 - 1, np.uint64))
    assert np.min(round_trip(values, kinds={"x0": "integer"})) > 2**63


MASKED = np.ma.masked_equal([[1.0, 2.0], [3.0, -9999.0], [5.0, 6.0]], -9999)


@pytest.mark.parametrize("use", [fit_encoding, pair_rows, fit_encoding(MASKED.data).encode])
@pytest.mark.parametrize("values", [MASKED, list(MASKED), MASKED.astype(int)])
def test_a_masked_array_is_refused(use, values):
    with pytest.raises(InputError, match=r"row 1\b.*is masked.*DataFrame"):
        use(values)


def test_a_mask_in_a_table_is_missing_and_an_empty_one_is_nothing():
    for table in (pd.DataFrame(MASKED), {0: MASKED[:, 0], 1: MASKED[:, 1]}):
        encoding = fit_encoding(table)
        assert encoding.read(table).isnan().tolist() == MASKED.mask.tolist()
        assert encoding.read(MASKED).isnan().tolist() == MASKED.mask.tolist()
    assert type(pair_rows(MASKED[::2]).x) is np.ndarray
