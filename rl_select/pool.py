"""The pool's shards: draw mini-batches from them, score them, and write the subset."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from cluster.errors import UserError
from cluster.storage import replacing, write_json
from rl_select.task import Task

FORMAT = "rltst-scores/1"
_SAMPLED_SHARDS = 64
_NONE_ELIGIBLE = (
    "no auxiliary example can be selected: each has no label or repeats dev or test text; "
    "add other data, or set auxiliary=[]"
)


def draw_batches(
    task: Task[Any], shards: Sequence[Path], size: int, count: int, seed: int
) -> list[pa.Table]:
    """Up to `count` mini-batches of about `size` eligible examples, from all over the pool."""
    rng = np.random.default_rng(seed)
    tables: list[pa.Table] = []
    for number in rng.permutation(len(shards)):
        table = pq.read_table(shards[number])
        if len(table := table.filter(task.eligible(table))):
            tables.append(table)
        if len(tables) == _SAMPLED_SHARDS:
            break
    if not tables:
        raise UserError(_NONE_ELIGIBLE)
    sample = pa.concat_tables(tables).combine_chunks()
    rows = rng.permutation(len(sample))[: size * count]
    return [sample.take(part) for part in np.array_split(rows, -(-len(rows) // size))]


def score_shard(
    task: Task[Any], score: Callable[[pa.Table], np.ndarray], shard: Path, out: Path
) -> None:
    """Write a row for each example of `shard`. One that is not eligible has a null score."""
    table = pq.read_table(shard)
    eligible = task.eligible(table)
    scores = np.zeros(len(table), np.float32)
    if eligible.any():
        scores[eligible] = score(table.filter(eligible))
    if not np.isfinite(scores).all():
        raise UserError(f"the selector gave a score that is not a number, in {shard}")
    table = table.select(["source", "row", "id"])
    table = table.append_column("score", pa.array(scores, mask=~eligible))
    with replacing(out) as scratch:
        pq.write_table(table.replace_schema_metadata({"format": FORMAT}), scratch)


def write_subset(shards: Sequence[Path], scored: Path, keep: float, folder: Path) -> None:
    """Keep the best share of the pool: write `scores/`, `subset/` and `summary.json`."""
    columns = [pq.read_table(scored / shard.name, columns=["score"])["score"] for shard in shards]
    scores = np.concatenate([column.to_numpy() for column in columns])  # null becomes NaN
    if not (eligible := int(np.isfinite(scores).sum())):
        raise UserError(_NONE_ELIGIBLE)
    kept = min(max(round(keep * len(scores)), 1), eligible)
    selected = np.zeros(len(scores), bool)
    selected[np.argsort(-scores, kind="stable")[:kept]] = True
    (folder / "scores").mkdir()
    (folder / "subset").mkdir()
    masks = np.split(selected, np.cumsum([len(column) for column in columns])[:-1])
    for shard, mask in zip(shards, masks, strict=True):
        table = pq.read_table(scored / shard.name).append_column("selected", pa.array(mask))
        pq.write_table(table, folder / "scores" / shard.name)
        if mask.any():
            pq.write_table(pq.read_table(shard).filter(mask), folder / "subset" / shard.name)
    summary = {"examples": len(scores), "excluded": len(scores) - eligible, "selected": kept}
    write_json(folder / "summary.json", summary)
