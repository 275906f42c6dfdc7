"""Runs one notebook with Papermill. `ratchet report` and `make reports` both do it here."""

import json
import logging
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import nbformat
import papermill
from traitlets.config import Config

from ratchet.build import parameters
from ratchet.build.parameters import OPTIONS
from ratchet.build.rendering import Rendered, render
from ratchet.errors import InputError, RunError, Unfinished
from ratchet.models.server.endpoint import base_url, key_in

KERNEL_FLAGS = [
    "--ext=ratchet.build.kernel",
    "--log-level=CRITICAL",  # or the interrupt that shuts it down may be logged as an error
]
OUR_ERRORS = {
    **dict.fromkeys(["InputError", "BadSetup", "PromptRefused", "NoHeader", "Scarce"], InputError),
    "RunError": RunError,
    "Unfinished": Unfinished,
}
"""Errors whose message is enough for a user. A kernel gives only the name of an error's class."""


class Notebook:
    """A notebook file and its parameters. It runs in `folder`, or by default where it is."""

    def __init__(self, source: Path, folder: Path | None = None) -> None:
        try:
            self.content = nbformat.read(source, as_version=4)
        except (OSError, ValueError, AttributeError, nbformat.ValidationError) as error:
            raise InputError(f"{source}: not a notebook: {error}") from None
        self.source, self.folder = source, folder or source.parent
        self.metadata = self.content.metadata.get("ratchet", {})
        self.defaults = parameters.defaults(self.content)
        self.has_shared_setup = "api_key_env" in self.defaults
        self.settable = (OPTIONS if self.has_shared_setup else {}) | self.defaults
        """The notebook's parameters, and any further options that the shared set-up takes."""
        self.names = {name.lower(): name for name in self.settable}

    def values(self, typed: Mapping[str, str]) -> dict[str, Any]:
        """Read typed values, by their names in lower case.

        A key that was typed by mistake is refused here, before it could be written anywhere.
        """
        if self.has_shared_setup:
            key_in(typed.get("api_key_env") or None)
            if server := typed.get("server"):
                base_url(server)
        given = {self.names[name]: text for name, text in typed.items()}
        values = {
            name: parameters.value_of(name, text, self.settable[name], self.folder)
            for name, text in given.items()
        }
        is_served = "server" in given and "model" in given  # so its name is no path
        return values | ({"model": given["model"]} if is_served else {})

    def run(self, values: Mapping[str, Any], executed: Path | None = None) -> Rendered:
        """Run the notebook, and save it as `executed`. Warnings and progress go to stderr."""
        options = {name: value for name, value in values.items() if name not in self.defaults}
        os.environ["RATCHET_OPTIONS"] = json.dumps(options)
        os.environ["RATCHET_NOTEBOOKS"] = str(self.source.parent.resolve())
        os.environ.setdefault("JUPYTER_PREFER_ENV_PATH", "1")
        logging.getLogger("papermill").setLevel(logging.ERROR)  # or it would repeat the warnings
        sockets = TemporaryDirectory()
        try:
            notebook = papermill.execute_notebook(
                self.source.resolve(),
                executed and executed.resolve(),
                {name: value for name, value in values.items() if name not in options},
                cwd=self.folder,
                kernel_name="python3",
                language="python",
                extra_arguments=KERNEL_FLAGS,
                config=Config(KernelManager={"transport": "ipc", "ip": f"{sockets.name}/kernel"}),
                stderr_file=sys.stderr,
                progress_bar=False,
                request_save_on_cell_execute=False,
            )
        except papermill.PapermillExecutionError as error:
            if error.ename in OUR_ERRORS:
                raise OUR_ERRORS[error.ename](f"{self.source.stem}: {error.evalue}") from None
            cause = f"{error.ename}: {error.evalue}" + f" (see {executed})" * bool(executed)
            raise RunError(f"{self.source}, cell {error.exec_count}: {cause}") from None
        finally:
            sockets.cleanup()
            del os.environ["RATCHET_OPTIONS"]
        return render(notebook, self.source)
