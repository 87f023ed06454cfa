import numpy as np
import pandas as pd
import pytest
import torch

from lgan.data import ArrayDataModule, FileDataModule
from lgan.errors import InputError

VALUES = np.random.default_rng(0).normal(size=(50, 3))
FRAME = pd.DataFrame(VALUES, columns=["Age", "Water Content", "Strength"])


def ready(data):
    data.setup()
    return data


@pytest.mark.parametrize("values", [VALUES, torch.tensor(VALUES, requires_grad=True), FRAME])
def test_raw_rows_keep_the_users_kind(values):
    data = ready(ArrayDataModule(values))
    assert type(data.raw_train.x) is type(data.raw_test.x) is type(values)
    assert data.train.x.shape == (45, 3)
    assert data.train.y is data.y_encoding is None


def test_a_target_is_generated_given_the_other_columns():
    data = ready(ArrayDataModule(FRAME, target=["strength", "age"]))
    assert list(data.raw_train.x) == ["Strength", "Age"]
    assert list(data.raw_train.y) == ["Water Content"]
    x, y = ready(ArrayDataModule(VALUES, target="1", test_fraction=0)).raw_train
    assert np.array_equal(np.hstack([x, y]), VALUES[:, [1, 0, 2]])


def test_settings_reach_the_side_that_has_the_column():
    settings = {"kinds": {"age": "ignore"}, "bounds": {"strength": (-9, 9)}}
    data = ready(ArrayDataModule(FRAME, target="Strength", **settings))
    assert data.y_encoding.shape == (1,)
    assert data.x_encoding.decode(torch.tensor([[-50.0], [50.0]])).abs().max() <= 9


def test_an_index_is_never_used_to_align():
    backwards = FRAME["Age"].set_axis(range(49, -1, -1))
    x, y = ready(ArrayDataModule(FRAME["Age"], given=backwards)).raw_train
    assert x.tolist() == y.tolist()
    table = ready(ArrayDataModule({"a": FRAME["Age"], "b": backwards})).raw_train.x
    assert table["a"].tolist() == table["b"].tolist()


def test_files_give_the_same_rows_as_memory(tmp_path):
    FRAME.to_csv(tmp_path / "rows.csv", index=False)
    np.save(tmp_path / "rows.npy", VALUES)
    expected = ready(ArrayDataModule(VALUES, target=2)).raw_test
    for name, target in (("rows.csv", "strength"), ("rows.npy", 2)):
        found = ready(FileDataModule(tmp_path / name, target)).raw_test
        np.testing.assert_allclose(np.hstack(found), np.hstack(expected))


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (VALUES, {"given": VALUES[1:]}, "50 rows but its condition has 49"),
        (VALUES[:0], {}, "no rows"),
        (FRAME[:1], {}, "only one row"),
        (3.0, {}, "single value"),
        ([[1, 2], [3]], {}, "different shapes"),
        ({"a": [1, 2], "b": [1]}, {}, "one length"),
        (VALUES, {"test_fraction": 1}, "test_fraction"),
        (FRAME, {"target": "strenght"}, "did you mean 'Strength'"),
        (FRAME, {"target": []}, "target is empty"),
        (FRAME, {"target": list(FRAME)}, "every column"),
        (FRAME, {"target": "Age", "given": VALUES}, "not both"),
        (FRAME, {"target": "Age", "kinds": {"water contnt": "real"}}, "Water Content"),
        (FRAME, {"target": "Age", "bounds": {"Strength": (0, 1)}}, "is a condition"),
        (VALUES[:, 0], {"target": 0}, "rows and columns"),
    ],
)
def test_bad_input_is_named(x, options, message):
    with pytest.raises(InputError, match=message):
        ready(ArrayDataModule(x, **options))


def test_a_dict_keeps_the_types_of_its_columns():
    days = pd.date_range("2024-01-01", periods=20, tz="Europe/Paris")
    columns = {"day": days, "grade": pd.Categorical([1, 2] * 10)}
    rows = ArrayDataModule(columns).load_rows().x
    pd.testing.assert_frame_equal(rows, pd.DataFrame(columns), check_column_type=False)
