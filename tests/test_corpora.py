import gzip
import json
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cluster.errors import UserError
from cluster.places import place
from tests.helpers import DATA, dialogues, jsonl, needs_corpora
from tst_train.corpora.dialogue import Dialogue, Summary, addressee_links
from tst_train.corpora.json_formats import discourse_json
from tst_train.corpora.labels import inventory, label_key
from tst_train.corpora.prepare import prepare
from tst_train.corpora.read import find_files, read

RECORD = {
    "id": 7,
    "edus": [{"speaker": "NA", "text": "café?\u2028🙂", "turn": 0}, {"speaker": 7, "text": ""}],
    "relations": [{"x": 0, "y": 1, "type": "QAP"}],
}
ADDRESSEE = {
    "context": ["a", "b", "c", "d"],
    "answer": "e",
    "ctx_spk": [1, 2, 1, 3],
    "ctx_adr": [-1, 1, 9, 3],
    "ans_spk": 2,
    "ans_adr": 1,
    "relation_at": [[1, 0]],
    "ans_idx": 0,
}
LOG = """\
=== ann has joined #garden
[10:00] <Ann> my fern\x0cdroops\u2028badly
[10:00] <cy> note: anyone grow figs?
[10:01] <bo> ann: water it
[10:01]  * cy waves
[10:02] <cy>
[10:02] <Ann> bo, how often?
[10:03] <bo> Ann: weekly
"""


def content(path, **options):
    return [(d.id, d.speakers, d.texts, d.links) for d in read([path], **options)]


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(RECORD) + "\n" + json.dumps(RECORD),
        "\ufeff" + (json.dumps(RECORD, ensure_ascii=False) + "\r\n\r\n") * 2,
        ("\ufeff" + json.dumps(RECORD) + "\n") * 2,
        json.dumps([RECORD, RECORD]),
        "\ufeff\n" + json.dumps([RECORD, RECORD], indent=2, ensure_ascii=False),
        json.dumps(RECORD, indent=2) + "\n" + json.dumps(RECORD, indent=2),
    ],
)
@pytest.mark.parametrize("name", ["a.json", "a.json.gz"])
def test_discourse_json_however_it_is_saved(tmp_path, text, name):
    (tmp_path / name).write_bytes(gzip.compress(text.encode()) if "gz" in name else text.encode())
    assert (
        content(tmp_path / name) == [(7, ["NA", "7"], ["café?\u2028🙂", ""], [(0, 1, "QAP")])] * 2
    )


def test_addressee_links_go_to_the_latest_earlier_utterance(tmp_path):
    summary = Summary()
    (dialogue,) = read([jsonl(tmp_path / "a.json", ADDRESSEE)], summary)
    assert dialogue.texts == list("abcde")
    assert dialogue.links == [(0, 1, None), (2, 4, None)]
    assert str(summary) == "1 dialogues, 5 units, 2 links (addressees who had not spoken: 2)"


@given(st.lists(st.tuples(st.integers(1, 4), st.sampled_from([-1, 1, 2, 3, 4, 5]))))
def test_addressee_links_against_brute_force(turns):
    speakers, addressees = [s for s, _ in turns], [a for _, a in turns]
    expected = [
        (max(p for p in range(c) if speakers[p] == a), c, None)
        for c, a in enumerate(addressees)
        if a in speakers[:c]
    ]
    assert addressee_links(speakers, addressees, Counter()) == expected


def test_hus_first_release(tmp_path):
    record = {
        "context": ["a", "b", "c", "d"],
        "answer": "e",
        "ans_idx": 3,
        "relation_at": [[1, 0], [2, 1]],
        "relation_user": [[2, 0], [3, 2]],
    }
    ((_, speakers, _, links),) = content(jsonl(tmp_path / "hu.json", record))
    assert speakers == ["1", "2", "1", "1", "5"]
    assert links == [(0, 1, None), (1, 2, None), (3, 4, None)]


def test_ouchi_threads(tmp_path):
    lines = [
        "# day",
        "1:00\ta\t-\thi\t-\t-",
        "1:01\tb\ta\twrong\tright\t1",
        "",
        "2:00\tc\ta\tx\t-\t-",
    ]
    (path := tmp_path / "dev.cand-2.gz").write_bytes(gzip.compress("\n".join(lines).encode()))
    assert content(path) == [
        (None, ["a", "b"], ["hi", "right"], [(0, 1, None)]),
        (None, ["c"], ["x"], []),
    ]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_irc_cuts(tmp_path, newline):
    (path := tmp_path / "day.raw.txt").write_bytes(LOG.replace("\n", newline).encode())
    (tmp_path / "day.annotation.txt").write_text("1 1 -\n1 3 -\n3 4 -\n1 6 - \n")
    fern = "my fern\x0cdroops\u2028badly"
    thread, window, replies = content(path, cuts=["threads", 3, "replies"])[:2] + content(
        path, cuts=["replies"]
    )
    assert thread == (
        "day:threads:1-7",
        ["Ann", "bo", "Ann", "bo"],
        [fern, "water it", "how often?", "weekly"],
        [(0, 1, None), (1, 2, None), (2, 3, None)],
    )
    assert window[2:] == ([fern, "note: anyone grow figs?", "water it"], [(0, 2, None)])
    assert replies[2:] == ([fern, "water it", "how often?"], [(0, 1, None), (0, 2, None)])
    assert content(path, cuts=None)[0][2][2] == "ann: water it"


def test_long_threads_overlap_and_reach_the_end(tmp_path):
    lines = [f"[10:00] <{'ab'[n % 2]}> {'ba'[n % 2]}: {n}" for n in range(12)]
    (path := tmp_path / "day.raw.txt").write_text("\n".join(lines))
    ids = [d.id for d in read([path], cuts=["threads"])]
    assert ids == ["day:threads:0-6", "day:threads:3-9", "day:threads:6-11"]


GOOD = json.dumps(RECORD)
BAD_LINK = json.dumps(RECORD | {"relations": [{"x": -1, "y": 1}]})


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.json", f"{GOOD}\n\n{BAD_LINK}", "record 2, line 3: `relations` links units -1 and 1"),
        ("a.json", f"[{GOOD},{BAD_LINK}]", "record 2: `relations` links units -1"),
        ("a.json", f"[{GOOD},{GOOD[:-9]}", "record 2: JSON is malformed"),
        ("a.json", f"{GOOD}\n{GOOD[:-9]}", "record 2, line 2: Input data was truncated"),
        ("a.json", '{"edus": [{"speaker": "a"}]}', "record 1, line 1: .*missing .*`text`"),
        ("a.json", '{"edus": []}', "`edus` is empty"),
        ("a.json", '{"turns": []}', "neither `edus`"),
        ("a.json", json.dumps(ADDRESSEE | {"ctx_adr": [1]}), "`ctx_adr` 1"),
        ("a.json", json.dumps(ADDRESSEE | {"ans_spk": None}), "lacks `ans_spk`"),
        ("a.json", " \n", "empty"),
        ("a.json", GOOD.encode("utf-16"), "not UTF-8"),
        ("a.json.gz", gzip.compress(GOOD.encode())[:-12], "ended before"),
        ("a.raw.txt", "[10:00] <a> hi\nwhat", "line 2: expected `\\[HH:MM\\]"),
        ("a.cand-2", "1\ta\t-\tx\ty\t2", "line 1: the last field is '2'"),
        ("a.parquet", "PAR1", "damaged Parquet"),
    ],
)
def test_a_bad_file_is_named_with_place_and_cause(tmp_path, name, text, message):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    with pytest.raises(UserError, match=f"{name}.*{message}"):
        content(tmp_path / name)


def test_an_annotation_of_another_log_is_refused(tmp_path):
    (tmp_path / "day.raw.txt").write_text(LOG)
    (tmp_path / "day.annotation.txt").write_text("1 3 -\n3 8 -\n")
    with pytest.raises(UserError, match=r"annotation.txt, line 2: it links line 8"):
        content(tmp_path / "day.raw.txt")


def test_spellings_merge_and_the_commonest_names_the_label():
    labels = [
        "QAP",
        "Question-answer_pair",
        "Question_answer_pair",
        "QAP",
        "Q-Elab",
        "Q_Elab",
        "New",
    ]
    dialogue = Dialogue(["a"] * 2, [""] * 2, [(0, 1, label) for label in labels])
    assert inventory([dialogue]) == ["New", "QAP", "Q-Elab"]
    assert label_key("Result*") != label_key("Result")


@given(st.lists(dialogues(8), min_size=1, max_size=4))
def test_json_and_shards_round_trip(tmp_path_factory, given_dialogues):
    folder = tmp_path_factory.mktemp("round")
    path = jsonl(folder / "a.jsonl", *map(discourse_json, given_dialogues))
    prepare([path], place(folder / "shards"))
    again = list(read(find_files([folder / "shards"])))
    assert [discourse_json(d) for d in again] == [discourse_json(d) for d in given_dialogues]
    assert [(d.source, d.row) for d in again] == [(str(path), n) for n in range(len(again))]


def test_prepare_shards_and_replaces_only_its_own_output(tmp_path):
    out = tmp_path / "out"
    prepare([jsonl(tmp_path / "a.json", *[RECORD] * 2100)], place(out))
    assert [pq.read_metadata(p).num_rows for p in sorted(out.glob("*.parquet"))] == [1024, 1024, 52]
    with pytest.raises(UserError):
        prepare([jsonl(tmp_path / "b.json", RECORD, {})], place(out))
    assert len(pq.read_table(out)) == 2100
    prepare([jsonl(tmp_path / "c.json", RECORD)], place(out))
    assert len(pq.read_table(out)) == 1
    (out / "notes.txt").write_text("mine")
    with pytest.raises(UserError, match="did not write"):
        prepare([tmp_path / "c.json"], place(out))


def test_a_later_format_is_refused(tmp_path):
    table = pa.table({"text": ["a"]}, metadata={"format": "rltst-dialogues/9"})
    pq.write_table(table, tmp_path / "a.parquet")
    with pytest.raises(UserError, match="its format is rltst-dialogues/9"):
        content(tmp_path / "a.parquet")


def test_folders_and_globs(tmp_path):
    for name in ("b.jsonl", "a.raw.txt", "a.annotation.txt", "LICENSE", "README.txt", "._b.jsonl"):
        (tmp_path / name).touch()
    assert [p.name for p in find_files([tmp_path, f"{tmp_path}/a*.txt"])] == [
        "a.raw.txt",
        "b.jsonl",
    ]
    with pytest.raises(UserError, match="no such file"):
        find_files([tmp_path / "absent"])


@needs_corpora
def test_the_published_corpora_load():
    summary = Summary()
    molweni = list(read([DATA / "molweni" / "train.json"], summary))
    assert (summary.oddities["self-links"], summary.oddities["backward links"]) == (3, 4)
    stac = list(read([DATA / "stac" / "train.json"]))
    assert (len(molweni), len(stac), len(inventory(molweni + stac))) == (8771, 947, 17)
    cuts = Counter(d.id.split(":")[1] for d in read(find_files([DATA / "ubuntu-irc"])))
    assert set(cuts) == {"threads", "5", "10", "15", "replies"}
    assert min(cuts.values()) > 10_000
