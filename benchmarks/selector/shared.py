"""What the experiments share: their options, the parser's warm-up, and its encoded pool."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from benchmarks.commands import discourse_file
from cluster.artifacts import read_shards
from rl_select.selection import Selection, select
from rl_select.settings import SelectSettings
from tst_train.corpora.dialogue import Dialogue
from tst_train.corpora.read import read
from tst_train.model.windows import sizes
from tst_train.pipeline import Run, open_run
from tst_train.recipe import load_recipe
from tst_train.selection.task import DiscourseTask, Encoded

_TARGET = 500
_PAPERS_PARSER = "model={pooling: separator, joint_labels: false, several_parents: false}"


@dataclass
class Setup:
    """The command's options."""

    data: Path
    out: Path
    seeds: range
    encoder: str

    @cached_property
    def molweni(self) -> list[Dialogue]:
        """Molweni's training split, shuffled. The first 500 are a small target."""
        dialogues = list(read([self.data / "molweni" / "train.json"]))
        return [dialogues[n] for n in np.random.default_rng(0).permutation(len(dialogues))]

    @contextmanager
    def run(self, target: str, name: str, pool: list[Dialogue]) -> Iterator[Run]:
        """The stages for `molweni-500` or `stac`. Pools of one target share its warm-up."""
        settings = ["stac"]
        if target == "molweni-500":
            train = discourse_file(self.out / "target.jsonl", self.molweni[:_TARGET])
            settings = ["molweni", f"target.train={train}", "train.epochs=4"]
        auxiliary = discourse_file(self.out / f"{name}.jsonl", pool)
        settings += [f"auxiliary={auxiliary}", f"data={self.data}", f"encoder={self.encoder}"]
        settings += [_PAPERS_PARSER, "train.batch_tokens=512"]
        with open_run(load_recipe(settings, self.out / target)) as run:
            yield run


def kept_on_disk(
    artifact: Path, inputs: list[Any], compute: Callable[[list[int]], Iterable[Tensor]]
) -> Tensor:
    """The inputs' vectors, flat. `compute` makes those that no worker, method or seed has yet."""
    keys = [sha256(str(one).encode()).digest() for one in inputs]
    with closing(sqlite3.connect(artifact.with_name(f"_{artifact.name}.db"), 600)) as db, db:
        db.execute("CREATE TABLE IF NOT EXISTS seen (key PRIMARY KEY, vectors)")
        query = "SELECT key, vectors FROM seen WHERE key = ?"
        found = dict(row for key in keys for row in db.execute(query, [key]).fetchall())
        if missing := [n for n, key in enumerate(keys) if key not in found]:
            made = zip(missing, compute(missing), strict=True)
            found |= (new := {keys[n]: vectors.float().numpy().tobytes() for n, vectors in made})
            db.executemany("INSERT OR IGNORE INTO seen VALUES (?, ?)", new.items())
    return torch.frombuffer(bytearray().join(map(found.__getitem__, keys)), dtype=torch.float32)


class EncodedOnce(DiscourseTask):
    """Keeps each window's vectors on disk."""

    def _encode(self, windows: pa.Table, shape: np.ndarray) -> Encoded:
        windows = windows.take(np.argsort(-sizes(windows, "tokens"), kind="stable"))
        nodes, encode = sizes(windows, "marks"), super()._encode
        flat = kept_on_disk(
            Path(self.model_folder.uri).parent,
            windows["tokens"].to_pylist(),
            lambda rows: encode(windows.take(rows), shape).vectors.split(nodes[rows].tolist()),
        )
        return Encoded(windows, flat.view(int(nodes.sum()), -1), shape)


def selected(run: Run, seed: int, kind: type = EncodedOnce, **settings: Any) -> Selection:
    """One method's selection from the run's pool."""
    return select(
        kind(**vars(run.task(run.warm_up / "model"))),
        run.inputs.corpora["auxiliary"],
        SelectSettings(**settings),
        inputs=(run.warm_up, kind.__name__),
        store=run.store,
        session=run.session,
        seed=seed,
    )


def scores_of(selection: Selection) -> pa.Table:
    """Its `scores/`."""
    return read_shards(selection.chosen / "scores")


def auc(better: np.ndarray, worse: np.ndarray) -> float:
    """The chance that one of `better` outscores one of `worse`; a tie counts half."""
    return float(np.sign(better[:, None] - worse).mean() + 1) / 2


def table(title: str, *rows: Sequence[object]) -> None:
    """Print Markdown. The first row is the header."""
    lines = ["| " + " | ".join(map(str, row)) + " |" for row in rows]
    print(f"\n{title}\n", lines[0], "|---" * len(rows[0]) + "|", *lines[1:], sep="\n", flush=True)
