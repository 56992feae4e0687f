"""States, credit and rewards for the selector, through the warm-up parser's link classifier.

The encoder is frozen here, so a dialogue is encoded once and only the head runs again.
"""

from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from cluster.device import find_device, replayable
from cluster.places import Place
from rl_select.repeats import owners
from rl_select.steps import felt_rate
from rl_select.task import Weights
from tst_train.corpora.shards import from_table
from tst_train.metrics import Counts
from tst_train.model.batch import Graph, Tokens, by_budget, sorted_batches
from tst_train.model.head import Head, link_losses
from tst_train.model.store import Model
from tst_train.model.windows import link_count, load_windows, sizes
from tst_train.selection.leaks import repeats

_RATE = 0.07
"""The least for a reward's one SGD step."""
_NUDGE = 0.02

Batch = tuple[Tensor, Graph]


@dataclass
class Encoded:
    """Windows, longest first, and their node vectors end to end."""

    windows: pa.Table
    vectors: Tensor
    shape: np.ndarray  # [dialogues, 2] units and speakers
    rate: float | None = None  # of rewards on them, once that is known

    def only(self, chosen: np.ndarray) -> "Encoded":
        """The windows of the chosen dialogues."""
        kept = chosen[self.windows["dialogue"].to_numpy()]
        nodes = torch.from_numpy(np.repeat(kept, sizes(self.windows, "marks")))
        return Encoded(self.windows.filter(kept), self.vectors[nodes], self.shape)

    def batches(self, device: torch.device) -> Iterator[Batch]:
        """Batches of the size that suits the head on `device`."""
        counts = sizes(self.windows, "marks")
        runs = by_budget(counts, np.arange(len(counts)), 16384 if device.type == "cuda" else 1024)
        ends = np.cumsum(counts)
        for rows in runs:
            vectors = self.vectors[ends[rows[0]] - counts[rows[0]] : ends[rows[-1]]]
            yield vectors.to(device).float(), Graph.of(self.windows.take(rows), device)


@dataclass
class DiscourseTask:
    """An `rl_select.task.Task` whose examples are dialogues and whose reward is dev Link F1."""

    model_folder: Place
    dev_windows: Place
    held_out: pa.Array
    dev: pa.Table

    def eligible(self, examples: pa.Table) -> np.ndarray:
        """Dialogues with a link to learn from, and no text from dev or test."""
        return _linked(examples) & ~self.leaks(examples)

    def leaks(self, examples: pa.Table) -> np.ndarray:
        """Dialogues with text from dev or test."""
        return repeats(examples, self.held_out)

    def exemplars(self) -> pa.Table:
        """Dev."""
        return self.dev.filter(_linked(self.dev))

    def pieces(self, examples: pa.Table) -> pa.ListArray:
        """A dialogue's units."""
        return examples["texts"].combine_chunks()

    def encode(self, examples: pa.Table) -> Encoded:
        """Run the encoder."""
        dialogues = list(from_table(examples))
        shape = np.array([(len(d.texts), len(set(d.speakers))) for d in dialogues])
        return self._encode(self._model.windower(dialogues, auxiliary=True), shape)

    def states(self, examples: Encoded) -> np.ndarray:
        """Eight numbers: how the parser takes a dialogue's links, and what they look like."""

        def measure(vectors: Tensor, graph: Graph) -> list[Tensor]:
            parents = _parents(self._head, vectors, graph)
            loss = link_losses(parents, graph)
            right = graph.gold.gather(1, parents.argmax(1, keepdim=True))[:, 0]
            share = graph.gold / graph.gold.sum(1, keepdim=True).clamp(min=1)
            distance = graph.slot[:, None] - torch.arange(share.shape[1], device=share.device)
            same_speaker = graph.edge_kinds[graph.row_edges, 0] == 1
            return [
                loss,
                (-loss).exp(),
                right,
                (share * distance).sum(1),
                (share * same_speaker).sum(1),
            ]

        means, links = self._over_links(examples, measure)
        units, speakers = examples.shape.T
        return np.column_stack([means, links / units, np.log(units), speakers / units])

    def credit(self, examples: Encoded) -> np.ndarray:
        """How far a dialogue's loss falls as the weights move up the gradient of dev soft F1.

        Soft F1 is the summed probability of the gold links. Dev log-likelihood would mislead:
        the parser is overconfident, so training on noise improves it.
        """
        heads = self._nudged

        def measure(vectors: Tensor, graph: Graph) -> list[Tensor]:
            down, up = (link_losses(_parents(head, vectors, graph), graph) for head in heads)
            return [down - up]

        return self._over_links(examples, measure)[0][:, 0]

    def reward(self, examples: Encoded, chosen: np.ndarray) -> float:
        """Dev Link F1 after one SGD step on the chosen dialogues, with no dropout."""
        if examples.rate is None:
            examples.rate = felt_rate(self._step(self._head, examples), self._unmoved, _RATE)
        return self._step(self._head, examples.only(chosen))(examples.rate)

    def save(self, folder: Path) -> None:
        """Copy the parser, through which the policy sees."""
        self.model_folder.copy_to(folder)

    def losses(self, examples: Encoded) -> np.ndarray:
        """The parser's mean loss on a dialogue's links."""
        return self.states(examples)[:, 0]

    def similarities(self, examples: Encoded) -> np.ndarray:
        """The cosine between a dialogue's mean node vector and dev's."""
        nodes = np.repeat(examples.windows["dialogue"].to_numpy(), sizes(examples.windows, "marks"))
        sums = torch.zeros(len(examples.shape), examples.vectors.shape[1])
        sums.index_add_(0, torch.tensor(nodes), examples.vectors.float())
        dev = torch.stack([vectors.sum(0) for vectors, _ in self._dev[0]]).sum(0)
        return torch.cosine_similarity(sums, dev.cpu()[None]).numpy()

    @torch.no_grad()
    def summaries(self, examples: Encoded, weights: Weights) -> np.ndarray:
        """The root's vector from the structure transformer, in a dialogue's first window."""
        head, batches = self._with(weights), examples.batches(self._model.network.device)
        roots = torch.cat([head(vectors, g).nodes[g.node_at[:, 0]] for vectors, g in batches])
        first = examples.windows["context"].to_numpy() == 0
        order = np.argsort(examples.windows["dialogue"].to_numpy()[first])
        return roots.cpu().numpy()[first][order]

    def train_on(
        self, examples: Encoded, chosen: np.ndarray, weights: Weights
    ) -> tuple[float, Weights]:
        """`reward`, but from the head's `weights` by the least step; and the weights after it."""
        reward = self._step(self._with(weights), examples.only(chosen))(_RATE)
        return reward, {k: v.to("cpu", copy=True) for k, v in self._trial[0].state_dict().items()}

    def _with(self, weights: Weights) -> Head:
        head = deepcopy(self._head)
        head.load_state_dict(weights or head.state_dict())
        head.gru.flatten_parameters()
        return head

    def _step(self, start: Head, taken: Encoded) -> Callable[[float], float]:
        """From a rate to dev Link F1. It leaves the trial head one SGD step from `start`."""
        batches = list(taken.batches(self._model.network.device))
        links = max(link_count(taken.windows), 1)
        gradient = _gradient(start, batches, link_losses)
        return lambda rate: self._f1(start, gradient, -rate / links)

    def _f1(self, start: Head, direction: Weights, scale: float) -> float:
        (trial, score), (dev, gold) = self._trial, self._dev
        _move(trial, start, direction, scale)
        return Counts(gold, sum(len(g.unit) for _, g in dev), int(score())).scores()["link_f1"]

    @cached_property
    def _unmoved(self) -> float:
        return self._f1(self._head, {}, 0)

    @cached_property
    def _model(self) -> Model:
        model = Model.load(self.model_folder, find_device())
        model.network.freeze().head.gru.train()  # cuDNN has no backward pass in eval mode
        return model

    @property
    def _head(self) -> Head:
        return self._model.network.head

    @cached_property
    def _dev(self) -> tuple[list[Batch], int]:
        windows = load_windows(self.dev_windows)
        batches = self._encode(windows, np.empty((0, 2))).batches(self._model.network.device)
        return list(batches), int(windows["gold"].to_numpy().sum())

    @cached_property
    def _trial(self) -> tuple[Head, Callable[[], Tensor]]:
        """A head for rewards to train, and a count of the dev links that it then gets right."""
        head, dev = deepcopy(self._head), self._dev[0]

        @torch.no_grad()
        def score() -> Tensor:
            picks = ((g, _parents(head, vectors, g).argmax(1, keepdim=True)) for vectors, g in dev)
            return torch.cat([graph.earns.gather(1, pick) for graph, pick in picks]).sum()

        return head, replayable(score, self._model.network.device)

    @cached_property
    def _nudged(self) -> list[Head]:
        uphill = _gradient(self._head, self._dev[0], lambda parents, g: parents.exp() * g.earns)
        scale = _NUDGE / (torch.nn.utils.get_total_norm(uphill.values()) + 1e-12)
        heads = [self._with({}), self._with({})]
        for head, sign in zip(heads, (-1, 1), strict=True):
            _move(head, self._head, uphill, sign * scale)
        return heads

    def _encode(self, windows: pa.Table, shape: np.ndarray) -> Encoded:
        network = self._model.network
        batches = list(sorted_batches(windows, network.pass_tokens))
        with torch.no_grad():
            vectors = [network.encoder(Tokens.of(batch), network.dtype) for batch in batches]
        return Encoded(pa.concat_tables(batches).combine_chunks(), torch.cat(vectors).cpu(), shape)

    def _over_links(
        self, examples: Encoded, measure: Callable[[Tensor, Graph], list[Tensor]]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each dialogue's means of the measures over its linked units, and how many those are."""
        values, owners = [], []
        with torch.no_grad():
            for vectors, graph in examples.batches(self._model.network.device):
                linked = graph.gold.any(1)
                rows = torch.stack([torch.ones_like(linked), *measure(vectors, graph)], dim=1)
                values.append(rows * linked[:, None])
                owners.append(graph.dialogue)
        sums = np.zeros((len(examples.shape), values[0].shape[1]))
        np.add.at(sums, np.concatenate(owners), torch.cat(values).cpu().numpy())
        return sums[:, 1:] / sums[:, :1].clip(min=1), sums[:, 0]


def _linked(dialogues: pa.Table) -> np.ndarray:
    links = dialogues["links"].combine_chunks()
    parent, child, _ = (part.to_numpy(zero_copy_only=False) for part in links.flatten().flatten())
    return np.bincount(owners(links)[parent < child], minlength=len(links)) > 0


def _parents(head: Head, vectors: Tensor, graph: Graph) -> Tensor:
    return head.parents(head(vectors, graph), graph)


def _gradient(
    head: Head, batches: Sequence[Batch], objective: Callable[[Tensor, Graph], Tensor]
) -> Weights:
    head.zero_grad()
    for vectors, graph in batches:
        objective(_parents(head, vectors, graph), graph).sum().backward()
    gradient = {n: p.grad for n, p in head.named_parameters() if p.grad is not None}
    head.zero_grad()
    return gradient


@torch.no_grad()
def _move(head: Head, start: Head, direction: Weights, scale: Tensor | float) -> None:
    """Set `head` to `start` plus `scale` times `direction`."""
    for (name, origin), weight in zip(start.named_parameters(), head.parameters(), strict=True):
        weight.copy_(origin + direction[name] * scale if name in direction else origin)
