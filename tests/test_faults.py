"""Kill real processes and damage real files; the run must end as an unbroken one does.

Deaths during selection are quicker to stage, and are in test_selection.py.
"""

import json
import shutil
import signal
import subprocess
import time

import pyarrow.parquet as pq
import pytest

from tests.clusters import cluster, free_port, needs_mounts, with_own
from tests.helpers import RLTST, SAMPLE, rltst
from tests.watching import Watched, titled

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def settings(encoder, tmp_path_factory):
    """Each stage lasts a few seconds, and checkpoints several times."""
    pool = tmp_path_factory.mktemp("pool") / "pool.jsonl"
    pool.write_text((SAMPLE / "auxiliary.jsonl").read_text() * 150)
    model = [f"encoder={encoder}", "model.width=32", f"auxiliary={pool}", "select.rounds=40"]
    training = ["train.epochs=8", "train.warm_up.epochs=16", "train.batch_tokens=256"]
    return [*model, *training, "cluster.checkpoint_seconds=0.5"]


@pytest.fixture(scope="module")
def unbroken(settings, tmp_path_factory):
    run = tmp_path_factory.mktemp("unbroken")
    rltst("run", *settings, "--out", run)
    return run


def outcome(run):
    metrics = json.loads((run / "metrics.json").read_text())
    return {
        "histories": {stage: result["history"] for stage, result in metrics["stages"].items()},
        "trials": sorted(map(str, metrics["trials"])),
        "test": metrics["test"],
        "scores": pq.read_table(run / "selection/scores").to_pydict(),
        "weights": hash((run / "model/model.safetensors").read_bytes()),
    }


def resumed_at(run, stage):
    return max(
        json.loads(p.read_text())["resumed_at"] for p in run.glob(f"stages/{stage}-*/result.json")
    )


def has(run, pattern):
    return lambda: sorted(run.glob(f"stages/{pattern}"))


def test_the_driver_is_killed_in_each_stage(settings, unbroken, tmp_path):
    run = tmp_path / "run"
    moments = [
        ".corpus-*.partial/part-00003.parquet",
        "warm_up-*/_work/step-*",
        "selector-*/_work/rewards.json",
        "scores-*/part-00003.parquet",
        "multitask-*/_work/step-*",
        "tst-*/_work/step-*",
    ]
    for moment in moments:
        command = Watched(["run", *settings, "--out", run], tmp_path)
        found = command.until(has(run, moment))
        if "warm_up" in moment:
            command.process.suspend()
            assert (
                "another run is using" in rltst("run", *settings, "--out", run, check=False).stderr
            )
        command.process.kill()
        assert command.ends(-signal.SIGKILL).survivors(seconds=8) == []
        assert not (run / "metrics.json").exists()
        if "scores" in moment:
            found[0].write_bytes(found[0].read_bytes()[:100])
    rltst("run", *settings, "--out", run)
    assert outcome(run) == outcome(unbroken)
    assert all(resumed_at(run, stage) for stage in ("multitask", "tst"))
    assert not has(run, "*/_work")()


def test_a_train_worker_is_killed_and_its_checkpoint_truncated(settings, unbroken, tmp_path):
    run = shutil.copytree(unbroken, tmp_path / "run")
    shutil.rmtree(*has(run, "multitask-*")())
    command = Watched(["run", *settings, "--out", run], tmp_path)
    checkpoints = has(run, "multitask-*/_work/step-*")
    command.until(lambda: len(checkpoints()) > 1)
    (worker,) = titled(command.children, "ray::RayTrainWorker")
    worker.kill()
    checkpoints()[-1].write_bytes(b"PK")
    command.ends()
    assert resumed_at(run, "multitask")
    assert outcome(run) == outcome(unbroken)


def test_one_of_two_train_workers_is_killed(settings, tmp_path):
    both = ["run", *settings, "auxiliary=[]", "cluster.train_workers=2", "--out"]
    rltst(*both, tmp_path / "whole")
    command = Watched([*both, run := tmp_path / "run"], tmp_path)
    command.until(has(run, "warm_up-*/_work/step-*"))
    titled(command.children, "ray::RayTrainWorker")[1].kill()
    assert command.ends().outside() == []
    assert resumed_at(run, "warm_up")
    weights = [
        (tmp_path / name / "model/model.safetensors").read_bytes() for name in ("run", "whole")
    ]
    assert weights[0] == weights[1]


def test_truncated_artifacts_are_made_again(settings, unbroken, tmp_path):
    run = shutil.copytree(unbroken, tmp_path / "run")
    for pattern in (
        "corpus-*/part-00005.parquet",
        "subset-*/subset/*",
        "warm_up-*/model/*.safetensors",
    ):
        file = has(run, pattern)()[0]
        file.write_bytes(file.read_bytes()[:-50])
    assert rltst("run", *settings, "--out", run).stderr.count("is damaged") == 3
    assert outcome(run) == outcome(unbroken)


@needs_mounts
def test_the_disk_fills(settings, unbroken, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    run = shutil.copytree(unbroken, tmp_path / "run", ignore=shutil.ignore_patterns("multitask-*"))
    # The disk has room for Ray's records, but not for a checkpoint.
    script = 'cp -r "$1" "$2"; fallocate -l $(($(stat -f -c %a*%S "$2") - 300000)) "$2/filler";'
    script += 'copy=$1 disk=$2; shift 2; "$@"; status=$?; rm -r "$copy"; cp -r "$disk/run" "$copy"'
    command = ["sh", "-c", f"{script}; exit $status", "sh", run, disk, *RLTST, "run", *settings]
    done = subprocess.run(
        with_own(disk, [*command, "--out", disk / "run"], "64m"), capture_output=True, text=True
    )
    assert done.returncode == 1
    assert done.stderr.endswith("is full; make room and run again\n"), done.stderr
    rltst("run", *settings, "--out", run)
    assert outcome(run) == outcome(unbroken)


def test_nodes_are_killed(settings, tmp_path):
    with cluster() as nodes:
        head, *workers = (nodes.add(num_cpus=cpus) for cpus in (0, 1, 1))
        train = ["train", *settings, "select.rounds=100", f"cluster.address={head.gcs}", "--out"]
        rltst(*train, tmp_path / "whole")
        command = Watched([*train, run := tmp_path / "run"], tmp_path)
        command.until(has(run, "selector-*/_work/rewards.json"))
        command.until(lambda: titled(workers[0].processes(), "ray::Worker.reward"))
        workers[0].kill()
        command.until(has(run, "multitask-*/_work/step-*"))
        workers[1].kill()
        nodes.add(num_cpus=1)
        command.ends()
    assert resumed_at(run, "multitask")
    assert outcome(run) == outcome(tmp_path / "whole")


def test_a_cluster_is_given_time_to_grow(settings, tmp_path):
    with cluster() as nodes:
        head = nodes.add(num_cpus=0)
        wants = ["cluster.gpus=1", "cluster.grow_seconds=200", f"cluster.address={head.gcs}"]
        command = Watched(
            ["run", *settings, "auxiliary=[]", *wants, "--out", tmp_path / "run"], tmp_path
        )
        command.until(lambda: "waiting up to 200 s for 1 GPUs" in command.stderr)
        time.sleep(3)
        nodes.add(num_cpus=1, num_gpus=1)
        assert "warm-up     dev Link" in command.ends().stderr


def test_nobody_answers_at_the_address(tmp_path):
    with cluster():
        done = rltst(
            "run", f"cluster.address=127.0.0.1:{free_port()}", "--out", tmp_path, check=False
        )
    assert done.returncode == 1
    assert "rltst: cannot join the Ray cluster" in done.stderr
