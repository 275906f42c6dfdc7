"""A store's records: each item as JSON and back, and the name under which the index keeps it."""

from dataclasses import asdict, replace
from typing import Any

from ratchet.draws.draw import Draw, Query, Rendered, Round, Usage, text_of

Slot = tuple[str, int | None, int, str]
"""Query id, seed (None for a round of a walk or a measurement), index, and the name of any
condition."""
AGAIN = "+"
"""Ends the condition of a draw that stands in for a stored one whose length does not suit."""
NOTES, PREFILLED = "notes", "prefilled"
USAGE = {
    "total": "usage",
    "prompt": "prompt_usage",
    "reasoning": "reasoning_usage",
    "request": "request",
}
"""What a record calls each field of a `Usage`."""


def name_of(slot: Slot) -> str:
    return "{}/{}/{}/{}".format(*slot)


def slot_of(record: dict[str, Any]) -> Slot:
    query, given = record["query"], record.get("given", "")
    if "measurement" in record:
        return query, None, 0, given
    if "round" in record:
        return query, None, record["round"], given
    return query, record["seed"], record["index"], given


def names_of(record: dict[str, Any] | None) -> list[str]:
    """A damaged record goes with the notes, which are read at every opening."""
    try:
        if record is None or "notes" in record:
            return [NOTES]
        if "rendered" in record:
            return [str(record["query"]), *[PREFILLED] * bool(record.get("prefill"))]
        return [name_of(slot_of(record))]
    except KeyError:
        return [NOTES]


def item_of(record: dict[str, Any]) -> Any:
    if "measurement" in record:
        return record["measurement"]
    if "round" in record:
        leaves = [
            Draw(text, finish, tuple(tokens), probability)
            for tokens, text, finish, probability in record["leaves"]
        ]
        pieces = {int(token): piece for token, piece in record["pieces"].items()}
        return Round(leaves, record["positions"], record["finished"], pieces, record["vocabulary"])
    usage = {field: record[name] for field, name in USAGE.items() if name in record}
    return Draw(
        text_of(record["text"]),
        record["finish"],
        tuple(record.get("tokens", ())),
        record.get("probability"),
        reasoning=text_of(record.get("reasoning")),
        usage=Usage(**usage),
        room=record.get("room", ""),
    )


def query_record(query: Query, rendered: Rendered) -> dict[str, Any]:
    named = asdict(replace(query, limit_by="", settled=None))  # neither is a part of its id
    asked = {name: x for name, x in named.items() if x or name in ("prompt", "prefill")}
    return {"query": query.id, **asked, "rendered": rendered.text, "tokens": rendered.tokens}


def item_record(slot: Slot, item: Draw | Round | dict[str, Any]) -> dict[str, Any]:
    query, seed, index, given = slot
    record: dict[str, Any] = {"query": query, **({"given": given} if given else {})}
    if isinstance(item, dict):
        return record | {"measurement": item}
    if isinstance(item, Round):
        leaves = [(x.tokens, x.text, x.finish, x.probability) for x in item.leaves]
        return record | {"round": index, **item._asdict(), "leaves": leaves}
    record |= {"seed": seed, "index": index, "text": item.text, "finish": item.finish}
    extras = {n: getattr(item, n) for n in ("tokens", "probability", "reasoning", "room")}
    extras |= {name: getattr(item.usage, field) for field, name in USAGE.items()}
    return record | {name: value for name, value in extras.items() if value}
