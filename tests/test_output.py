"""Each way of writing a parse out. Users' text must stay text in all of them."""

import csv
import io
import json
import shutil
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.helpers import HOSTILE, rltst
from tst_train import Parser
from tst_train.corpora.dialogue import Dialogue
from tst_train.corpora.read import read
from tst_train.views.formats import as_csv, as_dot, as_html, tree
from tst_train.views.pages import arcs

PARSE = Dialogue(
    ["ann", "bo", "cy", "ann", "di"],
    ["wheat?", "no\n\x1b[2J", "yes", "thanks", "hello"],
    [(0, 1, "QAP"), (0, 2, "QAP"), (2, 3, "Ack")],
    probabilities=[1.0, 0.75, 0.5],
)
NASTY = Dialogue(
    [HOSTILE, "=cmd"], ["@SUM(1)", HOSTILE], [(0, 1, HOSTILE)], HOSTILE, probabilities=[0.5]
)


def test_the_tree():
    assert tree(PARSE).splitlines() == [
        "0 ann: wheat?",
        r"├─ 1 bo: no\n\x1b[2J  [QAP 100%]",
        "└─ 2 cy: yes  [QAP 75%]",
        "   └─ 3 ann: thanks  [Ack 50%]",
        "4 di: hello",
    ]


def test_several_parents(tmp_path):
    links = [(0, 1, "QAP"), (0, 2, "QAP"), (1, 3, "Comment"), (2, 3, "Ack")]
    both = replace(PARSE, links=links, probabilities=[1.0, 0.75, 0.6, 0.9])
    assert tree(both).splitlines()[3:] == [
        "   └─ 3 ann: thanks  [Ack 90%] [also 1: Comment 60%]",
        "4 di: hello",
    ]
    (tmp_path / "a.csv").write_bytes("".join(as_csv([both])).encode())
    assert [d.links for d in read([tmp_path / "a.csv"])] == [links]


def test_a_long_chain_stays_narrow():
    chain = Dialogue(["a"] * 5000, ["b"] * 5000, [(n, n + 1, "c") for n in range(4999)])
    lines = tree(chain).splitlines()
    assert (len(lines), lines[11]) == (5000, "10 ─ 11 a: b  [c]")
    assert max(map(len, lines)) < 50


def test_an_arc_is_wider_than_those_within_it():
    assert {child: arc.level for child, (arc,) in arcs(PARSE).items()} == {1: 1, 2: 2, 3: 1}


@given(st.lists(st.text("'=+-@\t \n\",aé", max_size=4), min_size=5, max_size=5))
def test_csv_holds_no_formula_and_reads_back(tmp_path_factory, said):
    twins = [replace(PARSE, texts=said, id="=same")] * 2
    written = "".join(as_csv(twins))
    assert not any(
        c.lstrip().startswith(tuple("=+-@"))
        for row in csv.reader(io.StringIO(written))
        for c in row
    )
    (path := tmp_path_factory.mktemp("csv") / "a.csv").write_bytes(written.encode())
    assert [(d.speakers, d.texts, d.links) for d in read([path])] == [
        (PARSE.speakers, said, PARSE.links)
    ] * 2


@pytest.mark.skipif(not shutil.which("dot"), reason="no Graphviz")
def test_graphviz_draws_the_text_as_typed():
    source = "".join(as_dot([PARSE, replace(NASTY, texts=["x" * 20000, '\\N" &lt; \\'])]))
    graph = json.loads(subprocess.check_output(["dot", "-Tjson"], input=source.encode()))
    drawn = [
        " ".join(op["text"] for op in node["_ldraw_"] if op["op"] == "T")
        for node in graph["objects"]
    ]
    assert '=cmd: \\N" &lt; \\' in drawn
    assert len(graph["edges"]) == 4


def test_the_page_draws_arcs_between_the_right_rows(browse, tmp_path):
    wrapping = replace(PARSE, texts=["word " * 80, *PARSE.texts[1:]])
    (tmp_path / "a.html").write_text("".join(as_html([wrapping, NASTY])))
    for page in browse(tmp_path / "a.html"):
        assert page.locator(".said").last.text_content() == HOSTILE
        units, drawn = (
            [e.bounding_box() for e in page.locator(c).all()] for c in (".unit", ".arc")
        )
        for (parent, child, _), arc in zip(PARSE.links, drawn, strict=False):
            assert 0 < arc["y"] - units[parent]["y"] < 30
            assert 0 < arc["y"] + arc["height"] - units[child]["y"] < 30


def test_a_parse_draws_itself_in_a_notebook(trained):
    parse = Parser.load(trained).parse([("ann", "anyone got wheat?"), ("bo", HOSTILE)])
    assert 0.5 <= parse[0].probability <= 1
    assert 'class="arc"' in parse._repr_html_()
    assert "<script" not in parse._repr_html_()


def test_a_chat_of_10000_lines_is_one_dialogue(trained, tmp_path):
    lines = [f"{'abc'[n % 3]}: ok {'the ' * 200 * (n % 1000 == 0)}{n}" for n in range(10_000)]
    done = rltst("parse", trained, "-", input="\n".join(lines))
    (parsed,) = map(json.loads, done.stdout.splitlines())
    assert [f"{unit['speaker']}: {unit['text']}" for unit in parsed["edus"]] == lines
    assert len(parsed["relations"]) > 9000
    assert "read only in part: 10 " in done.stderr
