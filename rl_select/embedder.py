"""Texts as vectors, from a frozen Hugging Face encoder."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from cluster.device import fastest_dtype, find_device
from rl_select.pretrained import LONGEST_TOKEN, load_encoder, pass_tokens

_TOKENS = 256


class Embedder:
    """The mean of a text's token vectors, and the difference between its first and last ones.

    A mean alone is nearly blind to order, such as which of two utterances holds the question.
    """

    def __init__(self, encoder: str) -> None:
        model, self.tokenizer = load_encoder(encoder)
        self.device = find_device()
        self.model = model.to(self.device).eval()

    def save(self, folder: Path) -> None:
        """Write a folder that `Embedder` takes in place of a name."""
        self.model.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)

    @torch.no_grad()
    def __call__(self, texts: Sequence[str]) -> Tensor:
        """[n, twice the encoder's width], on the host. A long text is read only in part."""
        most = min(_TOKENS, self.model.config.max_position_embeddings - 2)
        starts = [text[: most * LONGEST_TOKEN] for text in texts]
        ids = self.tokenizer(starts, truncation=True, max_length=most)["input_ids"]
        order, done = np.argsort([-len(row) for row in ids], kind="stable"), 0
        budget = pass_tokens(self.device)
        vectors = []
        while done < len(order):
            rows = order[done : done + budget // max(len(ids[order[done]]), 1)]
            vectors.append(self._pooled([ids[n] for n in rows]))
            done += len(rows)
        return torch.cat(vectors).cpu()[torch.from_numpy(np.argsort(order))]

    def _pooled(self, ids: list[list[int]]) -> Tensor:
        """The first of `ids` is the longest."""
        width, pad = max(len(ids[0]), 1), self.model.config.pad_token_id or 0
        tokens = torch.tensor([row + [pad] * (width - len(row)) for row in ids], device=self.device)
        lengths = torch.tensor([[max(len(row), 1)] for row in ids], device=self.device)
        places = (torch.arange(width, device=self.device) + 0.5) / lengths
        real, dtype = places < 1, fastest_dtype(self.device)
        with torch.autocast(self.device.type, dtype, enabled=dtype != torch.float32):
            hidden = self.model(tokens, attention_mask=real).last_hidden_state
        weights = torch.stack([real, real * torch.cos(torch.pi * places)], dim=1)
        return (weights @ hidden.float()).flatten(1) / lengths
