import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from cluster.errors import UserError
from cluster.places import place
from tests.helpers import DATA, needs_corpora
from tst_train.corpora.download import _ORIGINS, blob_id, fetch_missing, published

BLOBS = {"stac/dev.json": blob_id(b"dev"), "stac/test.json": blob_id(b"test")}


@pytest.fixture
def server(tmp_path):
    served = tmp_path / "served" / _ORIGINS["stac"]
    served.mkdir(parents=True)
    (served / "dev.json").write_text("dev")
    (served / "test.json").write_text("tampered")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "served")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{http.server_port}"
        http.shutdown()


def test_only_what_is_named_and_missing_is_fetched(tmp_path, server):
    data = tmp_path / "data"
    fetch_missing([str(data / "stac/dev.json"), str(tmp_path)], place(data), server, BLOBS)
    assert [(p.name, p.read_text()) for p in (data / "stac").iterdir()] == [("dev.json", "dev")]
    (data / "stac/test.json").write_text("my own")
    fetch_missing([str(data / "stac")], place(data), server, BLOBS)
    assert (data / "stac/test.json").read_text() == "my own"


def test_a_glob_fetches_all_that_it_matches(tmp_path, server):
    data = tmp_path / "data [1]"
    fetch_missing([str(data / "st*/d*")], place(data), server, BLOBS)
    assert [path.name for path in (data / "stac").iterdir()] == ["dev.json"]


def test_a_changed_file_is_not_kept(tmp_path, server):
    with pytest.raises(UserError, match="not the pinned file"):
        fetch_missing([str(tmp_path / "stac")], place(tmp_path), server, BLOBS)
    assert not (tmp_path / "stac/test.json").exists()


def test_a_failure_says_which_file_to_put_where(tmp_path, server):
    with pytest.raises(
        UserError, match=f"stac/dev.json .* put that file at {tmp_path}/stac/dev.json"
    ):
        fetch_missing([str(tmp_path / "stac")], place(tmp_path), f"{server}/gone", BLOBS)


@needs_corpora
def test_the_pinned_ids_are_those_of_the_corpora():
    wrong = [
        name for name, blob in published().items() if blob_id((DATA / name).read_bytes()) != blob
    ]
    assert wrong in ([], ["molweni/train.json"])  # the reading-comprehension release's split
