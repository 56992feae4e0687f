"""Everything above the encoder (Fan et al., 3.1): BiGRU, structure transformer, classifiers.

Shapes are named in `batch.py`; D is the head's width and E the number of kinds of edge.
"""

from functools import partial
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F  # noqa: N812
from torch.nn.utils.rnn import PackedSequence

from tst_train.model.batch import EDGE_FEATURES, Graph, Pairs
from tst_train.model.settings import ModelSettings

Task = Literal["discourse", "addressee"]

_EDGE_WIDTH = 16
_IMPOSSIBLE = -1e4
_SELDOM = -5.0
"""The logit with which a pair starts out as one of a unit's several parents."""


class State(NamedTuple):
    """What the classifiers read."""

    nodes: Tensor  # [U, D]
    edges: Tensor | None  # [E, 4 * _EDGE_WIDTH]


class Links(NamedTuple):
    """The links that were decoded, one or more for each owned unit. Slot 0 is no parent."""

    rows: Tensor  # the owned unit
    parents: Tensor  # a slot
    labels: Tensor
    chances: Tensor


class StructureLayer(nn.Module):
    """Equations 1 to 3. Edge terms are computed for each kind of edge, not for each pair."""

    def __init__(self, settings: ModelSettings, edge_width: int) -> None:
        super().__init__()
        self.heads, width = settings.heads, settings.width
        self.node_qkv = nn.Linear(width, 3 * width)  # W_q, W_k, W_v
        self.edge_kv = nn.Linear(edge_width, 2 * width, bias=False)  # W_r, W_f
        self.out = nn.Linear(width, width)
        self.norm = nn.LayerNorm(width)
        self.drop = nn.Dropout(settings.dropout)

    def forward(self, state: State, graph: Graph) -> Tensor:
        """New node vectors [U, D]."""
        qkv = F.embedding(graph.node_at, self.node_qkv(state.nodes))
        query, key, value = qkv.unflatten(-1, (3, self.heads, -1)).permute(2, 3, 0, 1, 4)
        edge_kv = self.edge_kv(state.edges).unflatten(-1, (2, self.heads, -1))
        edge_key, edge_value = edge_kv.permute(1, 2, 0, 3)  # each [heads, E, size]
        kind = graph.edges.expand(self.heads, -1, -1, -1)
        by_kind = torch.einsum("hbnd,hed->hbne", query, edge_key)
        scores = (query @ key.mT + by_kind.gather(-1, kind)) * query.shape[-1] ** -0.5
        weights = scores.masked_fill(~graph.present[:, None], -torch.inf).softmax(-1)
        kind_weights = torch.zeros_like(by_kind).scatter_add_(-1, kind, weights)
        mixed = weights @ value + torch.einsum("hbne,hed->hbnd", kind_weights, edge_value)
        mixed = mixed.permute(1, 2, 0, 3).flatten(0, 1).flatten(1).index_select(0, graph.slot_of)
        nodes: Tensor = self.norm(state.nodes + self.drop(self.out(mixed)))
        return nodes


class PairClassifier(nn.Module):
    """Equation 4's MLP on [child; parent; edge], its first layer applied before the pairing."""

    def __init__(self, width: int, edge_width: int, classes: int, bend: nn.Module) -> None:
        super().__init__()
        self.child = nn.Linear(width, width)
        self.parent = nn.Linear(width, width, bias=False)
        self.edge = nn.Linear(edge_width, width, bias=False) if edge_width else None
        self.bend, self.out = bend, nn.Linear(width, classes)

    def forward(self, state: State, pairs: Pairs) -> Tensor:
        """Logits [pairs, classes]."""
        hidden = self.child(state.nodes).index_select(0, pairs.child)
        hidden += self.parent(state.nodes).index_select(0, pairs.parent)
        if self.edge is not None:
            hidden += self.edge(state.edges).index_select(0, pairs.edge)
        logits: Tensor = self.out(self.bend(hidden))
        return logits


class Head(nn.Module):
    """From the encoder's node vectors to links and relations.

    Liu and Chen's `pointer` head stops at the BiGRU, sees no edges, and has linear relations.
    """

    def __init__(self, settings: ModelSettings, encoder_width: int, labels: int) -> None:
        super().__init__()
        width, full = settings.width, settings.head == "structure"
        features, layers = (EDGE_FEATURES, settings.layers) if full else ((), 0)
        edge_width = _EDGE_WIDTH * len(features)
        self.drop = nn.Dropout(settings.dropout)
        self.project = nn.Linear(encoder_width, width)
        self.gru = nn.GRU(width, width // 2, bidirectional=True)
        self.edge_embeddings = nn.ModuleList(nn.Embedding(n, _EDGE_WIDTH) for n in features)
        self.structure = nn.ModuleList(StructureLayer(settings, edge_width) for _ in range(layers))
        linker = partial(PairClassifier, width, edge_width, 1, nn.GELU() if full else nn.Tanh())
        self.link, self.addressee = linker(), linker()
        self.relation = PairClassifier(
            width, edge_width, labels, nn.GELU() if full else nn.Identity()
        )
        self.joint = settings.joint_labels
        self.several = linker() if settings.several_parents else None
        if self.several is not None:
            nn.init.constant_(self.several.out.bias, _SELDOM)

    def forward(self, vectors: Tensor, graph: Graph) -> State:
        """The structure representation, from node vectors [U, encoder width]."""
        nodes = self.project(self.drop(vectors.float()))
        in_context, _ = self.gru(PackedSequence(nodes.index_select(0, graph.by_time), graph.steps))
        context = in_context.data.index_select(0, graph.from_time)
        if not self.structure:
            return State(self.drop(context), None)
        nodes = nodes + context
        features = zip(self.edge_embeddings, graph.edge_kinds.T, strict=True)
        edges = torch.cat([embed(values) for embed, values in features], dim=1)
        for layer in self.structure:
            nodes = layer(State(nodes, edges), graph)
        return State(self.drop(nodes), edges)

    def parents(self, state: State, graph: Graph, task: Task = "discourse") -> Tensor:
        """Log-probabilities [R, N] of each owned unit's parent slot.

        If `joint`, one softmax covers every (parent, relation), and the relations are summed out.
        """
        logits = (self.link if task == "discourse" else self.addressee)(state, graph.candidates)
        if self.joint:
            any_label = self.relation(state, graph.candidates).logsumexp(-1, keepdim=True)
            logits = logits + (any_label if task == "discourse" else any_label.detach())
        return _by_slot(logits, graph).log_softmax(-1)

    def loss(self, state: State, graph: Graph, task: Task) -> Tensor:
        """Equation 9 or 10, summed over the batch."""
        total = link_losses(self.parents(state, graph, task), graph).sum()
        if task != "discourse":
            return total
        if self.several is not None:
            among_several = graph.gold & (graph.gold.sum(1, keepdim=True) > 1)
            logits = _by_slot(self.several(state, graph.candidates), graph)
            total = total + F.binary_cross_entropy_with_logits(
                logits, among_several.float(), reduction="sum"
            )
        logits = self.relation(state, graph.labelled)
        return total + F.cross_entropy(logits, graph.labels, reduction="sum")

    def decode(self, state: State, graph: Graph) -> Links:
        """Each owned unit's likeliest parent, and any that is likely to be one of several."""
        chances = self.parents(state, graph).exp()
        best = chances.argmax(-1, keepdim=True)
        chosen = torch.zeros_like(graph.gold).scatter_(1, best, True)
        if self.several is not None:
            several = _by_slot(self.several(state, graph.candidates), graph).sigmoid() * (best > 0)
            several[:, 0] = 0
            chosen |= several > 0.5
            chances = chances.maximum(several)
        rows, parents = chosen.nonzero().T
        labels = self.relation(state, graph.pairs_at(rows, parents)).argmax(-1)
        return Links(rows, parents, labels, chances[rows, parents])


def _by_slot(logits: Tensor, graph: Graph) -> Tensor:
    """The candidates' logits [P, 1] as [R, N]."""
    grid = logits.new_full((graph.gold.numel(),), _IMPOSSIBLE)
    return grid.scatter(0, graph.cells, logits[:, 0]).view(graph.gold.shape)


def link_losses(parents: Tensor, graph: Graph) -> Tensor:
    """[R] minus the log-probability of picking any gold parent; 0 for a unit that has none."""
    return -parents.masked_fill(~graph.gold, _IMPOSSIBLE).logsumexp(-1) * graph.gold.any(1)
