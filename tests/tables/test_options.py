import numpy as np
import pandas as pd
import pytest

from lgan.errors import InputError
from lgan.tables import read_table, write_samples


@pytest.mark.parametrize(
    ("suffix", "option", "value"),
    [
        (".csv", "sheet", "a"),
        (".csv", "array", "a"),
        (".xlsx", "separator", ";"),
        (".xlsx", "encoding", "gbk"),
        (".parquet", "header", False),
        (".parquet", "day_first", True),
        (".npy", "array", "a"),
        (".npy", "skip_rows", 1),
    ],
)
def test_an_option_that_the_file_has_no_use_for_is_refused(tmp_path, suffix, option, value):
    write_samples(path := tmp_path / f"t{suffix}", [np.eye(2)])
    with pytest.raises(InputError, match=f"{option} has no meaning for"):
        read_table(path, **{option: value})


def test_a_decimal_comma_applies_to_a_workbook_s_text_and_spares_its_numbers(tmp_path):
    frame = pd.DataFrame({"typed": ["1,234", "2,500"], "stored": [1.234, 0.5]})
    write_samples(tmp_path / "t.xlsx", [frame])
    read = read_table(tmp_path / "t.xlsx", decimal=",")
    assert read.to_dict("list") == {"typed": [1.234, 2.5], "stored": [1.234, 0.5]}
