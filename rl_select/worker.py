"""A reward worker: holds the task's model, reports rewards, and scores shards."""

import time
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from cluster.places import Place
from rl_select.policy import Policy
from rl_select.pool import score_shard
from rl_select.task import Task


class Worker:
    """Every method is a pure function of its arguments, so any worker can take any call."""

    def __init__(self, task: Task[Any], threads: int) -> None:
        torch.set_num_threads(threads)
        self.task = task

    def study(self, examples: pa.Table) -> tuple[Any, np.ndarray, np.ndarray]:
        """A mini-batch encoded, once for all its rewards; and its states and credit."""
        encoded = self.task.encode(examples)
        return encoded, self.task.states(encoded), self.task.credit(encoded)

    def reward(self, encoded: Any, chosen: np.ndarray) -> tuple[float, float]:
        """The dev metric after training on the chosen examples, and the seconds that it took."""
        began = time.monotonic()
        return self.task.reward(encoded, chosen), time.monotonic() - began

    def score(self, selector: Place, shard: Place, out: Place) -> None:
        """Write the saved policy's scores for one shard."""
        policy = Policy.load(selector)

        def scores(examples: pa.Table) -> np.ndarray:
            return policy.score(self.task.states(self.task.encode(examples)))

        score_shard(self.task, scores, shard, out)
