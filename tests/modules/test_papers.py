"""The presets run the papers' methods: each step is checked against the printed equations."""

import copy

import ot
import pytest
import torch
import yaml
from jsonargparse import ArgumentParser
from lightning.pytorch import Callback

import lgan
from lgan.cli.arguments import presets
from lgan.data import DataModule
from lgan.modules import BaseGAN
from tests.distributed.cases import trainer_for


def preset(name, data, model):
    """The preset's module, data and particles, at other sizes."""
    config = yaml.safe_load(presets()[name].read_text())
    config["data"]["init_args"] |= data
    config["model"]["init_args"] |= model
    parser = ArgumentParser()
    parser.add_subclass_arguments(BaseGAN, "model")
    parser.add_subclass_arguments(DataModule, "data")
    built = parser.instantiate(parser.parse_object({k: config[k] for k in ("model", "data")}))
    return built.model, built.data, config.get("particles")


def potential_gradient(x, y, eps):
    """The gradient of the Sinkhorn potential at each x, from POT's plan."""
    a, b = (torch.full((len(cloud),), 1 / len(cloud), dtype=torch.float64) for cloud in (x, y))
    plan = ot.sinkhorn(a, b, torch.cdist(x, y).square(), eps, "sinkhorn_log", 100_000, 1e-8)
    return 2 * (x - plan @ y / a[:, None])


class FirstStep(Callback):
    """Keeps the model as it was, with the step's random draws, and the model as it became."""

    def on_train_batch_start(self, trainer, module, batch, *_):
        self.batch, self.random = batch, module.random("latent")
        self.before = copy.deepcopy(module.model.state_dict())

    def on_train_batch_end(self, trainer, module, *_):
        self.after = copy.deepcopy(module.model.state_dict())


def test_a_step_of_algorithm_1_makes_the_papers_two_updates():
    size, eps = 20, 0.5
    options = {"batch_size": size, "eps": eps, "widths": [8]}
    module, data, plan = preset("paper_algorithm_1", {"size": 40}, options)
    callbacks = [lgan.ParticleLatent(**plan | {"count": 7}), step := FirstStep()]
    trainer_for(callbacks, max_steps=1, precision="64-true").fit(module, data)
    assert len(step.batch.x) == len(data.train.x)
    alpha_1 = module.trainer.optimizers[0].defaults["lr"]

    (model := module.model).load_state_dict(step.before)
    draws = model.latent.draw(size, 1, step.random)
    particles = model.latent.positions.detach().requires_grad_()
    i, w = (7 * draws.uniforms[:, 0, 0]).long(), plan["noise"] * draws.normals[:, 0]
    x = model.generator(particles[i] + w)
    with torch.no_grad():  # That of S_eps: the cross term's, less the self term's.
        grad_u = potential_gradient(x, step.batch.x, eps) - potential_gradient(x, x, eps)
    theta = dict(model.generator.named_parameters(prefix="generator"))
    moved = theta | {"latent.coordinates": particles}
    gradients = torch.autograd.grad((grad_u * x).sum() / size, list(moved.values()))
    for name, gradient in zip(moved, gradients, strict=True):
        expected = -(alpha_1 if name in theta else plan["lr"]) * gradient
        assert (step.after[name] - step.before[name] - expected).norm() < 0.01 * expected.norm()


def test_the_losses_of_objective_4_are_its_bracket_and_a_penalty_in_x_alone():
    options = {"width": 8, "depth": 1}
    module, data, _ = preset("paper_objective_4", {"simulations": 100}, options)
    trainer_for(max_steps=3, precision="64-true").fit(module, data)
    game, (x, y, _) = module.objective, data.batch(0)
    with torch.no_grad():
        for parameter in module.critic.parameters():
            parameter.normal_(generator=module.random("steep"))
    x, y, fake = x.double(), y.double(), module.draw(y.double(), 1).detach()

    def critic(x):
        return module.critic(x[:, None], y).flatten()

    bracket = (critic(x) - critic(fake[:, 0])).mean() / game.spread
    assert game.for_generator(fake, x, y, None).item() == pytest.approx(bracket.item())
    # Where real and generated x are equal, the penalty alone is left, and at a known point.
    slopes = torch.stack([critic(x + h) - critic(x - h) for h in 1e-6 * torch.eye(2).double()])
    penalty = game.penalty * (slopes.norm(dim=0) / 2e-6 - 1).relu().square().mean()
    assert penalty > 0
    assert game.for_critic(x[:, None], x, y, None).item() == pytest.approx(penalty.item(), 1e-4)
