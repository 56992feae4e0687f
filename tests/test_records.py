"""Files read in their own columns, and selected dialogues written back in theirs."""

import csv
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cluster.errors import UserError
from cluster.places import place
from tests.helpers import SAMPLE, jsonl
from tst_train.corpora.read import read
from tst_train.corpora.records import tables, write_tables
from tst_train.corpora.shards import write_shards
from tst_train.selection.export import export

ROLES = ("text", "label")


def records(*files, folder):
    (out := folder / "out").mkdir()
    write_tables((t for file in files for t in tables(place(file), {}, ROLES)), out)
    return pq.read_table(out).to_pylist()


@given(st.lists(st.text("a,;\"'= \n0-1é", min_size=1).filter(str.strip), min_size=1, max_size=6))
def test_a_csvs_text_comes_back_as_typed(tmp_path_factory, texts):
    folder = tmp_path_factory.mktemp("csv")
    with (path := folder / "a.csv").open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=";").writerows([["Export"], ROLES, *((t, "x") for t in texts)])
    assert [str(record["text"]) for record in records(path, folder=folder)] == texts


def test_files_of_several_formats_get_the_same_columns(tmp_path):
    (tmp_path / "a.csv").write_text(",text,label,code\n0,one,1,007\n,,,\n1,two,0,8\n")
    jsonl(
        tmp_path / "b.jsonl",
        {"text": "2027-01-04", "label": "good", "more": {}},
        {"text": "four", "label": 2, "code": 2**70},
    )
    pq.write_table(pa.table({"text": ["five"], "label": [3], "x": [[0.5]]}), tmp_path / "c.parquet")
    (tmp_path / "d.json").write_text(json.dumps([{"text": "six", "label": None, "x": [1.5]}]))
    found = records(*sorted(tmp_path.iterdir()), folder=tmp_path)
    assert [{k: v for k, v in record.items() if v is not None} for record in found] == [
        {"column 1": 0, "text": "one", "label": "1", "code": "007"},
        {"column 1": 1, "text": "two", "label": "0", "code": "8"},
        {"text": "2027-01-04", "label": "good", "more": "{}"},
        {"text": "four", "label": "2", "code": str(2**70)},
        {"text": "five", "label": "3", "x": [0.5]},
        {"text": "six", "x": [1.5]},
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("review,label\na,b\n", "no text column among 'review', 'label'.*columns.text"),
        ("text,label\none, two,b\n", "line 2: 3 cells under 2 headings"),
        ("text,label,a,a\n", "two columns are called 'a'"),
        ('{"text": "a"}\n3\n', "line 2: Expected `object`"),
        (" \n", "the file is empty"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, content, message):
    (tmp_path / "bad").write_text(content)
    with pytest.raises(UserError, match=f"bad.*{message}"):
        records(tmp_path / "bad", folder=tmp_path)


def exported(file, rows, folder):
    for name in ("subset", "export"):
        (folder / name).mkdir()
    write_shards((d for d in read([file]) if d.row in rows), folder / "subset")
    export([place(file)], place(folder / "subset"), {}, folder / "export")
    return [r for part in (folder / "export").iterdir() for r in pq.read_table(part).to_pylist()]


@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a.parquet"])
def test_dialogues_are_exported_with_their_other_keys(tmp_path, name):
    lines = (SAMPLE / "auxiliary.jsonl").read_text().splitlines()[:5]
    own = [json.loads(line) | {"rating": n + 0.5} for n, line in enumerate(lines)]
    jsonl(tmp_path / "a.jsonl", *own)
    (tmp_path / "a.json").write_text(json.dumps(own, indent=1))
    pq.write_table(pa.Table.from_pylist(own), tmp_path / "a.parquet")
    assert exported(tmp_path / name, {1, 4}, tmp_path) == [own[1], own[4]]


def test_a_table_is_exported_a_message_a_row(tmp_path):
    text = "Chat,From,Message,mood\nz,ann,hi,1\ny,bo,hm,2\n,,,\nx,cy,no,3\ny ,di,so,4\n"
    (tmp_path / "a.csv").write_text(text)
    assert exported(tmp_path / "a.csv", {1}, tmp_path) == [
        {"Chat": "y", "From": "bo", "Message": "hm", "mood": 2},
        {"Chat": "y ", "From": "di", "Message": "so", "mood": 4},
    ]


def test_a_transcript_has_no_columns_to_export(tmp_path):
    (tmp_path / "a.txt").write_text("ann: hi\nbo: hello\n")
    assert exported(tmp_path / "a.txt", {0}, tmp_path) == []
