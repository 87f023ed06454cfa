"""Overriding a hook changes that hook, and nothing else."""

from collections import Counter
from dataclasses import replace

import pytest
import torch
import yaml
from lightning.pytorch import seed_everything
from lightning.pytorch.loggers import CSVLogger

import lgan
from tests.distributed.cases import AfterStep, same_bits, weights
from tests.habits.kinds import KINDS, STEPS, every_kind, flat, over

HOOKS = (
    *("setup", "on_fit_start", "on_train_start", "on_train_batch_start", "on_before_zero_grad"),
    *("on_before_backward", "on_after_backward", "on_before_optimizer_step"),
    *("on_train_batch_end", "on_train_epoch_end", "on_train_end", "on_fit_end"),
    *("on_save_checkpoint", "on_load_checkpoint"),
)


@every_kind
def test_hooks_that_do_nothing_are_called_and_change_no_weight(kind, tmp_path):
    calls = Counter()

    def counting(name):
        return lambda self, *arguments, **named: calls.update([name])

    def training_step(self, batch, batch_idx):
        return kind.base.training_step(self, batch, batch_idx)

    methods = {name: counting(name) for name in HOOKS} | {"training_step": training_step}
    if kind.base.conditional:
        methods["extra_loss"] = lambda self, generated, x, y: None
    plain, own = kind.fit(), kind.fit(kind.module(kind.subclass(**methods)))
    assert own.recipe == plain.recipe
    assert same_bits(weights(own.model), weights(plain.model))
    updates = STEPS * (1 + own.hparams.get("critic_steps", 0))
    for name in "on_before_backward", "on_after_backward", "on_before_optimizer_step":
        assert calls[name] == updates
    own.trainer.save_checkpoint(tmp_path / "own.ckpt")
    assert torch.equal(kind.samples(lgan.load(tmp_path / "own.ckpt")), kind.samples(plain))


@over("sinkhorn", "particles", "score", "mixture_density", "images", "inverse")
def test_the_weights_of_an_overridden_training_step_are_kept(kind):
    def training_step(self, batch, batch_idx):
        """Far from the data, so held-out rows would choose the weights of the start."""
        return (self.model.rsample(len(batch.x), batch.y) - 2).square().mean()

    def choose_recipe(self, setting):
        recipe = kind.base.choose_recipe(self, setting)
        brief = (replace(phase, steps=10, check_every=5) for phase in recipe.phases)
        return replace(recipe, phases=tuple(brief), batch_size=8)

    def mean_after(lr):
        own = kind.subclass(training_step=training_step, choose_recipe=choose_recipe)
        return kind.samples(kind.fit(kind.module(own, lr=lr), max_steps=-1)).mean()

    assert mean_after(0.05) > mean_after(1e-9) + 0.1


def test_an_overridden_step_of_two_players_is_kept():
    def training_step(self, batch, batch_idx):
        optimizer, _ = self.optimizers()
        optimizer.zero_grad()
        self.manual_backward((self.model.rsample(len(batch.x), batch.y) - 2).square().mean())
        optimizer.step()

    kind = KINDS["wgan"]
    module = kind.module(kind.subclass(training_step=training_step), lr=0.05)
    assert kind.samples(kind.fit(module, max_steps=60)).mean() > 1.5


@every_kind
def test_seed_everything_seeds_a_module_that_has_no_seed(kind):
    def samples(global_seed, **changes):
        seed_everything(global_seed, verbose=False)
        return kind.samples(kind.fit(kind.module(**changes), max_steps=1))

    first = samples(1)
    assert not torch.equal(samples(2), first)
    assert torch.equal(samples(2, seed=1), first)


@every_kind
def test_a_stock_logger_gets_the_options_and_the_recipe(kind, tmp_path):
    logger = CSVLogger(tmp_path, "", "")
    module = kind.fit(kind.module(lr=0.0123), logger=logger, log_every_n_steps=1)
    logged = yaml.safe_load((tmp_path / "hparams.yaml").read_text())
    assert logged["lr"] == 0.0123
    assert lgan.recipes.Recipe.from_dict(logged["recipe"]) == module.recipe
    assert "train/loss" in (tmp_path / "metrics.csv").read_text()


def test_the_recipe_is_printed_in_one_line_and_saved(tmp_path, capsys):
    lgan.fit(KINDS["sinkhorn"].rows()[0], max_steps=1, seed=3).save(tmp_path / "model.pt")
    recipe = lgan.recipes.Recipe.from_dict(lgan.load(tmp_path / "model.pt").origin["recipe"])
    assert (recipe.latent_kind, recipe.objective, recipe.seed) == ("mixture", "local", 3)
    assert capsys.readouterr().err == f"Recipe: {recipe}\n"


@pytest.mark.parametrize("objective", ["sinkhorn", "local", "energy"])
def test_particles_leave_a_named_loss_as_it_is(objective):
    fixed, learned = (
        kind.fit(kind.module(objective=objective), max_steps=1)
        for kind in (KINDS["sinkhorn"], KINDS["particles"])
    )
    assert fixed.recipe.latent_kind != learned.recipe.latent_kind
    assert type(fixed.objective) is type(learned.objective)
    assert fixed.objective.eps == learned.objective.eps


def test_two_players_refuse_a_step_that_only_returns_a_loss():
    def training_step(self, batch):
        return self.model.rsample(len(batch.x), batch.y).square().mean()

    kind = KINDS["wgan"]
    with pytest.raises(lgan.InputError, match="manual_backward"):
        kind.fit(kind.module(kind.subclass(training_step=training_step)))


@over("sinkhorn", "particles", "score", "mixture_density", "images", "inverse")
def test_the_two_line_step_from_a_mixin_is_the_modules_own(kind):
    class Step:
        def training_step(self, batch):
            generated = self.model.rsample(self.hparams.batch_size, batch.y)
            return self.objective(generated, batch.x)

    own = kind.fit(kind.module(type("Own", (Step, kind.base), {})), kind.loader(), max_steps=1)
    plain = kind.fit(data=kind.loader(), max_steps=1)
    assert own.recipe == plain.recipe
    torch.testing.assert_close(flat(own.parameters()), flat(plain.parameters()), atol=0.01, rtol=0)


def test_callbacks_see_every_steps_loss():
    losses = []
    note = AfterStep(lambda module: losses.append(module.trainer.callback_metrics["train/loss"]))
    KINDS["sinkhorn"].fit(callbacks=[note])
    assert len(set(map(float, losses))) == STEPS
