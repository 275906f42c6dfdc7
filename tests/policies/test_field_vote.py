import json
import math
import random
from itertools import product

import pandas as pd
import pytest
from pydantic import BaseModel, model_validator
from support.toys import assert_follows, script

import ratchet as rt

ANY = rt.Task("?", key="json")


def voted(*records, task=ANY, **limits):
    model = script(*(r if isinstance(r, str) else json.dumps(r) for r in records))
    return rt.solve(model, task, policy="field-vote", calls=len(records), **limits)


def majority(p, n):
    return sum(math.comb(n, k) * p**k * (1 - p) ** (n - k) for k in range(n // 2 + 1, n + 1))


def test_independent_fields_follow_the_closed_form():
    right, table = (0.7, 0.6, 0.8), {}
    for a, b, c in product((True, False), repeat=3):
        mass = math.prod(p if x else 1 - p for p, x in zip(right, (a, b, c), strict=True))
        table[json.dumps({"a": a, "in": {"b": b}, "list": [{"k": 1, "c": c}]})] = mass
    task = rt.Task("?", key="json", answer=next(iter(table)))
    runs = rt.run(rt.TableModel(table), task, "field-vote", calls=5, seeds=800)
    each = [majority(p, 5) for p in right]
    assert_follows(runs.frame["solved"], {True: math.prod(each), False: 1 - math.prod(each)})
    rates = runs.by_field.set_index("field")["rate"]
    assert list(rates[["a", "in.b", "list[].c"]]) == pytest.approx(each, abs=0.06)
    agreeing = {
        k: math.comb(5, k) * (0.7**k * 0.3 ** (5 - k) + 0.3**k * 0.7 ** (5 - k)) for k in (3, 4, 5)
    }
    assert_follows([round(r.fields["a"] * 6) for r in runs.receipts], agreeing)


def test_it_builds_a_record_that_no_draw_had():
    receipt = voted(
        {"a": 0, "b": 1, "c": 1}, {"a": 1, "b": 0, "c": 1.0}, {"a": 1, "b": 1, "c": 0}, "?"
    )
    assert receipt.value == {"a": 1, "b": 1, "c": 1} and receipt.status == "chosen"
    assert receipt.fields == dict.fromkeys("abc", 2 / 5) and receipt.chance == 2 / 5


def test_lists_are_aligned_before_their_items_vote():
    pen, ink, pad, junk = (
        {"name": n, "count": len(n) + at} for at, n in enumerate(["pen", "ink", "pad", "junk"])
    )
    receipt = voted(
        [ink, pad], [pen, junk, ink | {"count": 9}, pad], [pen, ink, pad | {"count": 0}]
    )
    assert receipt.value == [pen, ink, pad]
    assert receipt.fields == {
        "[]": 1 / 4,
        "[0].name": 2 / 4,
        "[0].count": 2 / 4,
        "[1].name": 3 / 4,
        "[1].count": 2 / 4,
        "[2].name": 3 / 4,
        "[2].count": 2 / 4,
    }


def test_a_long_list_survives_slips_in_every_draw():
    luck, truth = random.Random(0), [{"name": f"item {n}", "count": n % 3} for n in range(300)]
    draws = [[dict(item) for item in truth] for _ in range(5)]
    for place in reversed(range(300)):
        dropping, slipping = luck.sample(draws, 2)
        slipping[place]["count"] = 9
        del dropping[place]
    assert voted(*draws).value == truth


def test_the_commonest_order_wins():
    assert voted([*"cab"], [*"abc"], [*"bac"], [*"abc"]).value == [*"abc"]


def test_a_field_that_is_left_out_votes_with_null():
    records = [{"a": 1}, {"a": 1, "b": None}, {"a": 1}, {"a": 1, "b": "x"}, {"a": 1, "b": "x"}]
    receipt = voted(*records)
    assert receipt.value == {"a": 1} and receipt.fields["b"] == 3 / 6


def test_equal_draws_give_that_very_record():
    for record in ({}, [], {"a": [], "b": {}, "c": [None, None, 0, False, [1, 1], {"a.b": "é"}]}):
        receipt = voted(record, record, record)
        assert receipt.reply == json.dumps(record, ensure_ascii=False) and receipt.chance == 3 / 4


def test_a_record_that_does_not_validate_gives_way_to_the_nearest_drawn_one():
    class Bill(BaseModel):
        net: int
        tax: int
        total: int

        @model_validator(mode="after")
        def adds_up(self):
            assert self.net + self.tax == self.total
            return self

    drawn = [(5, 5, 10), (7, 3, 10), (1, 2, 3), (1, 9, 10), (1, 2, 3)]
    records = [dict(zip(Bill.model_fields, each, strict=True)) for each in drawn]
    receipt = voted(*records, task=rt.Task("?", schema=Bill))
    assert receipt.value == Bill(net=1, tax=2, total=3)
    assert receipt.fields == pytest.approx({"net": 3 / 6, "tax": 2 / 6, "total": 2 / 6})


def test_only_calls_of_the_winning_tool_vote_on_its_arguments():
    task = rt.Task("?", tools=[{"name": "a"}, {"name": "b"}])
    calls = [
        {"name": name, "arguments": {"x": x}}
        for name, x in zip("bbaaa", [1, 1, 1, 2, 2], strict=True)
    ]
    assert voted(*calls, task=task).value == {"name": "a", "arguments": {"x": 2}}
    words = voted("No.", calls[0], "no", task=task)
    assert (words.answer, words.fields, words.chance) == ("no", {}, 2 / 4)


def test_a_screen_keeps_a_draw_from_voting():
    receipt = voted({"a": 9}, {"a": 9}, {"a": 1}, screen=lambda reply: "9" not in reply)
    assert receipt.value == {"a": 1}


def test_sure_stops_early_or_names_the_doubtful_fields():
    same = {"a": 1, "b": 1}
    assert voted(*[same] * 9, sure=0.75).generations == 3
    assert voted(same | {"b": 2}, *[same] * 8, sure=0.75).generations == 7
    receipt = voted(*({"a": 1, "b": n} for n in range(9)), sure=0.75)
    assert (receipt.status, receipt.value, receipt.doubtful) == ("abstained", None, ("b",))
    assert receipt.generations == 3 and "in doubt: b" in repr(receipt)


def test_a_limit_on_draws_leaves_a_record_with_its_doubts():
    receipt = voted({"a": 2}, *[{"a": 1}] * 8, sure=0.75, generations=3)
    assert receipt.doubtful == ("a",) and receipt.leader == '{"a": 1}'


def test_it_needs_a_form():
    with pytest.raises(rt.InputError, match="needs a schema, tools or the key json"):
        rt.solve(script(), rt.Task("?"), policy="field-vote")


class Parcel(BaseModel):
    to: str
    zip: str
    kilos: int
    tags: list[str]


GOLD = {"to": "Ann", "zip": "0150", "kilos": 7, "tags": ["a"]}


@pytest.fixture
def unsure():
    records = [
        {"to": "Ann", "zip": f"{n}", "kilos": n, "tags": ["a", *"bc"[: max(0, n - 1)]]}
        for n in range(3)
    ]
    task = rt.Task("Where?", schema=Parcel, answer=GOLD)
    return rt.run(script(*map(json.dumps, records)), task, "field-vote", sure=0.75, calls=3)


def fill(sheet, verdicts, feedback):
    frame = pd.read_csv(sheet, dtype=str)
    frame.assign(verdict=verdicts, feedback=feedback).to_csv(sheet, index=False)
    return list(frame["reply"])


def test_a_person_confirms_and_corrects_the_doubtful_fields(unsure, tmp_path):
    sheet = tmp_path / "fields.csv"
    assert list(unsure.review(sheet).waiting.values()) == [3]
    asked = fill(sheet, ["no", "no", "yes"], ["zip: 0150", "kilos: 7", "# a remark"])
    assert asked == ['zip: "0"', "kilos: 0", 'tags: ["a"]']
    unsure.save(tmp_path / "runs.jsonl")
    for runs in (unsure, rt.read_runs(tmp_path / "runs.jsonl")):
        done = runs.review(sheet)
        (receipt,) = done.receipts
        assert (receipt.data, receipt.status, receipt.doubtful) == (GOLD, "chosen", ())
        assert receipt.fields == {"to": 0.75, "zip": 1, "kilos": 1, "tags": 1}
        assert (
            done.frame["solved"].all() and (done.by_field["rate"] == 1).all() and not done.waiting
        )


def test_a_remark_is_no_correction_and_a_correction_must_validate(unsure, tmp_path):
    sheet = tmp_path / "fields.csv"
    unsure.review(sheet)
    fill(sheet, ["no", "no", "yes"], ["# that is the old zip: it moved", "kilos: 7", ""])
    half = unsure.review(sheet)
    assert (half.receipts[0].status, half.receipts[0].doubtful) == ("abstained", ("zip",))
    fill(sheet, ["no", "no", "yes"], ["zip: 0150", "kilos: 7", ""])
    assert half.review(sheet).receipts[0].data == GOLD
    fill(sheet, ["yes", "no", "yes"], ["", "kilos: 7.5", ""])
    with pytest.raises(rt.InputError, match=r"fields\.csv:3: with its corrections.*kilos"):
        unsure.review(sheet)


def test_a_calibration_holds_it_to_its_threshold():
    model = rt.TableModel({'{"a": 1}': 0.6, '{"a": 2}': 0.4})
    tasks = [rt.Task(f"q{n}", key="json", answer={"a": 1}) for n in range(300)]
    sure = rt.calibrate(rt.run(model, tasks, "field-vote"), error=0.2)
    again = rt.run(model, tasks, "field-vote", sure=sure)
    assert 0 < sure.coverage < 1 and again.frame["answer"].notna().mean() == pytest.approx(
        sure.coverage
    )
    assert all(bool(r.doubtful) == (r.status == "abstained") for r in again.receipts)


def corrected(tmp_path, drawn, verdict, feedback, schema=None):
    replies = [json.dumps({"total": value}) for value in drawn]
    task = rt.Task("?", schema=schema or {"type": "object"})
    runs = rt.run(script(*replies), task, "field-vote", sure=0.75, calls=3)
    runs.review(tmp_path / "s.csv")
    fill(tmp_path / "s.csv", [verdict], [feedback])
    return runs.review(tmp_path / "s.csv").receipts[0].data["total"]


@pytest.mark.parametrize(
    ("drawn", "feedback", "value"),
    [
        *(([1, 2, 3], typed, 125) for typed in ("125", "Total: 125", "total = 125", " total:125")),
        ([1, 2, 3], "total: 12,5", 12.5),
        ([1, 2, 3], "total: None", None),
        (["a", "b", "c"], "NULL", None),
        (["a", "b", "c"], "total: 007", "007"),
        (["a", "b", "c"], 'total: "None"', "None"),
        ([None, 2, 3], "total: 12,5", 12.5),
        ([None, "b", "c"], "total: Acme", "Acme"),
        ([True, None, 3], "FALSE", False),
    ],
)
def test_a_correction_is_used_however_it_is_typed(tmp_path, drawn, feedback, value):
    assert corrected(tmp_path, drawn, "no", feedback) == value


@pytest.mark.parametrize(
    ("drawn", "verdict", "feedback"),
    [
        ([1, 2, 3], "yes", "total: 125"),
        ([1, 2, 3], "", "total: 125"),
        ([1, 2, 3], "no", "1,250"),
        ([None, 2, 3], "no", "total: 1,250"),
        ([1, 2, 3], "no", "total: about 12"),
        ([1, 2, 3], "no", "sum: 12"),
        (["a", "b", "c"], "no", "wrong vendor"),
    ],
)
def test_or_else_it_is_refused_with_its_line(tmp_path, drawn, verdict, feedback):
    with pytest.raises(rt.InputError, match=r"s\.csv:2: the feedback"):
        corrected(tmp_path, drawn, verdict, feedback)


def test_a_field_that_was_asked_in_another_spelling_keeps_its_verdict(tmp_path):
    assert corrected(tmp_path, [1, 2, 3], "no", "125") == 125
    replies = [json.dumps({"total": value}) for value in (1.0, 2.0, 3.0)]
    runs = rt.run(script(*replies), rt.Task("?", key="json"), "field-vote", sure=0.75, calls=3)
    assert runs.review(tmp_path / "s.csv").receipts[0].data == {"total": 125}
