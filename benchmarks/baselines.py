"""What rltst is measured against: stock transformers under the same head, on the same tokens.

Sharing rltst's head and tokenizing flatters both, since the authors' head is far heavier.
"""

from copy import deepcopy

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from transformers import AutoModel

from benchmarks.workload import Workload
from cluster.device import fastest_dtype
from tst_train.corpora.dialogue import Dialogue
from tst_train.model.batch import Batch, Graph, sorted_batches
from tst_train.model.head import State

_PUBLISHED_TOKENS = 380


class Baseline:
    """*published*: fp32, padded to 380 tokens. *competent*: bf16, length buckets, fused AdamW."""

    def __init__(self, work: Workload, *, competent: bool) -> None:
        self.work, self.competent = work, competent
        self.encoder = AutoModel.from_pretrained(work.encoder, dtype=torch.float32).to(work.device)
        self.head = deepcopy(work.model.network.head).to(work.device)
        self.weights = [*self.encoder.parameters(), *self.head.parameters()]
        self.optimizer = torch.optim.AdamW(self.weights, 1e-5, fused=competent or None)

    def _state(self, windows: pa.Table) -> tuple[State, Graph]:
        device, dtype = self.work.device, fastest_dtype(self.work.device)
        tokens, graph = Batch.of(windows, device)
        width = max(tokens.lengths.max(), 0 if self.competent else _PUBLISHED_TOKENS)
        real = np.arange(width) < tokens.lengths[:, None]
        ids = np.zeros(real.shape, np.int64)
        ids[real] = tokens.ids
        with torch.autocast(device.type, dtype, enabled=self.competent and dtype != torch.float32):
            out = self.encoder(*(torch.from_numpy(a).to(device) for a in (ids, real)))
        hidden: Tensor = out.last_hidden_state.flatten(0, 1)
        return self.head(hidden[np.flatnonzero(real)[tokens.marks]], graph), graph

    def train(self, windows: pa.Table) -> float:
        """One optimizer step. Returns the number of windows."""
        self.encoder.train(), self.head.train()
        self.head.loss(*self._state(windows), "discourse").backward()
        torch.nn.utils.clip_grad_norm_(self.weights, 1.0)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return len(windows)

    @torch.no_grad()
    def parse(self, dialogues: list[Dialogue]) -> float:
        """Tokenize and decode. Returns the number of dialogues."""
        self.encoder.eval(), self.head.eval()
        windows = self.work.model.windower(dialogues)
        for batch in sorted_batches(
            windows, 2048 * min(self.work.scale, 32 if self.competent else 8)
        ):
            self.head.decode(*self._state(batch))[1].tolist()
        return len(dialogues)
