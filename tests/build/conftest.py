"""A kernel that a module's tests share, since starting one takes longer than most notebooks do."""

import os
import sys
from pathlib import Path
from unittest.mock import patch

import papermill
import pytest
from jupyter_client import BlockingKernelClient, KernelManager

from ratchet.build.notebook import KERNEL_FLAGS

AS_IF_NEW = """
import os, sys
os.chdir({folder!r})
for name in [name for name in os.environ if name.startswith("RATCHET")]:
    del os.environ[name]
os.environ.update({variables!r})
sys.path[0] = os.environ["RATCHET_NOTEBOOKS"]
for name in [name for name in sys.modules if name.partition(".")[0] == "studies"]:
    del sys.modules[name]
get_ipython().reset()
"""


@pytest.fixture(scope="module")
def kernel_variables():
    """More of the kernel's environment. A module may override this."""
    return {}


@pytest.fixture(scope="module")
def kernel(kernel_variables, tmp_path_factory):
    folder = tmp_path_factory.mktemp("kernel")
    manager = KernelManager(
        transport="ipc",
        ip=str(folder / "k"),
        client_class="jupyter_client.asynchronous.AsyncKernelClient",
    )
    manager.kernel_spec.argv[0] = sys.executable
    variables = os.environ | kernel_variables | {"RATCHET_NOTEBOOKS": str(folder)}
    manager.start_kernel(extra_arguments=KERNEL_FLAGS, env=variables, cwd=folder)
    yield manager
    manager.shutdown_kernel(now=True)


@pytest.fixture
def in_shared_kernel(kernel, monkeypatch):
    """Notebooks that this process runs go to the shared kernel, with their folder and variables."""
    execute, connect, clients = papermill.execute_notebook, kernel.client, []

    def client():
        clients.append(connect())
        return clients[-1]

    def execute_there(*paths, cwd, **settings):
        variables = {name: x for name, x in os.environ.items() if name.startswith("RATCHET")}
        code = AS_IF_NEW.format(folder=str(Path(cwd).resolve()), variables=variables)
        clients.append(blocking := BlockingKernelClient())
        blocking.load_connection_info(kernel.get_connection_info())
        blocking.start_channels()
        blocking.wait_for_ready(120)
        assert blocking.execute_interactive(code, silent=True)["content"]["status"] == "ok"
        return execute(*paths, cwd=cwd, km=kernel, **settings)

    monkeypatch.setattr(kernel, "client", client)
    monkeypatch.setattr(papermill, "execute_notebook", execute_there)
    with patch.dict(os.environ):  # which running a notebook changes
        yield
    for each in clients:
        each.stop_channels()
