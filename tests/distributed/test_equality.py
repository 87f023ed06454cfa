"""Several processes must train as one does."""

import os
from functools import cache

import pytest
import torch
import torch.distributed as dist
from lightning.pytorch.loggers import CSVLogger
from torch import nn

from lgan.callbacks import Checkpoints
from lgan.errors import InputError
from lgan.model import load
from lgan.transport import sharded, solve
from tests.distributed.cases import (
    CASES,
    AfterStep,
    Gradients,
    Sinkhorn,
    cloud,
    fit,
    same_bits,
    trainer_for,
    weights,
)
from tests.distributed.processes import results

PARTS = {
    "alternating": {"generator/generator", "generator/particles"},
    "wgan alternating": {"generator/generator", "generator/particles", "generator/critic"},
    "conditional particles": {
        "particles/particles",
        "stand_in/surrogate",
        "particles_on_stand_in/particles",
        "generator/generator",
    },
}


def relative_error(found, expected):
    return float((found - expected).norm() / expected.norm().clamp(min=1e-12))


def short_runs():
    """The gradients and logged numbers of each case, with every transport problem sharded."""
    sharded.SMALLEST_SHARDED, found = 0, {}
    for name in CASES:
        gradients, steps = Gradients(), 8 if "particles" in name else 3
        module = fit(name, [gradients], max_steps=steps, precision="64-true", log_every_n_steps=3)
        metrics = {key: float(value) for key, value in module.trainer.callback_metrics.items()}
        found[name] = gradients.seen, metrics
    return found


@cache
def short_runs_on(count):
    return results(count, short_runs)


@pytest.mark.parametrize("count", [2, 3])
def test_gradients_and_logs_are_those_of_one_process(count):
    for name, (expected, expected_metrics) in short_runs_on(1)[0].items():
        assert {part for part, g in expected if g.any()} >= PARTS.get(name, {"generator/generator"})
        for rank in short_runs_on(count):
            found, metrics = rank[name]
            assert metrics == pytest.approx(expected_metrics, rel=1e-5, abs=1e-8), name
            for (part, gradient), (_, truth) in zip(found, expected, strict=True):
                assert relative_error(gradient, truth) < 1e-6, (name, part)


def long_run(name):
    sharded.SMALLEST_SHARDED, before_choice = 29 * 30, {}

    def note(module):
        if module.global_step == 59:
            before_choice.update(weights(module))

    return weights(fit(name, [AfterStep(note)], max_steps=60)), before_choice


@pytest.mark.parametrize(("name", "count"), [("wgan", 3), ("local", 2)])
def test_ranks_hold_the_same_bits_after_60_steps(name, count):
    first, *others = results(count, long_run, name)
    assert all(same_bits(rank[0], first[0]) and same_bits(rank[1], first[1]) for rank in others)


def sharded_solve():
    sharded.SMALLEST_SHARDED = 0
    random = torch.Generator().manual_seed(0)
    x, y = (torch.randn(n, 2, generator=random, dtype=torch.float64) for n in (251, 200))
    result = solve(x.requires_grad_(), y.requires_grad_(), 0.02, kernel=sharded.sharded_kernel)
    kernel = sharded.sharded_kernel(x[None], y[None])
    held = getattr(kernel, "_local", kernel)._x.shape[1]
    return torch.cat(torch.autograd.grad(result.checked_value(), (x, y))), held


def test_a_solve_by_conjugate_gradients_is_shared_out_by_rows():
    [(expected, rows)], ranks = results(1, sharded_solve), results(3, sharded_solve)
    assert (rows, [held for _, held in ranks]) == (251, [83, 84, 84])
    assert all(torch.equal(gradient, ranks[0][0]) for gradient, _ in ranks)
    assert relative_error(ranks[0][0], expected) < 1e-6


def truncated_solve():
    random = torch.Generator().manual_seed(0)
    x, y = (torch.rand(n, 2, generator=random).requires_grad_() for n in (3101, 2900))
    value = solve(x, y**2, 1e-3, rho=1.0, kernel=sharded.sharded_kernel).checked_value()
    return torch.cat(torch.autograd.grad(value, (x, y)))


def test_a_truncated_kernel_is_shared_out_by_rows():
    expected, (first, second) = truncated_solve(), results(2, truncated_solve)
    assert torch.equal(first, second)
    assert relative_error(first, expected) < 0.005


def fit_in_own_folder(folder):
    os.chdir(folder / str(dist.get_rank()))
    fit("wgan", [Checkpoints("checkpoints")], max_steps=4, logger=CSVLogger("."))


def metrics_of(checkpoint):
    case = CASES["wgan"]
    return trainer_for().test(case.module(), case.data(), ckpt_path=checkpoint, verbose=False)[0]


def test_only_rank_0_writes_and_test_metrics_ignore_the_number_of_ranks(tmp_path):
    for rank in "01":
        (tmp_path / rank).mkdir()
    results(2, fit_in_own_folder, tmp_path)
    assert not list((tmp_path / "1").iterdir())
    checkpoint = tmp_path / "0" / "checkpoints" / "last.ckpt"
    expected = metrics_of(checkpoint)
    assert expected
    assert results(2, metrics_of, checkpoint) == [expected] * 2


def stop_and_resume(checkpoint, resume):
    def save(module):
        if module.global_step == 5:
            module.trainer.save_checkpoint(checkpoint)

    options = {"max_steps": 12, "precision": "64-true"}
    module = fit("wgan", [AfterStep(save)], checkpoint if resume else None, **options)
    return torch.cat([values.flatten() for values in weights(module).values()])


def test_a_run_resumes_on_another_number_of_processes(tmp_path):
    unbroken = results(2, stop_and_resume, tmp_path / "step5.ckpt", False)[0]
    for count in (1, 3):
        resumed = results(count, stop_and_resume, tmp_path / "step5.ckpt", True)[0]
        assert relative_error(resumed, unbroken) < 1e-6


class Normalised(Sinkhorn):
    def build_generator(self):
        return nn.Sequential(nn.Linear(self.latent_dim, 2), nn.BatchNorm1d(2))


def refusals(folder):
    attempts = (
        lambda: trainer_for(max_steps=1).fit(Sinkhorn(), cloud(seed=dist.get_rank())),
        lambda: trainer_for(max_steps=1).fit(Normalised(), cloud()),
        lambda: fit("wgan", [Checkpoints(folder / "file" / "checkpoints")]),
    )
    messages = []
    for attempt in attempts:
        with pytest.raises(InputError) as error:
            attempt()
        messages.append(str(error.value))
    return messages


def test_every_rank_raises_the_same_refusal(tmp_path):
    (tmp_path / "file").touch()
    first, second = results(2, refusals, tmp_path)
    assert first == second
    causes = "different rows", "Batch normalisation", "can't be written"
    assert all(cause in message for cause, message in zip(causes, first, strict=True))


def forked_fit(folder):
    options = {"devices": 2, "strategy": "ddp_notebook", "max_steps": 3}
    return torch.as_tensor(fit("wgan", [Checkpoints(folder)], **options).sample(3, [[0.0]], seed=0))


def test_a_notebook_gets_the_trained_model_back(tmp_path):
    [samples] = results(1, forked_fit, tmp_path)
    assert (samples.numpy() == load(tmp_path / "last.ckpt").sample(3, [[0.0]], seed=0)).all()
