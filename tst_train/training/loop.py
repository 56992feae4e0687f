"""The one training loop, for warm-up, multitask and TST. Plain torch, on one process or several."""

import time
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

import pyarrow as pa
import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from cluster.errors import UserError
from cluster.storage import replacing
from tst_train.metrics import Scores, merit
from tst_train.model.batch import Batch
from tst_train.model.device import prefetched
from tst_train.model.head import Task
from tst_train.model.network import Network
from tst_train.model.windows import link_count, sizes
from tst_train.training.masks import updating_only
from tst_train.training.schedule import Step, plan_steps, rate_share
from tst_train.training.settings import LoopSettings

CHECKPOINT_SECONDS = 120.0
_AVERAGE_EVERY = 4


class Trainer:
    """Trains `network` in place. Workers share out each batch, so their number changes no step."""

    def __init__(
        self,
        network: Network,
        data: Mapping[Task, pa.Table],
        settings: LoopSettings,
        seed: int,
        masks: Mapping[Task, Tensor] | None = None,
    ) -> None:
        self.network, self.data, self.seed = network, data, seed
        self.masks = {task: mask.to(network.device) for task, mask in (masks or {}).items()}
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
        self.replica: nn.Module = network
        if distributed.is_initialized():
            self.rank, self.workers = distributed.get_rank(), distributed.get_world_size()
            self.replica = DistributedDataParallel(network, find_unused_parameters=True)
        self.done = 0
        self.history: list[Scores] = []
        self.best: dict[str, Tensor] = {}

    def steps(self) -> Iterator[Task]:
        """Take the plan's remaining steps, yielding each one's task once it is done."""
        for task, batch, weight in prefetched(
            map(self._collate, self.plan[self.done :]), self.network.device
        ):
            self._step(task, batch, weight)
            yield task

    def _collate(self, step: Step) -> tuple[Task, Batch, float]:
        """This worker's part of a batch, and the weight that makes the loss a mean over links."""
        windows = self.data[step.task].take(step.rows)
        weight = self.workers / max(link_count(windows), 1)
        mine = list(range(self.rank, len(windows), self.workers))
        # A worker that is left with nothing must still join the others' all-reduce.
        batch = Batch.of(windows.take(mine or [0]), self.network.device)
        return step.task, batch, weight if mine else 0.0

    def _step(self, task: Task, batch: Batch, weight: float) -> None:
        torch.manual_seed(hash((self.seed, self.done, self.rank)))  # so a resumed run repeats it
        self.network.train()
        (self.replica(batch, task) * weight).backward()
        for group, rate in zip(self.optimizer.param_groups, self.rates, strict=True):
            group["lr"] = rate * rate_share(self.done, len(self.plan))
        with updating_only(self.network.head.structure, self.masks.get(task)):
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

    def run(
        self, dev: pa.Table, checkpoint: Path, after_step: Callable[[Scores | None], None]
    ) -> Scores:
        """Finish the plan, leave the averaged weights that were best on dev, and give their scores.

        Starts from `checkpoint` if it exists. `after_step` gets any new dev scores.
        """
        if checkpoint.exists():
            self.load_state_dict(torch.load(checkpoint, "cpu", weights_only=True))
        saved = time.monotonic()
        for _ in self.steps():
            scores = self._evaluate(dev) if self.done in self.evaluations else None
            if self.rank == 0 and time.monotonic() - saved > CHECKPOINT_SECONDS:
                with replacing(checkpoint) as scratch:
                    torch.save(self.state_dict(), scratch)
                saved = time.monotonic()
            after_step(scores)
        self.network.load_state_dict(self.best)
        return max(self.history, key=merit)

    def _evaluate(self, dev: pa.Table) -> Scores:
        if not self.network.head.project.weight.isfinite().all():
            raise UserError("training diverged; lower train.encoder_rate and train.head_rate")
        scores = self.average.count(dev).scores()
        if all(merit(scores) > merit(earlier) for earlier in self.history):
            self.best.clear()
            self.best = {k: v.to("cpu", copy=True) for k, v in self.average.state_dict().items()}
        self.history.append(scores)
        return scores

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
