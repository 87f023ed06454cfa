"""Plants faults in real rows, and counts how often the verdict names them.

A trial deals 3,000 rows as a user's table, of which a tenth is held out, and 3,000 others as the
samples. With no fault planted, any finding is a false alarm.
"""

import warnings
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from common import Results, fit_lgan, parser, timed, warm_up

import lgan
from lgan.metrics import evaluate_conditional, evaluate_model, evaluate_samples, findings

ROWS, HELD_OUT, DRAWS = 3_000, 300, 400
# For each table: two numbers to add up, of which the first is also predicted, a column to shuffle,
# and the rows of a rare flag and of a mode.
TABLES = {
    "adult": ("age", "hours_per_week", "relationship", "capital_loss > 1900", "age > 58"),
    "diamonds": ("depth", "table", "price", "cut == 'Fair'", "carat > 1.5"),
    "magic": ("fLength", "fWidth", "fConc", "fSize > 3.9", "fAlpha > 70"),
    "california": (
        "population",
        "households",
        "latitude",
        "median_income > 8.3",
        "latitude > 38.5",
    ),
    "default": ("BILL_AMT1", "PAY_AMT2", "BILL_AMT3", "AGE > 56", "LIMIT_BAL > 360000"),
}


def read(data: Path, name: str) -> pd.DataFrame:
    """The table, with the sum of two of its columns and a rare flag."""
    frame = pd.read_csv(data / "tables" / f"{name}.csv").drop(columns="rownames", errors="ignore")
    first, second, _, flagged, _ = TABLES[name]
    share = frame.eval(flagged).mean()
    # The flag is at random, so that doubling it breaks nothing else.
    flag = np.random.default_rng(0).random(len(frame)) < share
    return frame.assign(total=(frame[first] + frame[second]).round(4), flag=flag)


def planted(
    fault: str, name: str, samples: pd.DataFrame, train: pd.DataFrame, random: np.random.Generator
) -> tuple[pd.DataFrame, str]:
    """The samples with the fault, and what a finding must say in order to name it."""
    _, _, shuffled, _, mode = TABLES[name]
    some = random.random(len(samples))
    if fault == "broken_sum":
        off = (some < 0.1) * np.ceil(0.02 * samples.total.abs() + 1).astype(samples.total.dtype)
        return samples.assign(total=samples.total + off), "break a rule"
    if fault == "shuffled_column":
        return samples.assign(**{shuffled: random.permutation(samples[shuffled])}), shuffled
    if fault == "doubled_flag":
        return samples.assign(flag=samples.flag | (some < train.flag.mean())), "flag is True"
    if fault == "lost_mode":
        return samples[~samples.eval(mode)], f"{mode.split()[0]} is over"
    if fault == "copied_rows":
        copies = train.sample(len(samples) // 20, random_state=random)
        return pd.concat([samples[len(copies) :], copies]), "Real rows come back"
    return samples, ""


def whole_rows(frame: pd.DataFrame, name: str, fault: str, random: np.random.Generator) -> bool:
    rows = frame.sample(2 * ROWS, random_state=random, ignore_index=True)
    test, train = rows[:HELD_OUT], rows[HELD_OUT:ROWS]
    samples, words = planted(fault, name, rows[ROWS:], train, random)
    return says(evaluate_samples(samples, train, test), words)


def predictions(frame: pd.DataFrame, name: str) -> torch.Tensor:
    """A fitted model's draws of one number, at real rows that it never saw."""
    target, rows = TABLES[name][0], frame.drop(columns="total").sample(2 * ROWS, random_state=0)
    drawn = fit_lgan(rows[:ROWS], target=target).sample(2 * DRAWS, rows[ROWS:].drop(columns=target))
    return torch.tensor(drawn[target].to_numpy(float)).view(ROWS, -1)


def intervals(draws: Callable[[], torch.Tensor], width: float, random: np.random.Generator) -> bool:
    """With one more draw as the truth, the others are calibrated until they are narrowed."""
    drawn = draws()[random.permutation(ROWS)[:HELD_OUT]][:, random.permutation(2 * DRAWS)]
    middle = drawn.median(1, keepdim=True).values
    results = evaluate_conditional(middle + width * (drawn[:, 1:DRAWS] - middle), drawn[:, 0])
    return says(results, "too narrow" * (width < 1))


def says(results: dict[str, float], words: str) -> bool:
    return any(finding.severity and words in finding.text for finding in findings(results))


def counted(trial: Callable[[np.random.Generator], bool], trials: int, seed: int) -> dict[str, int]:
    named = sum(trial(np.random.default_rng([seed, at])) for at in range(trials))
    return {"named": named, "trials": trials}


def patients(count: int, random: np.random.Generator) -> pd.DataFrame:
    """Eight visits each. Part of the pressure is a patient's own, which no column explains."""
    of_row = np.repeat(np.arange(count), 8)
    own, *baseline = random.normal(size=(7, count)).round(2)[:, of_row]
    dose = random.uniform(0, 10, len(of_row))
    pressure = 130 + 5 * baseline[0] + 3 * np.abs(baseline[1]) - dose + 8 * own
    columns = {f"baseline_{at}": values for at, values in enumerate(baseline)}
    pressure += random.normal(0, 4, len(of_row))
    return pd.DataFrame({"patient": of_row, **columns, "dose": dose, "pressure": pressure})


def grouped(seed: int, stated: bool) -> dict[str, float]:
    """How much 90% intervals cover of new patients, and how much the verdict says."""
    random = np.random.default_rng(seed)
    frame, new = patients(1_000, random), patients(2_000, random)
    groups = frame.pop("patient")
    data = lgan.ArrayDataModule(
        frame, target="pressure", groups=groups if stated else None, seed=seed
    )
    model = fit_lgan(data, seed=seed)
    low, high = model.predict(new, [0.05, 0.95], 400)[["pressure_q0.05", "pressure_q0.95"]].values.T
    covered = np.mean((low <= new.pressure) & (new.pressure <= high))
    return {"new %": 100 * covered, "verdict %": 100 * evaluate_model(model, data)["coverage_90"]}


def cost(frame: pd.DataFrame, target: str | None) -> dict[str, float]:
    data = lgan.ArrayDataModule(frame.sample(ROWS, random_state=0), target=target)
    model, fitting = timed(lambda: fit_lgan(data))
    judging = timed(lambda: evaluate_model(model, data))[1]
    return {"fit s": fitting, "verdict s": judging, "ratio": judging / fitting}


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--trials", type=int, default=20, help="for each table with no fault")
    arguments.add_argument("--seed", type=int, default=1)
    options = arguments.parse_args()
    faults, groups, costs = (
        Results(name, options) for name in ("faults", "groups", "verdict_cost")
    )
    warm_up()
    warnings.simplefilter("ignore")  # New rows pass the old ranges, and unstated groups are meant.
    for name in TABLES:
        frame = read(options.data, name)
        trials = {
            fault: partial(whole_rows, frame, name, fault)
            for fault in ("none", "broken_sum", "shuffled_column", "doubled_flag", "lost_mode")
        }
        trials["copied_rows"] = partial(whole_rows, frame, name, "copied_rows")
        draws = cache(partial(predictions, frame, name))
        trials["right_intervals"] = partial(intervals, draws, 1.0)
        trials["narrow_intervals"] = partial(intervals, draws, 0.8)
        for fault, trial in trials.items():
            count = (
                options.trials if fault == "none" or "intervals" in fault else options.trials // 5
            )
            faults.run(partial(counted, trial, count, options.seed), table=name, fault=fault)
        costs.run(partial(cost, frame, None), part="cost", table=name, target="none")
    costs.run(partial(cost, frame, "AGE"), part="cost", table=name, target="AGE")
    for seed in range(options.seed, options.seed + 3):
        for stated in True, False:
            groups.run(partial(grouped, seed, stated), part="groups", seed=seed, stated=stated)
    for results in faults, costs, groups:
        results.print_table()


if __name__ == "__main__":
    main()
