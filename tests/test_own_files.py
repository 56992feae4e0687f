"""Tables, transcripts and messages, as people save them."""

import csv
import gzip
import io
import json
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cluster.errors import UserError
from tests.helpers import jsonl
from tst_train.corpora import text as limits
from tst_train.corpora.dialogue import Summary
from tst_train.corpora.read import read

TABLE = 'speaker,text\nNA,"café, 🙂"\n007, =1+1 \n'
CHAT = [(["NA", "007"], ["café, 🙂", " =1+1 "], [])]

names = st.from_regex(r"[A-Za-zé🙂][A-Za-z0-9 é]{0,6}[a-z]", fullmatch=True)
one_line = st.text(st.characters(codec="utf-8", exclude_characters="\r\n\ufeff"), max_size=20)
texts = st.lists(one_line, min_size=1, max_size=2).map("\n".join)


def chats(text):
    turns = st.lists(st.tuples(names, text), min_size=1, max_size=4)
    return st.lists(turns, min_size=1, max_size=3)


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")

    def load(content, name="chat.txt", summary=None, **columns):
        if isinstance(content, pa.Table):
            pq.write_table(content, folder / (name := "chat.parquet"))
        else:
            (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return [
            (d.speakers, d.texts, d.links) for d in read([folder / name], summary, None, columns)
        ]

    return load


def unlinked(dialogues):
    return [([s for s, _ in turns], [t for _, t in turns], []) for turns in dialogues]


@pytest.mark.parametrize(
    "content",
    [
        TABLE,
        "\ufeff" + TABLE.replace("\n", "\r\n"),
        TABLE.replace("\n", "\r"),
        gzip.compress(TABLE.encode()),
        "Export: today\n,\n\n" + TABLE + ",\n\n",
        "sep=;\n Speaker ;TEXT;\nNA;café, 🙂;\n;;\n007; =1+1 ;",
        "Message\tUser Name\tscore\ncafé, 🙂\tNA\t1\n =1+1 \t007",
        'speaker, text\nNA, "café, 🙂"\nspeaker, text\n007, " =1+1 "\n',
        'name,Speaker,text\nx,NA,"café, 🙂"\nx,007, =1+1 \n',
        "NA: café, 🙂\r\n007:  =1+1 \r\n\r\n",
        "\n  NA : café, 🙂\n  007:  =1+1 ",
        "[10:00] NA: café, 🙂\n[31/12/20, 10:01:05 PM] 007:  =1+1 ",
        "12/31/20, 10:00 - NA: café, 🙂\n10:01 007:  =1+1 ",
        "[10:00] <NA> café, 🙂\n[10:01] <007>  =1+1 ",
        "=== a joined\r[10:00] <NA> café, 🙂\r[10:01] <007>  =1+1 \r",
        pa.table({"Author": ["NA", "007"], "body": ["café, 🙂", " =1+1 "], "tags": [[1], []]}),
    ],
)
def test_one_chat_however_it_is_saved(load, content):
    assert load(content) == CHAT


@given(chats(texts), st.sampled_from(",;\t|"), st.sampled_from(["\n", "\r\n"]), st.booleans())
def test_any_table_round_trips(load, dialogues, delimiter, newline, interleaved):
    rows = [
        (turn, n, *said) for n, turns in enumerate(dialogues) for turn, said in enumerate(turns)
    ]
    header, rows = ["turn", "chat_id", "speaker", "text"], sorted(rows) if interleaved else rows
    csv.writer(file := io.StringIO(), delimiter=delimiter, lineterminator="\n").writerows(
        [header, *rows]
    )
    assert load(file.getvalue().replace("\n", newline)) == unlinked(dialogues)
    assert load(pa.table(list(zip(*rows, strict=True)), names=header)) == unlinked(dialogues)


@given(chats(one_line))
def test_any_transcript_round_trips(load, dialogues):
    written = "\n".join("".join(f"{s}: {t}\n" for s, t in turns) for turns in dialogues)
    assert load(written) == unlinked(dialogues)


@given(chats(one_line.filter(str.strip)))
def test_any_irc_log_round_trips(load, dialogues):
    written = "=== a joined\n".join(f"[10:00] <{s}> {t}\n" for s, t in dialogues[0])
    assert load(written) == unlinked(dialogues[:1])


@given(chats(texts))
def test_any_messages_round_trip(load, dialogues):
    records = [{"messages": [{"role": s, "content": t} for s, t in turns]} for turns in dialogues]
    lines = "\n".join(json.dumps(record, ensure_ascii=False) for record in records)
    for content in (lines, json.dumps(records), pa.Table.from_pylist(records)):
        assert load(content) == unlinked(dialogues)


PIECES = [
    *'",;\t:\n\r {}[]\0',
    "speaker",
    "text",
    "id",
    "reply_to",
    "1",
    "[10:00] <a>",
    "===",
    '"edus"',
]


@given(
    st.sampled_from(["", "speaker,text,id,reply_to\n", "a: b\n"]), st.lists(st.sampled_from(PIECES))
)
def test_any_file_gives_dialogues_or_one_line(load, start, pieces):
    try:
        assert all(
            len(speakers) == len(said) > 0 for speakers, said, _ in load(start + "".join(pieces))
        )
    except UserError as error:
        assert re.fullmatch(r".*chat\.txt.*: .+", str(error))


def test_a_transcripts_message_goes_on_over_indented_lines(load):
    assert load("a: see\n  http://x.org\n  note: 10:30\nb:ok")[0][1] == [
        "see\nhttp://x.org\nnote: 10:30",
        "ok",
    ]


def test_messages_with_names_parts_and_no_content(tmp_path):
    parts = [{"type": "text", "text": "look"}, {"type": "image_url"}, {"text": "here"}]
    messages = [
        {"role": "user", "name": "ann", "content": parts},
        {"role": "tool", "content": None},
    ]
    (found,) = read([jsonl(tmp_path / "a.jsonl", {"messages": messages})])
    assert (found.speakers, found.texts) == (["ann", "tool"], ["look\nhere", ""])


def test_links_and_labels(load):
    summary = Summary()
    table = """id,who,said,Reply To,to,relation
        7,Ann,a,NaN,,
        8,bo,b,7.0,,QAP
        9,cy,c,7; 8,,Comment; Contrast
        10,bo,d,,@ann,
        11,cy,e,3,,"""
    ((_, _, links),) = load(table, summary=summary, speaker="Who", text="said")
    assert links == [(0, 1, "QAP"), (0, 2, "Comment"), (1, 2, "Contrast"), (0, 3, None)]
    assert "replies to absent messages: 1" in str(summary)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "a.csv",
            "Chat\nwho,text\na,b",
            "line 2: no speaker column among 'who', 'text'; .*--column",
        ),
        ("a.csv", "user,name,text\na,b,c", "'user' and 'name' could each be the speaker"),
        ("a.csv", "speaker,text\na,hi, you", "line 2: 3 cells under 2 headings"),
        ("a.csv", "speaker,text,\na,hi, you,", "line 2: 4 cells under 2 headings"),
        ("a.csv", "speaker,text\na,hi\nTotal: 1", "line 3: only 1 of 2 cells"),
        ("a.csv", 'speaker,text\na,hi\nb,"open\nc,d\n', "line 3: a quotation mark"),
        ("a.csv", "speaker,text\n,hi", "line 2: the speaker cell is empty"),
        ("a.csv", "chat,speaker,text\n1,a,hi\n,b,ho", "line 3: the dialogue cell is empty"),
        ("a.csv", "id,speaker,text\n1,a,hi\n1,b,ho", "line 3: .*occurs twice; .*dialogue=NAME"),
        ("a.csv", "speaker,text,reply_to\na,hi,", "needs a column of message ids"),
        (
            "a.csv",
            "id,speaker,text,parent,label\n1,a,hi,5,QAP\n2,a,b,,",
            "line 2: it replies to '5'",
        ),
        ("a.txt", "a: hi\nsee http://x.org", "line 2: expected `Name: text`"),
        ("a.txt", "a: hi\nat 10:30 then", "line 2: expected `Name: text`"),
        ("a.csv", "id,speaker,text,parent\n1,a,b,1.2E+17", "line 2: a spreadsheet has changed"),
        ("a.txt", "Dear diary", "not a known format"),
        ("a.jsonl", '{"messages": [{"role": "a"}]}', "line 1: .*missing .*`content`"),
        ("a.jsonl", '{"a": ' + "[" * 10**6, "nested too deeply"),
        ("a.json", '[{"a": ' + "[" * 10**5, "nested too deeply"),
        (
            "chat.parquet",
            pa.table({"speaker": ["a", None], "text": ["b", "c"]}),
            "row 2: the speaker",
        ),
        ("chat.parquet", pa.table({"text": ["b"]}), "no speaker column"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_is_broken_or_ambiguous_is_named(load, name, content, message):
    with pytest.raises(UserError, match=f"{name}.*{message}"):
        load(content, name)


def test_limits(load):
    long = "x" * (limits.LONGEST + 10**5)
    with pytest.raises(UserError, match="line 2: the line has over"):
        load(f"a: {'b' * 10**5}\nc: {long}")
    with pytest.raises(UserError, match="record 1: the record has over"):
        load(f'[{{"a": "{long}"}}]')
    with pytest.raises(UserError, match="unpacks to over 200 times"):
        load(gzip.compress(f"a: {'b' * 10**5}\n".encode() * 1000))
