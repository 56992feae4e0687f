"""`python -m benchmarks.damage DATA`: how well each method tells clean dialogues from damaged."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
import torch
import typer
from msgspec.structs import replace

from benchmarks.commands import discourse_file
from benchmarks.workload import row
from cluster.artifacts import parquet_files, read_parquet
from cluster.places import place
from rl_select.selection import select
from rl_select.settings import Method, SelectSettings
from tst_train.corpora.dialogue import Dialogue
from tst_train.corpora.read import read
from tst_train.pipeline import open_run
from tst_train.recipe import load_recipe
from tst_train.selection.task import DiscourseTask, Encoded

_TARGET = 500
_METHODS: tuple[Method, ...] = ("actor-critic", "paper", "low-loss", "similarity")
Damage = Callable[[Dialogue, np.random.Generator], Dialogue]


def _relinked(parent: Callable[[int, int, np.random.Generator], int]) -> Damage:
    return lambda d, rng: replace(d, links=[(parent(p, c, rng), c, n) for p, c, n in d.links if c])


_KINDS: dict[str, tuple[int, Damage]] = {  # each with its share of twelve
    "clean": (6, lambda d, rng: d),
    "random links": (3, _relinked(lambda p, c, rng: int(rng.integers(c)))),
    "one too early": (1, _relinked(lambda p, c, rng: max(p - 1, 0))),
    "always the last": (1, _relinked(lambda p, c, rng: c - 1)),
    "shuffled text": (1, lambda d, rng: replace(d, texts=rng.permutation(d.texts).tolist())),
}


class _EncodedOnce(DiscourseTask):
    """Keeps its vectors on disk, for every worker, method and seed."""

    def encode(self, examples: pa.Table) -> Encoded:
        warm_up = Path(self.model_folder.uri).parent  # its name changes with the encoder
        folder = warm_up.parents[1] / "encoded" / warm_up.name
        file = folder / f"{hash(tuple(examples['row'].to_pylist())):x}.pt"
        if not file.exists():
            with place(file).writing() as scratch:
                torch.save(super().encode(examples), scratch)
        return torch.load(file, weights_only=False)  # this run's own file


def auc(better: np.ndarray, worse: np.ndarray) -> float:
    """The chance that one of `better` outscores one of `worse`; a tie counts half."""
    return float(np.sign(better[:, None] - worse).mean() + 1) / 2


def _write_corpora(train: Path, out: Path, size: int) -> None:
    """The target and the pool share no dialogue. In the pool, an id is a kind of damage."""
    rng, dialogues = np.random.default_rng(0), list(read([train]))
    drawn = [dialogues[n] for n in rng.permutation(len(dialogues))]
    kinds = [name for name, (share, _) in _KINDS.items() for _ in range(share)]
    pool = [
        replace(_KINDS[kind][1](dialogue, rng), id=kind)
        for n, dialogue in enumerate(drawn[_TARGET : _TARGET + size])
        for kind in [kinds[n % len(kinds)]]
    ]
    discourse_file(out / "target.jsonl", drawn[:_TARGET])
    discourse_file(out / "pool.jsonl", pool)


def main(
    data: Annotated[Path, typer.Argument(help="The folder that holds molweni/.")],
    out: Annotated[Path, typer.Option(help="Running again resumes.")] = Path("runs/damage"),
    pool: int = 2400,
    seeds: int = 3,
    encoder: str = "sentence-transformers/all-MiniLM-L6-v2",
) -> None:
    """Print each method's AUC for each kind of damage and each seed. All share one warm-up."""
    _write_corpora(data / "molweni" / "train.json", out, pool)
    files = f"target.train={out / 'target.jsonl'}", f"auxiliary={out / 'pool.jsonl'}"
    settings = f"data={data}", f"encoder={encoder}", "train.epochs=4", "train.batch_tokens=512"
    found: dict[str, list[float]] = {}
    with open_run(load_recipe(["molweni", *files, *settings], out / "run")) as run:
        task = _EncodedOnce(**vars(run.task(run.warm_up / "model")))
        shared: dict[str, Any] = {"inputs": run.warm_up, "store": run.store, "session": run.session}
        for method in _METHODS:
            for seed in range(seeds if method in ("actor-critic", "paper") else 1):
                how, shards = SelectSettings(method=method), run.inputs.corpora["auxiliary"]
                scored = select(task, shards, how, seed=seed, **shared).scores
                table = pa.concat_tables(map(read_parquet, parquet_files(scored)))
                ids, scores = (table.drop_null()[name].to_numpy() for name in ("id", "score"))
                for kind in list(_KINDS)[1:]:
                    figure = auc(scores[ids == "clean"], scores[ids == kind])
                    found.setdefault(f"{method}: {kind}", []).append(figure)
    for name, figures in found.items():
        row(name, " ".join(f"{figure:.3f}" for figure in figures))


if __name__ == "__main__":
    typer.run(main)
