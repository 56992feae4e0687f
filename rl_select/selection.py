"""Run a selection: train the selector, score every shard once, write the subset."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from cluster.errors import UserError
from cluster.progress import bars
from cluster.resources import capacity, cluster_nodes, share_out
from cluster.session import Session
from cluster.storage import Store, digest
from rl_select.pool import draw_batches, score_shard, write_subset
from rl_select.settings import SelectSettings
from rl_select.task import Task

TASK_FOLDER = "task"
"""Where a saved selector keeps what `Task.save` wrote."""


@dataclass(frozen=True)
class Selection:
    """The finished artifacts."""

    chosen: Path  # scores/, subset/ and summary.json
    selector: Path | None  # only the actor-critic has one

    def copy_to(self, folder: Path) -> None:
        """Lay both out as a run's `selection/`."""
        shutil.copytree(self.chosen, folder)
        if self.selector:
            shutil.copytree(self.selector, folder / "selector")


def select(
    task: Task[Any],
    pool: Path,
    settings: SelectSettings,
    *,
    inputs: object,
    store: Store,
    session: Session,
    seed: int = 0,
    workers: int | None = None,
) -> Selection:
    """Select from the shards in the artifact `pool`, doing only what `store` lacks.

    `inputs` must change whenever the task's answers would: it goes into the artifacts' keys.
    """
    shards = sorted(pool.glob("*.parquet"))
    with ExitStack() as stack:
        crew = _Crew(task, session, workers, stack)
        selector = None
        if settings.selector:
            selector = Path(settings.selector)
            origin: object = digest(sorted(p for p in selector.rglob("*") if p.is_file()))
        elif settings.method == "actor-critic":
            learning = settings.model_dump(exclude={"keep"})
            origin = selector = store.make(
                "selector",
                *(inputs, pool, learning, seed),
                build=lambda folder: crew.train(shards, settings, seed, folder),
            )
        else:
            origin = settings.method, seed
        scores = store.artifact("scores", inputs, pool, origin)
        if not scores.done:
            with scores.writing(resume=True) as folder:
                if selector:
                    crew.score(selector, shards, folder)
                else:
                    _score_blindly(task, shards, settings.method, seed, folder)
    keep = 1.0 if settings.method == "all" else settings.keep
    chosen = store.make(
        "subset", scores.path, keep, build=lambda to: write_subset(shards, scores.path, keep, to)
    )
    return Selection(chosen, selector)


def _score_blindly(task: Task[Any], shards: list[Path], method: str, seed: int, to: Path) -> None:
    rng = np.random.default_rng(seed)
    draw = rng.random if method == "random" else np.zeros
    for shard in shards:
        score_shard(task, lambda examples: draw(len(examples)), shard, to / shard.name)


@dataclass
class _Crew:
    """The reward workers. They start when first needed, and serve training and scoring alike."""

    task: Task[Any]
    session: Session
    count: int | None
    stack: ExitStack

    @cached_property
    def workers(self) -> list[Any]:
        self.session.start()
        from rl_select.worker import Worker

        nodes = cluster_nodes()
        share = share_out(nodes, self.count or capacity(nodes) or 1)
        options = {"num_cpus": share.cpus, "num_gpus": share.gpus}
        return [
            self.stack.enter_context(_actor(Worker, options, self.task, share.threads))
            for _ in range(share.count)
        ]

    def train(self, shards: list[Path], settings: SelectSettings, seed: int, folder: Path) -> None:
        workers = self.workers
        import ray

        from cluster.remote_progress import remote_bars
        from rl_select.selector import Selector

        with (
            _actor(Selector, {"num_cpus": 0}, workers, settings, seed) as selector,
            remote_bars("encode") as report,
        ):
            batches = draw_batches(self.task, shards, settings.batch, settings.batches, seed)
            ray.get(selector.train.remote(batches, folder, report))
        self.task.save(folder / TASK_FOLDER)

    def score(self, selector: Path, shards: list[Path], folder: Path) -> None:
        workers = self.workers
        from ray.util import ActorPool

        left = [shard for shard in shards if not (folder / shard.name).exists()]
        finished = ActorPool(workers).map_unordered(
            lambda worker, shard: worker.score.remote(selector, shard, folder / shard.name), left
        )
        with bars() as report:
            report("score", 0, len(shards))
            for done, _ in enumerate(finished, len(shards) - len(left) + 1):
                report("score", done, len(shards))


@contextmanager
def _actor(kind: type, options: dict[str, Any], *arguments: object) -> Iterator[Any]:
    """An actor that gives its resources back on leaving the block, for training to use."""
    import ray

    actor: Any = ray.remote(kind).options(**options).remote(*arguments)
    try:
        yield actor
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, UserError):
            raise error.cause from None
        raise
    finally:
        ray.kill(actor)
