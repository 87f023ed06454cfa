"""Every module trains on the device, and what it saves works on a CPU."""

import os
import subprocess
import sys

import pandas as pd
import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback
from torch._dynamo.utils import counters

import lgan
from lgan.callbacks import Checkpoints, Compile
from lgan.operators import Fourier, Inpainting
from lgan.runs.trainers import build_trainer

RANDOM = torch.Generator().manual_seed(0)
Y = torch.randn(120, 2, generator=RANDOM)
X = Y.flip(1).square() + 0.3 * torch.randn(120, 2, generator=RANDOM)
TABLE = pd.DataFrame({"size": X[:, 0].relu(), "count": X[:, 1].round(), "high": Y[:, 0] > 0})
IMAGES, LABELS = torch.rand(60, 1, 12, 12, generator=RANDOM), torch.arange(60) % 2
PLAIN, SMALL = {"batch_size": 32, "widths": [8]}, {"batch_size": 8, "width": 6}
# A module, x and the conditions.
CASES = {
    "local": (lambda: lgan.SinkhornGAN(**PLAIN), X, None),
    "global": (lambda: lgan.SinkhornGAN("sinkhorn", **PLAIN), X, None),
    "geomloss": (lambda: lgan.SinkhornGAN("geomloss", **PLAIN), X, None),
    "table": (lambda: lgan.SinkhornGAN(**PLAIN), TABLE, None),
    "table model": (lambda: lgan.TableGAN(width=8, depth=1, batch_size=32), TABLE, None),
    "kernel score": (lambda: lgan.KernelScoreGAN(**SMALL), X, Y),
    "penalty": (lambda: lgan.ConditionalWGAN("two_sided", depth=1, **SMALL), X, Y),
    "architecture": (lambda: lgan.ConditionalWGAN("architecture", **SMALL), X, Y),
    "images": (lambda: lgan.ImageGAN(latent_dim=4, **SMALL), IMAGES, LABELS),
    "inverse": (lambda: lgan.InverseGAN(Fourier(), **SMALL), IMAGES, None),
    "inverse critic": (lambda: lgan.InverseWGAN(Inpainting(), **SMALL), IMAGES, None),
}
QUICK = ("local", "table model", "penalty")


def fitted(name, options):
    make, x, y = CASES[name]
    module = make()
    lgan.fit(x, y, model=module, test_fraction=0.2, **options)
    return module


def samples(model, module):
    given = module.data.raw_test.y[:3] if model.conditional else None
    drawn = model.sample(20, given, seed=0)
    return torch.as_tensor(drawn.to_numpy(float) if isinstance(drawn, pd.DataFrame) else drawn)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.quick] * (name in QUICK)) for name in CASES]
)
def test_it_trains_tests_resumes_and_samples_as_its_file_does(name, device, options, tmp_path):
    places = set()
    watch = LambdaCallback(
        on_train_batch_end=lambda _, module, *__: places.update(
            parameter.device.type for parameter in module.parameters()
        )
    )
    module = fitted(name, options(callbacks=[watch, Checkpoints(tmp_path)]))
    assert places == {device.type}
    on_device = samples(module.model.to(device), module)
    module.model.save(tmp_path / "model")
    for file in ("model", "last.ckpt"):
        on_cpu = samples(lgan.load(tmp_path / file), module)
        assert (on_device - on_cpu).norm() < 0.01 * on_cpu.norm()

    data, checkpoint = module.data, tmp_path / "last.ckpt"
    (scores,) = build_trainer(options()).test(module, datamodule=data, verbose=False)
    assert scores
    for place in (options(max_steps=14), {"max_steps": 14, "accelerator": "cpu"}):
        trainer = build_trainer(place)
        trainer.fit(CASES[name][0](), datamodule=data, ckpt_path=checkpoint)
        assert trainer.global_step == 14


def distance(module, other):
    """Between the generators' weights, relative to their size."""
    ours, theirs = (
        torch.nn.utils.parameters_to_vector(m.model.generator.parameters()).detach()
        for m in (module, other)
    )
    return float((ours - theirs).norm() / theirs.norm())


@pytest.mark.parametrize("name", ["global", "penalty"])
def test_training_follows_that_on_a_cpu(name, options):
    on_cpu = fitted(name, options() | {"accelerator": "cpu", "strategy": "auto"})
    assert distance(fitted(name, options()), on_cpu) < 0.005


@pytest.mark.parametrize("name", ["global", "penalty", "inverse"])
def test_mixed_precision_trains_in_float32_weights(name, real_device, options):
    mixed = fitted(name, options(precision="bf16-mixed"))
    assert {parameter.dtype for parameter in mixed.parameters()} == {torch.float32}
    assert 0 < distance(mixed, fitted(name, options())) < 0.1


def test_files_open_in_a_process_that_sees_no_gpu(options, tmp_path):
    fitted("local", options(run_dir=tmp_path, wandb="off"))
    script = "import sys, lgan; print(*lgan.load(sys.argv[1]).sample(5).shape)"
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path], env=environment)
    assert output.split() == [b"5", b"2"]


@pytest.mark.parametrize("name", ["global", "penalty"])
def test_a_compiled_step_is_the_eager_one(name, real_device, options):
    torch.compiler.reset()
    counters.clear()
    backend = "inductor" if real_device.type == "cuda" else "aot_eager"
    compiled = fitted(name, options(callbacks=[Compile(backend)]))
    assert 0 < counters["stats"]["unique_graphs"] <= 6
    assert not counters["inductor"]["cudagraph_skips"]
    assert distance(compiled, fitted(name, options())) < 0.005
