"""Fine-tuning, parsing, scoring and rewards, against the baselines and the limit. No Ray."""

from itertools import islice

import numpy as np
from msgspec.structs import replace

from benchmarks.baselines import Baseline
from benchmarks.workload import Contender, Workload, row
from tst_train.corpora.dialogue import Dialogue
from tst_train.corpora.shards import to_table
from tst_train.model.batch import sorted_batches
from tst_train.model.store import Model
from tst_train.parser import Parser
from tst_train.training.loop import Trainer
from tst_train.training.settings import LoopSettings


def _against(rates: dict[str, float], ours: str, limit: float) -> list[str]:
    others = [f"{rates[ours] / rates[name]:.1f}× {name}" for name in ("published", "competent")]
    return [*others, f"{rates[ours] / limit:.0%} of the limit"]


def _print(work: str, rates: dict[str, float], flops: float) -> None:
    limit = rates["products"] / flops
    row(f"{work}: the limit", f"{limit:.1f} dialogues/s", f"{rates['products'] / 1e9:,.0f} GFLOP/s")
    for name, rate in rates.items():
        if name != "products":
            ratios = _against(rates, name, limit) if name.startswith("rltst") else []
            row(f"{work}: {name}", f"{rate:.2f} dialogues/s", *ratios)


def fine_tuning(work: Workload) -> float:
    """Optimizer steps on batches of one size. Returns the published rate."""
    steps = 3 if work.scale == 1 else 10
    dialogues = work.take(max(len(work.dialogues), work.batch_tokens))
    windows = work.model.windower(dialogues)
    each = len(dialogues) / len(windows)

    def ours(word_embeddings: bool) -> Contender:
        settings = LoopSettings(
            epochs=1 + work.rounds,
            batch_tokens=work.batch_tokens,
            encoder_rate=1e-5,
            word_embeddings=word_embeddings,
        )
        network = Model.load(work.saved, work.device).network
        trainer = Trainer(network, {"discourse": windows}, settings, 0)
        taken = zip(trainer.plan, trainer.steps(), strict=True)
        return lambda _: each * sum(len(step.rows) for step, _ in islice(taken, steps))

    competent, published = Baseline(work, competent=True), Baseline(work, competent=False)
    buckets = list(sorted_batches(windows, work.batch_tokens))
    # Every round gets buckets from evenly across the lengths, so it sees the corpus's mean.
    spread = [buckets[len(buckets) * (2 * n + 1) // (2 * steps)] for n in range(steps)]
    few = len(windows) // len(buckets) // 2  # half a batch, to bound its memory
    rates = work.race(
        {
            "products": work.products(),
            "published": lambda n: each * published.train(windows.slice(n * few, few)),
            "competent": lambda _: each * sum(map(competent.train, spread)),
            "rltst": ours(word_embeddings=False),
            "rltst, word embeddings too": ours(word_embeddings=True),
        }
    )
    _print("fine-tuning", rates, 3 * work.flops(dialogues) / len(dialogues))
    return rates["published"]


def parsing(work: Workload) -> float:
    """Text to links, and a shard's rows to the policy's states. Returns the published rate."""
    dialogues = work.take(128 * work.scale)
    parser, task, table = (
        Parser.load(work.saved, str(work.device)),
        work.task(),
        to_table(dialogues),
    )
    competent, published = Baseline(work, competent=True), Baseline(work, competent=False)
    rates = work.race(
        {
            "products": work.products(),
            "published": lambda _: published.parse(dialogues[: 8 * work.scale]),
            "competent": lambda _: competent.parse(dialogues),
            "rltst": lambda _: len(list(parser.annotate(dialogues))),
            "rltst, corpus scoring": lambda _: len(task.states(task.encode(table))),
        }
    )
    _print("parsing", rates, work.flops(dialogues) / len(dialogues))
    _other_shapes(work, parser, dialogues)
    return rates["published"]


def _other_shapes(work: Workload, parser: Parser, dialogues: list[Dialogue]) -> None:
    short = [replace(d, speakers=d.speakers[:2], texts=d.texts[:2], links=[]) for d in dialogues]
    some = dialogues[: len(dialogues) // 2]
    long = Dialogue([s for d in some for s in d.speakers], [t for d in some for t in d.texts], [])
    chats = [list(zip(d.speakers, d.texts, strict=True)) for d in dialogues[:32]]
    shapes = {
        "two-unit dialogues": (short, lambda: list(parser.annotate(short))),
        f"one dialogue of {len(long.texts):,} units": (
            [long],
            lambda: list(parser.annotate([long])),
        ),
        "Parser.parse, one at a time": (dialogues[:32], lambda: list(map(parser.parse, chats))),
    }
    for name, (inputs, call) in shapes.items():
        rates = work.race({"products": work.products(), name: lambda _, call=call: bool(call())})  # type: ignore[misc]
        units = sum(len(d.texts) for d in inputs)
        share = rates[name] * work.flops(inputs) / rates["products"]
        row(f"parsing: {name}", f"{rates[name] * units:,.0f} units/s", f"{share:.0%} of the limit")


def reward(work: Workload, published_training: float, published_parsing: float) -> None:
    """Score 100, train on 50, parse 500. Published's time is scaled up from its measured rates."""
    task = work.task()
    encoded = task.encode(to_table(work.take(100, 500)))
    task.reward(encoded, np.ones(100, bool))  # finds the step's size, once for a mini-batch
    rng = np.random.default_rng(0)

    def rewards(_: int) -> float:
        for _ in range(5):
            task.states(encoded)
            task.reward(encoded, rng.permutation(100) < 50)
        return 5

    seconds = 1 / work.race({"rltst": rewards})["rltst"]
    published = 600 / published_parsing + 50 / published_training
    row("one reward: published, from its rates", f"{published:,.1f} s")
    row("one reward: rltst", f"{seconds:.3f} s", f"{published / seconds:,.0f}× published")
