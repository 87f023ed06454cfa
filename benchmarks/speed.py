"""Every feature through every interface, at its usual size and ten times that, beside a peer.

It makes its own data. Each ratio is lgan's time over the other's, with the two taking turns.
"""

import logging
import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from itertools import product
from pathlib import Path
from typing import Any

from common import Results, parser
from suite import commands, functions, sampling, training
from suite.measuring import Row, isolated
from suite.tasks import TASKS, ensure_run

# A row's name, the call that measures it, and the (task, scale) whose run folder that opens.
Plan = Iterator[tuple[Row, Callable[[], Row], tuple[str, int] | None]]
SCALES = 1, 10
# What lgan imports on first use. Imported before the forks, they are in no row's time.
LATE_IMPORTS = "torch._dynamo", "wandb", "lgan.api", "lgan.cli.training", "lgan.figures"


def function_rows(root: Path) -> Plan:
    for (name, function), scale in product(functions.FUNCTIONS.items(), SCALES):
        for interface in ["function"] + ["class"] * (function.metric is not None):
            key = {"feature": name, "rows": scale * function.rows, "interface": interface}
            yield key, partial(functions.measure, *key.values()), None


def training_rows(root: Path) -> Plan:
    for (name, task), scale, interface in product(TASKS.items(), SCALES, training.INTERFACES):
        key = {"task": name, "rows": scale * task.rows, "interface": interface}
        yield key, partial(training.measure, root, name, scale, interface), None


def sampling_rows(root: Path) -> Plan:
    for name, requests in sampling.REQUESTS.items():
        for conditions, n in requests:
            key = {"model": name, "conditions": conditions, "n": n}
            yield key, partial(sampling.sample, root, *key.values()), (name, 1)


def model_rows(root: Path) -> Plan:
    for scale in SCALES:
        for call, size, run in (
            (sampling.predict, 100 * scale, ("conditional", 1)),
            (sampling.exported, 1_000 * scale, ("unconditional", 1)),
            (sampling.save, scale, ("table", scale)),
            (sampling.load, scale, ("table", scale)),
            (sampling.export, scale, ("table", scale)),
        ):
            yield {"call": call.__name__, "size": f"{scale}x"}, partial(call, root, size), run


def command_rows(root: Path) -> Plan:
    def key(command: str, task: str = "", size: Any = "") -> Row:
        return {"command": command, "task": task, "size": size}

    yield key("--help"), commands.show_help, None
    for task, n in product(("unconditional", "table", "conditional", "images"), (1_000, 10_000)):
        yield key("sample", task, n), partial(commands.sample, root, task, n), (task, 1)
    yield key("export", "table"), partial(commands.export, root, "table"), ("table", 1)
    for command, scale in product(("test", "report"), SCALES):
        measure = partial(commands.judge, root, command, "table", scale)
        yield key(command, "table", scale * TASKS["table"].rows), measure, ("table", scale)


TABLES = {
    "functions": function_rows,
    "training": training_rows,
    "sampling": sampling_rows,
    "model": model_rows,
    "commands": command_rows,
}


def measured(root: Path, measure: Callable[[], Row], run: tuple[str, int] | None) -> Row:
    if run is not None:
        isolated(ensure_run, root, *run)
    return isolated(measure)


def main() -> None:
    arguments = parser(__doc__, data=False)
    arguments.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    options = arguments.parse_args()
    for name in LATE_IMPORTS:
        import_module(name)
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    tables = {name: Results(f"speed_{name}", options) for name in options.tables}
    with tempfile.TemporaryDirectory() as folder:
        for name, results in tables.items():
            for key, measure, run in TABLES[name](Path(folder)):
                results.run(partial(measured, Path(folder), measure, run), **key)
    for name, results in tables.items():
        print(f"\n{name.capitalize()}\n")
        results.print_table()


if __name__ == "__main__":
    main()
