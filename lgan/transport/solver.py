"""The one iteration that solves entropic transport, on any kernel operator.

The row potential is eliminated, which leaves a concave problem in the column potential. Scaling
(Sinkhorn) steps run while they converge quickly, and damped Newton steps take over when they
don't. eps is annealed from a value where the problem is easy, on merged points if there are many.
"""

import math
from collections.abc import Callable
from itertools import cycle
from typing import NamedTuple

import torch
from torch import Tensor

from lgan.transport.clouds import Cloud
from lgan.transport.iterate import DualIterate, soft_transform
from lgan.transport.levels import Levels
from lgan.transport.newton import Newton
from lgan.transport.protocol import dot, squared_norms
from lgan.transport.stopping import excess_error

ANNEALING_FACTOR = 4.0
# The marginal error at which an annealing stage is good enough to start the next, and the most
# that any solve ends with.
STAGE_ERROR, LOOSEST = 0.02, 0.01
# The most that a scaling step is lengthened.
LONGEST_SCALING = 2.5
# Scaling steps go on while each leaves at most this share of the error.
QUICK_RATE = 0.7
# They also go on if so few more will finish the job, which is what a Newton step costs,
# unless they have stalled.
FEW_STEPS, STALLED_RATE = 12, 0.88
# The loosest relative residual of a Newton step's linear solve.
FORCING = 0.2
# A warm start that leaves more error than this is slower than annealing.
WARM_ERROR = 0.3
PATIENCE = 8
# A weaker response than this would turn the rounding of the total mass into long steps.
LEAST_RESPONSE = 1e-4
# A self term's error has its rates in [0, 1]. Each step removes one of these, which are spread
# (as Leja points are) so that all rates fall by about 6 a step.
SYMMETRIC_RATES = (1.0, 0.1, 0.55, 0.85, 0.3, 0.02)

Allowance = Callable[[], Tensor]


class _Steps(NamedTuple):
    plain: Tensor
    taken: Tensor


def _solve_stage(
    state: DualIterate, newton: Newton, allowed: Allowance | None, limit: int, patience: int
) -> bool:
    """Iterate at one eps until the error is what `allowed` returns, or else STAGE_ERROR.

    It gives up at `limit` iterations in all, or when the error has not halved in `patience` rounds.
    """
    newton.forget()
    previous, slow, steps = math.inf, False, 1
    milestone, rounds_left = math.inf, patience
    last: _Steps | None = None
    while True:
        worst = float(state.measure().amax())
        if allowed is None:
            excess = 0.0 if worst <= STAGE_ERROR else math.inf
        else:
            excess = excess_error(state, newton, allowed()) if worst <= LOOSEST else math.inf
        if excess <= 1:
            return True
        if worst < milestone / 2:
            milestone, rounds_left = worst, patience
        if state.iterations >= limit or not rounds_left or not math.isfinite(worst):
            return False
        rate = min(1, worst / previous) ** (1 / steps) if previous else 1
        if not slow and rate > QUICK_RATE and (rate > STALLED_RATE or excess * rate**FEW_STEPS > 1):
            slow, rounds_left = True, patience
        previous, steps = worst, 1 if slow else min(state.block, limit - state.iterations)
        state.iterations, rounds_left = state.iterations + steps, rounds_left - 1
        if slow:
            state.advance(_scaling_step(state))
            state.measure()
            newton.step(min(FORCING, max(0.5 / excess, math.sqrt(worst))))
        else:
            last = _take_scaling_steps(state, steps, last)


def _take_scaling_steps(state: DualIterate, count: int, last: _Steps | None) -> _Steps | None:
    """Only the first of them reads back to the host."""
    for index in range(count):
        if index:
            state.measure()
        plain = step = _scaling_step(state)
        if last is not None:
            # Barzilai and Borwein's length, from how little the last step changed the next.
            change = last.plain - plain
            weighted = change * state.target
            length = dot(last.taken, weighted) / dot(change, weighted)
            step = plain * length.nan_to_num_(1).clamp_(1, LONGEST_SCALING)
        last = _Steps(plain, step)
        state.advance(step, may_read=not index)
    return last


def _scaling_step(state: DualIterate) -> Tensor:
    step = (state.target / state.column_mass).log_()
    if not state.softness:
        return step
    # The total mass answers a constant step only weakly, so that part is solved for by itself.
    overall = (state.target.sum(-1, True) / state.column_mass.sum(-1, True)).log_()
    response = state.softness * (2 + state.softness) / (1 + state.softness)
    return (step - overall) / (1 + state.softness) + overall / max(response, LEAST_RESPONSE)


class _Stage(NamedTuple):
    """What later stages need of a solved one."""

    x: Cloud
    y: Cloud
    f: Tensor | None
    g: Tensor
    eps: float


def _predicted(solved: list[_Stage], state: DualIterate, eps: float, levels: Levels) -> Tensor:
    """The column potential at `eps`, from up to two earlier stages."""

    def carried(stage: _Stage) -> Tensor:
        if stage.y is state.y:
            return stage.g
        assert stage.f is not None
        return soft_transform(state.y.points, stage.x, stage.f, stage.eps, state.rho, levels.kernel)

    if not solved:
        # For centred clouds, this is the balanced potential at a large eps.
        # Without its mean, the potentials of close clouds are near zero and keep their digits.
        norms = squared_norms(state.y.points)
        return (norms - dot(norms, state.b)) * (state.rho is None)
    g = carried(solved[-1])
    if len(solved) == 1 or solved[-1].eps == eps:
        return g
    # Potentials are close to linear in eps, so two stages predict the next.
    return g + (g - carried(solved[-2])) / ANNEALING_FACTOR


def _anneal(
    levels: Levels, newton: Newton, eps: float, stages: int, allowed: Allowance | None, limit: int
) -> None:
    """Leave the finest iterate at `eps`, with the potential that the stages above it predict."""
    finest = state = levels.finest
    rising = [eps * ANNEALING_FACTOR**stage for stage in range(stages + 1)]
    solved: list[_Stage] = []
    own_newton = newton
    for stage_eps, x, y in levels.stages(rising):
        if y is finest.y:
            state, own_newton = finest, newton
        elif y is not state.y:
            state = DualIterate(x, y, finest.rho, levels.kernel)
            own_newton = Newton(state)
        state.iterations = finest.iterations
        state.restart(_predicted(solved, state, stage_eps, levels), stage_eps)
        _solve_stage(state, own_newton, allowed, limit, PATIENCE)
        finest.iterations = state.iterations
        f = None if state is finest else state.f
        solved = [*solved[-1:], _Stage(x, y, f, state.g, stage_eps)]
    finest.restart(_predicted(solved, finest, eps, levels), eps)


def solve_dual(
    levels: Levels,
    eps: float,
    easy_eps: float,
    allowed: Allowance,
    max_iterations: int,
    start: Tensor | None = None,
) -> bool:
    """Solve at `eps`, from the column potential `start` or by annealing from `easy_eps`."""
    state = levels.finest
    newton = Newton(state)
    if start is not None:
        state.restart(start, eps)
        close = float(state.measure().amax()) < WARM_ERROR
        if close and _solve_stage(state, newton, allowed, max_iterations, PATIENCE):
            return True
    stages = round(math.log(max(easy_eps, eps) / eps, ANNEALING_FACTOR))
    # On few columns, one more stage at the top costs less than the Newton steps that it saves.
    stages += bool(stages and newton.direct)
    # Stages on merged points cost little, so they leave less than one point's mass astray.
    one_point = (lambda: state.a.new_full((), 1 / state.a.shape[2])) if levels.many else None
    _anneal(levels, newton, eps, stages, one_point, max_iterations)
    if _solve_stage(state, newton, allowed, max_iterations, PATIENCE):
        return True
    if state.iterations >= max_iterations:
        return False
    # A little mass that must cross a wide gap slips through loose stages, and then stalls the last
    # one, where the gap is thousands of eps wide. Tight stages move it while that is easy.
    tight = allowed().nan_to_num(1e-6).clamp(max=1e-3)
    _anneal(levels, newton, eps, stages + 2, lambda: tight, max_iterations)
    return _solve_stage(state, newton, allowed, max_iterations, max_iterations)


def solve_symmetric(state: DualIterate, eps: float, allowed: Tensor, max_iterations: int) -> bool:
    """Solve a cloud against itself, until its log-marginals are within `allowed`."""
    state.restart(torch.zeros_like(state.b), eps)
    first_sums, first_f, damping = state.row_sums, state.f / eps, 1 / (1 + state.softness)
    shares = state.b / state.y.mass
    for rate in cycle(SYMMETRIC_RATES):
        f = torch.add(first_f, (state.row_sums / first_sums).log_(), alpha=-damping)
        mismatch = f - state.log_scaling
        if state.iterations % state.block == 0 or state.iterations >= max_iterations:
            state.error = torch.bmm(mismatch.square(), shares.mT).sqrt_()
            converged = bool((state.error <= allowed).all())
            if converged or state.iterations >= max_iterations:
                break
        state.iterations += 1
        state.move_to(torch.add(state.log_scaling, mismatch, alpha=1 / (1 + rate * damping)))
    return converged
