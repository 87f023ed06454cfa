"""The fitted maps of many numeric columns, applied together."""

import copy
import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from lgan.encoding.atoms import AtomMap
from lgan.encoding.base import Constants
from lgan.encoding.spec import NumberSpec

_TAIL_SOFTNESS = 0.5
# Noise stays clear of an interval's ends, where float32 could tip it into the next one.
_NOISE_WIDTH = 0.98


class NumberMap(Constants):
    """Encodes and decodes columns laid out in `shape`, which broadcasts against the rows.

    A stage that no column needs is skipped, so plain real columns decode in one multiply-add.
    """

    centre: Tensor
    scale: Tensor
    bend_origin: Tensor
    bend_width: Tensor
    low_knee: Tensor
    high_knee: Tensor
    grid: Tensor
    power: Tensor
    low: Tensor
    high: Tensor
    low_mirror: Tensor
    high_mirror: Tensor
    encoded_low: Tensor
    encoded_high: Tensor
    lowest_standardised: Tensor
    highest_standardised: Tensor

    def __init__(self, specs: list[NumberSpec], shape: tuple[int, ...]) -> None:
        super().__init__()

        def gather(read: Callable[[NumberSpec], float]) -> Tensor:
            return torch.tensor([read(spec) for spec in specs], dtype=torch.float64).reshape(shape)

        self.keep("centre", gather(lambda spec: spec.centre))
        self.keep("scale", gather(lambda spec: spec.scale))
        self.keep("bend_origin", gather(lambda spec: spec.bend_origin))
        self.keep("bend_width", gather(lambda spec: spec.bend_width))
        self.keep("low_knee", gather(lambda spec: spec.low.knee))
        self.keep("high_knee", gather(lambda spec: spec.high.knee))
        self.keep("grid", gather(lambda spec: spec.grid))
        self.keep("power", gather(lambda spec: 10**spec.decimals))
        self.keep("low", gather(lambda spec: spec.low.bound))
        self.keep("high", gather(lambda spec: spec.high.bound))
        self.keep("low_mirror", gather(lambda spec: not spec.low.holds_atom), torch.float32)
        self.keep("high_mirror", gather(lambda spec: not spec.high.holds_atom), torch.float32)
        edges = [edge for spec in specs for edge in (spec.low, spec.high)]
        self.any_bent = any(spec.bend_width for spec in specs)
        self.any_grid = any(spec.grid for spec in specs)
        self.any_knee = any(math.isfinite(edge.knee) for edge in edges)
        self.any_bound = any(math.isfinite(edge.bound) for edge in edges)
        self.any_edge_atom = any(edge.holds_atom for edge in edges)

        self.atom_columns = [column for column, spec in enumerate(specs) if spec.atoms]
        self.atom_maps = nn.ModuleList(_atom_map(specs[column]) for column in self.atom_columns)

        # Undoing a logarithm explodes, so those tails end a little past the training extreme.
        bent = self.bend_width > 0
        lowest = self._standardise(gather(lambda spec: spec.low.seen)) - 1
        highest = self._standardise(gather(lambda spec: spec.high.seen)) + 1
        self.keep("lowest_standardised", lowest.where(bent | self.low_knee.isfinite(), -math.inf))
        self.keep("highest_standardised", highest.where(bent | self.high_knee.isfinite(), math.inf))
        for name, bound, end in (("encoded_low", self.low, 0.0), ("encoded_high", self.high, 1.0)):
            encoded = self._encode(bound, torch.full_like(bound, end))
            self.keep(name, encoded.where(bound.isfinite(), bound), torch.float32)

    def encode(self, values: Tensor, noise: torch.Generator | None) -> Tensor:
        """float64 values to float32, with discrete values spread over their intervals."""
        uniform = values.new_tensor(0.5).expand_as(values)
        if noise is not None and (self.any_grid or self.atom_columns):
            uniform = uniform + _NOISE_WIDTH * (torch.rand(values.shape, generator=noise) - 0.5)
        return self._encode(values, uniform).float()

    def constrain(self, encoded: Tensor) -> Tensor:
        if not self.any_bound:
            return encoded
        low, high = self.encoded_low.to(encoded.dtype), self.encoded_high.to(encoded.dtype)
        inside = encoded.clamp(low, high)
        excess = encoded - inside
        if self.any_edge_atom:
            excess = excess * torch.where(excess < 0, self.low_mirror, self.high_mirror).to(low)
        return (inside - excess).clamp(low, high)

    def walls(self) -> Tensor:
        low = self.encoded_low.where(self.low_mirror > 0, -math.inf)
        return torch.stack([low, self.encoded_high.where(self.high_mirror > 0, math.inf)])

    def decode(self, encoded: Tensor) -> Tensor:
        """Valid float64 values."""
        encoded = self.constrain(encoded.float() if encoded.itemsize < 4 else encoded)
        standardised = encoded.to(torch.float64, copy=bool(self.atom_columns))
        hits = []
        for column, atoms in self._atoms():
            standardised[..., column], hit = atoms.close(encoded[..., column].double())
            hits.append(hit)
        values = self._unstandardise(standardised)
        if self.any_grid:
            multiples = (values * self.power / self.grid.clamp(min=1)).round()
            # Dividing by the power of ten gives the float that the decimal itself parses to.
            values = torch.where(self.grid > 0, multiples * self.grid / self.power + 0.0, values)
        for column, hit in zip(self.atom_columns, hits, strict=True):
            values[..., column] = torch.where(hit.isnan(), values[..., column], hit)
        if self.any_edge_atom:
            values = torch.where(encoded <= self.encoded_low, self.low, values)
            values = torch.where(encoded >= self.encoded_high, self.high, values)
        return values.clamp(self.low, self.high) if self.any_bound else values

    def _atoms(self) -> list[tuple[int, AtomMap]]:
        maps = [atoms for atoms in self.atom_maps if isinstance(atoms, AtomMap)]
        return list(zip(self.atom_columns, maps, strict=True))

    def _encode(self, values: Tensor, uniform: Tensor) -> Tensor:
        spread = values
        if self.any_grid:
            # A pile at an edge stays a point: clamping makes one for free, unlike a narrow spike.
            piled = (values == self.low) & (self.low_mirror == 0)
            piled |= (values == self.high) & (self.high_mirror == 0)
            spread = values + (uniform - 0.5) * (self.grid / self.power) * ~piled
        encoded = self._standardise(spread)
        for column, atoms in self._atoms():
            at = (..., column)
            encoded[at] = atoms.open(values[at], encoded[at], uniform[at])
        return encoded

    def _standardise(self, values: Tensor) -> Tensor:
        if self.any_bent:
            bent = torch.asinh((values - self.bend_origin) / self.bend_width)
            values = torch.where(self.bend_width > 0, bent, values)
        return self._reshape_tails((values - self.centre) / self.scale, torch.log1p)

    def _unstandardise(self, standardised: Tensor) -> Tensor:
        if self.any_bent or self.any_knee:
            standardised = standardised.clamp(self.lowest_standardised, self.highest_standardised)
        standardised = self._reshape_tails(standardised, torch.expm1)
        values = torch.addcmul(self.centre, standardised, self.scale)
        if self.any_bent:
            bent = self.bend_width > 0
            unbent = self.bend_origin + self.bend_width * torch.sinh(values * bent)
            values = torch.where(bent, unbent, values)
        return values

    def _reshape_tails(self, standardised: Tensor, curve: Callable[[Tensor], Tensor]) -> Tensor:
        if not self.any_knee:
            return standardised
        bulk = standardised.clamp(self.low_knee, self.high_knee)
        excess = standardised - bulk
        return bulk + excess.sign() * _TAIL_SOFTNESS * curve(excess.abs() / _TAIL_SOFTNESS)


def _atom_map(spec: NumberSpec) -> AtomMap:
    smooth = copy.copy(spec)
    smooth.atoms = []
    atoms = torch.tensor(spec.atoms, dtype=torch.float64)
    return AtomMap(spec, NumberMap([smooth], (1,))._standardise(atoms))
