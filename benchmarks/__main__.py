"""`python -m benchmarks [PART...]`: time rltst on this machine's GPU or CPU, and print ratios."""

import platform
import tempfile
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import torch
import transformers
import typer

from benchmarks import arithmetic, commands, on_ray
from benchmarks.workload import Workload, made_up, random_bert, row
from cluster.device import fastest_dtype, find_device
from cluster.session import Session
from cluster.settings import ClusterSettings
from tst_train.corpora.read import find_files, read


class Part(StrEnum):
    """What to time. The last three start a private Ray."""

    arithmetic = "arithmetic"
    commands = "commands"
    memory = "memory"
    stage = "stage"
    workers = "workers"
    selection = "selection"


def main(
    parts: Annotated[
        list[Part] | None, typer.Argument(help="[default: arithmetic commands memory]")
    ] = None,
    encoder: Annotated[str | None, typer.Option(help="[default: a random BERT-base]")] = None,
    dialogues: Annotated[
        str | None, typer.Option(help="A labelled corpus; needs --encoder.")
    ] = None,
    pool: Annotated[int, typer.Option(help="Dialogues to select from.")] = 30_000,
    epoch: Annotated[
        int, typer.Option(help="Dialogues for memory and stage; a GPU gets 64 times as many.")
    ] = 1500,
    batch_tokens: Annotated[int | None, typer.Option(help="[default: 2048; GPU: 24576]")] = None,
    rounds: int = 5,
) -> None:
    """Print each figure with its ratios to the baselines of the same run."""
    if dialogues and not encoder:
        raise typer.BadParameter("the random encoder knows no real words; name one with --encoder")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    parts = parts or [Part.arithmetic, Part.commands, Part.memory]
    device = find_device()
    gpu = device.type == "cuda"
    hardware = torch.cuda.get_device_name() if gpu else f"{platform.machine()} CPU"
    print(f"{hardware}, {torch.get_num_threads()} threads, {fastest_dtype(device)}")
    with tempfile.TemporaryDirectory(prefix="rltst-") as scratch:
        work = Workload(
            encoder or random_bert(Path(scratch, "encoder")),
            list(read(find_files([dialogues]))) if dialogues else made_up(4000),
            device,
            Path(scratch),
            batch_tokens or (24_576 if gpu else 2048),
            rounds,
        )
        if Part.commands in parts:
            commands.commands(work)
        if Part.memory in parts:
            commands.memory(work, work.take(epoch * work.scale))
        rows = []
        with Session(ClusterSettings(address="local")) as session:
            if Part.workers in parts:
                rows += on_ray.reward_workers(work, session)
            if Part.selection in parts:
                rows += on_ray.selection(work, session, work.take(pool))
            if Part.stage in parts:
                rows += on_ray.stage(work, session, work.take(epoch * work.scale))
        for cells in rows:
            row(*cells)
        if Part.arithmetic in parts:
            arithmetic.reward(work, arithmetic.fine_tuning(work), arithmetic.parsing(work))


if __name__ == "__main__":
    typer.run(main)
