"""A user's generator, critic, latent and objective train, and survive files and ranks."""

import sys

import pytest
import torch

import lgan
from tests.distributed.cases import AfterStep, same_bits, weights
from tests.distributed.processes import results
from tests.habits.kinds import KINDS, Critic, Generator, Hinge, MeanGap, Scaled, flat

OWNERS = ("sinkhorn", "score", "images", "inverse", "wgan", "inverse_wgan")


def with_own_parts(name):
    """Every part is the user's, and the networks come from factories."""
    kind = KINDS[name]
    parts = {"generator": Generator, "latent": Scaled(), "objective": MeanGap()}
    if kind.base.players == 2:
        parts |= {"critic": Critic, "objective": Hinge()}
    options = {key: kind.options[key] for key in kind.options.keys() & {"operator", "batch_size"}}
    return kind.base(**options, **parts, latent_dim=2)


def fit(name, callbacks=(), ckpt_path=None, **options):
    trainer = KINDS["sinkhorn"].trainer(*callbacks, **options)  # It has no particles.
    trainer.fit(module := with_own_parts(name), KINDS[name].data(), ckpt_path=ckpt_path)
    return module


@pytest.mark.parametrize("name", OWNERS)
def test_they_train_resume_exactly_and_load_when_named(name, tmp_path, monkeypatch):
    kind, path, seen = KINDS[name], tmp_path / "2.ckpt", []

    def note(module):
        seen.append({key: p.detach().clone() for key, p in module.named_parameters()})
        if module.global_step == 2:
            module.trainer.save_checkpoint(path)

    module = fit(name, [AfterStep(note)])
    assert isinstance(module.model.generator, Generator)
    learned = [key for key in seen[0] if key.endswith(("scale", "layer.weight", "layers.0.weight"))]
    assert len(learned) == 1 + module.players
    assert not any(torch.equal(seen[0][key], seen[2][key]) for key in learned)
    assert same_bits(weights(fit(name, ckpt_path=path)), weights(module))

    module.model.save(path)
    loaded = lgan.load(path, generator=Generator, latent="tests.habits.kinds.Scaled")
    assert torch.equal(kind.samples(loaded), kind.samples(module))
    monkeypatch.delitem(sys.modules, "tests.habits.kinds")
    with pytest.raises(lgan.InputError, match=r"your own (generator|latent)"):
        lgan.load(path)
    assert "tests.habits.kinds" not in sys.modules


def trained_weights():
    return [flat(fit(name, precision="64-true").parameters()) for name in OWNERS]


def test_two_ranks_train_them_as_one_does():
    for found in results(2, trained_weights):
        torch.testing.assert_close(found, trained_weights(), rtol=1e-6, atol=1e-8)


def test_a_network_that_is_passed_is_the_one_that_trains():
    generator, critic = Generator(2, (2,), (1,)), Critic()
    before = flat(generator.parameters()), flat(critic.parameters())
    module = KINDS["wgan"].fit(lgan.ConditionalWGAN(generator=generator, critic=critic))
    assert module.model.generator is generator
    assert module.critic is critic
    assert not torch.equal(before[0], flat(generator.parameters()))
    assert not torch.equal(before[1], flat(critic.parameters()))


def test_resuming_without_a_part_or_with_another_is_refused(tmp_path):
    kind = KINDS["sinkhorn"]
    kind.fit(kind.module(objective=MeanGap())).trainer.save_checkpoint(tmp_path / "own.ckpt")
    with pytest.raises(lgan.InputError, match="your own objective"):
        kind.fit(ckpt_path=tmp_path / "own.ckpt", max_steps=6)
    with pytest.raises(lgan.InputError, match="objective is MeanGap, not dist"):
        kind.fit(kind.module(objective=torch.dist), ckpt_path=tmp_path / "own.ckpt", max_steps=6)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"generator": Generator(3)}, "latent_dim sets the size of z"),
        ({"generator": Generator(2, (5,))}, r"rows of shape \(5,\)"),
        ({"generator": Generator(), "widths": [8]}, "widths would have no effect"),
        ({"objective": lambda generated, real: generated}, "must return a scalar"),
        ({"objective": lambda generated, real: real.sum()}, "no gradient"),
        ({"objective": MeanGap}, "Pass an instance"),
        ({"objective": MeanGap(), "eps": 0.1}, "eps would have no effect"),
    ],
)
def test_a_part_that_cannot_work_is_refused_with_its_cause(options, cause):
    with pytest.raises(lgan.InputError, match=cause):
        KINDS["sinkhorn"].fit(lgan.SinkhornGAN(**options))


@pytest.mark.parametrize("name", ["generator", "latent", "objective", "critic"])
def test_a_part_that_is_only_an_attribute_is_refused(name):
    module = KINDS["wgan"].module()
    setattr(module, name, Scaled())
    with pytest.raises(lgan.InputError, match=rf"super\(\).__init__\({name}="):
        KINDS["wgan"].fit(module)


def test_a_subclass_that_takes_a_network_saves_and_loads(tmp_path):
    class Own(lgan.SinkhornGAN):
        def __init__(self, net):
            super().__init__(generator=net, latent_dim=2)

    kind = KINDS["sinkhorn"]
    (module := kind.fit(Own(Generator()))).trainer.save_checkpoint(tmp_path / "own.ckpt")
    loaded = Own.load_from_checkpoint(tmp_path / "own.ckpt", strict=True, net=Generator())
    assert torch.equal(kind.samples(loaded), kind.samples(module))


def test_an_earlier_model_is_unchanged_by_parts_that_are_used_again():
    kind, parts = KINDS["wgan"], {"generator": Generator(2, (2,), (1,)), "objective": Hinge()}
    first = kind.fit(lgan.ConditionalWGAN(**parts))
    before = weights(first)
    kind.fit(lgan.ConditionalWGAN(**parts, init=first))
    assert same_bits(weights(first), before)
