"""Jobs on a real head with a job server, and nodes that have logical GPUs but no rltst."""

import json
import os
import re
import shlex
import subprocess

import pytest

from cluster.places import place
from tests.clusters import RAY, cluster, needs_mounts
from tests.helpers import ROOT, SAMPLE, rltst, sample
from tst_train import Parser

pytestmark = [pytest.mark.slow, needs_mounts]
SMALL = ["model.width=32", "train.epochs=1"]


@pytest.fixture(scope="module")
def nodes(s3, tmp_path_factory):
    """The GPU node sees none of the tests' files, and the head none of the GPU node's."""
    with cluster(bare=True) as made:
        made.add(num_cpus=2)
        made.add(num_cpus=2, num_gpus=1, hidden=tmp_path_factory.getbasetemp())
        yield made


@pytest.fixture
def server(nodes, monkeypatch):
    monkeypatch.setenv("RAY_API_SERVER_ADDRESS", f"http://{nodes.nodes[0].web}")


def test_the_readmes_command_on_s3_with_nodes_that_share_no_folder(nodes, server, s3, encoder):
    data, out = place(s3) / "rltst/data", place(s3) / "rltst/runs/molweni"
    for split in ("train", "dev", "test"):
        (data / f"molweni/{split}.json").write_text((SAMPLE / f"{split}.jsonl").read_text())
    for name in ("ijcai2019/", "emnlp2016/5_", "emnlp2016/10_", "emnlp2016/15_"):
        (data / f"{name}train.json").write_text((SAMPLE / "auxiliary.jsonl").read_text())
    printed = re.search(r"ray (job submit .*ray_config.yaml)", (ROOT / "README.md").read_text())[1]
    small = [f"encoder={encoder}", *SMALL, "select.rounds=3", "tune.alphas=[0.3,0.8]"]
    command = [RAY, *shlex.split(printed), *small, "cluster.gpus=1", "cluster.gpu_share=0.5"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr

    metrics = (out / "metrics.json").read_json()
    assert [trial["config"] for trial in metrics["trials"]] == [{"alpha": 0.3}, {"alpha": 0.8}]
    assert (out / "selection/summary.json").read_json()["selected"] == 120
    assert Parser.load(out / "model").labels
    assert not [name for name in out.files() if "/_work/" in name]
    written = (out / "config.yaml").read_bytes() + (out / "report.html").read_bytes()
    for secret in ("RAY_AUTH_TOKEN", "AWS_SECRET_ACCESS_KEY"):
        assert os.environ[secret] not in done.stdout + done.stderr + written.decode()

    heavy = [
        a for a in nodes.actors() if a["class_name"] in ("Worker", "RayTrainWorker", "_Caller")
    ]
    assert len({actor["class_name"] for actor in heavy}) == 3
    for actor in heavy:
        gpus = {n for name, n in actor["required_resources"].items() if name.startswith("GPU")}
        assert (actor["node_id"], gpus) == (nodes.nodes[1].id, {0.5}), json.dumps(actor)


def test_submit_from_any_folder_follows_the_log(server, s3, encoder, tmp_path):
    settings = [f"encoder={encoder}", *SMALL, "auxiliary=[]", f"out={s3}/submitted"]
    done = rltst("submit", *settings, cwd=tmp_path)
    assert "warm-up     dev Link" in done.stderr
    assert place(f"{s3}/submitted/metrics.json").read_json()["winner"] == "warm_up"


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("seed=0", "cannot be seen from the node"),
        ("cluster.gpus=2", "2 GPUs are needed, but the cluster has 1"),
        ("cluster.train_workers=2", "cluster.train_workers is 2, but the GPUs have room for 1"),
        ("auxiliary=absent.json", "absent.json: no such file"),
    ],
)
def test_what_cannot_work_fails_before_any_work(server, tmp_path, setting, message):
    done = rltst("submit", setting, cwd=tmp_path, check=False)
    assert done.returncode == 1
    assert message in done.stderr
    assert not list(tmp_path.glob("runs/sample/stages/corpus-*"))


def test_a_run_folder_that_ray_would_delete_is_refused(server):
    options = ["--runtime-env", "cluster/runtime_env.yaml", "--working-dir", "."]
    command = [RAY, "job", "submit", *options, "--", "python", "-m", "tst_train", "run"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode
    assert "which Ray deletes afterwards" in done.stdout


def test_submit_needs_the_token(server, tmp_path):
    done = rltst("submit", cwd=tmp_path, check=False, env=os.environ | {"RAY_AUTH_TOKEN": "wrong"})
    assert done.returncode == 1
    assert "cannot submit" in done.stderr
    assert "Traceback" not in done.stderr


def test_submit_selects_for_another_task(server, s3, encoder, tmp_path):
    settings = ["task=text-classification", f"encoder={encoder}", "select.rounds=3"]
    for key, split in (("target.train", "train"), ("target.dev", "dev"), ("auxiliary", "test")):
        links = [(d.texts[child], label) for d in sample(split) for _, child, label in d.links]
        rows = (json.dumps({"text": f"{n} {t}", "label": k}) for n, (t, k) in enumerate(links))
        place(f"{s3}/texts/{split}.jsonl").write_text("\n".join(rows))
        settings.append(f"{key}={s3}/texts/{split}.jsonl")
    rltst("submit", *settings, f"out={s3}/chosen", cwd=tmp_path)
    counts = place(f"{s3}/chosen/selection/summary.json").read_json()
    assert 0 < counts["selected"] < counts["examples"] == len(links)
