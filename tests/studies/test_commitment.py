"""The commitment study's two verdicts, its controls, and the words that it uses for them."""

import re

import pytest
from studies.commitment import CONTROLS, Commitment
from studies.controls import ARMS
from support.toys import assert_holm, products

import ratchet as rt

UNIFORM = rt.TableModel({str(n): 1 for n in range(1, 33)})


def guesses(n, **more):
    return [rt.Task(f"Guess {i}", answer=str(i % 32 + 1), key="number", **more) for i in range(n)]


@pytest.fixture(scope="module")
def guessing():
    return Commitment(UNIFORM, guesses(160), draws=5, channels=["enforce"])


def reason(found, claim="order"):
    """In a study of one channel."""
    return found.judge(*found.runs, claim)[1]


def verdicts(found):
    return {claim: found.verdict(claim) for claim in CONTROLS}


def rates_in(found):
    (runs,) = found.runs.values()
    return runs.summary().set_index("arm")["rate"]


def found_in(size, passes):
    """The chance of a uniform guesser, each of whose guesses splits what is left."""
    if not size or not passes:
        return 0
    parts = sum(part * found_in(part, passes - 1) for part in range(size))
    return (size + 2 * parts) / size**2


def test_guessing_a_number_has_the_rates_that_arithmetic_gives(guessing):
    rates = rates_in(guessing)
    expected = {"real": found_in(32, 5), "exclusion_only": 5 / 32, "depth_only": 1 - (31 / 32) ** 5}
    assert rates[list(expected)].to_dict() == pytest.approx(expected, abs=0.05)
    assert rates["exclusion_only"] < rates["delayed"] < rates["real"]


def test_guessing_a_number_supports_commitment_and_not_order(guessing):
    assert verdicts(guessing) == {"order": "REFUTED", "commitment": "SUPPORTED"}
    early, dealt = sum(guessing.early("enforce")), len(guessing.early("enforce"))
    assert "shuffle did better" in reason(guessing) and f"{early} of {dealt}" in reason(guessing)
    assert "matches" not in reason(guessing) and "no information" not in reason(guessing)
    assert ("enforce", "random", "depth_only") in guessing.comparisons


def test_bisection_finds_31_of_32_numbers_in_five_guesses(guessing):
    searches = guessing.bisection.frame
    missed = set(searches["task"][~searches["solved"]])
    assert missed == {f"Guess {i}" for i in range(31, 160, 32)}
    assert searches["generations"].sum() == 0


def test_bisection_is_left_out_where_answers_are_not_whole_numbers():
    tasks = [rt.Task(f"q{i}", answer=answer) for i, answer in enumerate(["2.5", "3"])]
    found = Commitment(UNIFORM, tasks, draws=2)
    assert found.bisection is None


def searches(found, arm):
    (runs,) = found.runs.values()
    return [receipt for receipt in runs.receipts if receipt.arm == arm]


def passes(receipt):
    return [e for e in receipt.events if e.outcome in ("refuted", "accepted")]


def breaks(later, earlier):
    gap = int(later.answer) - int(earlier.answer)
    return gap >= 0 if earlier.feedback == "too high" else gap <= 0


def test_a_delayed_constraint_binds_every_pass_but_the_next(guessing):
    broken = {arm: set() for arm in ("real", "delayed", "exclusion_only")}
    for arm, gaps in broken.items():
        for made in map(passes, searches(guessing, arm)):
            pairs = ((i, j) for j in range(len(made)) for i in range(j))
            gaps.update(j - i for i, j in pairs if breaks(made[j], made[i]))
    assert broken == {"real": set(), "delayed": {1}, "exclusion_only": {1, 2, 3, 4}}


def test_a_delayed_search_goes_on_after_a_repeat_and_exclusion_has_none(guessing):
    def repeats(arm):
        return [
            r
            for r in searches(guessing, arm)
            if len({e.answer for e in passes(r)}) < len(passes(r))
        ]

    assert not repeats("exclusion_only")
    assert repeats("delayed")
    assert {r.stop_reason for r in searches(guessing, "delayed")} <= {
        r.stop_reason for r in searches(guessing, "real")
    }


def test_early_constraints_are_those_that_the_real_arm_had_yet_to_learn(guessing):
    def known_after(receipt, source):
        for at, commit in receipt.commits:
            if commit and at < len(receipt.events) and source in (None, commit.source):
                yield commit.constraint, sum(e.outcome == "refuted" for e in receipt.events[:at])

    early = 0
    for real, shuffle in zip(*(searches(guessing, a) for a in ("real", "shuffle")), strict=True):
        learnt = dict(known_after(real, None))
        early += sum(at < learnt[constraint] for constraint, at in known_after(shuffle, "script"))
    assert 0 < early == sum(guessing.early("enforce")) < len(guessing.early("enforce")) / 2


def test_hints_that_say_nothing_refute_commitment():
    tasks = guesses(
        128, verify=lambda reply, task: reply == task.answer or rt.Verdict("refuted", "no")
    )
    found = Commitment(UNIFORM, tasks, draws=5, channels=["enforce"])
    assert verdicts(found)["commitment"] == "REFUTED"
    assert found.comparisons["enforce", "real", "exclusion_only"].delta == 0


def test_a_right_answer_that_only_the_oracle_gave_is_no_support():
    def copies(prompt):
        told = re.search(r"The answer is (\d+)\.", prompt)
        return {told[1]: 1} if told else {str(n): 1 for n in range(50, 60)}

    found = Commitment(rt.TableModel(copies), guesses(20), draws=4, channels=["prompt"])
    assert rates_in(found)["oracle"] == 1
    assert "cause: support" in reason(found)


def ladder(order_matters):
    """Guesses a rung at a time, and is right once it has been told that all three are too low.

    A quarter of the tasks are easy and a quarter beyond it. Where order matters, it is lost as soon
    as its bounds are not in the order that its own climb would give.
    """

    def table(prompt):
        n = int(re.match(r"Task (\d+)", prompt)[1])
        rungs, noise = [10 * n + 100, 10 * n + 103, 10 * n + 106], dict.fromkeys("123456789", 1e-9)
        shown = [
            r for x in re.findall(r"than (\d+)", prompt) for r in rungs if r - int(x) in (0, 1)
        ]
        if n % 4 == 0 or f"is {10 * n + 109}." in prompt:
            return {str(10 * n + 109): 1}
        if n % 4 == 1 or (order_matters and shown != rungs[: len(shown)]):
            return noise
        return noise | {str(next((r for r in rungs if r not in shown), 10 * n + 109)): 1}

    return table


def study(order_matters, n, **options):
    tasks = [rt.Task(f"Task {i}", answer=str(10 * i + 109), key="number") for i in range(n)]
    model = rt.TableModel(ladder(order_matters))
    return Commitment(model, tasks, draws=4, channels=["prompt"], **options)


def test_commitment_can_return_each_verdict():
    assert verdicts(study(True, 60)) == {"order": "SUPPORTED", "commitment": "SUPPORTED"}
    refuted = study(False, 80)
    assert refuted.verdict("order") == "REFUTED"
    assert "gain of 5 points, so order carries no" in reason(refuted)
    assert study(False, 12).verdict("order") == "INCONCLUSIVE"  # equal, but not shown to match


@pytest.mark.parametrize("dropped", ARMS)
def test_a_verdict_is_inconclusive_without_any_one_of_its_arms(dropped):
    found = study(True, 24, arms=[arm for arm in ARMS if arm != dropped])
    needs = {
        "order": dropped not in ("delayed", "exclusion_only"),
        "commitment": dropped not in ("vanilla", "shuffle", "random", "oracle"),
    }
    for claim, is_needed in needs.items():
        assert (f"missing arms: {dropped}" in reason(found, claim)) == is_needed
        assert verdicts(found)[claim] == "INCONCLUSIVE" or not is_needed


def test_the_shuffle_has_the_real_arms_constraints_in_another_order():
    wide = rt.TableModel({str(n): 1 for n in range(100, 400, 3)})
    found = Commitment(
        wide,
        [rt.Task(f"q{i}", answer="250.5", key="number") for i in range(4)],
        draws=4,
        channels=["prompt"],
    )
    for pair in zip(searches(found, "real"), searches(found, "shuffle"), strict=True):
        real, shuffle = ([c.constraint for _, c in receipt.commits if c] for receipt in pair)
        scripted = [c.constraint for _, c in pair[1].commits if c.source == "script"]
        assert scripted != real[: len(scripted)]
        assert set(scripted) == set(real[: len(scripted)]) <= set(shuffle)


def test_holm_binds_the_decisive_controls_of_both_channels():
    found = Commitment(rt.TableModel(products), rt.tasks.multiplication((3, 1), 40), draws=3)
    decisive = ("shuffle", "depth_only", "swapped")
    assert_holm([found.comparisons[c, "real", arm] for c in found.runs for arm in decisive])
    second = ("delayed", "exclusion_only", "depth_only", "swapped")
    family = [found.comparisons[c, "real", arm] for arm in second for c in found.runs]
    assert_holm(family, judged=slice(4))
