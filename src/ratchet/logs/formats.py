"""Turns the logs of other tools, and ratchet's own store, into samples."""

import gzip
import struct
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import IO, Any, NamedTuple

from ratchet.errors import InputError
from ratchet.models.draws import digest
from ratchet.models.store import Store, read_lines, store_files, stored_models
from ratchet.records import MAX_LINE, Row, parse_json, read_rows, row_of

TASK, TEXT, VERDICT = ("task", "task_id"), ("text", "completion"), ("correct", "passed")
ZSTANDARD = 93


class Sample(NamedTuple):
    task: str
    text: str
    verdict: bool | None = None
    golds: tuple[str, ...] = ()
    finish: str = "stop"
    truth: bool | None = None
    """Where the log has a stronger check than the verifier."""


def read_samples(path: Path) -> tuple[str, Iterator[Sample]]:
    """The format's name, and the samples in the order logged."""
    if path.is_dir():
        return "ratchet store", _store(path)
    if ".eval" in map(str.lower, path.suffixes[-2:]):
        return "Inspect", _each(_inspect, _archive(path))
    rows = read_rows(path, TASK)
    first = next(rows, None)
    if first is None:
        raise InputError(f"{path}: the log has no samples")
    rows, fields = chain([first], rows), first.fields
    for marks, name, reader in _FORMATS:
        if all(mark in fields for mark in marks):
            return name, _each(reader, rows)
    if not any(name in fields for name in TEXT):
        raise first.error(
            f"not a log that ratchet knows; a plain one has {TASK[0]}, {TEXT[0]} and {VERDICT[0]}"
        )
    return "human-eval" if {"task_id", "completion", "result"} <= fields.keys() else "plain", map(
        _plain, rows
    )


def _each(reader: Callable[[Row], Iterable[Sample]], rows: Iterable[Row]) -> Iterator[Sample]:
    seen = set()
    for row in rows:
        try:
            if reader is _lm_eval:  # one row for each filter, all with the same replies
                if row.fields["doc_id"] in seen:
                    continue
                seen.add(row.fields["doc_id"])
            yield from reader(row)
        except (KeyError, IndexError, TypeError, AttributeError) as error:
            raise row.error(f"a field is missing or has the wrong shape ({error!r})") from None


def _finish(reason: object) -> str:
    return "length" if reason in ("length", "max_tokens", "model_length") else "stop"


def _golds(target: object) -> tuple[str, ...]:
    targets = target if isinstance(target, list) else [target]
    return tuple(str(gold).strip() for gold in targets if gold is not None and str(gold).strip())


def _plain(row: Row) -> Sample:
    task, fields = row.text(*TASK), row.fields
    if task is None:
        raise row.error(f"no task; fill in {' or '.join(TASK)}")
    text = row.text(*TEXT)
    if text is None and not any(name in fields for name in TEXT):
        raise row.error(f"no reply; fill in {' or '.join(TEXT)}")
    verdict = None if fields.get("result") == "timed out" else row.truth(*VERDICT)
    gold = row.gold("answer") if "answer" in fields else None
    return Sample(
        task.strip(),
        text or "",
        verdict,
        (gold,) if gold else (),
        _finish(fields.get("finish_reason")),
    )


def _lm_eval(row: Row) -> Iterator[Sample]:
    replies = row.fields["resps"][0]
    if not all(isinstance(reply, str) for reply in replies):
        raise row.error("this lm-eval task scored likelihoods, and generated no replies")
    scores = [row.fields.get(name) for name in row.fields.get("metrics", ["exact_match"])]
    verdict = bool(scores[0]) if len(replies) == 1 and scores and scores[0] in (0, 1) else None
    for reply in replies:
        yield Sample(str(row.fields["doc_id"]), reply, verdict, _golds(row.fields.get("target")))


def _search_and_learn(row: Row) -> Iterator[Sample]:
    task = row.text("unique_id", "id", *TASK, "problem") or str(row.line)
    if not isinstance(row.fields["completions"], list):
        raise row.error("completions must be a list of replies")
    for reply in row.fields["completions"]:
        yield Sample(task, reply + "", None, _golds(row.fields.get("answer")))


def _openai_batch(row: Row) -> Iterator[Sample]:
    task = str(row.fields["custom_id"])
    choices = ((row.fields["response"] or {}).get("body") or {}).get("choices")
    if not choices:
        yield Sample(task, "", finish="error")
    for choice in choices or ():
        text = choice["message"]["content"] if "message" in choice else choice["text"]
        yield Sample(task, text or "", finish=_finish(choice.get("finish_reason")))


def _evalplus(row: Row) -> Iterator[Sample]:
    """The base tests are the verifier, and the extra tests the truth."""
    for task, results in row.fields["eval"].items():
        for result in results:
            base = {"pass": True, "fail": False, "timeout": None}[result["base_status"]]
            truth = bool(base) and result.get("plus_status") in ("pass", None)
            yield Sample(task, result["solution"], base, truth=truth)


def _inspect_json(row: Row) -> Iterator[Sample]:
    for sample in sorted(row.fields["samples"] or (), key=lambda sample: sample["epoch"]):
        yield from _inspect(row_of(row.path, row.line, sample))


def _inspect(row: Row) -> Iterator[Sample]:
    fields = row.fields
    task, golds = str(fields["id"]), _golds(fields.get("target"))
    choices = (fields.get("output") or {}).get("choices")
    if fields.get("error") or not choices:
        yield Sample(task, "", None, golds, "error")
        return
    score = next((scored["value"] for scored in (fields.get("scores") or {}).values()), None)
    verdict = (
        None
        if score is None or isinstance(score, dict | list)
        else score in ("C", 1, "yes", "true")
    )
    for place, choice in enumerate(choices):  # only the first choice is ever scored
        content = choice["message"]["content"]
        parts = (
            [content]
            if isinstance(content, str)
            else [p["text"] for p in content if p["type"] == "text"]
        )
        resolved = [
            fields["attachments"][part.removeprefix("attachment://")]
            if part.startswith("attachment://")
            else part
            for part in parts
        ]
        yield Sample(
            task,
            "\n".join(resolved),
            None if place else verdict,
            golds,
            _finish(choice.get("stop_reason")),
        )


def _archive(path: Path) -> Iterator[Row]:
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
                if members[name].file_size > MAX_LINE:
                    raise InputError(f"{where}: over the {MAX_LINE >> 20} MiB limit for a member")
                text = _member(archive, file, members[name]).decode()  # type: ignore[arg-type]
                yield row_of(str(path), name, parse_json(where, 1, text))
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
    packed = file.read(min(member.compress_size, MAX_LINE))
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


def _store(folder: Path) -> Iterator[Sample]:
    """The store's largest set of plain draws with one model, one setting and one seed."""
    queries = {
        r["query"]: r for f in store_files(folder) for _, r in read_lines(f) if "rendered" in r
    }
    runs: dict[str, list[tuple[int, Sample]]] = defaultdict(list)
    for model in stored_models(folder):
        for (query, seed, index, given), draw in Store(folder, model).items.items():
            if seed is not None and not given:
                asked = queries[query]
                sample = Sample(asked["prompt"], draw.text, finish=draw.finish)
                runs[digest(model, asked["sampling"], seed)].append((index, sample))
    largest: list[Any] = max(runs.values(), key=len, default=[])
    return (sample for _, sample in sorted(largest))


_FORMATS: list[tuple[tuple[str, ...], str, Callable[[Row], Iterable[Sample]]]] = [
    (("doc_id", "resps"), "lm-eval", _lm_eval),
    (("eval", "samples"), "Inspect", _inspect_json),
    (("eval", "hash"), "evalplus", _evalplus),
    (("eval", "date"), "evalplus", _evalplus),
    (("completions",), "search-and-learn", _search_and_learn),
    (("custom_id", "response"), "OpenAI batch", _openai_batch),
]
