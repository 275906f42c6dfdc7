"""One total of calls for all tasks, against a plain enumeration."""

import asyncio
import math
import random
import re
import threading
from argparse import Namespace
from collections import Counter
from itertools import count

import pytest
from support.chat_server import asked, completion
from support.notebooks import likeliest

import ratchet as rt
from ratchet.cli.inputs import stakes_in


def made_up(seed, tasks=30, answers=6):
    """Each prompt's table, and its right answer, which some tables lack."""
    stream, tables, golds = random.Random(seed), {}, {}
    for number in range(tasks):
        weights = [stream.random() ** 3 for _ in range(answers)]
        tables[f"Q{number}"] = {str(a): w / sum(weights) for a, w in enumerate(weights)}
        golds[f"Q{number}"] = str(stream.randrange(answers + 1))
    return tables, golds


def enumerated(tables, golds, total, stakes=None, cap=None, in_turns=False):
    left = {task: sorted(table, key=table.get, reverse=True) for task, table in tables.items()}
    calls, made = [], Counter()

    def worth(task):
        masses = [tables[task][answer] for answer in left[task]]
        chance = round(masses[0] / sum(masses), 9) * (stakes or {}).get(task, 1)
        return (0 if in_turns else chance), -made[task]

    while left and len(calls) < total:
        task = max(left, key=worth)
        calls.append((task, left[task].pop(0)))
        made[task] += 1
        if calls[-1][1] == golds[task] or not left[task] or made[task] == cap:
            del left[task]
    return calls


def heard_by(golds):
    calls = []

    def verify(reply, task):
        calls.append((task.id, reply))
        return reply == golds[task.id]

    return [rt.Task(name, verify=verify, key="text") for name in golds], calls


def tasks_of(golds):
    return [rt.Task(name, answer=gold) for name, gold in golds.items()]


def by_turn(receipts):
    calls = [(e.turn, r.task, e.answer) for r in receipts for e in r.events if e.turn]
    return [(task, answer) for _, task, answer in sorted(calls)]


async def own_policy(search):
    while candidate := await search.next_best():
        await search.verify(candidate)


@pytest.fixture
def unhedged(monkeypatch):
    """The order by probability alone, which a plain enumeration can follow."""
    monkeypatch.setattr("ratchet.experiment.scheduler.FIRST_WAVE", math.inf)
    monkeypatch.setattr("ratchet.experiment.scheduler.OTHER_SHARE", 0)


@pytest.mark.parametrize("policy", ["best-first", likeliest, own_policy])
@pytest.mark.parametrize(("seed", "total"), [(0, 1), (1, 17), (2, 60), (3, 500)])
def test_calls_come_in_the_order_of_a_plain_enumeration(unhedged, policy, seed, total):
    tables, golds = made_up(seed)
    tasks, calls = heard_by(golds)
    runs = rt.run(rt.TableModel(tables.get), tasks, [policy], total_calls=total)
    assert calls == enumerated(tables, golds, total) == by_turn(runs.receipts)


@pytest.mark.parametrize(
    "settings",
    [{"stakes": {"Q3": 5, "Q7": 0.1, "Q20": 40}}, {"cap": 2}, {"in_turns": True}],
    ids=str,
)
def test_so_they_do_with_stakes_a_cap_or_in_turns(unhedged, settings):
    tables, golds = made_up(4)
    tasks, calls = heard_by(golds)
    arm = rt.Arm("best-first", queue="turns" if "in_turns" in settings else "chance")
    limits = {"stakes": settings.get("stakes"), "calls": settings.get("cap")}
    rt.run(rt.TableModel(tables.get), tasks, [arm], total_calls=45, **limits)
    assert calls == enumerated(tables, golds, 45, **settings)


@pytest.mark.parametrize("seed", range(5))
def test_waves_solve_what_single_calls_do(unhedged, monkeypatch, seed):
    tables, golds = made_up(seed, tasks=120)
    monkeypatch.setattr(rt.TableModel, "is_batched", True)
    runs = rt.run(rt.TableModel(tables.get), tasks_of(golds), "best-first", total_calls=240)
    made, plain = by_turn(runs.receipts), enumerated(tables, golds, 240)
    assert made != plain and set(made) == set(plain)


@pytest.mark.parametrize("total", [1, 7, 40])
def test_each_arm_and_seed_spends_its_own_total_and_no_more(total):
    tables, golds = made_up(5)
    arms = "iid,iid@turns,iid-cached,rejection,tree,commonest,best-first,prompt,refine"
    model = rt.TableModel(lambda prompt: tables[re.search(r"Q\d+", prompt)[0]])
    runs = rt.run(model, tasks_of(golds), arms, total_calls=total, seeds=2)
    assert set(runs.frame.groupby(["arm", "seed"])["verifier_calls"].sum()) == {total}
    assert "run out of calls" in set(runs.frame["stop_reason"])
    assert runs.compare("best-first", "iid@turns").void is None


def test_a_task_has_no_cap_and_its_draws_grow_with_its_calls():
    numbers = count()
    task = rt.Task("Q", answer="299")
    (receipt,) = rt.run(lambda _: str(next(numbers)), task, "rejection", total_calls=400).receipts
    assert (receipt.accepted, receipt.verifier_calls) == (True, 300)


def test_a_large_total_does_not_let_one_task_redraw_without_end():
    runs = rt.run(lambda _: "wrong", rt.Task("Q", answer="1"), "rejection", total_calls=10**6)
    assert runs.frame["generations"][0] == 20
    stuck = rt.TableModel({"wrong": 1, "1": 1e-12})
    runs = rt.run(stuck, rt.Task("Q", answer="1"), "rejection,vote", total_calls=10**6)
    assert runs.frame["generations"].tolist() == [120, 6]


def test_a_reply_that_is_never_decided_does_not_take_the_total():
    tables, golds = made_up(6, tasks=10)
    tasks = [rt.Task("hangs", verify=lambda reply: None), *tasks_of(golds)]
    runs = rt.run(rt.TableModel((tables | {"hangs": {"1": 1}}).get), tasks, "tree", total_calls=25)
    assert 0 < runs.frame["verifier_calls"][0] <= 6


@pytest.mark.parametrize("queue", ["chance", "turns"])
def test_a_paid_model_draws_only_for_tasks_that_get_a_call(queue):
    drawn = []
    tasks = [rt.Task(f"Q{n}", answer="1") for n in range(2000)]
    arm = rt.Arm("rejection", queue=queue)
    runs = rt.run(lambda p: drawn.append(p) or "0", tasks, [arm], total_calls=50)
    assert len(drawn) == runs.frame["verifier_calls"].sum() == 50


def test_a_task_whose_stake_could_never_lead_is_not_drawn(unhedged):
    tables, golds = made_up(7)
    model, stakes = rt.TableModel(tables.get), {"Q0": 0.001}
    runs = rt.run(model, tasks_of(golds), "best-first", total_calls=20, stakes=stakes)
    assert runs.frame["model_tokens"][0] == 0 < runs.frame["model_tokens"][1:].min()
    assert (runs.frame["generations"] <= runs.frame["verifier_calls"] + 1).all()


def jittery(seed, tables, golds):
    """A server's answers that depend on the request alone, and a verifier, both of uneven speed."""
    delays = random.Random(seed)

    def respond(body):
        threading.Event().wait(delays.random() * 0.004)
        table, stream = tables[asked(body)], random.Random(f"{asked(body)}{body['seed']}")
        return completion(stream.choices(list(table), list(table.values()))[0])

    async def verify(reply, task):
        await asyncio.sleep(delays.random() * 0.004)
        return reply == golds[task.id]

    return respond, [rt.Task(name, verify=verify, key="text") for name in golds]


@pytest.mark.parametrize(
    "total",
    [{"total_calls": 50}, {"total_cost": 1.0}, {"total_calls": 50, "total_tokens": 1500}],
    ids=str,
)
def test_timing_and_concurrency_change_nothing(mock_server, total):
    found = []
    for seed, concurrency in enumerate((1, 8, 8)):
        mock_server.respond, tasks = jittery(seed, *made_up(8))
        settings = {"concurrency": concurrency, "max_tokens": 2, "prices": (1000, 1000)}
        model = rt.load("m", server=mock_server.url, **settings)
        runs = rt.run(model, tasks, ["rejection", "iid@turns"], **total)
        found.append([r.to_dict() for r in runs.receipts])
    assert found[0] == found[1] == found[2]
    assert any(receipt["stop_reason"].startswith("run out of") for receipt in found[0])


def test_a_server_and_a_verifier_are_kept_busy(unhedged, mock_server):
    """Each goes on only once eight are at work together."""
    requests, checks = (threading.Barrier(8, timeout=30) for _ in range(2))
    mock_server.respond = lambda body: [requests.wait(), str(body["seed"])][1]
    verify = rt.verifiers.Parallel(lambda reply: checks.wait() < 0, 8)
    tasks = [rt.Task(f"Q{n}", verify=verify) for n in range(16)]
    model = rt.load("m", server=mock_server.url, concurrency=8, max_tokens=9)
    runs = rt.run(model, tasks, "rejection", total_calls=48)
    assert runs.frame["verifier_calls"].tolist() == [3] * 16 and not runs.frame["undecided"].any()


def test_an_async_function_is_not_called_for_every_task_at_once():
    at_work, most = 0, 0

    async def generate(prompt):
        nonlocal at_work, most
        at_work += 1
        most = max(most, at_work)
        await asyncio.sleep(0)
        at_work -= 1
        return "1"

    rt.run(generate, [rt.Task(f"Q{n}", answer="1") for n in range(300)], "iid", total_calls=300)
    assert most == 32


def priced(store=None):
    """Three tasks in ten are solved at once, and the others never. A draw costs 0.001."""
    drawn = count()

    def generate(prompt):
        reply = "right" if int(prompt) % 10 < 3 else f"wrong {next(drawn)}"
        return reply, {"prompt_tokens": 9, "reply_tokens": 1}

    model = rt.load(generate, name="priced", prices=(100, 100), store=store)
    return model, [rt.Task(str(n), answer="right") for n in range(200)]


@pytest.mark.parametrize("total", [{"total_cost": 0.2503}, {"total_tokens": 2500}], ids=str)
def test_money_and_tokens_reach_every_task_before_any_gets_more(total):
    runs = rt.run(*priced(), "rejection", **total)
    assert runs.frame["solved"].sum() == 60
    assert Counter(runs.frame["generations"]) == {1: 150, 2: 50}


def test_stakes_steer_money_too():
    runs = rt.run(*priced(), "rejection", total_tokens=100, stakes={199: 10})
    assert runs.frame["generations"].tolist() == [1] * 4 + [0] * 195 + [6]


def test_time_is_spread_and_a_slow_verifier_stops_soon_after_it(monkeypatch):
    now, numbers = [0.0], count()
    clock = type("Clock", (), {"monotonic": lambda: now[0]})
    monkeypatch.setattr("ratchet.draws.totals.time", clock)

    def slow(reply):
        now[0] += 10
        return False

    tasks = [rt.Task(f"Q{n}", verify=slow) for n in range(50)]
    runs = rt.run(lambda _: str(next(numbers)), tasks, "rejection", total_seconds=600)
    assert set(runs.frame["verifier_calls"]) == {1, 2}
    now[0] = 0
    runs = rt.run(
        rt.TableModel({str(n): n + 1 for n in range(9)}), tasks, "best-first", total_seconds=600
    )
    assert 600 <= now[0] <= 680 and "run out of time" in set(runs.frame["stop_reason"])


def test_a_larger_total_goes_on_from_a_smaller_ones_store(tmp_path):
    first = rt.run(*priced(tmp_path), "rejection", total_calls=220)
    second = rt.run(*priced(tmp_path), "rejection", total_calls=300)
    assert (first.paid.cost, second.paid.cost) == pytest.approx((0.22, 0.08))


def test_a_total_that_is_not_reached_changes_no_receipt():
    tables, golds = made_up(9)
    model, tasks = rt.TableModel(tables.get), tasks_of(golds)
    arms = "iid,tree,best-first,commonest,vote"
    assert (
        rt.run(model, tasks, arms, total_tokens=10**9).receipts
        == rt.run(model, tasks, arms).receipts
    )


def test_a_searchs_clock_stands_while_it_waits(monkeypatch):
    now = [0.0]
    monkeypatch.setattr("ratchet.runtime.clock.time", type("T", (), {"monotonic": lambda: now[0]}))

    async def slow(reply):
        now[0] += 10
        return False

    tasks = [rt.Task(f"Q{n}", verify=slow) for n in range(20)]
    runs = rt.run(rt.TableModel({"1": 1}), tasks, "iid@turns", total_calls=60, seconds=35)
    assert runs.frame["verifier_calls"].tolist() == [3] * 20


def test_a_policy_that_raises_or_works_side_by_side_holds_up_no_other():
    async def unruly(search):
        async with asyncio.TaskGroup() as group:
            for candidate in await search.draws(3):
                group.create_task(search.verify(candidate))
            group.create_task(search.draw())
            if search.task_id == "Q1":
                await asyncio.sleep(0)
                raise KeyError("on purpose")

    tables, golds = made_up(10)
    runs = rt.run(rt.TableModel(tables.get), tasks_of(golds), [unruly], total_calls=40)
    assert runs.frame["policy_errors"].sum() == 1 and runs.frame["verifier_calls"].sum() == 40


@pytest.mark.parametrize(
    ("reply", "verdict", "cause"), [("", False, "had an answer"), ("1", None, "were undecided")]
)
def test_a_hopeless_run_stops_long_before_its_total(reply, verdict, cause):
    drawn = []
    tasks = [rt.Task(f"Q{n}", verify=lambda reply: verdict) for n in range(2000)]
    with pytest.raises(rt.RunError, match=cause):
        rt.run(lambda p: drawn.append(p) or reply, tasks, "rejection", total_calls=2000)
    assert len(drawn) < 100


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"total_calls": 0}, "total_calls must be"),
        ({"total_calls": 5, "stakes": {"nobody": 2}}, "'nobody', which is not a task's id"),
        ({"total_calls": 5, "stakes": {"Q": -1}}, "must be a number above 0"),
        ({"total_calls": 5, "stakes": [5]}, "map task ids to numbers"),
        ({"stakes": {"Q": 2}}, "give total_calls"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_drawn(settings, message):
    with pytest.raises(rt.InputError, match=message):
        rt.run(pytest.fail, rt.Task("Q", answer="1"), "iid", **settings)


def test_unequal_totals_get_no_verdict():
    tables, golds = made_up(11)
    model, tasks = rt.TableModel(tables.get), tasks_of(golds)
    small, large = (rt.run(model, tasks, "best-first", total_calls=n) for n in (10, 50))
    assert "a total of 50 verifier calls" in rt.compare(large, small).void


def test_an_ab_sets_ranking_by_chance_against_best_of_n_in_turns(tmp_path):
    tables, _ = made_up(12, tasks=100)
    stream = random.Random(0)
    golds = {q: stream.choices(list(t), list(t.values()))[0] for q, t in tables.items()}
    found = rt.ab(rt.TableModel(tables.get), tasks_of(golds), total_calls=100, seeds=2)
    assert [(c.a, c.b) for c in found.comparisons] == [
        ("best-first", "iid@turns"),
        ("best-first@turns", "iid@turns"),
        ("best-first", "best-first@turns"),
    ]
    assert found.verdict == "SUPPORTED" and "a total of 100 verifier calls" in found.headline
    found.runs.save(tmp_path / "ab.jsonl")
    assert rt.read_runs(tmp_path / "ab.jsonl").primary == found.primary
    found.to_html(tmp_path / "ab.html")


def test_a_replay_gives_calls_to_the_tasks_whose_samples_agree(write, cli):
    rows = [
        {"task": f"a{n}", "text": str(i), "correct": False} for n in range(9) for i in range(10)
    ] + [{"task": f"b{n}", "text": "7", "correct": True} for n in range(9) for _ in range(10)]
    log, arms = write("log.jsonl", rows), "iid@turns,commonest,commonest@turns"
    found = rt.replay(log, total_calls=9, arms=arms)
    assert found.frame["rate"].tolist() == [0, 0.5, 0] and set(found.frame["verifier_calls"]) == {
        0.5
    }
    status, out, _ = cli(
        "replay", log, "--total-calls", 9, "--stakes", "a0=100", "--json", "--html", "r.html"
    )
    assert (status, out["arms"]["commonest"]["rate"]) == (0, 0)


@pytest.mark.parametrize("stakes", ["9=50", "stakes.csv", "tasks.csv"])
def test_solve_takes_a_total_and_stakes(cli, mock_server, write, stakes):
    write(
        "tasks.csv",
        "prompt;answer;Stake\n" + "".join(f"Q{n};9;{'50,5' * (n == 8)}\n" for n in range(10)),
    )
    write("stakes.csv", "Task,stake\n9,50\n")
    words = ["--server", mock_server.url, "--model", "m", "--tasks", "tasks.csv", "--json"]
    status, out, _ = cli("solve", *words, "--total-calls", 3, "--stakes", stakes)
    assert (status, [task["verifier_calls"] for task in out["tasks"]]) == (0, [0] * 8 + [3, 0])


def test_an_interval_is_widened_by_what_a_tasks_calls_cost_the_others(monkeypatch):
    """With one chance in ten for every call, the number solved is binomial in the calls."""
    stream = random.Random(0)
    tasks = [rt.Task(f"Q{n}", verify=lambda _: stream.random() < 0.1) for n in range(300)]
    numbers = count()
    runs = rt.run(lambda _: str(next(numbers)), tasks, "iid@turns", total_calls=2000)
    (arm,) = runs.summary().itertuples()
    spread = 1.96 * (2000 * 0.1 * 0.9) ** 0.5 / 300
    assert (arm.high - arm.low) / 2 == pytest.approx(spread, rel=0.2)
    assert 1.96 * (arm.rate * (1 - arm.rate) / 300) ** 0.5 < 0.7 * spread
    assert runs.setup["accepted of the last calls"]["iid@turns"] == pytest.approx(0.1, abs=0.04)


def test_one_task_with_no_answers_does_not_stop_a_run_of_many_arms():
    tasks = [rt.Task(f"Q{n}", answer="1") for n in range(10)]
    runs = rt.run(lambda prompt: "1" * (prompt != "Q0"), tasks, "iid", total_calls=9, seeds=60)
    assert runs.frame["solved"].sum() == 9 * 60


def test_turns_count_the_calls_and_give_the_curve(monkeypatch):
    tables, golds = made_up(13)
    monkeypatch.setattr(rt.TableModel, "is_batched", True)
    runs = rt.run(rt.TableModel(tables.get), tasks_of(golds), "best-first", total_calls=48)
    assert sorted(e.turn for r in runs.receipts for e in r.events if e.turn) == list(range(1, 49))
    hits = [golds[task] == answer for task, answer in by_turn(runs.receipts)]
    curve = runs.curve("total_calls")
    assert curve["total_calls"].tolist() == list(range(0, 49, 4))
    assert curve["rate"].tolist() == pytest.approx([sum(hits[:n]) / 30 for n in range(0, 49, 4)])


def test_a_file_of_stakes_is_read_as_people_save_it(write):
    def read(text):
        return stakes_in(Namespace(stakes=str(write("s.csv", text)), tasks=None, limit=None))

    for text in ('id,stake\na,"1,000"\nb,2.5\nc,\n', "Ours\n\nTask;Stake\na;1 000\nb;2,5\n"):
        assert read(text) == {"a": 1000, "b": 2.5}
    for text, cause in (
        ("task;stake\na;1.000\n", "s.csv:2: .* two ways"),
        ("a,b\n1,2\n", "no row has"),
        ("stake\n5\n", "s.csv:2: this stake has no task"),
    ):
        with pytest.raises(rt.InputError, match=cause):
            read(text)


def test_a_replay_with_an_empty_list_of_arms_is_refused(write):
    with pytest.raises(rt.InputError, match="no arms are named"):
        rt.replay(write("log.csv", "task,text,correct\na,1,true\n"), arms=[])


def hard_to_rank(prompt):
    """Easy, confidently wrong, or with many replies of which half are right."""
    if prompt[0] == "E":
        return {"ok": 0.99, "no": 0.01}
    if prompt[0] == "W":
        return {f"no {n}": 0.2**n for n in range(12)}
    luck = random.Random(prompt)
    return {f"{luck.choice(['ok', 'no'])} {n}": 1 for n in range(20)}


def sampled(table):
    drawn = Counter()

    def generate(prompt):
        drawn[prompt] += 1
        weights = table(prompt)
        return random.Random(f"{prompt} {drawn[prompt]}").choices([*weights], weights.values())[0]

    return generate


@pytest.mark.parametrize("total", [100, 260])
@pytest.mark.parametrize("kinds", ["WM" * 100, "M" * 100 + "W" * 100, "EWMMWEM" * 30], ids=len)
@pytest.mark.parametrize(
    ("policy", "model"), [("best-first", rt.TableModel), ("commonest", sampled)]
)
def test_tasks_that_are_confidently_wrong_do_not_starve_the_others(policy, model, kinds, total):
    tasks = [rt.Task(f"{kind}{n}", verify=lambda r: r[:2] == "ok") for n, kind in enumerate(kinds)]
    arms = {queue: rt.Arm(policy, queue=queue, pool=8) for queue in ("chance", "turns")}
    solved = (
        rt.run(model(hard_to_rank), tasks, arms, total_calls=total)
        .frame.groupby("arm")["solved"]
        .sum()
    )
    assert solved["chance"] >= 0.85 * solved["turns"] > 10


def test_turns_get_through_a_long_stretch_of_hopeless_tasks():
    """As in a file that is sorted by kind. Each refutation makes the next wrong reply surer."""

    def table(prompt):
        wrong = {f"no {n}": 0.95 ** (n * (n + 20)) for n in range(8)}
        return wrong if int(prompt) < 100 else {f"ok {n}": 1 for n in range(20)}

    tasks = [rt.Task(str(n), verify=lambda reply: reply[:2] == "ok") for n in range(200)]
    runs = rt.run(rt.TableModel(table), tasks, "best-first,best-first@turns", total_calls=180)
    solved = runs.frame.groupby("arm")["solved"].sum()
    assert solved["best-first@turns"] == 80 and solved["best-first"] >= 0.85 * 80


def test_an_unlucky_start_does_not_end_the_order_by_chance():
    """Six of the eight surest replies are wrong. The next surest are right, in half the tasks."""

    def table(prompt):
        number = int(prompt)
        if number >= 192:
            return {"no" if number % 4 else "ok": 0.9} | {f"no {n}": 0.01 for n in range(10)}
        return {"ok": 0.8, "no": 0.2} if number % 2 else {f"no {n}": 1 for n in range(10)}

    tasks = [rt.Task(str(n), verify=lambda reply: reply == "ok") for n in range(200)]
    runs = rt.run(rt.TableModel(table), tasks, "best-first,best-first@turns", total_calls=100)
    solved = runs.frame.groupby("arm")["solved"].sum()
    assert solved["best-first@turns"] == 50 and solved["best-first"] >= 60


@pytest.mark.parametrize(
    ("name", "flags"),
    [("unique_id", []), ("ref", ["--columns", "id=ref"]), ("id", ["--limit", 9]), ("other", [])],
)
@pytest.mark.parametrize("given", ["tasks.csv", "stakes.csv", "inline"])
def test_each_stake_goes_to_its_task(cli, write, mock_server, name, flags, given):
    mock_server.respond = lambda body: "1"
    ids = [str(n + 1) if name == "other" else str(60 - n) for n in range(60)]
    stakes = {task: 50 if row == 6 else 1.125 for row, task in enumerate(ids)}
    rows = "".join(f"{task},Q{task},1,{stake}\n" for task, stake in stakes.items())
    write("tasks.csv", f"{name},prompt,answer,stake\n{rows}")
    write("stakes.csv", "unique_id,stake\n" + "".join(f"{t},{s}\n" for t, s in stakes.items()))
    typed = ",".join(f"{t}={s}" for t, s in stakes.items()) if given == "inline" else given
    words = "--tasks", "tasks.csv", "--server", mock_server.url, "--model", "m", *flags
    status, out, _ = cli("solve", *words, "--total-calls", 1, "--stakes", typed, "--json")
    assert status == 0 and [task["id"] for task in out["tasks"] if task["solved"]] == [ids[6]]
