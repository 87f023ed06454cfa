import pytest
import torch

from lgan import metrics
from lgan.errors import InputError
from tests.distributed import processes

VALUES = torch.randn(30, 23, 2, generator=torch.Generator().manual_seed(0))
CLOUDS = VALUES[:, :3].unbind(dim=1)
DRAWS = VALUES[:, 1:].round(), VALUES[:, 0].round()


def cases():
    return [
        (metrics.SinkhornDivergence(), CLOUDS),
        (metrics.SinkhornDivergence(), CLOUDS[:2]),
        (metrics.PrecisionRecall(), CLOUDS[:2]),
        (metrics.CopyRate(), CLOUDS),
        (metrics.C2ST(steps=3), CLOUDS[:2]),
        (metrics.CRPS(), DRAWS),
        (metrics.EnergyScore(), DRAWS),
        (metrics.SpreadErrorRatio(), DRAWS),
        (metrics.IntervalCoverage(), DRAWS),
        (metrics.CalibrationRanks(), DRAWS),
        (metrics.TARP(), DRAWS),
    ]


def compute_all(*shares):
    results = []
    for metric, arguments in cases():
        for share in shares:
            metric.update(*(values[share] for values in arguments))
        results.append(metric.compute())
    return results


def run_rank():
    rank = torch.distributed.get_rank()
    uneven = compute_all([slice(23, 30), slice(0, 23)][rank])
    one_empty = compute_all([slice(0, 0), slice(0, 30)][rank])
    return [uneven, one_empty]


@pytest.mark.parametrize(
    ("metric", "function", "arguments"),
    [
        (metrics.CopyRate, metrics.copy_rate, CLOUDS),
        (metrics.CRPS, metrics.crps, DRAWS),
        (metrics.EnergyScore, metrics.energy_score, DRAWS),
        (metrics.SpreadErrorRatio, metrics.spread_error_ratio, DRAWS),
        (metrics.IntervalCoverage, metrics.interval_coverage, DRAWS),
    ],
)
def test_a_class_gives_what_its_function_gives(metric, function, arguments):
    assert metric()(*arguments) == pytest.approx(float(function(*arguments)))


def test_the_order_of_batches_changes_nothing():
    shuffled = compute_all(slice(20, 30), slice(0, 0), slice(0, 20))
    torch.testing.assert_close(shuffled, compute_all(slice(0, 30)), rtol=0, atol=0)


def test_two_ranks_equal_one_with_uneven_and_empty_shares():
    expected = [compute_all(slice(0, 30))] * 2
    torch.testing.assert_close(processes.results(2, run_rank), [expected] * 2, rtol=0, atol=0)


def test_missing_rows_are_named():
    metric = metrics.CopyRate()
    metric.update(CLOUDS[0])
    with pytest.raises(InputError, match="no training_rows"):
        metric.compute()
