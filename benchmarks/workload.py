"""The encoder and the dialogues that every contender gets, made locally unless they are named."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle, islice
from pathlib import Path
from statistics import median

import numpy as np
import pyarrow as pa
import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import BertConfig, BertModel, PreTrainedTokenizerFast

from cluster.device import fastest_dtype
from cluster.places import place
from tst_train.corpora.dialogue import Dialogue, Link
from tst_train.corpora.labels import inventory
from tst_train.corpora.shards import to_table
from tst_train.model.encoder import Config
from tst_train.model.settings import ModelSettings
from tst_train.model.store import Model
from tst_train.model.windows import save_windows, sizes
from tst_train.selection.task import DiscourseTask

_WORDS = 30_518


def random_bert(folder: Path, **shape: int) -> str:
    """Save a randomly initialised BERT (base size, unless `shape` differs) for `made_up` text."""
    names = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *(f"w{n}" for n in range(_WORDS))]
    tokenizer = Tokenizer(models.WordPiece({name: n for n, name in enumerate(names)}))
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    wrapped = PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, cls_token="[CLS]", sep_token="[SEP]"
    )
    wrapped.save_pretrained(folder)
    torch.manual_seed(0)
    BertModel(BertConfig(**shape)).save_pretrained(folder)
    return str(folder)


def made_up(count: int, units: tuple[int, int] = (7, 10), seed: int = 0) -> list[Dialogue]:
    """Random dialogues. By default they are as long as Molweni's, about 130 tokens."""
    rng = np.random.default_rng(seed)
    dialogues = []
    for row in range(count):
        size = int(rng.integers(units[0], units[1] + 1))
        words = (rng.integers(_WORDS, size=rng.integers(5, 24)).tolist() for _ in range(size))
        texts = [" ".join(f"w{n}" for n in numbers) for numbers in words]
        links: list[Link] = [
            (max(child - int(rng.geometric(0.6)), 0), child, f"r{rng.integers(16)}")
            for child in range(1, size)
        ]
        speakers = [f"s{n}" for n in rng.integers(4, size=size)]
        dialogues.append(Dialogue(speakers, texts, links, row, "made-up", row))
    return dialogues


@dataclass
class Workload:
    """What is being timed, and on what."""

    encoder: str
    dialogues: list[Dialogue]
    device: torch.device
    folder: Path
    batch_tokens: int
    rounds: int

    @property
    def scale(self) -> int:
        """How much more work a GPU needs for a steady timing."""
        return 64 if self.device.type == "cuda" else 1

    def take(self, count: int, start: int = 0) -> list[Dialogue]:
        """`count` dialogues, going round again if there are too few."""
        return list(islice(cycle(self.dialogues), start, start + count))

    @cached_property
    def model(self) -> Model:
        """The untrained model, which is also saved in `folder`."""
        model = Model.from_encoder(self.encoder, ModelSettings(), inventory(self.dialogues), 0)
        model.save(self.folder / "model")
        return model

    @property
    def saved(self) -> Path:
        """That model's folder."""
        _ = self.model
        return self.folder / "model"

    def task(self) -> DiscourseTask:
        """The selector's task, with 500 dev dialogues."""
        save_windows([self.model.windower(self.take(500))], self.folder / "dev.arrow")
        dev, nothing = place(self.folder / "dev.arrow"), pa.array([], pa.string())
        return DiscourseTask(place(self.saved), dev, nothing, to_table([]))

    def flops(self, dialogues: list[Dialogue]) -> float:
        """The whole encoder's forward arithmetic for these dialogues' real tokens."""
        config: Config = self.model.config
        width, inner = config["hidden_size"], config["intermediate_size"]
        lengths = sizes(self.model.windower(dialogues), "tokens").astype(float)
        layer = 2 * lengths * (4 * width**2 + 2 * width * inner) + 4 * lengths**2 * width
        return float(layer.sum() * config["num_hidden_layers"])

    def products(self) -> "Contender":
        """Matrix products of the encoder's own shape, in its number format; counted in FLOP."""
        width, inner = self.model.config["hidden_size"], self.model.config["intermediate_size"]
        rows, dtype = 2048 * min(self.scale, 16), fastest_dtype(self.device)
        x, w = (torch.randn(n, inner, dtype=dtype, device=self.device) for n in (rows, width))

        def multiply(_: int) -> float:
            for _ in range(50):
                torch.nn.functional.linear(x, w)
            return 50 * 2.0 * rows * width * inner

        return multiply

    def race(self, contenders: Mapping[str, "Contender"]) -> dict[str, float]:
        """Each one's median rate. They take turns, so drift hits all alike; round 0 warms up."""
        rates: dict[str, list[float]] = {name: [] for name in contenders}
        for number in range(self.rounds + 1):
            for name, contender in contenders.items():
                began = time.perf_counter()
                amount = contender(number)
                if self.device.type == "cuda":
                    torch.cuda.synchronize()
                rates[name].append(amount / (time.perf_counter() - began))
        return {name: median(found[1:]) for name, found in rates.items()}


Contender = Callable[[int], float]
"""Does one round's work, given its number, and says how much that was."""


def row(name: str, figure: str, *ratios: str) -> None:
    """Print one result."""
    print(f"{name:<44}{figure:>22}   {', '.join(ratios)}".rstrip(), flush=True)
