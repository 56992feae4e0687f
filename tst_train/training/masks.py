"""Algorithm 1: how much each task needs each weight of the structure transformer, and its mask."""

from collections.abc import Iterator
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


@contextmanager
def updating_only(module: nn.Module, mask: Tensor | None) -> Iterator[None]:
    """Confine the optimizer step in this block to the weights of `module` where `mask` is True.

    A zero gradient keeps this task out of the other weights' momentum. It does not hold them
    still, since older momentum and weight decay would move them, so they are also put back.
    """
    if mask is None:
        yield
        return
    weights = list(module.parameters())
    parts = mask.split([weight.numel() for weight in weights])
    saved = [
        (w, part.view_as(w), w.detach().clone()) for w, part in zip(weights, parts, strict=True)
    ]
    for weight, free, _ in saved:
        if weight.grad is not None:
            weight.grad.masked_fill_(~free, 0)
    yield
    with torch.no_grad():
        for weight, free, before in saved:
            torch.where(free, weight, before, out=weight)
