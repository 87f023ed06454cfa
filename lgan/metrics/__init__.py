"""Metrics as pure functions, each also under a torchmetrics class."""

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
from lgan.metrics.divergence import sinkhorn_with_floor
from lgan.metrics.evaluation import evaluate_conditional, evaluate_samples, verdict
from lgan.metrics.held_out import evaluate_model
from lgan.metrics.neighbours import closeness_to_train, copy_rate, precision_recall
from lgan.metrics.scores import crps, energy_score, spread_error_ratio

__all__ = [
    "C2ST",
    "CRPS",
    "TARP",
    "CalibrationRanks",
    "CopyRate",
    "EnergyScore",
    "IntervalCoverage",
    "PrecisionRecall",
    "SinkhornDivergence",
    "SpreadErrorRatio",
    "c2st",
    "calibration_ranks",
    "closeness_to_train",
    "copy_rate",
    "crps",
    "energy_score",
    "evaluate_conditional",
    "evaluate_model",
    "evaluate_samples",
    "interval_coverage",
    "precision_recall",
    "sinkhorn_with_floor",
    "spread_error_ratio",
    "tarp",
    "tarp_levels",
    "verdict",
]
