"""Selection in one call, for a task of your own."""

import secrets
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from cluster.artifacts import read_shards
from cluster.claim import claim
from cluster.places import place
from cluster.session import Session
from rl_select.selection import select
from rl_select.settings import SelectSettings
from rl_select.task import Task

_SHARD_ROWS = 1024


def score_pool(
    task: Task[Any],
    pool: pa.Table,
    out: str | Path,
    *,
    version: object = None,
    seed: int = 0,
    **settings: Any,
) -> pa.Table:
    """`pool` with two more columns, `score` and `selected`. `settings` are the `select.*` keys.

    Work is kept in the folder `out`. A later call reuses it only if it gives the same `version`,
    which must change whenever the task or the pool does.
    """
    checked, version = (
        SelectSettings(**settings),
        secrets.token_hex() if version is None else version,
    )
    own = {
        "source": ["pool"] * len(pool),
        "row": range(len(pool)),
        "id": pa.nulls(len(pool), pa.string()),
    }
    table = pa.table(own | {name: pool[name] for name in pool.column_names})

    def write(folder: Path) -> None:
        for number, start in enumerate(range(0, len(table), _SHARD_ROWS)):
            pq.write_table(table.slice(start, _SHARD_ROWS), folder / f"part-{number:05d}.parquet")

    with claim(place(out).absolute()) as store, Session() as session:
        session.check(store.root)
        shards = store.make("pool", version, len(pool), build=write)
        found = select(
            task, shards, checked, inputs=version, store=store, session=session, seed=seed
        )
        scores = read_shards(found.chosen / "scores")
    return pool.append_column("score", scores["score"]).append_column(
        "selected", scores["selected"]
    )
