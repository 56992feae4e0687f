"""What Ray costs: a training stage, the reward workers, and a whole selection."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from benchmarks.workload import Workload
from cluster.artifacts import Store, parquet_files
from cluster.places import place
from cluster.session import Session
from rl_select.selection import select
from rl_select.settings import SelectSettings
from tst_train.corpora.dialogue import Dialogue
from tst_train.corpora.shards import to_table, write_shards
from tst_train.model.windows import save_windows
from tst_train.training.ladder import Rung
from tst_train.training.settings import LoopSettings
from tst_train.training.stage import StageJob


def _seconds(call: Callable[[], object]) -> float:
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def _silent(name: str, done: float, total: float, note: str = "") -> None:
    """Progress that nobody watches."""


def stage(work: Workload, session: Session, dialogues: list[Dialogue]) -> list[tuple[str, ...]]:
    """One stage as a Ray Train run, and the same job in this process."""
    workers = session.resources.for_training()[1]
    from tst_train.training.on_ray import Climber

    for name, part in (("train", dialogues), ("dev", dialogues[:32])):
        save_windows([work.model.windower(part)], work.folder / f"{name}.arrow")
    settings = LoopSettings(epochs=1, batch_tokens=work.batch_tokens, encoder_rate=1e-5)
    folder = place(work.saved.parent)
    job = StageJob("warm_up", folder, folder, None, settings, 0)
    on_ray = _seconds(lambda: Climber(workers, _silent, 120).climb(Rung(job, folder / "ray")))
    bare = _seconds(lambda: job.run(folder / "bare", _silent, lambda *_: None))
    ratio = f"{on_ray / bare:.2f}× the bare loop's {bare:.0f} s"
    return [(f"a stage of {len(dialogues):,} on Ray Train", f"{on_ray:.0f} s", ratio)]


def reward_workers(work: Workload, session: Session) -> list[tuple[str, ...]]:
    """The selector's rounds with one worker and with two, each on one thread or one GPU."""
    most = session.resources.for_rewards()
    import ray

    from rl_select.selector import Selector

    (pool := work.folder / "batch").mkdir()
    write_shards(work.take(200, 500), pool)
    settings = SelectSettings(rounds=16)
    remote: Any = ray.remote
    rows: list[tuple[str, ...]] = []
    rates = []
    for size in (1, 2)[: most.count]:
        selector = remote(Selector).remote(work.task(), replace(most, count=size), _silent)
        out = place(work.folder / f"selector-{size}")
        ray.get(selector.train.remote(parquet_files(place(pool)), settings, 0, out))
        ray.kill(selector)
        rounds = (out / "history.json").read_json()[4:]  # by then each worker has encoded dev
        wall, busy = (sum(r[key] for r in rounds) for key in ("seconds", "worker_seconds"))
        rates.append(len(rounds) * settings.rollouts / wall)
        ratios = f"busy {busy / wall / size:.0%}", f"{rates[-1] / rates[0]:.2f}× one"
        rows.append((f"reward workers: {size}", f"{rates[-1]:.1f} rewards/s", *ratios))
    return rows


def selection(work: Workload, session: Session, pool: list[Dialogue]) -> list[tuple[str, ...]]:
    """A whole selection, against the encoder's rate on a spread sample before and after it."""
    task = work.task()
    (shards := work.folder / "pool").mkdir()
    write_shards(pool, shards)
    sample = to_table(pool[:: max(len(pool) // (600 * work.scale), 1)])
    task.encode(sample[:32])
    before = _seconds(lambda: task.encode(sample))
    store, fresh = Store(place(work.folder / "stages")), replace(task)
    seconds = _seconds(
        lambda: select(
            fresh, place(shards), SelectSettings(), inputs=0, store=store, session=session
        )
    )
    once = (before + _seconds(lambda: task.encode(sample))) / 2 * len(pool) / len(sample)
    ratio = f"{seconds / once:.2f}× encoding it once ({once:.0f} s, scaled from {len(sample):,})"
    return [(f"selection over {len(pool):,}", f"{seconds:.0f} s", ratio)]
