import os
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.utils import parameters_to_vector

from cluster.artifacts import Store
from cluster.errors import UserError
from cluster.places import place
from cluster.resources import Workers
from tests.helpers import silent
from tst_train.metrics import merit
from tst_train.model.batch import Batch
from tst_train.model.store import Model
from tst_train.model.windows import load_windows, sizes, take
from tst_train.training.ladder import Ladder
from tst_train.training.loop import Trainer
from tst_train.training.masks import importance, masks_of, top_share
from tst_train.training.schedule import plan_steps
from tst_train.training.settings import LoopSettings, TrainSettings
from tst_train.training.stage import StageJob

LOOP = LoopSettings(epochs=1, batch_tokens=512, encoder_rate=1e-3)


def both_tasks(start):
    return {
        "discourse": load_windows(start / "train.arrow"),
        "addressee": load_windows(start / "subset" / "train.arrow"),
    }


@given(st.integers(1, 3), st.sampled_from([0.2, 0.5, 1.0]), st.integers(0, 99))
def test_the_mix(epochs, share, seed):
    settings = LoopSettings(epochs=epochs, batch_tokens=10, target_share=share)
    plan = plan_steps({"discourse": np.full(40, 5), "addressee": np.full(999, 5)}, settings, seed)
    seen = {
        task: Counter(r for s in plan if s.task == task for r in s.rows)
        for task in ("discourse", "addressee")
    }
    assert seen["discourse"] == dict.fromkeys(range(40), epochs)
    assert set(seen["addressee"].values()) <= {1}
    mixed, finish = plan[: -5 * epochs], plan[-5 * epochs :]
    assert {step.task for step in finish} == {"discourse"}
    assert np.mean([step.task == "discourse" for step in mixed]) == pytest.approx(share)


def test_a_fraction_of_an_epoch():
    assert (
        len(plan_steps({"discourse": np.full(40, 5)}, LoopSettings(epochs=1.5, batch_tokens=10), 0))
        == 30
    )


def test_training_learns_and_keeps_the_best_on_dev(start):
    network, dev = Model.load(start / "model").network, load_windows(start / "dev.arrow")
    before = network.count(dev).scores()
    trainer = Trainer(network, both_tasks(start), LOOP.model_copy(update={"epochs": 3}), 0)
    best = trainer.run(dev, silent)
    assert best == network.count(dev).scores() == max(trainer.history, key=merit)
    assert merit(best) > merit(before) + 10


def test_a_stage_resumes_from_its_last_whole_checkpoint(start, tmp_path):
    job = StageJob("multitask", place(start), place(start), place(start / "subset"), LOOP, 0)

    def interrupt(_, number):
        if number == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        job.run(place(tmp_path / "broken"), silent, interrupt, checkpoint_seconds=0)
    older, newer = sorted((tmp_path / "broken" / "_work").iterdir())
    newer.write_bytes(newer.read_bytes()[:-1000])
    told = []
    job.run(place(tmp_path / "broken"), silent, lambda _, number: told.append(number))
    job.run(place(tmp_path / "whole"), silent, silent)
    assert told == [1, 2, 3, 4]
    result = place(tmp_path / "broken" / "result.json").read_json()
    assert result["resumed_at"] == int(older.stem.removeprefix("step-")) > 0
    for name in ("model/model.safetensors", "importance.safetensors"):
        assert (tmp_path / "broken" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()


def first_gradient(start, room=None):
    """With no dropout, in fp32. A batch of more than `room` tokens runs out of memory midway."""
    network = Model.load(start / "model").network
    network.precision, network.encoder.rate, fitted = torch.float32, 0.0, []
    for module in network.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0

    def limit(_, inputs, vectors):
        def check(_):
            if room and len(inputs[0].ids) > room:
                raise torch.OutOfMemoryError
            fitted.append(len(inputs[0].ids))

        vectors.register_hook(check)

    trainer = Trainer(network, {"discourse": load_windows(start / "train.arrow")}, LOOP, 0)
    network.encoder.register_forward_hook(limit)
    found = []
    trainer.optimizer.register_step_pre_hook(
        lambda *_: found.extend(
            w.grad.flatten() for w in network.parameters() if w.grad is not None
        )
    )
    next(trainer.steps())
    return torch.cat(found), fitted


def test_out_of_memory_splits_the_batch_with_the_same_gradient(start):
    (whole, (size,)), (split, pieces) = first_gradient(start), first_gradient(start, room=200)
    assert max(pieces) <= 200 < size
    torch.testing.assert_close(split, whole, atol=1e-6, rtol=1e-4)
    with pytest.raises(UserError, match="does not fit"):
        first_gradient(start, room=1)


@given(st.lists(st.integers(0, 119), min_size=1, max_size=20))
def test_rows_are_taken_across_the_chunks_of_a_file(start, rows):
    windows = load_windows(start / "train.arrow")
    chunked = pa.Table.from_batches(windows.to_batches(7))
    assert take(chunked, np.array(rows)).equals(windows.take(rows))
    assert sizes(chunked, "tokens").tolist() == list(map(len, windows["tokens"].to_pylist()))


def test_divergence_is_an_error(start):
    network = Model.load(start / "model").network
    wild = LOOP.model_copy(update={"head_rate": 1e30})
    with pytest.raises(UserError, match="diverged"):
        Trainer(network, both_tasks(start), wild, 0).run(load_windows(start / "dev.arrow"), silent)


def test_importance_is_the_mean_squared_gradient(trained, start):
    network, windows = Model.load(trained).network.eval(), load_windows(start / "dev.arrow")[:3]
    weights = list(network.head.structure.parameters())
    losses = (network(Batch.of(windows[n : n + 1], network.device), "discourse") for n in range(3))
    plain = (
        sum(parameters_to_vector(torch.autograd.grad(loss, weights)) ** 2 for loss in losses) / 3
    )
    torch.testing.assert_close(importance(network, windows, "discourse", 1, 0), plain)


def test_alpha_is_the_share_that_may_change():
    assert top_share(torch.tensor([3.0, 0, 5, 1, 4]), 0.6).tolist() == [
        True,
        False,
        True,
        False,
        True,
    ]


def test_the_other_masks():
    ranks = dict.fromkeys(["discourse", "addressee"], torch.arange(1000.0))
    kept = {
        kind: [mask.nonzero()[:, 0].tolist() for mask in masks_of(ranks, 0.3, kind, 0).values()]
        for kind in ("important", "pruned", "reversed", "random")
    }
    assert kept["important"] == kept["pruned"] == [list(range(700, 1000))] * 2
    assert kept["reversed"] == [list(range(300))] * 2
    one, other = map(set, kept["random"])
    assert len(one) == len(other) == 300 and 60 < len(one & other) < 120


def test_pruning_hides_the_other_weights_from_each_task(trained, start):
    network, dev = Model.load(trained).network, load_windows(start / "dev.arrow")

    def weights():
        return parameters_to_vector(network.head.structure.parameters())

    data, before, seen = both_tasks(start), weights(), []
    masks = masks_of(dict.fromkeys(data, before), 0.5, "random", 0)
    trainer = Trainer(network, data, LOOP, 0, masks, prune=True)
    hook = network.register_forward_pre_hook(lambda _, given: seen.append((given[1], weights())))
    best = trainer.run(dev, silent)
    hook.remove()
    assert {task for task, _ in seen} == set(data)
    for task, used in [*seen, ("discourse", weights())]:
        assert torch.equal(used != 0, masks[task])
    assert best == network.count(dev).scores()


def test_with_two_workers_a_step_leaves_masked_weights_bit_identical(
    session, trained, start, tmp_path
):
    from cluster.training import fit

    data = both_tasks(start)

    def work():
        network = Model.load(trained).network
        masks = {
            task: top_share(importance(network, data[task], task, 512, 0), 0.4) for task in data
        }
        trainer = Trainer(network, data, LOOP, 0, masks)

        def bits():
            return parameters_to_vector(network.head.structure.parameters()).view(torch.int32)

        trace = [(None, bits()), *((task, bits()) for task in trainer.steps())]
        torch.save((trainer.workers, masks, trace), tmp_path / f"{trainer.rank}.pt")
        torch.save(
            first_gradient(start)[0], tmp_path / "gradient.pt" if trainer.rank else os.devnull
        )

    fit(work, Workers(2, 0.5, 0), place(tmp_path))
    (workers, masks, trace), (_, _, other) = (
        torch.load(tmp_path / f"{rank}.pt") for rank in (0, 1)
    )
    assert workers == 2
    shared, alone = torch.load(tmp_path / "gradient.pt"), first_gradient(start)[0]
    torch.testing.assert_close(shared, alone, atol=1e-6, rtol=1e-4)
    assert {task for task, _ in trace[1:]} == set(data)
    assert (masks["discourse"] != masks["addressee"]).any()
    for (_, before), (task, after), (_, theirs) in zip(trace, trace[1:], other[1:], strict=False):
        assert torch.equal(after[~masks[task]], before[~masks[task]])
        assert (after != before)[masks[task]].float().mean() > 0.9
        assert torch.equal(after, theirs)


def test_a_workers_user_error_reaches_the_driver(session, tmp_path):
    from cluster.training import fit

    def work():
        raise UserError("say this")

    with pytest.raises(UserError, match=r"^say this$"):
        fit(work, Workers(1, 1, 0), place(tmp_path))


@pytest.mark.parametrize("shared", [False, True])
def test_shared_links_train_one_classifier_and_keep_the_warm_up(start, tmp_path, shared):
    def rungs(**own):
        train = TrainSettings(epochs=0.3, **own).resolved(32, 2)
        places = map(place, (start, start, start / "subset"))
        return list(Ladder(Store(place(tmp_path)), *places, train, 0.5, 0).rungs({}))

    assert rungs(shared_links=shared)[0] == rungs()[0]
    assert rungs(masks="random")[1] == rungs()[1]
    for job, artifact in rungs(shared_links=shared):
        job.run(artifact, silent, silent)
    head = Model.load(artifact / "model").network.head
    assert torch.equal(head.link.out.weight, head.addressee.out.weight) == shared
