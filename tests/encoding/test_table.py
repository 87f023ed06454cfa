import io

import numpy as np
import pandas as pd
import pytest
import torch

from lgan.encoding import fit_encoding, restore_encoding
from lgan.errors import InputError

N = 600


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    gap = rng.random(N) < 0.1
    days = pd.Timestamp(2020, 1, 1) + pd.to_timedelta(rng.integers(0, 900, N), "D")
    return pd.DataFrame(
        {
            "length": np.where(gap, np.nan, rng.normal(40, 5, N).round(1)),
            "kind": rng.choice(["a", "b", "=1+1"], N),
            "mass": pd.Series(rng.integers(100, 200, N) * 25, dtype="Int64").mask(gap),
            "price": rng.lognormal(5, 1.5, N).round(2),
            "rain": rng.normal(size=N).clip(0).round(3),
            "age": rng.choice([3, 7, 28, 365], N, p=[0.1, 0.2, 0.6, 0.1]),
            "small": rng.normal(size=N).round(2).astype("float32"),
            "fixed": 0.1,
            "ok": rng.random(N) < 0.3,
            "grade": pd.Categorical(rng.choice(["lo", "hi", None], N), ["lo", "mid", "hi"], True),
            "day": days,
            "moment": (days + pd.to_timedelta(rng.integers(0, 9999, N), "s"))
            .tz_localize("UTC")
            .tz_convert("Europe/Paris"),
            "wait": pd.to_timedelta(rng.integers(0, 500, N), "s"),
        }
    )


def round_trip(encoding, values):
    return encoding.present(encoding.decode(encoding.encode(values)))


def test_rows_come_back_with_their_names_types_and_values(frame):
    encoding = fit_encoding(frame)
    timeless = frame.columns.drop("moment")
    result = round_trip(encoding, frame)
    pd.testing.assert_frame_equal(result[timeless], frame[timeless], check_exact=True)
    assert (result["moment"] - frame["moment"]).abs().max() < pd.Timedelta(seconds=10)
    assert result.dtypes.equals(frame.dtypes)
    encoded = encoding.encode(frame)
    assert torch.equal(encoding.constrain(encoded), encoded)
    assert encoded.mean(0).abs().max() < 0.15
    assert encoded.std(0).max() < 1.7


def test_any_output_decodes_to_valid_rows(frame):
    encoding = fit_encoding(frame)
    noise = torch.randn(3, 500, *encoding.shape, generator=torch.Generator().manual_seed(0))
    rows = encoding.present(encoding.decode(noise * torch.tensor([1, 5, 1e4])[:, None, None]))
    assert set(rows["age"]) == {3, 7, 28, 365}
    assert rows["price"].between(0, 1e7).all()
    assert (rows["rain"] >= 0).all()
    assert (rows["fixed"] == 0.1).all()
    assert (rows["mass"].dropna() % 25 == 0).all()
    assert rows["length"].equals(rows["length"].round(1))
    assert rows["length"].isna().equals(rows["mass"].isna())
    assert (rows["day"] == rows["day"].dt.normalize()).all()
    assert "mid" not in set(rows["grade"])


@pytest.mark.parametrize(("name", "atom"), [("age", 28), ("rain", 0)])
def test_atoms_survive_an_imprecise_generator(frame, name, atom):
    encoding = fit_encoding(frame[[name]])
    encoded = encoding.encode(frame)
    blur = 0.05 * torch.randn(encoded.shape, generator=torch.Generator().manual_seed(0))
    share = (encoding.decode(encoded + blur) == atom).double().mean()
    assert share == pytest.approx((frame[name] == atom).mean(), abs=0.03)


@pytest.mark.parametrize("name", ["table", "array", "labels"])
def test_the_description_alone_restores_it_and_it_exports(frame, name):
    values = {
        "table": frame,
        "array": frame[["price", "age"]].to_numpy() + 1e9,
        "labels": frame["age"].to_numpy(),
    }[name]
    encoding = fit_encoding(values, given=name == "labels")
    saved = io.BytesIO()
    torch.save(encoding.describe(), saved)
    saved.seek(0)
    restored = restore_encoding(torch.load(saved, weights_only=True)).half().float()
    assert not restored.state_dict()
    encoded = encoding.encode(values)
    assert torch.equal(restored.encode(values), encoded)

    class Decoder(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.encoding = restored

        def forward(self, rows):
            return self.encoding.decode(rows)

    shapes = ({0: torch.export.Dim.DYNAMIC},)
    exported = torch.export.export(Decoder(), (encoded[:5].clone(),), dynamic_shapes=shapes)
    expected = encoding.decode(encoded)
    torch.testing.assert_close(exported.module()(encoded), expected, rtol=0, atol=0, equal_nan=True)


def test_plain_columns_stay_affine_and_proportional_ones_bend_alike():
    rng = np.random.default_rng(0)
    skewed = rng.lognormal(size=N)
    modes = rng.choice([1, 9], N, p=[0.8, 0.2]) + 0.1 * rng.normal(size=N)
    table = pd.DataFrame({"modes": modes, "a": skewed, "b": 40 * skewed})
    encoded = fit_encoding(table).encode(table).numpy()
    assert np.corrcoef(encoded[:, 0], modes)[0, 1] > 1 - 1e-9
    assert np.corrcoef(encoded[:, 1], np.log(skewed))[0, 1] > 0.98
    np.testing.assert_allclose(encoded[:, 1], encoded[:, 2], atol=1e-5)


def test_indexes_identifiers_and_text_are_left_out_but_sorted_measurements_stay():
    rows = np.arange(1, 41)
    table = pd.DataFrame({"day": rows, "rownames": rows, "patientID": rows[::-1] * 7, "void": None})
    table["remark"] = [f"seen on visit {row}" for row in rows]
    encoding = fit_encoding(table)
    assert encoding.names == ["day"]
    assert sum("left out" in line for line in encoding.summary()) == 4
    assert "remark" not in str(encoding.describe()["columns"])
    assert fit_encoding(table, kinds={"Day": "ignore", "rownames": "real"}).names == ["rownames"]


def test_a_rare_respelling_is_merged_and_real_case_differences_are_not():
    table = pd.DataFrame({"isle": ["Dream"] * 29 + ["dream "], "gene": ["AAb", "Aab"] * 15})
    assert round_trip(fit_encoding(table), table).nunique().tolist() == [1, 2]


def test_conditions_match_by_name_in_any_form(frame):
    encoding = fit_encoding(frame[["kind", "length", "ok", "day"]], given=True)
    row = {"kind": "a", "length": 41.5, "ok": True, "day": pd.Timestamp(2021, 1, 1)}
    expected = encoding.encode(pd.DataFrame([row]))
    loose = {" Day": "2021-01-01", "OK": 1, "extra": 0, "length": "41.5", "KIND": "A"}
    for values in (row, loose, [row], pd.Series(row), [list(row.values())]):
        assert torch.equal(encoding.encode(values, seed=3), expected)
    assert encoding.encode({**row, "length": [1.0, None, 3.0]}).isfinite().all()
    assert encoding.outside(row) == []
    (message,) = encoding.outside({**row, "day": "1999-01-01"})
    assert "1999-01-01" in message


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"kind": ["a", "c"], "price": 1}, "row 2, column 'kind': 'c' is not a category"),
        ({"kind": "a", "price": [1, "cheap"]}, "row 2, column 'price': 'cheap' is not a number"),
        ({"kind": "a", "price": [1, None]}, "row 2, column 'price'.*missing"),
        ({"kind": "a", "price": np.inf}, "row 1, column 'price'.*infinite"),
        ({"kind": "a", "prize": 1}, "'price' is needed: did you mean 'prize'"),
        ({"kind": ["a"], "price": [1, 2]}, "differ in length"),
        (np.zeros((2, 3)), r"shape \(2, 3\)"),
    ],
)
def test_bad_conditions(frame, values, message):
    with pytest.raises(InputError, match=message):
        fit_encoding(frame[["kind", "price"]], given=True).encode(values)


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"a": [1.5, 2.5, "oops", 4.0]}, {}, "row 3, column 'a': 'oops'"),
        ({"a": [f"{n} kg" for n in range(20)]}, {}, "unit"),
        ({"a": [1.5]}, {}, "at least 2 rows"),
        ({"id": [1, 2, 3]}, {}, "no column is usable"),
        ({"a": [1.5, 2]}, {"kinds": {"a": "float"}}, "choose from"),
        ({"a": [1.5, 2]}, {"kinds": {"a": "integer"}}, "holds 1.5"),
        ({"mass": [1.5, 2]}, {"bounds": {"mas": (0, 9)}}, "did you mean 'mass'"),
    ],
)
def test_bad_tables(columns, options, message):
    with pytest.raises(InputError, match=message):
        fit_encoding(pd.DataFrame(columns), **options)


@pytest.mark.parametrize("dtype", ["uint8", "Int64", "int64[pyarrow]"])
def test_integer_conditions_come_back_whole(dtype):
    table = pd.DataFrame({"n": pd.array(np.arange(7, 250), dtype=dtype)})
    assert round_trip(fit_encoding(table, given=True), table).equals(table)


def test_a_table_of_categories_alone():
    series = pd.Series(["u", "v", None, "u"], name="c")
    assert round_trip(fit_encoding(series), series)["c"].equals(series)
