"""Training curves, from the file that Lightning's CSVLogger writes."""

from os import PathLike

import numpy as np
import torch
from matplotlib.figure import Figure

from lgan.errors import InputError
from lgan.figures.panels import view_range
from lgan.figures.style import BASELINE, REAL, grid, plain

MOST_CURVES = 16
MOST_POINTS = 400


def training_curves(metrics_csv: str | PathLike[str]) -> Figure | None:
    """A panel for each stage's held-out score, then each `train/` metric. None if there are none.

    Stages get panels of their own because their scores are in different units. Up to 16 are drawn.
    """
    import pandas as pd

    try:
        log = pd.read_csv(metrics_csv)
    except (OSError, ValueError) as error:
        raise InputError(f"The metrics in {metrics_csv} can't be read: {error}") from None
    if "step" not in log:
        raise InputError(f"{metrics_csv} has no step column. Pass a run's metrics.csv.")
    curves = {
        # A resumed run repeats the steps after its checkpoint.
        name: log.dropna(subset=name).groupby("step")[name].last()
        for name in log.filter(regex="^(val|train)/").dropna(axis=1, how="all")
    }
    names = sorted(curves, key=lambda name: (name.startswith("train"), curves[name].index[0]))
    if not names:
        return None
    figure, panels = grid(min(len(names), MOST_CURVES), size=(3.0, 2.4))
    for axes, name in zip(panels, names, strict=False):
        curve = curves[name].reset_index()
        curve = curve.groupby(np.arange(len(curve)) * MOST_POINTS // len(curve)).mean()
        colour = REAL if name.startswith("val") else BASELINE
        axes.plot(curve["step"], curve[name], ".-" if len(curve) < 40 else "-", color=colour)
        axes.set(xlabel="step", ylim=view_range(torch.tensor(curve[name].to_numpy(float))))
        axes.set_title(plain(name), fontsize=9)
    return figure
