"""Starts a table's latent with independent columns, each with its own shares."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.special import ndtr, ndtri

from lgan.encoding import CellEncoding
from lgan.encoding.cells import SPAN
from lgan.latents.cells import FREQUENCIES, CellParticles
from lgan.latents.smoothing import smoothed_counts
from lgan.nets.cells import COMPONENTS, IMPOSSIBLE

FAR, APART = 30.0, 1e-5
MOSTLY_POSITIVE, WIDEST_BUMP = 0.99, 0.1
PROBED_ROWS, PROBED_COLUMNS = 8_000, 100
COMMON, MOST_OUTPUTS = 0.02, 12
# A wave must explain this many times more of some other column than chance does.
LEAST_SIGNAL = 5.5


def empty_particles(encoding: CellEncoding, y_dim: int, width: int, depth: int) -> CellParticles:
    cells = encoding.cells
    copies = [
        [at, cell, source]
        for at, each in enumerate(cells)
        for cell, source in enumerate(each.copies, len(each.low) + each.missing)
    ]
    return CellParticles(
        len(cells),
        len(encoding.rules.drawn),
        [each.ordered for each in cells],
        [each.size for each in cells],
        [len(each.low) if each.missing else -1 for each in cells],
        copies,
        y_dim,
        width,
        depth,
    )


@torch.no_grad()
def start_particles(
    latent: CellParticles, encoding: CellEncoding, x: Tensor, y: Tensor | None
) -> None:
    """Give the columns their own shares, and any regressions. `x` and `y` are some encoded rows."""
    latent.ends.copy_((encoding.ends - 0.5) * SPAN)
    latent.centres.copy_((encoding.ends - encoding.widths / 2 - 0.5) * SPAN)
    latent.widths.copy_(encoding.widths * SPAN * (encoding.low < encoding.high))
    middles = (encoding.low + encoding.high) / 2
    for at, (column, _, source) in enumerate(latent.copies):
        nearest = torch.searchsorted(encoding.borders[column], middles[source].nan_to_num())
        latent.copied[at] = encoding.by_value[column, nearest]
    if latent.condition is not None and y is not None:
        latent.condition.intervals.fit(_outputs(latent, x), y.flatten(1))
    x = x[:PROBED_ROWS]
    cells, probed = latent.cells_of(x), x[:, :PROBED_COLUMNS].double()
    on_values = {}
    for at, each in enumerate(encoding.cells):
        counts = wanted_counts(encoding, at, torch.tensor(each.counts))
        is_level = each.column < len(encoding.columns) and not encoding.columns[each.column].number
        scale = None
        if not is_level and len(each.low) > 1:
            values, own = middles[at, : len(each.low)], counts[: len(each.low)]
            scale = _value_scale(values, own, each.ordered)
            features = latent.features[at, : len(each.low)].copy_(_features(values, own, scale))
            others = probed[:, torch.arange(probed.shape[1]) != at]
            features[:, 2:] *= _amplitudes(latent.features[at, cells[at]], others)
        if at < latent.drawn:
            bias = latent.net.choice_bias(at).fill_(IMPOSSIBLE)
            shares = choice_shares(counts, each.ordered)
            bias[: len(shares)] = shares.log().clamp(min=IMPOSSIBLE)
            edges, last = latent.edges[:, at], each.ordered
            edges[:] = FAR + torch.arange(edges.shape[1])
            edges[:, : last + 1] = _normal_edges(counts[:last])
            if scale is not None and last > 1:
                between = scale((encoding.high[at, : last - 1] + encoding.low[at, 1:last]) / 2)
                edges[1, 1:last], on_values[at] = between, counts[:last]
    latent.fit_regression(cells)
    for at, counts in on_values.items():
        residual = 1.0 if latent.regression is None else float(latent.regression.residuals[0, at])
        bandwidth = min(WIDEST_BUMP, residual / 2)
        centres, edges = latent.features[at, : len(counts), 1], latent.edges[1, at, 1 : len(counts)]
        edges.copy_(_without_bumps(edges, centres, counts, bandwidth))


def _outputs(latent: CellParticles, x: Tensor) -> Tensor:
    """What there is to predict: each ordered column, and whether a row is in a common cell."""
    cells, outputs = latent.cells_of(x), []
    for at in range(latent.drawn):
        ordered, counts = latent.config["ordered"][at], cells[at].bincount()
        common = (counts[ordered:] > COMMON * len(x)).nonzero()[:, 0] + ordered
        outputs += [x[:, at]] * bool(ordered) + [cells[at] == cell for cell in common]
    return torch.stack([each.to(x) for each in outputs[:MOST_OUTPUTS] or x.T[:1]], 1)


def _without_bumps(edges: Tensor, centres: Tensor, counts: Tensor, bandwidth: float) -> Tensor:
    """Edges between which a smooth density gives each cell its count.

    A mixture can't follow bumps and gaps that are narrower than its components, so they are put
    into the cells' widths.
    """
    shares, edges = counts / counts.sum(), edges.double()
    smooth = ndtr((edges[:, None] - centres) / bandwidth) @ shares
    moved = np.interp(shares.cumsum(0)[:-1], smooth, edges)
    return torch.from_numpy(moved) + APART * torch.arange(len(edges))


def wanted_counts(encoding: CellEncoding, at: int, counts: Tensor) -> Tensor:
    """What the model should give each cell of a column, in rows."""
    each, counts = encoding.cells[at], counts.double().cpu() + 0.01
    if each.ordered > 1:
        low, high = np.array(each.low), np.array(each.high)
        order = low.argsort()
        gaps = np.pad(low[order][1:] - high[order][:-1], 1, "edge")
        widths = np.where(high > low, high - low, (gaps[:-1] + gaps[1:])[order.argsort()] / 2)
        ordered = slice(each.ordered)
        counts[ordered] = torch.tensor(smoothed_counts(counts[ordered].numpy(), widths[ordered]))
    return counts[: each.size]


def _ranks(middles: Tensor, counts: Tensor) -> Tensor:
    order = middles.argsort()
    return ((counts[order].cumsum(0) - counts[order] / 2) / counts.sum())[order.argsort()]


def _value_scale(middles: Tensor, counts: Tensor, ordered: int) -> Callable[[Tensor], Tensor]:
    """A smooth map to about unit scale. For positive values, products become sums on it."""
    middles, counts = (part[: ordered if ordered > 1 else None] for part in (middles, counts))
    is_positive = middles > 0
    has_logs = counts[is_positive].sum() > MOSTLY_POSITIVE * counts.sum()
    least = float(middles[is_positive].min()) if has_logs else 0.0

    def bent(values: Tensor) -> Tensor:
        return values.clamp(min=least / 2).log() if least > 0 else values

    ranks, order = _ranks(middles, counts), middles.argsort()
    low, median, high = np.interp([0.1, 0.5, 0.9], ranks[order], bent(middles)[order])
    unit = (high - low) / 2.5 or float(bent(middles).std()) or 1.0
    knee = 24.0 if least > 0 else 2.0
    return lambda values: (knee * ((bent(values) - median) / unit / knee).asinh()).clamp(-12, 12)


def _features(middles: Tensor, counts: Tensor, scale: Callable[[Tensor], Tensor]) -> Tensor:
    """Each cell's normal score, its scaled value, and waves of its rank."""
    ranks = _ranks(middles, counts)
    phases = 2 * math.pi * ranks[:, None] * torch.tensor(FREQUENCIES)
    waves = torch.stack([phases.sin(), phases.cos()], 2)
    waves *= 3 * torch.tensor(FREQUENCIES)[:, None] < len(middles)
    return torch.cat([torch.stack([ndtri(ranks), scale(middles)], 1), waves.flatten(1)], 1)


def _amplitudes(features: Tensor, others: Tensor) -> Tensor:
    """Quick waves let the network memorise rows, so a column keeps only those that tell."""
    amplitudes = torch.zeros(len(FREQUENCIES))
    if others.shape[1] and len(features) > 4 * features.shape[1]:
        design = torch.cat([torch.ones_like(features[:, :1]), features], 1).double()
        basis = torch.linalg.qr(design).Q * design.any(0)
        explained = basis.T @ others
        noise = (others.square().sum(0) - explained.square().sum(0)).relu() / len(others) + 1e-9
        signals = (explained[3:].square() / noise).unflatten(0, (-1, 2)).mean(1).amax(1)
        least = LEAST_SIGNAL + math.log(others.shape[1])
        amplitudes = (1 - least / signals).relu().sqrt() * torch.tensor(FREQUENCIES).rsqrt()
    amplitudes[0] = 1
    return amplitudes.repeat_interleave(2)


def choice_shares(counts: Tensor, ordered: int) -> Tensor:
    """Of each component, and then of each unordered cell."""
    along = (counts[:ordered].sum() / COMPONENTS).expand(COMPONENTS)
    return torch.cat([along, counts[ordered:]]) / counts.sum()


def _normal_edges(counts: Tensor) -> Tensor:
    shares = torch.cat([counts.new_zeros(1), counts.cumsum(0)]) / counts.sum().clamp(min=1e-9)
    return ndtri(shares.clamp(0, 1)).clamp(-FAR, FAR)
