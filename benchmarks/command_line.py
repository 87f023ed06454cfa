"""Whole `lgan` processes, with no options: time, peak memory, and the quality of what they fit."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from common import Results, exact_w2, parser, python_process

import lgan
from lgan.data.distributions import Spiral
from lgan.metrics.neighbours import closeness_to_train, copy_rate
from lgan.tables import read_table


def command(*arguments: object) -> dict[str, float]:
    return python_process("-m", "lgan", *arguments)


def spiral(folder: Path) -> dict[str, float]:
    cost, truth = command("fit", "--config", "spiral", "--run_dir", folder), Spiral()
    samples, reference = lgan.load(folder).sample(3000, seed=0), truth.reference(3000)
    return cost | {
        "W2 ratio": exact_w2(samples, reference) / exact_w2(truth.sample(1000), reference)
    }


def points(path: Path, folder: Path) -> dict[str, float]:
    """Fit a random half of the file's rows, and compare with the other half."""
    frame = read_table(path).sample(frac=1, random_state=0)
    folder.mkdir()
    frame[::2].sort_index().to_csv(folder / "half.csv", index=False)
    cost = command("fit", folder / "half.csv", "--run_dir", folder / "run")
    drawn = lgan.load(folder / "run").sample(len(frame[::2]), seed=0)
    samples, train, held_out = (
        torch.tensor((rows[drawn.columns] / frame[drawn.columns].std()).to_numpy(float))
        for rows in (drawn, frame[::2], frame[1::2])
    )
    return cost | {
        "W2 ratio": exact_w2(samples, held_out) / exact_w2(train, held_out),
        "copy rate": float(copy_rate(samples, train, held_out)),
        "closeness": float(closeness_to_train(samples, train, held_out)),
    }


def million_rows(folder: Path) -> dict[str, float]:
    random = np.random.default_rng(0)
    values = random.normal(size=(1_000_000, 6)) @ random.normal(size=(6, 17))
    values += 0.3 * random.normal(size=values.shape)
    frame = pd.DataFrame(values.round(3)).add_prefix("v")
    frame["size"], frame["count"] = np.exp(values[:, 0] / 3).round(2), random.poisson(3, len(frame))
    frame["group"] = np.array(list("abcd"))[(values[:, 1] > 0) + 2 * (values[:, 2] > 0)]
    folder.mkdir()
    frame.to_csv(folder / "large.csv", index=False)
    return command("fit", folder / "large.csv", "--run_dir", folder / "run")


def main() -> None:
    options = parser(__doc__).parse_args()
    results = Results("command_line", options)
    files = {
        "earthquakes": options.data / "points" / "earthquakes_noaa.csv",
        "faithful": options.data / "tables" / "faithful.csv",
    }
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        results.run(partial(spiral, root / "spiral"), size="usual", run="spiral")
        for run, path in files.items():
            whole = partial(command, "fit", path, "--run_dir", root / run)
            results.run(whole, size="usual", run=run)
            results.run(
                partial(points, path, root / f"{run} half"), size="usual", run=f"{run}, half"
            )
        results.run(partial(million_rows, root / "large"), size="large", run="fit 1,000,000 x 20")
        sample = ("sample", root / "large" / "run", "-n", 10**7, "--out", root / "out.parquet")
        results.run(partial(command, *sample), size="large", run="sample 10,000,000 x 20")
    results.print_table()


if __name__ == "__main__":
    main()
