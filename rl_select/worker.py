"""A reward worker: holds the task's model, reports rewards, and scores shards."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from cluster.places import Place
from cluster.progress import Report
from rl_select import paper
from rl_select.methods import Scorer
from rl_select.pool import score_shard
from rl_select.settings import SelectSettings
from rl_select.task import Baselines


class Worker:
    """Every method is a pure function of its arguments, so any worker can take any call."""

    def __init__(self, task: Baselines[Any], threads: int) -> None:
        torch.set_num_threads(threads)
        self.task = task

    def study(self, examples: pa.Table) -> tuple[Any, np.ndarray, np.ndarray]:
        """A mini-batch encoded, once for all its rewards; and its states and credit."""
        encoded = self.task.encode(examples)
        # What a first reward caches in `encoded` then travels with it to the other workers.
        self.task.reward(encoded, np.ones(len(examples), bool))
        return encoded, self.task.states(encoded), self.task.credit(encoded)

    def states(self, examples: pa.Table) -> np.ndarray:
        """What the policy sees of these examples."""
        return self.task.states(self.task.encode(examples))

    def reward(self, encoded: Any, chosen: np.ndarray) -> tuple[float, float]:
        """The dev metric after training on the chosen examples, and the seconds that it took."""
        began = time.monotonic()
        return self.task.reward(encoded, chosen), time.monotonic() - began

    def learn_as_printed(
        self,
        batches: Sequence[pa.Table],
        settings: SelectSettings,
        seed: int,
        artifact: Place,
        report: Report,
    ) -> None:
        """The paper's whole loop: each reward needs the last one's weights, so none is shared."""
        encoded = list(map(self.task.encode, batches))
        with artifact.writing() as folder:
            folder.mkdir()
            paper.learn(self.task, encoded, settings, seed, folder, report)

    def score(self, scorer: Scorer, shard: Place, out: Place) -> None:
        """Write one shard's scores."""
        score_shard(self.task, lambda rows: scorer(self.task, self.task.encode(rows)), shard, out)
