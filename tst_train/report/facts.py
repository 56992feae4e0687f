"""What the report shows beyond metrics.json. It is saved as report.json, for `rltst report`."""

import platform
from collections import Counter
from collections.abc import Iterable, Sequence
from heapq import nlargest, nsmallest
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import numpy as np
from msgspec.structs import replace
from safetensors.torch import load

from cluster.artifacts import read_parquet
from cluster.places import Place
from tst_train.corpora.dialogue import Dialogue
from tst_train.corpora.shards import from_table
from tst_train.intervals import percents
from tst_train.measures import by_group, by_relation
from tst_train.metrics import Scores, evaluate
from tst_train.training.masks import top_share

_SHOWN, _LONGEST_SHOWN, _SOURCES = 3, 10, 16


def attach_to_previous(gold: Sequence[Dialogue], label: str) -> Scores:
    """The scores of linking each unit to the one before, always with `label`."""
    chains = (replace(d, links=[(n, n + 1, label) for n in range(len(d.texts) - 1)]) for d in gold)
    return evaluate(gold, chains)


def parse_facts(gold: Sequence[Dialogue], predicted: Sequence[Dialogue]) -> dict[str, Any]:
    """The scores, F1 by relation and by distance, and the first few short dialogues."""

    def distance(gap: int, _: object) -> str:
        return "backward" if gap < 1 else str(gap) if gap < 6 else "6 or more"

    short = [(g, p) for g, p in zip(gold, predicted, strict=True) if len(g.texts) > 3]
    short.sort(key=lambda pair: len(pair[0].texts) > _LONGEST_SHOWN)
    return {
        "scores": evaluate(gold, predicted),
        "relations": _f1s(by_relation(gold, predicted)),
        "distances": _f1s(by_group(gold, predicted, distance, labelled=False)),
        "examples": [list(map(_start_of, pair)) for pair in short[:_SHOWN]],
    }


def _f1s(groups: dict[str, tuple[int, np.ndarray]]) -> list[dict[str, Any]]:
    return [
        {"name": name, "count": size, "percent": percents(tally[None]).item()}
        for name, (size, tally) in groups.items()
    ]


def _start_of(dialogue: Dialogue) -> Dialogue:
    kept = [link for link in dialogue.scored_links() if max(link[:2]) < _LONGEST_SHOWN]
    return Dialogue(
        dialogue.speakers[:_LONGEST_SHOWN],
        [text if len(text) < 400 else f"{text[:400]}…" for text in dialogue.texts[:_LONGEST_SHOWN]],
        [link[:3] for link in kept],
        dialogue.id,
        probabilities=[link[3] for link in kept if link[3] is not None] or None,
    )


def pool_facts(shards: Iterable[Place], scores: Place) -> dict[str, Any]:
    """The share kept of each source, and the best and worst examples. One shard at a time."""
    seen, kept = Counter[str](), Counter[str]()
    ends: list[tuple[float, Place, int]] = []
    for shard in shards:
        table = read_parquet(scores / shard.name, ["source", "score", "selected"])
        seen.update(table["source"].to_pylist())
        kept.update(table["source"].filter(table["selected"]).to_pylist())
        values = table["score"].to_numpy()
        order = np.argsort(values)[: np.isfinite(values).sum()].tolist()
        ends += [(float(values[n]), shard, n) for n in {*order[:_SHOWN], *order[-_SHOWN:]}]

    def examples(rows: list[tuple[float, Place, int]]) -> list[dict[str, Any]]:
        return [
            {
                "score": score,
                "dialogue": _start_of(next(from_table(read_parquet(shard).slice(n, 1)))),
            }
            for score, shard, n in rows
        ]

    groups: dict[str, list[str]] = {}
    for source in seen:  # many files are shown by folder
        name = source.split("/")[-2:] if len(seen) <= _SOURCES else source.split("/")[-3:-1]
        groups.setdefault("/".join(name), []).append(source)
    sources = [
        {"name": name, "count": count, "percent": 100 * sum(kept[f] for f in files) / count}
        for name, files in groups.items()
        for count in [sum(seen[file] for file in files)]
    ]
    return {
        "sources": nlargest(_SOURCES, sources, key=lambda row: row["count"]),
        "best": examples(nlargest(_SHOWN, ends)),
        "worst": examples(nsmallest(_SHOWN, ends)),
    }


def mask_overlap(importance: Place) -> list[tuple[float, float]]:
    """For each α, the percentage of one task's weights that the other task may update too."""
    one, other = load(importance.read_bytes()).values()
    masks = ((n / 10, top_share(one, n / 10), top_share(other, n / 10)) for n in range(1, 11))
    return [(alpha, 100 * float((a & b).sum() / a.sum())) for alpha, a, b in masks]


def versions() -> dict[str, str]:
    """Of Python and the packages that decide a result. A job's own code is not installed."""
    found = {"python": platform.python_version()}
    for name in ("rltst", "torch", "transformers", "ray", "pyarrow", "numpy"):
        try:
            found[name] = version(name)
        except PackageNotFoundError:
            found[name] = "not installed"
    return found
