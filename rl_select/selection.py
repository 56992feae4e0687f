"""Run a selection: train the selector, score every shard once, write the subset."""

import time
from collections.abc import Sized
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from cluster.artifacts import Store, digest, finish, is_done, parquet_files
from cluster.errors import UserError
from cluster.places import Place, place
from cluster.progress import say
from cluster.resources import ON_HEAD
from cluster.session import Session
from rl_select.health import warnings
from rl_select.methods import check_supports, scorer
from rl_select.policy import Policy, bar_score
from rl_select.pool import SUMMARY, score_shard, write_order, write_subset
from rl_select.settings import BLIND, SelectSettings
from rl_select.task import Task

_ATTEMPTS = 3
_LEARNS = {"actor-critic": "train", "paper": "train_as_printed"}


@dataclass(frozen=True)
class Selection:
    """The finished artifacts."""

    chosen: Place  # scores/, subset/ and summary.json
    scores: Place
    selector: Place | None  # only the actor-critic has one

    def copy_to(self, folder: Path) -> None:
        """Lay them out as a run's `selection/`."""
        self.chosen.copy_to(folder)
        if self.selector:
            self.selector.copy_to(folder / "selector")

    def describe(self, unusable: str) -> str:
        """The counts, for people. `unusable` says what besides a leak excludes an example."""
        counts = (self.chosen / SUMMARY).read_json()
        leaks = counts.get("leaks", 0)
        causes = {"dev or test text": leaks, unusable: counts["excluded"] - leaks}
        excluded = ", ".join(f"{cause}: {count:,}" for cause, count in causes.items() if count)
        line = f"kept {counts['selected']:,} of {counts['examples']:,}"
        return f"{line} ({excluded})" if excluded else line


def saved_selector(where: str, store: Store) -> Place:
    """A saved selector, checked and copied into `store`, where every node can see it."""
    saved = place(where)

    def build(folder: Path) -> None:
        Policy.load(saved)
        saved.copy_to(folder)

    return store.make("selector", digest(saved / name for name in saved.files()), build=build)


def select(
    task: Task[Any],
    pool: Place,
    settings: SelectSettings,
    *,
    inputs: object,
    store: Store,
    session: Session,
    seed: int = 0,
) -> Selection:
    """Select from the shards in the artifact `pool`, doing only what `store` lacks.

    `inputs` must change whenever the task's answers would: it goes into the artifacts' keys.
    """
    shards, method = parquet_files(pool), "actor-critic" if settings.selector else settings.method
    check_supports(task, method)
    with ExitStack() as stack:
        remote = _RemoteSelector(task, session, stack)
        learnt = saved_selector(settings.selector, store) if settings.selector else None
        if not learnt and method in _LEARNS:
            learning = settings.model_dump(exclude={"keep", "bar"})
            learnt = store.artifact("selector", inputs, pool, learning, seed)
            if not is_done(learnt):
                remote.call(_LEARNS[method], shards, settings, seed, learnt)
        selector = learnt if method == "actor-critic" else None
        for warning in warnings((selector / "history.json").read_json()) if selector else ():
            say(f"{'select':<12}{warning}")
        scores = store.artifact("scores", inputs, pool, learnt or (method, seed))
        if not is_done(scores):
            if method in BLIND:
                session.offload(lambda: _score_blindly(task, shards, method, seed, scores))
            else:
                remote.call("score", scorer(method, learnt), shards, scores)
    keep = 1.0 if method == "all" else settings.keep
    bar = bar_score(selector, settings.bar)
    build = partial(write_order, task, shards, scores, bar, seed)
    ordered = store.make("order", scores, bar, seed, build=build, where=session.offload)
    build = partial(write_subset, shards, scores, ordered, keep)
    chosen = store.make("subset", ordered, keep, build=build, where=session.offload)
    return Selection(chosen, scores, selector)


def _score_blindly(task: Task[Any], shards: list[Place], method: str, seed: int, to: Place) -> None:
    began, rng = time.monotonic(), np.random.default_rng(seed)

    def draw(examples: Sized) -> np.ndarray:
        return rng.random(len(examples)) if method == "random" else np.zeros(len(examples))

    for shard in shards:
        score_shard(task, draw, shard, to / shard.name)
    finish(to, began)


@dataclass
class _RemoteSelector:
    """The selector actor, started when first needed and again if it dies. Its calls resume."""

    task: Task[Any]
    session: Session
    stack: ExitStack  # closing it ends the actor and its workers, so that training has room
    actor: Any = None

    def call(self, method: str, *arguments: object) -> None:
        self.session.start()
        import ray

        from cluster.crew import plain_errors

        for attempts_left in reversed(range(_ATTEMPTS)):
            self.actor = self.actor or self._start()
            try:
                with plain_errors():
                    ray.get(getattr(self.actor, method).remote(*arguments))
                return
            except (ray.exceptions.RayActorError, ray.exceptions.OutOfMemoryError) as error:
                if not attempts_left:
                    raise UserError(f"the selector keeps dying: {error}") from error
                say(f"{'select':<12}the selector died; starting it again")
                self.stack.close()
                self.actor = None

    def _start(self) -> Any:
        import ray

        from cluster.remote_progress import remote_bars
        from rl_select.selector import Selector

        report = self.stack.enter_context(remote_bars())
        kind = ray.remote(Selector).options(num_cpus=0, resources=ON_HEAD)
        workers = self.session.resources.for_rewards()
        actor = kind.remote(self.task, workers, report, self.session.settings.checkpoint_seconds)
        self.stack.callback(ray.kill, actor)
        return actor
