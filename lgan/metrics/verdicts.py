"""The results of an evaluation in plain sentences.

A fault is named only when it is both too large for chance and large enough to matter.
"""

import math
from collections.abc import Mapping

from lgan.metrics import image_verdicts

COVERAGE_LEVELS = {"coverage_90": 0.9, "coverage_50": 0.5}

SURPRISE = 4.5  # Half the square of three standard errors.
FEW_ROWS = 100
FLOOR_MARGIN = 2.5
NOTABLE_GAP = 0.03
NOTABLE_SHORTFALL = 0.1
NOTABLE_COPYING = 0.6
CLEARLY_APART = 0.65


def verdict(results: Mapping[str, float]) -> list[str]:
    """Sentences for the results of any of the `evaluate_` functions."""
    lines = []
    if "frechet" in results:
        lines += [
            _frechet(results),
            *_support(results),
            *image_verdicts.classes(results),
            *image_verdicts.copying(results),
        ]
    elif "psnr_mean" in results:
        lines += [
            image_verdicts.reconstruction(results),
            *_skill(results, "energy_score", "The energy score"),
            *image_verdicts.spread(results),
            *_pixel_coverage(results),
        ]
    elif "copy_rate" in results:
        lines += [*_distance(results), *_support(results), *_classifier(results), _copying(results)]
    if "brier" in results:
        lines += _categories(results)
    if "crps" in results:
        lines += [
            *_skill(results, "crps", "CRPS"),
            *_joint_calibration(results),
            *_coverage(results),
        ]
    if results.get("missing") or results.get("missing_real"):
        lines.append(
            f"{results['missing']:.1%} of generated numbers are missing, and "
            f"{results['missing_real']:.1%} of the held-out ones, which are not scored."
        )
    if not lines:
        return ["Too few rows were held out to judge the model. Give more, or raise test_fraction."]
    if (rows := int(results["rows"])) < FEW_ROWS:
        count = "1 row was" if rows == 1 else f"{rows} rows were"
        lines.append(f"Only {count} scored, so these checks can miss all but large faults.")
    return lines


def _distance(results: Mapping[str, float]) -> list[str]:
    if "sinkhorn" not in results:
        return ["The Sinkhorn divergence did not converge, so it is not reported."]
    distance, high = results["sinkhorn"], results["sinkhorn_floor_max"]
    judgement = _against_noise(distance, high, 1e-6 * results["sinkhorn_eps"])
    return [
        f"Samples are {distance:.3g} from the held-out rows in Sinkhorn divergence, and the "
        f"training rows {results['sinkhorn_floor']:.3g}. {judgement}."
    ]


def _frechet(results: Mapping[str, float]) -> str:
    distance = results["frechet"]
    return (
        f"Samples are {distance:.3g} from the held-out images in Frechet distance, and as many "
        f"training images {results['frechet_floor']:.3g}. "
        f"{_against_noise(distance, results['frechet_floor_max'], 1e-9)}. "
        "The figure depends on the features, and can't be compared with published FID."
    )


def _against_noise(distance: float, high: float, rounding: float) -> str:
    if distance > FLOOR_MARGIN * high + rounding:
        return "The fit is poor: that is well above the noise"
    if distance > high:
        return "That is a little above the noise, which chance could explain"
    return "That is within the noise"


def _support(results: Mapping[str, float]) -> list[str]:
    if "precision" not in results:
        return []
    lines = [
        f"{results['precision']:.0%} of samples lie among the held-out rows, and they reach "
        f"{results['recall']:.0%} of those rows (real data scores "
        f"{results['precision_floor']:.0%} and {results['recall_floor']:.0%})."
    ]
    # These see detail that is finer than the divergence's blur, and than the classifier finds.
    margin = NOTABLE_SHORTFALL + math.sqrt(SURPRISE / results["rows"])
    faults = {
        "precision": "Samples stray from the data far more often than real rows do.",
        "recall": "Samples miss parts of the data.",
    }
    shortfalls = {name: results[f"{name}_floor"] - results[name] for name in faults}
    return lines + [fault for name, fault in faults.items() if shortfalls[name] > margin]


def _classifier(results: Mapping[str, float]) -> list[str]:
    if "c2st" not in results:
        return []
    accuracy = results["c2st"]
    if accuracy < 0.5 or not _is_off(accuracy, 0.5, 2 * results["c2st_rows"]):
        judgement = "it finds no clear difference"
    elif accuracy < CLEARLY_APART:
        judgement = "the samples differ a little from real rows"
    else:
        judgement = "the samples are easy to tell from real rows"
    return [f"A classifier is right {accuracy:.0%} of the time, where 50% is a guess: {judgement}."]


def _copying(results: Mapping[str, float]) -> str:
    closeness = results["closeness_to_train"]
    error = math.sqrt(1 / (6 * results["closeness_rows"]))  # Of a Mann-Whitney statistic, at most.
    figures = (
        f"the copy rate is {results['copy_rate']:.2f}, and samples lie nearer to the training "
        f"rows than held-out rows do {closeness:.0%} of the time (half is ideal)"
    )
    if closeness > max(NOTABLE_COPYING, 0.5 + math.sqrt(2 * SURPRISE) * error):
        return f"The model is memorising its training rows: {figures}."
    return f"No clear sign of memorising: {figures}."


def _categories(results: Mapping[str, float]) -> list[str]:
    return [
        f"The likeliest category is right for {results['accuracy']:.0%} of held-out rows, and the "
        f"model expected {results['accuracy_expected']:.0%}.",
        *_skill(results, "brier", "The Brier score"),
    ]


def _skill(results: Mapping[str, float], score: str, name: str) -> list[str]:
    start = f"{name} is {results[score]:.3g}"
    if f"{score}_skill" not in results:
        return [f"{start}."]
    skill, margin = results[f"{score}_skill"], 2 * results[f"{score}_skill_error"]
    if skill > max(margin, NOTABLE_GAP):
        return [f"{start}, which is {skill:.0%} better than ignoring the condition."]
    if skill < -max(margin, NOTABLE_GAP):
        return [f"{start}. The model is poor: {-skill:.0%} worse than ignoring the condition."]
    return [f"{start}, which is not clearly better than ignoring the condition."]


def _joint_calibration(results: Mapping[str, float]) -> list[str]:
    gap = results["tarp"]
    # The Dvoretzky-Kiefer-Wolfowitz bound on the largest gap of an empirical distribution.
    if gap > NOTABLE_GAP and 2 * results["rows"] * gap**2 > SURPRISE + math.log(4):
        return [f"The samples are miscalibrated: joint coverage is up to {gap:.0%} off (TARP)."]
    return []


def _coverage(results: Mapping[str, float]) -> list[str]:
    rows, columns = results["rows"], results["columns"]
    lines = []
    for name, level in sorted(COVERAGE_LEVELS.items()):
        if name not in results:
            lines.append(f"There are too few draws to check {level:.0%} intervals.")
            continue
        coverage, worst = results[name], results[f"{name}_worst"]
        if _is_off(coverage, level, rows):
            judgement = f"they are {_fault(coverage, level)}"
        elif _is_off(worst, level, results.get(f"{name}_worst_rows", rows), columns):
            judgement = f"but in one column they cover {worst:.0%}, and are {_fault(worst, level)}"
        elif abs(coverage - level) > NOTABLE_GAP:
            judgement = f"chance can explain that gap on {rows:,.0f} rows"
        else:
            judgement = "about as they should"
        lines.append(f"{level:.0%} intervals cover {coverage:.0%} of held-out rows: {judgement}.")
    return lines


def _pixel_coverage(results: Mapping[str, float]) -> list[str]:
    lines = []
    for name, level in sorted(COVERAGE_LEVELS.items()):
        if name not in results:
            continue
        coverage = results[name]
        if abs(coverage - level) <= NOTABLE_GAP:
            judgement = "about as they should"
        elif abs(coverage - level) > image_verdicts.chance_margin(results, name):
            judgement = f"they are {_fault(coverage, level)}"
        else:
            judgement = "chance can explain that gap"
        lines.append(
            f"{level:.0%} intervals cover {coverage:.0%} of uncertain pixels: {judgement}."
        )
    return lines


def _fault(coverage: float, level: float) -> str:
    return "too narrow or misplaced, so don't rely on them" if coverage < level else "too wide"


def _is_off(share: float, expected: float, trials: float, comparisons: float = 1) -> bool:
    """A binomial likelihood-ratio test, which holds near 0 and 1 where standard errors fail."""
    outcomes = ((share, expected), (1 - share, 1 - expected))
    surprise = trials * sum(seen * math.log(seen / due) for seen, due in outcomes if seen > 0)
    return abs(share - expected) > NOTABLE_GAP and surprise > SURPRISE + math.log(comparisons)
