"""Whole `lgan` processes, beside one that only imports what they can't do without."""

from pathlib import Path

import numpy as np
from common import python_process

import lgan
from suite.measuring import Row
from suite.tasks import run_folder


def _beside_import(library: str, *arguments: object, repeats: int = 1) -> Row:
    turns = [
        (python_process("-m", "lgan", *arguments), python_process("-c", f"import {library}"))
        for _ in range(repeats)
    ]
    own, bare = np.median([[run["seconds"] for run in turn] for turn in turns], 0).tolist()
    return {
        "s": own,
        "beside": f"import {library}",
        "beside it, s": bare,
        "more, s": own - bare,
        "ratio": own / bare,
        "peak MB": round(turns[0][0]["peak MB"]),
    }


def show_help() -> Row:
    return _beside_import("sys", "--help", repeats=5)


def sample(root: Path, task: str, n: int) -> Row:
    model = lgan.load(folder := run_folder(root, task))
    out = root / ("out.csv" if len(model.x_encoding.shape) == 1 else "out.npy")
    arguments = ["sample", folder, "-n", n, "--out", out]
    if model.y_encoding is not None:
        np.save(root / "given.npy", np.zeros((1, *model.y_encoding.shape)))
        arguments += ["--given", root / "given.npy"]
    return _beside_import("torch", *arguments)


def export(root: Path, task: str) -> Row:
    folder = run_folder(root, task)
    return _beside_import("torch._dynamo", "export", folder, "--out", root / "out.pt2")


def judge(root: Path, command: str, task: str, scale: int) -> Row:
    return _beside_import("lightning", command, run_folder(root, task, scale))
