"""Posterior sampling: a Gaussian field whose posterior is known, and MNIST inpainting."""

import argparse
import copy
import math
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from common import Results, fit_lgan, parser, timed, typical_time, warm_up
from digits import HELD_OUT, Judge, mnist, save_grid
from torch import Tensor

import lgan
from lgan.nets import UNetGenerator
from lgan.operators import Blur, Denoising, Fourier, Inpainting, SuperResolution
from lgan.operators.warping import warped

SIDE, FIELDS, FIELD_NOISE = 16, 10_000, 0.1
DRAWS, FLOW_STEPS = 16, 32
KERNELS = {
    "matern": lambda r: (1 + r * 3**0.5 / 4) * torch.exp(-r * 3**0.5 / 4),
    "exponential": lambda r: torch.exp(-r / 6),
    "gaussian": lambda r: torch.exp(-(r**2) / 18) + 1e-6 * (r == 0),
}


def field(kernel: str, seed: int) -> dict[str, float]:
    torch.manual_seed(seed)
    grid = torch.cartesian_prod(*[torch.arange(SIDE).double()] * 2)
    prior = KERNELS[kernel](torch.cdist(grid, grid))
    fields = torch.randn(FIELDS + 300, SIDE**2).double() @ torch.linalg.cholesky(prior).T
    truth, train = fields.float().view(-1, 1, SIDE, SIDE).split([300, FIELDS])
    operator = Inpainting()
    module = lgan.InverseGAN(operator, FIELD_NOISE)
    model, seconds = timed(lambda: fit_lgan(train, model=module, seed=seed))

    y, seen = model.measure(truth), operator.mask_for(truth.shape[1:]).flatten()
    gain = torch.linalg.solve(
        prior[seen][:, seen] + FIELD_NOISE**2 * torch.eye(int(seen.sum())), prior[seen]
    )
    exact_mean, exact_sd = (
        y.flatten(1)[:, seen].double() @ gain,
        (prior - prior[seen].T @ gain).diag().sqrt(),
    )
    samples, truth = model.sample(500, given=y, seed=seed).flatten(2), truth.flatten(1)
    low, high = samples.quantile(torch.tensor([0.05, 0.95]), dim=1)
    covered, sd_error = ((low <= truth) & (truth <= high)).float(), (samples.std(1) / exact_sd - 1)
    ratio = (samples.mean(1) - truth).square().mean() / (exact_mean - truth).square().mean()
    return {
        "seconds": seconds,
        "excess dB": 10 * math.log10(ratio),
        "sd error %": 100 * float(sd_error.abs().mean()),
        "in the block": 100 * float(sd_error[:, ~seen].abs().mean()),
        "90% cover": 100 * float(covered.mean()),
        "cover in the block": 100 * float(covered[:, ~seen].mean()),
    }


def flow_matching(
    images: Tensor, mask: Tensor, seconds: float, warp: bool
) -> Callable[..., Tensor]:
    """Conditional flow matching on lgan's U-Net, for as long as lgan trained.

    It has Adam with a decaying rate, averaged weights, and the best of them on held-out images.
    With `warp` it also has lgan's augmentation.
    """
    mean, scale = images.mean(), images.std()
    held_out, train = ((images - mean) / scale).split(
        [len(images) // 10, len(images) - len(images) // 10]
    )
    net = UNetGenerator(16, images.shape[1:], (3, *images.shape[2:]))
    average, optimizer = (
        copy.deepcopy(net),
        torch.optim.Adam(net.parameters(), betas=(0.9, 0.99), fused=True),
    )

    def velocity(net: UNetGenerator, x: Tensor, t: Tensor, seen: Tensor) -> Tensor:
        angles = 2 * t[:, None] * torch.arange(1, 9)
        planes = torch.cat([x * ~mask, seen * mask, mask.expand_as(x)], 1)
        return net(torch.cat([angles.sin(), angles.cos()], 1), planes)

    def loss(net: UNetGenerator, x: Tensor, random: torch.Generator | None = None) -> Tensor:
        t, noise = torch.rand(len(x), generator=random), torch.randn(x.shape, generator=random)
        errors = velocity(net, noise.lerp(x, t.view(-1, 1, 1, 1)), t, x) - (x - noise)
        return (errors * ~mask).square().mean()

    start, step, best, chosen = time.perf_counter(), 0, math.inf, average
    while (progress := (time.perf_counter() - start) / seconds) < 1:
        step += 1
        x = train[torch.randint(len(train), (64,))]
        if warp and progress < 0.8:
            x = warped(x, torch.default_generator).clamp(train.min(), train.max())
        optimizer.param_groups[0]["lr"] = 2e-3 * min(1, step / 50, 2 * (1 - progress))
        optimizer.zero_grad()
        loss(net, x).backward()
        optimizer.step()
        with torch.no_grad():
            torch._foreach_lerp_(
                list(average.parameters()), list(net.parameters()), max(0.005, 10 / (step + 9))
            )
            if step % 200 == 0:
                random = torch.Generator().manual_seed(0)
                if (score := float(sum(loss(average, held_out, random) for _ in range(2)))) < best:
                    best, chosen = score, copy.deepcopy(average)

    @torch.no_grad()
    def sample(y: Tensor, steps: int = FLOW_STEPS) -> Tensor:
        completed = []
        for seen in y.repeat_interleave(DRAWS, 0).split(128):
            x = torch.randn_like(seen)
            for t in torch.arange(steps) / steps:
                x += velocity(chosen, x, t.expand(len(x)), (seen - mean) / scale) / steps
            completed.append(torch.where(mask, seen, (x * scale + mean).clamp(0, 1)))
        return torch.cat(completed).unflatten(0, (-1, DRAWS))

    return sample


def averaging_gain(errors: Tensor) -> float:
    return 10 * math.log10(
        errors.square().mean() / errors.unflatten(1, (-1, 8)).mean(2).square().mean()
    )


def judged(
    sample: Callable[[Tensor], Tensor], truth: Tensor, judge: Judge, picture: Path
) -> dict[str, float]:
    operator = Inpainting()
    y = operator(truth)
    samples = sample(y)
    save_grid(torch.cat([truth[:8, None], y[:8, None], samples[:8, :12]], 1), picture)
    errors = (samples - truth[:, None]).flatten(2)
    between = torch.cdist(errors, errors).sum((1, 2)).mean() / (DRAWS * (DRAWS - 1))
    return {
        "energy score": float(errors.norm(dim=2).mean() - between / 2),
        "gain dB": averaging_gain(errors),
        "Frechet": judge.frechet(samples.flatten(0, 1), truth),
        "seen pixels' error": float(
            (operator(samples.flatten(0, 1)).view_as(samples) - y[:, None]).abs().max()
        ),
        "sampling ms": 1000 * typical_time(lambda: sample(y[:16]), 2),
    }


def deepinv_tomography() -> Callable[[Tensor], Tensor]:
    from deepinv.physics import GaussianNoise, Tomography

    return Tomography(angles=8, img_width=28, normalize=True, noise_model=GaussianNoise(0.01))


OPERATORS = {
    "denoising": (Denoising, 0.3),
    "blur": (lambda: Blur(2), 0.02),
    "super-resolution": (SuperResolution, 0.0),
    "Fourier": (Fourier, 0.0),
    "tomography": (deepinv_tomography, 0.0),
}


def other_operator(
    name: str, train: Tensor, truth: Tensor, options: argparse.Namespace
) -> dict[str, float]:
    """A short fit, beside the image that the operator's own inverse gives."""
    make, noise = OPERATORS[name]
    module = lgan.InverseGAN(make(), noise)
    model, seconds = timed(lambda: fit_lgan(train, model=module, seed=options.seed, max_steps=600))
    y = model.measure(truth)
    samples, plain = (
        model.sample(DRAWS, y, 0),
        model.decode(model.back_project(model.y_encoding.encode(y))),
    )
    save_grid(
        torch.cat([truth[:8, None], plain[:8, None], samples[:8, :12]], 1),
        options.out / f"{name}.png",
    )
    return {
        "seconds": seconds,
        "back-projection dB": -10 * math.log10((plain - truth).square().mean()),
        "mean dB": -10 * math.log10((samples.mean(1) - truth).square().mean()),
        "gain dB": averaging_gain(samples - truth[:, None]),
        "residual %": 100 * float((module.problem.linear(samples[:, 0]) - y).norm() / y.norm()),
    }


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--seed", type=int, default=1)
    options = arguments.parse_args()
    seed, fields, digits = options.seed, Results("fields", options), Results("inpainting", options)
    others = Results("operators", options)
    warm_up()
    for kernel in KERNELS:
        fields.run(partial(field, kernel, seed), task="field", kernel=kernel, seed=seed)
    judge, (images, _) = Judge(options.data, options.out), mnist(options.data, seed)
    truth, train = images[:500], images[HELD_OUT:]

    def one_pass(kind: type) -> dict[str, float]:
        model, seconds = timed(lambda: fit_lgan(train, model=kind(Inpainting()), seed=seed))
        picture = options.out / f"inpainting_{kind.__name__}.png"
        return {"seconds": seconds} | judged(
            lambda y: model.sample(DRAWS, y, seed), truth, judge, picture
        )

    def flow(warp: bool) -> dict[str, float]:
        seconds = next(r for r in digits.rows() if (r["model"], r["seed"]) == ("InverseGAN", seed))[
            "seconds"
        ]
        torch.manual_seed(seed)
        sample = flow_matching(train, Inpainting().mask_for(train.shape[1:]), seconds, warp)
        full = judged(sample, truth, judge, options.out / f"inpainting_flow_{warp}.png")
        short = judged(
            partial(sample, steps=8), truth, judge, options.out / "inpainting_flow_short.png"
        )
        return (
            {"seconds": seconds}
            | full
            | {f"{name}, 8 steps": value for name, value in short.items()}
        )

    for kind in lgan.InverseGAN, lgan.InverseWGAN:
        digits.run(partial(one_pass, kind), task="mnist", model=kind.__name__, seed=seed)
    for name, warp in ("flow", False), ("flow+warps", True):
        digits.run(partial(flow, warp), task="mnist", model=name, seed=seed)
    for name in OPERATORS:
        others.run(
            partial(other_operator, name, train, truth, options), task="operators", operator=name
        )
    others.print_table()
    fields.print_table()
    digits.print_table()


if __name__ == "__main__":
    main()
