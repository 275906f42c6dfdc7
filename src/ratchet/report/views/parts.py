"""Whether a part earns its place: recurrence, the scorecard and retrieval."""

from collections.abc import Iterator

import altair as alt
import pandas as pd
from markupsafe import Markup

from ratchet.charts.arms import rates_by_name
from ratchet.display import browser as searches
from ratchet.display.charts import WHOLE, Chart, intervals, lines
from ratchet.display.html import bullets, definitions, details, fold, join, note, p
from ratchet.display.palette import by_arm
from ratchet.display.tables import RATE, Format, table
from ratchet.report.views import flips, keys, plain
from ratchet.report.views.arms import comparison_table
from ratchet.report.views.view import Block, Section, View
from ratchet.studies.ablation.capability import Capability
from ratchet.studies.ablation.scorecard import CAPABILITY, MECHANISTIC, TAUTOLOGICAL, Scorecard
from ratchet.studies.commitment.recurrence import Recurrence

CLASSES = {
    TAUTOLOGICAL: "the part is connected to the metric, or its gain was built in, and no more",
    MECHANISTIC: "the part changes its own output, or nothing is solved without it",
    CAPABILITY: "the part helps on tasks that can be solved without it",
}
WINDOW = {"window": "The number of earlier turns of a conversation that an arm may see."}
RECALLS = {
    "stateless": "Sees the last turn alone.",
    "long_context": "Sees the most recent turns.",
    "full_architecture": "Sees the turns whose words best match the question.",
    "random": "Sees turns picked at random.",
}
COSINES = {
    "cosine": "same prompt, raw",
    "centred": "same prompt, centred",
    "control": "unrelated, raw",
    "control_centred": "unrelated, centred",
}


def _cosines(result: Recurrence) -> Chart:
    frame = result.frame.rename(columns=COSINES).melt(["pass"], list(COSINES.values()), "arm")
    x = alt.X("pass:Q", title="passes through the block", axis=WHOLE)
    caption = "Cosine between consecutive passes, against unrelated prompts as a control."
    return lines(frame, x, alt.Y("value:Q", title="cosine"), caption)


def _passes(result: Recurrence) -> Iterator[Block]:
    columns = {
        "pass": "{pass:.0f}",
        **{title: f"{{{name}:.4f}}" for name, title in COSINES.items()},
        "step": "{step:.0f}",
        "norm": "{norm:.0f}",
        "output shift": "{shift:.3f}",
        "accuracy (95% interval)": "{accuracy:.0%} ({low:.0%} to {high:.0%})",
    }
    yield table(result.frame, columns)
    start, end = result.setup["layers"]
    yield note(f"Layers {start} to {end - 1} are fed their own output.")


def _forest(card: Scorecard) -> Chart:
    rows = card.frame.dropna(subset="delta")
    if rows.empty:
        return None
    frame = rows[["name", "inference", "low", "high"]].assign(estimate=rows["delta"])
    caption = "What each part adds to its own score, with a 95% interval, by what that can show."
    channels = by_arm(CLASSES, "inference", shown=frame["inference"])
    return intervals(frame, "score with the part, less without", caption, channels, scale=1)


def _scorecard_key(card: Scorecard) -> Markup:
    used = {row.inference for row in card.rows}
    classes = {
        name: f"A gain shows that {shows}." for name, shows in CLASSES.items() if name in used
    }
    parts = definitions({row.name: row.about for row in card.rows if row.about})
    return join(parts, keys.of_arms(classes, CLASSES))


def _scorecard(card: Scorecard) -> Iterator[Block]:
    columns: dict[str, Format] = {
        "part": "{name}",
        "finding": "{finding}",
        "intact": "{intact:.3f}",
        "lesioned": "{lesioned:.3f}",
        "difference (95% interval)": "{delta:+.3f} ({low:+.3f} to {high:+.3f})",
        "class": lambda row: row["inference"] + (": gain built in" if row["built_in"] else ""),
    }
    yield table(card.frame, columns)
    yield note(
        "A part is load-bearing if its interval lies above zero, after Holm's adjustment, and not "
        "load-bearing if a useful gain is ruled out. Otherwise it is unresolved."
    )
    line = Markup("<b>{}</b>: {}. {}")
    notes = bullets(line.format(r.name, r.metric, r.notes and f"({r.notes})") for r in card.rows)
    unmeasured = any(row.comparison is None for row in card.rows)
    yield notes if unmeasured else fold(Markup("What each score is, and what it cost"), notes)


def _condition_flips(card: Scorecard) -> Iterator[Block]:
    columns = {"task": "{task}", "intact": "{intact:.3f}", "lesioned": "{lesioned:.3f}"}
    for row in (row for row in card.rows if row.comparison):
        flipped = row.flipped
        said = f"{row.name}: the arms differ on {len(flipped)} of {len(row.by_task)} tasks"
        raised = {"attempts that raised": "{errors}"} if flipped["errors"].any() else {}
        yield details(said, table(flipped, columns | raised)) if len(flipped) else p(f"{said}.")


def _guide(card: Scorecard) -> Iterator[Block]:
    classes = [row.inference for row in card.rows]
    rows = [(name, classes.count(name), shows) for name, shows in CLASSES.items()]
    yield table(pd.DataFrame(rows, columns=["class", "parts", "a gain shows that"]))


def _regime_rates(result: Capability) -> Chart:
    names = result.frame["regime"].str.split().str[1] + ": " + result.frame["arm"]
    return None if result.void else rates_by_name(result.frame, names, result.frame["arm"])


def _regimes(result: Capability) -> Iterator[Block]:
    columns = {
        "arm": "{arm}",
        "answered (95% interval)": RATE,
        "model tokens": "{model_tokens:.0f}",
    }
    for regime, comparisons in result.comparisons.items():
        turns, window = result.setup["turns"][regime], result.setup["window"]
        yield p(f"With {regime}: {turns} turns, of which an arm may see {window}.")
        yield table(result.frame[result.frame["regime"] == regime], columns)
        yield comparison_table(comparisons)
        runs, room = result.regimes[regime], flips.ROOM // len(result.regimes)
        yield flips.of_searches(comparisons[0], runs, result.receipts[regime], room=room)


def _recall_searches(result: Capability) -> Iterator[Block]:
    for regime, runs in result.regimes.items():
        yield p(f"With {regime}:")
        yield searches.browser([runs], room=searches.ROOM // len(result.regimes))


VIEWS: dict[type, View] = {
    Recurrence: View(
        "What do extra passes through the same layers do?",
        plain.of_recurrence,
        {"cosines": _cosines},
        {"passes": Section("Pass by pass", _passes)},
        lambda result: note(
            "Centred is with the mean over all prompts taken away. Raw is without."
        ),
    ),
    Scorecard: View(
        "Which parts earn their place?",
        plain.of_scorecard,
        {"forest": _forest},
        {
            "scorecard": Section("The scorecard", _scorecard),
            "flips": Section(flips.TITLE, _condition_flips),
            "guide": Section("Load-bearing is not the same as helpful", _guide, detail=True),
        },
        _scorecard_key,
    ),
    Capability: View(
        "Does retrieval beat keeping the most recent turns?",
        plain.of_capability,
        {"regimes": _regime_rates},
        {
            "regimes": Section("Beyond the window, and within it", _regimes),
            "searches": Section(searches.TITLE, _recall_searches),
        },
        lambda result: join(definitions(WINDOW), keys.of_arms(RECALLS)),
    ),
}
