"""Every study that gives a verdict, on a planted effect and on none, through its real path."""

import math

import pytest
from support.chat_server import asked, completion
from support.toys import all_or_nothing, operands, products

import ratchet as rt

TASKS = rt.tasks.multiplication((3, 1), 240)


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


def test_peakedness():
    def waste(table):
        return rt.peakedness(rt.TableModel(table), TASKS[:10], draws=32).waste(4)

    assert waste({"1": 1}) == 3 / 4
    assert waste(lambda prompt: {str(math.prod(operands(prompt))): 1}) == 0
