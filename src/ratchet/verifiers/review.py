"""A person as the verifier."""

import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ratchet.errors import BadSetup, InputError, RunError
from ratchet.verifiers import review_record, sheet
from ratchet.verifiers.review_record import Recorded
from ratchet.verifiers.sheet import Entry, Question, Shown
from ratchet.verifiers.verdict import Verdict, found_in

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

    def __init__(self, path: str | os.PathLike[str]) -> None:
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
                new[question.shown] = question
        if new:
            review_record.write(self._record, self._asked.values())
            sheet.add(self._place.with_suffix(self.latest.suffix), list(new.values()))

    def refresh(self) -> None:
        """Read the sheet if it has changed. A verdict outlasts its row, until it is replaced."""
        copies = self._copies()
        state = [(path, path.stat().st_mtime_ns, path.stat().st_size) for path in copies]
        if state == self._read_at:
            return
        self._asked, self._on_sheet = {}, {}
        self._by_task.clear()
        self._by_prompt.clear()
        kept = review_record.read(self._record)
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
            review_record.write(self._record, self._asked.values())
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
        entries = list(sheet.entries(path))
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
