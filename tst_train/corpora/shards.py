"""The one Arrow schema for dialogues, and its Parquet shards."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tst_train.corpora.dialogue import Dialogue, in_groups

FORMAT = b"rltst-dialogues/1"
SHARD_ROWS = 1024
"""Small enough to spread over many workers and to lose little when one dies."""

_LINK = pa.struct([("parent", pa.int32()), ("child", pa.int32()), ("label", pa.string())])
SCHEMA = pa.schema(
    [
        ("source", pa.string()),
        ("row", pa.int64()),
        ("id", pa.string()),
        ("speakers", pa.list_(pa.string())),
        ("texts", pa.list_(pa.string())),
        ("links", pa.list_(_LINK)),
    ],
    metadata={b"format": FORMAT},
)


def to_table(dialogues: Sequence[Dialogue]) -> pa.Table:
    """One row for each dialogue."""
    columns = {name: [getattr(d, name) for d in dialogues] for name in SCHEMA.names}
    columns["id"] = [None if id_ is None else str(id_) for id_ in columns["id"]]
    return pa.table(columns, schema=SCHEMA)


def from_table(table: pa.Table | pa.RecordBatch) -> Iterator[Dialogue]:
    """The inverse of `to_table`."""
    columns = (table[name].to_pylist() for name in SCHEMA.names)
    for source, row, id_, speakers, texts, links in zip(*columns, strict=True):
        triples = [(link["parent"], link["child"], link["label"]) for link in links]
        yield Dialogue(speakers, texts, triples, id_, source, row)


def write_shards(dialogues: Iterable[Dialogue], folder: Path) -> None:
    """Write `part-00000.parquet` and so on, holding one shard in memory at a time."""
    for number, shard in enumerate(in_groups(dialogues, SHARD_ROWS)):
        path = folder / f"part-{number:05d}.parquet"
        pq.write_table(to_table(shard), path, write_statistics=False)
