"""One HTML page that says how far a model can be trusted. Its figures are in `lgan.figures`."""

from lgan.report.baselines import fit_baseline
from lgan.report.contents import write_report

__all__ = ["fit_baseline", "write_report"]
