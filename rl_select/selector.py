"""The selector: a Ray actor that holds the actor and the critic, and runs Algorithm 2."""

import time
from itertools import cycle
from pathlib import Path
from typing import Any

import pyarrow as pa
import ray
import torch

from cluster.progress import Report
from cluster.storage import write_json
from rl_select.learner import SelectorLearner
from rl_select.policy import Rollouts, choices, standardise
from rl_select.settings import SelectSettings


class Selector:
    """Learns which examples to keep from the rewards that `workers` report."""

    def __init__(self, workers: list[Any], settings: SelectSettings, seed: int) -> None:
        torch.set_num_threads(1)
        self.workers, self.settings, self.seed = workers, settings, seed

    def train(self, batches: list[pa.Table], folder: Path, report: Report) -> None:
        """Learn on mini-batches drawn from the pool; write the policy and its history."""
        settings, workers = self.settings, cycle(self.workers)
        studied = [next(workers).study.options(num_returns=2).remote(batch) for batch in batches]
        encoded = [ref for ref, _ in studied]  # these stay in the object store
        states, credits = [], []
        for done, (_, ref) in enumerate(studied, 1):
            state, credit = ray.get(ref)
            states.append(torch.tensor(state, dtype=torch.float32))
            credits.append(torch.tensor(credit, dtype=torch.float32))
            report("encode", done, len(batches))

        learner = SelectorLearner(states[0].shape[1], settings, self.seed)
        learner.policy.calibrate(torch.cat(states))
        credits = [standardise(credit, torch.cat(credits)) for credit in credits]
        draws = torch.Generator().manual_seed(self.seed)
        history = []
        for number in range(settings.rounds):
            began, k = time.monotonic(), number % len(batches)
            with torch.no_grad():
                keep = choices(learner.policy(states[k])[0]).probs
            actions = torch.bernoulli(keep.expand(-1, settings.rollouts), generator=draws)
            asked = [next(workers).reward.remote(encoded[k], a) for a in actions.T.bool().numpy()]
            rewards, busy = torch.tensor(ray.get(asked)).T
            figures = learner.learn(states[k], Rollouts(actions, rewards, credits[k]))
            times = {"seconds": time.monotonic() - began, "worker_seconds": busy.sum().item()}
            history.append(figures | times)
            report("select", number + 1, settings.rounds, f"reward {rewards.mean():.2f}")
        learner.policy.save(folder)
        write_json(folder / "history.json", history)
