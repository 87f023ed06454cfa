"""The loss and its gradient at the paper's sizes, on the batches of whole training runs.

Each preset is trained once and its batches are stored. Steps from all along the run are then timed.
"""

from collections import defaultdict
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import torch
from common import Results, parser, timed
from torch import Tensor
from transport import gradient_of

from lgan.cli import main as lgan_command
from lgan.objectives import Geomloss, Sinkhorn
from lgan.transport import sinkhorn_divergence

PRESETS = ("spiral", "helix_2", "swiss_roll", "depth_2", "pushforward_narrow")
TIMED_STEPS, LEAD_IN = 50, 8
# Each loss, and how many of the steps before a timed one it is shown, to fill its memory.
OBJECTIVES = {
    "lgan": (partial(Sinkhorn, same_rows=True), LEAD_IN),
    "cold": (Sinkhorn, 1),
    "geomloss": (partial(Geomloss, "geomloss"), 1),
}
Step = tuple[Tensor, Tensor, float]


def steps_of(preset: str, folder: Path) -> list[Step]:
    path = folder / f"batches_{preset}.pt"
    if not path.exists():
        steps, call = [], Sinkhorn.loss

        def recorded(objective: Sinkhorn, x: Tensor, y: Tensor) -> Tensor:
            same_data = steps and steps[-1][1].equal(y)
            steps.append((x.detach().clone(), steps[-1][1] if same_data else y, objective.eps))
            return call(objective, x, y)

        with TemporaryDirectory() as run, patch.object(Sinkhorn, "loss", recorded):
            quiet = ["--wandb", "off", "--trainer.enable_progress_bar", "false"]
            lgan_command(["fit", "--config", f"paper_{preset}", "--run_dir", f"{run}/run", *quiet])
        torch.save(steps, path)
    return torch.load(path)


def measure(preset: str, folder: Path) -> dict[str, float]:
    steps = steps_of(preset, folder)
    chosen = np.linspace(LEAD_IN, len(steps) - 1, TIMED_STEPS).astype(int)
    seconds, errors = defaultdict(list), defaultdict(list)
    for name, (objective, lead_in) in OBJECTIVES.items():
        for index in chosen:
            x, y, eps = steps[index]
            loss = objective(eps)
            for earlier in steps[index - lead_in : index]:
                loss(*earlier[:2])
            gradient, took = timed(partial(gradient_of, loss, x, y))
            tight = partial(sinkhorn_divergence, eps=eps, tolerance=1e-5)
            seconds[name].append(took)
            errors[name].append((gradient, partial(gradient_of, tight, x.double(), y)))

    def percent(name: str) -> list[float]:
        pairs = [(found, exact()) for found, exact in errors[name]]
        return [100 * float((found - exact).norm() / exact.norm()) for found, exact in pairs]

    ms = {name: 1000 * float(np.mean(times)) for name, times in seconds.items()}
    return {
        "lgan ms": ms["lgan"],
        "cold ms": ms["cold"],
        "geomloss ms": ms["geomloss"],
        "geomloss x": ms["geomloss"] / ms["lgan"],
        "worst error %": max(percent("lgan")),
        "geomloss's median error %": float(np.median(percent("geomloss"))),
    }


def main() -> None:
    options = parser(__doc__, data=False).parse_args()
    results = Results("training_loss", options)
    for preset in PRESETS:
        results.run(partial(measure, preset, options.out), preset=preset)
    results.print_table()


if __name__ == "__main__":
    main()
