"""The `samples_*.jsonl` of lm-evaluation-harness: a row for each document and filter."""

import re
from collections.abc import Iterable, Iterator
from functools import partial

from ratchet.errors import InputError
from ratchet.logs.sample import Sample, Source, each, targets
from ratchet.records.row import Row, tidy_name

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
    samples = list(each(partial(_samples, metric=metric), kept))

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


def _samples(row: Row, metric: str | None) -> Iterator[Sample]:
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
