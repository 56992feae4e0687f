"""Turn windows into tensors. All index arithmetic is done here, on the host, so no step waits.

Shapes: B windows, T tokens, U nodes, N slots in the widest window, R owned units, P candidate
pairs, L labelled links.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from tst_train.model.windows import NO_LABEL, flat, sizes

FARTHEST = 12
"""Distances beyond this share one embedding."""
EDGE_FEATURES = (3, 2, 2 * FARTHEST + 2, 4)
"""The values of an edge's features: speaker, turn, distance (the last is the root's), mention."""


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """A tensor on `device`. A GPU gets it from pinned memory, while earlier kernels still run."""
    tensor = torch.tensor(array, dtype=torch.bool if array.dtype == bool else torch.long)
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def ranges(lengths: np.ndarray) -> np.ndarray:
    """`arange(n)` for each n, end to end."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)


def by_budget(lengths: np.ndarray, order: np.ndarray, budget: int) -> list[np.ndarray]:
    """Cut `order` into runs whose lengths add up to at most `budget`; none is empty."""
    ends = np.cumsum(lengths[order])
    runs, start = [], 0
    while start < len(order):
        reach = ends[start] - lengths[order[start]] + budget
        end = max(int(np.searchsorted(ends, reach, side="right")), start + 1)
        runs.append(order[start:end])
        start = end
    return runs


def sorted_batches(windows: pa.Table, budget: int) -> Iterator[pa.Table]:
    """Batches of windows of like length, for passes in which order does not matter."""
    windows = windows.combine_chunks()
    lengths = sizes(windows, "tokens")
    for rows in by_budget(lengths, np.argsort(-lengths, kind="stable"), budget):
        yield windows.take(rows)


class Tokens(NamedTuple):
    """The encoder's input, packed end to end. It stays on the host: encoders lay it out."""

    ids: np.ndarray  # [T]
    lengths: np.ndarray  # [B]
    marks: np.ndarray  # [U] each node's first token

    @classmethod
    def of(cls, windows: pa.Table) -> "Tokens":
        """Collate `windows`."""
        lengths = sizes(windows, "tokens")
        starts = np.repeat(np.cumsum(lengths) - lengths, sizes(windows, "marks"))
        return cls(flat(windows, "tokens"), lengths, flat(windows, "marks") + starts)


class Pairs(NamedTuple):
    """Pairs of nodes for a classifier to score."""

    child: Tensor
    parent: Tensor
    edge: Tensor


@dataclass
class Graph:
    """The nodes of a batch, the edges between them, and the gold links."""

    present: Tensor  # [B, N] which slots hold a node
    node_at: Tensor  # [B, N] the node in each slot (0 in an empty one)
    slot_of: Tensor  # [U] each node's place in the flattened [B, N]
    by_time: Tensor  # [U] the nodes in the order of a PackedSequence
    from_time: Tensor  # [U] its inverse
    steps: Tensor  # [N] its batch sizes, on the host
    edge_kinds: Tensor  # [E, 4] the features of each kind of edge that occurs
    edges: Tensor  # [B, N, N] the kind of the edge from a child slot to a parent slot
    child: Tensor  # [R] each owned unit's node,
    slot: Tensor  # [R] its slot,
    row_edges: Tensor  # [R, N] and its edges
    candidates: Pairs  # [P] each owned unit with the root and each earlier unit
    cells: Tensor  # [P] their places in the flattened [R, N]
    gold: Tensor  # [R, N] gold parents
    earns: Tensor  # [R, N] those that count in F1: the root does only for a dialogue's first unit
    gold_labels: Tensor  # [R, N]
    labelled: Pairs  # [L] gold links with a known label
    labels: Tensor  # [L]
    dialogue: np.ndarray  # [R] on the host: each owned unit's dialogue,
    unit: np.ndarray  # [R] and its number there

    @classmethod
    def of(cls, windows: pa.Table, device: torch.device) -> "Graph":
        """Collate `windows`."""

        def put(array: np.ndarray) -> Tensor:
            return to_device(array, device)

        counts = sizes(windows, "marks")
        slots = np.arange(counts.max())
        present = slots < counts[:, None]
        node_at = _grid(np.arange(counts.sum()), present)
        kinds, edges = _edges(windows, present)
        longest_first = np.argsort(-counts, kind="stable")
        by_time = node_at[longest_first].T[present[longest_first].T]

        owned = present & (slots > windows["context"].to_numpy()[:, None])
        window, slot = owned.nonzero()
        unit = windows["start"].to_numpy()[window] + slot - 1
        child, row_edges = node_at[window, slot], edges[window, slot]

        def pairs(rows: np.ndarray, parents: np.ndarray) -> Pairs:
            parent = node_at[window[rows], parents]
            return Pairs(put(child[rows]), put(parent), put(row_edges[rows, parents]))

        possible = slots < slot[:, None]
        link_parent, link_child, link_label = flat(windows, "links").reshape(-1, 3).T
        link_window = np.repeat(np.arange(len(counts)), sizes(windows, "links") // 3)
        link_row = _grid(np.arange(len(slot)), owned)[link_window, link_child]
        gold, gold_labels = np.zeros_like(possible), np.full(possible.shape, NO_LABEL)
        gold[link_row, link_parent], gold_labels[link_row, link_parent] = True, link_label
        known = link_label != NO_LABEL
        return cls(
            present=put(present),
            node_at=put(node_at),
            slot_of=put(np.flatnonzero(present)),
            by_time=put(by_time),
            from_time=put(np.argsort(by_time)),
            steps=torch.from_numpy(present.sum(0)),
            edge_kinds=put(kinds),
            edges=put(edges),
            child=put(child),
            slot=put(slot),
            row_edges=put(row_edges),
            candidates=pairs(*possible.nonzero()),
            cells=put(np.flatnonzero(possible)),
            gold=put(gold),
            earns=put(gold & ((slots > 0) | (unit == 0)[:, None])),
            gold_labels=put(gold_labels),
            labelled=pairs(link_row[known], link_parent[known]),
            labels=put(link_label[known]),
            dialogue=windows["dialogue"].to_numpy()[window],
            unit=unit,
        )

    def pairs_at(self, rows: Tensor, parents: Tensor) -> Pairs:
        """The owned units `rows`, each with the node in its slot of `parents`."""
        child = self.child[rows]
        return Pairs(child, child - self.slot[rows] + parents, self.row_edges[rows, parents])


class Batch(NamedTuple):
    """Windows, collated."""

    tokens: Tokens
    graph: Graph

    @classmethod
    def of(cls, windows: pa.Table, device: torch.device) -> "Batch":
        """Collate `windows`."""
        return cls(Tokens.of(windows), Graph.of(windows, device))


def _grid(values: np.ndarray, where: np.ndarray) -> np.ndarray:
    grid = np.zeros(where.shape, np.int64)
    grid[where] = values
    return grid


def _edges(windows: pa.Table, present: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The kinds of edge that occur [E, 4], and the kind of each pair of slots [B, N, N]."""
    speakers = _grid(flat(windows, "speakers"), present)
    turns = np.cumsum(np.diff(speakers, prepend=-1) != 0, axis=1)
    slots = np.arange(present.shape[1])
    root = (slots[:, None] == 0) | (slots == 0)
    mentions = _grid(flat(windows, "mentions"), present)
    names = (mentions[:, :, None] >> np.maximum(speakers, 0)[:, None]) & ~root & 1
    features = (
        np.where(root, 2, speakers[:, :, None] == speakers[:, None]),
        turns[:, :, None] == turns[:, None],
        np.where(
            root, 2 * FARTHEST + 1, (slots[:, None] - slots).clip(-FARTHEST, FARTHEST) + FARTHEST
        ),
        names + 2 * names.transpose(0, 2, 1),
    )
    codes = np.ravel_multi_index(features, EDGE_FEATURES)
    occurs = np.bincount(codes.ravel()) > 0
    kinds = np.stack(np.unravel_index(np.flatnonzero(occurs), EDGE_FEATURES), axis=1)
    return kinds, (np.cumsum(occurs) - 1)[codes]
