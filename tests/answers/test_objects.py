import json
import random

import pytest

from ratchet import answers
from ratchet.answers.objects import aligned, name_of, shares_right, steps_of

PLAIN = '{"a": 1, "b": ["x", {"c": null}]}'


@pytest.mark.parametrize(
    "reply",
    [
        '{"b":["x",{"c":null}],"a":1}',
        json.dumps(json.loads(PLAIN), indent=4).replace("\n", "\r\n"),
        f"```json\n{PLAIN}\n```",
        f"Here it is, for x in [0, 1) and {{braces}}:\n```\n{PLAIN}\n```\nSee [1].",
        f'<think>It may be {{"a": 2</think>{PLAIN}',
        f'First I had {{"a": 2}}. No: {PLAIN}',
        PLAIN.replace("x", r"\u0078"),
    ],
)
def test_the_object_is_found_whatever_its_layout(reply):
    assert answers.json(reply) == PLAIN


def test_nothing_else_is_merged():
    values = ["1", "1.0", '"1"', "true", "null", '"a"', '"A"', '"a "', '"<s>a</s>"', '"</think>a"']
    values += ["[1, 2]", "[2, 1]", "0.1", "0.10000000000000000001", str(2**53), str(2**53 + 1)]
    keys = [answers.json(f'{{"v": {value}}}') for value in values] + [answers.json("{}")]
    assert None not in keys and len(set(keys)) == len(keys)


@pytest.mark.parametrize(
    "reply",
    [
        "no object",
        "42",
        '{"outer": {"inner": 1},}',
        '{"outer": {"inner": 1}, "cut": ',
        '[1, {"inner": 1}',
        "{'outer': {\"inner\": 1}}",
        '{"a": 1, "a": 2}',
        '{"a": NaN}',
        '{"a": 1e999}',
        '{"a": 1e-99999999999999999999}',
        '{"a": ' * 65 + "1" + "}" * 65,
        pytest.param("[" * 200_000, id="deep"),
        pytest.param('{"a" ' * 100_000, id="many openings"),
    ],
)
def test_what_is_broken_has_no_answer_and_nor_has_a_part_of_it(reply):
    assert answers.json(reply) is None


def test_a_key_is_json_of_the_same_value():
    luck = random.Random(0)

    def value(depth):
        if depth and luck.random() < 0.7:
            inner = [value(depth - 1) for _ in range(luck.randrange(4))]
            return luck.choice([inner, {text(): each for each in inner}])
        return luck.choice([text(), luck.random() * 1e20, luck.randrange(99), None, True])

    def text():
        return "".join(luck.choices('{}[]"\\\n:, é😀`', k=luck.randrange(6)))

    for _ in range(300):
        record = {"v": value(4)}
        assert json.loads(answers.json(f"Sure! {json.dumps(record)} Done.")) == record


@pytest.mark.parametrize("steps", [(), ("a", 0, "b"), (3,), ("0",), ('a.b["c"]', "", "é ü")])
def test_a_fields_name_leads_back_to_it(steps):
    assert steps_of(name_of(steps)) == steps


def test_like_items_are_aligned_past_a_gap_and_a_slip():
    pen, ink, pad = ({"name": name, "count": 2} for name in ("pen", "ink", "pad"))
    slots = aligned([[pen, ink, pad], [ink, pad | {"count": 3}], [pad, pen, ink]])
    assert slots == [{0: 0, 2: 1}, {0: 1, 1: 0, 2: 2}, {0: 2, 1: 1, 2: 0}]


def test_one_lost_item_does_not_make_the_others_wrong():
    items = [{"name": name, "count": count} for count, name in enumerate("abcd")]
    found = {"total": 6.0, "items": items[1:], "extra": 1}
    assert shares_right(found, {"total": 6, "items": items, "note": None}) == {
        "total": 1,
        "items[].name": 0.75,
        "items[].count": 0.75,
        "note": 1,
        "extra": 0,
    }
