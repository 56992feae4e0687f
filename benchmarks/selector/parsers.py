"""Whether a selection makes for a better parser: the multitask stage on each, then the test set."""

import os
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from math import ceil
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch

from benchmarks.selector.damage import damaged
from benchmarks.selector.shared import EncodedOnce, Setup, scores_of, selected, table
from cluster.artifacts import Store
from cluster.device import find_device
from cluster.places import Place
from cluster.progress import say
from rl_select.selection import Selection
from tst_train.corpora.read import find_files, read
from tst_train.inputs import dialogues_in
from tst_train.intervals import difference, mean_and_spread, percents, tallies
from tst_train.metrics import count
from tst_train.model.batch import by_budget
from tst_train.model.store import Model
from tst_train.model.windows import load_windows, sizes
from tst_train.parser import Parser
from tst_train.pipeline import Run
from tst_train.training.stage import StageJob

_POOL = slice(500, None)
"""Every training dialogue that is not the target's."""
_IRC_POOL = 50_000
_BATCH_TOKENS = 1024
_OURS = "actor-critic"


class _Undamaged(EncodedOnce):
    def eligible(self, examples: pa.Table) -> np.ndarray:
        return super().eligible(examples) & (examples["id"].to_numpy() == "clean")


def damaged_pool(setup: Setup) -> None:
    """A pool of Molweni dialogues, 60% of them with random links."""
    pool = damaged(setup.molweni[_POOL], {"clean": 2, "random links": 3})
    with setup.run("molweni-500", "mostly-damaged", pool) as run:
        chosen = _selections(run, setup.seeds)
        chosen["random, undamaged"] = [
            selected(run, seed, _Undamaged, method="random") for seed in setup.seeds
        ]
        jobs = _jobs(run, chosen, setup.seeds, passes=1)
    shares = {}
    for name, selections in chosen.items():
        ids = [
            rows.filter(rows["selected"])["id"].to_numpy() for rows in map(scores_of, selections)
        ]
        shares[name] = [f"{np.mean(np.concatenate(ids) != 'clean'):.0%}"]
    rows = [[*row, *shares.get(row[0], [""])] for row in _compare(run, jobs)]
    table(f"molweni-500, from {len(pool):,} with 60% damaged", [*_HEADER, "Damaged"], *rows)


def natural_pool(setup: Setup, passes: float) -> None:
    """IRC dialogues as the logs give them."""
    cut = list(read(find_files([setup.data / "ubuntu-irc"]), cuts=["threads", "replies", 5]))
    pool = [cut[n] for n in np.sort(np.random.default_rng(0).permutation(len(cut))[:_IRC_POOL])]
    for target in ("molweni-500", "stac"):
        with setup.run(target, "irc", pool) as run:
            jobs = _jobs(run, _selections(run, setup.seeds), setup.seeds, passes)
        table(f"{target}, from {len(pool):,} IRC dialogues", _HEADER, *_compare(run, jobs))


def _selections(run: Run, seeds: range) -> dict[str, list[Selection]]:
    return {
        method: [selected(run, 0 if method == "all" else seed, method=method) for seed in seeds]
        for method in (_OURS, "random", "all")
    }


def _jobs(
    run: Run, chosen: dict[str, list[Selection]], seeds: range, passes: float
) -> dict[str, list[StageJob]]:
    """All pass over the target once. The auxiliary steps are the same for all but `all`."""

    def batches(windows: Place) -> int:
        lengths = sizes(load_windows(windows / "train.arrow"), "tokens")
        return len(by_budget(lengths, np.arange(len(lengths)), _BATCH_TOKENS))

    loop = run.recipe.train.of("multitask")
    mixed = ceil(batches(run.inputs.target) * (1 - loop.target_finish))
    whole = passes * batches(run.inputs.subset(chosen["all"][0].chosen))

    def job(subset: Place | None, steps: float, seed: int) -> StageJob:
        own = {"epochs": 1, "batch_tokens": _BATCH_TOKENS, "target_share": mixed / (mixed + steps)}
        settings = loop.model_copy(update=own)
        return StageJob("multitask", run.warm_up, run.inputs.target, subset, settings, seed)

    jobs = {
        name: [
            job(run.inputs.subset(one.chosen), whole * share, seed)
            for one, seed in zip(selections, seeds, strict=True)
        ]
        for name, selections in chosen.items()
        for share in [1 if name == "all" else run.recipe.select.keep]
    }
    return jobs | {"no auxiliary data": [job(None, 0, seed) for seed in seeds]}


_HEADER = ["Trained with", "Link", "Link&Rel", "Link: actor-critic less this"]


def _compare(run: Run, jobs: dict[str, list[StageJob]]) -> list[list[str]]:
    """A process for each core is faster than threads are, and needs no Ray."""
    longest_first = sorted(
        ((name, job) for name, own in jobs.items() for job in own),
        key=lambda pair: pair[1].settings.target_share,
    )
    work = partial(_tested, run.store, run.inputs.held_out["test"])
    workers = 1 if torch.cuda.is_available() else min(os.cpu_count() or 1, 8)
    found: dict[str, list[np.ndarray]] = {name: [] for name in jobs}
    with ProcessPoolExecutor(workers, get_context("spawn"), torch.set_num_threads, (1,)) as pool:
        results = pool.map(work, [job for _, job in longest_first])
        for (name, job), result in zip(longest_first, results, strict=True):
            found[name].append(result)
            say(f"{'multitask':<12}{name}, seed {job.seed}: test Link {percents(result)[0]:.1f}")
    both = {name: np.stack(results, axis=1) for name, results in found.items()}
    return [
        [
            name,
            *(mean_and_spread(percents(tally)) for tally in own),
            "" if name == _OURS else difference(both[_OURS][0], own[0]),
        ]
        for name, own in both.items()
    ]


def _tested(store: Store, test: Place, job: StageJob) -> np.ndarray:
    """The test tallies of the stage's last averaged weights."""

    def build(folder: Path) -> None:
        model = Model.load(job.start / "model", find_device())
        trainer = job.trainer(model)
        for _ in trainer.steps():
            pass
        model.network, gold = trainer.average, list(dialogues_in(test))
        np.save(folder / "tallies.npy", tallies(map(count, gold, Parser(model).annotate(gold))))

    return np.load((store.make("tested", job.key, test, build=build) / "tallies.npy").uri)
