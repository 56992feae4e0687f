"""Small things that several test modules make."""

import json
import re
import site
import subprocess
import sys
import venv
from pathlib import Path

import pytest
import torch
from hypothesis import strategies as st

from tst_train.corpora.dialogue import Dialogue
from tst_train.corpora.read import read

ROOT = Path(__file__).parent.parent
SAMPLE = ROOT / "tst_train" / "sample"
DATA = ROOT.parent / "shared" / "data"
RLTST = [sys.executable, "-m", "tst_train"]

HOSTILE = (
    """</td></pre><script>document.title="run"</script><img src=x onerror=alert(1)> {{ 7*7 }}"""
)

needs_corpora = pytest.mark.skipif(not DATA.is_dir(), reason=f"no corpora in {DATA}")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


def sample(name):
    return list(read([SAMPLE / f"{name}.jsonl"]))


def jsonl(path, *records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def rltst(*arguments, check=True, **options):
    done = subprocess.run([*RLTST, *map(str, arguments)], capture_output=True, text=True, **options)
    assert not check or done.returncode == 0, done.stderr
    return done


def examples(page, language):
    """The code blocks of a page of the docs."""
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def bare_python(folder):
    """A Python that has rltst's dependencies, but not rltst."""
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/*/site-packages")
    (packages / "others.pth").write_text(site.getsitepackages()[0])
    python = folder / "bin" / "python"
    assert subprocess.run(
        [python, "-c", "import tst_train"], cwd=folder, capture_output=True
    ).returncode
    return python


def silent(*_):
    pass


@st.composite
def dialogues(draw, most=30):
    """Any links at all: backward, repeated, several parents, self-links, unknown labels."""
    size = draw(st.integers(1, most))
    unit = st.integers(0, size - 1)
    words = st.lists(st.sampled_from(["ok", "the", "ann", "[SEP]", "é", "?"]), max_size=25)
    label = st.sampled_from(["Comment", "QAP", "Question_answer_pair", "Unheard"])
    return Dialogue(
        draw(st.lists(st.sampled_from(["ann", "bo", "cy"]), min_size=size, max_size=size)),
        draw(st.lists(words.map(" ".join), min_size=size, max_size=size)),
        draw(st.lists(st.tuples(unit, unit, label), max_size=2 * size)),
    )
