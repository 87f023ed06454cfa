"""Exports a model as a `torch.export` program, which samples without lgan."""

import copy
import json
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from lgan.atomic import replacing
from lgan.encoding import Encoding, ImageEncoding, ShapedEncoding, Tabular
from lgan.encoding.column import Column
from lgan.errors import InputError
from lgan.model.cells import CellModel
from lgan.model.columns import decoded_columns
from lgan.model.sampler import Model
from lgan.operators import InverseProblem
from lgan.operators.callables import LinearCallable

COLUMNS_FILE = "columns.json"
# Tracing takes sizes of 0 and 1, and sizes that happen to be equal, for fixed facts.
EXAMPLE_DRAWS, EXAMPLE_CONDITIONS = 7, 5
SPARE_FACTOR, SPARE_ROWS = 2, 32


def export(model: Model, path: str | PathLike[str]) -> None:
    """Write a CPU program, which `torch.export.load(path).module()` makes callable.

    It is called with `n`, or with `n` and a tensor of conditions, and returns a tensor shaped like
    the samples of an array. Values are in the user's units, with categories as codes and missing
    values as NaN. The extra file "columns.json" names the columns and categories.
    """
    if Path(path).suffix != ".pt2":
        raise InputError(f"{path}: the name must end in .pt2, as torch.export.load expects.")
    # A subclass may have put its problem inside another encoder, or use it for consistency alone.
    parts = *model.modules(), getattr(model.consistency, "__self__", None)
    if any(isinstance(p, InverseProblem) and isinstance(p.linear, LinearCallable) for p in parts):
        raise InputError(
            "This model inverts your operator by autograd, which a program can't do. Subclass "
            "lgan.operators.Operator with a back_project of your own, or use model.save."
        )
    program, any_size = _Program(model), torch.export.Dim.DYNAMIC
    given = program.model.y_encoding
    example: tuple[Any, ...] = (EXAMPLE_DRAWS,)
    if given is not None:
        # The example is saved with the program, so it must not be a real row.
        typical = given.decode(torch.zeros(EXAMPLE_CONDITIONS, *given.shape)).double()
        example += (typical.reshape(-1, *_row_shape(given)),)
    sizes = (any_size, {0: any_size})[: len(example)]
    exported = torch.export.export(program, example, dynamic_shapes=sizes)
    columns = {"samples": _describe(model.x_encoding), "given": given and _describe(given)}
    with replacing(path) as file:
        torch.export.save(exported, file, extra_files={COLUMNS_FILE: json.dumps(columns)})


class _Program(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        # A hook's consistency step is a method of the training module, which is not to be copied.
        step = model.consistency
        is_hook = getattr(step, "__self__", None) is not model.condition_encoder
        self.model = copy.deepcopy(model, {id(step): step} if is_hook else {})
        self.model.cpu().eval().requires_grad_(False)
        if isinstance(self.model.x_encoding, ShapedEncoding):
            self.model.x_encoding.is_tensor = True

    def forward(self, n: int, given: Tensor | None = None) -> Tensor:
        model, encoding = self.model, self.model.x_encoding
        # Tracing rules out a size of 1 inside the networks, so a spare sample is drawn.
        count = n + 1
        if isinstance(model, CellModel):
            return self._table(model, n, given)
        if given is None:
            encoded = model(model.latent.draw(count, 1))[:, 0]
        else:
            draws = model.latent.draw(given.shape[0], count)
            encoded = model(draws, self._encode(given).to(draws.normals))
        decoded = encoding.decode(encoded)
        samples = encoding.present(decoded) if isinstance(encoding, ShapedEncoding) else decoded
        # Tracing assumes nothing about a size that depends on a tensor's values, as this one does.
        return samples.index_select(int(given is not None), torch.arange(count).nonzero()[:, 0])

    def _table(self, model: CellModel, n: int, given: Tensor | None) -> Tensor:
        """A program can't draw again, so it draws spare rows, and puts the valid ones first."""
        count = SPARE_FACTOR * n + SPARE_ROWS if model.rules else n + 1
        draws = model.latent.draw(1 if given is None else given.shape[0], count)
        y = None if given is None else self._encode(given).to(draws.normals)
        values, valid = model.x_encoding.completed(model.drawn(draws, y), [], set())
        rows = torch.stack(values[: len(model.x_encoding.columns)], 1).unflatten(0, (-1, count))
        order = (~valid).view(-1, count).int().argsort(dim=1, stable=True)
        order = order.index_select(1, torch.arange(n + 1).nonzero()[:, 0] - 1)
        samples = rows.gather(1, order[..., None].expand(-1, -1, rows.shape[2]))
        return samples[0] if given is None else samples

    def _encode(self, given: Tensor) -> Tensor:
        encoding = self.model.y_encoding
        assert encoding is not None
        # A sum takes any numeric type, where a traced cast accepts only that of its example.
        rows = given + torch.zeros(1, dtype=torch.float64)
        if isinstance(encoding, ImageEncoding):
            torch._assert_async(rows.isfinite().all(), "A condition is not finite.")
            return encoding.encode_read(rows)
        rows = rows.reshape(-1, len(encoding.names))
        columns = decoded_columns(encoding)
        counts = rows.new_tensor([len(column.levels) for column in columns])
        optional = torch.tensor([column.missing_share > 0 for column in columns])
        is_code = (rows == rows.round()) & (rows >= 0) & (rows < counts)
        valid = torch.where(counts > 0, is_code, rows.isfinite()) | (rows.isnan() & optional)
        torch._assert_async(
            valid.all(),
            f"A condition is not finite, or is not a category's code: see {COLUMNS_FILE}.",
        )
        is_array = isinstance(encoding, ShapedEncoding)
        return encoding.encode_read(rows.unflatten(1, encoding.shape) if is_array else rows)


def _row_shape(encoding: Encoding) -> tuple[int, ...]:
    if isinstance(encoding, Tabular):
        return (len(encoding.names),)
    return encoding.row_shape if isinstance(encoding, ShapedEncoding) else ()


def _describe(encoding: Encoding) -> dict[str, Any]:
    named = [] if isinstance(encoding, ImageEncoding) else decoded_columns(encoding)
    columns = [_describe_column(column) for column in named]
    return {"shape": _row_shape(encoding), "columns": columns}


def _describe_column(column: Column) -> dict[str, Any]:
    described = {"name": column.name, "kind": column.kind, "missing": column.missing_share > 0}
    if column.kind == "category":
        return {**described, "categories": column.levels}
    if column.kind == "number":
        return described
    return {**described, "seconds_per_unit": column.seconds_per_unit} | (
        {"wall_clock": True} if column.wall_clock else {}
    )
