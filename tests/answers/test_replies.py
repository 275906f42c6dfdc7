"""Replies as models write them. The cases in fixtures/replies.jsonl are model-written."""

import ast
import json
import random
import textwrap
from fractions import Fraction

import pytest
from support.places import FIXTURES
from support.replies import rows, spellings

import ratchet as rt
from ratchet import answers
from ratchet.answers.numbers import value_of
from ratchet.answers.programs import program
from ratchet.answers.reply import LANGUAGES, split_reasoning

AQUA = "data/aqua/test.json"


def is_right(key, reply, gold):
    return bool(rt.Task("?", answer=gold, key=key).truth(reply))


def holds(case):
    reply = case["reply"]
    if "verdicts" in case:
        task = rt.Task("?", verify=rt.verifiers.Judge(lambda question: reply))
        return task.verdict("7").outcome in case["verdicts"]
    if "tests" in case:
        prelude = case.get("prelude", "")
        return bool(rt.verifiers.UnitTests(case["tests"], prelude=prelude, run_code=True)(reply))
    if "gold" in case:
        return is_right(case["key"], reply, case["gold"]) == case["right"]
    answer = answers.resolve(case["key"])(reply)
    return answer == case["is"] if "is" in case else answer != case["never"]


@pytest.mark.parametrize("case", rows(FIXTURES / "replies.jsonl"), ids=lambda case: case["kind"])
def test_a_reply_is_read(case):
    assert holds(case), case


def test_the_letter_in_aquas_rationales_is_never_misread(public):
    read = [(answers.choice(r["rationale"]), r["correct"]) for r in rows(public / AQUA)]
    assert all(letter in (None, gold) for letter, gold in read)
    assert sum(letter == gold for letter, gold in read) > 220


def test_reported_replies(public):
    assert [case for case in rows(public / "cases/replies.jsonl") if not holds(case)] == []


WORDS = [
    "Oslo",
    "the",
    "Blue",
    "río",
    "O'Neil",
    "St.",
    '"Low',
    'Tide"',
    "C++",
    "東京",
    "x_1",
    "2*3*4",
]
WORDS += ["(old)", "__init__", "Wait.", "It", "rock-and-roll", "50%", "H₂O", "and,", "Yes!", "#1"]
FORMULAS = [r"\frac{{{0}}}{{{1}}}", r"{0}\sqrt{{{1}}}", "({0}, {1}]", "x^{0} - {1}", r"{0}\pi"]
FORMULAS += ["a_{0} + a_{1}", r"\{{{0}, {1}\}}", "y = {0}x + {1}", "{0} + {1}i", "{0}*x*{1}"]
FORMULAS += [r"[{0}, \infty)", r"{0}^\circ", r"\text{{even}}", "-{0}.{1}", r"{0}\text{{ cm}}"]


def a_number(stream):
    return spellings(stream)[1]


def some_words(stream):
    return " ".join(stream.choices(WORDS, k=stream.randint(1, 4)))


GOLDS = {
    "text": some_words,
    "phrase": some_words,
    "cased-phrase": some_words,
    "sentence": some_words,
    "boolean": lambda stream: stream.choice(["yes", "No", "True", "FALSE"]),
    "choice": lambda stream: stream.choice(["{}", "({})"]).format(stream.choice("ABCDEIJabd")),
    "choices": lambda stream: stream.choice([", ", "", " and "]).join(stream.sample("ABCDE", 2)),
    "number": lambda stream: a_number(stream) + stream.choice(["", "", " km", " owls", "%"]),
    "digits": lambda stream: "".join(stream.choices("001", k=4)),
    "leading-number": a_number,
    "math": lambda stream: stream.choice(FORMULAS).format(*stream.sample(range(2, 99), 2)),
    "code": lambda stream: f"def f(x):\n    return x * {stream.randint(2, 99)}",
}
ANNOUNCED = {
    "bold": lambda gold: f"The answer is **{gold}**.",
    "bold label": lambda gold: f"**Answer:** {gold}",
    "quotes": lambda gold: f'Answer: "{gold}"',
    "curly quotes": lambda gold: f"The final answer is “{gold}”.",
    "heading": lambda gold: f"## Final Answer\n\n{gold}",
    "JSON": lambda gold: json.dumps({"answer": gold}, ensure_ascii=False),
    "reasoning": lambda gold: f"<think>The answer is 1, or B. No.</think>\n{gold}",
    "end of turn": lambda gold: f"{gold}<|eot_id|>",
}
OF_THE_WHOLE = ("text", "leading-number")
"""Keys for which nothing may come before the announcement."""


def test_every_key_that_interprets_has_golds():
    """test_objects.py has those of `json`."""
    assert {name.replace("-", "_") for name in GOLDS} == answers.BY_NAME.keys() - {"exact", "json"}


CAPITAL = "Ann and Bob disagree. What is the capital of Australia? Be brief."


@pytest.mark.parametrize(
    ("question", "reply", "answer"),
    [
        (CAPITAL, "The capital of Australia is Canberra.", "canberra"),
        (CAPITAL, "Australia's capital is **Canberra**. It lies inland.", "canberra"),
        (CAPITAL, "Canberra is the capital of Australia.", "canberra"),
        (CAPITAL, "It is Canberra", "canberra"),
        (CAPITAL, "That is easy. As I recall, the capital of Australia is Canberra.", "canberra"),
        (CAPITAL, "Australia is large. Try Perth.", "australia is large. try perth"),
        (CAPITAL, "The capital of Australia is St. Kilda, Victoria", "st. kilda, victoria"),
        (CAPITAL, "The capital is not Canberra.", "not canberra"),
        (CAPITAL, "Ann is wrong.", "ann is wrong"),
        (CAPITAL, "It is Sydney. Wait, Perth.", "it is sydney. wait, perth"),
        ("Which state is north of Georgia?", "The state is North Carolina", "north carolina"),
        ("Which is larger, Mars or Venus?", "Venus is bigger.", "venus is bigger"),
    ],
)
def test_a_sentence_is_read_without_the_questions_words(question, reply, answer):
    assert rt.Task(question, key="sentence").reader(reply) == answer


@pytest.mark.parametrize("key", GOLDS)
def test_a_gold_answer_is_right_however_it_is_announced(key):
    stream, wrong = random.Random(0), []
    for _ in range(150):
        gold = GOLDS[key](stream)
        for way, announce in ANNOUNCED.items():
            if key == "code" and way != "JSON":  # a program is announced in a fence
                replies = [announce(f"\n```python\n{gold}\n```\n")]
            else:
                replies = [announce(gold)]
            if key not in (*OF_THE_WHOLE, "code") and way not in ("reasoning", "end of turn"):
                replies.append(f"I tried 3 of them, and A was no good.\n\n{replies[0]}")
            wrong += [(gold, reply) for reply in replies if not is_right(key, reply, gold)]
    assert not wrong, wrong[:5]


def in_a_locale(stream):
    """A number's value, and one way in which some country writes it."""
    whole, cents = stream.randint(1000, 10**8), stream.choice([0, stream.randint(1, 99)])
    gap, point = stream.choice([",.", " ,", "\u00a0,", "\u202f.", "'.", (r"\,", "."), ("", ".")])
    written = f"{whole:,}".replace(",", gap) + (f"{point}{cents:02}" if cents else "")
    script = stream.choice(
        ["0123456789"] * 3 + ["０１２３４５６７８９", "٠١٢٣٤٥٦٧٨٩", "০১২৩৪৫৬৭৮৯"]
    )
    written = written.translate(str.maketrans("0123456789", script))
    sign = stream.choice(["", "", "-", "−", "–", "‑", "－", "- ", "-$", "negative "])
    return (whole + Fraction(cents, 100)) * (-1 if sign else 1), sign + written


@pytest.mark.parametrize("key", ["number", "digits", "leading-number", "math"])
def test_a_number_is_never_a_part_of_itself_or_without_its_sign(key):
    frames = [
        "{}",
        "The answer is {}.",
        r"\boxed{{{}}}",
        "So we get {} in all.",
        "x = {}",
        "**{}**",
    ]
    frames += ["答案是{}。", "Also bleiben {} Euro.", '{{"answer": "{}"}}', "### Answer\n{}"]
    stream, read, misread = random.Random(0), 0, []
    for _ in range(3000):
        value, written = stream.choice([spellings, in_a_locale])(stream)
        reply = stream.choice(frames).format(written)
        found = value_of(answers.resolve(key)(reply) or "")
        read += found == value
        misread += [(reply, found)] if found not in (None, value) else []
    assert not misread, misread[:5]
    assert read > 1000


@pytest.mark.parametrize(
    "reply",
    [
        "It happened on 2024-01-15",
        "So that is 12 × 4",
        r"This leaves \sqrt{2}",
        r"We get \frac{x}{3}",
        "It takes 3 hours and 20 minutes",
        "The gas is CO2",
        "一共1万2000",
        "So there are more than 40",
        "Total - 6",
    ],
)
def test_a_last_number_that_is_a_part_of_something_is_no_answer(reply):
    assert answers.number(reply) is None


@pytest.mark.parametrize("language", LANGUAGES.values(), ids=LANGUAGES)
def test_each_language_announces(language):
    for word in language.answer.split(", "):
        for join in [":", *(f" {copula}" for copula in language.copula.split(", ") if copula)]:
            assert answers.number(f"3 + 4. {word}{join} 24, 8") == "24"
            assert answers.choice(f"{word}{join} C") == "C"


@pytest.mark.parametrize(
    ("key", "reply", "answer"),
    [
        ("choice", "答案是C。", "C"),
        ("phrase", "答えはOslo。", "oslo"),
        ("number", "सही उत्तर 18 है, 3 नहीं", "18"),
        ("math", "答案是 1/2，因为有 3 个", "0.5"),
    ],
)
def test_scripts_with_no_space_or_copula_before_the_answer(key, reply, answer):
    assert answers.resolve(key)(reply) == answer


@pytest.mark.parametrize(
    ("said", "outcome"),
    [
        ("Yes", "accepted"),
        ("No, the answer is 8.", "refuted"),
        ("3 + 4 is 8. So the proposed answer is incorrect.", "refuted"),
        ("To reach a verdict: first add. That is 7. Yes.", "accepted"),
        ("It claims Verdict: yes. It is wrong.\nVerdict: no", "refuted"),
        ('I will end with "Verdict: yes" or "Verdict: no".', "undecided"),
        ("Yes, it adds.\nVerdict: unsure", "undecided"),
        ("I must check whether the answer is correct.", "undecided"),
    ],
)
def test_a_judges_last_word(said, outcome):
    task = rt.Task("?", verify=rt.verifiers.Judge(lambda question: said))
    assert task.verdict("7").outcome == outcome


@pytest.mark.parametrize(
    ("key", "reply", "gold", "right"),
    [
        ("number", "It is 5000 m.", "5 km", True),
        ("number", "It is 5 miles.", "5 km", False),
        ("number", "It is 5 kg.", "5 km", False),
        ("number", "It is 5 km.", "5", True),
        ("number", "It is $5$ km.", "5 km", True),
        ("number", "90 minutes", "1.5 hours", True),
        ("number", "The 3 millionaires", "3", True),
        ("math", r"\boxed{5\text{ cm}}", r"5\text{ km}", False),
        ("math", r"\boxed{x = 5}", "5", True),
        ("math", r"\boxed{x = 5}", "y = 5", False),
        ("math", "2**3", "23", False),
        ("text", "2*3*4", "234", False),
        ("text", "5²", "52", False),
        ("text", "> 5", "5", False),
        ("phrase", "Answer: Stop here. It is early.", "Stop here. It is late.", False),
        ("phrase", "Answer: init", "__init__", False),
        ("choices", "The answers are C and A.", "AC", True),
        ("choices", "Answer:\nA. red\nC. blue", "AC", True),
        ("choices", "Answer: A", "AC", False),
        ("choices", "Answer: A or C", "AC", False),
        ("choices", "Answer: A, B, C", "AC", False),
    ],
)
def test_against_a_gold_answer(key, reply, gold, right):
    assert is_right(key, reply, gold) == right


def test_refuting_a_number_in_the_wrong_unit_leaves_it_open_in_the_right_one():
    replies = iter(["5 m", "5 metres", "5 km"])
    task = rt.Task("How far?", answer="5 km", key="number")
    receipt = rt.solve(lambda prompt: next(replies), task, policy="rejection")
    assert [event.outcome for event in receipt.events] == ["refuted", "rejected", "accepted"]


@pytest.mark.parametrize(
    ("reply", "parts"),
    [
        ("<mm:think>Hm.</mm:think> 4", ("Hm.", "4")),
        ("Hm.\n</think>\n\n4", ("Hm.", "4")),
        ("<think>Hm.", ("Hm.", "")),
        ('Split at "</think>".', ("", 'Split at "</think>".')),
        ("```\nx = 1 </think>\n```", ("", "```\nx = 1 </think>\n```")),
    ],
)
def test_reasoning_is_told_from_the_reply(reply, parts):
    assert split_reasoning(reply) == parts


def test_no_key_raises_on_any_mixture_of_markup():
    pieces = [*"*_`#>|-\n\n \"'{}[]():.,$\\1AI", "```", "Answer", "<think>", "</think>", "<|end|>"]
    pieces += ['{"answer": ', r"\boxed{", "½", "²", "万", " million", "def f():", "\ud83d", "\0"]
    stream = random.Random(0)
    for _ in range(1500):
        reply = "".join(stream.choices(pieces, k=stream.randint(1, 14)))
        for key in answers.BY_NAME.values():
            assert isinstance(key(reply), str | None), reply


WRAPPINGS = {
    "a dedented body": lambda stub, body: f"```python\n{textwrap.dedent(body)}```",
    "a stripped body": lambda stub, body: body.lstrip(),
    "prose": lambda stub, body: f"Here's one:\n\n{stub}{body}\nThat's it.",
    "fences in lines": lambda stub, body: f"Here: ```python\n{stub}{body.rstrip()}```",
    "the stub last": lambda stub, body: f"```\n{stub}{body}```\nfor\n```\n{stub}```",
    "an indent": lambda stub, body: f"So:\n\n{textwrap.indent(stub + body, '    ')}\nDone!",
    "a list": lambda stub, body: "1. So:\n" + textwrap.indent(f"~~~\n{stub}{body}~~~", "   "),
}


@pytest.mark.parametrize("wrap", WRAPPINGS.values(), ids=WRAPPINGS)
def test_humanevals_solutions_are_found_in_any_wrapping(public, wrap):
    for row in rows(public / "data/humaneval/HumanEval.jsonl.gz"):
        stub, body, name = row["prompt"], row["canonical_solution"], row["entry_point"]
        found = program(wrap(stub, body), {name}, stub)
        assert last_definition(found, name) == last_definition(stub + body, name), row["task_id"]


def last_definition(source, name):
    """Without its docstring, whose margin may differ."""
    *_, last = (node for node in ast.parse(source).body if getattr(node, "name", "") == name)
    steps = (ast.unparse(step) for step in last.body if not isinstance(step, ast.Expr))
    return list(steps)
