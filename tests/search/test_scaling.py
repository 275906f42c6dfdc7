"""A search's work grows in proportion to its calls. Work is counted, and never timed."""

import gc
import hashlib
import random
import shutil
import sys
import tracemalloc
from collections import Counter
from itertools import count, islice

import pytest
from support.places import FIXTURES
from support.toys import checked, never

import ratchet as rt
from ratchet.constraints import NotEqual, Range
from ratchet.constraints.ratchet import Ratchet
from ratchet.policies.choosing import BUILT_IN
from ratchet.policies.voting import VoteCount, safe_leads

FEW, MANY = 20, 160
RANKED = random.Random(0).sample(range(1000, 10_000), 1500)
TABLE = {f"{answer}!": rank**-0.5 for rank, answer in enumerate(RANKED, 1)}
LAYERS = ("policies", "search", "models")
MODELS_OWN = ("table.py", "tree.py", "jobs.py")
"""The model's share of the work falls as its cache fills, which would hide a rise in the rest."""


def lines_run(function):
    """Its result, and the lines that it ran in each layer."""
    counts = Counter()

    def enter(frame, event, argument):
        package, _, module = frame.f_globals.get("__name__", "").partition(".")
        if package != "ratchet" or frame.f_code.co_filename.endswith(MODELS_OWN):
            return None
        layer = module.partition(".")[0]

        def count_line(frame, event, argument):
            counts[layer] += 1
            return count_line

        return count_line

    before = sys.gettrace()
    sys.settrace(enter)
    try:
        return function(), counts
    finally:
        sys.settrace(before)


def assert_linear(key="number", table=TABLE, **arm):
    def lines_per_draw(calls):
        task = never(key, reward=lambda reply: sum(reply.encode()), step=lambda reply: True)
        runs, lines = lines_run(
            lambda: rt.run(rt.TableModel(table), task, [rt.Arm(**arm)], calls=calls, pool=calls)
        )
        (receipt,) = runs.receipts
        assert receipt.error is None and receipt.generations >= calls
        return {layer: lines[layer] / receipt.generations for layer in LAYERS}

    few, many = lines_per_draw(FEW), lines_per_draw(MANY)
    assert [layer for layer in LAYERS if many[layer] > 1.2 * few[layer]] == []


def enforce(*constraints):
    ratchet = Ratchet()
    for constraint in constraints:
        ratchet.require(constraint)
    return lambda search: search.constrain(ratchet)


@pytest.mark.parametrize("name", [name for name, policy in BUILT_IN.items() if not policy.live])
def test_each_policy_does_the_same_work_for_each_draw(name):
    if name == "field-vote":
        assert_linear("json", policy=name, table={f'{{"n": {answer}}}': 1 for answer in RANKED})
    else:
        assert_linear(policy=name, table=dict.fromkeys(TABLE, 1) if "vote" in name else TABLE)


@pytest.mark.parametrize("key", ["number", "leading-number"])
def test_so_does_the_tree_under_a_constraint(key):
    assert_linear(key, policy="tree", parts=[enforce(Range(high=9000))])


def test_so_does_surest_under_a_noisy_verifier():
    def lines_per_call(calls):
        stream, answers = random.Random(0), count()
        noisy = rt.verifiers.Fallible(
            lambda reply: stream.random() < 0.1, false_refute=0.1, false_accept=0.1
        )
        task = rt.Task("Guess.", key="number", verify=noisy)
        receipt, lines = lines_run(
            lambda: rt.solve(lambda _: str(next(answers)), task, calls=calls, sure=0.9999)
        )
        assert receipt.verifier_calls == calls
        return lines.total() / calls

    assert lines_per_call(300) <= 1.3 * lines_per_call(30)


def test_a_search_that_waits_for_a_total_holds_little_memory():
    held, tasks = [], [rt.Task(f"Q{n}", answer="1") for n in range(300)]

    def note_memory(reply):
        gc.collect(0)
        held.append(tracemalloc.get_traced_memory()[0])
        return False

    def run():
        rt.run(lambda _: "2", tasks, [rt.Arm("iid", verify=note_memory)], total_calls=len(tasks))

    run()  # for the imports
    tracemalloc.start()
    try:
        run()
    finally:
        tracemalloc.stop()
    assert 1_000 < max(held) / len(tasks) < 13_000


def test_so_does_a_close_vote():
    def lines_per_vote(votes):
        tally = VoteCount()
        return lines_run(lambda: [tally.add(answer) for answer in "ab" * votes])[1].total() / votes

    assert lines_per_vote(MANY) <= 1.2 * lines_per_vote(FEW)


def test_naming_a_draw_hashes_only_what_is_new(monkeypatch):
    sizes, blake2b = [], hashlib.blake2b

    def counted(data, **options):
        sizes.append(len(data))
        return blake2b(data, **options)

    monkeypatch.setattr(hashlib, "blake2b", counted)
    rt.solve(rt.TableModel(TABLE), never("leading-number"), calls=MANY)
    assert max(sizes[-100:]) < 200


def test_a_tally_follows_the_leader_and_the_runner_up():
    tally, votes = VoteCount(), dict.fromkeys("abc", 0)
    for answer in random.Random(0).choices("abc", k=150):
        tally.add(answer)
        votes[answer] += 1
        _, runner_up, leader = sorted(votes.values())
        assert tally.short_of_safe == next(islice(safe_leads(), runner_up, None)) - leader


def test_a_refutation_closes_wordings_that_were_open_when_first_passed():
    table = {"12": 1e12, " 1": 1e6, "1": 1, "2": 1e-6}
    receipt = rt.solve(rt.TableModel(table), never("leading-number"))
    assert [event.text for event in receipt.events] == ["12", " 1", "2"]


def test_the_tree_follows_constraints_that_come_and_go():
    async def policy(search):
        for constraints in ([], [NotEqual("1")], []):
            enforce(*constraints)(search)
            await search.verify(await search.draw(avoid_refuted=True))

    table = {"12": 1e18, "1": 1e12, "3": 1e6, "4": 1}
    receipt = rt.solve(rt.TableModel(table), never("leading-number"), policy=policy)
    assert [event.text for event in receipt.events] == ["12", "3", "1"]


def stored_search(folder):
    model = rt.TableModel(dict(islice(TABLE.items(), 100)))
    model.folder = folder
    return model, rt.solve(model, never("leading-number"), calls=40)


@pytest.mark.parametrize("fixture", ["store-v2-listed", "store-v2-summed"])
def test_a_long_stored_search_is_found_under_either_name(fixture, tmp_path):
    model, receipt = stored_search(shutil.copytree(FIXTURES / fixture, tmp_path / "store"))
    assert model.engine.tree.network.positions == 0
    assert len(set(checked(receipt))) == 40


def test_searches_that_exclude_other_replies_share_no_long_draw():
    def search(model, known_wrong):
        arm = rt.Arm("tree", parts=[lambda search: search.exclude(known_wrong)])
        return rt.run(model, never("leading-number"), [arm], calls=60).receipts

    table = dict(islice(TABLE.items(), 80))
    shared = rt.TableModel(table)
    for reply in list(table)[-4:]:
        assert search(shared, reply) == search(rt.TableModel(table), reply)


def test_a_large_round_keeps_few_draws_open_and_gives_the_same_ones(monkeypatch):
    open_draws, peaks = set(), []

    class Watched(rt.TableModel):
        async def go_on(self, query, seed, index):
            open_draws.add(index)
            peaks.append(len(open_draws))
            draw = await super().go_on(query, seed, index)
            open_draws.remove(index)
            return draw

    whole = rt.solve(rt.TableModel(TABLE), never(), policy="vote", calls=50)
    monkeypatch.setattr("ratchet.search.drawing.OPEN_DRAWS", 8)
    assert rt.solve(Watched(TABLE), never(), policy="vote", calls=50) == whole
    assert max(peaks) == 8


def test_reading_a_task_file_takes_linear_work(write):
    def work(count):
        rows = [{"system": "Be brief.", "question": f"{n}?", "answer": n} for n in range(count)]
        path = write("tasks.jsonl", rows)
        return lines_run(lambda: rt.tasks.load(path))[1].total() / count

    assert work(400) < 1.2 * work(40)
