"""Finds a model's files, and names their revision."""

import hashlib
import re
from pathlib import Path
from typing import Any

from tqdm.auto import tqdm

from ratchet.errors import InputError, broken_download

FILES = ["*.json", "model*.safetensors", "*.model", "*.tiktoken", "*.txt", "*.jinja"]


def folder_revision(folder: Path) -> str:
    """A hash of the contents, so that retrained weights never reuse old draws."""
    if not (folder / "config.json").is_file():
        raise InputError(f"{folder}: no config.json; give the folder of an mlx-lm model")
    total = hashlib.sha256()
    for path in sorted({path for pattern in FILES for path in folder.glob(pattern)}):
        with path.open("rb") as file:
            total.update(path.name.encode() + hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()[:40]


def is_commit(revision: str | None) -> bool:
    return re.fullmatch("[0-9a-f]{40}", revision or "") is not None


class _Bar(tqdm):  # type: ignore[type-arg]
    """Shows only where a download takes a while."""

    def __init__(self, *args: Any, **options: Any) -> None:
        options.pop("name", None)
        options.update(delay=2, leave=False, disable=None)
        super().__init__(*args, **options)


def download(name: str, revision: str | None, files: list[str] = FILES) -> Path:
    """The snapshot's folder, which the hub client names after the commit."""
    from huggingface_hub import hf_hub_download, snapshot_download
    from huggingface_hub.errors import HFValidationError

    if name.startswith((".", "/", "~")) or name.count("/") > 1:
        raise InputError(f"model {name}: no such folder")
    try:
        # The commit is the one that files are served from: a mirror's index may name another.
        commit = Path(hf_hub_download(name, "config.json", revision=revision)).parent.name
        return Path(snapshot_download(name, revision=commit, allow_patterns=files, tqdm_class=_Bar))
    except (OSError, HFValidationError) as error:
        at = f" at revision {revision}" if revision else ""
        raise InputError(
            f"model {name}: not a folder, and not to be had from the Hugging Face hub{at} "
            f"({type(error).__name__}); check the name, your connection and your access"
        ) from None
    except Exception as error:  # the hub's client lets out the errors of each library under it
        raise broken_download(name, error) from None
