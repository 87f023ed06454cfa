"""A trained model is a starting point: by its state dict, or by init."""

import pytest
import torch

import lgan
from tests.distributed.cases import same_bits, weights
from tests.habits.kinds import KINDS, Updates, every_kind, flat


@every_kind
def test_a_new_module_takes_a_state_dict(kind, tmp_path):
    trained, new = kind.fit(), kind.module()
    torch.save(trained.state_dict(), tmp_path / "state.pt")
    new.load_state_dict(torch.load(tmp_path / "state.pt", weights_only=True))
    assert torch.equal(kind.samples(new), kind.samples(trained))
    kind.fit(new, kind.data(seed=1), [updates := Updates()])
    assert torch.equal(updates.before[0], flat(trained.model.parameters()))


@every_kind
@pytest.mark.parametrize("source", ["data", "loader"])
def test_init_goes_on_from_a_copy_of_the_model(kind, source, tmp_path):
    source = "data" if kind.base is lgan.TableGAN else source  # It takes no loader.
    model = kind.fit().model
    before = weights(model)
    model.save(tmp_path / "model.pt")
    init = model if source == "data" else tmp_path / "model.pt"
    tuned = kind.fit(kind.module(init=init), getattr(kind, source)(1), [updates := Updates()])
    assert torch.equal(updates.before[0], flat(model.parameters()))
    assert not torch.equal(updates.after[-1], updates.before[0])
    assert tuned.model.x_encoding.describe() == model.x_encoding.describe()
    assert same_bits(weights(model), before)


@pytest.mark.parametrize("particles", [True, False])
def test_fine_tuning_follows_the_new_rows(particles):
    x = torch.randn(400, 2, generator=torch.Generator().manual_seed(0))
    module = lgan.SinkhornGAN(widths=[16], batch_size=64, lr=0.02)
    model = lgan.fit(x, model=module, particles=particles, max_steps=30)
    tuned = lgan.fit(x / 2 + 1, init=model, max_steps=100)
    assert tuned.sample(2000, seed=0).mean() == pytest.approx(1, abs=0.15)
    assert tuned.sample(2000, seed=0).std() == pytest.approx(0.5, abs=0.15)


def test_what_a_trained_model_has_settled_cannot_change():
    kind = KINDS["sinkhorn"]
    model = kind.fit().model
    with pytest.raises(lgan.InputError, match=r"widths is \[9\]"):
        kind.fit(kind.module(init=model, widths=[9]))
    with pytest.raises(lgan.InputError, match=r"fitted on shape \(n, 2\)"):
        lgan.fit(torch.randn(50, 3), init=model)
