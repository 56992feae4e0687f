"""The whole flow through the command line, on a private Ray, with a tiny encoder."""

import json
import os
import re
import shutil
import signal

import pyarrow.parquet as pq
import pytest

from tests.helpers import HOSTILE, SAMPLE, rltst
from tests.watching import Watched
from tst_train import Parser
from tst_train.corpora.read import read
from tst_train.metrics import evaluate, merit


@pytest.fixture(scope="module")
def settings(encoder):
    return [f"encoder={encoder}", "model.width=32", "select.rounds=4", "train.epochs=2"]


@pytest.fixture(scope="module")
def finished(settings, tmp_path_factory):
    folder = tmp_path_factory.mktemp("flow")
    command = Watched(["run", *settings, "--out", str(folder / "run")], folder).ends()
    return folder / "run", command


def stages(run):
    return {path.name for path in (run / "stages").iterdir()}


def test_the_run_folder(finished, tmp_path):
    run, _ = finished
    metrics = json.loads((run / "metrics.json").read_text())
    own = {stage: result["dev"] for stage, result in metrics["stages"].items()}
    assert list(own) == ["warm_up", "multitask", "tst"]
    assert metrics["dev"] == own[metrics["winner"]] == max(own.values(), key=merit)
    trials = metrics["trials"]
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
    exported = read(sorted((run / "selection" / "export").iterdir()))
    assert [d.id for d in exported] == kept
    assert len(json.loads((run / "selection/selector/exemplars.json").read_text())) == 40
    assert f"{metrics['test']['link_f1']:.1f}" in (run / "report.html").read_text()


def test_the_samples_model_says_that_it_is_a_toy(finished):
    assert "rltst run stac" in rltst("parse", finished[0] / "model", "-", input="a: hi").stderr
    assert "is a toy" in (finished[0] / "model" / "README.md").read_text()


def test_the_report_in_a_browser(finished, browse, tmp_path):
    """It is made again from the run's own files, with markup in place of each text and name."""
    run = shutil.copytree(finished[0], tmp_path / "<b>run", ignore=shutil.ignore_patterns("stages"))
    facts = (run / "report.json").read_text()
    names = r'("(?:name|id)": |"(?:texts|speakers)": \[\s*)"(?:[^"\\]|\\.)*"'
    (run / "report.json").write_text(re.sub(names, lambda m: m[1] + json.dumps(HOSTILE), facts))
    (run / "config.yaml").write_text(HOSTILE)
    rltst("report", run)
    for page in browse(run / "report.html"):
        assert page.locator("h1").text_content() == "<b>run"
        assert (
            page.locator("pre").text_content()
            == page.locator(".said").first.text_content()
            == HOSTILE
        )
        counts = [page.locator(part).count() for part in ("svg", ".bars", ".rltst")]
        assert counts == [4, 3, 12]


def test_it_is_quiet_stays_on_loopback_and_leaves_no_process(finished):
    _, command = finished
    out, err = (log.read_text() for log in command.logs)
    assert [line.split()[0] for line in out.splitlines()] == ["dev", "test", "model", "report"]
    assert not any(word in err for word in ("ray", "Ray", "INFO", "WARN", "pid=", "it/s"))
    assert command.outside() == []
    assert command.survivors() == []


def test_its_config_resumes_it_anywhere_without_ray(finished, tmp_path):
    run = shutil.copytree(finished[0], tmp_path / "moved")
    command = Watched(["run", str(run / "config.yaml"), "--out", str(run)], tmp_path).ends()
    assert stages(run) == stages(finished[0])
    assert (run / "metrics.json").read_text() == (finished[0] / "metrics.json").read_text()
    assert not command.addresses


def test_a_changed_setting_redoes_only_what_depends_on_it(finished, settings, tmp_path):
    run = shutil.copytree(finished[0], tmp_path / "run")
    other = ["tune.alphas=[0.5,0.9]", "cluster.train_workers=2"]
    assert Watched(["train", *settings, *other, "--out", run], tmp_path).ends().outside() == []
    assert [
        name.split("-")[0] for name in stages(run) - stages(finished[0]) if "test" not in name
    ] == ["tst"]
    assert json.loads((run / "metrics.json").read_text())["stages"]["tst"]["alpha"] == 0.5
    before = stages(run)
    rltst("select", *settings, "select.keep=0.5", "--out", run)
    assert {name.split("-")[0] for name in stages(run) - before} == {"subset", "export"}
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


def test_a_users_file_is_never_replaced(finished, settings, tmp_path):
    run = shutil.copytree(finished[0], tmp_path / "run")
    (run / "model" / "notes.txt").write_text("mine")
    assert "did not write" in rltst("run", *settings, "--out", run, check=False).stderr
    assert (run / "model" / "notes.txt").read_text() == "mine"


def test_changed_data_under_the_same_name_is_not_taken_for_the_old(finished, settings, tmp_path):
    run, pool = shutil.copytree(finished[0], tmp_path / "run"), tmp_path / "pool.jsonl"
    for lines in (50, 100):
        pool.write_text("".join((SAMPLE / "auxiliary.jsonl").read_text().splitlines(True)[:lines]))
        rltst("select", *settings, f"auxiliary={pool}", "select.method=random", "--out", run)
        assert len(pq.read_table(run / "selection" / "scores")) == lines


@pytest.mark.parametrize(
    ("stage", "number"),
    [
        ("warm_up", signal.SIGINT),
        pytest.param("warm_up", signal.SIGKILL, marks=pytest.mark.slow),
        pytest.param("warm_up", signal.SIGTERM, marks=pytest.mark.slow),
        pytest.param("tst", signal.SIGINT, marks=pytest.mark.slow),
    ],
)
def test_an_interruption_leaves_no_process(finished, settings, tmp_path, stage, number):
    run = shutil.copytree(finished[0], tmp_path / "run")
    endless = [f"train.{stage}.epochs=2000", "cluster.checkpoint_seconds=1"]
    command = Watched(["run", *settings, *endless, "--out", run], tmp_path)
    command.until(lambda: any(run.glob(f"stages/{stage}-*/_work/step-*")))
    if number == signal.SIGINT:  # a terminal sends it to the whole group
        os.killpg(command.process.pid, number)
        assert command.ends(130).survivors() == []
    elif number == signal.SIGTERM:
        command.process.terminate()
        assert command.process.wait(60) > 0  # Ray's own status, which depends on where it was
        assert command.survivors() == []
        assert "SIGTERM" not in command.stderr
    else:
        command.process.kill()
        assert command.ends(-number).survivors(seconds=8) == []
    assert "Traceback" not in command.stderr
    assert (run / "config.yaml").read_text() == (finished[0] / "config.yaml").read_text()
