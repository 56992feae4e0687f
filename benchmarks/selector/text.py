"""Text classification with 30% of the pool's labels flipped, beside DSIR and DVRL."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from pyarrow import csv

from benchmarks.selector.shared import Setup, auc, kept_on_disk, scores_of, table
from cluster.places import place
from rl_select.classification import Encoded, TextClassification
from rl_select.classifier import DESCRIPTION, Classifier, fit_linear, numbers_of
from rl_select.selection import select
from rl_select.settings import SelectSettings
from tst_train.corpora.labels import label_key
from tst_train.corpora.read import read
from tst_train.intervals import difference, mean_and_spread, percents
from tst_train.pipeline import open_folder
from tst_train.recipe import load_recipe
from tst_train.selection.other_tasks import TableRun

_TARGET, _POOL, _FLIPPED, _KEEP = 1000, 5000, 0.3, 0.2
Picks = tuple[np.ndarray, np.ndarray]
"""Each pool example's score, and the rows that are selected."""


class _EncodedOnce(TextClassification):
    def encode(self, examples: pa.Table) -> Encoded:
        texts, encode = examples["text"].to_pylist(), super().encode
        x = kept_on_disk(Path(self.folder.uri), texts, lambda rows: encode(examples.take(rows)).x)
        y = numbers_of(examples["label"], Classifier.description(self.folder)["labels"])
        return Encoded(x.view(len(texts), -1), torch.from_numpy(y))


def linked_pairs(file: Path, most: int | None = None) -> pa.Table:
    """A sample of a corpus's distinct linked pairs of units, each with its relation."""
    pairs = {
        f"A: {d.texts[p]}\n{'AB'[d.speakers[p] != d.speakers[c]]}: {d.texts[c]}": label_key(label)
        for d in read([file])
        for p, c, label in d.links
        if label
    }
    rows = np.random.default_rng(0).permutation(len(pairs))[:most]
    return pa.table({"text": list(pairs), "label": list(pairs.values())}).take(rows)


def _write_splits(setup: Setup) -> list[str]:
    stac = setup.data / "stac"
    splits = {f"target.{name}": linked_pairs(stac / f"{name}.json") for name in ("dev", "test")}
    splits["target.train"] = linked_pairs(stac / "train.json", _TARGET)
    labels = np.unique(splits["target.train"]["label"].to_numpy())
    pool = linked_pairs(setup.data / "molweni" / "train.json")
    pool = pool.filter(np.isin(pool["label"].to_numpy(), labels)).slice(0, _POOL)
    rng = np.random.default_rng(2**32)  # no method's seed, or its draws would be these
    flipped = rng.random(len(pool)) < _FLIPPED
    shifts = flipped * rng.integers(1, len(labels), len(pool))
    given = labels[(np.searchsorted(labels, pool["label"].to_numpy()) + shifts) % len(labels)]
    splits["auxiliary"] = pa.table({"text": pool["text"], "label": given, "flipped": flipped * 1})
    for key, rows in splits.items():
        with place(setup.out / f"{key}.csv").writing() as path:
            csv.write_csv(rows, path)
    return [f"{key}={setup.out / key}.csv" for key in splits]


def _dsir(pool: list[str], target: list[str], seed: int) -> Picks:
    from data_selection import HashedNgramDSIR

    with tempfile.TemporaryDirectory() as cache:
        texts = {"pool": pool, "target": target}
        loaders = dict.fromkeys(
            ("raw_load_dataset_fn", "target_load_dataset_fn"),
            lambda name: ({"text": text} for text in texts[name]),
        )
        dsir = HashedNgramDSIR(
            ["pool"], ["target"], cache, num_proc=1, min_example_length=1, **loaders
        )
        dsir.fit_importance_estimator(num_tokens_to_fit="all")
        dsir.compute_importance_weights()
        scores = np.load(dsir.log_importance_weights_dir / "0.npy")
    # What its `resample` does, which gives the examples but not their rows.
    return scores, _best(scores + np.random.default_rng(seed).gumbel(size=len(scores)))


def _dvrl(python: Path, folder: Path, seed: int, **arrays: np.ndarray) -> Picks:
    np.savez(given := folder / "dvrl.npz", allow_pickle=False, **arrays)
    script, out = Path(__file__).with_name("dvrl.py"), folder / "dvrl.npy"
    subprocess.run([python, "-I", script, given, out, str(seed)], check=True)
    return (scores := np.load(out)), _best(scores)


def _best(scores: np.ndarray) -> np.ndarray:
    return np.argsort(-scores, kind="stable")[: round(_KEEP * len(scores))]


def text(setup: Setup, dvrl_python: Path | None) -> None:
    """Print each method's AUC, and the test accuracy of the classifier fitted with its picks."""
    settings = "task=text-classification", f"encoder={setup.encoder}", *_write_splits(setup)
    recipe, picks = load_recipe(settings, setup.out / "text"), dict[str, list[Picks]]()
    with open_folder(recipe) as (files, store, session):
        run = TableRun(recipe, files, store, session)
        plain, made = run.task
        task = _EncodedOnce(**vars(plain))
        for method in ("actor-critic", "random"):
            for seed in setup.seeds:
                how, shards = SelectSettings(method=method), run.splits["auxiliary"]
                rows = scores_of(
                    select(task, shards, how, inputs=made, store=store, session=session, seed=seed)
                )
                taken = np.flatnonzero(rows["selected"].to_numpy())
                picks.setdefault(method, []).append((rows["score"].to_numpy(), taken))
    splits = {name: run.table(name) for name in run.splits}
    train, dev, test, pool = (task.encode(splits[name]) for name in run.splits)
    flipped = splits["auxiliary"]["flipped"].to_numpy() == 1
    texts = {name: rows["text"].to_pylist() for name, rows in splits.items()}
    picks["DSIR"] = [
        _dsir(texts["auxiliary"], texts["train"] + texts["dev"], s) for s in setup.seeds
    ]
    if dvrl_python:  # like DSIR, it gets all the trusted examples that our selector sees
        x, y = torch.cat([train.x, dev.x]).numpy(), torch.cat([train.y, dev.y]).numpy()
        arrays = {"x": pool.x.numpy(), "y": pool.y.numpy(), "dev_x": x[y >= 0], "dev_y": y[y >= 0]}
        picks["DVRL"] = [_dvrl(dvrl_python, setup.out, seed, **arrays) for seed in setup.seeds]
    for name, taken in (("all", np.arange(len(flipped))), ("no auxiliary data", np.arange(0))):
        picks[name] = [(np.empty(0), taken)] * len(setup.seeds)
    fitted = (task.folder / DESCRIPTION).read_json()

    def tally(taken: np.ndarray) -> np.ndarray:
        x, y = torch.cat([train.x, pool.x[taken]]), torch.cat([train.y, pool.y[taken]])
        weights = fit_linear(x, y, len(fitted["labels"]), fitted["penalty"])
        return np.column_stack([(test.x @ weights).argmax(1) == test.y, np.ones(len(test.y))])

    found = {name: np.stack([tally(taken) for _, taken in own]) for name, own in picks.items()}
    lines = []
    for name, own in picks.items():
        aucs = np.array([auc(s[~flipped], s[flipped]) for s, _ in own if len(s)])
        kept = np.concatenate([flipped[taken] for _, taken in own])
        lines.append(
            [
                name,
                mean_and_spread(aucs, 2) if len(aucs) else "",
                f"{kept.mean():.0%}" if len(kept) else "",
                mean_and_spread(percents(found[name])),
                "" if name == "actor-critic" else difference(found["actor-critic"], found[name]),
            ]
        )
    header = ["Method", "AUC", "Flipped", "Accuracy", "Accuracy: actor-critic less this"]
    table("Relations of linked pairs: STAC, from Molweni with 30% flipped", header, *lines)
