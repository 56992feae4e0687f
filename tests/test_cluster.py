"""Sizing workers, artifacts, and the deployment files. No Ray is started."""

import json
import os
import secrets
import subprocess
import sys
import tomllib
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import jsonschema
import psutil
import pytest
import yaml

from cluster import watchdog
from cluster.artifacts import Store
from cluster.claim import claim
from cluster.errors import UserError
from cluster.places import place
from cluster.resources import Resources, Workers
from cluster.settings import ClusterSettings
from tests.helpers import ROOT

LAPTOP = [{"CPU": 8, "memory": 13e9}]
GPUS = [{"CPU": 2, "memory": 9e9}, {"CPU": 16, "GPU": 4}, {"CPU": 8, "GPU": 4}]


def resources(nodes, **settings):
    return Resources(nodes, ClusterSettings(**settings))


def test_workers_fit_the_cluster():
    assert resources(LAPTOP).for_rewards() == Workers(8, 1, 0)
    assert resources(LAPTOP, reward_workers=9).for_rewards() == Workers(9, 0.5, 0)
    assert resources(LAPTOP).for_training() == (1, Workers(1, 8, 0))
    assert resources(LAPTOP).for_training(5) == (3, Workers(1, 2, 0))  # memory is the limit
    assert resources(GPUS).for_rewards() == Workers(8, 2, 1)
    assert resources(GPUS, gpus=3, gpu_share=0.5).for_rewards() == Workers(6, 1, 0.5)
    assert resources(GPUS, train_workers=4, gpu_share=0.5).for_training(9) == (2, Workers(4, 2, 1))
    with pytest.raises(UserError, match="train_workers is 9, but the GPUs have room for 8"):
        resources(GPUS, train_workers=9).for_training()
    with pytest.raises(UserError, match="no CPU or GPU"):
        resources([{"memory": 9e9}]).for_rewards()


@pytest.fixture(params=["disk", "s3"])
def folder(request, tmp_path):
    root = tmp_path if request.param == "disk" else request.getfixturevalue("s3")
    return place(root) / tmp_path.name


def test_an_artifact_is_made_once_and_only_whole(folder):
    store, built = Store(folder), []

    def fail(path):
        (path / "half").touch()
        raise OSError("no luck")

    def build(path):
        built.append((path / "shard").write_text("whole"))

    with pytest.raises(OSError, match="no luck"):
        store.make("a", 1, build=fail)
    made = [store.make("a", setting, build=build) for setting in (1, 1, 2)]
    assert made[0] == made[1] != made[2]
    assert len(built) == 2
    assert list(made[0].files()) == ["_manifest.json", "shard"]
    for damaged in ("shard", "_manifest.json"):
        (made[0] / damaged).write_text("who")
        assert (store.make("a", 1, build=build) / "shard").read_bytes() == b"whole"
    assert len(built) == 4


def test_a_failed_write_leaves_the_earlier_file(folder):
    (folder / "a").write_text("earlier")
    with pytest.raises(KeyboardInterrupt), (folder / "a").writing() as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert [(folder / name).read_bytes() for name in folder.files()] == [b"earlier"]


def test_globs(folder):
    for name in ("a.json", "b.txt", "deep/c.json"):
        (folder / name).write_text(name)
    assert [p.name for p in (folder / "*.json").matches()] == ["a.json"]
    assert [p.name for p in (folder / "**/*.json").matches()] == ["a.json", "c.json"]


def test_a_run_folder_has_one_owner(folder, monkeypatch):
    monkeypatch.setattr("cluster.claim.BEAT_SECONDS", 0.1)
    with claim(folder), pytest.raises(UserError, match="another run"), claim(folder):
        pass
    (folder / "stages" / "_leases" / "dead").write_text("17")
    with claim(folder) as store:
        assert store.root == folder / "stages"
    (folder / "mine" / "model" / "weights").write_text("mine")
    with pytest.raises(UserError, match="holds model"), claim(folder / "mine"):
        pass


def test_the_ray_up_file_fits_rays_schema():
    schema = Path(find_spec("ray").origin).with_name("autoscaler") / "ray-schema.json"
    config = yaml.safe_load((ROOT / "cluster" / "ray_up.yaml").read_text())
    jsonschema.validate(config, json.loads(schema.read_text()))
    assert config["head_node_type"] in config["available_node_types"]


def test_the_watchdog_ends_marked_orphans_and_nothing_else():
    def orphan(mark):
        shell = ["sh", "-c", "sleep 60 >/dev/null & echo $!"]
        env = os.environ | {watchdog.VARIABLE: mark}
        return psutil.Process(int(subprocess.check_output(shell, env=env)))

    mark = secrets.token_hex()
    ours, other = orphan(mark), orphan(f"{mark}, another run's")
    subprocess.run([sys.executable, "-P", watchdog.__file__, mark], input=b"", check=True)
    assert other.status() != psutil.STATUS_ZOMBIE
    other.kill()
    with suppress(psutil.NoSuchProcess):
        assert not ours.cmdline()  # a dying process has none


def test_jobs_install_what_the_package_needs():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    needed = {*project["dependencies"], *project["optional-dependencies"]["optuna"]}
    env = yaml.safe_load((ROOT / "cluster" / "runtime_env.yaml").read_text())
    assert set(env["pip"]["packages"]) == needed
    job = yaml.safe_load((ROOT / "cluster" / "rayjob.yaml").read_text())["spec"]
    assert job["entrypoint"] in (ROOT / "README.md").read_text()
    assert "working_dir" in yaml.safe_load(job["runtimeEnvYAML"])
