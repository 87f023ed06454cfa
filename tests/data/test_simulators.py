import random

import numpy as np
import pytest
import torch
from jsonargparse import ArgumentParser
from torch.distributions import Gamma, Independent, MultivariateNormal, Normal, Uniform

import lgan
from lgan.data import SBIBM_TASKS, SbibmDataModule, SimulatorDataModule
from lgan.errors import InputError


def simulator(n):
    x = np.random.normal(size=(n, 2))
    return x, torch.tensor(x[:, :1]) + torch.randn(n, 1) + random.random()


def ready(*args, **kwargs):
    data = SimulatorDataModule(*args, simulations=100, **kwargs)
    data.setup()
    return data


def global_states():
    return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()


def test_global_generators_are_seeded_and_restored():
    before, data = global_states(), ready(simulator)
    assert global_states() == before
    simulator(3)
    assert ready(simulator).fingerprint() == data.fingerprint()
    assert ready(simulator, seed=1).fingerprint() != data.fingerprint()


def test_fresh_batches_depend_on_the_step_alone():
    data = ready(simulator, fresh=True)
    rows = torch.zeros(4, 3, dtype=torch.long)
    first, second, again = (data.batch(step, rows) for step in (0, 1, 0))
    torch.testing.assert_close(first, again, rtol=0, atol=0)
    assert (first.x.shape, first.y.shape) == ((4, 3, 2), (4, 3, 1))
    assert torch.cat([first.x.flatten(), second.x.flatten()]).unique().numel() == 48
    assert not torch.isin(first.x, data.train.x).any()


def test_a_simulator_that_works_in_place_leaves_the_priors_draws():
    x, y = ready(lambda x: x.add_(5), prior=torch.rand).raw_train
    assert torch.equal(y, x + 5)


def test_the_simulator_can_be_an_import_path(tmp_path, monkeypatch):
    (tmp_path / "pendulum.py").write_text("import torch\ndef run(n): return *torch.rand(2, n),\n")
    monkeypatch.syspath_prepend(tmp_path)
    parser = ArgumentParser(exit_on_error=False)
    parser.add_class_arguments(SimulatorDataModule, "data")
    config = parser.parse_args(["--data.simulator=pendulum.run", "--data.simulations=50"])
    assert "45 to train" in SimulatorDataModule(**config.data).summary()[-1]
    assert "pendulum.run" in parser.dump(config)


@pytest.mark.parametrize(
    ("broken", "message"),
    [
        (lambda n: (torch.arange(n), torch.zeros(n).log()), r"in y for 100 of 100.*x = \[0\]"),
        (lambda n: (np.full(n, np.nan), np.ones(n)), "NaN or infinity in x"),
        (lambda n: np.ones((n, 2)), r"the pair \(x, y\)"),
        (lambda n: (np.ones(3), np.ones(3)), "asked for 100 rows but gave 3"),
        (lambda n: (np.ones(n), np.ones(3)), "its condition has 3"),
    ],
)
def test_a_broken_simulator_is_named(broken, message):
    with pytest.raises(InputError, match=message):
        ready(broken)


@pytest.mark.parametrize("task", SBIBM_TASKS)
def test_sbibm_trains_on_its_whole_budget(task):
    data = SbibmDataModule(task, simulations=50)
    assert data.summary()[-1] == "Rows: 50 to train, 1,000 to test"
    assert not torch.isin(data.raw_test.x[:, 0], data.raw_train.x[:, 0]).any()


def test_sbibm_samples_stay_inside_the_prior():
    data = SbibmDataModule("slcp", simulations=20)
    data.setup()
    assert data.x_encoding.decode(torch.linspace(-9, 9, 500).view(-1, 5)).abs().max() <= 3
    with pytest.raises(InputError, match="Choose from two_moons"):
        SbibmDataModule("three_moons")


def test_a_simulator_of_x_without_its_prior_is_explained():
    with pytest.raises(AttributeError, match="needs a prior"):
        ready(lambda x: x + np.random.normal(size=x.shape))


def decoded_ends(data):
    encoding = data.x_encoding
    values = encoding.decode(torch.linspace(-20, 20, 20_001)[:, None].expand(-1, *encoding.shape))
    return torch.stack(values.aminmax(dim=0), 1).round(decimals=2).tolist()


def test_a_distributions_support_bounds_the_samples():
    box = Independent(Uniform(torch.tensor([-1.0, 2.0]), torch.tensor([1.0, 5.0])), 1)
    assert decoded_ends(ready(lambda x: x + 1, prior=box)) == [[-1, 1], [2, 5]]
    assert decoded_ends(ready(lambda x: x + 1, prior=box, bounds=(-2, 6))) == [[-2, 6], [-2, 6]]
    free = MultivariateNormal(torch.zeros(2), torch.eye(2))
    assert max(decoded_ends(ready(lambda x: x + 1, prior=free))[0]) > 10


def test_named_parameters_reach_the_simulator_and_the_samples(tmp_path):
    prior = {"rate": Gamma(1.0, 1.0), "w": Uniform(torch.zeros(2), torch.ones(2))}
    data = ready(lambda x: x["w"].mul_(x["rate"][:, None]), prior=prior, bounds={"w_1": (-1, 2)})
    x, y = data.raw_train
    np.testing.assert_allclose(y[:, 1], x.rate * x.w_1, rtol=1e-6)
    (least, _), first, second = decoded_ends(data)
    assert (least, first, second) == (0, [0, 1], [-1, 2])
    model = lgan.fit(data, max_steps=3, run_dir=tmp_path, wandb="off")
    assert {"rate", "w_0", "w_1"} <= set(model.sample(5, given=[[0.5, 0.5]]))


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        ([Normal(0, 1)], "a torch distribution or a dict"),
        ({"a": (0, 1)}, "prior of 'a' must be"),
        ({"a": Normal(torch.zeros(2), 1), "a_1": Normal(0, 1)}, "two columns the name 'a_1'"),
    ],
)
def test_a_bad_prior_is_named(prior, message):
    with pytest.raises(InputError, match=message):
        ready(lambda x: x, prior=prior)


def fails_by_chance(x):
    """It succeeds with probability x, and y says nothing else: the posterior is Beta(2, 1)."""
    return torch.randn_like(x).where(torch.rand_like(x) < x, torch.nan)


@pytest.mark.parametrize("fresh", [False, True])
def test_failures_are_counted_and_leave_the_posterior_right(fresh):
    data = SimulatorDataModule(fails_by_chance, 4_000, fresh, prior=Uniform(0.0, 1.0))
    with pytest.warns(UserWarning, match="of 4,000 simulations gave NaN"):
        data.setup()
    assert data.failures == 4_000 - len(data.train.x) - len(data.test.x)
    assert data.failures == pytest.approx(2_000, abs=120)
    assert data.summary()[-1].startswith(f"{data.failures:,} of 4,000")
    index = torch.arange(1_500).view(-1, 2)
    x, y, _ = data.batch(3, index)
    assert y.isfinite().all()
    assert torch.equal(x, data.batch(3, index).x)
    assert data.x_encoding.decode(x.flatten(0, 1)).mean() == pytest.approx(2 / 3, abs=0.025)
