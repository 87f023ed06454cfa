"""Writers for Parquet and text files. Each takes a stream of Arrow tables."""

import csv
import io
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import Any, BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from lgan.tables import patterns
from lgan.tables.durations import durations_as_text


def as_arrow(chunk: Any) -> pa.Table:
    """An array's rows are flattened into columns x0, x1 and so on."""
    if not isinstance(chunk, pd.DataFrame):
        array = np.asarray(chunk)
        rows = array.reshape(len(array), int(np.prod(array.shape[1:])))
        return pa.table({f"x{at}": rows[:, at] for at in range(rows.shape[1])})
    columns = [_as_column(column) for _, column in chunk.items()]
    return pa.table(columns, names=[str(name) for name in chunk.columns])


def _as_column(column: pd.Series) -> pa.Array:
    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError):  # numbers and words in one column
        return pa.array(column.astype("string"), from_pandas=True)


def write_parquet(file: BinaryIO, tables: Iterator[pa.Table]) -> None:
    import pyarrow.parquet as pq

    first = next(tables)
    # A text column whose first chunk is all missing has no type yet.
    schema = pa.schema(f.with_type(pa.string()) if f.type == pa.null() else f for f in first.schema)
    with pq.ParquetWriter(file, schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table.cast(schema))


def write_delimited(file: BinaryIO, tables: Iterator[pa.Table], separator: str) -> None:
    first = next(tables)
    header = io.StringIO()
    names = _without_formulas(pa.array(first.column_names)).to_pylist()
    csv.writer(header, delimiter=separator).writerow(names)
    file.write(header.getvalue().removesuffix("\r\n").encode() + b"\n")
    for table in chain([first], tables):
        columns = [_for_text_file(column) for column in table.columns]
        if len(columns) == 1 and columns[0].null_count:  # readers skip blank lines
            blank = "N/A" if columns[0].type == pa.string() else "NA"  # NA could be a country
            columns = [columns[0].cast(pa.string()).fill_null(blank)]
        needs_quotes = any(
            pc.any(pc.match_substring_regex(column.unique(), '[,;\t"\r\n]')).as_py()
            for column in columns
            if column.type == pa.string()
        )
        options = pyarrow.csv.WriteOptions(
            include_header=False,
            delimiter=separator,
            quoting_style="needed" if needs_quotes else "none",
        )
        pyarrow.csv.write_csv(pa.table(columns, names=table.column_names), file, options)


def _for_text_file(column: pa.ChunkedArray) -> pa.ChunkedArray | pa.Array:
    kind = column.type
    if pa.types.is_dictionary(kind):
        return _for_text_file(column.cast(kind.value_type))
    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        encoded = column.cast(pa.string()).combine_chunks().dictionary_encode()
        return _without_formulas(encoded.dictionary).take(encoded.indices)
    if pa.types.is_duration(kind):
        return pa.array(durations_as_text(column.to_pandas()), pa.string())
    if pa.types.is_timestamp(kind):
        if (
            kind.tz is None
            and pc.all(pc.equal(pc.floor_temporal(column, 1, "day"), column)).as_py()
        ):
            return column.cast(pa.date32())
        with suppress(pa.ArrowInvalid):  # raised if there are fractions of a second to keep
            return column.cast(pa.timestamp("s", kind.tz))
    return column


def _without_formulas(text: pa.Array) -> pa.Array:
    risky = pc.and_not(
        pc.match_substring_regex(text, f"^(?:{patterns.FORMULA})"),
        pc.match_substring_regex(text, f"^{patterns.plain_number('.')}$"),
    )
    return pc.if_else(risky, pc.binary_join_element_wise("'", text, ""), text)
