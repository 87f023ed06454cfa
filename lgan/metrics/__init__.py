"""Metrics as pure functions, and torchmetrics classes over them.

They run on the CPU, and take distances in float64, in chunks. A class gives the same result however
its rows are shared among batches and processes, empty shares included.
"""

from lgan.metrics.calibration import calibration_ranks, interval_coverage, tarp, tarp_levels
from lgan.metrics.classes import (
    C2ST,
    CRPS,
    TARP,
    CalibrationRanks,
    CopyRate,
    EnergyScore,
    IntervalCoverage,
    PrecisionRecall,
    SinkhornDivergence,
    SpreadErrorRatio,
)
from lgan.metrics.classifier import c2st
from lgan.metrics.conditional import evaluate_conditional, evaluate_image_posterior
from lgan.metrics.divergence import sinkhorn_with_floor
from lgan.metrics.features import RandomFeatures
from lgan.metrics.frechet import frechet_distance, frechet_with_floor
from lgan.metrics.held_out import evaluate_model
from lgan.metrics.images import averaging_gain, pixel_coverage, psnr, ssim
from lgan.metrics.neighbours import closeness_to_train, copy_rate, near_copies, precision_recall
from lgan.metrics.scores import crps, energy_score, spread_error_ratio
from lgan.metrics.unconditional import evaluate_images, evaluate_samples
from lgan.metrics.verdicts import findings, verdict

__all__ = [
    "C2ST",
    "CRPS",
    "TARP",
    "CalibrationRanks",
    "CopyRate",
    "EnergyScore",
    "IntervalCoverage",
    "PrecisionRecall",
    "RandomFeatures",
    "SinkhornDivergence",
    "SpreadErrorRatio",
    "averaging_gain",
    "c2st",
    "calibration_ranks",
    "closeness_to_train",
    "copy_rate",
    "crps",
    "energy_score",
    "evaluate_conditional",
    "evaluate_image_posterior",
    "evaluate_images",
    "evaluate_model",
    "evaluate_samples",
    "findings",
    "frechet_distance",
    "frechet_with_floor",
    "interval_coverage",
    "near_copies",
    "pixel_coverage",
    "precision_recall",
    "psnr",
    "sinkhorn_with_floor",
    "spread_error_ratio",
    "ssim",
    "tarp",
    "tarp_levels",
    "verdict",
]
