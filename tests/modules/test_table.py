"""The default model of a table: its shares, its rules, its conditions, and the people in it."""

import pickletools
import time
import zipfile

import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch import Callback

import lgan
from lgan.cli import main
from lgan.latents import mixture
from lgan.metrics import evaluate_model, verdict

ROWS = 800


def fit(frame, steps=20, **options):
    return lgan.fit(frame, max_steps=steps, enable_progress_bar=False, **options)


@pytest.fixture(scope="module")
def stays():
    random = np.random.default_rng(0)
    admit = pd.Series(pd.bdate_range("2021-01-01", periods=500)[random.integers(0, 500, ROWS)])
    ward = random.choice(["heart", "bone", "eye"], ROWS, p=[0.6, 0.37, 0.03])
    age = (random.normal(45, 8, ROWS) + 25 * (ward == "heart")).round().astype(int)
    net, tax = (age + random.normal(0, 3, ROWS)).round(2), random.uniform(0, 20, ROWS).round(2)
    born = pd.Timestamp("1950-01-01") + pd.to_timedelta(random.integers(0, 9000, ROWS), "D")
    return pd.DataFrame(
        {
            "patient_id": random.permutation(ROWS) + 5000,
            "ward": ward,
            "floor": pd.Series(ward).map({"heart": 1, "bone": 2, "eye": 2}),
            "age": age,
            "admit": admit,
            "leave": admit + pd.to_timedelta(random.integers(0, 8, ROWS), "D"),
            "billed": pd.date_range("2015-01-01", periods=90, freq="ME")[
                random.integers(0, 90, ROWS)
            ],
            "born": born.strftime("%Y%m%d").astype(int),
            "net": net,
            "tax": tax,
            "total": net + tax,
            "fraud": (random.random(ROWS) < 0.04).astype(int),
            "claim": random.lognormal(7, 1, ROWS).round() * (random.random(ROWS) < 0.1),
            "pulse": np.where(
                random.random(ROWS) < 0.15, np.nan, random.normal(70, 9, ROWS).round()
            ),
        }
    )


@pytest.fixture(scope="module")
def model(stays):
    return fit(stays, 200)


def assert_valid(samples):
    np.testing.assert_allclose(samples.total, samples.net + samples.tax, atol=1e-9)
    assert (samples.leave >= samples.admit).all()
    assert (samples.floor == 1).equals(samples.ward == "heart")
    assert (samples.admit.dt.weekday < 5).all()
    assert samples.billed.dt.is_month_end.all()
    assert pd.to_datetime(samples.born.astype(str), format="%Y%m%d").notna().all()


def test_samples_are_valid_rows_with_the_tables_shares_and_range(model, stays):
    samples = model.sample(20_000, seed=0)
    assert samples.dtypes.equals(stays.dtypes)
    assert_valid(samples)
    for share in (
        lambda rows: rows.fraud.mean(),
        lambda rows: (rows.claim > 0).mean(),
        lambda rows: (rows.ward == "eye").mean(),
        lambda rows: rows.pulse.isna().mean(),
        lambda rows: (rows.leave - rows.admit).dt.days.mean() / 20,
    ):
        assert share(samples) == pytest.approx(share(stays), abs=0.008)
    for name in ("age", "total", "claim", "leave"):
        assert stays[name].min() <= samples[name].min() < samples[name].max() <= stays[name].max()
    assert samples.age.corr(samples.net) == pytest.approx(stays.age.corr(stays.net), abs=0.03)


@pytest.mark.parametrize(
    "given",
    [{"ward": "bone"}, {"floor": 1}, {"total": 80.25}, {"leave": pd.Timestamp("2021-06-09")}],
    ids=lambda given: next(iter(given)),
)
def test_any_column_is_a_condition(model, given):
    samples = model.sample(300, given=given, seed=0)
    assert_valid(samples)
    assert all((samples[name] == value).all() for name, value in given.items())


def test_conditions_move_the_other_columns_in_both_directions(model, stays):
    samples = model.sample(2000, given={"ward": ["heart", "bone"]}, seed=0)
    real = stays.groupby("ward").age.mean()
    assert samples.groupby("ward").age.mean().to_dict() == pytest.approx(
        real[["bone", "heart"]].to_dict(), abs=3
    )
    predicted = model.predict({"net": [40, 75]}, draws=300)
    assert predicted.ward_mode.tolist() == ["bone", "heart"]
    assert model.predict({"net": 50, "tax": 5}, draws=5).total_mean[0] == pytest.approx(55)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"ward": "hart"}, "did you mean 'heart'"),
        ({"wart": "eye"}, "did you mean 'ward'"),
        ({"ward": "eye", "floor": 1}, "impossible.*floor follows from ward"),
        ({"fraud": 2}, "not one of the model's 0, 1"),
        ({"age": 900}, "far outside"),
        ({"age": 50.5}, "not a whole number"),
        ({"age": None}, "is missing"),
        ({"net": 100, "total": 40}, "another column far outside"),
        ([1, 2], "must name its columns"),
    ],
)
def test_an_impossible_condition_is_refused(model, given, cause):
    with pytest.raises(lgan.InputError, match=cause):
        model.sample(5, given=given)


def test_imputing_fills_each_hole_from_its_row_and_nothing_else(model, stays):
    frame = stays[:300].set_axis(range(600, 0, -2)).astype({"age": float})
    holed = frame.copy()
    for at, name in enumerate(["ward", "age", "tax", "leave", "total"]):
        holed.iloc[at::5, holed.columns.get_loc(name)] = None
    filled = model.impute(holed, seed=0)
    assert filled.notna().all(axis=None)
    assert filled.mask(holed.isna()).equals(holed.mask(holed.isna()))
    assert_valid(filled)
    np.testing.assert_allclose(filled.tax, frame.tax)
    assert (filled.age - frame.age)[holed.age.isna()].std() < 0.8 * frame.age.std()


def test_files_and_chunks_give_the_same_samples_with_new_identifiers(model, tmp_path):
    model.save(tmp_path / "model.pt")
    samples = model.sample(30_000, seed=1)
    assert pd.concat(lgan.load(tmp_path / "model.pt").sample_chunks(30_000, seed=1)).equals(samples)
    assert samples.patient_id.is_unique
    assert samples.patient_id.min() > 10**6


def test_an_exported_program_keeps_the_rules(stays, tmp_path):
    model = fit(stays[["admit", "leave", "age"]], rules=["age > 35"])
    model.export(tmp_path / "model.pt2")
    rows = model.x_encoding.present(torch.export.load(tmp_path / "model.pt2").module()(2000))
    assert ((rows.leave >= rows.admit) & (rows.admit.dt.weekday < 5) & (rows.age > 35)).all()
    assert rows.age.mean() == pytest.approx(model.sample(20_000, seed=0).age.mean(), abs=1.2)


def test_a_flag_as_the_target_keeps_its_share(stays):
    model = fit(stays[["age", "ward", "fraud"]], target="fraud")
    assert model.predict(stays, draws=200).fraud_mean.mean() == pytest.approx(
        stays.fraud.mean(), abs=0.004
    )


def test_the_generator_learns_what_the_cells_are_too_coarse_for():
    x = np.random.default_rng(0).normal(size=400)
    frame = pd.DataFrame({"x": x, "y": np.exp(x), "flag": np.arange(400) % 2})

    def places_agree(model):
        z = model.latent.around(
            model.latent.cells_of(model.x_encoding.encode(frame)), torch.randn(400, 1, 3)
        )
        places = (model.generate(z) - z[..., :3])[:, 0, 1:]
        return places.T.corrcoef()[0, 1]

    assert places_agree(fit(frame, 400)) > 0.8


def stored(model, tmp_path):
    """Every text and number in the model's file, other than its weights."""
    model.save(tmp_path / "model.pt")
    with zipfile.ZipFile(tmp_path / "model.pt") as file:
        pickled = file.read(next(name for name in file.namelist() if name.endswith("data.pkl")))
    return {value for _, value, _ in pickletools.genops(pickled)}


@pytest.fixture(scope="module")
def visits():
    random = np.random.default_rng(0)
    people = {"email": [f"p{at}@example.org" for at in range(30)]}
    people |= {name: random.integers(10_000, 99_999, 30) for name in ("zip", "salary", "loan")}
    people["job"] = ["astronaut"] + ["nurse", "clerk"] * 14 + ["nurse"]
    frame = pd.DataFrame(people).loc[np.arange(30).repeat(12)].reset_index(drop=True)
    return frame.assign(pulse=random.integers(50, 100, len(frame)))


@pytest.mark.parametrize("by", ["identifier", "array", "name"])
def test_nobodys_own_value_is_stored_or_returned(visits, by, tmp_path):
    frame = visits if by == "identifier" else visits.drop(columns="email")
    groups = {"identifier": None, "array": visits.email.to_numpy(), "name": "zip"}[by]
    model = fit(frame, 60, groups=groups)
    samples = model.sample(5000, seed=0)
    private = {*visits.email, *visits.salary, *visits.zip, "astronaut"}
    assert not private & stored(model, tmp_path)
    assert not {*visits.email, "astronaut"} & set(samples.to_numpy().ravel())
    assert samples.merge(visits[["salary", "loan"]]).empty


@pytest.mark.parametrize("target", [None, "age", "salary"])
def test_one_rows_extreme_and_text_are_not_stored(target, tmp_path):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"age": random.integers(20, 70, 300), "job": ["nurse", "clerk"] * 150})
    frame["salary"] = random.integers(30_000, 80_000, 300)
    frame.loc[7, ["salary", "job"]] = 2_345_678, "astronaut"
    assert not {2_345_678, "astronaut"} & stored(fit(frame, 4, target=target), tmp_path)


def test_groups_stay_whole_in_both_splits(visits):
    data, module = lgan.ArrayDataModule(visits, test_fraction=0.2), lgan.TableGAN()
    fit(data, 2, model=module)
    emails, split = data.raw_train.x.email.to_numpy(), module.source.split
    assert len(data.raw_test.x) in (5 * 12, 6 * 12)
    assert not set(data.raw_test.x.email) & set(emails)
    assert split.held_out > 0
    assert not set(emails[split.held]) & set(emails[split.rest])


def test_people_that_recur_with_no_groups_are_named(visits):
    data = lgan.ArrayDataModule(visits.drop(columns="email"))
    with pytest.warns(UserWarning, match="zip., .salary., .loan., .job. recur"):
        model = fit(data)
    lines = verdict(evaluate_model(model, data))
    assert "'zip', 'salary', 'loan', 'job' recur" in lines[0]
    assert "No clear sign" not in " ".join(lines)


def test_a_point_cloud_keeps_the_sinkhorn_model():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2)), columns=["x", "y"])
    assert fit(frame, 1).origin["class"].endswith("SinkhornGAN")
    with pytest.raises(lgan.InputError, match="Only TableGAN keeps rules"):
        fit(frame, model=lgan.SinkhornGAN, rules=["x < 9"])


def test_fine_tuning_takes_new_shares_and_refuses_rows_out_of_reach(model, stays):
    new = pd.concat([stays, *[stays[stays.ward == "eye"]] * 10]).drop(columns="patient_id")
    share = (fit(new, init=model).sample(5000, seed=0).ward == "eye").mean()
    assert share == pytest.approx((new.ward == "eye").mean(), abs=0.03)
    with pytest.raises(lgan.InputError, match="rows have a value of age"):
        fit(stays.assign(age=stays.age + 60), init=model)


def test_the_commands_take_rules_conditions_and_holes(stays, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    stays.to_csv("stays.csv", index=False)
    quick = ["--wandb=off", "--run_dir=run", "--trainer.max_steps=4"]
    assert not main(["fit", "stays.csv", "--rules", "age <= 80", "tax < net", *quick])
    assert "Rule: total = net + tax" in capsys.readouterr().out
    assert not main(["sample", "run", "-n500", "--given", "ward=eye", "fraud=1", "--out=some.csv"])
    samples = pd.read_csv("some.csv")
    assert (len(samples), {*samples.ward}, {*samples.fraud}) == (500, {"eye"}, {1})
    assert samples.age.max() <= 80
    assert not main(["impute", "run", "stays.csv", "--out=whole.csv"])
    assert f"Filled {stays.pulse.isna().sum()} holes" in capsys.readouterr().out
    assert pd.read_csv("whole.csv").notna().all(axis=None)


def test_max_time_counts_the_set_up_and_hurries_it(monkeypatch):
    clock, tried, try_size = [time.monotonic()], [], mixture._try_size

    def slowly(folds, size):
        clock[0] += 4
        tried.append(size)
        return try_size(folds, size)

    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    monkeypatch.setattr(mixture, "_try_size", slowly)
    lgan.fit(torch.randn(2000, 2), model=(module := lgan.SinkhornGAN()), max_time=3)
    assert (len(tried), module.global_step) == (1, 1)


def test_ctrl_c_in_set_up_is_a_keyboard_interrupt(stays):
    class Interrupt(Callback):
        def setup(self, *_, **__):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit(stays, callbacks=[Interrupt()])


DAYS = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(300) * 37 % 701, "D")
NOISE = np.random.default_rng(0).random(300)


@pytest.mark.parametrize(
    ("columns", "holds"),
    [
        ({"day": DAYS.tz_localize("Europe/Berlin")}, lambda rows: rows.day.dt.hour == 0),
        (
            {"end": pd.date_range("1940", periods=300, freq="QE")},
            lambda rows: rows.end.dt.is_quarter_end,
        ),
        (
            {"a": DAYS + pd.to_timedelta(NOISE, "D").round("s"), "b": DAYS + pd.Timedelta(days=3)},
            lambda rows: (rows.b - rows.a).dt.days.between(1, 3) & (rows.b.dt.hour == 0),
        ),
        (pd.get_dummies((4 * NOISE).astype(int), "is"), lambda rows: rows.sum(axis=1) == 1),
        ({"claim": np.r_[np.zeros(295), 5, 80, 300, 900, 990]}, lambda rows: rows.claim.max() > 0),
    ],
    ids=["time zone", "quarter ends", "date and time", "indicators", "sparse amounts"],
)
def test_a_columns_form_is_kept(columns, holds):
    assert np.all(holds(fit(pd.DataFrame(columns), 4).sample(1000, seed=0)))


def test_training_rows_are_possible_conditions_and_bounds_hold():
    frame = pd.DataFrame(
        {"a": np.where(NOISE < 0.1, np.nan, (90 * NOISE).round()), "b": np.arange(300) % 50}
    )
    frame = frame.assign(
        total=frame.a + frame.b, start=DAYS, end=DAYS + pd.to_timedelta(frame.b % 8, "D")
    )
    model = fit(frame, 4, bounds={"b": (0, 50)})
    for names in (["a", "total"], ["start"], ["end"]):
        assert model.sample(1, given=frame[names], seed=0)[names].equals(frame[names])
    with pytest.raises(lgan.InputError, match="impossible"):
        model.sample(1, given={"a": 20, "total": 100})


def test_people_are_the_groups_beside_another_identifier(visits, tmp_path):
    frame = visits.assign(patient=visits.email.str[:3], store_id=np.arange(len(visits)) % 23)
    frame = frame.drop(columns="email").astype({"job": pd.CategoricalDtype([*{*frame.job}, "spy"])})
    assert not {"astronaut", "spy"} & stored(fit(frame, 2), tmp_path)


def test_a_given_sum_never_makes_a_complete_column_missing():
    late = np.where(NOISE < 0.3, np.nan, np.arange(300) % 50)
    frame = pd.DataFrame({"planned": np.arange(300) * 7 % 900, "late": late})
    model = fit(frame.assign(left=frame.planned + late), 4)
    samples = model.sample(200, given={"left": 500}, seed=0)
    assert (samples.planned + samples.late == 500).all()


def test_an_identifier_is_missing_where_the_real_ones_are():
    frame = pd.DataFrame({"member": NOISE < 0.6, "age": np.arange(300) % 50})
    frame["email"] = [f"p{at}@example.org" if own else None for at, own in enumerate(frame.member)]
    model = fit(frame, 4)
    samples = model.sample(500, seed=0)
    assert samples.email.notna().equals(samples.member)
    assert samples.email.dropna().str.startswith("made-up-").all()
    assert model.impute(frame).equals(frame)
