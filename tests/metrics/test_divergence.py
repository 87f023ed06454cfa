import ot
import pytest
import torch

from lgan.metrics import sinkhorn_with_floor
from lgan.metrics.divergence import default_eps

SAMPLES, REAL, SECOND = torch.randn(
    3, 60, 2, generator=torch.Generator().manual_seed(0), dtype=torch.float64
)


def test_value_and_floor_match_pot():
    found = sinkhorn_with_floor(SAMPLES + 1, REAL, SECOND, eps=0.5)
    for value, cloud in zip(found, (SAMPLES + 1, SECOND), strict=True):
        expected = ot.solve_sample(cloud.numpy(), REAL.numpy(), reg=0.5, debias=True).value
        assert value == pytest.approx(expected, rel=0.01)


def test_the_default_eps_is_free_of_scale_and_offset():
    plain = sinkhorn_with_floor(SAMPLES, REAL, SECOND)
    moved = sinkhorn_with_floor(*(cloud / 100 + 1000 for cloud in (SAMPLES, REAL, SECOND)))
    assert torch.allclose(torch.stack(moved) * 1e4, torch.stack(plain), rtol=0.01)
    assert default_eps(torch.ones(5, 2)) > 0


def test_without_a_second_sample_the_real_rows_are_halved():
    divergence, floor = sinkhorn_with_floor(SAMPLES + 5, REAL)
    assert 0 < floor < 2
    assert divergence == pytest.approx(50, rel=0.2)
