"""The selected dialogues as their files had them, with the columns and keys that rltst ignores."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa

from cluster.artifacts import parquet_files, read_parquet
from cluster.places import Place
from rl_select.repeats import as_text
from tst_train.corpora.delimited import find_layout
from tst_train.corpora.json_formats import json_shape
from tst_train.corpora.parquet import WHOLE_DIALOGUES, opened_parquet
from tst_train.corpora.records import tables, write_tables
from tst_train.corpora.tables import MESSAGE, Columns, find_roles
from tst_train.corpora.text import opened

_LOG_NAME = re.compile(r".*\.(raw\.txt|cand-\d+)(\.gz)?")


def export(files: Sequence[Place], subset: Place, columns: Columns, folder: Path) -> None:
    """Write the records of `subset`. Logs, transcripts and shards have no columns to keep."""
    rows = defaultdict[str, set[int]](set)
    for shard in parquet_files(subset):
        for source, row in zip(
            *read_parquet(shard, ["source", "row"]).to_pydict().values(), strict=True
        ):
            rows[source].add(row)
    used = (file for file in files if str(file) in rows)
    write_tables((t for file in used for t in _records(file, rows[str(file)], columns)), folder)


def _records(file: Place, dialogues: set[int], columns: Columns) -> Iterator[pa.Table]:
    if file.name.lower().endswith(".parquet"):
        with opened_parquet(file) as parquet:
            whole = bool(WHOLE_DIALOGUES & set(parquet.schema_arrow.names))
    else:
        with opened(file) as text:
            whole = bool(json_shape(text.head))
            if not whole and (
                _LOG_NAME.fullmatch(file.name) or not find_layout(text.head, columns)
            ):
                return
    if whole:
        yield from tables(file, columns, (), only=dialogues)
        return
    numbers: dict[str, int] = {}  # dialogues are numbered as they begin
    for table in tables(file, columns, MESSAGE):
        at = find_roles(table.column_names, columns, (), ["dialogue"]).get("dialogue")
        names = ["all"] * len(table) if at is None else as_text(table[at]).to_pylist()
        kept = [
            bool(name) and numbers.setdefault(name, len(numbers)) in dialogues
            for name in map(str.strip, names)
        ]
        if any(kept):
            yield table.filter(kept)
