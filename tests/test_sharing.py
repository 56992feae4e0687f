"""Models from a Hub, and the package as users install it."""

import hashlib
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.helpers import ROOT, bare_python, rltst


@pytest.fixture
def hub(trained, tmp_path):
    """The environment for a Hub on loopback, which has one repository."""

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            found = self.path.startswith("/ann/parser/resolve/")
            content = (trained / self.path.split("/")[-1]).read_bytes() if found else b""
            self.send_response(200 if found else 404)
            self.send_header("X-Repo-Commit", "a" * 40)
            self.send_header("ETag", hashlib.sha256(content).hexdigest())
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            return content

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        yield os.environ | {
            "HF_ENDPOINT": endpoint,
            "HF_HOME": str(tmp_path / "cache"),
            "HF_HUB_ETAG_TIMEOUT": "10",  # an inherited one of weeks overflows httpcore2's connect
        }
        server.shutdown()


def test_a_model_loads_by_its_hub_name(hub, trained, tmp_path):
    options = {"input": "ann: hello\nbo: hi", "env": hub, "cwd": tmp_path}
    assert (
        rltst("parse", "ann/parser", "-", **options).stdout
        == rltst("parse", trained, "-", **options).stdout
    )
    missing = rltst("parse", "ann/other", "-", check=False, **options)
    assert missing.stderr.startswith("rltst: ann/other is no folder here, and no rltst model on")


@pytest.mark.slow
@pytest.mark.parametrize("way", ["wheel", "git"])
def test_the_installed_package_runs_from_an_empty_folder(way, encoder, tmp_path):
    """Of the last commit."""
    python, source = bare_python(tmp_path / "venv"), f"git+file://{ROOT}"
    if way == "wheel":
        subprocess.run(
            [sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", tmp_path, source], check=True
        )
        (source,) = tmp_path.glob("*.whl")
    subprocess.run(
        [python, "-m", "pip", "install", "--no-deps", "--ignore-installed", source], check=True
    )
    (empty := tmp_path / "empty").mkdir()
    command = [python.with_name("rltst"), "run", f"encoder={encoder}", "select.rounds=2"]
    subprocess.run(command, cwd=empty, check=True)
    assert str(tmp_path / "venv") in (empty / "runs/sample/config.yaml").read_text()
    assert "no evidence of accuracy" in (empty / "runs/sample/report.html").read_text()
