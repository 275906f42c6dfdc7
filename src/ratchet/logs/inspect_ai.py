"""The logs of Inspect, as JSON or as `.eval` archives."""

import gzip
import math
import struct
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from ratchet.draws.draw import finish_of
from ratchet.draws.usage import shared_out
from ratchet.errors import InputError
from ratchet.logs.sample import Sample, Source, each, targets
from ratchet.records import text
from ratchet.records.row import Row, row_of

ZSTANDARD = 93
GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
WORDS = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}


def read_archive(path: Path) -> Source:
    return _source(_archived(path))


def read_json(rows: Iterable[Row]) -> Source:
    def by_epoch() -> Iterator[Row]:
        for log in rows:
            samples = [row_of(log.path, log.line, each) for each in log.fields["samples"] or ()]
            yield from sorted(samples, key=lambda sample: sample.fields.get("epoch", 0))

    return _source(by_epoch())


def _source(rows: Iterable[Row]) -> Source:
    columns = {"task": "id", "text": "output", "answer": "target"}
    invalid: list[object] = []

    def samples(row: Row) -> Iterable[Sample]:
        if row.fields.get("invalidation"):
            invalid.append(row.fields["id"])
            return ()
        return _samples(row, columns)

    return Source("Inspect", each(samples, rows), columns, left_out=invalid)


def _samples(row: Row, columns: dict[str, str]) -> Iterator[Sample]:
    """The first scorer that is met grades the whole log."""
    fields = row.fields
    task, golds = str(fields["id"]), targets(fields.get("target"))
    output = fields.get("output") or {}
    choices = output.get("choices")
    if not choices and output.get("completion"):  # a solver set it, with no call of a model
        choices = [{"message": {"content": output["completion"]}}]
    if fields.get("error") or not choices:
        yield Sample(task, "", None, golds, "error")
        return
    verdict = None
    if scores := fields.get("scores"):
        scorer = columns.setdefault("correct", next(iter(scores)))
        value = _as_number(scores[scorer]["value"]) if scorer in scores else math.nan
        if value is not None and math.isnan(value):
            golds = ()  # it is unscored, and our key must not stand in for the scorer
        elif value is not None:
            verdict = value >= 1
    tokens = (output.get("usage") or {}).get("output_tokens")
    replies = [_reply(c["message"]["content"], fields.get("attachments", {})) for c in choices]
    shares = shared_out(tokens or 0, [len(reply) for reply in replies])
    for place, choice in enumerate(choices):  # only the first choice is ever scored
        reply, share = replies[place], shares[place] if tokens else None
        reason = choice.get("stop_reason")
        finish = finish_of(None if reason == "unknown" else reason)  # that is its default
        yield Sample(task, reply, None if place else verdict, golds, finish, tokens=share)


def _as_number(value: Any) -> float | None:
    """As Inspect's `value_to_float` has it. A score of several parts is no one number."""
    if isinstance(value, dict | list):
        return None
    if not isinstance(value, str):
        return math.nan if value is None else float(value)
    with suppress(ValueError):
        return float(value)
    return GRADES.get(value, WORDS.get(value.lower(), 0.0))


def _reply(content: Any, attachments: dict[str, str]) -> str:
    def resolved(part: str) -> str:
        name = part.removeprefix("attachment://")
        return part if name == part else attachments[name]

    if isinstance(content, str):
        return resolved(content)
    return "\n".join(resolved(part["text"]) for part in content if part["type"] == "text")


def _archived(path: Path) -> Iterator[Row]:
    """An Inspect `.eval` file is a zip whose members come in no order."""

    def order(name: str) -> tuple[int, int, str]:
        task, _, epoch = name.removesuffix(".json").rpartition("_epoch_")
        return int(epoch) if epoch.isdecimal() else 0, len(task), task

    try:
        with (
            gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file,
            zipfile.ZipFile(file) as archive,
        ):
            members = {
                m.filename: m for m in archive.infolist() if m.filename.startswith("samples/")
            }
            for name in sorted(filter(lambda name: name.endswith(".json"), members), key=order):
                where = f"{path}:{name}"
                if members[name].file_size > text.MAX_LINE:
                    raise InputError(
                        f"{where}: over the {text.MAX_LINE >> 20} MiB limit for a member"
                    )
                data = _member(archive, file, members[name])  # type: ignore[arg-type]
                sample = text.parse_json(where, 1, text.mended(data.decode()))
                yield row_of(str(path), name, sample)
    except (
        OSError,
        EOFError,
        UnicodeDecodeError,
        NotImplementedError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise InputError(f"{path}: not a readable Inspect log: {error}") from None


def _member(archive: zipfile.ZipFile, file: IO[bytes], member: zipfile.ZipInfo) -> bytes:
    if member.compress_type != ZSTANDARD:
        with archive.open(member) as stream:
            return stream.read(member.file_size)
    import zstandard  # zipfile reads this method only from Python 3.14

    file.seek(member.header_offset + 26)
    file.seek(sum(struct.unpack("<HH", file.read(4))), 1)
    packed = file.read(min(member.compress_size, text.MAX_LINE))
    try:
        data = (
            zstandard.ZstdDecompressor()
            .stream_reader(packed, read_across_frames=True)
            .read(member.file_size)
        )
    except zstandard.ZstdError as error:
        raise zipfile.BadZipFile(f"{member.filename}: {error}") from None
    if zlib.crc32(data) != member.CRC:
        raise zipfile.BadZipFile(f"{member.filename} is damaged")
    return data
