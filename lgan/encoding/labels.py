"""Class labels as a condition: a 1-D array of strings, booleans or a few distinct integers."""

from dataclasses import asdict
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from lgan.encoding.arrays import as_array, as_numbers, has_long_integers
from lgan.encoding.base import INDICATOR_HEIGHT, Encoding
from lgan.encoding.fitting import fit_number
from lgan.encoding.names import Lookup, listing, merge_alike, suggestion
from lgan.encoding.spec import NumberSpec
from lgan.errors import InputError

MOST_CATEGORIES = 1000
_MOST_INTEGER_LABELS = 32


def are_labels(array: np.ndarray) -> bool:
    if array.ndim != 1:
        return False
    if array.dtype.kind == "O":
        return all(isinstance(label, str | bool) for label in array)
    if array.dtype.kind in "iuf":
        distinct = np.unique(as_numbers(array))
        few = 1 < len(distinct) <= min(_MOST_INTEGER_LABELS, len(array) / 2)
        return few and bool((distinct == np.rint(distinct)).all())
    return array.dtype.kind in "bUS"


def are_classes(values: Any) -> bool:
    """Whether a condition of images names classes: a single column of text or whole numbers."""
    if np.ndim(values) == 0 or np.shape(values)[1:] not in ((), (1,)):
        return False
    array = as_array(values).reshape(-1)
    return array.dtype.kind in "iu" or are_labels(array)


class LabelEncoding(Encoding):
    """One-hot labels. Integers may be counts, so they keep their value as a last column, and a
    new one is placed between its neighbours.
    """

    offsets: Tensor
    decoded_labels: Tensor

    def __init__(
        self, labels: list[Any], shares: list[float], number: NumberSpec | None, is_tensor: bool
    ) -> None:
        super().__init__()
        self.labels, self.shares, self.number, self.is_tensor = labels, shares, number, is_tensor
        self.shape = (len(labels) + (number is not None),)
        self.names = ["label"]
        self.keep("offsets", [INDICATOR_HEIGHT * share for share in shares], torch.float32)
        self.keep("decoded_labels", labels if number else range(len(labels)))

    @classmethod
    def fit(cls, values: Any, categorical: bool = False) -> Self:
        """With `categorical`, integers are mere names, with no order and nothing between them."""
        array = as_array(values).reshape(-1)
        numeric = array.dtype.kind in "iuf" and not (categorical or has_long_integers(array))
        labels, sizes = np.unique(_comparable(array), return_counts=True)
        counts = dict(zip(labels.tolist(), sizes.tolist(), strict=True))
        merge_alike(counts)
        if len(counts) > MOST_CATEGORIES:
            raise InputError(
                f"the condition has {len(counts):,} distinct labels and the limit is "
                f"{MOST_CATEGORIES:,}: group them, or pass quantities as floats"
            )
        number = fit_number(array, "label", given=True) if numeric else None
        shares = [count / len(array) for count in counts.values()]
        return cls(list(counts), shares, number, isinstance(values, Tensor))

    @classmethod
    def restore(cls, description: dict[str, Any]) -> Self:
        number = description["number"] and NumberSpec.restore(description["number"])
        return cls(description["labels"], description["shares"], number, description["is_tensor"])

    def describe(self) -> dict[str, Any]:
        return {
            "type": "labels",
            "labels": list(self.labels),
            "shares": list(self.shares),
            "number": asdict(self.number) if self.number else None,
            "is_tensor": self.is_tensor,
        }

    def encode(self, values: Any, seed: int = 0) -> Tensor:
        return self.on_cpu().encode_read(self.read(values))

    def read(self, values: Any) -> Tensor:
        labels = self._column(values)
        read = torch.from_numpy(labels.astype(float)) if self.number else self._positions(labels)
        return read.double()[:, None]

    def encode_read(self, rows: Tensor, noise: torch.Generator | None = None) -> Tensor:
        known, count, positions, extra = self.decoded_labels, len(self.labels), rows, []
        if self.number:
            positions = ((rows - known[:-1]) / known.diff()).clamp(0, 1).sum(1, keepdim=True)
            # In ranks where there are labels, so that one far label doesn't flatten the others.
            beyond = (rows - rows.clamp(self.labels[0], self.labels[-1])) / self.number.scale
            ranks = positions - float(np.dot(self.shares, range(count)))
            extra = [(ranks * 3 / count + beyond.asinh()).float()]
        nearness = (1 - (positions.float() - torch.arange(count, device=rows.device)).abs()).relu()
        return torch.cat([nearness * INDICATOR_HEIGHT - self.offsets, *extra], 1)

    def constrain(self, encoded: Tensor) -> Tensor:
        return encoded

    def decode(self, encoded: Tensor) -> Tensor:
        """Integer labels as themselves, and others as their position among the sorted labels."""
        scores = encoded[..., : len(self.labels)] + self.offsets
        return self.decoded_labels[scores.argmax(-1, keepdim=True)]

    def present(self, decoded: Tensor) -> Any:
        is_unsigned = isinstance(self.labels[-1], int) and self.labels[-1] >= 2**63
        known = np.array(self.labels, np.uint64 if is_unsigned else None)
        values = decoded.detach().cpu().squeeze(-1).numpy()
        labels = values.astype(known.dtype) if self.number else known[values.astype(int)]
        return torch.as_tensor(labels) if self.is_tensor else labels

    def outside(self, values: Any) -> list[str]:
        message = self.number and self.number.outside(self._column(values), "label")
        return [message] if message else []

    def summary(self) -> list[str]:
        return [f"label: {len(self.labels)} classes ({listing(self.labels)})"]

    def _column(self, values: Any) -> np.ndarray:
        array = as_numbers(values) if self.number else np.atleast_1d(as_array(values))
        if array.size == 0 or array.shape[1:] not in ((), (1,)):
            raise InputError(
                f"the condition has shape {array.shape}, but the model was fitted on one label "
                "for each row, shape (n,)"
            )
        return array.reshape(-1)

    def _positions(self, labels: np.ndarray) -> Tensor:
        if isinstance(self.labels[0], bool) and np.isin(labels, (0, 1)).all():
            labels = labels.astype(bool)
        distinct, inverse = np.unique(_comparable(labels), return_inverse=True)
        lookup = Lookup(self.labels)
        positions = np.array([lookup.position(label) for label in distinct.tolist()])[inverse]
        if (positions < 0).any():
            row = int(positions.argmin())
            raise InputError(
                f"row {row} (counting from 0) of the condition holds {str(labels[row])!r}, a label "
                f"not seen in training: {suggestion(labels[row], self.labels)}"
            )
        return torch.from_numpy(positions)


def _comparable(labels: np.ndarray) -> np.ndarray:
    return labels.astype(str) if labels.dtype.kind in "OS" else labels
