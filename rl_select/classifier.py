"""A linear classifier on a frozen encoder: fit it to the target, save it, and load it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from safetensors.torch import load, save_file
from torch import Tensor
from torch.nn import functional as F  # noqa: N812

from cluster.errors import UserError
from cluster.places import Place, place
from rl_select.embedder import Embedder
from rl_select.repeats import as_text

FORMAT = "rltst-classifier/1"
ENCODER, DESCRIPTION, WEIGHTS = "encoder", "classifier.json", "classifier.safetensors"
TRUSTED = "trusted.safetensors"
"""What credit and rewards need. It holds dev's vectors, so a saved selector leaves it out."""
_PENALTIES = (3.0, 1.0, 0.3, 0.1, 0.03)
_CURVATURE = 0.1
"""About that of the loss at one example."""


def label_keys(column: pa.ChunkedArray) -> pa.Array:
    """Labels in one spelling. pandas writes the label 3 as 3.0 in a column that has gaps."""
    if pa.types.is_nested(column.type):
        raise UserError("a label must be one name or number, not a list or an object")
    keys = pc.utf8_lower(pc.utf8_trim_whitespace(pc.utf8_normalize(as_text(column), "NFKD")))
    return pc.replace_substring_regex(keys, r"^(-?\d+)\.0$|([\pL\pM])\.$", r"\1\2")


def numbers_of(column: pa.ChunkedArray, labels: Sequence[str]) -> np.ndarray:
    """Each label's place in `labels`, or -1."""
    places = pc.index_in(label_keys(column), pa.array(labels))
    return places.fill_null(-1).to_numpy().astype(np.int64)


def has_text(column: pa.ChunkedArray) -> np.ndarray:
    """[n] False for an empty cell."""
    return pc.utf8_length(pc.utf8_trim_whitespace(as_text(column))).to_numpy() > 0


def fit_linear(x: Tensor, y: Tensor, classes: int, penalty: float) -> Tensor:
    """Logistic regression's weights [width, classes]."""
    weights = torch.zeros(x.shape[1], classes, requires_grad=True)
    optimizer = torch.optim.LBFGS(
        [weights], history_size=10, line_search_fn="strong_wolfe", max_iter=80
    )

    def loss() -> Tensor:
        optimizer.zero_grad()
        total = F.cross_entropy(x @ weights, y) + penalty / 2 / len(y) * weights.square().sum()
        total.backward()
        return total

    optimizer.step(loss)
    return weights.detach()


def accuracy(weights: Tensor, x: Tensor, y: Tensor) -> float:
    """In percent. With one label each, that is micro-averaged F1 too."""
    return 100 * int(((x @ weights).argmax(1) == y).sum()) / len(y)


@dataclass
class Classifier:
    """What a text's state is measured with."""

    embed: Embedder
    labels: list[str]
    mean: Tensor
    spread: Tensor
    weights: Tensor
    shares: Tensor  # of the labels in the target

    def features(self, texts: pa.ChunkedArray) -> Tensor:
        """[n, width] of length about 1, and a 1 for the bias."""
        return _scaled(self.embed(as_text(texts).to_pylist()), self.mean, self.spread)

    @staticmethod
    def description(folder: Place) -> dict[str, list[str]]:
        """Its `labels`, with no model loaded."""
        if not (folder / DESCRIPTION).exists():
            raise UserError("the saved selector was not made for text classification")
        if (saved := (folder / DESCRIPTION).read_json()).get("format") != FORMAT:
            raise UserError(f"{folder} has the format {saved.get('format')}, not {FORMAT}")
        return saved

    @classmethod
    def load(cls, folder: Place) -> "Classifier":
        """Read what `fit_classifier` wrote."""
        with (folder / ENCODER).reading() as path:
            embed = Embedder(str(path))
        return cls(
            embed, cls.description(folder)["labels"], **load((folder / WEIGHTS).read_bytes())
        )


def _scaled(vectors: Tensor, mean: Tensor, spread: Tensor) -> Tensor:
    return F.pad((vectors - mean) / spread, (0, 1), value=1.0)


def fit_classifier(encoder: str, train: pa.Table, dev: pa.Table, folder: Path) -> str:
    """Fit to tables of texts and labels, with the penalty that dev likes best. Gives a summary."""
    rows = len(train) + len(dev)
    train, dev = (t.filter(has_text(t[0]) & has_text(t[1])) for t in (train, dev))
    labels = sorted(set(label_keys(train[1]).to_pylist()))
    if len(labels) < 2:
        raise UserError(f"target.train needs at least two labels; it has {labels}")
    y, dev_y = (torch.from_numpy(numbers_of(t[1], labels)) for t in (train, dev))
    if not (known := dev_y >= 0).any():
        raise UserError(f"target.dev has none of target.train's labels, such as {labels[0]!r}")
    embed = Embedder(encoder)
    x, dev_x = (embed(as_text(t[0]).to_pylist()) for t in (train, dev))
    mean, spread = x.mean(0), (x.std(0) + 1e-3) * x.shape[1] ** 0.5
    x, dev_x = _scaled(x, mean, spread), _scaled(dev_x, mean, spread)
    fits = {penalty: fit_linear(x, y, len(labels), penalty) for penalty in _PENALTIES}
    penalty = max(fits, key=lambda p: accuracy(fits[p], dev_x, dev_y))
    both = torch.cat([x, dev_x[known]]), torch.cat([y, dev_y[known]])
    inverse = torch.linalg.inv(_CURVATURE * x.T @ x + penalty * torch.eye(x.shape[1]))
    embed.save(folder / ENCODER)
    own = {
        "mean": mean,
        "spread": spread,
        "weights": fits[penalty],
        "shares": y.bincount() / len(y),
    }
    save_file(own, folder / WEIGHTS)
    trusted = {"weights": fit_linear(*both, len(labels), penalty), "inverse": inverse.contiguous()}
    save_file(trusted | {"x": dev_x, "y": dev_y}, folder / TRUSTED)
    place(folder / DESCRIPTION).write_json({"format": FORMAT, "labels": labels, "penalty": penalty})
    skipped = rows - len(train) - len(dev)
    return (
        f"{len(train):,} texts, {len(labels)} labels, dev accuracy "
        f"{accuracy(fits[penalty], dev_x, dev_y):.1f}"
        + f" (rows with no text or no label: {skipped:,})"
        * bool(skipped)
    )
