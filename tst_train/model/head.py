"""Everything above the encoder (Fan et al., 3.1): BiGRU, structure transformer, classifiers.

Shapes are named in `batch.py`; D is the head's width and E the number of kinds of edge.
"""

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


class State(NamedTuple):
    """What the classifiers read."""

    nodes: Tensor  # [U, D]
    edges: Tensor  # [E, 4 * _EDGE_WIDTH]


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

    def __init__(self, width: int, edge_width: int, classes: int) -> None:
        super().__init__()
        self.child = nn.Linear(width, width)
        self.parent = nn.Linear(width, width, bias=False)
        self.edge = nn.Linear(edge_width, width, bias=False)
        self.out = nn.Linear(width, classes)

    def forward(self, state: State, pairs: Pairs) -> Tensor:
        """Logits [pairs, classes]."""
        hidden = self.child(state.nodes).index_select(0, pairs.child)
        hidden += self.parent(state.nodes).index_select(0, pairs.parent)
        hidden += self.edge(state.edges).index_select(0, pairs.edge)
        logits: Tensor = self.out(F.gelu(hidden))
        return logits


class Head(nn.Module):
    """From the encoder's node vectors to links and relations."""

    def __init__(self, settings: ModelSettings, encoder_width: int, labels: int) -> None:
        super().__init__()
        width, edge_width = settings.width, _EDGE_WIDTH * len(EDGE_FEATURES)
        self.drop = nn.Dropout(settings.dropout)
        self.project = nn.Linear(encoder_width, width)
        self.gru = nn.GRU(width, width // 2, bidirectional=True)
        self.edge_embeddings = nn.ModuleList(nn.Embedding(n, _EDGE_WIDTH) for n in EDGE_FEATURES)
        self.structure = nn.ModuleList(
            StructureLayer(settings, edge_width) for _ in range(settings.layers)
        )
        self.link = PairClassifier(width, edge_width, 1)
        self.addressee = PairClassifier(width, edge_width, 1)
        self.relation = PairClassifier(width, edge_width, labels)

    def forward(self, vectors: Tensor, graph: Graph) -> State:
        """The structure representation, from node vectors [U, encoder width]."""
        nodes = self.project(self.drop(vectors.float()))
        in_context, _ = self.gru(PackedSequence(nodes.index_select(0, graph.by_time), graph.steps))
        nodes = nodes + in_context.data.index_select(0, graph.from_time)
        features = zip(self.edge_embeddings, graph.edge_kinds.T, strict=True)
        edges = torch.cat([embed(values) for embed, values in features], dim=1)
        for layer in self.structure:
            nodes = layer(State(nodes, edges), graph)
        return State(self.drop(nodes), edges)

    def parents(self, state: State, graph: Graph, task: Task = "discourse") -> Tensor:
        """Log-probabilities [R, N] of each owned unit's parent slot."""
        classifier = self.link if task == "discourse" else self.addressee
        logits = classifier(state, graph.candidates)[:, 0]
        grid = logits.new_full((graph.gold.numel(),), _IMPOSSIBLE).scatter(0, graph.cells, logits)
        parents: Tensor = grid.view(graph.gold.shape).log_softmax(-1)
        return parents

    def loss(self, state: State, graph: Graph, task: Task) -> Tensor:
        """Equation 9 or 10, summed over the batch."""
        total = link_losses(self.parents(state, graph, task), graph).sum()
        if task == "discourse":
            logits = self.relation(state, graph.labelled)
            total = total + F.cross_entropy(logits, graph.labels, reduction="sum")
        return total

    def decode(self, state: State, graph: Graph) -> tuple[Tensor, Tensor, Tensor]:
        """Each owned unit's likeliest parent slot, that link's label and its probability, [R]."""
        best, parents = self.parents(state, graph).max(-1)
        return parents, self.relation(state, graph.pairs_to(parents)).argmax(-1), best.exp()


def link_losses(parents: Tensor, graph: Graph) -> Tensor:
    """[R] minus the log-probability of picking any gold parent; 0 for a unit that has none."""
    return -parents.masked_fill(~graph.gold, _IMPOSSIBLE).logsumexp(-1) * graph.gold.any(1)
