"""The selector: a Ray actor that holds the actor and the critic, and runs Algorithm 2."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import ray
import torch

from cluster.artifacts import WORK, finish
from cluster.crew import Crew
from cluster.places import Place, place
from cluster.progress import Report
from cluster.resources import Workers
from rl_select.average import Average
from rl_select.health import check_signal, numbers, write_curves
from rl_select.learner import SelectorLearner
from rl_select.methods import Scorer
from rl_select.policy import EXEMPLARS, TASK_FOLDER, Rollouts, choices, standardise
from rl_select.pool import draw_batches, unscored
from rl_select.settings import SelectSettings
from rl_select.task import Task
from rl_select.worker import Worker

_EXEMPLARS, _PART = 256, 64


class Selector:
    """Learns which examples to keep from the rewards that its workers report."""

    def __init__(
        self, task: Task[Any], workers: Workers, report: Report, checkpoint_seconds: float = 120
    ) -> None:
        torch.set_num_threads(1)
        self.task, self.report, self.checkpoint_seconds = task, report, checkpoint_seconds
        self.crew = Crew(Worker, (task, workers.threads), workers)

    def train(
        self, shards: Sequence[Place], settings: SelectSettings, seed: int, artifact: Place
    ) -> None:
        """Learn on mini-batches of the pool until the ranking settles; write policy and history.

        All but the rewards is quick and seeded, so a log of them is the whole checkpoint.
        """
        started = time.monotonic()
        encoded, states, credits = self._study(shards, settings, seed)
        if not torch.cat(credits).any():  # the critic has nothing to say
            settings = settings.model_copy(update={"reward_weight": 1.0})
        learner = SelectorLearner(states[0].shape[1], settings, seed)
        learner.policy.calibrate(torch.cat(states))
        average = Average(learner.policy, torch.cat(states))
        draws = torch.Generator().manual_seed(seed)
        log, logged = artifact / WORK / "rewards.json", time.monotonic()
        try:
            rounds = log.read_json()
        except (FileNotFoundError, ValueError):
            rounds = []
        history = []
        for number in range(settings.rounds):
            began, k = time.monotonic(), number % len(states)
            with torch.no_grad():
                keep = choices(learner.policy(states[k])[0]).probs
            actions = torch.bernoulli(keep.expand(-1, settings.rollouts), generator=draws)
            if number == len(rounds):
                calls = [(encoded[k], chosen) for chosen in actions.T.bool().numpy()]
                rounds.append(self.crew.map("reward", calls))
                if time.monotonic() - logged >= self.checkpoint_seconds:
                    log.write_json(rounds)
                    logged = time.monotonic()
            rewards, busy = torch.tensor(rounds[number]).T
            rollouts = Rollouts(actions, numbers("reward", rewards), credits[k])
            figures = learner.learn(states[k], rollouts)
            figures["stability"] = average.add(learner.policy)
            times = {"seconds": time.monotonic() - began, "worker_seconds": busy.sum().item()}
            history.append(figures | times)
            settled = figures["stability"] > settings.stable
            done = settings.rounds if settled else number + 1
            self.report("select", done, settings.rounds, f"reward {rewards.mean():.2f}")
            if settled:
                break
        check_signal(history, torch.cat(credits))
        exemplars = self._exemplar_states(seed)
        with artifact.writing() as folder:
            folder.mkdir()
            average.policy.save(folder)
            if len(exemplars):
                scores = numbers("states", torch.tensor(average.policy.score(exemplars)))
                place(folder / EXEMPLARS).write_json(sorted(scores.tolist()))
            self.task.save(folder / TASK_FOLDER)
            write_curves(history, folder / "tensorboard")
        (artifact / "history.json").write_json(history)
        finish(artifact, started)

    def train_as_printed(
        self, shards: Sequence[Place], settings: SelectSettings, seed: int, artifact: Place
    ) -> None:
        """Have one worker learn the paper's own policy."""
        started = time.monotonic()
        batches = draw_batches(self.task, shards, settings.batch, settings.batches, seed)
        self.crew.map("learn_as_printed", [(batches, settings, seed, artifact, self.report)])
        finish(artifact, started)

    def _study(
        self, shards: Sequence[Place], settings: SelectSettings, seed: int
    ) -> tuple[list[Any], list[torch.Tensor], list[torch.Tensor]]:
        """Each mini-batch encoded, its states, and its standardised credit."""
        batches = draw_batches(self.task, shards, settings.batch, settings.batches, seed)
        found = {}
        for number, (vectors, *arrays) in self.crew.as_finished("study", zip(batches)):
            tensors = (torch.tensor(array).float() for array in arrays)
            # Put again from here, the vectors outlive the worker that made them.
            found[number] = ray.put(vectors), *map(numbers, ("states", "credit"), tensors)
            self.report("encode", len(found), len(batches))
        encoded, states, credits = zip(*(found[n] for n in range(len(batches))), strict=True)
        return list(encoded), list(states), [standardise(c, torch.cat(credits)) for c in credits]

    def _exemplar_states(self, seed: int) -> np.ndarray:
        """Those of a sample; none if the task has no exemplars."""
        if not hasattr(self.task, "exemplars") or not len(table := self.task.exemplars()):
            return np.empty(0)
        rows = np.random.default_rng(seed).permutation(len(table))[:_EXEMPLARS]
        parts = [(table.take(rows[n : n + _PART]),) for n in range(0, len(rows), _PART)]
        return np.concatenate(self.crew.map("states", parts))

    def score(self, scorer: Scorer, shards: Sequence[Place], artifact: Place) -> None:
        """Have the workers score each shard that `artifact` has no scores for yet."""
        started, left = time.monotonic(), unscored(shards, artifact)
        calls = [(scorer, shard, artifact / shard.name) for shard in left]
        done = len(shards) - len(left)
        self.report("score", 0, len(shards))
        for _ in self.crew.as_finished("score", calls):
            self.report("score", done := done + 1, len(shards))
        finish(artifact, started)
