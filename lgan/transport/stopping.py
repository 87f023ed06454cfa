"""When the marginals are close enough.

The allowance is for the worst case, in which all the misplaced mass must cross the whole cloud.
Error that cancels among neighbours moves mass only a short way, so it may be much larger.
"""

import math

import torch
from torch import Tensor

from lgan.transport.iterate import DualIterate
from lgan.transport.newton import FIRST_BUMPS, Newton

# However well the error cancels, it counts as if it did so only within this many regions.
FEWEST_REGIONS = 8
# Bumps overlap, so they show only a part of the mass that must cross between clusters.
BUMP_BLUR = 3.0


def excess_error(state: DualIterate, newton: Newton, allowed: Tensor) -> float:
    """The worst problem's error, over what is allowed or what rounding leaves."""
    finest = 16 * torch.finfo(allowed.dtype).eps
    if newton.direct:
        return float((state.error / allowed.clamp(min=finest)).amax())
    leniency = math.sqrt(state.b.shape[2] / (FEWEST_REGIONS if state.truncated else FIRST_BUMPS))
    local = float((state.error / (leniency * allowed).clamp(min=finest)).amax())
    if state.truncated:
        crossing = 2 * state.kernel.transport_bound(state.residual) / state.total_mass()
    elif local > 1:  # An easy problem builds its bumps only at the end.
        return local
    else:
        regional = map(newton.space.restrict, (state.residual, state.spread))
        crossing = BUMP_BLUR * state.relative_size(*regional)
    return max(local, float((crossing.fmin(state.error) / allowed.clamp(min=finest / 2)).amax()))
