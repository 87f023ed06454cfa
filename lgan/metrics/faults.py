"""What a verdict is made of, and the sentences for faults that name a column."""

from collections.abc import Iterator, Mapping
from enum import IntEnum
from typing import NamedTuple

from lgan.encoding.identifiers import recurring_in_words

Results = Mapping[str, float]


class Severity(IntEnum):
    """From no fault, through one that a careful user would want to know of, to a leak."""

    NONE = 0
    SLIGHT = 1
    CLEAR = 2
    GRAVE = 3
    LEAK = 4


class Finding(NamedTuple):
    """`size`, from 0 to 1, orders the findings of one severity."""

    text: str
    severity: Severity = Severity.NONE
    size: float = 0.0


def named(results: Results, check: str, beside: str = "real") -> Iterator[tuple[str, float, float]]:
    """The subject of each key CHECK/SUBJECT, its value, and any of CHECK_BESIDE/SUBJECT."""
    for key, value in results.items():
        if key.startswith(f"{check}/"):
            subject = key.removeprefix(f"{check}/")
            yield subject, value, results.get(f"{check}_{beside}/{subject}", 0.0)


def percent(share: float) -> str:
    return f"{share:.0%}" if 0.1 <= share <= 0.9 or share in (0, 1) else f"{share:.1%}"


def column_faults(results: Results) -> Iterator[Finding]:
    if names := [name for name, _, _ in named(results, "recurring")]:
        yield Finding(recurring_in_words(names), Severity.LEAK, 1.0)
    if "copies" in results:
        yield Finding(
            f"Real rows come back: {percent(results['copies'])} of samples are copies or near "
            f"copies of a training row, and only {percent(results['copies_real'])} of real rows.",
            Severity.LEAK,
            results["copies"],
        )
    for columns, share, real in named(results, "combination"):
        yield Finding(
            f"Rare real values of {columns} come back: {percent(share)} of samples have ones that "
            f"one or two training rows or groups hold, and only {percent(real)} of real rows do.",
            Severity.LEAK,
            share,
        )
    for name, share, real in named(results, "text"):
        text = f"{percent(share)} of samples have one, and only {percent(real)} of held-out rows."
        yield Finding(f"Training rows' values of {name} come back: {text}", Severity.LEAK, share)
    for rule, share, real in named(results, "rule"):
        text = (
            f"{percent(share)} of samples break a rule, and {percent(real)} of real rows: {rule}."
        )
        yield Finding(text, Severity.GRAVE, share)
    for event, share, real in named(results, "share"):
        text = f"{event} in {percent(share)} of samples, but in {percent(real)} of real rows."
        yield Finding(f"A share is off: {text}", Severity.CLEAR, abs(share**0.5 - real**0.5))
    if (more := results.get("columns_off", 0) - len(list(named(results, "share")))) > 0:
        yield Finding(f"Shares are off in {more:,.0f} more column(s).", Severity.CLEAR)
    for text, share, _ in named(results, "tail"):
        yield Finding(f"A tail is too long: {text}.", Severity.CLEAR, share)
    for pair, ours, real in named(results, "correlation"):
        text = f"{pair} have a correlation of {ours:.2f} in samples, but {real:.2f} in real rows."
        yield Finding(f"A dependence is off: {text}", Severity.CLEAR, abs(ours - real) / 2)
    for event, happened, expected in named(results, "calibration", "due"):
        yield Finding(
            f"The probabilities are miscalibrated: where the model gives about {percent(expected)} "
            f"that {event}, that happens in {percent(happened)} of held-out rows.",
            Severity.GRAVE,
            abs(happened - expected),
        )


def passed_checks(results: Results) -> Iterator[Finding]:
    passed = []
    if "checked_columns" in results and not (results["columns_off"] or any(named(results, "tail"))):
        passed.append(f"the shares and tails of {results['checked_columns']:,.0f} column(s)")
    if "checked_rules" in results and not any(named(results, "rule")):
        passed.append(f"{results['checked_rules']:,.0f} rule(s) that real rows obey")
    if "calibration_error" in results and not any(named(results, "calibration")):
        passed.append("the calibration of the probabilities")
    if passed:
        yield Finding(f"No fault shows in {', or in '.join(passed)}.")
