from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.utils import parameters_to_vector

from cluster.errors import UserError
from cluster.resources import Workers
from tests.helpers import silent
from tst_train.metrics import merit
from tst_train.model.batch import Batch
from tst_train.model.store import Model
from tst_train.model.windows import load_windows
from tst_train.training import loop
from tst_train.training.loop import Trainer
from tst_train.training.masks import importance, top_share
from tst_train.training.schedule import plan_steps
from tst_train.training.settings import LoopSettings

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
    best = trainer.run(dev, start / "none", silent)
    assert best == network.count(dev).scores() == max(trainer.history, key=merit)
    assert merit(best) > merit(before) + 10


def test_an_interrupted_stage_ends_with_the_same_weights(start, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)

    def train(checkpoint, stop_at=None):
        trainer = Trainer(Model.load(start / "model").network, both_tasks(start), LOOP, 0)
        steps = []

        def after_step(_):
            steps.append(trainer.done)
            if trainer.done == stop_at:
                raise KeyboardInterrupt

        trainer.run(load_windows(start / "dev.arrow"), tmp_path / checkpoint, after_step)
        return (
            steps[0],
            trainer.history,
            parameters_to_vector(trainer.network.parameters()).tolist(),
        )

    with pytest.raises(KeyboardInterrupt):
        train("broken", stop_at=9)
    assert train("broken") == (10, *train("whole")[1:])


def test_divergence_is_an_error(start):
    network = Model.load(start / "model").network
    wild = LOOP.model_copy(update={"head_rate": 1e30})
    with pytest.raises(UserError, match="diverged"):
        Trainer(network, both_tasks(start), wild, 0).run(
            load_windows(start / "dev.arrow"), start / "none", silent
        )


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

    fit(work, Workers(2, 0.5, 0), tmp_path)
    (workers, masks, trace), (_, _, other) = (
        torch.load(tmp_path / f"{rank}.pt") for rank in (0, 1)
    )
    assert workers == 2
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
        fit(work, Workers(1, 1, 0), tmp_path)
