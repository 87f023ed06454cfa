"""The user's groups and validation rows hold for training, its checks and the test."""

import numpy as np
import pandas as pd
import pytest
import torch

import lgan
from lgan.data.raw import RawRows
from lgan.data.recurring import recurring_columns
from lgan.metrics import evaluate_model, findings, verdict

ROWS = 200
RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(RANDOM.permutation(ROWS), "D"),
        "dose": RANDOM.normal(size=ROWS),
        "level": RANDOM.normal(size=ROWS),
    }
)
LATE = (FRAME.day >= FRAME.day.sort_values().iloc[-40]).to_numpy()


def sides(data):
    """The doses of the rows that train, validate and test."""
    data.setup()
    train, test = (pd.concat(rows, axis=1).dose for rows in (data.raw_train, data.raw_test))
    held = data.train_validation.numpy()
    return set(train[~held]), set(train[held]), set(test)


@pytest.mark.parametrize(
    ("x", "validation"),
    [
        (FRAME, LATE),
        (FRAME, pd.Series(LATE)),
        (FRAME, LATE.nonzero()[0].tolist()),
        (FRAME[~LATE], FRAME[LATE][["level", "dose", "day"]]),
        (FRAME.assign(later=LATE), "later"),
        (FRAME.assign(later=LATE * 1), "later"),
        (FRAME, LATE * 1),
        (FRAME, np.where(LATE)),
        (FRAME[::-1], FRAME.index[LATE]),
        (FRAME, "day"),
        (FRAME.assign(day=FRAME.day.astype(str)), "day"),
    ],
)
def test_every_form_holds_the_same_rows_out(x, validation):
    data = lgan.ArrayDataModule(x, target="level", validation=validation)
    train, held, test = sides(data)
    assert train == set(FRAME.dose[~LATE])
    assert (len(held), len(test)) == (20, 20)
    assert data.y_encoding.names == ["day", "dose"]
    assert data.split_in_words() == "Rows: 160 to train, 20 to validate, 20 to test"


def test_the_test_rows_are_the_latest():
    _, _, test = sides(lgan.ArrayDataModule(FRAME, target="level", validation="day"))
    assert test == set(FRAME.sort_values("day").dose[-20:])


def test_a_file_takes_another_file(tmp_path):
    FRAME[~LATE].to_parquet(tmp_path / "a.parquet")
    FRAME[LATE].to_parquet(tmp_path / "b.parquet")
    data = lgan.FileDataModule(
        tmp_path / "a.parquet", "level", validation=str(tmp_path / "b.parquet"), test_fraction=0
    )
    assert sides(data) == (set(FRAME.dose[~LATE]), set(FRAME.dose[LATE]), set())


@pytest.mark.parametrize("kind", [lgan.KernelScoreGAN, lgan.ConditionalWGAN, lgan.TableGAN])
def test_no_network_trains_on_validation_rows(kind):
    seen = set()

    class Watched(lgan.ArrayDataModule):
        def batch(self, step, index=None):
            seen.update(index.tolist())
            return super().batch(step, index)

    data, module = Watched(FRAME, target="level", validation=LATE, test_fraction=0), kind()
    module.most_held_out = 30
    lgan.fit(data, model=module, max_steps=8, enable_progress_bar=False)
    assert len(seen) > 50
    assert not LATE[list(seen)].any()
    assert LATE[module.held_out_rows().index].sum() == 30


def test_arrays_take_a_pair_of_more_rows():
    x, y = torch.randn(2, 60, 1, generator=torch.Generator().manual_seed(0))
    data = lgan.ArrayDataModule(x[:50], y[:50], validation=(x[50:], y[50:]), test_fraction=0)
    data.setup()
    assert torch.equal(data.raw_train.y[data.train_validation], y[50:])


def test_groups_and_times_both_hold():
    groups = FRAME.day.rank() // 2.01
    data = lgan.ArrayDataModule(FRAME, target="level", groups=groups, validation="day")
    data.setup()
    held = data.train_validation
    parts = data.train_groups[~held], data.train_groups[held], data.test_groups
    assert sum(len(part.unique()) for part in parts) == groups.nunique()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"validation": LATE[:50]}, "a mask of the 200 rows"),
        ({"validation": [1]}, "1 rows to validate on"),
        ({"validation": np.ones(ROWS, bool)}, "0 to train on"),
        ({"validation": FRAME[["dose"]]}, "The validation rows have"),
        ({"validation": (FRAME, FRAME)}, "rows of x alone"),
        ({"validation": "dya"}, "day"),
        ({"validation": 0.2}, "validation_fraction"),
        ({"validation": FRAME[LATE]}, "among those to train on too"),
        ({"validation": pd.Series(LATE)[::-1]}, "another index"),
        ({"groups": (FRAME.day.rank() // 4)[::-1]}, "another index"),
        ({"validation": "day", "groups": np.arange(ROWS) % 10}, "side by side"),
        ({"validation": LATE, "groups": np.arange(ROWS) // 4}, "others of its group are not"),
        ({"validation": LATE, "model": lgan.TableGAN(validation_fraction=0.2)}, "no effect"),
    ],
)
def test_a_split_that_cannot_hold_is_refused(options, message):
    with pytest.raises(lgan.InputError, match=message):
        lgan.fit(FRAME, **options)


def visits(people, seed=0):
    random = np.random.default_rng(seed)
    of_row = np.repeat(np.arange(people), random.integers(1, 9, people))
    age, height = random.integers([[20], [150]], [[80], [195]], (2, people))[:, of_row]
    bmi, pulse = random.normal(25, 3, people).round(1)[of_row], random.normal(70, 9, len(of_row))
    return pd.DataFrame({"age": age, "height": height, "bmi": bmi, "pulse": pulse.round()})


@pytest.mark.parametrize("seed", range(3))
def test_grouped_rows_are_noticed_in_any_order_and_others_are_not(seed):
    frame = visits(100, seed)
    shuffled = frame.sample(frac=1, random_state=seed)
    assert recurring_columns(RawRows(shuffled, None)) == ["age", "height", "bmi"]
    assert recurring_columns(RawRows(frame.drop(columns="bmi"), None)) == ["age", "height"]
    arrays = RawRows(shuffled.pulse.to_numpy(), torch.tensor(shuffled.to_numpy()[:, :3]))
    assert recurring_columns(arrays) == ["y0", "y1", "y2"]
    apart = frame.apply(np.random.default_rng(seed).permutation)
    assert not recurring_columns(RawRows(apart, None))
    assert not recurring_columns(RawRows(apart.sort_values(["age", "height"]), None))


def test_grouped_rows_get_a_message_until_their_groups_are_stated():
    data = lgan.ArrayDataModule(visits(100), target="pulse")
    with pytest.warns(UserWarning, match="look grouped"):
        model = lgan.fit(data, max_steps=1, enable_progress_bar=False)
    assert "'age', 'height', 'bmi' recur" in verdict(evaluate_model(model, data))[0]
    data = lgan.ArrayDataModule(visits(100), target="pulse", groups=["age", "height", "bmi"])
    assert not data.unstated_groups()
    assert data.y_encoding.names == ["age", "height", "bmi"]
    assert data.raw_test.y.merge(data.raw_train.y).empty
    assert "of new groups" in " ".join(verdict(evaluate_model(model, data)))


def test_a_group_that_is_most_of_the_rows_trains():
    frame = FRAME.assign(site=np.arange(ROWS).clip(min=110) // 3)
    for seed in range(8):
        data = lgan.ArrayDataModule(frame, groups=frame.site, seed=seed)
        data.setup()
        assert 15 <= len(data.test.x) <= 25
        assert "site" not in data.x_encoding.names


def test_later_visits_of_the_same_people_are_not_called_new_groups():
    frame = FRAME.assign(patient_id=np.arange(ROWS) % 40)
    data = lgan.ArrayDataModule(frame, target="level", validation="day")
    data.setup()
    assert data.test_groups is None


def test_a_model_of_earlier_rows_is_not_faulted_for_their_dates():
    data = lgan.ArrayDataModule(FRAME, validation="day", test_fraction=0.3)
    results = evaluate_model(lgan.fit(data, max_steps=2, enable_progress_bar=False), data)
    assert not [finding.text for finding in findings(results) if finding.severity]


def test_free_text_in_the_target_is_refused():
    frame = FRAME.assign(note=[f"seen by the nurse, visit {at}" for at in range(ROWS)])
    with pytest.raises(lgan.InputError, match="target names 'note'"):
        lgan.fit(frame, target=["level", "note"])
