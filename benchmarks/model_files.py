"""Finds the benchmarks' models, and converts each once for the samplers that need it.

Conversions run in processes of their own, which keeps their memory out of the measurements.
"""

import os
import sys
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path

from measuring import BUILD, HERE, output_of

from ratchet.errors import InputError
from ratchet.models.local.model import download, folder_revision

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
LARGER = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
CONVERTED = BUILD / "converted"


@cache
def real(name: str) -> Path:
    """A model's folder, given that or its name on Hugging Face."""
    if Path(name).is_dir():
        return Path(name).resolve()
    try:
        return download(name, None)
    except InputError as error:
        sys.exit(f"{error}\n`make bench STAND_INS=1` times random weights in SmolLM2's shapes.")


@cache
def stand_in(name: str, bits: int | None = None) -> Path:
    options = ["--bits", bits] if bits else []
    return Path(output_of(sys.executable, HERE / "stand_ins.py", name, *options))


@cache
def gguf(folder: Path) -> Path:
    """The file that GGUF names, or else the folder's weights at Q8_0."""

    def convert(target: Path) -> None:
        exact = target.with_name("float32.gguf")
        output_of(
            sys.executable, HERE.parent / "tests" / "support" / "gguf_weights.py", folder, exact
        )
        output_of("llama-quantize", exact, target, "Q8_0")

    given = os.environ.get("GGUF")
    return Path(given) if given else converted(folder, "q8_0.gguf", convert)


@cache
def in_4_bits(folder: Path) -> Path:
    def convert(target: Path) -> None:
        paths = ["--hf-path", folder, "--mlx-path", target]
        settings = ["--quantize", "--q-bits", 4, "--q-group-size", 64]
        output_of(sys.executable, "-m", "mlx_lm", "convert", *paths, *settings)

    return converted(folder, "4bit", convert)


def converted(folder: Path, kind: str, convert: Callable[[Path], None]) -> Path:
    """Named after the folder's contents, and put in place only once it is whole."""
    target = CONVERTED / f"{folder_revision(folder)[:12]}-{kind}"
    if not target.exists():
        CONVERTED.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CONVERTED) as scratch:
            convert(Path(scratch) / kind)
            (Path(scratch) / kind).rename(target)
    return target
