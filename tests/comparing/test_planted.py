"""Every study that gives a verdict, on a planted effect and on none, through its real path."""

import math
import re
from collections import defaultdict

import pytest
from support.chat_server import asked, completion
from support.toys import products, reader

import ratchet as rt
from ratchet.studies.ablation.capability import conversations

TASKS = rt.tasks.multiplication((3, 1), 240)


def operands(prompt):
    return [int(n) for n in re.findall(r"\d+", prompt)[:2]]


def all_or_nothing(prompt):
    """Half of the tasks are always right, and the others never, so no way of searching helps."""
    a, b = operands(prompt)
    return {str(a * b): 1} if a % 2 else {str(a * b + 9 * n): 1 for n in range(1, 6)}


@pytest.mark.parametrize("policy", ["rejection", "tree", "best-first", "commonest"])
def test_the_ab(policy):
    def verdict(table, tasks):
        return rt.ab(rt.TableModel(table), tasks, calls=3, seeds=1, arms=["iid", policy]).verdict

    assert (verdict(products, TASKS[:80]), verdict(all_or_nothing, TASKS)) == (
        "SUPPORTED",
        "REFUTED",
    )


def test_the_replay(write):
    def verdict(texts_of):
        rows = [
            {"task": task, "text": text, "correct": text == "0"}
            for task in range(240)
            for text in texts_of(task)
        ]
        return rt.replay(write("log.jsonl", rows), calls=2, arms="iid,rejection").verdict

    assert verdict(lambda task: "11111110") == "SUPPORTED"
    assert verdict(lambda task: "12345670") == "REFUTED"  # no wrong answer repeats


def test_versus_and_compare(cli, write, mock_server):
    def respond(body):
        task = int(asked(body).split()[-1])
        return completion(str(task if task % 2 or "Please" in asked(body) else -1))

    mock_server.respond = respond
    tasks = write("t.jsonl", [{"id": i, "prompt": str(i), "answer": i} for i in range(200)])
    words = ["--tasks", tasks, "--template", "{prompt}", "--calls", 1, "--seeds", 1]
    words += ["--server", mock_server.url, "--model", "m"]
    for opening, status in (("Please", 0), ("Now", 1)):
        changed = ["--a-prompt", opening + " {prompt}", "--save", f"{opening}.jsonl"]
        assert cli("versus", *words, *changed)[0] == status
        assert cli("compare", f"{opening}.jsonl")[0] == status


def test_the_capability_study():
    def ignores_the_history(prompt):
        return dict.fromkeys(answers[prompt.rpartition("What is")[2]], 1)

    answers = defaultdict(list)
    for task in [*conversations(40, 40), *conversations(8, 40)]:
        answers[task.prompt.rpartition("What is")[2]].append(task.answer)
    assert rt.capability(reader, seeds=1, limit=80).verdict == "SUPPORTED"
    found = rt.capability(rt.TableModel(ignores_the_history), seeds=8, limit=40)
    gain = found.comparisons["history beyond the window"][0]
    assert (found.verdict, gain.doubt) == ("INCONCLUSIVE", "unresolved")


def needs_both_temperatures(prompt):
    """The right answer is the mode of a flat table, or else lies far behind a wrong mode."""
    a, b = operands(prompt)
    if a % 2:
        return {str(a * b): 12} | {str(a * b + n): 1 for n in range(1, 400)}
    return {str(a * b): 1, str(a * b + 1): 25}


def hard_or_easy(prompt):
    """The easy half leave calls over, which the hard half need."""
    a, b = operands(prompt)
    return {str(a * b): 1} if a % 2 else {str(a * b + n): 100.0**n for n in range(3)}


@pytest.mark.parametrize(
    ("condition", "planted"),
    [
        ("substrate", needs_both_temperatures),
        ("will", hard_or_easy),
        ("verifier", products),
        ("reasoning_amplifier", products),
    ],
)
def test_the_ablation(condition, planted):
    def finding(table, limit):
        return rt.ablate(rt.TableModel(table), condition, limit=limit, seeds=1)[condition].finding

    assert finding(planted, 160) == "load-bearing"
    assert finding(all_or_nothing, 40) in ("not load-bearing", "unresolved")


def test_peakedness():
    def waste(table):
        return rt.peakedness(rt.TableModel(table), TASKS[:10], draws=32).waste(4)

    assert waste({"1": 1}) == 3 / 4
    assert waste(lambda prompt: {str(math.prod(operands(prompt))): 1}) == 0
