"""Algorithm 1: how much each task needs each weight of the structure transformer, and its mask."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector

from tst_train.model.batch import Batch, by_budget
from tst_train.model.head import Task
from tst_train.model.network import Network
from tst_train.model.windows import sizes, take
from tst_train.training.settings import Masks

_MOST_BATCHES = 128


def importance(network: Network, windows: pa.Table, task: Task, budget: int, seed: int) -> Tensor:
    """The mean squared gradient of the task's loss, for each structure transformer weight.

    The mean is over batches of `budget` tokens: all of the task's data, or a sample of 128.
    """
    network.eval().head.gru.train()  # cuDNN has no backward pass in eval mode
    weights = list(network.head.structure.parameters())
    order = np.random.default_rng(seed).permutation(len(windows))
    batches = by_budget(sizes(windows, "tokens"), order, budget)[:_MOST_BATCHES]
    total = torch.zeros_like(parameters_to_vector(weights))
    for rows in batches:
        tokens, graph = Batch.of(take(windows, rows), network.device)
        with torch.no_grad():
            vectors = network.encoder(tokens, network.dtype)
        loss = network.head.loss(network.head(vectors, graph), graph, task)
        total += parameters_to_vector(torch.autograd.grad(loss, weights)) ** 2
    return (total / len(batches)).cpu()


def top_share(importances: Tensor, alpha: float) -> Tensor:
    """True for the share `alpha` of the weights that matter most."""
    mask = torch.zeros_like(importances, dtype=torch.bool)
    mask[importances.argsort(descending=True, stable=True)[: round(alpha * len(mask))]] = True
    return mask


def masks_of(
    importances: Mapping[Task, Tensor], alpha: float, kind: Masks, seed: int
) -> dict[Task, Tensor]:
    """Each task's share `alpha`: the weights that matter most to it, or least, or any."""
    dice = torch.Generator().manual_seed(seed)

    def ranked(own: Tensor) -> Tensor:
        if kind == "random":
            return torch.rand(own.shape, generator=dice)
        return -own if kind == "reversed" else own

    return {task: top_share(ranked(own), alpha) for task, own in importances.items()}


@contextmanager
def pruned(module: nn.Module, mask: Tensor | None) -> Iterator[None]:
    """In this block, the weights of `module` are zero where `mask` is False."""
    saved = _with_masks(module, mask)
    with torch.no_grad():
        for weight, kept, _ in saved:
            weight.masked_fill_(~kept, 0)
    yield
    _put_back(saved)


@contextmanager
def updating_only(module: nn.Module, mask: Tensor | None) -> Iterator[None]:
    """Confine the optimizer step in this block to the weights of `module` where `mask` is True.

    A zero gradient keeps this task out of the other weights' momentum. It does not hold them
    still, since older momentum and weight decay would move them, so they are also put back.
    """
    saved = _with_masks(module, mask)
    for weight, free, _ in saved:
        if weight.grad is not None:
            weight.grad.masked_fill_(~free, 0)
    yield
    _put_back(saved)


def _with_masks(module: nn.Module, mask: Tensor | None) -> list[tuple[Tensor, Tensor, Tensor]]:
    """Each weight, its part of the mask, and a copy of it."""
    if mask is None:
        return []
    weights = list(module.parameters())
    parts = mask.split([weight.numel() for weight in weights])
    return [(w, p.view_as(w), w.detach().clone()) for w, p in zip(weights, parts, strict=True)]


@torch.no_grad()
def _put_back(saved: list[tuple[Tensor, Tensor, Tensor]]) -> None:
    for weight, free, before in saved:
        torch.where(free, weight, before, out=weight)
