import json
import re
import subprocess
import sys

import pytest
from support.places import FIXTURES
from support.toys import by_prompt, script

import ratchet as rt


def said(role, content):
    return {"role": role, "content": content}


def exported(runs, kind, folder):
    count = runs.export(kind, folder / f"{kind}.jsonl")
    rows = list(map(json.loads, (folder / f"{kind}.jsonl").read_text().splitlines()))
    assert count == len(rows)
    return rows


def verify(reply):
    return {"1": True, "2": False}.get(reply[0], rt.Verdict("undecided"))


def test_rows_have_no_duplicate_and_nothing_undecided(tmp_path):
    turns = [said("system", "Be brief."), said("user", "a")]
    tasks = [rt.Task(messages=turns, verify=verify), rt.Task("b", verify=verify)]
    replies = {"a": iter("2321"), "b": iter("2222")}
    model = rt.load(lambda messages: next(replies[messages[-1]["content"]]), concurrency=1)
    rt.run(model, tasks, ["iid", "iid-cached"], calls=4, generations=4).save(tmp_path / "r.jsonl")
    runs = rt.read_runs(tmp_path / "r.jsonl")
    good, bad = said("assistant", "1"), said("assistant", "2")
    assert exported(runs, "sft", tmp_path) == [{"messages": [*turns, good]}]
    assert exported(runs, "pairs", tmp_path) == [
        {"prompt": turns, "chosen": [good], "rejected": [bad]}
    ]


def test_the_reply_has_its_prefill(tmp_path):
    task = rt.Task("a", prefill="It is ", verify=verify)
    runs = rt.run(script("2", "1"), task, ["iid"])
    assert exported(runs, "sft", tmp_path) == [
        {"messages": [said("user", "a"), said("assistant", "It is 1")]}
    ]


def test_votes_and_verdicts_that_the_gold_answer_contradicts_are_left_out(tmp_path):
    tasks = [rt.Task(x, verify=verify, answer=gold) for x, gold in (("lax", "5"), ("harsh", "2"))]
    runs = rt.run(by_prompt({"lax": "1111", "harsh": "2111"}), tasks, ["iid", "vote"], calls=3)
    assert exported(runs, "sft", tmp_path) == exported(runs, "pairs", tmp_path) == []


def test_runs_without_prompts_say_so(tmp_path):
    with pytest.raises(rt.InputError, match="without their prompts"):
        rt.read_runs(FIXTURES / "runs-v1.jsonl").export("sft", tmp_path / "out.jsonl")


def test_the_commands_file_trains_in_mlx_lm(cli, folder, mock_server, write):
    tasks = write("t.jsonl", [{"prompt": f"{i} {i}", "answer": 3} for i in range(8)])
    status, _, err = cli(
        *("solve", "--tasks", tasks, "--template", "{prompt}", "--server", mock_server.url),
        *("--model", "m", "--sft", "data/train.jsonl", "--pairs", "pairs.jsonl"),
    )
    assert (status, "wrote 8 rows" in err) == (0, True)
    options = "--train --data data --iters 20 --batch-size 2 --num-layers 2 --learning-rate 1e-3"
    trained = subprocess.run(
        [sys.executable, "-m", "mlx_lm", "lora", "--model", folder, *options.split()],
        capture_output=True,
        text=True,
    )
    assert trained.returncode == 0, trained.stderr
    first, last = map(float, re.findall(r"(\d\.\d+) [▼▲]", trained.stdout))
    assert last < first
    assert (folder / "adapters" / "adapters.safetensors").exists()


def test_a_right_reply_that_was_refuted_is_never_the_rejected_one(tmp_path):
    task = rt.Task("a", verify=verify, grade=lambda reply: True)
    runs = rt.run(script("2", "1"), task, ["iid"])
    assert (len(exported(runs, "sft", tmp_path)), exported(runs, "pairs", tmp_path)) == (1, [])


def replies_in(rows):
    return [row["messages"][-1]["content"] for row in rows]


def test_replies_that_are_cut_off_or_change_their_answer_are_left_out(tmp_path):
    replies = {
        "kept": " B. A whale is a mammal.",
        "cut": {"text": " B. It is because", "finish": "length"},
        "changed": " B. No wait… C",
    }
    tasks = [rt.Task(name, answer="B", key="choice") for name in replies]
    replies |= {"sum": "12", "other sum": "12. Sorry, I mean 13."}
    tasks += [rt.Task(name, answer="12", key="leading-number") for name in ("sum", "other sum")]
    runs = rt.run(replies.get, tasks, ["iid"])
    assert runs.frame["solved"].all()
    runs.save(tmp_path / "runs.jsonl")
    rows = exported(rt.read_runs(tmp_path / "runs.jsonl"), "sft", tmp_path)
    assert replies_in(rows) == ["B. A whale is a mammal.", "12"]


def test_code_keeps_its_first_indent(tmp_path):
    runs = rt.run(lambda p: "\n    x = 1\n    return x\n", rt.Task("?", verify=bool), ["iid"])
    assert replies_in(exported(runs, "sft", tmp_path)) == ["    x = 1\n    return x"]


@pytest.mark.parametrize("policy", ["refine", "prompt"])
def test_a_reply_to_feedback_is_left_out(policy, tmp_path):
    runs = rt.run(script("2", "1. Sorry about that!"), rt.Task("a", verify=verify), [policy])
    assert runs.frame["solved"].all()
    assert exported(runs, "sft", tmp_path) == exported(runs, "pairs", tmp_path) == []


def test_each_reply_stands_under_its_own_arms_system_prompt_and_prompt(tmp_path):
    pirate = rt.load(script("2 arr", "1 arr"), system="Be a pirate.")
    arms = {"a": rt.Arm(model=pirate), "b": rt.Arm(prompt="En français : {prompt}")}
    runs = rt.run(rt.load(script("1 oui"), system="Be brief."), rt.Task("a", verify=verify), arms)
    assert [[m["content"] for m in r["messages"]] for r in exported(runs, "sft", tmp_path)] == [
        ["Be a pirate.", "a", "1 arr"],
        ["Be brief.", "En français : a", "1 oui"],
    ]
    assert [pair["chosen"][0]["content"] for pair in exported(runs, "pairs", tmp_path)] == ["1 arr"]


def test_a_run_that_accepts_nothing_keeps_the_old_export(cli, mock_server, write):
    good = write("sft.jsonl", "a good row\n")
    words = "--server", mock_server.url, "--model", "m", "--sft", good, "--csv", "table.csv"
    status, out, err = cli("solve", "--tasks", write("t.csv", "prompt,answer\nq,99\n"), *words)
    assert (status, good.read_text()) == (70, "a good row\n")
    assert "0 of 1" in out and "sft.jsonl: this run has no row" in err
    assert good.with_name("table.csv").exists()
