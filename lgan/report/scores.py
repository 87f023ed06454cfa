"""The report's verdict and tables: the model beside a baseline, on the same held-out rows."""

import math

from lgan.data import DataModule
from lgan.metrics import evaluate_model
from lgan.metrics.faults import Results
from lgan.metrics.features import THUMBNAIL_VALUES
from lgan.metrics.held_out import field_of, is_generator, makes_images
from lgan.metrics.predictions import evaluate_predicted
from lgan.metrics.verdicts import findings
from lgan.model import Model
from lgan.report import markup

MOST_TARGETS = 24
# Scores nearer to each other than this are called alike.
ALIKE = 0.05
# Each metric's label and format, and what real rows or a perfect model would score.
METRICS = {
    "sinkhorn": ("Sinkhorn divergence", ".3g", ""),
    "frechet": ("Frechet distance of random features (not FID)", ".3g", ""),
    "precision": ("Samples among held-out rows (precision)", ".0%", ""),
    "recall": ("Held-out rows reached (recall)", ".0%", ""),
    "c2st": ("Accuracy of a real-or-generated classifier", ".0%", "50%"),
    "c2st_auc": ("Its AUC", ".2f", "0.50"),
    "copy_rate": ("Copy rate", ".2f", "0.50"),
    "closeness_to_train": ("Nearer to training rows than held-out rows are", ".0%", "50%"),
    "near_copies": ("Samples that hug a training image", ".0%", "5%"),
    "class_agreement": ("Nearest training image is of the right class", ".0%", ""),
    "psnr_sample": ("PSNR of one sample, in dB", ".1f", "higher"),
    "psnr_mean": ("PSNR of the mean, in dB", ".1f", "higher"),
    "ssim_sample": ("SSIM of one sample", ".3f", "higher"),
    "ssim_mean": ("SSIM of the mean", ".3f", "higher"),
    "averaging_gain": ("Gain from averaging 8 samples, in dB", ".1f", "2.5"),
    "energy_score": ("Energy score", ".4g", "lower"),
    "crps": ("CRPS", ".4g", "lower"),
    "rmse": ("Error of the mean (RMSE)", ".4g", "lower"),
    "coverage_50": ("50% intervals cover", ".0%", "50%"),
    "coverage_90": ("90% intervals cover", ".0%", "90%"),
    "spread_error_ratio": ("Spread over error", ".2f", "1.00"),
    "tarp": ("Largest gap in joint coverage (TARP)", ".0%", "0%"),
    "accuracy": ("Accuracy of the likeliest category", ".0%", "higher"),
    "brier": ("Brier score of categories", ".3g", "lower"),
    "calibration_error": ("Mean error of the likeliest category's probability", ".1%", "0%"),
}
HEADLINES = {
    "sinkhorn": "Sinkhorn divergence",
    "frechet": "Frechet distance",
    "crps": "CRPS",
    "energy_score": "energy score",
    "brier": "Brier score",
}


def judgement(model: Model, baseline: Model, data: DataModule, seed: int) -> list[str]:
    """The verdict and the tables of scores, as HTML."""
    ours, theirs = (evaluate_model(each, data, seed) for each in (model, baseline))
    generates = is_generator(model, data)
    rival = "one Gaussian" if generates else "a linear regression with Gaussian noise"
    rival += " around each class's mean" * bool(data.classes)
    rows = [
        (label, _shown(ours, key), _shown(theirs, key), ideal or f"{ours[f'{key}_floor']:{spec}}")
        for key, (label, spec, ideal) in METRICS.items()
        if key in ours
    ]
    units, found = _units(model, generates), findings(ours)
    faults = [finding.text for finding in found if finding.severity]
    others = [finding.text for finding in found if not finding.severity]
    parts = [
        markup.bullets(faults, "faults") * bool(faults),
        markup.bullets([*_comparison(ours, theirs, rival), *others], "verdict"),
        markup.heading("Scores on held-out rows"),
        markup.paragraph(f"The baseline is {rival}, fitted to the same encoded rows. {units}"),
        markup.table(("", "Model", "Baseline", "Real rows" if generates else "Ideal"), rows),
    ]
    if (
        model.conditional
        and not makes_images(model)
        and 1 < len(model.x_encoding.names) <= MOST_TARGETS
    ):
        parts.append(_by_target(model, baseline, data, seed))
    return parts


def _units(model: Model, generates: bool) -> str:
    if not makes_images(model):
        return (
            "Distances are in encoded units, in which all columns count alike."
            if generates
            else "Errors are in the data's units, with dates in days and durations in seconds."
        )
    shrunken = f"It sees at most {THUMBNAIL_VALUES:,} values of an image or condition. "
    largest = max(math.prod(each.shape) for each in (model.x_encoding, model.y_encoding) if each)
    return shrunken * (largest > THUMBNAIL_VALUES) + (
        "The features come from a fixed, untrained network."
        if generates
        else "Errors are in the data's units, and intervals are judged on uncertain pixels."
    )


def _shown(results: Results, key: str) -> str:
    return f"{results[key]:{METRICS[key][1]}}" if key in results else "n/a"


def _comparison(ours: Results, theirs: Results, rival: str) -> list[str]:
    clauses = []
    for key, name in HEADLINES.items():
        # The energy score stands in for CRPS where there is none, as for images.
        if key in ours and key in theirs and not (key == "energy_score" and "crps" in ours):
            gain = theirs[key] - ours[key]
            margin = max(_noise(ours, key), _noise(theirs, key))
            word = "better" if gain > 0 else "worse"
            word = word if abs(gain) > margin else "not clearly different"
            clauses.append(f"{word} in {name} ({_shown(ours, key)} against {_shown(theirs, key)})")
    return [f"Beside {rival}, the model is {', and '.join(clauses)}."] if clauses else []


def _noise(results: Results, key: str) -> float:
    """How far a score moves by chance: its standard error, or the spread among real rows."""
    if f"{key}_floor_max" in results:
        return results[f"{key}_floor_max"] - results[f"{key}_floor"] + ALIKE * results[key]
    relative = results.get(f"{key}_skill_error", 0) / (1 - results.get(f"{key}_skill", 0) or 1)
    return abs(results[key]) * max(ALIKE, abs(relative))


def _by_target(model: Model, baseline: Model, data: DataModule, seed: int) -> str:
    """Each target on its own, since a mean over unlike units hides the smaller ones."""
    predicted = [field_of(each, data, seed).predicted() for each in (model, baseline)]
    rows = []
    for at, column in enumerate(predicted[0].columns):
        ours, theirs = (evaluate_predicted(each.only([at]), seed) for each in predicted)
        key = "brier" if column.kind == "category" else "crps"
        scores = _shown(ours, key), _shown(theirs, key), _shown(ours, "coverage_90")
        rows.append((str(column.name), HEADLINES[key], *scores))
    return markup.table(("Target", "Score", "Model", "Baseline", "90% intervals cover"), rows)
