import json
import shutil
import warnings

import pytest
from support.chat_server import ChatServer
from support.places import ROOT, SMALL, serving
from support.stand_in import gpt2_for_chat

import ratchet as rt
from ratchet.cli import main
from ratchet.models.local.model import download


@pytest.fixture(scope="session")
def small_name(tmp_path_factory):
    """A real chat model. If neither SmolLM2 nor its stand-in can be had, the tests fail."""
    try:
        download(SMALL, None)
    except rt.InputError as error:
        warnings.warn(f"gpt2 stands in for SmolLM2: {error}", stacklevel=1)
        return str(gpt2_for_chat(tmp_path_factory.mktemp("gpt2")))
    return SMALL


@pytest.fixture(scope="session")
def small(small_name):
    """Held for the whole run, so that every test shares one copy of the weights."""
    model = rt.load(small_name)
    assert model.engine
    return model


@pytest.fixture
def smol(small, small_name):
    """For a test that no stand-in can pass, since it rests on SmolLM2's own answers."""
    if small_name != SMALL:
        pytest.skip(f"{SMALL} cannot be downloaded")
    return small


@pytest.fixture(scope="session")
def weights(small, tmp_path_factory, small_name):
    from support.gguf_weights import convert

    folder = tmp_path_factory.mktemp("llama")
    convert(small.path or download(small_name, small.identity["revision"]), folder / "small.gguf")
    return folder / "small.gguf"


@pytest.fixture(scope="session")
def gguf(request):
    if not shutil.which("llama-server"):
        pytest.skip("llama-server is not installed")
    return request.getfixturevalue("weights")


@pytest.fixture(scope="module")
def llama(gguf):
    with serving(["llama-server", "-m", gguf, "-c", "2048", "-t", "1"], gguf.parent) as url:
        yield url


@pytest.fixture
def folder(tmp_path):
    from support.tiny_models import save

    return save(tmp_path)


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    """Local models take the path of Metal and CUDA, on whatever device there is."""
    monkeypatch.setattr("ratchet.models.local.networks.cpu.needs_help", lambda: False)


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


@pytest.fixture(scope="module")
def browser():
    """For one module only, since Playwright keeps an event loop running."""
    from playwright.sync_api import sync_playwright

    paths = map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))
    if (path := next(filter(None, paths), None)) is None:
        pytest.skip("needs Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def pauses(monkeypatch):
    """The waits between a request's attempts, which take no time. Nor is an outage waited out."""
    asked_for = []

    async def pause(seconds):
        asked_for.append(seconds)

    monkeypatch.setattr("ratchet.models.server.requests.pause", pause)
    monkeypatch.setattr("ratchet.models.server.requests.LONGEST_OUTAGE", 0)
    return asked_for


@pytest.fixture
def mock_server(monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)  # or each client would load certificates
    with ChatServer() as server:
        yield server


@pytest.fixture
def other_server():
    with ChatServer() as server:
        yield server
