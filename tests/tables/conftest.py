import pytest

from lgan.tables import read_table


@pytest.fixture
def read(tmp_path):
    def read_text(text, saved_as="utf-8", **options):
        path = tmp_path / "table.csv"
        path.write_bytes(text.encode(saved_as))
        return read_table(path, **options)

    return read_text


@pytest.fixture
def column(read):
    """Reads cells, given with bars between them, as one column of a tab-separated file."""

    def read_column(cells, **options):
        return read("v\tn\n" + "".join(f"{c}\t1\n" for c in cells.split("|")), **options)["v"]

    return read_column
