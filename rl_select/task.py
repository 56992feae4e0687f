"""What the selector needs from a task."""

from pathlib import Path
from typing import Protocol

import numpy as np
import pyarrow as pa
from torch import Tensor


class Task[Encoded](Protocol):
    """A model trained on the target, with its dev set.

    It is pickled to every worker, so it should load the model on first use. Examples come as rows
    of the pool, with a few columns for bookkeeping beside the task's own.
    """

    def eligible(self, examples: pa.Table) -> np.ndarray:
        """[n] False for an example that must never be selected. Needs no model."""

    def encode(self, examples: pa.Table) -> Encoded:
        """Do the costly work that the methods below share."""

    def states(self, examples: Encoded) -> np.ndarray:
        """[n, features] what the policy sees. It must depend on the examples' labels."""

    def credit(self, examples: Encoded) -> np.ndarray:
        """[n] an estimate, on any scale, of how much training on each would help on dev."""

    def reward(self, examples: Encoded, chosen: np.ndarray) -> float:
        """The dev metric after training on the `chosen` [n], always from the same weights."""

    def save(self, folder: Path) -> None:
        """Write what `encode` and `states` need into a new folder."""


class Extras(Protocol):
    """What makes for a varied subset and a fuller summary. A task has only those that it wants."""

    def leaks(self, examples: pa.Table) -> np.ndarray:
        """[n] of examples that are not eligible, those that repeat dev or test. Needs no model."""

    def pieces(self, examples: pa.Table) -> pa.ListArray:
        """[n] each one's text in parts, by which near-duplicates are found. Needs no model."""

    def exemplars(self) -> pa.Table:
        """Good examples that the model has not trained on, such as dev. They set `select.bar`."""


Weights = dict[str, Tensor]
"""A model's trained part. Empty, it stands for the weights that rewards start from."""


class Baselines[Encoded](Task[Encoded], Protocol):
    """What other values of `select.method` need. A task has only those that it wants."""

    def losses(self, examples: Encoded) -> np.ndarray:
        """[n] for `low-loss`: each one's loss under the target's model."""

    def similarities(self, examples: Encoded) -> np.ndarray:
        """[n] for `similarity`: how like the target each one's embedding is."""

    def summaries(self, examples: Encoded, weights: Weights) -> np.ndarray:
        """[n, width] for `paper`: the model's own vector for each."""

    def train_on(
        self, examples: Encoded, chosen: np.ndarray, weights: Weights
    ) -> tuple[float, Weights]:
        """For `paper`: `reward`, but from `weights`; and the weights that it ends with."""
