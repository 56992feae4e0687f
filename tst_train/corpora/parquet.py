"""Parquet files: our own shards, a row for each dialogue, or a row for each message."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from cluster.errors import UserError
from cluster.places import Place
from tst_train.corpora.dialogue import Dialogue, numbered
from tst_train.corpora.json_formats import from_record
from tst_train.corpora.shards import FORMAT, SHARD_ROWS, from_table
from tst_train.corpora.tables import Columns, Row, RowError, find_roles, read_table, to_rows
from tst_train.corpora.text import check_inflation

WHOLE_DIALOGUES = {"edus", "messages", "ctx_spk"}
"""A file with one of these columns has a row for each dialogue."""


@contextmanager
def opened_parquet(path: Place) -> Iterator[pq.ParquetFile]:
    """Damage that is found in the block becomes one line that names the file."""
    try:
        with path.open() as raw, pq.ParquetFile(raw) as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            check_inflation(raw.seek(0, 2), sum(group.total_byte_size for group in groups))
            yield file
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{path}: damaged Parquet file: {' '.join(str(error).split())}") from error


def read_parquet_file(path: Place, columns: Columns, oddities: Counter[str]) -> Iterator[Dialogue]:
    """Stream its dialogues. Those of a shard keep the source that they were prepared from."""
    row = 0

    def records(file: Any, names: list[str] | None = None) -> Iterator[dict[str, Any]]:
        nonlocal row
        batches = (batch.to_pylist() for batch in file.iter_batches(SHARD_ROWS, columns=names))
        for row, record in enumerate((r for batch in batches for r in batch), 1):  # noqa: B007
            yield record

    def rows(file: Any) -> Iterator[Row]:
        names = file.schema_arrow.names
        used = [names[n] for n in find_roles(names, columns).values()]
        cells = ((row, [_text(r[name]) for name in used]) for r in records(file, used))
        return to_rows(used, cells, columns)

    try:
        with opened_parquet(path) as file:
            found = (file.schema_arrow.metadata or {}).get(b"format", b"")
            if found == FORMAT:
                for batch in file.iter_batches(SHARD_ROWS):
                    yield from from_table(batch)
            elif found.startswith(b"rltst-"):
                raise ValueError(f"its format is {found.decode()}, not {FORMAT.decode()}")
            elif WHOLE_DIALOGUES & set(file.schema_arrow.names):
                yield from numbered((from_record(r, oddities) for r in records(file)), path)
            else:
                yield from numbered(read_table(lambda: rows(file), oddities), path)
    except ValueError as error:
        row = error.number if isinstance(error, RowError) else row
        raise UserError(f"{path}{f', row {row}' * bool(row)}: {error}") from error


def _text(cell: object) -> str:
    if isinstance(cell, list | dict):
        raise ValueError(f"a cell holds a {type(cell).__name__}, not text")
    return "" if cell is None else cell.decode() if isinstance(cell, bytes) else str(cell)
