import random
from collections import defaultdict

import pytest
from support.replies import rows, spellings

from ratchet import answers


@pytest.mark.parametrize(
    ("key", "reply", "expected"),
    [
        ("number", "That makes $1,250.50 in all.", "1250.5"),
        ("number", "It falls to -4 degrees", "-4"),
        ("number", "10-3", None),
        ("number", "a loss of -$20", "-20"),
        ("number", "The answer is 6 * 7 = 42, as 2 people said.", "42"),
        ("number", "The answer is 42, since 6 * 7 = 42 and 1 + 1 = 2", "42"),
        ("number", "#### 8\nChecked in 3 ways", "8"),
        ("number", "2.5 billion", "2500000000"),
        ("number", "2/3", "2/3"),
        ("number", "2 1/2 cups", "2.5"),
        ("number", r"\boxed{\frac{3}{4}}", "0.75"),
        ("number", "1e3", "1000"),
        ("number", "She has 6 * 7 = <<6*7=42>>42 eggs", "42"),
        ("number", "\x1b[32mIt is 6\x1b[0m", "6"),
        ("number", "I give the final answer here:\n\nTake 3 boxes of 4. That is 12.", "12"),
        ("choice", "answer = B", "B"),
        ("choice", "So x = 230\nB", "B"),
        ("choice", "So x = 230. Answer B.", "B"),
        ("choice", "It is one of:\nA\nB", None),
        ("number", "1e999999999", "1e999999999"),
        ("number", "3,5", "3.5"),
        ("number", "at 10:30", "10:30"),
        ("number", "<think>maybe 5</think> 6", "6"),
        ("number", "5 is tempting</think>I do not know", None),
        ("number", "9" * 5000, "9" * 5000),
        ("leading_number", " **282** is it, not 5", "282"),
        ("leading_number", "About 5", None),
        ("leading_number", "<think>1</think>\n2", "2"),
        ("text", "  The  Nile. ", "the nile"),
        ("text", "\n", None),
        ("choice", "(c)", "C"),
        ("choice", "B) the heart", "B"),
        ("choice", "A cat is not listed.", None),
        ("choice", "The answer is a mystery.", None),
        ("choice", "The answer is A or B", None),
        ("choice", "Answer: A. No wait, the answer is (C).", "C"),
        ("choice", r"\boxed{\text{D}}", "D"),
        ("math", r"\boxed{\frac{1}{2}", None),
        ("math", r"\boxed{9^{9^{9^{9^{9}}}}}", "9^{9^{9^{9^{9}}}}"),
        ("math", "So the answer is $\\frac{6}{4}$ for $x=1$.", "1.5"),
        ("math", "She is left with 18 eggs.", "18"),
        ("number", "#### 1. Set up\nTake 5 and 3.\n#### 2. Add\nThat is 8.\n\nStep 3: done", "8"),
        ("number", "The answer is 4 bags * 5 figs = 20 figs.", "20"),
        ("number", "The answer is 20 = 4 * 5", "20"),
        ("number", "The answer is 20 (that is, 4 * 5).", "20"),
        ("number", "The answer is 20 figs in 4 bags.", "20"),
        ("number", "The answer is 4 * 5", "4 * 5"),
        ("number", "The answer is 4 or 5.", "4 or 5"),
        ("number", "It may be 4 or 5", "4 or 5"),
        ("number", "The answer is 4-5 days", "4-5 days"),
        ("number", "The answer is not 4.", None),
        ("number", r"\boxed{3} and \boxed{4}", "3, 4"),
        ("number", r"\boxed{3}. No, the answer is 4.", "4"),
        ("number", r"\boxed{2\sqrt{3}}", r"2\sqrt{3}"),
        ("number", r"\boxed{1,\!500}", "1500"),
        ("number", r"About $3 \times 10^{-2}$ g", "0.03"),
        ("number", "6.5 × 10⁴", "65000"),
        ("number", "It covers 12 m^2", "12"),
        ("number", '{"answer": 7, "steps": 2}', "7"),
        ("number", "<answer>7</answer> in 2 steps", "7"),
        ("number", "<answer>7</answer><answer>8</answer>", None),
        ("number", "<|channel|>analysis<|message|>The answer is 1", None),
        ("number", "<|channel|>analysis<|message|>Answer: 1<|channel|>final<|message|>2", "2"),
        ("number", "Answer: 7\n\nQuestion: And 1 + 1?\nAnswer: 2", "7"),
        ("number", "7\n\nQ: And 1 + 1?\nA: 2", "7"),
        ("number", "She has 7 left.\nQ: And 1 + 1?\nA: 2", None),
        ("number", "Let me restate it.\nQuestion: 1 + 1?\nAnswer: 2", "2"),
        ("number", "A: There were 15 trees. Now there are 21. So 6 were planted.", "6"),
        ("number", "Answer: She has 20 figs in 4 bags.", "20"),
        ("number", "**Final Answer**\n20 figs in 4 bags", "20"),
        ("number", "The answer is twelve. That took 3 steps.", "12"),
        ("number", "Answer: 3 hours 20 minutes", "3 hours 20 minutes"),
        ("choice", "(B) is wrong, so the answer is (C)", "C"),
        ("choice", "Option B", "B"),
        ("boolean", "Yes it is.", "yes"),
        ("phrase", "The answer is ] }", "] }"),
        ("phrase", '{"answer": "Nile", "sure": true}', "nile"),
        ("boolean", '{"answer": true}', "yes"),
        ("phrase", "The answer is St. Paul. It is cold there.", "st. paul"),
        ("leading_number", "2.5 x 10^3 is it", "2500"),
        ("choice", "<answer>(d)</answer>", "D"),
        ("choice", '{"answer": "C"}', "C"),
        ("choice", "The answer is (A). The worst option is (C).", "A"),
        ("choice", "The correct option is C.", "C"),
        ("choice", "A. This is wrong.\nB. This is right.\nAnswer: B", "B"),
        ("choice", "A. This is wrong.\nB. This is right.", None),
        ("choice", r"\boxed{A} or \boxed{B}", None),
        ("boolean", "**True**, since no cat flies.", "yes"),
        ("boolean", "Yes, at first sight. But the answer is no.", "no"),
        ("boolean", "No one knows.", None),
        ("boolean", "The answer is yes or no.", None),
        ("phrase", 'It flows north, so the answer is: "The Nile".', "the nile"),
        ("text", "Well: <answer> The Nile </answer>", "the nile"),
        ("math", r"\boxed{2e-2}", "0.02"),
        ("math", r"\boxed{15\%}", "15"),
        ("math", r"\boxed{1} and \boxed{5}", "1,5"),
        ("math", r"First \boxed{1}. The final answer is \boxed{5}.", "5"),
        ("math", r"\boxed{5}, in a \boxed{} like \boxed{\phantom{0}}", "5"),
        ("math", "The answer is $1$ or $5$.", "1,5"),
        ("math", "So we are left with 3x + 5", "3*x+5"),
        ("math", r"Hence we get \(\frac{1}{4}\) of it.", "0.25"),
        ("regex:id-(\\w+)", "id-a, then id-b", "b"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_keys(key, reply, expected):
    assert answers.resolve(key)(reply) == expected


@pytest.mark.parametrize(
    ("key", "a", "b", "same"),
    [
        ("math", r"\sqrt{20}", r"2\sqrt5", True),
        ("math", r"\dfrac{1}{\sqrt{3}}", r"\frac{\sqrt3}{3}", True),
        ("math", "3 + 2x", "2x+3", True),
        ("math", r"2\frac12", "2.5", True),
        ("math", r"10,\!080", "10080", True),
        ("math", r"45^\circ", "45", True),
        ("math", "(1,2)", "(1,2]", False),
        ("math", "(1,2)", "(2,1)", False),
        ("math", "(1,200)", "1200", False),
        ("math", r"\frac13", "0.333333", False),
        ("math", r"\text{east}", r"\text{seat}", False),
        ("math", "52_8", "52", False),
        ("math", "x=5", "y=5", False),
        ("math", "3R^2", "3r^2", False),
        ("math", r"3\text{ million}", "3", False),
        ("math", r"\frac{1}{0}", r"\frac{2}{0}", False),
        ("code", "```py\nx = (1)\n```\nUse it so:", "x=1 # one", True),
        ("code", "    return x+1\n", "    return x + 1", True),
        ("code", "```\nK = 1\n```\n```\ndef f(): return K\n```", "def f(): return K", False),
        (
            "code",
            "```\ndef f(x): pass\n```\n```\nfrom m import f\nx = 1\n```",
            "def f(x): pass",
            True,
        ),
        ("code", "x = 'A'", "x = 'a'", False),
        ("code", "if a:\n  b\n  c", "if a:\n  b\nc", False),
    ],
)
def test_merges(key, a, b, same):
    key = answers.resolve(key)
    assert None not in (key(a), key(b))
    assert (key(a) == key(b)) == same


def test_a_settled_leading_number_never_changes_and_no_key_raises():
    stream = random.Random(0)
    pieces = [
        *"0123456789,./ -e+$*\n:^(){}=x",
        "000",
        " million",
        " mi",
        "<think>",
        "</think>",
        r"\frac{",
        r"\sqrt",
        r"\boxed{",
    ]
    settled = 0
    for _ in range(4000):
        parts = stream.choices(pieces, k=8)
        text, prefix = "".join(parts), "".join(parts[: stream.randint(0, 7)])
        if answers.leading_number.settled(prefix):
            settled += answers.leading_number(prefix) is not None
            assert answers.leading_number(text) == answers.leading_number(prefix), (prefix, text)
        for key in (answers.number, answers.math, answers.choice, answers.code, answers.text):
            assert isinstance(key(text), str | None)
    assert settled > 200


def test_a_settled_choice_never_changes():
    stream, pieces = random.Random(0), [*"ABI .)(*\n", "Answer: C", "<think>", "</think>", "\nQ:"]
    settled = 0
    for _ in range(4000):
        prefix, rest = ("".join(stream.choices(pieces, k=4)) for _ in range(2))
        if answers.choice.settled(prefix):
            settled += 1
            assert answers.choice(prefix + rest) == answers.choice(prefix) is not None
    assert settled > 30


@pytest.mark.parametrize("key", ["number", "leading_number", "math", "text", "phrase"])
def test_no_key_merges_two_different_numbers(key):
    stream, values = random.Random(0), {}
    frames = ["{}", "{}.", "The answer is {}.", r"\boxed{{{}}}", "So we get {} in all.", "${}$"]
    for _ in range(3000):
        value, written = spellings(stream)
        reply = stream.choice(frames).format(written)
        if (answer := answers.resolve(key)(reply)) is not None:
            first, wording = values.setdefault(answer, (value, reply))
            assert first == value, (wording, reply, answer)
    assert len(values) > 500


@pytest.mark.parametrize("filler", [" ", "\n", "*", "1", "1,", "$", r"\(", "<answer>", "Answer: "])
def test_a_long_degenerate_reply_is_read(filler):
    """A key that took quadratic time would not end. benchmarks/readers.py has the ratios."""
    padding = filler * (200_000 // len(filler))
    for key in ("number", "math", "choice", "boolean", "phrase", "text", "code"):
        for reply in (f"The answer is{padding}?", f"```python\n{padding}x"):
            assert isinstance(answers.resolve(key)(reply), str | None)


def test_a_remembered_reply_is_read_afresh_with_other_options():
    reply = "The answer is Paris, which is large"
    read = [answers.phrase(reply, whole=whole) for whole in (False, True, False)]
    assert read == ["paris", "paris, which is large", "paris"]


@pytest.mark.parametrize("opening", ["<think>", ""])
@pytest.mark.parametrize(
    "aside", ['"</think>"', "'</think>'", "`</think>`", "a < b, x[1]", "it's 5\""]
)
def test_long_reasoning_ends_at_its_first_tag_outside_quotes(opening, aside):
    reasoning = f"The answer is 1, as {aside} shows.\n" * 200
    assert answers.number(f"{opening}{reasoning}</think>So 2.") == "2"
    assert answers.number(f"<think>{reasoning}") is None


def test_reported_cases(public):
    for case in rows(public / "cases/answers.jsonl") + rows(public / "cases/more-answers.jsonl"):
        key = answers.resolve(case["key"])
        if "is" in case:
            assert key(case["reply"]) == case["is"], case
        else:
            other = key(case.get("same_as") or case["differs_from"])
            assert other is not None and (key(case["reply"]) == other) == ("same_as" in case), case


def test_number_agrees_with_every_gsm8k_label(public):
    agreed = [
        (answers.number(solved["solution"]) == answers.number(row["ground_truth"]))
        == solved["is_correct"]
        for row in rows(public / "data/gsm8k/example_model_solutions.jsonl")
        for solved in row.values()
        if isinstance(solved, dict)
    ]
    assert sum(agreed) == len(agreed) == 5276


def test_math_on_math500(public):
    problems = rows(public / "data/math500/test.jsonl")
    assert (
        sum(answers.math(p["solution"]) == answers.math(p["answer"]) is not None for p in problems)
        >= 495
    )
    spellings = defaultdict(set)
    for problem in problems:
        spellings[answers.math(problem["answer"])].add(problem["answer"])
    for merged in (group for group in spellings.values() if len(group) > 1):
        plain = {
            "".join(a.replace("dfrac", "frac").split()).replace("{", "").replace("}", "")
            for a in merged
        }
        assert (
            len(plain) == 1
            or len(
                {
                    answers.number(a.replace("\\!", "").replace("^\\circ", "").split("\\mbox")[0])
                    for a in merged
                }
            )
            == 1
        ), merged
