"""The one training loop, for warm-up, multitask and TST. Plain torch, on one process or several."""

import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from cluster.errors import UserError
from cluster.storage import replacing
from tst_train.metrics import Scores, merit
from tst_train.model.head import Task
from tst_train.model.network import Network
from tst_train.model.windows import sizes
from tst_train.training.masks import updating_only
from tst_train.training.schedule import Step, plan_steps, rate_share
from tst_train.training.settings import LoopSettings

CHECKPOINT_SECONDS = 120.0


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
        self.network, self.data, self.settings, self.seed = network, data, settings, seed
        self.masks = {task: mask.to(network.device) for task, mask in (masks or {}).items()}
        self.plan = plan_steps({task: sizes(data[task], "tokens") for task in data}, settings, seed)
        self.rates = settings.encoder_rate or 0.0, settings.head_rate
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

    def step(self, step: Step) -> None:
        """Take the next optimizer step, on this batch."""
        torch.manual_seed(hash((self.seed, self.done, self.rank)))  # so a resumed run repeats it
        self.network.train()
        batch = self.data[step.task].take(step.rows)
        links = max(int(sizes(batch, "links").sum()) // 3, 1)
        weight = self.workers / links
        if self.workers > 1:
            mine = list(range(self.rank, len(batch), self.workers))
            batch, weight = batch.take(mine or [0]), weight * bool(mine)
        (self.replica(batch, step.task) * weight).backward()
        for group, rate in zip(self.optimizer.param_groups, self.rates, strict=True):
            group["lr"] = rate * rate_share(self.done, len(self.plan))
        with updating_only(self.network.head.structure, self.masks.get(step.task)):
            nn.utils.clip_grad_norm_(self.network.parameters(), 1.0, foreach=True)
            self.optimizer.step()
        self.optimizer.zero_grad()
        self.done += 1

    def run(
        self, dev: pa.Table, checkpoint: Path, after_step: Callable[[Scores | None], None]
    ) -> Scores:
        """Train to the end of the plan; leave the weights that were best on dev, and give their scores.

        Starts from `checkpoint` if it exists. `after_step` gets the dev scores where there are new ones.
        """
        if checkpoint.exists():
            self.load_state_dict(torch.load(checkpoint, "cpu", weights_only=True))
        times = self.settings.evaluations
        evaluations = {-(-len(self.plan) * n // times) for n in range(1, times + 1)}
        saved = time.monotonic()
        for step in self.plan[self.done :]:
            self.step(step)
            scores = self._evaluate(dev) if self.done in evaluations else None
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
        scores = self.network.count(dev).scores()
        if all(merit(scores) > merit(earlier) for earlier in self.history):
            self.best.clear()
            self.best = {k: v.to("cpu", copy=True) for k, v in self.network.state_dict().items()}
        self.history.append(scores)
        return scores

    def state_dict(self) -> dict[str, Any]:
        """All that is needed to go on from here."""
        return {
            "network": self.network.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "progress": (self.done, self.history, self.best),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Go on from `state`."""
        self.network.load_state_dict(state["network"])
        self.optimizer.load_state_dict(state["optimizer"])
        self.done, self.history, self.best = state["progress"]
