"""Several models as one stream."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from support.toys import guesser, never, products, questions, script

import ratchet as rt
from ratchet.policies.choosing import BUILT_IN


def named(name, *replies):
    return rt.load(script(*replies), name=name, concurrency=None)


def models_of(receipt):
    return "".join(event.model for event in receipt.events if event.drawn)


@pytest.mark.parametrize(("cycle", "order"), [(False, "aabbbbb"), (True, "aabaaba")])
def test_draw_i_comes_from_entry_i(cycle, order):
    a, b = guesser("a", 0.5), guesser("b", 0.5)
    cascade = rt.Cascade([a, a, b], cycle=cycle)
    assert models_of(rt.solve(cascade, questions(1)[0], policy="vote", calls=7)) == order
    assert (a.drawn.total(), b.drawn.total()) == (order.count("a"), order.count("b"))


def test_a_refutation_carries_to_the_next_model():
    cascade = rt.Cascade([named("a", "5"), named("b", "5", "5", "1")])
    receipt = rt.solve(cascade, questions(1)[0])
    assert [e.outcome for e in receipt.events] == ["refuted", "rejected", "rejected", "accepted"]


def test_votes_carry_and_the_dear_model_is_asked_only_at_disagreement():
    def ask(*cheap):
        a = named("a", *cheap)
        return rt.solve(rt.Cascade([a, a, named("b", *"2222")]), rt.Task("?"), lead=2)

    assert models_of(ask("1", "1")) == "aa"
    assert (ask("1", "2").answer, models_of(ask("1", "2"))) == ("2", "aabb")


def test_a_local_entry_never_draws_what_another_had_refuted():
    first, second = rt.TableModel({"5": 1}), rt.TableModel({"5": 0.999, "1": 0.001})
    receipt = rt.solve(rt.Cascade([first, second]), questions(1)[0], policy="tree")
    assert [event.answer for event in receipt.events] == ["5", "1"]


def test_each_draw_is_stored_and_priced_under_its_own_model(tmp_path):
    def load():
        a = guesser("a", 0.5, tokens=10, prices=(0, 1e5), store=tmp_path)
        return a, guesser("b", 0.5, tokens=30, prices=(0, 1e6), store=tmp_path)

    a, b = load()
    arms = {"both": rt.Arm("vote"), "b": rt.Arm("vote", model=b), "a": rt.Arm("vote", model=a)}
    runs = rt.run(rt.Cascade([a, a, b]), questions(1), arms, calls=5)
    assert runs.frame["cost"].tolist() == pytest.approx([2 * 1 + 3 * 30, 5 * 30, 5 * 1])
    assert (a.drawn.total(), b.drawn.total(), runs.paid.cost) == (5, 5, pytest.approx(155))
    both, of_b, of_a = ([event.text for event in r.events] for r in runs.receipts)
    assert both == of_a[:2] + of_b[:3]

    a, b = load()
    again = rt.run(rt.Cascade([a, a, b]), questions(1), "vote", calls=5)
    assert again.paid.cost == 0 and again.frame["cost"][0] == pytest.approx(92)


def test_a_total_cost_binds_the_models_together():
    a, b = guesser("a", 0, prices=(0, 1e5)), guesser("b", 0, prices=(0, 1e6))
    runs = rt.run(rt.Cascade([a, b]), questions(20), "iid", total_cost=100)
    assert runs.paid.cost == pytest.approx(a.drawn.total() + 10 * b.drawn.total())
    assert 80 <= runs.paid.cost <= 110
    with pytest.raises(rt.InputError, match="needs the prices of c"):
        rt.run(rt.Cascade([a, guesser("c", 0)]), questions(1), "iid", total_cost=1)


def test_two_seeded_models_do_not_share_their_luck():
    a, b = (rt.TableModel({"1": 0.5, "2": 0.5}) for _ in "ab")
    runs = rt.run(rt.Cascade([a, b]), questions(1), "vote", calls=2, seeds=400)
    agree = sum(len(receipt.votes) == 1 for receipt in runs.receipts)
    assert abs(agree - 200) < 45


def test_a_greedy_entry_votes_once():
    greedy, other = rt.TableModel({"1": 0.6, "2": 0.4}, temperature=0), guesser("b", 0)
    receipt = rt.solve(rt.Cascade([greedy, greedy, other]), rt.Task("?"), policy="vote", calls=3)
    assert models_of(receipt) == "tablebb"


def test_fields_are_voted_on_across_the_models():
    records = ['{"a": 1, "b": 2}', '{"a": 1, "b": 3}', '{"a": 2, "b": 3}']
    cascade = rt.Cascade([rt.TableModel({record: 1}) for record in records[::-1]])
    receipt = rt.solve(cascade, rt.Task("?", key="json"), policy="field-vote", calls=3)
    assert (receipt.value, receipt.fields) == ({"a": 1, "b": 3}, {"a": 0.5, "b": 0.5})


@pytest.mark.parametrize("name", [name for name in BUILT_IN if name != "field-vote"])
def test_every_policy_that_draws_works_and_the_others_say_why_not(name):
    cascade = rt.Cascade([rt.TableModel({"0": 1}), rt.TableModel(products)])
    task = rt.Task("6 * 7", answer="42", key="number", reward=len, step=lambda _: True)
    if name == "best-first":
        with pytest.raises(rt.InputError, match="cascade"):
            rt.solve(cascade, task, policy=name)
        return
    receipt = rt.solve(cascade, task, policy=name, calls=60)
    assert receipt.error is None and receipt.events[0].answer == "0"
    assert receipt.answer == "42" if BUILT_IN[name].verifies else receipt.answer != "0"


def test_the_studies_take_a_cascade_and_so_do_workers():
    tasks = rt.tasks.multiplication((3, 1), 6)
    cascade = rt.Cascade([rt.TableModel({"0": 1}), rt.TableModel(products)])
    assert "rejection" in rt.ab(cascade, tasks, seeds=1).arms
    with ThreadPoolExecutor(2) as pool:
        assert rt.run(cascade, tasks, "iid", executor=pool).frame.equals(
            rt.run(cascade, tasks, "iid").frame
        )
    found = rt.check(rt.Cascade([guesser("a", 0.5), guesser("b", 1)]), questions(4)).frame
    assert found.set_index("check")["status"][["sampling (a)", "sampling (b)"]].tolist() == [
        "ok",
        "problem",
    ]
    with pytest.raises(rt.InputError, match="one model"):
        rt.peakedness(cascade, tasks)


def test_training_data_has_the_system_prompt_of_the_model_that_replied(tmp_path):
    a, b = guesser("a", 0, system="Be quick."), guesser("b", 1, system="Be right.")
    rt.run(rt.Cascade([a, b]), questions(1), "iid").export("sft", tmp_path / "sft.jsonl")
    assert "Be right." in (tmp_path / "sft.jsonl").read_text()


@pytest.mark.parametrize("models", ["a,b", [], [7], [rt.Cascade([str])]])
def test_what_is_no_list_of_models_is_refused(models):
    with pytest.raises(rt.InputError):
        rt.solve(rt.Cascade(models), never())
