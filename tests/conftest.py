import json
import socket
import threading
import time
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

import ratchet as rt
from ratchet.cli import main

ROOT = Path(__file__).parent.parent
FIXTURES = ROOT / "tests" / "fixtures"
SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def free_port():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        return free.getsockname()[1]


def wait_for(url):
    for _ in range(240):
        try:
            return urllib.request.urlopen(url).close()
        except OSError:
            time.sleep(0.25)
    pytest.fail(f"nothing answered at {url}")


@pytest.fixture(scope="session")
def small():
    """Held for the whole run, so that every test shares one copy of the weights."""
    model = rt.load(SMALL)
    assert model.engine
    return model


@pytest.fixture
def public():
    """Public data sets, which are not part of the project."""
    folder = ROOT.parent / "shared"
    if not folder.is_dir():
        pytest.skip("the public data sets are not here")
    return folder


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs the command in an empty folder. Gives its status, output (parsed if JSON) and errors."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        capsys.readouterr()
        status = main([str(word) for word in words])
        out, err = capsys.readouterr()
        return status, json.loads(out) if "--json" in words and out else out, err

    return run


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        if isinstance(content, list):
            content = "".join(json.dumps(row) + "\n" for row in content)
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


@pytest.fixture
def mock_server():
    """A chat endpoint on loopback. `respond(body)` gives a reply's text, or (status, message).

    A message in bytes is the whole body.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.requests.append(body | {"authorization": self.headers["Authorization"]})
            said = server.respond(body)
            choice = {
                "index": 0,
                "finish_reason": "stop",
                "message": {"role": "assistant", "content": said},
            }
            status, payload = 200, {"choices": [choice], "usage": {"total_tokens": 11}}
            if isinstance(said, tuple):
                status, payload = said[0], {"error": {"message": said[1]}}
            whole = isinstance(said, tuple) and isinstance(said[1], bytes)
            data = said[1] if whole else json.dumps(payload).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(data)))
            self.send_header("retry-after-ms", "1")
            self.end_headers()
            self.wfile.write(data)

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.handle_error = lambda *_: None  # a client that timed out has hung up
    server.requests, server.respond = [], lambda body: str(body["seed"] % 5)
    server.url = f"http://127.0.0.1:{server.server_port}/v1"
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()
