"""The pool's shards: draw mini-batches from them, score them, and write the subset."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from cluster.artifacts import read_parquet
from cluster.errors import UserError
from cluster.places import Place, in_threads, place
from rl_select.task import Task

FORMAT = "rltst-scores/1"
_SAMPLED_SHARDS = 64
_NONE_ELIGIBLE = (
    "no auxiliary example can be selected: each has no label or repeats dev or test text; "
    "add other data, or set auxiliary=[]"
)


def draw_batches(
    task: Task[Any], shards: Sequence[Place], size: int, count: int, seed: int
) -> list[pa.Table]:
    """Up to `count` mini-batches of about `size` eligible examples, from all over the pool."""
    rng = np.random.default_rng(seed)
    tables: list[pa.Table] = []
    for number in rng.permutation(len(shards)):
        table = read_parquet(shards[number])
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
    task: Task[Any], score: Callable[[pa.Table], np.ndarray], shard: Place, out: Place
) -> None:
    """Write a row for each example of `shard`. One that is not eligible has a null score."""
    table = read_parquet(shard)
    eligible = task.eligible(table)
    scores = np.zeros(len(table), np.float32)
    if eligible.any():
        scores[eligible] = score(table.filter(eligible))
    if not np.isfinite(scores).all():
        raise UserError(f"the selector gave a score that is not a number, in {shard}")
    table = table.select(["source", "row", "id"])
    table = table.append_column("score", pa.array(scores, mask=~eligible))
    with out.writing() as scratch:
        pq.write_table(table.replace_schema_metadata({"format": FORMAT}), scratch)


def unscored(shards: Sequence[Place], scored: Place) -> list[Place]:
    """The shards that have no whole file of scores in `scored`."""
    found = scored.files()

    def whole(shard: Place) -> bool:
        try:
            return shard.name in found and len(read_parquet(scored / shard.name, ["score"])) > 0
        except (pa.ArrowInvalid, OSError):
            return False

    return [
        shard for shard, done in zip(shards, in_threads(whole, shards), strict=True) if not done
    ]


def write_subset(shards: Sequence[Place], scored: Place, keep: float, folder: Path) -> None:
    """Keep the best share of the pool: write `scores/`, `subset/` and `summary.json`."""
    columns = in_threads(lambda s: read_parquet(scored / s.name, ["score"])[0].to_numpy(), shards)
    scores = np.concatenate(columns)  # null has become NaN
    if not (eligible := int(np.isfinite(scores).sum())):
        raise UserError(_NONE_ELIGIBLE)
    kept = min(max(round(keep * len(scores)), 1), eligible)
    selected = np.zeros(len(scores), bool)
    ties = np.random.default_rng(0).random(len(scores))  # by order, the first files would win them
    selected[np.lexsort((ties, -scores))[:kept]] = True

    def write(shard: Place, mask: np.ndarray) -> None:
        table = read_parquet(scored / shard.name).append_column("selected", pa.array(mask))
        pq.write_table(table, folder / "scores" / shard.name)
        if mask.any():
            pq.write_table(read_parquet(shard).filter(mask), folder / "subset" / shard.name)

    (folder / "scores").mkdir()
    (folder / "subset").mkdir()
    in_threads(write, shards, np.split(selected, np.cumsum(list(map(len, columns)))[:-1]))
    summary = {"examples": len(scores), "excluded": len(scores) - eligible, "selected": kept}
    place(folder / "summary.json").write_json(summary)
