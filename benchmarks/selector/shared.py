"""What the experiments share: their options, the parser's warm-up, and its encoded pool."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from benchmarks.commands import discourse_file
from cluster.artifacts import parquet_files, read_parquet
from rl_select.selection import Selection, select
from rl_select.settings import SelectSettings
from tst_train.corpora.dialogue import Dialogue
from tst_train.corpora.read import read
from tst_train.model.windows import sizes
from tst_train.pipeline import Run, open_run
from tst_train.recipe import load_recipe
from tst_train.selection.task import DiscourseTask, Encoded

_TARGET = 500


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
        with open_run(load_recipe([*settings, "train.batch_tokens=512"], self.out / target)) as run:
            yield run


class EncodedOnce(DiscourseTask):
    """Keeps each window's vectors on disk, for every worker, method and seed."""

    def _encode(self, windows: pa.Table, shape: np.ndarray) -> Encoded:
        warm_up = Path(self.model_folder.uri).parent
        windows = windows.take(np.argsort(-sizes(windows, "tokens"), kind="stable"))
        keys = _keys(windows)
        with closing(sqlite3.connect(warm_up.with_name(f"_{warm_up.name}.db"), 600)) as db, db:
            db.execute("CREATE TABLE IF NOT EXISTS seen (key PRIMARY KEY, vectors)")
            query = "SELECT key, vectors FROM seen WHERE key = ?"
            found = dict(row for key in keys for row in db.execute(query, [key]).fetchall())
            if missing := [n for n, key in enumerate(keys) if key not in found]:
                new = super()._encode(windows.take(missing), shape)
                parts = new.vectors.float().split(sizes(new.windows, "marks").tolist())
                made = zip(_keys(new.windows), (p.numpy().tobytes() for p in parts), strict=True)
                found |= (added := dict(made))
                db.executemany("INSERT OR IGNORE INTO seen VALUES (?, ?)", added.items())
        flat = torch.frombuffer(bytearray().join(map(found.__getitem__, keys)), dtype=torch.float32)
        return Encoded(windows, flat.view(int(sizes(windows, "marks").sum()), -1), shape)


def _keys(windows: pa.Table) -> list[bytes]:
    return [sha256(str(tokens).encode()).digest() for tokens in windows["tokens"].to_pylist()]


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
    return pa.concat_tables(map(read_parquet, parquet_files(selection.chosen / "scores")))


def auc(better: np.ndarray, worse: np.ndarray) -> float:
    """The chance that one of `better` outscores one of `worse`; a tie counts half."""
    return float(np.sign(better[:, None] - worse).mean() + 1) / 2


def table(title: str, *rows: Sequence[object]) -> None:
    """Print Markdown. The first row is the header."""
    lines = ["| " + " | ".join(map(str, row)) + " |" for row in rows]
    print(f"\n{title}\n", lines[0], "|---" * len(rows[0]) + "|", *lines[1:], sep="\n", flush=True)
