"""A structured reply has one canonical value, which grading and votes share."""

import json
import random
from datetime import date, datetime
from decimal import Decimal
from itertools import combinations
from typing import Annotated, Literal
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, Field, SecretStr, create_model, field_validator, model_validator
from support.chat_server import completion
from support.toys import script

import ratchet as rt


class Credit(BaseModel):
    side: Literal["credit"] = "credit"
    cents: int = 5


class Debit(BaseModel):
    side: Literal["debit"] = "debit"
    cents: int = 5


class Metres(BaseModel):
    size: int = Field(validation_alias="m")


class Feet(BaseModel):
    size: int = Field(validation_alias="ft")


class Small(BaseModel):
    n: int = Field(lt=10)


class Clamped(BaseModel):
    n: Annotated[int, Field(ge=10)]
    _clamp = field_validator("n")(lambda n: n % 10)


Entry = Annotated[Credit | Debit, Field(discriminator="side")]
FIELDS = [
    (int, 1, ["1", "1.0", '"1"', "2"]),
    (float, 0, ["0", "-0.0", "12", "12.0", "1.2e1", "0.5"]),
    (
        Decimal,
        Decimal("12.5"),
        ['"12.50"', "12.5", '"12.5"', '"1E+2"', "100", '"0.10000000000000000001"', "0.1"],
    ),
    (date, date(2020, 1, 1), ['"2020-01-01"', '"2020-01-01T00:00:00"', '"2020-01-02"']),
    (
        datetime | None,
        None,
        ["null", '"2020-01-01T12:00:00Z"', '"2020-01-01T13:00:00+01:00"', '"2020-01-01T12:00:00"'],
    ),
    (int | str, "1", ["1", '"1"', '"a"', '"A"']),
    (str | float, "x", ["0.12345678901234567891", '"0.12345678901234567891"', '"x"']),
    (bool, True, ["true", '"yes"', "0", "false"]),
    (set[int], frozenset(), ["[]", "[1, 9]", "[9, 1, 1]", "[1]"]),
    (list[int], [], ["[]", "[1, 2]", "[2, 1]"]),
    (dict[str, int], {}, ["{}", '{"a": 1, "b": 2}', '{"b": 2, "a": 1}']),
    (SecretStr, SecretStr("a"), ['"a"', '"b"']),
    (
        Entry,
        Credit(),
        ['{"side": "credit"}', '{"side": "debit"}', '{"cents": 5, "side": "debit", "x": 1}'],
    ),
    (Metres | Feet | None, None, ['{"m": 3}', '{"ft": 3}', '{"m": 3.0}']),
    (Small | Clamped | None, None, ['{"n": 3}', '{"n": 13}', '{"n": 23}']),
]


def made_up(luck):
    """A model of two or three fields, and a function that writes a reply to it."""
    fields, spellings = {}, {}
    for number, (kind, default, values) in enumerate(luck.sample(FIELDS, luck.randint(1, 3))):
        alias = luck.choice([None, "alias", "validation_alias", "serialization_alias"])
        settings = {alias: f"Other{number}"} if alias else {}
        settings |= luck.choice(
            [{}, {"default": default}, {"default_factory": lambda x=default: x}]
        )
        fields[f"f{number}"] = kind, Field(**settings)
        name = f"Other{number}" if alias in ("alias", "validation_alias") else f"f{number}"
        may_lack = any(setting.startswith("default") for setting in settings)
        spellings[name] = values + [None] * may_lack

    def reply():
        chosen = [(name, luck.choice(values)) for name, values in spellings.items()]
        luck.shuffle(chosen)
        return "{" + ", ".join(f'"{name}": {value}' for name, value in chosen if value) + "}"

    return create_model("Record", **fields), reply


@pytest.mark.filterwarnings("ignore::pydantic.json_schema.PydanticJsonSchemaWarning")
def test_two_replies_are_one_answer_exactly_when_they_parse_to_equal_objects():
    merged = 0
    for seed in range(150):
        kind, reply = made_up(random.Random(seed))
        replies = sorted({reply() for _ in range(14)})
        task = rt.Task("?", schema=kind, answer=replies[0])
        objects = {text: kind.model_validate_json(text) for text in replies}
        receipt = rt.solve(script(*replies), task, policy="vote", calls=len(replies))
        for a, b in combinations(receipt.events, 2):
            is_equal = objects[a.text] == objects[b.text]
            assert a.answer and (a.answer == b.answer) == is_equal, (seed, a.text, b.text)
            merged += is_equal
        for text in replies:
            assert bool(task.truth(text)) == (objects[text] == objects[replies[0]]), (seed, text)
            built = rt.solve(script(text), task, policy="field-vote", calls=1)
            assert built.value == objects[text], (seed, text)
    assert merged > 300


def is_right(reply, **task):
    return rt.solve(lambda _: reply, rt.Task("?", **task), calls=1).accepted


def value_of(reply, **task):
    return rt.solve(lambda _: reply, rt.Task("?", **task), policy="vote", calls=1).value


def test_a_decimal_keeps_every_digit_and_its_spellings_vote_together():
    kind, exact = create_model("Sum", x=(Decimal, ...)), "0.123456789012345678"
    assert value_of(f'{{"x": {exact}}}', schema=kind).x == Decimal(exact)
    assert is_right(f'{{"x": {exact}}}', schema=kind, answer=kind(x=exact))
    assert not is_right(f'{{"x": {exact}1}}', schema=kind, answer=kind(x=exact))
    replies = [f'{{"x": {x}}}' for x in ("99", "99", '"12.50"', "12.5", '"12.5"')]
    for policy in ("vote", "field-vote"):
        receipt = rt.solve(script(*replies), rt.Task("?", schema=kind), policy=policy, calls=5)
        assert receipt.value.x == Decimal("12.5")


def test_a_gold_instance_is_read_under_its_aliases():
    assert is_right('{"m": 3}', schema=Metres, answer=Metres(m=3))


def test_a_default_that_is_made_afresh_splits_no_answer():
    class Order(BaseModel):
        id: UUID = Field(default_factory=uuid4)
        at: datetime = Field(default_factory=datetime.now)
        n: int

    assert is_right('{"n": 1}', schema=Order, answer=Order(n=1))


def test_a_validator_that_converts_is_applied_once():
    class Price(BaseModel):
        cents: int
        _convert = field_validator("cents")(lambda euros: 100 * euros)

    task = rt.Task("?", schema=Price)
    assert rt.solve(lambda _: '{"cents": 2}', task, policy="field-vote").value.cents == 200


def test_a_json_schemas_defaults_are_filled_in_from_the_member_that_fits():
    def member(name, default):
        return {"properties": {"kind": {"const": name}, name: {"default": default}}}

    item = {"anyOf": [member("a", 1), member("b", 2)]}
    schema = {"type": "array", "items": {"$ref": "#/$defs/item"}, "$defs": {"item": item}}
    assert value_of('[{"kind": "b"}]', schema=schema) == [{"kind": "b", "b": 2}]
    assert is_right('[{"kind": "b", "b": 2.0}]', schema=schema, answer=[{"kind": "b"}])


@pytest.mark.parametrize(
    ("rule", "valid", "invalid"),
    [
        ({"pattern": r"^\p{L}+$"}, '"Ålesund"', '"123"'),
        ({"multipleOf": 0.01}, "19.99", "19.995"),
        ({"dependencies": {"a": {"required": ["b"]}, "c": ["d"]}}, '{"c": 1, "d": 2}', '{"c": 1}'),
    ],
)
def test_a_json_schema_means_what_its_standard_says(rule, valid, invalid):
    schema = {"$schema": "http://json-schema.org/draft-07/schema#", "properties": {"x": rule}}
    assert value_of(f'{{"x": {valid}}}', schema=schema) == {"x": json.loads(valid)}
    assert value_of(f'{{"x": {invalid}}}', schema=schema) is None


def brew(tea: str, cups: int = 1):
    pytest.fail("a tool was run")


def call(tea, **more):
    return {"name": "brew", "arguments": {"tea": tea, **more}}


@pytest.mark.parametrize("tool", [brew, *json.loads(rt.Task("?", tools=[brew]).form.tools)])
def test_parallel_calls_have_no_order_and_their_defaults(tool):
    task = {"tools": [tool], "answer": [call("green"), call("black", cups=2)]}
    assert is_right(json.dumps([call("black", cups=2), call("green", cups=1)]), **task)
    assert not is_right(json.dumps([call("green", cups=2), call("black")]), **task)
    assert not is_right(json.dumps([call("green"), *task["answer"]]), **task)


def test_a_pydantic_tools_own_validators_are_run():
    class Stay(BaseModel):
        first: int
        last: int

        @model_validator(mode="after")
        def in_order(self):
            assert self.first <= self.last
            return self

    def stay(**days):
        return value_of(json.dumps({"name": "Stay", "arguments": days}), tools=[Stay])

    assert stay(first=2, last=9) and stay(first=9, last=2) is None


def test_a_server_s_words_neither_double_a_call_nor_cut_a_record(mock_server):
    def value(message, **task):
        mock_server.respond = lambda body: completion(message)
        model = rt.load("m", server=mock_server.url)
        return rt.solve(model, rt.Task("?", **task), policy="vote", calls=1).value

    made = {"content": f"I send {json.dumps(call('a'))}.", "tool_calls": [{"function": call("a")}]}
    assert value(made, tools=[brew]) == call("a", cups=1)
    record = {"tip": "End with </think> first."}
    for text in ("{}", "Here: {}", "<think>Hm.</think>{}", "Hm.</think>{}"):
        assert value(text.format(json.dumps(record)), schema={"type": "object"}) == record


def test_a_long_decimal_keeps_its_digits_in_a_call_and_in_plain_data():
    def pay(amount: Decimal):
        """Pay."""

    class Payment(BaseModel):
        amount: Decimal

    digits = "1.000000000000000001"
    call = {"text": "", "tool_calls": [{"name": "pay", "arguments": {"amount": digits}}]}
    called = rt.solve(lambda prompt: call, rt.Task("?", tools=[pay]), policy="vote")
    assert called.value["arguments"] == {"amount": Decimal(digits)}
    assert called.data["arguments"] == {"amount": digits}
    task = rt.Task("?", schema=Payment)
    assert rt.solve(lambda p: f'{{"amount": {digits}}}', task, policy="vote").data == {
        "amount": digits
    }
