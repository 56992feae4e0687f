"""Text classification as a task: each example is a text and one label."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from safetensors.torch import load
from torch import Tensor
from torch.nn import functional as F  # noqa: N812

from cluster.places import Place
from rl_select.classifier import TRUSTED, Classifier, accuracy, has_text, numbers_of
from rl_select.repeats import TextColumn
from rl_select.steps import felt_rate
from rl_select.task import Weights

_RATE = 0.5
"""At 1, a step is about what fitting again with the examples added would do."""


@dataclass
class Encoded:
    """Features and label numbers."""

    x: Tensor
    y: Tensor
    rate: float | None = None  # of rewards on them, once that is known


@dataclass
class TextClassification:
    """An `rl_select.task.Task` whose reward is dev accuracy. `folder` is `fit_classifier`'s."""

    folder: Place
    text: TextColumn
    label: str
    dev: pa.Table

    def eligible(self, examples: pa.Table) -> np.ndarray:
        """Texts with a label that the target has, which are not dev's or test's."""
        return self._usable(examples) & ~self.leaks(examples)

    def leaks(self, examples: pa.Table) -> np.ndarray:
        """Texts that are dev's or test's."""
        return self.text.leaks(examples)

    def _usable(self, examples: pa.Table) -> np.ndarray:
        known = numbers_of(examples[self.label], Classifier.description(self.folder)["labels"]) >= 0
        return known & has_text(examples[self.text.name])

    def pieces(self, examples: pa.Table) -> pa.ListArray:
        """A text's sentences and lines."""
        return self.text.pieces(examples)

    def exemplars(self) -> pa.Table:
        """Dev."""
        return self.dev.filter(self._usable(self.dev))

    def encode(self, examples: pa.Table) -> Encoded:
        """Run the encoder."""
        y = torch.from_numpy(numbers_of(examples[self.label], self._model.labels))
        return Encoded(self._model.features(examples[self.text.name]), y)

    def states(self, examples: Encoded) -> np.ndarray:
        """How the classifier takes the label, how sure it is, and how usual text and label are."""
        chances = (examples.x @ self._model.weights).log_softmax(1)
        own = chances.gather(1, examples.y[:, None])[:, 0]
        rival = chances.scatter(1, examples.y[:, None], -torch.inf).amax(1)
        entropy = -(chances.exp() * chances).sum(1)
        usual = self._model.shares[examples.y].log(), examples.x.norm(dim=1)
        return torch.stack([-own, own.exp(), own - rival, entropy, *usual], dim=1).numpy()

    def credit(self, examples: Encoded) -> np.ndarray:
        """The label's log-probability under a classifier that has learnt dev as well."""
        logits = examples.x @ self._trusted["weights"]
        return -F.cross_entropy(logits, examples.y, reduction="none").numpy()

    def reward(self, examples: Encoded, chosen: np.ndarray) -> float:
        """Dev accuracy after one Newton step on the chosen."""
        start = self._model.weights
        if examples.rate is None:
            whole = self._step(start, examples, np.ones_like(chosen))
            before = self._accuracy(start)
            examples.rate = felt_rate(lambda r: self._accuracy(start + r * whole), before, _RATE)
        return self._accuracy(start + examples.rate * self._step(start, examples, chosen))

    def save(self, folder: Path) -> None:
        """Copy the encoder and the classifier."""
        self.folder.copy_to(folder)
        (folder / TRUSTED).unlink()

    def losses(self, examples: Encoded) -> np.ndarray:
        """The classifier's loss."""
        return self.states(examples)[:, 0]

    def similarities(self, examples: Encoded) -> np.ndarray:
        """The cosine between a text's vector and the mean of dev's."""
        dev = self._trusted["x"].mean(0, keepdim=True)
        own, dev = (x[:, :-1] * self._model.spread + self._model.mean for x in (examples.x, dev))
        return torch.cosine_similarity(own, dev).numpy()

    def summaries(self, examples: Encoded, weights: Weights) -> np.ndarray:
        """The features, which training does not change."""
        return examples.x.numpy()

    def train_on(
        self, examples: Encoded, chosen: np.ndarray, weights: Weights
    ) -> tuple[float, Weights]:
        """`reward`, but from `weights` by the least step; and the weights after it."""
        start = weights.get("weights", self._model.weights)
        after = start + _RATE * self._step(start, examples, chosen)
        return self._accuracy(after), {"weights": after}

    def _step(self, start: Tensor, examples: Encoded, chosen: np.ndarray) -> Tensor:
        x, y = examples.x[torch.tensor(chosen)], examples.y[torch.tensor(chosen)]
        errors = torch.eye(start.shape[1])[y] - (x @ start).softmax(1)
        return self._trusted["inverse"] @ (x.T @ errors)

    def _accuracy(self, weights: Tensor) -> float:
        return accuracy(weights, self._trusted["x"], self._trusted["y"])

    @cached_property
    def _model(self) -> Classifier:
        return Classifier.load(self.folder)

    @cached_property
    def _trusted(self) -> dict[str, Tensor]:
        return load((self.folder / TRUSTED).read_bytes())
