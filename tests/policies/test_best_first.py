"""best-first on a local model, against enumeration."""

import math
import random
import shutil

import mlx.core as mx
import numpy as np
import pytest
from support.notebooks import likeliest
from support.places import FIXTURES
from support.toys import checked, never, random_table

import ratchet as rt


def best_first(table, task, **limits):
    return rt.solve(rt.TableModel(table), task, policy="best-first", **limits)


@pytest.mark.parametrize("seed", range(12))
def test_it_verifies_in_the_order_of_enumeration(seed):
    table = random_table(seed)
    receipt = best_first(table, never(), calls=20)
    assert checked(receipt) == tuple(sorted(table, key=table.get, reverse=True))
    assert (receipt.generations, receipt.stop_reason) == (len(table), "distribution exhausted")


def test_more_tokens_than_are_listed_at_first_keep_their_order():
    table = {f"x{chr(40 + i)}": 0.9**i for i in range(50)} | {"y": 0.9**20.5}
    assert checked(best_first(table, never(str), calls=51)) == tuple(
        sorted(table, key=table.get)[::-1]
    )


def test_a_tiny_network_is_verified_in_the_order_of_its_own_forward_pass(folder):
    model = rt.load(folder, top_k=5, max_tokens=3, temperature=1)
    network, tokenizer, _ = model.open()

    def replies(tokens, mass):
        if len(tokens) == 3 or (tokens and tokens[-1] in (1, 2)):
            yield mass, tokenizer.decode([t for t in tokens if t not in (1, 2)])
            return
        logits = np.array(network(mx.array([[0, 4, 4, *tokens]]))[0, -1], float)
        top = np.argsort(-logits)[:5].tolist()
        for token in top:
            yield from replies([*tokens, token], mass / np.exp(logits[top] - logits[token]).sum())

    def words(reply):
        return " ".join(reply.split()) or None

    words.settled = lambda text: len(text.split()) == 3
    expected = dict.fromkeys(text for _, text in sorted(replies([], 1.0), reverse=True) if text)
    task = rt.Task("a", verify=lambda reply: False, key=words)
    assert checked(rt.solve(model, task, policy="best-first", calls=25)) == tuple(expected)[:25]


def test_spare_rows_save_passes_and_change_neither_order_nor_cost():
    def search(cheap_rows):
        model = rt.TableModel({f"{n}{n}": 0.8**n for n in range(10)})
        network, passes = model.engine.tree.network, []
        logits = network.logits
        network.cheap_rows = cheap_rows
        network.logits = lambda nodes: passes.append(len(nodes)) or logits(nodes)
        receipt = rt.solve(model, never(), policy="best-first", calls=6)
        return (checked(receipt), receipt.reply_tokens), passes

    (alone, single), (filled, wide) = search(1), search(4)
    assert filled == alone
    assert (max(single), max(wide)) == (1, 4)
    assert len(wide) < 0.7 * len(single)


def test_a_local_model_is_given_wide_batches(folder, monkeypatch):
    model, rows = rt.load(folder, max_tokens=2), []
    network = model.engine.tree.network
    logits = network.logits
    monkeypatch.setattr(network, "logits", lambda nodes: rows.append(len(nodes)) or logits(nodes))
    prompts = [" ".join(f"{n:03}") for n in range(150)]
    rt.run(model, [rt.Task(prompt, answer="1") for prompt in prompts], ["best-first"], calls=1)
    assert rows[0] == 128


def test_it_computes_only_the_prefixes_likelier_than_its_last_reply():
    table = {"111": 0.5, "122": 0.3, "2222222": 0.15, "3333333": 0.05}
    receipt = best_first(table, rt.Task("?", answer="122"))
    assert receipt.reply_tokens == len({"1", "11", "111", "12", "122"})
    assert receipt.explored == receipt.model_tokens


def test_prefixes_of_a_refuted_answer_are_closed():
    table = {f"12 {word * 20}": 1 for word in "acdefg"} | {"13": 0.01}
    closed, open_ = (best_first(table, never(key), calls=2) for key in ("leading-number", "number"))
    assert checked(closed) == ("12", "13") and checked(open_)[0] == "12"
    assert closed.events[0].text == f"12 {'a' * 20}"  # the verifier gets a whole reply
    assert closed.reply_tokens < 35 < 80 < open_.reply_tokens


def test_an_answer_that_settles_early_is_ranked_however_long_its_replies():
    stream = random.Random(0)
    tails = ["".join(stream.choices("ac", k=60)) for _ in range(2000)]
    table = {f"{n} is {tail}": n for n in (1, 2, 3) for tail in tails}
    assert checked(best_first(table, never("leading-number"), calls=3)) == ("3", "2", "1")


def test_on_long_replies_it_goes_greedily_and_then_samples_as_tree_does():
    stream = random.Random(0)
    table = {"".join(stream.choices("ab", k=80)) + f" {i % 9}": 1 for i in range(3000)}
    task = rt.Task("?", answer="3", key="number")
    runs = rt.run(rt.TableModel(table), task, ["tree", "best-first"], calls=4, seeds=60)
    means = runs.frame.groupby("arm")[["solved", "reply_tokens"]].mean()
    assert means["reply_tokens"]["best-first"] < 1.25 * means["reply_tokens"]["tree"]
    assert means["solved"]["best-first"] > means["solved"]["tree"] - 0.15
    ranked = [r for r in runs.receipts if r.arm == "best-first"]
    assert len({r.events[0].text for r in ranked}) == 1 < len({r.events[1].text for r in ranked})


def test_on_a_flat_tree_it_wastes_a_bounded_number_of_positions():
    receipt = best_first({f"{n:012b}": 1 for n in range(4096)}, never(), calls=6)
    assert len(set(checked(receipt))) == 6
    assert receipt.reply_tokens <= 6 * 16 + 7 * 12


def test_tasks_share_their_batches(monkeypatch):
    model, sizes = rt.TableModel(random_table(0)), []
    logits = model.engine.tree.network.logits
    monkeypatch.setattr(
        model.engine.tree.network, "logits", lambda nodes: sizes.append(len(nodes)) or logits(nodes)
    )
    rt.run(model, [rt.Task(f"q{i}", answer="none") for i in range(20)], "best-first")
    assert set(sizes) == {20}


def test_it_confirms_passes_over_the_undecided_and_tries_other_wordings():
    table = {"1": 0.5, "1.": 0.3, "2": 0.2}
    assert checked(best_first(table, never("number"), confirm=2, calls=4)) == ("1", "1", "2", "2")
    unsure = rt.Task("?", verify=lambda reply: reply == "2" or None)
    assert best_first(table, unsure).verifier_calls == 3
    picky = rt.Task(
        "?", key="number", verify=lambda reply: "." in reply or rt.Verdict("refuted", about="reply")
    )
    assert best_first(table, picky).reply == "1."


def test_a_stored_search_needs_no_weights_and_a_longer_one_goes_on(folder, tmp_path, monkeypatch):
    def solve(calls, store=tmp_path / "store"):
        model = rt.load(folder, store=store, max_tokens=3, stop=["7"], top_k=4)
        return rt.solve(model, never(whole), policy="best-first", calls=calls)

    def whole(reply):
        return reply

    whole.settled = lambda text: len(text.split()) == 3
    short, long = solve(3), solve(8)
    assert checked(long)[:3] == checked(short)
    fresh = solve(8, None)
    assert (checked(long), long.model_tokens) == (checked(fresh), fresh.model_tokens)
    monkeypatch.setattr("ratchet.models.local.model.LocalModel.engine", None)
    assert solve(8) == long


def test_a_stored_ranking_of_format_2_opens(tmp_path, monkeypatch):
    shutil.copytree(FIXTURES / "store-v2-ranked", tmp_path / "store")
    monkeypatch.setattr("ratchet.models.local.model.LocalModel.engine", None)
    model = rt.load("HuggingFaceTB/SmolLM2-135M-Instruct", store=tmp_path / "store")
    task = rt.Task("Count.", prefill="1, 2, ", key="leading-number", max_tokens=6, answer="0")
    assert checked(rt.solve(model, task, policy="best-first", calls=1)) == ("3",)
    task = rt.Task(
        "Count.", prefill="1\n2\n3", max_tokens=8, answer="0", step=lambda text: "5" not in text
    )
    stepped = rt.solve(model.using(temperature=0), task, policy="stepwise", generations=1)
    assert [(event.outcome, event.text) for event in stepped.events] == [("dropped", "\n4\n5")]


def test_it_comes_out_of_a_runs_total():
    tasks = [rt.Task(f"q{i}", answer="none") for i in range(5)]
    runs = rt.run(rt.TableModel(random_table(0)), tasks, "best-first", total_tokens=30)
    assert set(runs.frame["stop_reason"]) == {"run out of tokens"}


@pytest.mark.parametrize("seed", range(4))
def test_its_forecast_is_its_result(seed):
    model = rt.TableModel(
        {"1": 0.2, "1.": 0.19, "2": 0.3} | {f"9{t}": 0.3 * p for t, p in random_table(seed).items()}
    )
    task = rt.Task("?", answer="1", key="number")
    found = rt.forecast(rt.distribution(model, task, mass=1), arms="best-first").frame
    first_solved = found[found["rate"] == 1]["calls"].min()
    assert first_solved == rt.solve(model, task, policy="best-first").verifier_calls
    assert rt.solve(model, task, policy=likeliest).verifier_calls == 1 < first_solved < math.inf


def test_a_function_or_a_log_is_pointed_to_commonest(write):
    with pytest.raises(rt.InputError, match="commonest"):
        rt.solve(lambda prompt: "1", never(), policy="best-first")
    with pytest.raises(rt.InputError, match="commonest"):
        rt.replay(write("log.csv", "task,text,correct\na,1,true\n"), arms="iid,best-first")


def test_the_default_arms_and_policy():
    model, task = rt.TableModel({"1": 1, "2": 1}), rt.Task("?", answer="2")
    usual = ["iid", "iid-cached", "prompt", "rejection", "tree", "best-first", "vote"]
    assert list(rt.ab(model, [task], seeds=1).arms) == usual
    assert rt.solve(model, task).policy == "tree"
    assert rt.ab(model, [task], arms="iid,best-first").primary.a == "best-first"
