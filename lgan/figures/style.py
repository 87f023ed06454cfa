"""Colours, grids, labels and rendering. Nothing here touches pyplot, so no display is needed."""

import io
import math
import warnings
from typing import Any, Literal

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from lgan.encoding.column import Column

REAL, GENERATED, BASELINE, INK = "#0072b2", "#d55e00", "#8c8c8c", "#222222"
LONGEST_LABEL = 32
MOST_LEVELS = 10


def plain(text: Any, longest: int = LONGEST_LABEL) -> str:
    """A user's name as a short label that matplotlib won't read as mathematics."""
    shown = "".join(letter if letter.isprintable() else " " for letter in str(text))
    if len(shown) > longest:
        shown = f"{shown[: longest // 2]}…{shown[-(longest // 2 - 1) :]}"
    return shown.replace("$", r"\$")


def grid(
    count: int, across: int = 4, size: tuple[float, float] = (3.0, 2.5), solid: int = 0
) -> tuple[Figure, list[Any]]:
    """A figure with `count` panels in rows of `across`. The first `solid` of them are 3-D."""
    across = min(across, count)
    down = math.ceil(count / across)
    figure = Figure((size[0] * across, size[1] * down), layout="constrained")
    panels: list[Any] = [
        figure.add_subplot(down, across, at + 1, projection="3d" if at < solid else None)
        for at in range(count)
    ]
    for axes in panels:
        axes.tick_params(labelsize=8)
        axes.locator_params(nbins=5)
        if axes.name == "3d":
            axes.set_box_aspect(None, zoom=0.88)
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panels


def legend(axes: Axes) -> None:
    axes.legend(fontsize=7, framealpha=0.7, edgecolor="none")


def level_names(column: Column) -> list[str]:
    return [plain(level, 14) for level in column.levels] + ["(missing)"] * (
        column.missing_share > 0
    )


def label_axis(axes: Any, side: str, column: Column, name: str | None = None) -> None:
    """Name the axis "x", "y" or "z", and show its ticks as categories or dates if they are."""
    axis = getattr(axes, f"{side}axis")
    axis.set_label_text(plain(column.name) if name is None else name, fontsize=9)
    if column.kind == "category":
        names = level_names(column)
        step = math.ceil(len(names) / MOST_LEVELS)
        axis.set_ticks(range(0, len(names), step), names[::step])
    elif column.kind != "number":
        axis.set_major_locator(MaxNLocator(3, integer=True))
        axis.set_major_formatter(FuncFormatter(lambda value, _: _moment(value, column)))
    if side == "x" and column.kind != "number":
        axes.tick_params("x", labelrotation=30)


def _moment(value: float, column: Column) -> str:
    try:
        return column.show(value).replace(" ", "\n", column.kind == "date")
    except OverflowError:  # An axis can reach past the year 9999.
        return ""


def render(figure: Figure, kind: Literal["png", "svg"]) -> bytes:
    """The figure as a file's bytes. SVG keeps text as text, so a browser can draw any script."""
    file = io.BytesIO()
    with warnings.catch_warnings(), matplotlib.rc_context({"svg.fonttype": "none"}):
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure.savefig(file, format=kind, dpi=110 if kind == "png" else 150)
    return file.getvalue()
