"""Reading the files that people have, and writing samples. pandas is imported on first use."""

from lgan.tables.options import ReadOptions
from lgan.tables.reading import read_table
from lgan.tables.writing import write_samples

__all__ = ["ReadOptions", "read_table", "write_samples"]
