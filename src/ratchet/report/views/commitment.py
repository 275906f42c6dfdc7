"""The commitment study: its arms and controls, one episode, and its repeats."""

from collections.abc import Iterator

import pandas as pd
from markupsafe import Markup

from ratchet.charts.arms import rates_by_name
from ratchet.display import browser as searches
from ratchet.display.charts import Chart
from ratchet.display.html import definitions, join, note, p, sample
from ratchet.display.tables import table
from ratchet.report.views import flips, keys, plain
from ratchet.report.views.arms import COSTS, SOLVED, comparison_table
from ratchet.report.views.view import Block, Section, View
from ratchet.search.receipt import CHECKS, Receipt
from ratchet.search.telemetry import RED_DUPLICATES
from ratchet.studies.commitment.claims import MEANINGS
from ratchet.studies.commitment.study import Commitment

CONTROLS = {
    "real": "After each pass, the refutation and the verifier's hint are committed.",
    "vanilla": "One pass alone.",
    "depth_only": "As many passes, with nothing committed.",
    "shuffle": "The real arm's commitments, in another order.",
    "random": "Commitments picked at random from all tasks.",
    "oracle": "It is given the gold answer after the first pass.",
    "swapped": "Another task's commitments.",
    "delayed": "Its own commitments, each one pass late.",
    "exclusion_only": "Its own refutations, and no hints.",
}
TERMS = {
    "pass": "One draw, and its check.",
    "commitment": "A limit on later answers that is never taken back, such as “less than 50”.",
    "enforce": "The channel in which a draw that breaks a commitment is thrown out.",
    "prompt": "The channel in which hints are only shown to the model.",
}


def _rates(result: Commitment) -> Chart:
    frame = result.frame
    return rates_by_name(frame, frame["channel"] + ": " + frame["arm"], frame["arm"])


def _key(result: Commitment) -> Markup:
    arms = keys.of_arms({arm: CONTROLS[arm] for arm in result.frame["arm"]})
    return join(definitions(TERMS), arms)


def _searches(result: Commitment) -> Iterator[Block]:
    channel = next(iter(result.outcomes))
    first = [f"{channel}/{arm}" for arm in ("real", "shuffle", "depth_only")]
    yield searches.browser(result._runs, first=first)


def _arms(result: Commitment) -> Iterator[Block]:
    columns = {"channel": "{channel}", **SOLVED, **COSTS, "compliance": "{compliance:.0%}"}
    arms = [result.frame]
    if result.bisection:
        arms.append(result.bisection.summary().assign(channel="no model", compliance=None))
    yield table(pd.concat(arms), columns)
    if result.bisection:
        yield note(f"Bisection halves the whole numbers {result.setup['bisection']}.")
    for channel, (early, dealt) in result.early.items():
        said = f"the shuffle had {early} of its {dealt} constraints before the real arm learnt them"
        yield note(f"In the {channel} channel, {said}.")
    channels = [f"{channel}: " for channel, _, _ in result.comparisons]
    yield comparison_table(list(result.comparisons.values()), channels)
    yield note(f"Arms match if the interval lies within {100 * result.setup['margin']:g} points.")


def _episode(result: Commitment) -> Iterator[Block]:
    real = [r for runs in result.receipts.values() for arm, r in runs if arm.endswith("/real")]
    if not real:
        return
    longest = max(real, key=lambda r: r.verifier_calls)
    receipt = next((r for r in real if r.accepted and 4 <= r.verifier_calls <= 6), longest)
    yield p(join("Task", sample(receipt.task[:200]), f"ended: {receipt.stop_reason}."))
    frame = pd.DataFrame(_steps(receipt), columns=["step", "what", "result", "pool"])
    columns = {"step": "{step}", "what": "{what}", "result": "{result}"}
    yield table(frame, columns | {"mass left in the pool": "{pool:.3f}"})


def _steps(receipt: Receipt) -> Iterator[tuple[str, str, str, float | None]]:
    for at, event in enumerate([*receipt.events, None]):
        for commit in (commit for when, commit in receipt.commits if when == at):
            narrowing = commit.narrowing
            effect = "unmeasured" if narrowing is None else f"narrows by {narrowing:.1%}"
            yield (
                commit.source,
                commit.constraint.describe(),
                commit.refusal or effect,
                commit.after,
            )
        if event and event.drawn:
            said = f"{event.outcome}: {event.feedback}".removesuffix(": ")
            yield "pass" if event.outcome in CHECKS else "draw", event.text, said, None


def _flips(result: Commitment) -> Iterator[Block]:
    room = flips.ROOM // (len(MEANINGS) * len(result.outcomes))
    for (channel, a, b), found in result.comparisons.items():
        if a == "real" and b in MEANINGS:
            outcomes = result.outcomes[channel]
            yield flips.of_searches(found, outcomes, result.receipts, f"{channel}/", room)


def _telemetry(result: Commitment) -> Iterator[Block]:
    def red(row: dict[str, int]) -> object:
        return Markup('<span class="red">{} red</span>').format(row["red"]) if row["red"] else "0"

    frame = pd.DataFrame(
        {"arm": arm.replace("/", ": "), **vars(found)} for arm, found in result.telemetry.items()
    )
    yield table(
        frame,
        {
            "arm": "{arm}",
            "duplicate passes": "{duplicate_passes}",
            "as a rate": "{duplicate_rate:.1%}",
            f"searches with {RED_DUPLICATES} or more": red,
            "compliance": "{compliance:.0%}",
            "gold exclusions": "{gold_exclusions}",
            "exhausted budgets": "{exhausted_budgets}",
        },
    )


VIEWS: dict[type, View] = {
    Commitment: View(
        "Does each try gain from the hints before it, and does their order matter?",
        plain.of_commitment,
        {"rates": _rates},
        {
            "arms": Section("The arms, and their paired comparisons", _arms),
            "episode": Section("One search, step by step", _episode),
            "flips": Section(flips.TITLE, _flips),
            "searches": Section(searches.TITLE, _searches),
            "telemetry": Section("Repeats and faults", _telemetry, detail=True),
        },
        _key,
    ),
}
