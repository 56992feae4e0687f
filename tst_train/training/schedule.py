"""Which batch each step trains on, and at what share of the learning rate."""

from collections.abc import Iterator
from itertools import count, islice
from math import ceil
from typing import NamedTuple

import numpy as np

from tst_train.model.batch import by_budget
from tst_train.model.head import Task
from tst_train.training.settings import LoopSettings

_RAMP = 0.1


class Step(NamedTuple):
    """A task, and the rows of that task's windows to train on."""

    task: Task
    rows: np.ndarray


def plan_steps(lengths: dict[Task, np.ndarray], settings: LoopSettings, seed: int) -> list[Step]:
    """Both tasks' batches shuffled together, then a last stretch on the target alone.

    `lengths` gives each window's tokens. The target is passed over `epochs` times; auxiliary
    batches are drawn, without repeats until they run out, to make up the rest of the mix.
    """
    rng = np.random.default_rng(seed)

    def passes(task: Task) -> Iterator[list[Step]]:
        for _ in count():
            order = rng.permutation(len(lengths[task]))
            yield [Step(task, r) for r in by_budget(lengths[task], order, settings.batch_tokens)]

    epochs = list(islice(passes("discourse"), ceil(settings.epochs)))
    del epochs[-1][ceil(len(epochs[-1]) * (settings.epochs - len(epochs) + 1)) :]
    target = [step for epoch in epochs for step in epoch]
    if not len(lengths.get("addressee", ())):
        return target
    mixed = ceil(len(target) * (1 - settings.target_finish))
    extra = round(mixed * (1 / settings.target_share - 1))
    streams = iter(target), (step for epoch in passes("addressee") for step in epoch)
    turns = rng.permutation([0] * mixed + [1] * extra)
    return [next(streams[turn]) for turn in turns] + target[mixed:]


def rate_share(step: int, steps: int) -> float:
    """A linear rise over the first tenth of the steps, then a linear fall to nothing."""
    ramp = max(round(steps * _RAMP), 1)
    return min((step + 1) / ramp, (steps - step) / (steps - ramp + 1))
