import numpy as np
import pytest
import torch
from torch import nn

import lgan
from lgan.cli import main

X, Y = np.random.default_rng(0).normal(size=(2, 60, 2))


class Closed(lgan.SinkhornGAN):
    """Takes none of the base's options."""

    def __init__(self, hidden: int = 4):
        super().__init__(lr=1e-2)
        self.save_hyperparameters()

    def build_generator(self):
        hidden = self.hparams.hidden
        return nn.Sequential(nn.Linear(self.latent_dim, hidden), nn.Linear(hidden, 2))


class Open(lgan.SinkhornGAN):
    """Fixes one of the base's options, and passes on the others."""

    def __init__(self, hidden: int = 4, **kwargs):
        super().__init__(widths=[hidden], **kwargs)


@pytest.mark.parametrize("seed", [0, 3])
@pytest.mark.parametrize("kind", [Closed, Open])
def test_a_class_with_its_own_arguments_loads_again(kind, seed, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("lgan.runs.training.Pictures", lambda directory: None)
    run = tmp_path / "run"
    model = lgan.fit(X, model=kind(7), seed=seed, max_steps=2, run_dir=run, wandb="off")
    expected = model.sample(5, seed=0)
    np.testing.assert_array_equal(lgan.load(run, module=kind).sample(5, seed=0), expected)
    module = kind.load_from_checkpoint(run / "checkpoints" / "last.ckpt")
    np.testing.assert_array_equal(module.sample(5, seed=0), expected)
    assert (module.hparams.hidden, module.hparams.seed) == (7, seed)
    assert main(["test", str(run)]) == 0
    status = main(["fit", "--resume", str(run), "--trainer.max_steps", "3"])
    if kind is Closed and seed:
        assert status == 2
        assert "could not record model.seed" in capsys.readouterr().err
    else:
        assert status == 0


@pytest.mark.parametrize(
    ("base", "hook", "given"),
    [(lgan.SinkhornGAN, "extra_loss", None), (lgan.KernelScoreGAN, "build_critic", Y)],
)
def test_a_hook_that_would_never_run_is_refused(base, hook, given):
    kind = type("Mine", (base,), {hook: lambda self, *_: None})
    with pytest.raises(lgan.InputError, match=f"{hook}, which its base never calls"):
        lgan.fit(X, given, model=kind, max_steps=1)


def test_a_parameter_of_the_module_itself_trains():
    class Extra(lgan.KernelScoreGAN):
        def __init__(self):
            super().__init__()
            self.offset = nn.Parameter(torch.zeros(()))

        def extra_loss(self, generated, x, y):
            return (self.offset - 1).square().expand(len(x))

    lgan.fit(X, Y, model=(module := Extra()), max_steps=20, particles=False)
    assert module.offset > 0.005


def test_a_parameter_that_a_model_file_would_lose_is_refused():
    class Extra(lgan.KernelScoreGAN):
        def __init__(self):
            super().__init__()
            self.offset = nn.Parameter(torch.zeros(()))

        def enforce_consistency(self, generated, y):
            return generated + self.offset

    with pytest.raises(lgan.InputError, match="outside its networks"):
        lgan.fit(X, Y, model=Extra, max_steps=1)
