"""Tells a log's format from its content, and reads the logs of evaluation tools."""

import gzip
import math
import re
import struct
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, Any

from ratchet.draws.draw import Draw, digest, finish_of, text_of
from ratchet.draws.spending import shared_out
from ratchet.draws.store import Store
from ratchet.draws.store_files import (
    AGAIN,
    Slot,
    item_of,
    read_lines,
    slot_of,
    stored_models,
    warn_of_damage,
)
from ratchet.errors import InputError
from ratchet.logs.general import ROLES, read_general
from ratchet.logs.sample import Sample, Source, each, targets
from ratchet.records import read_rows
from ratchet.records.row import Columns, Given, Row, row_of, tidy_name
from ratchet.records.text import MAX_LINE, mended, parse_json
from ratchet.tasks.messages import stored_messages, transcript

# The `samples_*.jsonl` of lm-evaluation-harness: a row for each document and filter.

_TESTS = re.compile(r"^[ \t]*+(?:def check\(|assert\b)", re.M)
_UNUSED = ("arguments", "filtered_resps")


def read_lm_eval(rows: Iterable[Row], wanted: str | None) -> Source:
    by_filter: dict[str, list[Row]] = {}
    for row in rows:
        for name in _UNUSED:  # the prompts are most of a log's size
            row.fields.pop(name, None)
        by_filter.setdefault(str(row.fields.get("filter", "none")), []).append(row)
    chosen = next(iter(by_filter)) if wanted is None else wanted
    if chosen not in by_filter:
        raise InputError(f"{row.path}: no filter {chosen!r}; it has {', '.join(by_filter)}")
    kept = by_filter[chosen]
    _require_one_task(kept)
    metric = _verdict_metric(kept)
    samples = list(each(partial(_lm_eval_samples, metric=metric), kept))

    columns = {"task": "doc_id", "text": "resps", "answer": "target"}
    warning = None
    if len(samples) > len(kept):
        warning = "lm-eval scores one answer for all of a task's repeats, so its score is not used"
    elif metric is None:
        warning = "none of lm-eval's metrics is 0 or 1 throughout, so its score is not used"
    else:
        columns["correct"] = metric
        if wanted is None and len(by_filter) > 1:
            others = " or ".join(list(by_filter)[1:])
            warning = f"lm-eval's filter {chosen} grades this log; --filter chooses {others}"
    has_tests = any(map(_has_tests, kept))
    return Source("lm-eval code" if has_tests else "lm-eval", samples, columns, chosen, warning)


def _require_one_task(rows: list[Row]) -> None:
    """Every task of lm-eval numbers its documents from 0, so joined files would mix them up."""
    hashes: dict[str, object] = {}
    for row in rows:
        document, found = str(row.fields.get("doc_id")), row.fields.get("doc_hash")
        if hashes.setdefault(document, found) != found:
            raise row.error(f"doc_id {document} names two documents; replay each file apart")


def _verdict_metric(rows: list[Row]) -> str | None:
    for name in rows[0].fields.get("metrics", ["exact_match"]):
        if all(row.fields.get(tidy_name(name)) in (0, 1) for row in rows):
            return tidy_name(name)
    return None


def _has_tests(row: Row) -> bool:
    return _TESTS.search(str(row.fields.get("target"))) is not None


def _lm_eval_samples(row: Row, metric: str | None) -> Iterator[Sample]:
    """`resps` has a list of replies for each request, and a task that generates makes one."""
    requests, document = row.fields["resps"], row.fields.get("doc") or {}
    replies = requests if isinstance(requests[0], str) else requests[0]
    if not isinstance(replies, list) or not all(isinstance(reply, str) for reply in replies):
        raise row.error("this lm-eval task scored likelihoods, and generated no replies")
    verdict = bool(row.fields[metric]) if metric and len(replies) == 1 else None
    task, golds = row.fields["doc_id"], _golds(row)
    if _has_tests(row):
        task, golds = document.get("task_id", task), ()
    return (Sample(str(task), reply, verdict, golds) for reply in replies)


def _golds(row: Row) -> tuple[str, ...]:
    """lm-eval writes a list of targets as its `str`. "[1, 2]" is one answer."""
    listed = row.nested("target")
    several = isinstance(listed, list) and all(isinstance(gold, str) for gold in listed)
    return targets(listed if several else row.fields.get("target"))


# The logs of Inspect, as JSON or as `.eval` archives.

ZSTANDARD = 93
GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
WORDS = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}


def _by_epoch(logs: Iterable[Row]) -> Iterator[Row]:
    """The samples of Inspect's JSON logs, each of which is one row."""
    for log in logs:
        samples = [row_of(log.path, log.line, each) for each in log.fields["samples"] or ()]
        yield from sorted(samples, key=lambda sample: sample.fields.get("epoch", 0))


def read_inspect(rows: Iterable[Row]) -> Source:
    columns = {"task": "id", "text": "output", "answer": "target"}
    invalid: list[object] = []

    def samples(row: Row) -> Iterable[Sample]:
        if row.fields.get("invalidation"):
            invalid.append(row.fields["id"])
            return ()
        return _inspect_samples(row, columns)

    return Source("Inspect", each(samples, rows), columns, left_out=invalid)


def _inspect_samples(row: Row, columns: dict[str, str]) -> Iterator[Sample]:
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
                m.filename: m
                for m in archive.infolist()
                if m.filename.startswith("samples/") and m.filename.endswith(".json")
            }
            for name in sorted(members, key=order):
                where = f"{path}:{name}"
                if members[name].file_size > MAX_LINE:
                    raise InputError(f"{where}: over the {MAX_LINE >> 20} MiB limit for a member")
                data = _member(archive, file, members[name])  # type: ignore[arg-type]
                sample = parse_json(where, 1, mended(data.decode()))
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


# Tells a log's format from its content, and reads OpenAI's batches, evalplus and draw stores.


def read_source(path: Path, given: Given, filter: str | None, verdicts: Path | None) -> Source:
    source = _read(path, Columns(ROLES, given), filter, verdicts)
    if filter is not None and source.filter is None:
        raise InputError(f"{path}: only lm-eval's logs have filters, and this is {source.format}")
    if verdicts is not None and source.format != "keyed by task":
        raise InputError(f"{path}: a file of verdicts does not go with a log of {source.format}")
    return source


def _read(path: Path, columns: Columns, filter: str | None, verdicts: Path | None) -> Source:
    is_archive = ".eval" in map(str.lower, path.suffixes[-2:])
    if columns.given and (is_archive or path.is_dir()):
        raise InputError(f"{path}: it has no columns to name")
    if path.is_dir():
        return Source("ratchet store", _store(path), {})
    if is_archive:
        return read_inspect(_archived(path))
    headings = {*columns.names["task"], *columns.names["text"], *columns.given.values()}
    rows = columns.with_inner(read_rows(path, headings))
    first = next(rows, None)
    if first is None:
        raise InputError(f"{path}: the log has no samples")
    rows, names = chain([first], rows), set() if columns.given else set(first.fields)
    if {"doc_id", "resps"} <= names:
        return read_lm_eval(rows, filter)
    if {"eval", "samples"} <= names:
        return read_inspect(_by_epoch(rows))
    if {"eval", "hash"} <= names or {"eval", "date"} <= names:
        used = {"text": "solution", "correct": "base_status", "graded by": "plus_status"}
        return Source("evalplus", each(_evalplus, rows), used)
    if {"custom_id", "response"} <= names:
        used = {"task": "custom_id", "text": "response"}
        return Source("OpenAI batch", each(_openai_batch, rows), used)
    return read_general(rows, columns, next(read_rows(verdicts, ()), None) if verdicts else None)


def _openai_batch(row: Row) -> Iterator[Sample]:
    """A body is from `/v1/chat/completions`, `/v1/completions` or `/v1/responses`."""
    task, body = str(row.fields["custom_id"]), (row.fields["response"] or {}).get("body") or {}
    model, usage = body.get("model"), body.get("usage") or {}
    tokens = usage.get("completion_tokens", usage.get("output_tokens"))
    if "output" in body and body.get("status") in (None, "completed", "incomplete"):
        messages = (item["content"] for item in body["output"] if item["type"] == "message")
        finish = "length" if body.get("status") == "incomplete" else "stop"
        yield Sample(
            task, "".join(map(text_of, messages)), finish=finish, tokens=tokens, model=model
        )
    elif choices := body.get("choices"):
        texts = list(map(_choice_text, choices))
        shares = shared_out(tokens or 0, [len(text) for text in texts])
        for choice, text, share in zip(choices, texts, shares, strict=True):
            finish = finish_of(choice.get("finish_reason"))
            yield Sample(task, text, finish=finish, tokens=tokens and share, model=model)
    else:
        yield Sample(task, "", finish="error")


def _choice_text(choice: dict[str, Any]) -> str:
    return text_of(choice["message"].get("content") if "message" in choice else choice["text"])


def _evalplus(row: Row) -> Iterator[Sample]:
    """The base tests are the verifier, and the extra tests the truth."""
    for task, results in row.fields["eval"].items():
        if isinstance(results, dict):
            raise row.error(
                "these are evalplus's older results, which have no programs in them; evaluate "
                "again with a current evalplus, or replay its samples with --tasks"
            )
        for result in results:
            base = {"pass": True, "fail": False, "timeout": None}[result["base_status"]]
            truth = bool(base) and result.get("plus_status") in ("pass", None)
            yield Sample(task, result["solution"], base, truth=truth)


def _asked(query: dict[str, Any]) -> str:
    turns = [*query.get("earlier", ()), ("user", query["prompt"]), *query.get("later", ())]
    return transcript(stored_messages(turns))


def _store(folder: Path) -> Iterator[Sample]:
    """The store's largest set of plain draws with one model, one setting and one seed.

    A server's model counts as the weights that it last had.
    """
    runs: dict[str, dict[tuple[int, str], Sample]] = defaultdict(dict)
    for model in stored_models(folder):
        files = Store(folder, model).files
        queries = {r.get("query"): r for f in files for _, r in read_lines(f) if "rendered" in r}
        for (query, seed, index, _), draw in _plain_draws(files):
            if asked := queries.get(query):
                sample = Sample(_asked(asked), draw.text, finish=draw.finish)
                run = runs[digest(model, asked["sampling"], seed)]
                if draw.room or (index, query) not in run or run[index, query].finish == "length":
                    run[index, query] = sample
    largest = max(runs.values(), key=len, default={})
    return (sample for _, sample in sorted((at[0], sample) for at, sample in largest.items()))


def _plain_draws(files: list[Path]) -> Iterator[tuple[Slot, Draw]]:
    for path in files:
        for number, record in read_lines(path):
            try:
                if "seed" in record and not record.get("given", "").strip(AGAIN):
                    yield slot_of(record), item_of(record)
            except (KeyError, TypeError, ValueError):
                warn_of_damage(path, number)
