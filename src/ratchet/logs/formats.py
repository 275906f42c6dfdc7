"""Tells a log's format from its content, and reads those that need no module of their own."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from ratchet.draws.draw import Draw, digest, finish_of, text_of
from ratchet.draws.store import Store
from ratchet.draws.store_files import read_lines, stored_models, warn_of_damage
from ratchet.draws.store_records import AGAIN, Slot, item_of, slot_of
from ratchet.draws.usage import shared_out
from ratchet.errors import InputError
from ratchet.logs import inspect_ai
from ratchet.logs.general import read_general
from ratchet.logs.layouts import ROLES
from ratchet.logs.lm_eval import read_lm_eval
from ratchet.logs.sample import Sample, Source, each
from ratchet.records import read_rows
from ratchet.records.columns import Columns, Given
from ratchet.records.row import Row
from ratchet.tasks.messages import Turn, transcript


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
        return inspect_ai.read_archive(path)
    headings = {*columns.names["task"], *columns.names["text"], *columns.given.values()}
    rows = columns.with_inner(read_rows(path, headings))
    first = next(rows, None)
    if first is None:
        raise InputError(f"{path}: the log has no samples")
    rows, names = chain([first], rows), set() if columns.given else set(first.fields)
    if {"doc_id", "resps"} <= names:
        return read_lm_eval(rows, filter)
    if {"eval", "samples"} <= names:
        return inspect_ai.read_json(rows)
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
    return transcript([Turn(*turn) for turn in turns])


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
