"""The commands as users call them, each in a new process; and the memory that training takes."""

import json
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import median

import psutil
import torch

from benchmarks.workload import Workload, row
from cluster.device import find_device
from cluster.places import place
from tst_train.corpora.dialogue import Dialogue
from tst_train.corpora.json_formats import discourse_json
from tst_train.model.store import Model
from tst_train.training.loop import Trainer
from tst_train.training.settings import LoopSettings


def _seconds(*arguments: object, times: int = 1) -> float:
    found = []
    for _ in range(times):
        began = time.perf_counter()
        command = [sys.executable, "-m", "tst_train", *map(str, arguments)]
        subprocess.run(command, check=True, capture_output=True)
        found.append(time.perf_counter() - began)
    return median(found)


def discourse_file(path: Path, dialogues: list[Dialogue]) -> Path:
    """Write the dialogues to `path` as discourse JSON Lines."""
    place(path).write_text("".join(json.dumps(discourse_json(d)) + "\n" for d in dialogues))
    return path


def addressee_line(dialogue: Dialogue) -> str:
    """The dialogue as a line of addressee JSON."""
    speakers = [dialogue.speakers.index(name) + 1 for name in dialogue.speakers]
    parents = {child: parent for parent, child, _ in dialogue.links}
    addressees = [speakers[parents[n]] if n in parents else -1 for n in range(len(speakers))]
    record = {
        "context": dialogue.texts[:-1],
        "answer": dialogue.texts[-1],
        "ctx_spk": speakers[:-1],
        "ctx_adr": addressees[:-1],
        "ans_spk": speakers[-1],
        "ans_adr": addressees[-1],
        "relation_at": list(parents.items()),
    }
    return json.dumps(record) + "\n"


def commands(work: Workload) -> None:
    """Start-up, `prepare`, `evaluate` and `parse`, on small and large inputs."""
    folder = work.folder
    row("rltst --help", f"{_seconds('--help', times=5):.2f} s")
    for count in (500, 50_000):
        gold = discourse_file(folder / "gold.jsonl", work.take(count))
        row(
            f"rltst evaluate, {count:,} dialogues",
            f"{_seconds('evaluate', gold, gold, times=3):.2f} s",
        )
    for count in (500, 200_000):
        (pool := folder / "pool.jsonl").write_text("".join(map(addressee_line, work.take(count))))
        seconds = _seconds("prepare", pool, "--out", folder / "shards", times=3)
        row(
            f"rltst prepare, {count:,} dialogues",
            f"{seconds:.2f} s",
            f"{count / seconds:,.0f} dialogues/s",
        )
    for count in (1, 500 * work.scale):
        chats = discourse_file(folder / "chats.jsonl", work.take(count))
        row(f"rltst parse, {count:,} dialogues", f"{_seconds('parse', work.saved, chats):.2f} s")


def _train_and_watch(saved: Path, dialogues: list[Dialogue], batch_tokens: int) -> list[float]:
    model = Model.load(saved, device := find_device())
    settings = LoopSettings(epochs=1, batch_tokens=batch_tokens, encoder_rate=1e-5)
    trainer = Trainer(model.network, {"discourse": model.windower(dialogues)}, settings, 0)
    used: list[float] = []

    def watch() -> None:
        on_gpu = device.type == "cuda"
        used.append(torch.cuda.memory_reserved() if on_gpu else psutil.Process().memory_info().rss)

    trainer.run(model.windower(dialogues[:32]), watch)
    return used


def memory(work: Workload, dialogues: list[Dialogue]) -> None:
    """One epoch of the real loop, evaluations included, in a process of its own."""
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        used = process.submit(_train_and_watch, work.saved, dialogues, work.batch_tokens).result()
    quarters = [max(used[: len(used) * n // 4]) / 1e9 for n in (1, 2, 3, 4)]
    by_quarter = " ".join(f"{peak:.2f}" for peak in quarters)
    row(
        f"memory, an epoch of {len(dialogues):,}",
        f"{quarters[-1]:.2f} GB",
        f"by quarter: {by_quarter}",
    )
