"""Files as tables in their own columns, whatever those mean: CSV, JSON and Parquet."""

import json
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from cluster.errors import UserError
from cluster.places import Place
from tst_train.corpora import delimited
from tst_train.corpora.json_formats import json_items, json_shape
from tst_train.corpora.parquet import opened_parquet
from tst_train.corpora.shards import SHARD_ROWS
from tst_train.corpora.tables import Columns, filled, find_roles
from tst_train.corpora.text import Text, opened


def tables(
    path: Place, columns: Columns, needed: Sequence[str], only: Container[int] | None = None
) -> Iterator[pa.Table]:
    """The file's records, or `only` those with these numbers, a shard's worth at a time.

    A CSV's header is its first line that names the `needed` roles.
    """
    if path.name.lower().endswith(".parquet"):
        with opened_parquet(path) as file:
            start = 0
            for batch in file.iter_batches(SHARD_ROWS):
                rows = [only is None or start + n in only for n in range(len(batch))]
                start += len(batch)
                if any(rows):
                    yield pa.table(batch.filter(rows)).replace_schema_metadata()
        return
    with opened(path) as text:
        if not text.head.strip():
            raise ValueError("the file is empty")
        shape = json_shape(text.head)
        found = _objects(text, shape) if shape else _rows(text, columns, needed)
        records = (record for n, record in enumerate(found) if only is None or n in only)
        while group := list(islice(records, SHARD_ROWS)):
            names = dict.fromkeys(name for record in group for name in record)
            make = _column if shape else _cells
            yield pa.table({name: make([record.get(name) for record in group]) for name in names})


def _objects(text: Text, shape: str) -> Iterator[dict[str, Any]]:
    if shape == "lines":
        items = (msgspec.json.decode(line) for line in text.lines() if line.strip())
    else:  # ijson gives Decimals, and its own floats would overflow on long ids
        found = json_items(text.chunks(), array=shape == "array")
        items = (json.loads(json.dumps(item, default=float)) for item in found)
    return (msgspec.convert(item, dict[str, Any]) for item in items)


def _rows(text: Text, columns: Columns, needed: Sequence[str]) -> Iterator[dict[str, Any]]:
    layout = delimited.find_layout(text.head, columns, needed) if needed else None
    if not layout:
        first = (found for found in delimited.layouts(text.head) if "".join(found.header).strip())
        layout = max(islice(first, 4), key=lambda found: len(found.header))
    header = [name.strip() for name in layout.header]
    if twice := [name for name in header if name and header.count(name) > 1]:
        raise ValueError(f"two columns are called {twice[0]!r}")
    places = find_roles(header, columns, needed, needed).values()
    for _, row in filled(layout.header, delimited.cells(text, layout), places):
        cells = enumerate(zip(header, row, strict=False), 1)
        yield {name or f"column {n}": cell for n, (name, cell) in cells if name or cell}


def _cells(values: list[str | None]) -> pa.Array:
    """Text, unless all are whole numbers that would be written back the same, as 007 is not."""
    texts = pa.array(values, pa.string())
    with suppress(pa.ArrowInvalid):
        if (numbers := texts.cast(pa.int64())).cast(pa.string()).equals(texts):
            return numbers
    return texts


def _column(values: list[Any]) -> pa.Array:
    """Values of several types become text, as do those with `{}`, which Parquet cannot hold."""
    with suppress(pa.ArrowException, OverflowError):
        if "struct<>" not in str((array := pa.array(values)).type):
            return array
    return _texts(values)


def _texts(values: list[Any]) -> pa.Array:
    cells = (v if v is None or isinstance(v, str) else json.dumps(v, default=str) for v in values)
    return pa.array(cells, pa.string())


def write_tables(parts: Iterable[pa.Table], folder: Path) -> None:
    """Write a Parquet file for each. All get the same columns and types, which readers expect."""
    schemas = {}
    for number, table in enumerate(parts):
        pq.write_table(table, path := folder / f"part-{number:05d}.parquet")
        schemas[path] = table.schema
    common = _common(
        set(schemas.values()), dict.fromkeys(n for s in schemas.values() for n in s.names)
    )
    for path in (path for path, schema in schemas.items() if schema != common):
        table = pq.read_table(path)
        pq.write_table(pa.table([_conformed(table, f) for f in common], schema=common), path)


def _common(schemas: set[pa.Schema], names: Iterable[str]) -> pa.Schema:
    def kind(name: str) -> pa.DataType:
        own = [pa.schema([(name, s.field(name).type)]) for s in schemas if name in s.names]
        try:
            return pa.unify_schemas(sorted(own, key=str), promote_options="permissive")[0].type
        except pa.ArrowException:
            return pa.string()

    return pa.schema([(name, kind(name)) for name in names])


def _conformed(table: pa.Table, field: pa.Field) -> pa.Array:
    if field.name not in table.column_names:
        return pa.nulls(len(table), field.type)
    column = table[field.name]
    if field.type == pa.string():
        return _texts(column.to_pylist())
    try:
        return column.cast(field.type)
    except pa.ArrowException as error:
        raise UserError(f"the column {field.name!r} mixes types: {error}") from error
