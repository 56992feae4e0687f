"""The whole flow through the command line, on a private Ray, with a tiny encoder."""

import ipaddress
import json
import os
import shutil
import signal
import time
from contextlib import suppress

import psutil
import pyarrow.parquet as pq
import pytest

from tests.helpers import RLTST, SAMPLE, rltst
from tst_train import Parser
from tst_train.corpora.read import read
from tst_train.metrics import evaluate, merit


class Watched:
    """A command, and every process and socket that it is seen to have."""

    def __init__(self, arguments, folder):
        self.logs = folder / "stdout", folder / "stderr"
        with self.logs[0].open("w") as out, self.logs[1].open("w") as err:
            self.process = psutil.Popen(
                [*RLTST, *arguments], stdout=out, stderr=err, start_new_session=True
            )
        self.children, self.addresses = set(), set()

    def watch(self, until=lambda: False):
        deadline = time.monotonic() + 400
        while self.process.poll() is None and not until():
            if time.monotonic() > deadline:
                self.process.terminate()
                pytest.fail("it did not finish")
            with suppress(psutil.Error):
                self.children.update(self.process.children(recursive=True))
            pids = {self.process.pid, *(child.pid for child in self.children)}
            for socket in psutil.net_connections():
                if socket.pid in pids and socket.status != psutil.CONN_CLOSE:
                    self.addresses.update(end.ip for end in (socket.laddr, socket.raddr) if end)
            time.sleep(0.5)
        return self

    def survivors(self):
        alive = psutil.wait_procs(self.children, timeout=2)[1]
        return [p.cmdline() for p in alive if p.status() != psutil.STATUS_ZOMBIE]


@pytest.fixture(scope="module")
def settings(encoder):
    return [f"encoder={encoder}", "model.width=32", "select.rounds=4", "train.epochs=2"]


@pytest.fixture(scope="module")
def finished(settings, tmp_path_factory):
    folder = tmp_path_factory.mktemp("flow")
    command = Watched(["run", *settings, "--out", str(folder / "run")], folder).watch()
    assert command.process.returncode == 0, command.logs[1].read_text()
    return folder / "run", command


def stages(run):
    return {path.name for path in (run / "stages").iterdir()}


def test_the_run_folder(finished, tmp_path):
    run, _ = finished
    metrics = json.loads((run / "metrics.json").read_text())
    own = {stage: result["dev"] for stage, result in metrics["stages"].items()}
    assert list(own) == ["warm_up", "multitask", "tst"]
    assert metrics["dev"] == own[metrics["winner"]] == max(own.values(), key=merit)
    trials = metrics["stages"]["tst"]["trials"]
    assert len(trials) == 2
    assert own["tst"] == max((trial["dev"] for trial in trials), key=merit)

    parser = Parser.load(shutil.copytree(run / "model", tmp_path / "alone"))
    test = list(read([SAMPLE / "test.jsonl"]))
    assert evaluate(test, parser.annotate(test)) == pytest.approx(metrics["test"])

    scores = pq.read_table(run / "selection" / "scores")
    assert scores.column_names == ["source", "row", "id", "score", "selected"]
    assert scores["row"].to_pylist() == list(range(150))
    kept = [d.id for d in read(sorted((run / "selection" / "subset").iterdir()))]
    assert kept == scores.filter(scores["selected"])["id"].to_pylist()
    assert len(kept) == 30
    assert f"{metrics['test']['link_f1']:.1f}" in (run / "report.html").read_text()


def test_it_is_quiet_stays_on_loopback_and_leaves_no_process(finished):
    _, command = finished
    out, err = (log.read_text() for log in command.logs)
    assert [line.split()[0] for line in out.splitlines()] == ["dev", "test", "model"]
    assert not any(word in err for word in ("ray", "Ray", "INFO", "WARN", "pid="))
    addresses = [ipaddress.ip_address(ip.removeprefix("::ffff:")) for ip in command.addresses]
    assert addresses
    assert [address for address in addresses if not address.is_loopback] == []
    assert command.survivors() == []


def test_its_config_resumes_it_anywhere_without_ray(finished, tmp_path):
    run = shutil.copytree(finished[0], tmp_path / "moved")
    command = Watched(["run", str(run / "config.yaml"), "--out", str(run)], tmp_path).watch()
    assert command.process.returncode == 0
    assert stages(run) == stages(finished[0])
    assert (run / "metrics.json").read_text() == (finished[0] / "metrics.json").read_text()
    assert not command.addresses


def test_a_changed_setting_redoes_only_what_depends_on_it(finished, settings, tmp_path):
    run = shutil.copytree(finished[0], tmp_path / "run")
    rltst("train", *settings, "tune.alphas=[0.5,0.9]", "cluster.train_workers=2", "--out", run)
    assert [
        name.split("-")[0] for name in stages(run) - stages(finished[0]) if "test" not in name
    ] == ["tst"]
    assert json.loads((run / "metrics.json").read_text())["stages"]["tst"]["alpha"] == 0.5
    before = stages(run)
    rltst("select", *settings, "select.keep=0.5", "--out", run)
    assert [name.split("-")[0] for name in stages(run) - before] == ["subset"]
    assert len(pq.read_table(run / "selection" / "subset")) == 75
    rltst("run", *settings, "auxiliary=[]", "--out", run)
    assert list(json.loads((run / "metrics.json").read_text())["stages"]) == ["warm_up"]


def test_a_saved_selector_scores_another_corpus(finished, settings, tmp_path):
    selector = shutil.copytree(finished[0] / "selection" / "selector", tmp_path / "selector")
    pool = f"auxiliary=[{SAMPLE / 'auxiliary.jsonl'},{SAMPLE / 'test.jsonl'}]"
    rltst("select", *settings, pool, f"select.selector={selector}", "--out", tmp_path / "run")
    old, new = (
        pq.read_table(run / "selection/scores")["score"] for run in (finished[0], tmp_path / "run")
    )
    assert new.to_pylist() == pytest.approx(old.to_pylist() + [None] * 30, abs=0.05)
    assert not any(name.startswith("warm_up") for name in stages(tmp_path / "run"))


@pytest.mark.parametrize(
    ("stage", "pattern"), [("warm_up", "warm_up-*.partial/ray"), ("tst", "tst-*.partial/ray")]
)
def test_ctrl_c_leaves_no_process(finished, settings, tmp_path, stage, pattern):
    run = shutil.copytree(finished[0], tmp_path / "run")
    command = Watched(["run", *settings, f"train.{stage}.epochs=9999", "--out", str(run)], tmp_path)
    command.watch(until=lambda: any((run / "stages").glob(pattern)))
    later = time.monotonic() + 10
    command.watch(until=lambda: time.monotonic() > later)
    os.killpg(command.process.pid, signal.SIGINT)
    assert command.watch().process.returncode == 130
    assert "Traceback" not in command.logs[1].read_text()
    assert command.survivors() == []
    assert (run / "config.yaml").read_text() == (finished[0] / "config.yaml").read_text()
