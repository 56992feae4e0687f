"""Masked-language-model training of the encoder on the target and another domain. No Ray."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load, save_file
from torch import Tensor, nn
from torch.nn import functional as F  # noqa: N812

from cluster.errors import UserError
from rl_select.pretrained import load_encoder
from tst_train.model.batch import Batch, Tokens, to_device
from tst_train.model.head import Task
from tst_train.model.network import Network
from tst_train.model.store import Model
from tst_train.model.windows import load_windows
from tst_train.training.loop import Trainer
from tst_train.training.stage import StageJob

_GUESSER = "guesser.safetensors"
_HIDDEN_SHARE = 0.15


def save_guesser(encoder: str, folder: Path, seed: int) -> None:
    """Write the encoder's own head for guessing words; it is a new one if none was published."""
    torch.manual_seed(seed)
    stock, tokenizer = load_encoder(encoder, masked=True)
    if tokenizer.mask_token_id is None:
        raise UserError(f"{encoder!r} has no mask token, so adapt.epochs must be 0")
    below, last = set(stock.base_model.modules()), stock.get_output_embeddings()
    above = [module for module in stock.modules() if module not in below and module is not last]
    dense, norm = (next(m for m in above if isinstance(m, k)) for k in (nn.Linear, nn.LayerNorm))
    weights = {"mask_id": torch.tensor(tokenizer.mask_token_id)}
    for name, module in (("dense", dense), ("norm", norm), ("words", last)):
        bias = torch.zeros(len(module.weight)) if module.bias is None else module.bias
        weights[f"{name}.bias"] = bias.detach().clone()
    weights |= {"dense.weight": dense.weight.detach(), "norm.weight": norm.weight.detach()}
    save_file(weights, folder / _GUESSER)


class GuessingNetwork(Network):
    """A model's own encoder under a head that guesses hidden tokens, as BERT's does."""

    def __init__(self, model: Model, weights: dict[str, Tensor]) -> None:
        super().__init__(model.config, model.settings, 1)
        self.encoder = model.network.encoder
        self.encoder.mean = False
        self.mask_id = int(weights.pop("mask_id"))
        self.never_hidden = model.windower.cls_id, model.windower.sep_id
        guesser = nn.ParameterDict({name.replace(".", "_"): w for name, w in weights.items()})
        self.head.add_module("guesser", guesser)
        self.to(model.network.device)

    def forward(self, batch: Batch, task: Task) -> Tensor:
        """The loss, summed over hidden tokens: 8 in 10 are masked, 1 swapped and 1 left."""
        ids, words = batch.tokens.ids, self.encoder.words
        draws = torch.rand(len(ids)).numpy() / _HIDDEN_SHARE
        hidden = (draws < 1) & ~np.isin(ids, self.never_hidden)
        others = np.where(draws < 0.8, self.mask_id, torch.randint(len(words), ids.shape).numpy())
        shown = np.where(hidden & (draws < 0.9), others, ids)
        tokens = Tokens(shown, batch.tokens.lengths, np.flatnonzero(hidden))
        own = dict(self.head.get_submodule("guesser").named_parameters())
        x = self.encoder(tokens, self.dtype).float()
        x = F.gelu(F.linear(x, own["dense_weight"], own["dense_bias"]))
        x = F.layer_norm(x, x.shape[1:], own["norm_weight"], own["norm_bias"])
        logits = F.linear(x, words, own["words_bias"])
        return F.cross_entropy(logits, to_device(ids[hidden], self.device), reduction="sum")


@dataclass(frozen=True)
class AdaptJob(StageJob):
    """Its `target` holds train.arrow and the guesser. It has no dev score."""

    def trainer(self, model: Model) -> Trainer:
        """What trains `model`'s encoder."""
        network = GuessingNetwork(model, load((self.target / _GUESSER).read_bytes()))
        windows = load_windows(self.target / "train.arrow")
        return Trainer(network, {"discourse": windows}, self.settings, self.seed)
