"""A task that has nothing to do with dialogue: the sign of a sum, with some labels flipped."""

import numpy as np
import pyarrow as pa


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
        weights = self.weights + 0.05 * examples[chosen].sum(0)
        return float(np.tanh(self.encode(DEV) @ weights).mean())

    def save(self, folder):
        folder.mkdir()


DEV = examples(300, 1)
