"""The CUDA paths against the CPU's plain fp32. They need no Ray and no download."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F  # noqa: N812

from cluster.device import prefetched
from cluster.places import place
from tests.helpers import needs_gpu, sample
from tst_train.corpora.shards import to_table
from tst_train.model.batch import Batch
from tst_train.model.store import Model
from tst_train.model.windows import load_windows
from tst_train.selection import task as discourse
from tst_train.selection.leaks import fingerprints
from tst_train.training.loop import Trainer
from tst_train.training.settings import LoopSettings


def test_prefetching_keeps_order_and_passes_errors_on():
    """Its thread touches no device, so this runs anywhere."""
    found = []
    with pytest.raises(ZeroDivisionError):
        found.extend(prefetched((6 // n for n in (3, 2, 7, 0)), torch.device("cuda")))
    assert found == [2, 3, 0]


@needs_gpu
def test_flash_attention_gives_the_cpus_gradient(trained):
    gradients = []
    for device, precision in (("cpu", torch.float32), ("cuda", None)):
        model = Model.load(trained, device)
        network = model.network.eval()
        network.head.gru.train()
        network.precision = precision
        network(Batch.of(model.windower(sample("dev")), network.device), "discourse").backward()
        gradients.append(network.encoder.layers[0].qkv.weight.grad.flatten().cpu())
    assert F.cosine_similarity(*gradients, dim=0) > 0.98


@needs_gpu
def test_a_step_does_not_wait_for_the_gpu(start):
    network = Model.load(start / "model", "cuda").network
    data = {"discourse": load_windows(start / "train.arrow")}
    steps = Trainer(network, data, LoopSettings(batch_tokens=512, encoder_rate=1e-3), 0).steps()
    next(steps)
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert next(steps) == "discourse"
    finally:
        torch.cuda.set_sync_debug_mode("default")


@needs_gpu
def test_a_replayed_reward_equals_an_eager_one(trained, start, monkeypatch):
    monkeypatch.setattr(discourse, "_RATE", 3.0)

    def rewards():
        dev = to_table(sample("dev"))
        task = discourse.DiscourseTask(
            place(trained), place(start / "dev.arrow"), fingerprints([dev]), dev
        )
        encoded = task.encode(to_table(sample("auxiliary")[:40]))
        return [task.reward(encoded, np.arange(40) < n) for n in (0, 5, 40)]

    replayed = rewards()
    monkeypatch.setattr(discourse, "replayable", lambda compute, device: compute)
    assert replayed == pytest.approx(rewards(), abs=0.5)
    assert len(set(replayed)) > 1
