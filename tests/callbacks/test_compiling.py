"""Compiled steps against eager ones. aot_eager traces as inductor does, but generates no code."""

import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback
from torch._dynamo.utils import counters

import lgan
from lgan.callbacks import Compile

STEPS = 16
RANDOM = torch.Generator().manual_seed(0)
Y = torch.randn(80, 2, generator=RANDOM)
X = Y.flip(1).square() + 0.3 * torch.randn(80, 2, generator=RANDOM)
SMALL = {"batch_size": 16, "width": 8, "depth": 1}
MODULES = {
    "sinkhorn": lambda: lgan.SinkhornGAN(batch_size=16, widths=[8]),
    "kernel score": lambda: lgan.KernelScoreGAN(**SMALL),
    # A two-sided penalty is never zero, so its second derivative shows in the weights.
    "wgan": lambda: lgan.ConditionalWGAN("two_sided", y_penalty=0.5, **SMALL),
}


def fit(module, *callbacks, **options):
    given = Y if module.conditional else None
    options |= {"max_steps": STEPS, "enable_progress_bar": False, "accelerator": "cpu"}
    return lgan.fit(X, given, model=module, callbacks=list(callbacks), **options)


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()
    counters.clear()


@pytest.mark.parametrize("name", MODULES)
def test_training_is_the_eager_one_and_compiles_once_a_phase(name):
    eager, compiled, phases, graphs = MODULES[name](), MODULES[name](), [], []
    count = LambdaCallback(
        on_train_batch_start=lambda *_: phases.append(compiled.schedule.index),
        on_train_batch_end=lambda *_: graphs.append(counters["stats"]["unique_graphs"]),
    )
    fit(eager)
    fit(compiled, Compile("aot_eager"), count)
    assert graphs[0] > 0
    assert len(set(zip(phases, graphs, strict=True))) == len(set(phases))
    assert not counters["graph_break"]
    torch.testing.assert_close(compiled.state_dict(), eager.state_dict(), rtol=0, atol=1e-5)
    assert compiled.model.origin == eager.model.origin
    assert vars(compiled).keys() == vars(eager).keys()


def test_an_unknown_backend_is_refused():
    with pytest.raises(lgan.InputError, match="no backend 'cuda'"):
        Compile("cuda")


def test_an_operator_that_autograd_inverts_is_refused():
    module = lgan.InverseWGAN(lambda images: images[..., ::2], width=4)
    images = torch.rand(20, 1, 4, 4, generator=RANDOM)
    with pytest.raises(lgan.InputError, match="Leave Compile out"):
        lgan.fit(images, model=module, callbacks=[Compile("aot_eager")], max_steps=1)
