"""The one training loop, for warm-up, multitask and TST. Plain torch, on one process or several."""

from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, distributed, nn

from cluster.device import prefetched
from cluster.errors import UserError
from tst_train.metrics import Scores, merit
from tst_train.model.batch import Batch
from tst_train.model.head import Task
from tst_train.model.network import Network
from tst_train.model.windows import link_count, sizes, take
from tst_train.training.masks import pruned, updating_only
from tst_train.training.schedule import Step, plan_steps, rate_share
from tst_train.training.settings import LoopSettings

_AVERAGE_EVERY = 4


class DivergedError(UserError):
    """The weights are no longer numbers."""


class _Work(NamedTuple):
    """This worker's part of a step."""

    task: Task
    windows: pa.Table
    batches: list[Batch]
    weight: float  # makes the loss a mean over the links of all the workers


class Trainer:
    """Trains `network` in place. Workers share out each batch, so their number changes no step."""

    def __init__(
        self,
        network: Network,
        data: Mapping[Task, pa.Table],
        settings: LoopSettings,
        seed: int,
        masks: Mapping[Task, Tensor] | None = None,
        prune: bool = False,
    ) -> None:
        self.network, self.data, self.seed = network, data, seed
        self.masks = {task: mask.to(network.device) for task, mask in (masks or {}).items()}
        self.seen = self.masks if prune else {}  # of the structure transformer, by each task
        self.plan = plan_steps({task: sizes(data[task], "tokens") for task in data}, settings, seed)
        times = settings.evaluations
        self.evaluations = {-(-len(self.plan) * n // times) for n in range(1, times + 1)}
        self.rates = settings.encoder_rate or 0.0, settings.head_rate
        network.encoder.words.requires_grad_(settings.word_embeddings)
        self.average = deepcopy(network).requires_grad_(False)
        self.average.head.gru.flatten_parameters()
        self.optimizer = torch.optim.AdamW(
            [{"params": part.parameters()} for part in (network.encoder, network.head)],
            weight_decay=settings.weight_decay,
            fused=True,
        )
        self.rank, self.workers = 0, 1
        if distributed.is_initialized():
            self.rank, self.workers = distributed.get_rank(), distributed.get_world_size()
        self.pieces = 1
        self.done = 0
        self.history: list[Scores] = []
        self.best: dict[str, Tensor] = {}

    def steps(self) -> Iterator[Task]:
        """Take the plan's remaining steps, yielding each one's task once it is done."""
        for work in prefetched(map(self._collate, self.plan[self.done :]), self.network.device):
            self._step(work)
            yield work.task

    def _collate(self, step: Step) -> _Work:
        windows = take(self.data[step.task], step.rows)
        weight = 1 / max(link_count(windows), 1)
        if self.workers > 1:
            # A worker that is left with nothing must still have gradients to add to the others'.
            weight *= self.rank < len(windows)
            windows = windows.take(
                np.arange(len(windows))[self.rank :: self.workers].tolist() or [0]
            )
        return _Work(step.task, windows, self._in_pieces(windows), weight)

    def _in_pieces(self, windows: pa.Table) -> list[Batch]:
        size = -(-len(windows) // self.pieces)
        starts = range(0, len(windows), size)
        return [Batch.of(windows.slice(start, size), self.network.device) for start in starts]

    def _backward(self, work: _Work) -> None:
        """Leave the whole batch's gradient. Out of memory, go on in twice as many pieces."""
        batches = work.batches
        while True:
            torch.manual_seed(hash((self.seed, self.done, self.rank)))  # a resumed run repeats it
            try:
                for batch in batches:
                    (self.network(batch, work.task) * work.weight).backward()
                break
            except torch.OutOfMemoryError:
                if len(batches) == len(work.windows):
                    raise UserError(
                        "one window does not fit in the GPU's memory; raise cluster.gpu_share, "
                        "or lower model.window_tokens"
                    ) from None
            self.optimizer.zero_grad()
            self.pieces = max(self.pieces, 2 * len(batches))
            batches = self._in_pieces(work.windows)
        if self.workers > 1:  # DistributedDataParallel could not recover from the error above
            gradients = [w.grad for w in self.network.parameters() if w.grad is not None]
            total = torch.cat([gradient.flatten() for gradient in gradients])
            distributed.all_reduce(total)
            for gradient, part in zip(
                gradients, total.split([g.numel() for g in gradients]), strict=True
            ):
                gradient.copy_(part.view_as(gradient))

    def _step(self, work: _Work) -> None:
        self.network.train()
        with pruned(self.network.head.structure, self.seen.get(work.task)):
            self._backward(work)
        for group, rate in zip(self.optimizer.param_groups, self.rates, strict=True):
            group["lr"] = rate * rate_share(self.done, len(self.plan))
        with updating_only(self.network.head.structure, self.masks.get(work.task)):
            nn.utils.clip_grad_norm_(self.network.parameters(), 1.0, foreach=True)
            self.optimizer.step()
        self.optimizer.zero_grad()
        self.done += 1
        if self.done % _AVERAGE_EVERY == 0 or self.done in self.evaluations:
            self._update_average()

    @torch.no_grad()
    def _update_average(self) -> None:
        """A running mean of the weights that remembers about a quarter of the stage."""
        share = _AVERAGE_EVERY / max(min(self.done, len(self.plan) / 4), _AVERAGE_EVERY)
        for mean, weight in zip(self.average.parameters(), self.network.parameters(), strict=True):
            if weight.requires_grad:
                mean.lerp_(weight, share)

    def run(self, dev: pa.Table | None, after_step: Callable[[], None]) -> Scores:
        """Finish the plan, leave the averaged weights that were best on dev, give their scores.

        Without dev, the last are left, and there are no scores.
        """
        for _ in self.steps():
            if dev is not None and self.done in self.evaluations:
                with pruned(self.average.head.structure, self.seen.get("discourse")):
                    self._evaluate(dev)
            after_step()
        self.network.load_state_dict(self.best or self.average.state_dict())
        return max(self.history, key=merit, default={})

    def _evaluate(self, dev: pa.Table) -> None:
        if not self.network.head.project.weight.isfinite().all():
            raise DivergedError("training diverged; lower train.encoder_rate and train.head_rate")
        scores = self.average.count(dev).scores()
        if all(merit(scores) > merit(earlier) for earlier in self.history):
            self.best.clear()
            self.best = {k: v.to("cpu", copy=True) for k, v in self.average.state_dict().items()}
        self.history.append(scores)

    def state_dict(self) -> dict[str, Any]:
        """All that is needed to go on from here."""
        return {
            "network": self.network.state_dict(),
            "average": self.average.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "progress": (self.done, self.history, self.best),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Go on from `state`."""
        self.network.load_state_dict(state["network"])
        self.average.load_state_dict(state["average"])
        self.optimizer.load_state_dict(state["optimizer"])
        self.done, self.history, self.best = state["progress"]
