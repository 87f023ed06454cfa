"""Posterior samples on four sbibm tasks, judged by sbibm's C2ST (0.5 is ideal).

The step "fit" trains and stores samples. The step "score" runs the classifier, which is slower.
"""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from common import Results, fit_lgan, parser, timed, typical_time, warm_up
from peers import spline_flow

import lgan
from lgan.data.sbibm import SBIBM_TASKS

SAMPLES = 10_000
MODELS = {
    "default": lambda: {},
    "wgan": lambda: {"model": lgan.ConditionalWGAN},
    "wgan_frozen_critic": lambda: {
        "model": lgan.ConditionalWGAN(critic_lr=1e-12),
        "max_steps": 1000,
    },
    "score_fixed_latent": lambda: {"particles": False},
}
RUNS = [(method, 10_000) for method in (*MODELS, "flow")] + [
    ("default", 1_000),
    ("default", 100_000),
]


def fit(data: Path, stored: Path, task: str, method: str, simulations: int) -> dict[str, Any]:
    x, y = SBIBM_TASKS[task](simulations, torch.Generator().manual_seed(1))
    observations = torch.tensor(np.load(data / "sbibm" / f"{task}.npz")["observations"]).float()
    if method == "flow":
        flow, seconds = timed(lambda: spline_flow(x, y))

        def sample(given: torch.Tensor) -> torch.Tensor:
            return flow(SAMPLES, given)
    else:
        model, seconds = timed(lambda: fit_lgan(x, given=y, **MODELS[method]()))

        def sample(given: torch.Tensor) -> torch.Tensor:
            return model.sample(SAMPLES, given=given[None], seed=0)[0]

    np.save(stored, np.stack([sample(given) for given in observations]))
    return {"fit s": seconds, "sample ms": 1000 * typical_time(lambda: sample(observations[0]))}


def score(data: Path, stored: Path, task: str, observations: int) -> dict[str, Any]:
    from sklearn.model_selection import KFold, cross_val_score
    from sklearn.neural_network import MLPClassifier

    scores, references = [], np.load(data / "sbibm" / f"{task}.npz")["reference"]
    for samples, reference in zip(np.load(stored)[:observations], references, strict=False):
        rows = (np.concatenate([reference, samples]) - reference.mean(0)) / reference.std(0)
        classifier = MLPClassifier((10 * rows.shape[1],) * 2, max_iter=10_000, random_state=1)
        labels, folds = (
            np.arange(len(rows)) < len(reference),
            KFold(5, shuffle=True, random_state=1),
        )
        scores.append(cross_val_score(classifier, rows.astype(np.float32), labels, cv=folds).mean())
    return {"C2ST": float(np.mean(scores)), "each": " ".join(f"{s:.3f}" for s in scores)}


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--observations", type=int, default=5)
    options = arguments.parse_args()
    results = Results("sbibm", options)
    warm_up()
    for method, simulations in RUNS:
        for task in SBIBM_TASKS:
            key = {"task": task, "method": method, "simulations": simulations}
            paths = options.data, options.out / f"{task}_{method}_{simulations}.npy"
            results.run(partial(fit, *paths, task, method, simulations), **key, step="fit")
            results.run(partial(score, *paths, task, options.observations), **key, step="score")
    results.print_table()


if __name__ == "__main__":
    main()
