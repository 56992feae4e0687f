"""The whole backbone, and passes over windows that need no gradient."""

from collections.abc import Iterator
from typing import Self

import pyarrow as pa
import torch
from torch import Tensor, nn

from cluster.device import fastest_dtype, prefetched
from rl_select.pretrained import pass_tokens
from tst_train.metrics import Counts
from tst_train.model.batch import Batch, Graph, sorted_batches
from tst_train.model.encoder import Config, PackedEncoder, StockEncoder, can_pack, shape_of
from tst_train.model.head import Head, Links, Task
from tst_train.model.settings import ModelSettings


class Network(nn.Module):
    """An encoder under a head. The encoder computes in bf16 where that is faster."""

    def __init__(self, config: Config, settings: ModelSettings, labels: int) -> None:
        super().__init__()
        mean = settings.pooling == "mean"
        self.encoder = (PackedEncoder if can_pack(config) else StockEncoder)(config, mean)
        self.head = Head(settings, shape_of(config)[0], labels)
        self.precision: torch.dtype | None = None

    @property
    def device(self) -> torch.device:
        """Where the weights are."""
        return self.head.project.weight.device

    @property
    def dtype(self) -> torch.dtype:
        """The format that the encoder computes in: `precision` if that is set."""
        return self.precision or fastest_dtype(self.device)

    @property
    def pass_tokens(self) -> int:
        """Tokens in a batch that needs no gradient."""
        return pass_tokens(self.device)

    def freeze(self) -> Self:
        """Make inference fast. The encoder can then be neither trained nor saved."""
        self.eval().encoder.requires_grad_(False).freeze(self.dtype)
        return self

    def forward(self, batch: Batch, task: Task) -> Tensor:
        """The training loss of one batch, summed over its links."""
        state = self.head(self.encoder(batch.tokens, self.dtype), batch.graph)
        return self.head.loss(state, batch.graph, task)

    def decode(self, windows: pa.Table) -> Iterator[tuple[Graph, Links]]:
        """For each batch of any number of windows: its graph, and what the head decodes."""
        if self.training:
            self.eval()
        parts = sorted_batches(windows, self.pass_tokens)
        for tokens, graph in prefetched((Batch.of(p, self.device) for p in parts), self.device):
            with torch.no_grad():
                state = self.head(self.encoder(tokens, self.dtype), graph)
                decoded = self.head.decode(state, graph)
            yield graph, decoded

    def count(self, windows: pa.Table) -> Counts:
        """What `metrics.count` would give for this network's parses, from tensors alone."""
        totals = torch.zeros(2, dtype=torch.long, device=self.device)
        predicted = 0
        for graph, (rows, parents, labels, _) in self.decode(windows):
            link, same = graph.earns[rows, parents], graph.gold_labels[rows, parents] == labels
            totals += torch.stack([link.sum(), (link & (same | (parents == 0))).sum()])
            predicted += len(parents)
        return Counts(int(windows["gold"].to_numpy().sum()), predicted, *totals.tolist())
