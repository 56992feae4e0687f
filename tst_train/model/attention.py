"""Self-attention over sequences packed end to end, with the best kernel for each device."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from tst_train.model.batch import ranges, to_device

Attention = Callable[[Tensor], Tensor]
"""Queries, keys and values [T, 3, heads, size] to their mixture [T, heads * size]."""

_LENGTH_STEP = 16
_ROW_STEP = 32


def plan_attention(
    lengths: np.ndarray, heads: int, size: int, device: torch.device, dtype: torch.dtype
) -> tuple[int, Attention]:
    """How many token rows the encoder should run (spare ones included), and their attention."""
    total = int(lengths.sum())
    if device.type == "cuda" and dtype == torch.bfloat16 and size % 8 == 0:
        return total, _flash(lengths, device)
    # oneDNN compiles and caches a kernel for each shape, so shapes are rounded to a few.
    rows = -(-total // _ROW_STEP) * _ROW_STEP
    return rows, _grouped(lengths, rows, heads, size, device, dtype)


def _flash(lengths: np.ndarray, device: torch.device) -> Attention:
    """FlashAttention by lengths."""
    from torch.nn.attention.varlen import varlen_attn

    bounds = to_device(np.concatenate([[0], np.cumsum(lengths)]), device).int()
    longest = int(lengths.max())

    def attend(qkv: Tensor) -> Tensor:
        query, key, value = qkv.unbind(1)
        mixed = varlen_attn(query, key, value, bounds, bounds, longest, longest)
        assert isinstance(mixed, Tensor)
        return mixed.flatten(1)

    return attend


def _grouped(
    lengths: np.ndarray, rows: int, heads: int, size: int, device: torch.device, dtype: torch.dtype
) -> Attention:
    """Plain products on groups of sequences of like length; on a CPU they beat SDPA in bf16."""
    starts = np.cumsum(lengths) - lengths
    widths = -(-lengths // _LENGTH_STEP) * _LENGTH_STEP
    order = np.argsort(widths, kind="stable")
    sequence, position = np.repeat(order, widths[order]), ranges(widths[order])
    real = position < lengths[sequence]
    token = starts[sequence] + position * real
    back = np.zeros(rows, np.int64)
    back[token[real]] = np.flatnonzero(real)
    spread, gather = to_device(token, device), to_device(back, device)
    group_widths, group_sizes = np.unique(widths, return_counts=True)
    spans = (group_widths * group_sizes).tolist()
    bias = to_device(~real, device).to(dtype) * -1e9
    biases = [
        b.view(n, 1, -1).repeat_interleave(heads, 0)
        for b, n in zip(bias.split(spans), group_sizes.tolist(), strict=True)
    ]

    def attend(qkv: Tensor) -> Tensor:
        mixed = []
        groups = qkv.flatten(1).index_select(0, spread).split(spans)
        for group, mask in zip(groups, biases, strict=True):
            by_head = group.view(-1, mask.shape[-1], 3, heads, size).permute(2, 0, 3, 1, 4)
            query, key, value = by_head.flatten(1, 2).unbind()
            weights = torch.baddbmm(mask, query, key.mT, alpha=size**-0.5).softmax(-1)
            by_token = (weights @ value).unflatten(0, (-1, heads)).transpose(1, 2)
            mixed.append(by_token.reshape(-1, heads * size))
        return torch.cat(mixed).index_select(0, gather)

    return attend
