"""A person as the verifier: the sheet that they fill in, and the record that is kept beside it."""

import hashlib
import json
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from ratchet.errors import BadSetup, InputError, RunError, require_version
from ratchet.records import FilePath, read_rows
from ratchet.records.appending import append_rows, headings
from ratchet.records.row import Row
from ratchet.records.text import NoHeader, filled_lines, parse_json
from ratchet.records.writing import replacing
from ratchet.verifiers.verdict import Verdict, found_in

# A review's sheet: how a question is shown in a row, and how a person's verdict is read.

COLUMNS = ("task", "prompt", "reply", "verdict", "feedback")
NEEDED = ("task", "reply", "verdict")
CELL = 32_000
"""Characters. Excel holds 32,767 in a cell, and spills the rest over other rows."""
WORDS = {
    "accepted": "accepted accept right ok okay good ✓ ✔ ✅ ja wahr oui vrai sí si verdadero sim",
    "refuted": "refuted refute rejected reject wrong bad ✗ ✘ ❌ nein falsch non faux falso não",
    "undecided": "undecided unsure skip ?",
}
"""Besides yes, no, true, false, 1, 0 and the like. A spreadsheet saves TRUE in its own language."""

_OUTCOMES: dict[str, Any] = {word: name for name, words in WORDS.items() for word in words.split()}
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f\ud800-\udfff\ufffe\uffff]")

Shown = tuple[str, str, str]
"""A row's task, prompt and reply, without what saving it may change."""


class Question(NamedTuple):
    task: str
    prompt: str
    prefill: str
    reply: str

    @classmethod
    def of(cls, reply: str, task: Any) -> "Question":
        if task.form:
            return cls(task.id, task.transcript, "", task.whole(reply))
        return cls(task.id, task.transcript, task.prefill, reply)

    @property
    def cells(self) -> dict[str, str]:
        texts = self.task, self.prompt, self.prefill + self.reply
        return dict(zip(COLUMNS, map(_cell, texts), strict=False))

    @property
    def shown(self) -> Shown:
        task, prompt, reply = map(_bare, self.cells.values())
        return task, prompt, reply


class Entry(NamedTuple):
    row: Row
    shown: Shown
    verdict: Verdict | None


def _cell(text: str) -> str:
    text = _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], _tidy(text))
    if len(text) <= CELL:
        return text
    mark = hashlib.blake2b(text.encode(), digest_size=4).hexdigest()
    gap = f"[{len(text) - CELL:,} characters that do not fit are left out here, #{mark}]"
    return f"{text[: CELL // 2]}\n{gap}\n{text[-CELL // 2 :]}"


def _tidy(text: str) -> str:
    return re.sub(r"\r+\n?", "\n", text).strip()


def _bare(cell: str) -> str:
    """Some spreadsheets keep the apostrophe that marks a cell as text, and some drop it."""
    return unicodedata.normalize("NFC", _tidy(cell).lstrip("'"))


def sheet_entries(path: Path) -> Iterator[Entry]:
    try:
        rows = read_rows(path, NEEDED)
        names = headings(path, NEEDED)
    except NoHeader:
        names = []
    if missing := [name for name in NEEDED if name not in names]:
        cure = f"a review's sheet is headed {', '.join(COLUMNS)}, and this file is left as it is"
        raise InputError(f"{path}:1: no column is headed {missing[0]}; {cure}")
    for row in rows:
        task, prompt, reply = (_bare(row.text(name) or "") for name in COLUMNS[:3])
        if task or reply:
            yield Entry(row, (task, prompt, reply), _verdict_in(row))


def _verdict_in(row: Row) -> Verdict | None:
    word = _bare(row.text("verdict") or "").rstrip(".!\ufe0f").lower()
    if not word:
        return None
    outcome: Any = _OUTCOMES.get(word) or ("accepted" if row.as_truth(word) else "refuted")
    return Verdict(outcome, _tidy(row.text("feedback") or ""))


# What a review has asked and been told, kept beside its sheet. docs/formats.md has the format.

FORMAT, VERSION = "ratchet-review", 1


class Recorded(NamedTuple):
    question: Question
    verdict: Verdict | None = None


def _read_record(path: Path) -> list[Recorded]:
    if not path.exists():
        return []
    lines = filled_lines(path)
    header = parse_json(str(path), *next(lines, (1, "{}")))
    if not isinstance(header, dict) or header.get("format") != FORMAT:
        raise InputError(f"{path}:1: not the record of a review; move it away from the sheet")
    require_version(path, "review", header.get("version"), VERSION)
    return [_asked(path, number, text) for number, text in lines]


def _asked(path: Path, number: int, text: str) -> Recorded:
    line = parse_json(str(path), number, text)
    try:
        question = Question(*(str(line[name]) for name in Question._fields))
        return Recorded(question, line["verdict"] and Verdict(line["verdict"], line["feedback"]))
    except (KeyError, TypeError, ValueError) as error:
        cure = "delete the line; the sheet's own verdicts still count"
        raise InputError(f"{path}:{number}: damaged ({error}); {cure}") from None


def _write_record(path: Path, asked: Iterable[Recorded]) -> None:
    with replacing(path) as file:
        print(json.dumps({"format": FORMAT, "version": VERSION}), file=file)
        for question, verdict in asked:
            said = (
                {"verdict": None, "feedback": ""}
                if verdict is None
                else {"verdict": verdict.outcome, "feedback": verdict.feedback}
            )
            print(json.dumps(question._asdict() | said), file=file)


# A person as the verifier.

FORMATS = (".csv", ".tsv", ".xlsx")
HOW_TO_GO_ON = "write yes or no there, save it, and run again"
UNREAD = (".xls", ".ods", ".numbers")


class Waiting(RunError):
    """No person has judged this reply yet."""

    def __init__(self, review: "Review", question: Question) -> None:
        super().__init__(f"{review.path} has no verdict on this reply; a search would ask for one")
        self.review, self.question = review, question


class Review:
    """Asks a person, through a sheet with the columns task, prompt, reply, verdict and feedback.

    A search ends as waiting at the first reply that has no verdict there, and that reply gets a
    row. Once verdicts are filled in, the same run goes on. The sheet is a .csv, .tsv or .xlsx file.
    """

    kind = "a person"

    def __init__(self, path: FilePath) -> None:
        self.path = Path(path).expanduser()
        if self.path.suffix.lower() not in FORMATS or self.path.is_dir():
            raise InputError(f"{path}: a review's sheet is a file that ends in .csv, .tsv or .xlsx")
        self._place = self.path.absolute()
        self._record = self._place.with_suffix(".asked.jsonl")
        self._asked: dict[Shown, Recorded] = {}
        self._by_task: defaultdict[str, list[Shown]] = defaultdict(list)
        self._by_prompt: defaultdict[str, list[Shown]] = defaultdict(list)
        self._on_sheet: dict[Shown, Entry] = {}
        self._read_at: object = None

    def __call__(self, reply: str, task: Any) -> Verdict:
        try:
            self.refresh()
        except InputError as error:  # or it would count as a verifier's crash, and the run go on
            raise BadSetup(str(error)) from None
        asked = self._asked.get(self._shown(reply, task))
        if asked is None or asked.verdict is None:
            raise Waiting(self, asked.question if asked else Question.of(reply, task))
        return asked.verdict

    def _shown(self, reply: str, task: Any) -> Shown:
        """Return the question that was asked of this reply, under any number that its row had."""
        own = Question.of(reply, task).shown
        if own in self._asked:
            return own
        return next((shown for shown in self._about(task) if shown[2] == own[2]), own)

    def _about(self, task: Any) -> list[Shown]:
        name, prompt, _ = Question.of("", task).shown
        alike = self._by_prompt[prompt]
        return [s for s in alike if s[0] == name or (task._is_numbered and s[0].isdecimal())]

    def entry(self, reply: str, task: Any) -> Entry | None:
        """Return the row of the sheet that asks about this reply."""
        return self._on_sheet.get(self._shown(reply, task))

    async def check_async(self, reply: str, task: Any) -> Verdict:
        """Never on another thread, since all its searches share what it has read."""
        return self(reply, task)

    def has_asked(self, task: Any, reply: str | None, calls: int) -> bool:
        """About this reply, or with none about more of the task's than a search has come to."""
        if reply is None:
            return len(self.replies_to(task)) > calls
        return self._shown(reply, task) in self._asked

    def replies_to(self, task: Any) -> list[str]:
        """Those that were asked about, in order."""
        self.refresh()
        return [self._asked[shown].question.reply for shown in self._about(task)]

    @property
    def latest(self) -> Path:
        """The copy of the sheet that was saved last, which is where the person works."""
        return self.path.with_suffix(next(reversed(self._copies()), self._place).suffix)

    def ask(self, questions: Sequence[Question]) -> None:
        """Add a row for each that has neither a row nor a verdict."""
        self.refresh()
        new = {}
        for question in questions:
            asked = self._add(question)
            if asked.verdict is None and question.shown not in self._on_sheet:
                new[question.shown] = question.cells
        if new:
            _write_record(self._record, self._asked.values())
            append_rows(self._place.with_suffix(self.latest.suffix), COLUMNS, list(new.values()))

    def refresh(self) -> None:
        """Read the sheet if it has changed. A verdict outlasts its row, until it is replaced."""
        copies = self._copies()
        state = [(path, path.stat().st_mtime_ns, path.stat().st_size) for path in copies]
        if state == self._read_at:
            return
        self._asked, self._on_sheet = {}, {}
        self._by_task.clear()
        self._by_prompt.clear()
        kept = _read_record(self._record)
        for question, verdict in kept:
            self._add(question)
            self._asked[question.shown] = Recorded(question, verdict)
        for path in copies:
            if path.suffix not in UNREAD or path == copies[-1]:
                self._take(path)
        for shown, entry in self._on_sheet.items():
            if entry.verdict is None:  # a verdict that is deleted from its cell is taken back
                self._asked[shown] = Recorded(self._asked[shown].question)
        if list(self._asked.values()) != kept:
            _write_record(self._record, self._asked.values())
        self._read_at = state

    def _copies(self) -> list[Path]:
        """The sheet, and the same saved in other formats. The latest is last."""
        names = {self._place, *(self._place.with_suffix(suffix) for suffix in FORMATS + UNREAD)}
        found = [path for path in sorted(names) if path.is_file() and path.stat().st_size]
        return sorted(found, key=lambda path: path.stat().st_mtime_ns)

    def _add(self, question: Question) -> Recorded:
        if (shown := question.shown) not in self._asked:
            self._asked[shown] = Recorded(question)
            self._by_task[_loosely(shown[0])].append(shown)
            self._by_prompt[shown[1]].append(shown)
        return self._asked[shown]

    def _take(self, path: Path) -> None:
        entries = list(sheet_entries(path))
        intact = {entry.shown for entry in entries}
        judged: dict[Shown, Entry] = {}
        self._on_sheet = {}
        for entry in entries:
            shown = entry.shown if entry.shown in self._asked else self._mended(entry, intact)
            self._on_sheet[shown] = judged.get(shown, entry)
            if entry.verdict is None:
                continue
            first = judged.setdefault(shown, entry)
            if first.verdict is not None and first.verdict.outcome != entry.verdict.outcome:
                said = f"line {first.row.line} has the same reply with another verdict"
                raise entry.row.error(f"{said}; clear one of them")
            self._asked[shown] = self._asked[shown]._replace(verdict=entry.verdict)

    def _mended(self, entry: Entry, intact: set[Shown]) -> Shown:
        """The question of a row whose text is not as it was written."""
        task, prompt, reply = entry.shown
        missing = [shown for shown in self._by_task[_loosely(task)] if shown not in intact]
        missing = [shown for shown in missing if shown[0] == task] or missing
        alike = [shown for shown in missing if _loosely(shown[2]) == _loosely(reply)]
        if len(alike) == 1:
            return alike[0]
        if unjudged := [shown for shown in missing if self._asked[shown].verdict is None]:
            cure = "put it back, with an apostrophe in front so that it stays text"
            said = f"the reply {reply!r:.60} was {unjudged[0][2]!r:.60} when it was asked"
            raise entry.row.error(f"{said}; {cure}")
        return self._add(Question(task, prompt, "", reply)).question.shown


def _loosely(cell: str) -> str:
    """The same however a spreadsheet spaces a text or writes a number."""
    with suppress(ValueError):
        return repr(float(cell.replace(",", ".")))
    return " ".join(cell.split())


def review_in(verifier: object) -> Review | None:
    return found_in(verifier, Review)
