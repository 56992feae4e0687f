"""The pretrained encoder: tokens in, one vector for each node out.

A node's vector is the mean of its tokens' or, without `mean`, that of its first token.
`PackedEncoder` runs models with BERT's layout (BERT, RoBERTa, XLM-R, ELECTRA ...) without padding
and without importing transformers. `StockEncoder` runs any other through transformers itself.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F  # noqa: N812

from rl_select.pretrained import inert_config
from tst_train.model.attention import Attention, plan_attention
from tst_train.model.batch import Tokens, ranges, to_device

Config = dict[str, Any]
"""A Hugging Face `config.json`."""

_AFTER_PADDING = ("roberta", "xlm-roberta", "camembert", "mpnet")


def first_position(config: Config) -> int:
    """RoBERTa and its kin number positions from just after the padding id."""
    return int(config["pad_token_id"]) + 1 if config["model_type"] in _AFTER_PADDING else 0


def shape_of(config: Config) -> tuple[int, int]:
    """The encoder's width and its number of layers. DistilBERT has its own names for them."""
    return config.get("hidden_size") or config["dim"], config.get("num_hidden_layers") or config[
        "n_layers"
    ]


def can_pack(config: Config) -> bool:
    """Whether `PackedEncoder` computes what this model does."""
    return (
        config["model_type"] in ("bert", "roberta", "xlm-roberta", "camembert", "electra")
        and config["hidden_act"] == "gelu"
        and config.get("position_embedding_type", "absolute") == "absolute"
        and config.get("embedding_size", config["hidden_size"]) == config["hidden_size"]
        and not config.get("is_decoder")
    )


def dropout(x: Tensor, rate: float) -> Tensor:
    """Dropout. A CPU draws one byte for each element, not a float, which rounds `rate` to 1/256."""
    if not (x.is_cpu and rate):
        return F.dropout(x, rate)
    cut = round(rate * 256)
    words = torch.empty(-(-x.numel() // 8), dtype=torch.int64).random_(-(2**63), None)
    noise = words.view(torch.uint8)[: x.numel()].view(x.shape)
    return x * noise.ge_(cut).to(x.dtype).mul_(256 / (256 - cut))


def _means(hidden: Tensor, tokens: Tokens) -> Tensor:
    """Each node's mean of the token vectors [T, hidden], up to the next node's first token."""
    rows = torch.arange(len(tokens.ids), device=hidden.device)
    starts = to_device(tokens.marks, hidden.device)
    return F.embedding_bag(rows, hidden.float(), starts, mode="mean").to(hidden.dtype)


class _Dense(nn.Linear):
    """A linear layer, with an optional GELU, that computes in its input's format."""

    packed: Tensor | None = None

    def forward(self, x: Tensor, gelu: bool = False) -> Tensor:
        if self.packed is not None:
            after: tuple[object, ...] = ("gelu", [], "none") if gelu else ("none", [], "")
            fused: Tensor = torch.ops.mkldnn._linear_pointwise(x, self.packed, self.bias, *after)
            return fused
        y = F.linear(x, self.weight.to(x.dtype), self.bias.to(x.dtype))
        return F.gelu(y) if gelu else y


class _Norm(nn.LayerNorm):
    def forward(self, x: Tensor) -> Tensor:
        dtype = torch.float32 if x.is_cpu else x.dtype  # only the CPU's kernel mixes formats
        weight, bias = self.weight.to(dtype), self.bias.to(dtype)
        return F.layer_norm(x, self.normalized_shape, weight, bias, self.eps)


class _Layer(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        width, inner = config["hidden_size"], config["intermediate_size"]
        self.heads = config["num_attention_heads"]
        self.qkv, self.mix = _Dense(width, 3 * width), _Dense(width, width)
        self.up, self.down = _Dense(width, inner), _Dense(inner, width)
        self.mix_norm = _Norm(width, config["layer_norm_eps"])
        self.down_norm = _Norm(width, config["layer_norm_eps"])

    def forward(self, x: Tensor, attend: Attention, rate: float, only: Tensor | None) -> Tensor:
        mixed = attend(self.qkv(x).unflatten(1, (3, self.heads, -1)))
        if only is not None:
            x, mixed = x.index_select(0, only), mixed.index_select(0, only)
        x = self.mix_norm(dropout(self.mix(mixed), rate).add_(x))
        out: Tensor = self.down_norm(dropout(self.down(self.up(x, gelu=True)), rate).add_(x))
        return out


class PackedEncoder(nn.Module):
    """BERT's arithmetic on packed tokens. The last layer finishes only the rows that are read."""

    def __init__(self, config: Config, mean: bool) -> None:
        super().__init__()
        self.mean, width = mean, config["hidden_size"]
        self.first_position, self.rate = first_position(config), config["hidden_dropout_prob"]
        self.heads = config["num_attention_heads"], width // config["num_attention_heads"]
        self.words = nn.Parameter(torch.empty(config["vocab_size"], width))
        self.positions = nn.Parameter(torch.empty(config["max_position_embeddings"], width))
        self.norm = _Norm(width, config["layer_norm_eps"])
        self.layers = nn.ModuleList(_Layer(config) for _ in range(config["num_hidden_layers"]))

    @staticmethod
    def convert(stock: dict[str, Tensor], layers: int) -> dict[str, Tensor]:
        """A transformers state dict in this module's names."""
        state = {
            "words": stock["embeddings.word_embeddings.weight"],
            # Every token has type 0, so that embedding joins the positions'.
            "positions": stock["embeddings.position_embeddings.weight"]
            + stock["embeddings.token_type_embeddings.weight"][0],
        }
        parts = {
            "qkv": ["attention.self.query", "attention.self.key", "attention.self.value"],
            "mix": ["attention.output.dense"],
            "mix_norm": ["attention.output.LayerNorm"],
            "up": ["intermediate.dense"],
            "down": ["output.dense"],
            "down_norm": ["output.LayerNorm"],
        }
        for kind in ("weight", "bias"):
            state[f"norm.{kind}"] = stock[f"embeddings.LayerNorm.{kind}"]
            for n in range(layers):
                for ours, theirs in parts.items():
                    pieces = [stock[f"encoder.layer.{n}.{name}.{kind}"] for name in theirs]
                    state[f"layers.{n}.{ours}.{kind}"] = torch.cat(pieces)
        return state

    def forward(self, tokens: Tokens, dtype: torch.dtype) -> Tensor:
        """Node vectors [U, hidden], computed in `dtype`."""
        device = self.words.device
        rows, attend = plan_attention(tokens.lengths, *self.heads, device, dtype)

        def padded(values: np.ndarray, length: int) -> Tensor:
            return to_device(np.pad(values, (0, length - len(values))), device)

        x = F.embedding(padded(tokens.ids, rows), self.words)
        places = padded(ranges(tokens.lengths) + self.first_position, rows)
        rate = self.rate if self.training else 0.0
        x = dropout(self.norm(x + F.embedding(places, self.positions)).to(dtype), rate)
        marks = None if self.mean else padded(tokens.marks, -(-len(tokens.marks) // 32) * 32)
        for layer in self.layers:
            x = layer(x, attend, rate, marks if layer is self.layers[-1] else None)
        return _means(x, tokens) if self.mean else x[: len(tokens.marks)]

    def freeze(self, dtype: torch.dtype) -> None:
        """Convert the weights once, for inference only."""
        for dense in self.modules():
            if isinstance(dense, _Dense):
                dense.to(dtype)
                if dtype == torch.bfloat16 and dense.weight.is_cpu:
                    dense.packed = torch.ops.mkldnn._reorder_linear_weight(dense.weight, 1024)
                    del dense.weight


class StockEncoder(nn.Module):
    """A transformers model on padded rows."""

    def __init__(self, config: Config, mean: bool) -> None:
        from transformers import AutoModel

        super().__init__()
        self.mean, self.pad_id = mean, config.get("pad_token_id") or 0
        self.stock = AutoModel.from_config(
            inert_config(config), dtype=torch.float32, trust_remote_code=False
        )

    def forward(self, tokens: Tokens, dtype: torch.dtype) -> Tensor:
        """Node vectors [U, hidden], computed in `dtype`."""
        device = self.stock.device
        real = np.arange(tokens.lengths.max()) < tokens.lengths[:, None]
        ids = np.full(real.shape, self.pad_id)
        ids[real] = tokens.ids
        with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
            out = self.stock(to_device(ids, device), attention_mask=to_device(real, device))
        hidden: Tensor = out.last_hidden_state.flatten(0, 1)
        hidden = hidden[to_device(np.flatnonzero(real), device)]
        return _means(hidden, tokens) if self.mean else hidden[to_device(tokens.marks, device)]

    @property
    def words(self) -> Tensor:
        """The word embeddings."""
        weight: Tensor = self.stock.get_input_embeddings().weight
        return weight

    def freeze(self, dtype: torch.dtype) -> None:
        """Convert the weights once, for inference only."""
        for dense in self.modules():
            if isinstance(dense, nn.Linear):
                dense.to(dtype)
