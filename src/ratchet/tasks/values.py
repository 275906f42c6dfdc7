"""The canonical value of a structured reply, which verifiers, grading and votes all share."""

import json
import re
import zlib
from contextlib import suppress
from dataclasses import is_dataclass
from datetime import UTC, datetime
from decimal import Context, Decimal
from typing import Any

from ratchet.answers.objects import canonical, parsed, written
from ratchet.tasks.schemas import adapter, with_defaults

_LONG_NUMBER = re.compile(r"[\d.]{16}")
_PLAIN = str, int, float, Decimal, list, set, frozenset, dict, type(None)

Types = set[tuple[str, str]]
"""The path and the class of each value that JSON has no type for, such as a model or a date."""


def value_of(text: str, schema: str, kind: Any) -> tuple[str, str]:
    """Return the canonical JSON of a valid reply, and its answer.

    Two replies have one answer exactly when they parse to equal objects. The JSON is the reply's
    own wherever the canonical one would parse to another object, as it does under a validator that
    converts units.
    """

    def parse(text: str) -> tuple[str, Types]:
        types: Types = set()
        value = plain(validated(text, kind), types) if kind else with_defaults(text, schema)
        return written(value), types

    record, types = parse(text)
    answer = by_value(record)
    try:
        again, types_again = parse(record)
    except Exception:  # a default need not be valid, and validators may raise anything
        return text, answer
    if types != types_again:  # the JSON alone does not say which member of a union this is
        return text, f"{answer} #{zlib.crc32(repr(sorted(types)).encode()):x}"
    return record if by_value(again) == answer else text, answer


def by_value(text: str) -> str:
    """Return JSON with sorted keys and one spelling for each number, so that 12 is 12.0."""

    def number(digits: str) -> int | Decimal:
        exact = Decimal(digits).normalize(Context(prec=len(digits)))
        return int(exact) if exact.adjusted() < 300 and exact == int(exact) else exact

    return canonical(json.loads(text, parse_float=number))


def validated(text: str, kind: Any) -> Any:
    """Parse JSON into a Python type. A `Decimal` keeps the digits that a float would lose."""
    value = adapter(kind).validate_json(text)
    if _LONG_NUMBER.search(text):
        with suppress(ValueError):
            exact = adapter(kind).validate_json(json.dumps(parsed(text), default=str))
            if json.loads(as_json(exact)) == json.loads(as_json(value)):  # no number became text
                return exact
    return value


def as_json(value: Any) -> str:
    """Write a Python object as the JSON from which its type would read it."""
    return written(plain(value, set()))


def plain(value: Any, types: Types, path: str = "") -> Any:
    """Return an object as JSON values, and add to `types` the classes that are lost by that."""
    if not isinstance(value, _PLAIN):
        types.add((path, type(value).__qualname__))
    if hasattr(value, "get_secret_value"):
        value = value.get_secret_value()
    if getattr(value, "__pydantic_root_model__", False):
        return plain(value.root, types, path)
    if hasattr(value, "model_fields_set"):
        value = _fields(value)
    elif is_dataclass(value):
        value = {name: getattr(value, name) for name in value.__dataclass_fields__}
    if isinstance(value, dict):
        return {str(plain(k, types)): plain(x, types, f"{path}.{k}") for k, x in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, types, f"{path}.{index}") for index, item in enumerate(value)]
    if isinstance(value, set | frozenset):
        return sorted((plain(item, types, path) for item in value), key=canonical)
    if isinstance(value, datetime) and value.tzinfo:
        value = value.astimezone(UTC)
    if isinstance(value, Decimal):
        return value
    return adapter(Any).dump_python(value, mode="json", fallback=str)


def _fields(model: Any) -> dict[str, Any]:
    """Return a pydantic model's fields, under the names by which it reads them.

    A default that is made afresh each time, such as an id or a time, is left out.
    """
    fields = dict(model.model_extra or {})
    for name, field in type(model).model_fields.items():
        value, alias = getattr(model, name), field.validation_alias
        alias = getattr(alias, "choices", [alias])[0]
        is_made = field.default_factory and name not in model.model_fields_set
        if not is_made or value == field.get_default(
            call_default_factory=True, validated_data=vars(model)
        ):
            fields[alias if isinstance(alias, str) else name] = value
    return fields
