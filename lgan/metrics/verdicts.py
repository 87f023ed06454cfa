"""The results of an evaluation in plain sentences.

A fault is named only when it is both too large for chance and large enough to matter. To add a
finding, write a function that yields it, and list it in `CHECKS`.
"""

import math
from collections.abc import Callable, Iterator

from lgan.metrics.calibration import COVERAGE_LEVELS
from lgan.metrics.chance import FALSE_ALARMS, chance_of_share
from lgan.metrics.faults import Finding, Results, Severity, column_faults, named, passed_checks
from lgan.metrics.images import AVERAGED, CALIBRATED_GAIN
from lgan.metrics.neighbours import HONEST_NEAR_COPIES

STANDARD_ERRORS = 3
SURPRISE = STANDARD_ERRORS**2 / 2  # The same bar, as a log-likelihood ratio.
FEW_ROWS = 100
FLOOR_MARGIN = 2.5
NOTABLE_GAP = 0.03
NOTABLE_SHORTFALL = 0.1
NOTABLE_CLOSENESS = 0.6
NOTABLE_COPIES = 0.05
NOTABLE_GAIN = 0.4
NOTABLE_SPREAD, RANK_ERRORS = 0.1, 2.5
CLEAR_AUC, EASY_AUC = 0.62, 0.75


def verdict(results: Results) -> list[str]:
    """Sentences for the results of any of the `evaluate_` functions, with the worst fault first.

    A fault must be too large for chance on that many rows, and large enough to matter.
    """
    return [finding.text for finding in findings(results)]


def findings(results: Results) -> list[Finding]:
    """The sentences of `verdict`, each with its `severity`, which is 0 unless it names a fault."""
    found = [each for key, check in CHECKS if key in results for each in check(results)]
    if not found:
        text = "Too few rows were held out to judge the model. Give more, or raise test_fraction."
        return [Finding(text)]
    found = [*column_faults(results), *passed_checks(results), *found]
    rows, noun = (results["groups"], "group") if "groups" in results else (results["rows"], "row")
    if rows < FEW_ROWS:
        count = f"1 {noun} was" if rows == 1 else f"{rows:.0f} {noun}s were"
        found.append(
            Finding(f"Only {count} held out, so these checks can miss all but large faults.")
        )
    return sorted(found, key=lambda finding: (-finding.severity, -finding.size))


def _fault_if(is_fault: bool, text: str, severity: Severity, size: float = 0.0) -> Finding:
    return Finding(text, severity, size) if is_fault else Finding(text)


def _distance(results: Results) -> Iterator[Finding]:
    if "frechet" in results:
        is_poor, judgement = _against_floor(results, "frechet", 1e-9)
        text = (
            f"Samples are {results['frechet']:.3g} from the held-out images in Frechet distance, "
            f"and as many training images {results['frechet_floor']:.3g}. {judgement}. "
            "The figure depends on the features, and can't be compared with published FID."
        )
    elif "sinkhorn" in results:
        is_poor, judgement = _against_floor(results, "sinkhorn", 1e-6 * results["sinkhorn_eps"])
        text = (
            f"Samples are {results['sinkhorn']:.3g} from the held-out rows in Sinkhorn divergence, "
            f"and the training rows {results['sinkhorn_floor']:.3g}. {judgement}."
        )
    else:
        is_poor, text = False, "The Sinkhorn divergence did not converge, so it is not reported."
    yield _fault_if(is_poor, text, Severity.GRAVE)


def _against_floor(results: Results, name: str, rounding: float) -> tuple[bool, str]:
    distance, high = results[name], results[f"{name}_floor_max"]
    if distance > FLOOR_MARGIN * high + rounding:
        return True, "The fit is poor: that is well above the noise"
    if distance > high:
        return False, "That is a little above the noise, which chance could explain"
    return False, "That is within the noise"


def _support(results: Results) -> Iterator[Finding]:
    yield Finding(
        f"{results['precision']:.0%} of samples lie among the held-out rows, and they reach "
        f"{results['recall']:.0%} of those rows (real data scores "
        f"{results['precision_floor']:.0%} and {results['recall_floor']:.0%})."
    )
    # These see detail that is finer than the divergence's blur, and than the classifier finds.
    margin = NOTABLE_SHORTFALL + math.sqrt(SURPRISE / _independent(results))
    for name, fault in (
        ("precision", "Samples stray from the data far more often than real rows do."),
        ("recall", "Samples miss parts of the data."),
    ):
        if (shortfall := results[f"{name}_floor"] - results[name]) > margin:
            yield Finding(fault, Severity.CLEAR, shortfall)


def _classifier(results: Results) -> Iterator[Finding]:
    auc, limit = results["c2st_auc"], results["c2st_auc_limit"]
    start = (
        f"A classifier is right {results['c2st']:.0%} of the time (AUC {auc:.2f}), where 50% is a "
        "guess: "
    )
    if auc < 1 - limit - NOTABLE_SHORTFALL:
        yield Finding(f"{start}it does so badly only if samples have twins among the real rows.")
        return
    if auc <= limit:
        # Samples that are plainly false raise the AUC by half of their share.
        yield Finding(
            f"{start}it finds no clear difference. On {results['c2st_rows']:,.0f} rows it could "
            f"miss a fault in up to {min(1, 2 * limit - 1):.0%} of the samples, or a subtle one."
        )
        return
    severity = Severity(1 + (auc > CLEAR_AUC) + (auc > EASY_AUC))
    judgement = ("differ a little from", "differ clearly from", "are easy to tell from")
    columns = ", ".join(name for name, _, _ in named(results, "giveaway"))
    by = f" What gives them away: {columns}." * bool(columns)
    yield Finding(
        f"{start}the samples {judgement[severity - 1]} real rows.{by}", severity, auc - 0.5
    )


def _classes(results: Results) -> Iterator[Finding]:
    ours, real = results["class_agreement"], results["class_agreement_floor"]
    margin = max(NOTABLE_SHORTFALL, _chance_gap((ours + real) / 2, results["closeness_rows"]))
    fault = " Samples often miss their class." if real - ours > margin else ""
    text = (
        f"For {ours:.0%} of samples, the nearest training image is of the class that was asked "
        f"for (held-out images score {real:.0%}).{fault}"
    )
    yield _fault_if(bool(fault), text, Severity.GRAVE, real - ours)


def _copying(results: Results) -> Iterator[Finding]:
    closeness = results["closeness_to_train"]
    rows = min(results["closeness_rows"], _independent(results))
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
        figures = (
            f"{copy_rate}, and samples lie nearer to the training rows than held-out rows do "
            f"{closeness:.0%} of the time (half is ideal)"
        )
        error = math.sqrt(1 / (6 * rows))  # Of a Mann-Whitney statistic, at most.
        copies = closeness > max(NOTABLE_CLOSENESS, 0.5 + STANDARD_ERRORS * error)
        if "own_split" in results:  # Its test rows may be far from all others, as later ones are.
            copies, figures = False, "samples copy training rows no more than those do each other"
    noun = "images" if is_images else "rows"
    if copies:
        yield Finding(f"The model is memorising its training {noun}: {figures}.", Severity.LEAK)
    elif not any(fault.severity == Severity.LEAK for fault in column_faults(results)):
        yield Finding(f"No clear sign of memorising: {figures}.")
        if is_images and closeness > max(NOTABLE_CLOSENESS, 0.5 + _chance_gap(0.5, rows)):
            yield Finding(
                f"Samples lie nearer to the training images than held-out ones do {closeness:.0%} "
                "of the time without copying them, so they may be too smooth or plain.",
                Severity.SLIGHT,
            )
    if (searched := results["searched_rows"]) < (total := results["train_rows"]):
        yield Finding(
            f"Copies were looked for among {searched:,.0f} of the {total:,.0f} training {noun}."
        )


def _image_posterior(results: Results) -> Iterator[Finding]:
    yield Finding(
        f"One sample has a PSNR of {results['psnr_sample']:.1f} dB and an SSIM of "
        f"{results['ssim_sample']:.3f}, and the mean of {results['draws']:.0f} has "
        f"{results['psnr_mean']:.1f} dB and {results['ssim_mean']:.3f}."
    )
    yield _skill(results, "energy_score", "The energy score")
    if not results["uncertain_pixels"]:
        yield Finding("Every sample matches the truth, so there is no spread to check.")
        return
    if "averaging_gain" in results:
        yield _spread(results)
    yield from _coverage(results, "uncertain pixels")


def _categories(results: Results) -> Iterator[Finding]:
    yield Finding(
        f"The likeliest category is right for {results['accuracy']:.0%} of held-out rows, and the "
        f"model expected {results['accuracy_expected']:.0%}."
    )
    yield _skill(results, "brier", "The Brier score")


def _numbers(results: Results) -> Iterator[Finding]:
    yield _skill(results, "crps", "CRPS")
    gap = results["tarp"]
    # The Dvoretzky-Kiefer-Wolfowitz bound on the largest gap of an empirical distribution.
    if gap > NOTABLE_GAP and 2 * _independent(results) * gap**2 > SURPRISE + math.log(4):
        text = f"The samples are miscalibrated: joint coverage is up to {gap:.0%} off (TARP)."
        yield Finding(text, Severity.CLEAR, gap)
    covered = list(_coverage(results, "held-out rows" + " of new groups" * ("groups" in results)))
    yield from covered
    if "rank_spread" in results and not any(finding.severity for finding in covered):
        yield _rank_spread(results)


def _rank_spread(results: Results) -> Finding:
    """Mood's test, which pools the intervals of all levels."""
    gap = results["rank_spread"] - 1
    limit = max(NOTABLE_SPREAD, RANK_ERRORS * math.sqrt(0.8 / _independent(results)))
    if abs(gap) <= limit:  # For normal errors, the spread changes about as the width does.
        return Finding(
            f"An error of {min(limit, 1):.0%} in the intervals' width could pass unseen."
        )
    fault = "too narrow or misplaced" if gap > 0 else "too wide"
    text = (
        f"Over all levels, the intervals are {fault}: the truth's ranks vary {1 + gap:.2f} times "
    )
    return Finding(text + "as much as they should.", Severity.CLEAR, min(1.0, abs(gap)))


def _skill(results: Results, score: str, name: str) -> Finding:
    start = f"{name} is {results[score]:.3g}"
    if f"{score}_skill" not in results:
        return Finding(f"{start}.")
    skill, margin = results[f"{score}_skill"], 2 * results[f"{score}_skill_error"]
    if skill > max(margin, NOTABLE_GAP):
        return Finding(f"{start}, which is {skill:.0%} better than ignoring the condition.")
    if skill < -max(margin, NOTABLE_GAP):
        text = f"{start}. The model is poor: {-skill:.0%} worse than ignoring the condition."
        return Finding(text, Severity.GRAVE, min(1.0, -skill))
    return Finding(f"{start}, which is not clearly better than ignoring the condition.")


def _spread(results: Results) -> Finding:
    gain = results["averaging_gain"]
    gap, is_fault = gain - CALIBRATED_GAIN, False
    if abs(gap) <= NOTABLE_GAIN:
        judgement = "the spread is about right"
    elif not (is_fault := abs(gap) > _chance_margin(results, "averaging_gain")):
        judgement = "chance can explain that gap"
    elif gap < 0:
        judgement = "the samples are too alike, so their spread understates the error"
    else:
        judgement = "the samples vary too much, so their spread overstates the error"
    text = (
        f"Averaging {AVERAGED} samples gains {gain:.1f} dB over one, where a calibrated model "
        f"gains {CALIBRATED_GAIN:.1f}: {judgement}."
    )
    return _fault_if(is_fault, text, Severity.GRAVE if gap < 0 else Severity.CLEAR)


def _coverage(results: Results, counted: str) -> Iterator[Finding]:
    for name, level in COVERAGE_LEVELS.items():
        if name not in results:
            yield Finding(f"There are too few draws to check {level:.0%} intervals.")
            continue
        gap, judgement = _judged_coverage(results, name, level)
        text = f"{level:.0%} intervals cover {results[name]:.0%} of {counted}: {judgement}."
        yield _fault_if(gap != 0, text, Severity.GRAVE if gap < 0 else Severity.CLEAR, abs(gap))


def _judged_coverage(results: Results, name: str, level: float) -> tuple[float, str]:
    """How far off it is, or 0 if that is no fault, and the words for that."""

    def fault(share: float) -> str:
        return "too narrow or misplaced, so don't rely on them" if share < level else "too wide"

    coverage, rows = results[name], results["rows"]
    # Pixels, or the rows of a group, are not independent trials, and bring an error of their own.
    if f"{name}_error" in results:
        is_off = abs(coverage - level) > max(NOTABLE_GAP, _chance_margin(results, name))
        is_off = is_off and ("groups" not in results or _is_off(coverage, level, rows))
    else:
        is_off = _is_off(coverage, level, rows)
    if is_off:
        return coverage - level, f"they are {fault(coverage)}"
    worst = results.get(f"{name}_worst")
    trials = min(results.get(f"{name}_worst_rows", rows), _independent(results))
    if worst is not None and _is_off(worst, level, trials, results["columns"]):
        return worst - level, f"but in one column they cover {worst:.0%}, and are {fault(worst)}"
    if abs(coverage - level) > NOTABLE_GAP:
        count = f"{results['groups']:,.0f} groups" if "groups" in results else f"{rows:,.0f} rows"
        return 0.0, f"chance can explain that gap on {count}"
    return 0.0, "about as they should"


def _missing(results: Results) -> Iterator[Finding]:
    if results["missing"] or results["missing_real"]:
        yield Finding(
            f"{results['missing']:.1%} of generated numbers are missing, and "
            f"{results['missing_real']:.1%} of the held-out ones, which are not scored."
        )


# Those that find no fault speak in this order. A check runs if the results have its key.
CHECKS: list[tuple[str, Callable[[Results], Iterator[Finding]]]] = [
    ("copy_rate", _distance),  # Not its own key, so that it can say that a solve failed.
    ("precision", _support),
    ("c2st_auc", _classifier),
    ("class_agreement", _classes),
    ("copy_rate", _copying),
    ("psnr_mean", _image_posterior),
    ("brier", _categories),
    ("crps", _numbers),
    ("missing", _missing),
]


def _independent(results: Results) -> float:
    return results.get("independent_rows", results["rows"])


def _is_off(share: float, expected: float, trials: float, comparisons: float = 1) -> bool:
    chance = chance_of_share(share, trials, expected) * comparisons
    return abs(share - expected) > NOTABLE_GAP and bool(chance < FALSE_ALARMS)


def _chance_margin(results: Results, name: str) -> float:
    """How far a result can be off by chance. It widens for few rows, as Student's t does."""
    rows = results.get("groups", results["rows"])
    return STANDARD_ERRORS * (1 + 4 / max(1, rows - 1)) * results[f"{name}_error"]


def _chance_gap(share: float, rows: float) -> float:
    """How far two shares, each of this many rows, can differ by chance."""
    return STANDARD_ERRORS * math.sqrt(2 * share * (1 - share) / rows)
