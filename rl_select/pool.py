"""The pool's shards: draw mini-batches from them, score them, and write the subset."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from cluster.artifacts import read_parquet
from cluster.errors import UserError
from cluster.places import Place, in_threads, place
from rl_select.repeats import Prints, spread_out
from rl_select.task import Task

FORMAT = "rltst-scores/1"
ORIGIN = "_origin"
"""A struct of `source`, `row` and `id`, in a pool whose own columns may have those names."""
SUMMARY = "summary.json"
_ORDER = "order.npz"
_SAMPLED_SHARDS = 64
_NONE_ELIGIBLE = (
    "no auxiliary example can be selected: each lacks a usable label or repeats dev or test text; "
    "add other data, or set auxiliary=[]"
)


def draw_batches(
    task: Task[Any], shards: Sequence[Place], size: int, count: int, seed: int
) -> list[pa.Table]:
    """Up to `count` mini-batches of about `size` eligible examples, from all over the pool."""
    rng = np.random.default_rng(seed)
    tables: list[pa.Table] = []
    for number in rng.permutation(len(shards)).tolist():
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
    if ORIGIN in table.column_names:
        table = pa.Table.from_struct_array(table[ORIGIN])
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


def write_order(
    task: object, shards: Sequence[Place], scored: Place, bar: float, seed: int, folder: Path
) -> None:
    """Write the order in which to take the eligible examples, by their numbers in the pool.

    Those that reach the score `bar` come first, shuffled: the very best are much alike.
    """
    columns = in_threads(lambda s: read_parquet(scored / s.name, ["score"])[0].to_numpy(), shards)
    scores = np.concatenate(columns)  # null has become NaN
    if not (eligible := int(np.isfinite(scores).sum())):
        raise UserError(_NONE_ELIGIBLE)
    ties = np.random.default_rng(seed).random(len(scores))  # else the first files would win them
    order = np.lexsort((ties, -np.minimum(scores, bar)))[:eligible]
    if hasattr(task, "pieces"):
        prints = in_threads(lambda shard: Prints.of(task.pieces(read_parquet(shard))), shards)
        order = spread_out(order, prints)
    np.savez(folder / _ORDER, order=order, sizes=list(map(len, columns)))
    counts = {"examples": len(scores), "excluded": len(scores) - eligible}
    if hasattr(task, "leaks"):
        counts["leaks"] = sum(in_threads(partial(_count_leaks, task), shards, columns))
    place(folder / SUMMARY).write_json(counts)


def _count_leaks(task: Any, shard: Place, scores: np.ndarray) -> int:
    excluded = np.isnan(scores)
    return int(task.leaks(read_parquet(shard).filter(excluded)).sum()) if excluded.any() else 0


def write_subset(
    shards: Sequence[Place], scored: Place, ordered: Place, keep: float, folder: Path
) -> None:
    """Keep the first share of the order: write `scores/`, `subset/` and `summary.json`."""
    with (ordered / _ORDER).reading() as path, np.load(path) as saved:
        order, sizes = saved["order"], saved["sizes"]
    selected = np.zeros(total := int(sizes.sum()), bool)
    selected[order[: max(round(keep * total), 1)]] = True

    def write(shard: Place, mask: np.ndarray) -> None:
        table = read_parquet(scored / shard.name).append_column("selected", pa.array(mask))
        pq.write_table(table, folder / "scores" / shard.name)
        if mask.any():
            table = read_parquet(shard).filter(mask)
            own = [name for name in table.column_names if name != ORIGIN]
            pq.write_table(table.select(own), folder / "subset" / shard.name)

    (folder / "scores").mkdir()
    (folder / "subset").mkdir()
    in_threads(write, shards, np.split(selected, np.cumsum(sizes)[:-1]))
    summary = (ordered / SUMMARY).read_json() | {"selected": int(selected.sum())}
    place(folder / SUMMARY).write_json(summary)
