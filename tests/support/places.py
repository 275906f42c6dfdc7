"""Where things are: the checkout, its fixtures, free ports, and the draws in a store."""

import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import pytest

from ratchet.draws.store_files import read_lines, slot_of, store_files

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "tests" / "fixtures"
_GROUPS = (ROOT / "reports/shipped.txt").read_text().splitlines()
SHIPPED = [name for group in _GROUPS for name in group.partition(":")[2].split()]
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


@contextmanager
def serving(command, folder, port=None):
    port = port or free_port()
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen([*command, "--port", str(port)], stdout=log, stderr=log) as server,
    ):
        try:
            wait_for(f"http://127.0.0.1:{port}/health")
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


def saved_draws(folder):
    """The slot of each draw in a store's files."""
    records = (record for path in store_files(folder) for _, record in read_lines(path))
    return sorted(slot_of(record) for record in records if "index" in record)
