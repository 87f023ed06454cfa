"""Regenerates the experiments of Luise et al. (2020), and measures their theorems.

It trains every `paper_*` preset with a learned and a fixed latent, then writes tables and figures.
"""

import math
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from common import Results, fit_lgan, parser
from matplotlib.figure import Figure

import lgan
from lgan.cli import main as lgan_command
from lgan.data.distributions import Distribution, GaussianMixture, Helix, Spiral, SwissRoll
from lgan.data.layouts import mode_centres

EPS, SAMPLES = 0.005, 2000
FOUR = GaussianMixture(mode_centres("four", spacing=2.0), 0.15)
FIGURES: dict[str, dict[str, Distribution]] = {
    "manifolds": {"spiral": Spiral(), "swiss_roll": SwissRoll()},
    "helix": {f"helix_{layers}": Helix() for layers in (2, 4, 6)},
    "depth": {f"depth_{layers}": FOUR for layers in (1, 2, 5, 7)},
    "pushforward": {
        f"pushforward_{name}": GaussianMixture(mode_centres("line"), variance, "variance")
        for name, variance in (("wide", 0.05), ("narrow", 0.01))
    },
}
LATENTS = ("learned", "fixed")


def gap(samples: torch.Tensor, truth: Distribution) -> float:
    """The converged S_eps to a low-noise sample of the truth."""
    return float(lgan.sinkhorn_divergence(samples, truth.reference(SAMPLES, 1), EPS))


def train_preset(out: Path, name: str, truth: Distribution, latent: str) -> dict[str, float]:
    folder = out / f"{name}_{latent}"
    if not folder.exists():
        fixed = ["--particles", "null"] if latent == "fixed" else []
        quiet = ["--wandb", "off", "--trainer.enable_progress_bar", "false"]
        lgan_command(["fit", "--config", f"paper_{name}", "--run_dir", str(folder), *fixed, *quiet])
    samples = lgan.load(folder).sample(SAMPLES, seed=0, independent=False)
    return {"gap": gap(samples, truth), "floor": gap(truth.sample(1000, 0), truth)}


def theory_row(seeds: int, size: int = 1000, **shape: Any) -> dict[str, float]:
    """The default model on the spiral. The gap is to the clean curve, whatever the noise."""
    truth, clean = Spiral(**shape), Spiral(**(shape | {"noise": 0.0}))
    gaps, floors = [], []
    for seed in range(seeds):
        x = truth.sample(size, seed + size)
        model = fit_lgan(x, seed=seed, max_steps=300)
        gaps.append(gap(model.sample(SAMPLES, seed=0, independent=False), clean))
        floors.append(gap(x, clean))
    return {"gap": float(np.mean(gaps)), "floor": float(np.mean(floors)), "dim": model.latent.dim}


def draw_experiments(out: Path, pictures: Path) -> None:
    for title, experiments in FIGURES.items():
        figure = Figure(figsize=(10.4, 2.5 * len(experiments)), layout="constrained")
        for row, (name, truth) in enumerate(experiments.items()):
            real = truth.sample(1000, 0)
            learned, fixed = (lgan.load(out / f"{name}_{latent}") for latent in LATENTS)
            panels = {
                f"{name}: data": real,
                "fixed latent": fixed.sample(1000, seed=0),
                "learned latent": learned.sample(1000, seed=0),
                "the latent that was learned": learned.latent(learned.latent.draw(1000, 1))[:, 0],
            }
            for column, (label, points) in enumerate(panels.items()):
                place = (len(experiments), 4, 4 * row + column + 1)
                axes = figure.add_subplot(*place, projection="3d" if points.shape[1] == 3 else None)
                axes.tick_params(labelsize=6)
                if column == 3 and real.shape[1] == 1:
                    z = torch.linspace(-3, 3, 500)[:, None]
                    axes.plot(z, fixed.generator(z).detach())
                    label = "the fixed latent's map T(z)"
                elif points.shape[1] == 1:
                    axes.hist(points.detach()[:, 0], 60, color=f"C{column}")
                else:
                    axes.scatter(*points.detach().T, s=1.5, color=f"C{column}")
                axes.set_title(label, fontsize=9)
        figure.savefig(pictures / f"paper_{title}.png", dpi=80)


def draw_theory(rows: list[dict[str, Any]], pictures: Path) -> None:
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    by_size, by_noise = figure.subplots(1, 2)
    for dim in sorted({row["ambient"] for row in rows}):
        line = sorted((r["n"], r["gap"]) for r in rows if r["ambient"] == dim and not r["noise"])
        slope = np.polyfit(*np.log(line).T, 1)[0]
        by_size.loglog(*np.transpose(line), "o-", label=f"{dim}-D, slope {slope:.2f}")
        print(f"{dim} dimensions: the gap falls as n^{slope:.2f}")
    by_size.loglog([125, 2000], [0.05, 0.05 / math.sqrt(16)], "k:", label="slope -1/2")
    noisy = [row for row in rows if row["noise"]]
    for name, label in (("gap", "model"), ("floor", "training set")):
        by_noise.loglog([r["noise"] for r in noisy], [r[name] for r in noisy], "o-", label=label)
    for axes, label in ((by_size, "training points"), (by_noise, "noise")):
        axes.set(xlabel=label, ylabel="gap")
        axes.legend(fontsize=8)
        axes.tick_params(axis="x", which="minor", labelbottom=False)
    figure.savefig(pictures / "paper_theory.png", dpi=80)


def main() -> None:
    arguments = parser(__doc__, data=False)
    arguments.add_argument("--pictures", type=Path, default=Path("docs/images"))
    options = arguments.parse_args()
    presets, theory = Results("paper", options), Results("theory", options)
    for experiments in FIGURES.values():
        for name, truth in experiments.items():
            for latent in LATENTS:
                run = partial(train_preset, options.out, name, truth, latent)
                presets.run(run, part="preset", experiment=name, latent=latent)
    settings = [(n, dim, 0.0) for dim in (3, 30, 300) for n in (125, 500, 2000)]
    for n, dim, noise in settings + [(1000, 3, noise) for noise in (0.01, 0.03, 0.1, 0.3)]:
        run = partial(theory_row, 5, n, ambient_dim=dim, noise=noise)
        theory.run(run, part="theory", n=n, ambient=dim, noise=noise)
    presets.print_table()
    theory.print_table()
    if not options.only or options.only == ["figures"]:
        options.pictures.mkdir(parents=True, exist_ok=True)
        draw_experiments(options.out, options.pictures)
        draw_theory(theory.rows(), options.pictures)


if __name__ == "__main__":
    main()
