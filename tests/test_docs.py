"""The examples that the docs print."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import ROOT, examples
from tst_train.corpora.read import read
from tst_train.parser import Parser

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def run(command, folder):
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def home(trained, tmp_path):
    shutil.copytree(trained, tmp_path / "runs/stac/model")
    (tmp_path / "chat.txt").write_text(*examples("own-data.md", "text"))
    return tmp_path


def test_parsing_own_chats(home):
    printed = run(["sh", "-ec", examples("own-data.md", "bash")[0]], home)
    assert "0 ann: anyone got wheat?\n" in printed
    assert "1 dialogues, 4 units" in printed
    assert "what do you offer?" in (home / "chat.html").read_text()
    for page in ("own-data.md", "../README.md"):
        assert "└─ 1 bo: no, sorry" in run([sys.executable, "-c", *examples(page, "python")], home)


def test_fine_tuning_on_a_few_chats(home):
    (table,) = examples("own-data.md", "csv")
    (home / "dev.csv").write_text(table)
    (home / "train.csv").write_text(table + "d1,3,ann,pity,2,Sigh\n")
    printed = run(["sh", "-ec", examples("own-data.md", "bash")[1]], home)
    assert [line.split()[0] for line in printed.splitlines()] == ["dev", "model", "report"]
    before, after = (Parser.load(home / f"runs/{name}/model") for name in ("stac", "mine"))
    assert after.labels == [*before.labels, "Sigh"]
    assert "`train.csv`" in (home / "runs/mine/model/README.md").read_text().replace(
        f"{home.name}/", ""
    )


@pytest.mark.parametrize("page", ["own-data.md", "data.md"])
def test_each_format_shown_is_read(page, tmp_path):
    for content in examples(page, "(?:json|csv|text)"):
        (tmp_path / "example").write_text(content)
        (dialogue,) = read([tmp_path / "example"])
        assert dialogue.texts[0] == "anyone got wheat?"


@pytest.mark.slow
def test_the_selector_on_another_task(tmp_path):
    printed = run([sys.executable, "-c", examples("selector.md", "python")[1]], tmp_path)
    assert float(printed.split()[-1]) < 0.2  # of 0.3 in the pool


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    assert page == PAGES[0] or f"(docs/{page.name})" in PAGES[0].read_text()
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]
