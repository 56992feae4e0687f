"""The commands that start no Ray."""

import json
import subprocess
import sys

import pytest

from tests.helpers import HOSTILE, SAMPLE, jsonl, rltst

DEV = SAMPLE / "dev.jsonl"


def imported_by(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "tst_train", *map(str, arguments)]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    return {line.rpartition("|")[2].strip() for line in lines}


def test_commands_import_only_what_they_need(trained):
    assert not imported_by("--help") & {"torch", "ray", "pyarrow", "pydantic"}
    assert not imported_by("evaluate", DEV, DEV) & {"torch", "ray", "pyarrow"}
    assert imported_by("parse", trained, DEV) & {"torch", "ray", "transformers"} == {"torch"}


def test_parse_then_evaluate_gives_the_dev_score(trained, tmp_path):
    out = tmp_path / "new" / "parsed.jsonl"
    assert rltst("parse", trained, DEV, "--out", out).stdout == ""
    assert rltst("parse", trained, "/dev/stdin", input=DEV.read_text()).stdout == out.read_text()
    gold, parsed = ([json.loads(line) for line in p.read_text().splitlines()] for p in (DEV, out))
    assert [(d["id"], d["edus"]) for d in parsed] == [(d["id"], d["edus"]) for d in gold]
    expected = json.loads((trained.parent / "result.json").read_text())["dev"]
    assert json.loads(rltst("evaluate", DEV, out, "--json").stdout) == pytest.approx(
        expected, abs=0.5
    )


def test_a_bad_record_is_one_line_and_spares_the_earlier_output(trained, tmp_path):
    (out := tmp_path / "out").write_text("earlier")
    bad = jsonl(tmp_path / "bad.jsonl", {"edus": [{"speaker": "a", "text": None}]})
    done = rltst("parse", trained, bad, "--out", out, check=False)
    assert done.returncode == 1
    assert (
        done.stderr
        == f"rltst: {bad}, record 1, line 1: Expected `str`, got `null` - at `$.edus[0].text`\n"
    )
    assert out.read_text() == "earlier"


def test_prepare_prints_one_summary_line(tmp_path):
    done = rltst("prepare", DEV, SAMPLE / "test.jsonl", "--out", tmp_path / "a" / "b")
    assert done.stdout == "70 dialogues, 406 units, 336 links\n"


def test_stats(tmp_path):
    (table := tmp_path / "a.csv").write_text(
        "id,who,text,parent,label\n1,a,Hi you,,\n2,b,hi,1,QAP\n"
    )
    assert rltst(
        "stats", table, "-", "--column", "speaker=who", input="a: you too"
    ).stdout.splitlines()[1:7] == [
        "  1 dialogues, 2 units, 1 links",
        "  a dialogue has 2.0 units (at most 2) and 2.0 speakers; a unit has 1.5 words",
        "  2 distinct words",
        "     50.0%  of them are in -",
        "  1 relations",
        "    100.0%  QAP",
    ]


def test_the_input_is_never_the_output(trained, tmp_path):
    (chat := tmp_path / "chat.csv").write_text("speaker,text\na,hi\n")
    assert (
        "is also an input" in rltst("parse", trained, tmp_path, "--out", chat, check=False).stderr
    )
    assert chat.read_text() == "speaker,text\na,hi\n"


def test_stats_as_a_page(tmp_path, browse):
    units = [{"speaker": "a", "text": text} for text in ("hi", "you", "there")]
    for name, labels in (("a", ["QAP", HOSTILE]), ("b", ["Question-answer_pair"])):
        links = [{"x": n, "y": n + 1, "type": label} for n, label in enumerate(labels)]
        jsonl(tmp_path / name, {"edus": units[: len(links) + 1], "relations": links})
    rltst("stats", "a", "b", "--out", "page.html", cwd=tmp_path)
    for page in browse(tmp_path / "page.html"):
        rows = [row.strip() for row in page.locator("tr:has(td)").all_inner_texts()]
        assert rows[:6] == [
            *("2\t0\t0.0", "3 to 4\t1\t100.0", "2\t1\t100.0", "3 to 4\t0\t0.0"),
            *("b\t2\t66.7", "a\t2\t100.0"),
        ]
        assert rows[8:] == ["QAP\t1\t100.0", f"{HOSTILE}\t0\t0.0"]
    assert "also an input" in rltst("stats", "a", "--out", "a", cwd=tmp_path, check=False).stderr
