"""A task that has nothing to do with dialogue: the sign of a sum, with some labels flipped."""

from contextlib import suppress

import numpy as np
import psutil
import pyarrow as pa
import torch


def examples(count, seed, flipped=0.0):
    rng = np.random.default_rng(seed)
    x, damaged = rng.normal(size=(count, 4)), rng.random(count) < flipped
    y = np.sign(x.sum(1)) * np.where(damaged, -1, 1)
    ids = np.where(damaged, "damaged", "clean")
    return pa.table(
        {"source": ["toy"] * count, "row": range(count), "id": ids, "xy": list(x * y[:, None])}
    )


class ToyTask:
    """Its credit says nothing, so whatever the policy learns, it learns from the rewards."""

    weights = np.array([1.0, 0.6, 0.3, 0.5])

    def eligible(self, examples):
        return examples["row"].to_numpy() % 50 != 0

    def encode(self, examples):
        return np.array(examples["xy"].to_pylist())

    def states(self, examples):
        return np.column_stack([examples @ self.weights, np.abs(examples[:, 0])])

    def credit(self, examples):
        return np.zeros(len(examples))

    def reward(self, examples, chosen):
        return self.train_on(examples, chosen, {})[0]

    def train_on(self, examples, chosen, weights):
        weights = np.asarray(weights.get("all", self.weights)) + 0.05 * examples[chosen].sum(0)
        return float(np.tanh(self.encode(DEV) @ weights).mean()), {"all": torch.tensor(weights)}

    def summaries(self, examples, weights):
        return np.abs(examples)

    def losses(self, examples):
        return -examples @ self.weights

    def save(self, folder):
        folder.mkdir()


class DyingTask(ToyTask):
    """Once, during a reward or while scoring, it kills its own worker or the selector."""

    def __init__(self, victim, folder):
        self.victim, self.killed, self.rewards = victim, folder / "killed", folder / "rewards"

    def reward(self, examples, chosen):
        with self.rewards.open("a") as tally:
            tally.write(".")
        if self.victim != "scorer" and self.rewards.stat().st_size > 60:
            self.strike()
        return super().reward(examples, chosen)

    def encode(self, examples):
        if self.victim == "scorer" and len(examples) == 196:  # a shard's eligible examples
            self.strike()
        return super().encode(examples)

    def strike(self):
        with suppress(FileExistsError):
            self.killed.touch(exist_ok=False)
            victims = [psutil.Process()]
            if self.victim == "selector":
                siblings = victims[0].parent().children()
                victims = [p for p in siblings if p.name().startswith("ray::Selector")]
            victims[0].kill()


DEV = examples(300, 1)
