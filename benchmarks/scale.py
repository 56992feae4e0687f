"""`python -m benchmarks.scale LOGS`: time and memory on a huge pool, and on a tenth of it."""

import sys
import tempfile
import time
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path
from subprocess import DEVNULL
from typing import Annotated

import psutil
import typer
from msgspec.structs import replace
from transformers import AutoTokenizer, BertConfig, BertModel, logging

from benchmarks.commands import addressee_line
from benchmarks.workload import row
from tst_train.corpora.read import find_files, read

_TINY = {
    "hidden_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "intermediate_size": 64,
}


def _measure(*arguments: object) -> tuple[float, float, float]:
    """Seconds; and the peak resident GB of all the command's processes, and of the largest."""
    began, total, largest = time.perf_counter(), 0, 0
    command = psutil.Popen(
        [sys.executable, "-m", "tst_train", *map(str, arguments)], stdout=DEVNULL
    )
    while command.poll() is None:
        with suppress(psutil.Error):
            sizes = [p.memory_info().rss for p in (command, *command.children(recursive=True))]
            total, largest = max(total, sum(sizes)), max(largest, *sizes)
        time.sleep(0.25)
    if command.returncode:
        raise typer.Exit(command.returncode)
    return time.perf_counter() - began, total / 1e9, largest / 1e9


def main(
    logs: Annotated[str, typer.Argument(help="IRC logs to cut windows from.")],
    size: int = 1_750_000,
    tokenizer: str = "google-bert/bert-base-uncased",
) -> None:
    """One input file, the sample as the target, and a tiny random encoder with real tokens."""
    logging.disable_progress_bar()
    windows = list(read(find_files([logs]), cuts=(5, 10, 15)))
    with tempfile.TemporaryDirectory(prefix="rltst-") as scratch:
        encoder, pool = Path(scratch, "encoder"), Path(scratch, "pool.jsonl")
        (words := AutoTokenizer.from_pretrained(tokenizer)).save_pretrained(encoder)
        BertModel(BertConfig(vocab_size=len(words), **_TINY)).save_pretrained(encoder)
        for count in (size // 10, size):
            with pool.open("w") as file:
                for n, window in enumerate(islice(cycle(windows), count)):
                    varied = [f"{text} {n // len(windows)}" for text in window.texts]
                    file.write(addressee_line(replace(window, texts=varied)))
            shards, run = Path(scratch, f"shards-{count}"), Path(scratch, f"run-{count}")
            settings = f"auxiliary={pool}", f"encoder={encoder}", "model.width=32", "--out", run
            commands = {"prepare": (pool, "--out", shards), "select": settings, "train": settings}
            for name, arguments in commands.items():
                seconds, total, largest = _measure(name, *arguments)
                memory = f"{total:.2f} GB in all", f"{largest:.2f} GB in the largest process"
                row(f"rltst {name}, {count:,} dialogues", f"{seconds:.0f} s", *memory)


if __name__ == "__main__":
    typer.run(main)
