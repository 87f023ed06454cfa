"""The results for images in plain sentences, by the rule of `verdicts`: clear and large faults."""

import math
from collections.abc import Mapping

from lgan.metrics.images import AVERAGED, CALIBRATED_GAIN
from lgan.metrics.neighbours import HONEST_NEAR_COPIES

Results = Mapping[str, float]

STANDARD_ERRORS = 3
NOTABLE_GAIN = 0.4
NOTABLE_COPIES = 0.05
NOTABLE_CLOSENESS = 0.6
NOTABLE_DISAGREEMENT = 0.1


def copying(results: Results) -> list[str]:
    share, closeness = results["near_copies"], results["closeness_to_train"]
    figures = (
        f"{share:.0%} of samples hug a training image (real images score "
        f"{HONEST_NEAR_COPIES:.0%}), and the copy rate is {results['copy_rate']:.2f}"
    )
    rows = results["closeness_rows"]
    # The limit comes from the held-out images, which for few of them is far from normal.
    if share - HONEST_NEAR_COPIES > max(
        NOTABLE_COPIES, _chance(HONEST_NEAR_COPIES, rows), 6 / rows
    ):
        lines = [f"The model is memorising its training images: {figures}."]
    else:
        lines = [f"No clear sign of memorising: {figures}."]
        if closeness > max(NOTABLE_CLOSENESS, 0.5 + _chance(0.5, rows)):
            lines.append(
                f"Samples lie nearer to the training images than held-out ones do {closeness:.0%} "
                "of the time without copying them, so they may be too smooth or plain."
            )
    if results["searched_rows"] < results["train_rows"]:
        lines.append(
            f"Copies were looked for among {results['searched_rows']:,.0f} of the "
            f"{results['train_rows']:,.0f} training images."
        )
    return lines


def classes(results: Results) -> list[str]:
    if "class_agreement" not in results:
        return []
    ours, real = results["class_agreement"], results["class_agreement_floor"]
    line = (
        f"For {ours:.0%} of samples, the nearest training image is of the class that was asked "
        f"for (held-out images score {real:.0%})."
    )
    margin = max(NOTABLE_DISAGREEMENT, _chance((ours + real) / 2, results["closeness_rows"]))
    return [line + " Samples often miss their class." * (real - ours > margin)]


def reconstruction(results: Results) -> str:
    return (
        f"One sample has a PSNR of {results['psnr_sample']:.1f} dB and an SSIM of "
        f"{results['ssim_sample']:.3f}, and the mean of {results['draws']:.0f} has "
        f"{results['psnr_mean']:.1f} dB and {results['ssim_mean']:.3f}."
    )


def spread(results: Results) -> list[str]:
    if not results["uncertain_pixels"]:
        return ["Every sample matches the truth, so there is no spread to check."]
    if "averaging_gain" not in results:
        return []
    gain = results["averaging_gain"]
    gap = gain - CALIBRATED_GAIN
    if abs(gap) <= NOTABLE_GAIN:
        judgement = "the spread is about right"
    elif abs(gap) <= chance_margin(results, "averaging_gain"):
        judgement = "chance can explain that gap"
    elif gap < 0:
        judgement = "the samples are too alike, so their spread understates the error"
    else:
        judgement = "the samples vary too much, so their spread overstates the error"
    return [
        f"Averaging {AVERAGED} samples gains {gain:.1f} dB over one, where a calibrated model "
        f"gains {CALIBRATED_GAIN:.1f}: {judgement}."
    ]


def chance_margin(results: Results, name: str) -> float:
    """How far a result can be off by chance. It widens for few images, as Student's t does."""
    return STANDARD_ERRORS * (1 + 4 / max(1, results["rows"] - 1)) * results[f"{name}_error"]


def _chance(share: float, rows: float) -> float:
    """How far two shares, each of this many rows, can differ by chance."""
    return STANDARD_ERRORS * math.sqrt(2 * share * (1 - share) / rows)
