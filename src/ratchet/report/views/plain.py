"""Each result's answer in one sentence, for someone who has never heard of ratchet."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from ratchet.display.html import fill
from ratchet.display.labels import labels
from ratchet.draws.spending import money
from ratchet.experiment.result import records_by_arm
from ratchet.experiment.runs import Runs
from ratchet.stats.comparison import INCONCLUSIVE, REFUTED, SUPPORTED, Comparison
from ratchet.stats.intervals import steady
from ratchet.studies.ablation.capability import Capability
from ratchet.studies.ablation.scorecard import CAPABILITY, Measured, Scorecard
from ratchet.studies.advice import Advice
from ratchet.studies.commitment.claims import COMMITMENT, ORDER
from ratchet.studies.commitment.recurrence import Recurrence
from ratchet.studies.commitment.study import Commitment
from ratchet.studies.distributions.exact import Distribution, Distributions
from ratchet.studies.distributions.forecast import Forecast
from ratchet.studies.distributions.peakedness import BEST_OF, Peakedness
from ratchet.studies.exclusion.study import ExclusionStudy
from ratchet.studies.solutions import Solutions
from ratchet.studies.theorem import Case, Theorem

WORDS = {SUPPORTED: "yes", REFUTED: "no", INCONCLUSIVE: "not settled"}
DOUBTS = {
    "floor": "these tasks are too hard to tell",
    "ceiling": "these tasks are too easy to tell",
    "void": "no fair comparison was made",
}
HINTS = {
    "shuffle": "with them shuffled",
    "delayed": "with each one pass late",
    "depth_only": "with none",
}

Arms = Mapping[str, Mapping[str, Any]]
"""Each arm's rate and mean costs."""


def headline(result: Any) -> str:
    return str(result.headline)


def listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def chance(share: float) -> str:
    """Resampling never shows a certainty."""
    return fill("{:.0%}", min(share, 0.99))


def _sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:]}."


def _word(verdict: str, found: Comparison) -> str:
    return DOUBTS.get(found.doubt, WORDS[verdict])


def _best(arms: Arms) -> str:
    """Of arms that solve alike, the one that makes the fewest calls."""
    return max(arms, key=lambda a: (steady(arms[a]["rate"]), -steady(arms[a]["verifier_calls"])))


def _spent(arm: Mapping[str, Any]) -> str:
    if arm.get("cost") is not None:
        drawing = f"{money(arm['cost'])} in money"
    elif arm["model_tokens"]:
        drawing = fill("{model_tokens:.0f} tokens", **arm)
    else:
        drawing = fill("{generations:.1f} draws", **arm)
    return fill("{:.1f} calls and {}", arm["verifier_calls"], drawing)


def _versus(found: Comparison, of: str = "") -> str:
    said = "“{0.a}” solves {0.mean_a:.1%}{1} against {0.mean_b:.1%} for “{0.b}”"
    return fill(said, found, of)


def _winner(arms: Arms, found: Comparison) -> str:
    """The best arm and its cost, beside the cost of one of the two that were compared."""
    best = _best(arms)
    other = found.a if best == found.b else found.b
    level = [arm for arm in arms if steady(arms[arm]["rate"]) == steady(arms[best]["rate"])]
    if len(level) > 1:
        leads = "ties for best"
    else:
        leads = "does best" if found.above or found.below else "leads on these tasks"
    rate = "" if best in (found.a, found.b) else fill(", with {:.1%},", arms[best]["rate"])
    costs = f"{_spent(arms[best])} a task, where “{other}” spends {_spent(arms[other])}"
    return f"“{best}” {leads}{rate or ','} for {costs}"


def of_exclusion(result: ExclusionStudy) -> str:
    if (found := result.primary) is None:
        return _sentence(f"no verdict, since {result.reason.removeprefix('missing arm: ')}")
    word, calls = _word(result.verdict, found), counted(result.setup["calls"], "verifier call")
    rates = _versus(found, " of tasks")
    return _sentence(f"{word}: in {calls}, {rates}; {_winner(result.arms, found)}")


def of_runs(runs: Runs) -> str:
    arms, first = records_by_arm(runs.summary()), runs.arms[0]
    tasks = counted(runs.frame["task"].nunique(), "task")
    if all(arm["rate"] is None for arm in arms.values()):
        return f"On {tasks}, no search could be graded."
    if len(arms) > 1 and not runs.comparisons:
        return runs.headline
    if len(arms) == 1:
        said = "On {}, “{}” solves {:.1%}, for {} a task."
        return fill(said, tasks, first, arms[first]["rate"], _spent(arms[first]))
    arms = {name: arm for name, arm in arms.items() if arm["rate"] is not None}
    rival = _best({c.a: arms[c.a] for c in runs.comparisons})
    (found,) = (c for c in runs.comparisons if c.a == rival)
    gap = "a clear gap" if found.above or found.below else "which is no clear gap"
    gap = "in no fair comparison" if found.void else gap
    return f"On {tasks}, {_versus(found)}, {gap}; {_winner(arms, found)}."


def of_pair(found: Comparison) -> str:
    scores = fill("“{0.a}” scores {0.mean_a:.3g} against {0.mean_b:.3g} for “{0.b}”", found)
    word, tasks = _word(found.verdict, found), counted(found.tasks, "task")
    return _sentence(f"{word}: on {tasks}, {_versus(found) if found.rates else scores}")


def of_advice(advice: Advice) -> str:
    if advice.policy is None:
        return advice.headline
    best = advice.frame.iloc[0]
    solves = "is forecast to solve" if advice.setup["forecast"] else "solves"
    said = "Use “{}”: it {} {:.1%} of tasks, at {} for each, and is {} sure to be the best buy."
    price, sure = money(best["cost_per_solved"]), chance(advice.chance)
    return fill(said, advice.policy, solves, best["rate"], price, sure)


def of_solutions(result: Solutions) -> str:
    (arm,) = records_by_arm(result.runs.summary()).values()
    first, _, rest = result.headline.partition(". ")
    return f"{first.removesuffix('.')}, for {_spent(arm)} a task. {rest}".rstrip()


def of_peakedness(result: Peakedness) -> str:
    if result.herfindahl is None:
        return result.headline
    n = min(BEST_OF, result.draws)
    said = "Two draws on a task give the same answer {:.0%} of the time, so {} draws hold {:.1f} "
    said = fill(said + "different answers", result.herfindahl.value, n, result.distinct(n).value)
    if (waste := result.waste(n)) is None:
        return f"{said}."
    return said + fill(", and {:.0%} of the checks go to one already found wrong.", waste)


def between(low: float, high: float) -> str:
    ends = dict.fromkeys(fill("{:.1%}", min(1.0, end)) for end in (low, high))
    return " to ".join(ends)


def of_distribution(d: Distribution) -> str:
    if not d.answers or d.unexplored > 0.5:
        return d.headline
    answer, mass = next(iter(d.answers.items()))
    shown = labels(d.answers, 60)[answer]
    said = f"The model answers “{shown}” {between(mass, mass + d.unexplored)} of the time"
    return f"{said}." if d.correct is None else f"{said}, and is right {between(*d.correct)}."


def of_distributions(result: Distributions) -> str:
    found = result.at(result[0].temperature)
    top = fmean(max(d.answers.values(), default=0) for d in found)
    unexplored = fmean(d.unexplored for d in found)
    said = f"On {counted(len(found), 'task')}, the model gives its likeliest answer "
    said += f"{between(top, top + unexplored)} of the time"
    if any(d.correct is None for d in found):
        return f"{said}."
    right = found.frame[["correct_low", "correct_high"]].mean()
    return f"{said}, and the right answer {between(*right)}."


def of_forecast(result: Forecast) -> str:
    final = result.final.assign(rate=result.final["rate"].map(steady))
    best, first = final.iloc[final["rate"].argmax()], final.iloc[0]
    calls = counted(best["calls"], "verifier call")
    said = fill(
        "In {}, “{}” is forecast to solve the most, {:.1%}", calls, best["arm"], best["rate"]
    )
    if best["arm"] == first["arm"]:
        return f"{said}."
    return said + fill(", against {:.1%} for “{}”.", first["rate"], first["arm"])


def of_theorem(result: Theorem) -> str:
    most, swept = 100 * result.frame["gain"].max(), f"{result.distributions} distributions"
    if result.counterexamples:
        return f"Yes: there are {result.counterexamples} counterexamples in {swept} of answers."
    said = "No, if the verifier is never wrong: on {} of answers it never solves fewer tasks, and "
    return fill(said + "it gains up to {:.1f} percentage points.", swept, most)


def of_case(result: Case) -> str:
    said = "In {calls:.0f} verifier calls, exclusion finds the right answer {exclusion:.1%} of the "
    return fill(said + "time, against {iid:.1%} for iid.", **result.to_dict())


def of_commitment(result: Commitment) -> str:
    gain, order = (WORDS[result.verdicts[claim]] for claim in (COMMITMENT, ORDER))
    verdicts = f"{gain} for the gain, and {order} for the order"
    if gain == order:
        verdicts = f"{gain}, on both counts"
    channel, outcomes = next(iter(result.outcomes.items()))
    rates = outcomes.summary().set_index("arm")["rate"]
    others = [fill("{:.1%} {}", rates[arm], how) for arm, how in HINTS.items() if arm in rates]
    if "real" not in rates or not others:
        return _sentence(f"{verdicts}, since some of the arms were not run")
    how = "enforced" if channel == "enforce" else "shown"
    said = fill("with its hints {}, the model solves {:.1%} of tasks", how, rates["real"])
    return _sentence(f"{verdicts}: {said}, against {listed(others)}")


def of_capability(result: Capability) -> str:
    if result.void:
        return "No fair comparison was made, since the arms may see unequal numbers of turns."
    regime, (found, *_) = next(iter(result.comparisons.items()))
    rates = (
        "the most relevant turns answer {0.mean_a:.1%} of questions, against {0.mean_b:.1%} for "
    )
    rates = fill(rates + "the most recent", found)
    return _sentence(f"{_word(found.verdict, found)}: with {regime}, {rates}")


def of_recurrence(result: Recurrence) -> str:
    said = "From pass {0[pass]:.0f} to pass {1[pass]:.0f}, the share of right answers goes from "
    said += "{0[accuracy]:.0%} to {1[accuracy]:.0%}, and the size of each change from "
    return fill(
        said + "{0[step]:.3g} to {1[step]:.3g}.", *result.frame.iloc[[0, -1]].to_dict("records")
    )


def _shown_by(row: Measured) -> str:
    if row.comparison is None:
        return "not measured"
    if row.finding == "load-bearing":
        return "helps" if row.inference == CAPABILITY else "shown only to have an effect"
    return {"not load-bearing": "shown to add nothing useful"}.get(row.finding, row.finding)


def of_scorecard(card: Scorecard) -> str:
    groups = defaultdict(list)
    for row in card.rows:
        groups[_shown_by(row)].append(f"“{row.name}”")

    def are(names: list[str]) -> str:
        return "is" if len(names) == 1 else "are"

    helpful, harmful = groups.pop("helps", []), groups.pop("harmful", [])
    said = [f"{listed(helpful) or 'none'} {are(helpful or ['none'])} shown to help solve tasks"]
    said += [f"{listed(harmful)} {are(harmful)} harmful"] if harmful else []
    said += [f"{len(names)} {are(names)} {shown}" for shown, names in groups.items()]
    return f"Of {counted(len(card.rows), 'part')}, {listed(said)}."
