import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from msgspec.structs import replace

from cluster.artifacts import Store
from cluster.errors import UserError
from cluster.places import place
from cluster.session import Session
from cluster.settings import ClusterSettings
from rl_select.health import warnings
from rl_select.paper import paper_loss
from rl_select.policy import Policy, Rollouts, actor_critic_loss, choices
from rl_select.selection import select
from rl_select.settings import SelectSettings
from rl_select.steps import felt_rate
from tests import toy_task
from tests.helpers import sample
from tst_train.corpora.dialogue import Dialogue
from tst_train.corpora.shards import to_table
from tst_train.model.batch import Batch
from tst_train.model.store import Model
from tst_train.model.windows import link_count, load_windows
from tst_train.selection import task as discourse
from tst_train.selection.leaks import fingerprints


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    tmp_path = tmp_path_factory.mktemp("selection")
    (pool := tmp_path / "pool").mkdir()
    for n in range(3):
        pq.write_table(toy_task.examples(200, 10 + n, flipped=0.4), pool / f"{n}.parquet")

    def run(session, store="store", workers=None, task=None, **settings):
        session.settings = ClusterSettings(reward_workers=workers, checkpoint_seconds=0)
        chosen = select(
            task or toy_task.ToyTask(),
            place(pool),
            SelectSettings(**settings),
            inputs=0,
            store=Store(place(tmp_path / store)),
            session=session,
        )
        return chosen, pq.read_table(f"{chosen.chosen}/scores").to_pandas()

    return run


@pytest.fixture
def task(trained, start):
    dev = to_table(sample("dev"))
    return discourse.DiscourseTask(
        place(trained), place(start / "dev.arrow"), fingerprints([dev]), dev
    )


def test_random_and_all_need_no_ray(run):
    """It comes before any test that starts this module's Ray."""
    with Session() as idle:
        assert run(idle, method="random")[1].selected.sum() == 120
        assert run(idle, method="all")[1].selected.sum() == 588
        assert not idle.started


def test_a_pool_with_nothing_eligible(run):
    task = toy_task.ToyTask()
    task.eligible = lambda examples: np.zeros(len(examples), bool)
    with Session() as idle, pytest.raises(UserError, match="no auxiliary example"):
        run(idle, "empty", task=task, method="random")


@pytest.fixture(scope="module")
def unbroken(session, run):
    import ray

    ray.cloudpickle.register_pickle_by_value(toy_task)
    return run(session, workers=2)


@pytest.mark.parametrize(
    "victim",
    ["reward worker", *(pytest.param(v, marks=pytest.mark.slow) for v in ("scorer", "selector"))],
)
def test_a_death_changes_no_score(session, run, unbroken, victim, tmp_path):
    task = toy_task.DyingTask(victim, tmp_path)
    assert run(session, victim, workers=2, task=task)[1].equals(unbroken[1])
    assert task.killed.exists()
    needed = 8 * len((unbroken[0].selector / "history.json").read_json()) + 6  # one a mini-batch
    assert needed <= task.rewards.stat().st_size <= needed + 22  # at most two rounds are done again


def test_the_selector_learns_from_rewards_whatever_the_worker_count(session, run, unbroken):
    chosen, scores = unbroken
    clean, damaged = (
        scores[scores.id == id_].score.dropna().to_numpy() for id_ in ("clean", "damaged")
    )
    assert (clean[:, None] > damaged).mean() > 0.9
    assert scores.score.isna().tolist() == (scores.row % 50 == 0).tolist()
    assert scores[scores.selected].score.min() >= scores[~scores.selected].score.max()
    assert (
        pq.read_table(f"{chosen.chosen}/subset")["row"].to_pylist()
        == scores[scores.selected].row.tolist()
    )
    assert scores.selected.sum() == 120
    assert run(session, "other", workers=1)[1].equals(scores)
    assert run(session, "applied", selector=str(chosen.selector))[1].equals(scores)
    # Another share reuses the scores: this task could not make them.
    assert run(session, task=object(), keep=0.5)[1].selected.sum() == 300


def test_the_baselines_on_workers(session, run, unbroken):
    chosen, scores = run(session, workers=1, method="low-loss")
    assert set(scores[scores.selected].id) == {"clean"}
    chosen, scores = run(session, workers=1, method="paper", rounds=3)
    assert (chosen.selector, scores.selected.sum(), scores.score.nunique()) == (None, 120, 588)
    with pytest.raises(UserError, match="similarity needs a task that has the method `similar"):
        run(session, method="similarity")


@pytest.mark.parametrize(
    ("reward", "message"), [(np.nan, "`reward` gave NaN"), (61.3, "neither the reward nor")]
)
def test_rewards_that_teach_nothing_end_the_selection(session, run, unbroken, reward, message):
    task = toy_task.ToyTask()
    task.reward = lambda *_: reward
    with pytest.raises(UserError, match=message):
        run(session, str(reward), workers=1, task=task, rounds=2)


def test_the_curves_are_logged_for_tensorboard(unbroken):
    from tensorboardX.proto.event_pb2 import Event

    selector, logged = unbroken[0].selector, {}
    log = (selector / "tensorboard/events.out.tfevents.selector").read_bytes()
    while log:  # each record is a length, a checksum, an event and a checksum
        end = 12 + int.from_bytes(log[:8], "little")
        for scalar in Event.FromString(log[12:end]).summary.value:
            logged.setdefault(scalar.tag, []).append(scalar.simple_value)
        log = log[end + 4 :]
    history = (selector / "history.json").read_json()
    for name in ("reward", "entropy", "keep_rate", "explained_variance"):
        assert logged[f"select/{name}"] == pytest.approx([figures[name] for figures in history])
    assert list(warnings(history)) == []
    constant, collapsed = warnings([history[0] | {"reward_spread": 0, "entropy": 0.01}])
    assert "the critic alone" in constant
    assert "still changing (stability 0.70)" in next(warnings([history[-1] | {"stability": 0.7}]))
    assert "collapsed (entropy 0.010)" in collapsed


def test_it_stops_once_the_ranking_is_stable(session, run, unbroken):
    history = (unbroken[0].selector / "history.json").read_json()
    stable = [figures["stability"] > 0.99 for figures in history]
    assert stable == [False] * (len(history) - 1) + [True]
    assert 10 < len(history) < 50
    longer = run(session, "longer", workers=1, stable=1, rounds=len(history) + 2)[0]
    assert len((longer.selector / "history.json").read_json()) == len(history) + 2


def test_a_selector_for_another_task_is_refused():
    with pytest.raises(UserError, match="states of 8 numbers, but this task's have 2"):
        Policy(8).score(np.zeros((5, 2)))


def test_a_rewards_step_is_the_least_that_is_felt():
    assert felt_rate(lambda rate: 80 - rate, 80, 1) == 2**1.5
    assert felt_rate(lambda rate: 80, 80, 1) == 16


def test_equation_8():
    log_probabilities, expected = torch.tensor([[-1.0, -2.0], [0.5, 0.5]])
    actor, critic = -((1 - 0.5) * -1 + (-1 - 0.5) * -2) / 2, (0.5**2 / 2 + (1.5 - 0.5)) / 2
    loss = paper_loss(log_probabilities, expected, torch.tensor([80.0, 70.0]))
    assert loss.item() == pytest.approx(actor + critic)


def test_the_parser_serves_the_baselines(task):
    pool = sample("auxiliary")[:12]
    pool.append(replace(pool[0], speakers=pool[0].speakers * 9, texts=pool[0].texts * 9))
    encoded, chosen = task.encode(to_table(pool)), np.arange(13) % 2 == 0
    for measure in (task.losses, task.similarities, lambda e: task.summaries(e, {})):
        alone = np.concatenate([measure(task.encode(to_table([d]))) for d in pool])
        assert measure(encoded) == pytest.approx(alone, abs=0.1)
        assert len(np.unique(alone, axis=0)) > 10
    reward, once = task.train_on(encoded, chosen, {})
    twice = task.train_on(encoded, chosen, once)[1]
    assert not torch.equal(once["link.out.weight"], twice["link.out.weight"])
    assert not np.array_equal(task.summaries(encoded, twice), task.summaries(encoded, {}))
    encoded.rate = discourse._RATE
    assert task.reward(encoded, chosen) == reward  # training on left the snapshot alone


def test_with_constant_rewards_the_critic_leads_the_actor():
    torch.manual_seed(0)
    policy, states = Policy(2), torch.randn(100, 2)
    optimizer = torch.optim.Adam(policy.parameters(), 0.02)
    for _ in range(60):
        actions = torch.bernoulli(choices(policy(states)[0]).probs.detach().expand(-1, 8))
        rollouts = Rollouts(actions, torch.full((8,), 83.7), states[:, 1])
        loss, figures = actor_critic_loss(*policy(states), rollouts, SelectSettings())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    assert figures["explained_variance"] > 0.9
    assert np.corrcoef(policy.score(states.numpy()), states[:, 1])[0, 1] > 0.9


def test_a_reward_is_dev_link_f1_after_one_sgd_step(task, trained, start):
    pool, chosen = sample("auxiliary")[:40], np.arange(40) % 3 == 0
    encoded, model, dev = (
        task.encode(to_table(pool)),
        Model.load(trained),
        load_windows(start / "dev.arrow"),
    )
    network = model.network.freeze()
    untrained = network.count(dev).scores()["link_f1"]
    windows = model.windower(pool[::3], auxiliary=True)
    (network(Batch.of(windows, network.device), "discourse") / link_count(windows)).backward()
    torch.optim.SGD(network.head.parameters(), 3.0).step()
    expected = network.count(dev).scores()["link_f1"]
    encoded.rate = 3.0
    assert abs(expected - untrained) > 1
    assert task.reward(encoded, chosen) == pytest.approx(expected, abs=0.5)
    assert task.reward(encoded, np.zeros(40, bool)) == pytest.approx(untrained, abs=0.5)


def test_the_state_and_the_credit_see_the_labels(task):
    chat = sample("train")[0]
    size = len(chat.texts)
    near, far = ([(p(n), n, None) for n in range(2, size)] for p in (lambda n: n - 1, lambda n: 0))
    encoded = task.encode(to_table([replace(chat, links=near), replace(chat, links=far)]))
    states = task.states(encoded)
    assert states[0, 0] < states[1, 0]  # loss
    assert states[:, 3].tolist() == [1, (size + 1) / 2]  # distance
    assert states[:, 5].tolist() == [(size - 2) / size] * 2
    assert len(set(task.credit(encoded))) == 2


def test_dev_text_and_unlinked_dialogues_are_not_eligible(task):
    text = max((text for d in sample("dev") for text in d.texts), key=len)
    pool = [
        Dialogue(["a", "b"], ["ok thanks", second], links)
        for second, links in [
            ("no problem", [(0, 1, None)]),
            (f"Ann , {text.upper().replace(' ', '  ')}", [(0, 1, None)]),
            (f"{text} URL", [(0, 1, None)]),
            ("no problem", []),
            ("no problem", [(1, 0, None)]),
        ]
    ]
    assert task.eligible(to_table(pool)).tolist() == [True, False, False, False, False]
