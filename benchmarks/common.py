"""What the benchmarks share: arguments, stored rows, tables and exact transport."""

import argparse
import json
import platform
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

# A child's peak memory starts at its parent's size, so a small process stands between them.
TIMER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""


def parser(description: str | None, data: bool = True) -> argparse.ArgumentParser:
    arguments = argparse.ArgumentParser(description=description)
    if data:
        arguments.add_argument("data", type=Path, help="the data folder: see docs/benchmarks.md")
    arguments.add_argument(
        "--only", nargs="*", default=[], help="run rows that have all these words"
    )
    arguments.add_argument("--out", type=Path, default=Path("runs/benchmarks"))
    return arguments


class Results:
    """Rows of one table. They are stored as they finish, so a long benchmark can run in parts."""

    def __init__(self, name: str, options: argparse.Namespace) -> None:
        self.path, self.only = options.out / f"{name}.jsonl", options.only
        options.out.mkdir(parents=True, exist_ok=True)
        threads = torch.get_num_threads()
        print(f"{platform.machine()}, torch {torch.__version__}, {threads} threads", flush=True)

    def run(self, measure: Callable[[], dict[str, Any]], **key: Any) -> None:
        """Measure the row that `key` names, unless --only leaves it out. `a|b` allows either."""
        words = set(map(str, key.values()))
        if not all(words & set(wanted.split("|")) for wanted in self.only):
            return
        row = {"key": key, "values": measure()}
        print(*key.values(), {name: _text(v) for name, v in row["values"].items()}, flush=True)
        with self.path.open("a") as file:
            print(json.dumps(row), file=file)

    def rows(self) -> list[dict[str, Any]]:
        """The latest result for each key."""
        lines = self.path.read_text().splitlines() if self.path.exists() else []
        latest = {str(row["key"]): row["key"] | row["values"] for row in map(json.loads, lines)}
        return list(latest.values())

    def print_table(self) -> None:
        rows = self.rows()
        names = list(dict.fromkeys(name for row in rows for name in row))
        for cells in (
            names,
            ["---"] * len(names),
            *([row.get(n, "") for n in names] for row in rows),
        ):
            print("|", " | ".join(map(_text, cells)), "|")


def _text(value: Any) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"


def timed(function: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    result = function()
    return result, time.perf_counter() - start


def typical_time(function: Callable[[], Any], seconds: float = 0.5) -> float:
    """The median time of a call, after one to warm up."""
    function()
    times: list[float] = []
    while len(times) < 3 or sum(times) < seconds:
        times.append(timed(function)[1])
    return float(np.median(times))


def python_process(*arguments: object) -> dict[str, float]:
    """The time and peak memory of a whole Python process."""
    line = [sys.executable, "-c", TIMER, sys.executable, *map(str, arguments)]
    seconds, peak = map(float, subprocess.check_output(line).split())
    return {"seconds": seconds, "peak MB": peak}


def exact_w2(x: Any, y: Any) -> float:
    """W2^2 between two clouds, by POT's network simplex."""
    import ot

    cost = ot.dist(np.asarray(x, dtype=float), np.asarray(y, dtype=float))
    return float(ot.emd2([], [], cost, numItermax=10**8))


def boosted_c2st(samples: Any, real: Any) -> float:
    """The cross-validated accuracy of gradient-boosted trees at telling two sets apart."""
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.model_selection import StratifiedKFold, cross_val_score

    size = min(len(samples), len(real))
    rows = np.concatenate([np.asarray(samples)[:size], np.asarray(real)[:size]])
    folds = StratifiedKFold(3, shuffle=True, random_state=0)
    classifier = HistGradientBoostingClassifier(random_state=0)
    return float(cross_val_score(classifier, rows, np.arange(2 * size) < size, cv=folds).mean())


def fit_lgan(*arguments: Any, **options: Any) -> Any:
    import lgan

    return lgan.fit(*arguments, enable_progress_bar=False, **options)


def warm_up() -> None:
    """Finish lgan's imports, so that fit times hold none, as the peers' don't."""
    fit_lgan(torch.randn(50, 2), max_steps=1)


def medians(rows: list[dict[str, float]]) -> dict[str, float]:
    return {name: float(np.median([row[name] for row in rows])) for name in rows[0]}
