import csv
import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from lgan.runs.metrics_csv import MetricsCSV

METRICS = st.dictionaries(st.sampled_from(["a", "b,c", "val/é"]), st.floats(-9, 9), min_size=1)
CALLS = st.lists(st.tuples(st.integers(0, 6), METRICS), max_size=8)


@settings(derandomize=True, deadline=None, max_examples=20)
@given(before=CALLS, resumed_at=st.integers(0, 6), after=CALLS)
def test_the_file_has_one_row_a_step_across_a_resume(before, resumed_at, after):
    expected = {}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "metrics.csv")
        for start, calls in ((-1, before), (resumed_at, after)):
            logger = MetricsCSV(path)
            logger.start_at(start)
            expected = {step: row for step, row in expected.items() if step <= start}
            for step, metrics in calls:
                logger.log_metrics(metrics, step)
                expected[step] = expected.get(step, {}) | metrics
        rows = list(csv.DictReader(path.read_text("utf-8").splitlines()))
    found = [(int(row.pop("step")), {k: float(v) for k, v in row.items() if v}) for row in rows]
    assert found == sorted(expected.items())
