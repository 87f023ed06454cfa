"""The results of an evaluation in plain sentences.

A fault is named only when it is both too large for chance and large enough to matter. To add a
finding, write a function that yields its sentences, and list it in `CHECKS`.
"""

import math
from collections.abc import Callable, Iterator, Mapping

from lgan.encoding.identifiers import repeating_in_words
from lgan.metrics.calibration import COVERAGE_LEVELS
from lgan.metrics.images import AVERAGED, CALIBRATED_GAIN
from lgan.metrics.neighbours import HONEST_NEAR_COPIES

Results = Mapping[str, float]

STANDARD_ERRORS = 3
SURPRISE = STANDARD_ERRORS**2 / 2  # The same bar, as a log-likelihood ratio.
FEW_ROWS = 100
FLOOR_MARGIN = 2.5
NOTABLE_GAP = 0.03
NOTABLE_SHORTFALL = 0.1
NOTABLE_CLOSENESS = 0.6
NOTABLE_COPIES = 0.05
NOTABLE_GAIN = 0.4
CLEARLY_APART = 0.65
NO_COPIES = "No clear sign of memorising"


def verdict(results: Results) -> list[str]:
    """Sentences for the results of any of the `evaluate_` functions.

    A fault must be too large for chance on that many rows (about three standard errors), and large
    enough to matter: three points of coverage or accuracy, ten of precision or recall, or 0.4 dB of
    averaging gain. A fit is poor when its distance passes 2.5 times the highest floor.
    """
    lines = [line for key, check in CHECKS if key in results for line in check(results)]
    if not lines:
        return ["Too few rows were held out to judge the model. Give more, or raise test_fraction."]
    if names := [key.removeprefix("repeating/") for key in results if key.startswith("repeating/")]:
        lines = [repeating_in_words(names), *(line for line in lines if NO_COPIES not in line)]
    if (rows := int(results["rows"])) < FEW_ROWS:
        count = "1 row was" if rows == 1 else f"{rows} rows were"
        lines.append(f"Only {count} scored, so these checks can miss all but large faults.")
    return lines


def _distance(results: Results) -> Iterator[str]:
    if "frechet" in results:
        yield (
            f"Samples are {results['frechet']:.3g} from the held-out images in Frechet distance, "
            f"and as many training images {results['frechet_floor']:.3g}. "
            f"{_against_floor(results, 'frechet', 1e-9)}. "
            "The figure depends on the features, and can't be compared with published FID."
        )
    elif "sinkhorn" in results:
        yield (
            f"Samples are {results['sinkhorn']:.3g} from the held-out rows in Sinkhorn divergence, "
            f"and the training rows {results['sinkhorn_floor']:.3g}. "
            f"{_against_floor(results, 'sinkhorn', 1e-6 * results['sinkhorn_eps'])}."
        )
    else:
        yield "The Sinkhorn divergence did not converge, so it is not reported."


def _against_floor(results: Results, name: str, rounding: float) -> str:
    distance, high = results[name], results[f"{name}_floor_max"]
    if distance > FLOOR_MARGIN * high + rounding:
        return "The fit is poor: that is well above the noise"
    if distance > high:
        return "That is a little above the noise, which chance could explain"
    return "That is within the noise"


def _support(results: Results) -> Iterator[str]:
    yield (
        f"{results['precision']:.0%} of samples lie among the held-out rows, and they reach "
        f"{results['recall']:.0%} of those rows (real data scores "
        f"{results['precision_floor']:.0%} and {results['recall_floor']:.0%})."
    )
    # These see detail that is finer than the divergence's blur, and than the classifier finds.
    margin = NOTABLE_SHORTFALL + math.sqrt(SURPRISE / results["rows"])
    if results["precision_floor"] - results["precision"] > margin:
        yield "Samples stray from the data far more often than real rows do."
    if results["recall_floor"] - results["recall"] > margin:
        yield "Samples miss parts of the data."


def _classifier(results: Results) -> Iterator[str]:
    accuracy = results["c2st"]
    if accuracy < 0.5 or not _is_off(accuracy, 0.5, 2 * results["c2st_rows"]):
        judgement = "it finds no clear difference"
    elif accuracy < CLEARLY_APART:
        judgement = "the samples differ a little from real rows"
    else:
        judgement = "the samples are easy to tell from real rows"
    yield f"A classifier is right {accuracy:.0%} of the time, where 50% is a guess: {judgement}."


def _classes(results: Results) -> Iterator[str]:
    ours, real = results["class_agreement"], results["class_agreement_floor"]
    margin = max(NOTABLE_SHORTFALL, _chance_gap((ours + real) / 2, results["closeness_rows"]))
    fault = " Samples often miss their class." if real - ours > margin else ""
    yield (
        f"For {ours:.0%} of samples, the nearest training image is of the class that was asked "
        f"for (held-out images score {real:.0%}).{fault}"
    )


def _copying(results: Results) -> Iterator[str]:
    closeness, rows = results["closeness_to_train"], results["closeness_rows"]
    copy_rate = f"the copy rate is {results['copy_rate']:.2f}"
    # Blur alone brings an image nearer to all others, so images go by their near copies.
    if is_images := "near_copies" in results:
        share, honest = results["near_copies"], HONEST_NEAR_COPIES
        # The limit comes from the held-out images, which for few of them is far from normal.
        copies = share - honest > max(NOTABLE_COPIES, _chance_gap(honest, rows), 6 / rows)
        figures = (
            f"{share:.0%} of samples hug a training image (real images score {honest:.0%}), "
            f"and {copy_rate}"
        )
    else:
        error = math.sqrt(1 / (6 * rows))  # Of a Mann-Whitney statistic, at most.
        copies = closeness > max(NOTABLE_CLOSENESS, 0.5 + STANDARD_ERRORS * error)
        figures = (
            f"{copy_rate}, and samples lie nearer to the training rows than held-out rows do "
            f"{closeness:.0%} of the time (half is ideal)"
        )
    noun = "images" if is_images else "rows"
    if copies:
        yield f"The model is memorising its training {noun}: {figures}."
    else:
        yield f"{NO_COPIES}: {figures}."
        if is_images and closeness > max(NOTABLE_CLOSENESS, 0.5 + _chance_gap(0.5, rows)):
            yield (
                f"Samples lie nearer to the training images than held-out ones do {closeness:.0%} "
                "of the time without copying them, so they may be too smooth or plain."
            )
    # Results that were saved may lack these counts.
    searched, total = results.get("searched_rows", 0), results.get("train_rows", 0)
    if searched < total:
        yield f"Copies were looked for among {searched:,.0f} of the {total:,.0f} training {noun}."


def _image_posterior(results: Results) -> Iterator[str]:
    yield (
        f"One sample has a PSNR of {results['psnr_sample']:.1f} dB and an SSIM of "
        f"{results['ssim_sample']:.3f}, and the mean of {results['draws']:.0f} has "
        f"{results['psnr_mean']:.1f} dB and {results['ssim_mean']:.3f}."
    )
    yield _skill(results, "energy_score", "The energy score")
    if not results["uncertain_pixels"]:
        yield "Every sample matches the truth, so there is no spread to check."
        return
    if "averaging_gain" in results:
        yield _spread(results)
    yield from _coverage(results, "uncertain pixels")


def _categories(results: Results) -> Iterator[str]:
    yield (
        f"The likeliest category is right for {results['accuracy']:.0%} of held-out rows, and the "
        f"model expected {results['accuracy_expected']:.0%}."
    )
    yield _skill(results, "brier", "The Brier score")


def _numbers(results: Results) -> Iterator[str]:
    yield _skill(results, "crps", "CRPS")
    gap = results["tarp"]
    # The Dvoretzky-Kiefer-Wolfowitz bound on the largest gap of an empirical distribution.
    if gap > NOTABLE_GAP and 2 * results["rows"] * gap**2 > SURPRISE + math.log(4):
        yield f"The samples are miscalibrated: joint coverage is up to {gap:.0%} off (TARP)."
    yield from _coverage(results, "held-out rows")


def _skill(results: Results, score: str, name: str) -> str:
    start = f"{name} is {results[score]:.3g}"
    if f"{score}_skill" not in results:
        return f"{start}."
    skill, margin = results[f"{score}_skill"], 2 * results[f"{score}_skill_error"]
    if skill > max(margin, NOTABLE_GAP):
        return f"{start}, which is {skill:.0%} better than ignoring the condition."
    if skill < -max(margin, NOTABLE_GAP):
        return f"{start}. The model is poor: {-skill:.0%} worse than ignoring the condition."
    return f"{start}, which is not clearly better than ignoring the condition."


def _spread(results: Results) -> str:
    gain = results["averaging_gain"]
    gap = gain - CALIBRATED_GAIN
    if abs(gap) <= NOTABLE_GAIN:
        judgement = "the spread is about right"
    elif abs(gap) <= _chance_margin(results, "averaging_gain"):
        judgement = "chance can explain that gap"
    elif gap < 0:
        judgement = "the samples are too alike, so their spread understates the error"
    else:
        judgement = "the samples vary too much, so their spread overstates the error"
    return (
        f"Averaging {AVERAGED} samples gains {gain:.1f} dB over one, where a calibrated model "
        f"gains {CALIBRATED_GAIN:.1f}: {judgement}."
    )


def _coverage(results: Results, counted: str) -> Iterator[str]:
    for name, level in COVERAGE_LEVELS.items():
        if name in results:
            judgement = _judged_coverage(results, name, level)
            yield f"{level:.0%} intervals cover {results[name]:.0%} of {counted}: {judgement}."
        else:
            yield f"There are too few draws to check {level:.0%} intervals."


def _judged_coverage(results: Results, name: str, level: float) -> str:
    def fault(share: float) -> str:
        return "too narrow or misplaced, so don't rely on them" if share < level else "too wide"

    coverage, rows = results[name], results["rows"]
    # Pixels are not independent trials, so their coverage brings a standard error of its own.
    if f"{name}_error" in results:
        is_off = abs(coverage - level) > max(NOTABLE_GAP, _chance_margin(results, name))
    else:
        is_off = _is_off(coverage, level, rows)
    if is_off:
        return f"they are {fault(coverage)}"
    worst, trials = results.get(f"{name}_worst"), results.get(f"{name}_worst_rows", rows)
    if worst is not None and _is_off(worst, level, trials, results["columns"]):
        return f"but in one column they cover {worst:.0%}, and are {fault(worst)}"
    if abs(coverage - level) > NOTABLE_GAP:
        return f"chance can explain that gap on {rows:,.0f} rows"
    return "about as they should"


def _missing(results: Results) -> Iterator[str]:
    if results["missing"] or results["missing_real"]:
        yield (
            f"{results['missing']:.1%} of generated numbers are missing, and "
            f"{results['missing_real']:.1%} of the held-out ones, which are not scored."
        )


# In the order in which they speak. A check runs if the results have its key.
CHECKS: list[tuple[str, Callable[[Results], Iterator[str]]]] = [
    ("copy_rate", _distance),  # Not its own key, so that it can say that a solve failed.
    ("precision", _support),
    ("c2st", _classifier),
    ("class_agreement", _classes),
    ("copy_rate", _copying),
    ("psnr_mean", _image_posterior),
    ("brier", _categories),
    ("crps", _numbers),
    ("missing", _missing),
]


def _is_off(share: float, expected: float, trials: float, comparisons: float = 1) -> bool:
    """A binomial likelihood-ratio test, which holds near 0 and 1 where standard errors fail."""
    outcomes = ((share, expected), (1 - share, 1 - expected))
    surprise = trials * sum(seen * math.log(seen / due) for seen, due in outcomes if seen > 0)
    return abs(share - expected) > NOTABLE_GAP and surprise > SURPRISE + math.log(comparisons)


def _chance_margin(results: Results, name: str) -> float:
    """How far a result can be off by chance. It widens for few rows, as Student's t does."""
    return STANDARD_ERRORS * (1 + 4 / max(1, results["rows"] - 1)) * results[f"{name}_error"]


def _chance_gap(share: float, rows: float) -> float:
    """How far two shares, each of this many rows, can differ by chance."""
    return STANDARD_ERRORS * math.sqrt(2 * share * (1 - share) / rows)
