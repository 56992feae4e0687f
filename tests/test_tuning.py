"""Sweeps, through the command line and through a user's own Tuner."""

import json
import subprocess
import sys

import pytest

from cluster.private import environment
from tests.clusters import cluster
from tests.helpers import examples, rltst
from tests.watching import Watched

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def settings(encoder):
    return [f"encoder={encoder}", "model.width=32", "select.method=random", "train.epochs=2"]


def metrics(run):
    return json.loads((run / "metrics.json").read_text())


def test_trials_share_the_stages_on_which_they_agree(settings, tmp_path):
    rltst("run", *settings, "tune.space.train.multitask.epochs=[1,2]", "--out", tmp_path)
    tried = {tuple(sorted(t["config"].items())) for t in metrics(tmp_path)["trials"] if t["dev"]}
    assert tried == {
        (("alpha", a), ("train.multitask.epochs", e)) for a in (0.3, 0.7) for e in (1, 2)
    }
    made = [len(list(tmp_path.glob(f"stages/{s}-*"))) for s in ("warm_up", "multitask", "tst")]
    assert made == [1, 2, 4]


def test_asha_stops_a_poor_trial_and_a_diverged_one_ends_nothing(settings, tmp_path):
    """Another Ray runs meanwhile, which must not keep the stopped trial's CPUs from being freed."""
    space = ["tune.space.train.head_rate=[0.003,1.0e-9,1.0e+30]", "tune.asha=true"]
    one_at_a_time = [
        "auxiliary=[]",
        "train.epochs=30",
        "train.encoder_rate=0",
        "cluster.train_workers=2",
    ]
    with cluster() as other, environment({"RAY_TMPDIR": "/tmp"}):
        other.add(num_cpus=0)
        impatient = "cluster.patience_seconds=60"
        rltst("run", *settings, *space, *one_at_a_time, impatient, "--out", tmp_path)
    good, poor, diverged = metrics(tmp_path)["trials"]
    assert good["dev"] == metrics(tmp_path)["dev"]
    assert (len(good["scores"]), len(poor["scores"]), diverged["scores"]) == (5, 1, [0])
    assert poor["dev"] is diverged["dev"] is None
    assert len(list(tmp_path.glob("stages/warm_up-*"))) == 1


@pytest.mark.parametrize("search", ["random", "optuna"])
def test_an_interrupted_sweep_resumes(settings, tmp_path, search):
    space = [f"tune.search={search}", "tune.samples=3", "tune.space.alpha={uniform: [0.1, 0.9]}"]
    arguments = ["run", *settings, *space, "--out", run := tmp_path / "run"]
    command = Watched(arguments, tmp_path)
    first = command.until(lambda: list(run.glob("stages/tst-*/_manifest.json")))[0]
    command.process.kill()
    assert command.survivors(seconds=8) == []
    written, begun = first.stat().st_mtime_ns, len(list(run.glob("stages/tst-*")))
    rltst(*arguments)
    assert len({trial["config"]["alpha"] for trial in metrics(run)["trials"] if trial["dev"]}) == 3
    assert begun <= len(list(run.glob("stages/tst-*"))) == 3
    assert first.stat().st_mtime_ns == written


def test_the_documented_trainable(settings, tmp_path):
    (code,) = (c for c in examples("clusters.md", "python") if "Tuner" in c)
    code = code.replace('["stac"]', repr(settings)).replace("num_samples=8", "num_samples=2")
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert list(tmp_path.glob("runs/*/stages/tst-*/model/parser.json"))
    assert any(line.endswith("/model") for line in done.stdout.splitlines())
