"""Dear verifiers and judges: asked once, stored, and charged to each arm as if it were alone."""

import asyncio
import random
import shutil
from collections import Counter
from itertools import count

import pytest
from support.chat_server import asked, completion
from support.places import FIXTURES

import ratchet as rt
from ratchet.verifiers import Costly, Judge

TABLE = {"1": 0.5, "2": 0.3, "3": 0.2}
ARMS = {"iid": "iid", "tree": "tree", "hot": rt.Arm("iid", temperature=2)}


def counting():
    heard = Counter()

    async def check(reply, task):
        heard[task.id, reply] += 1
        await asyncio.sleep(0)
        return reply == "3" or rt.Verdict("refuted", f"not {reply}")

    return check, heard


def tasks_with(verify, count=5):
    return [rt.Task(f"Q{n}", verify=verify) for n in range(count)]


def stored(folder, name="f"):
    numbers = count()
    return rt.load(lambda _: str(next(numbers) % 3 + 1), name=name, store=folder)


def test_it_is_asked_once_and_each_arm_pays_what_it_would_alone():
    (check, heard), model = counting(), rt.TableModel(TABLE)
    arms = ARMS | {"other": rt.Arm("iid", model=rt.TableModel(TABLE))}
    runs = rt.run(model, tasks_with(Costly(check, price=0.5)), arms, seeds=3)
    assert set(heard.values()) == {1} and runs.paid.cost == 0.5 * len(heard)
    assert runs.frame["cost"].tolist() == (0.5 * runs.frame["distinct"]).tolist()
    assert runs.frame["verifier_calls"].sum() > runs.frame["distinct"].sum() > len(heard)
    plain = rt.run(model, tasks_with(check), arms, seeds=3)
    assert [r.events for r in runs.receipts] == [r.events for r in plain.receipts]


def test_a_rerun_asks_nothing_even_with_another_model(tmp_path):
    check, heard = counting()
    first = rt.run(stored(tmp_path), tasks_with(Costly(check, name="lab", price=2)), "rejection")
    heard.clear()
    tasks = tasks_with(Costly(check, name="lab", price=3))
    again = rt.run(stored(tmp_path), tasks, "rejection")
    assert not heard and again.paid.cost == 0
    assert [r.events for r in again.receipts] == [r.events for r in first.receipts]
    assert again.frame["judge_cost"].tolist() == (3 * first.frame["verifier_calls"]).tolist()
    other = rt.load(lambda _: "3", name="another", store=tmp_path)
    assert rt.solve(other, tasks[0]).accepted and not heard


def test_verdicts_in_a_store_are_not_taken_for_a_models_draws(tmp_path):
    check, _ = counting()
    rt.run(stored(tmp_path), tasks_with(Costly(check, name="lab")), "vote,rejection")
    assert [model["name"] for model in rt.replay(tmp_path).setup["models"]] == ["f"]


def test_stored_verdicts_of_format_3_are_read(tmp_path):
    folder = shutil.copytree(FIXTURES / "store-v3-verdicts", tmp_path / "store")
    verify = Costly(lambda reply: pytest.fail("asked"), name="lab", same_verifier=True)
    receipt = rt.solve(stored(folder), rt.Task("Q0", verify=verify))
    assert [(e.text, e.feedback) for e in receipt.events] == [("1", "no"), ("2", "no"), ("3", "")]


def test_tasks_that_differ_do_not_share_a_verdict(tmp_path):
    verify = Costly(lambda reply, task: reply == task.data["wanted"], name="lab")
    model = rt.load(lambda _: "1", name="f", store=tmp_path)
    for wanted in "12":
        task = rt.Task("Q", verify=verify, data={"wanted": wanted})
        assert rt.solve(model, task, calls=1).accepted == (wanted == "1")


def test_an_edited_verifier_does_not_get_the_old_verdicts(tmp_path):
    def strict(reply):
        return False

    def mended(reply):
        return True

    def solved(function, **terms):
        return rt.solve(stored(tmp_path), rt.Task("Q", verify=Costly(function, **terms))).accepted

    assert not solved(strict, name="lab")
    with pytest.raises(rt.InputError, match="give it another name"):
        solved(mended, name="lab")
    assert solved(mended, name="lab 2") and not solved(mended, name="lab", same_verifier=True)


def test_an_undecided_reply_is_asked_again_and_only_a_judge_has_a_second_opinion(tmp_path):
    model = rt.load(lambda _: "1", name="f", store=tmp_path)
    said, judged = iter([None, False]), iter(["Hm.", "Verdict: no", "Verdict: yes"])
    for verify, last, calls in (
        (Costly(lambda reply: next(said), name="lab", price=1), "refuted", 1),
        (Judge(lambda question: next(judged), name="judge", price=1), "accepted", 2),
    ):
        task = rt.Task("Q", verify=verify)
        first, again = (rt.solve(model, task, policy="iid", calls=3, confirm=2) for _ in range(2))
        assert [e.outcome for e in first.events] == ["undecided", "refuted", last]
        assert (first.judge_cost, again.judge_cost) == (calls + 1, calls)


def test_grading_is_asked_once_too():
    check, heard = counting()
    verify = Costly(check)
    tasks = [rt.Task(f"Q{n}", verify=verify, grade=verify) for n in range(4)]
    rt.run(rt.TableModel(TABLE), tasks, "iid,vote")
    assert set(heard.values()) == {1}


def test_a_total_of_money_buys_the_calls_that_a_total_of_calls_would():
    tables = {f"Q{n}": {"1": n + 1, "2": 7.5, "3": 20.25 - n} for n in range(20)}
    (check, heard), model = counting(), rt.TableModel(tables.get)
    runs = rt.run(model, tasks_with(Costly(check, price=0.1), 20), "best-first", total_cost=1.5)
    assert len(heard) == runs.frame["verifier_calls"].sum() == 15
    assert runs.paid.cost == pytest.approx(1.5)
    by_calls = rt.run(model, tasks_with(check, 20), "best-first", total_calls=15)
    assert by_calls.frame["verifier_calls"].equals(runs.frame["verifier_calls"])
    with pytest.raises(rt.InputError, match="too small for one verifier call"):
        rt.run(model, tasks_with(Costly(check, price=2)), "best-first", total_cost=1)


def test_pools_do_not_take_all_the_money_that_their_calls_need():
    numbers, usage = count(), {"prompt_tokens": 9, "reply_tokens": 1}
    model = rt.load(lambda _: (str(next(numbers)), usage), name="f", prices=(100, 100))
    tasks = tasks_with(Costly(lambda reply: True, price=0.03), 100)
    runs = rt.run(model, tasks, "commonest", total_cost=0.5001)
    assert runs.frame["solved"].sum() == 10 and runs.paid.cost <= 0.5001


def test_a_function_as_judge_is_stored_and_priced(tmp_path):
    heard = []

    def ask(question):
        heard.append(question)
        return "Verdict: yes" if "\n3\n" in question else "Verdict: no"

    for _ in range(2):
        tasks = tasks_with(Judge(ask, name="judge", price=0.25))
        runs = rt.run(stored(tmp_path), tasks, "iid,rejection", seeds=2)
        assert runs.frame["judge_cost"].tolist() == (0.25 * runs.frame["distinct"]).tolist()
    assert len(heard) == len(set(heard)) > 5


def test_a_judge_with_no_store_of_its_own_uses_the_runs(tmp_path, mock_server):
    mock_server.respond = lambda body: completion(
        f"Verdict: {'yes' if '3' in asked(body).split() else 'no'}"
    )
    costs = []
    for _ in range(2):
        judge = Judge(rt.load("m", server=mock_server.url, prices=(1000, 1000)))
        runs = rt.run(stored(tmp_path), tasks_with(judge, 2), "iid,rejection")
        costs.append(runs.frame["judge_cost"].tolist())
        assert costs[-1] == pytest.approx((0.012 * runs.frame["distinct"]).tolist())
    assert len(mock_server.requests) == len(set(map(asked, mock_server.requests)))


def test_a_command_is_costly_from_the_command_line(cli, mock_server, write, tmp_path):
    write("check.sh", "echo asked >> log; exit 1")
    words = ["solve", "Q", "--server", mock_server.url, "--model", "m", "--calls", 2]
    words += ["--verifier-command", "sh check.sh", "--costly", "lab", "--verifier-price", 4]
    for _ in range(2):
        assert cli(*words, "--timeout", 20 + _)[0] == 0
        assert (tmp_path / "log").read_text() == "asked\n" * 2
    write("check.sh", "exit 0")
    status, _, err = cli(*words)
    assert status == 64 and "--same-verifier" in err


@pytest.mark.parametrize("terms", [{"price": -1}, {"price": "1"}, {"name": " "}])
def test_bad_terms_are_refused(terms):
    with pytest.raises(rt.InputError):
        Costly(bool, **terms)


def test_no_race_decides_whether_the_last_money_buys_a_draw_or_a_call():
    def calls(seed):
        delays = random.Random(seed)

        async def generate(prompt):
            for _ in range(delays.randrange(40)):
                await asyncio.sleep(0)
            return "1", {"prompt_tokens": 9, "reply_tokens": 1}

        model = rt.load(generate, name="f", prices=(100, 100))
        tasks = tasks_with(Costly(lambda reply: True, price=0.009), 100)
        return rt.run(model, tasks, "iid", total_cost=0.5001).frame["verifier_calls"].tolist()

    assert calls(0) == calls(1) == [1] * 50 + [0] * 50


def on_rows(prompts, store, asked):
    check = rt.verifiers.Costly(
        lambda r, task: not asked.append(task.prompt), name="simulator", same_verifier=True
    )
    tasks = rt.tasks.load([{"prompt": prompt} for prompt in prompts], verify=check)
    return rt.run(rt.load(lambda _: "1", name="m", store=store, same_model=True), tasks, "iid")


@pytest.mark.parametrize("is_old", [False, True])
def test_verdicts_follow_their_rows_when_a_file_changes(tmp_path, is_old):
    asked = []
    if is_old:  # it has them under the row numbers of a, b and c
        shutil.copytree(FIXTURES / "store-v3-row-numbers", tmp_path, dirs_exist_ok=True)
    else:
        on_rows("abc", tmp_path, [])
    assert on_rows("zcba", tmp_path, asked).frame["solved"].all() and asked == ["z"]


def test_a_verifier_that_takes_the_task_may_go_by_its_id():
    check = rt.verifiers.Costly(lambda reply, task: task.id == "a")
    tasks = [rt.Task("?", id=name, verify=check) for name in "ab"]
    assert rt.run(lambda _: "1", tasks, "iid", calls=1).frame["solved"].tolist() == [True, False]
