"""Puts the searches that abstained before a person, each one's likeliest answer first."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ratchet.errors import InputError
from ratchet.experiment.grading import Grade
from ratchet.experiment.reviewing_fields import with_fields_decided
from ratchet.search import stops
from ratchet.search.receipt import Event, Receipt
from ratchet.tasks.asked import Asked
from ratchet.tasks.messages import as_messages
from ratchet.tasks.task import Task
from ratchet.verifiers.review import Review, Waiting
from ratchet.verifiers.sheet import Question


def reviewed(
    person: Review,
    receipts: Sequence[Receipt],
    grades: Sequence[Grade],
    asked: Mapping[str, Asked],
) -> tuple[list[Receipt], list[Grade], int]:
    """The searches with the verdicts so far, and the number of replies that still wait."""
    searches = list(zip(receipts, grades, strict=True))
    questions: dict[Question, None] = {}
    for at, (receipt, grade) in enumerate(searches):
        if receipt.stop_reason not in (stops.ABSTAINED, stops.UNSURE_AND_WAITING):
            continue
        task = _task(receipt.task, asked)
        if receipt.doubtful:
            gold = asked[receipt.task].gold
            receipt, grade, waits = with_fields_decided(person, task, gold, receipt, grade)
            searches[at] = receipt, grade
            questions |= dict.fromkeys(waits)
            continue
        try:
            searches[at] = _decided(person, task, receipt, grade, asked[receipt.task].gold)
        except Waiting as waiting:
            searches[at] = replace(receipt, stop_reason=stops.UNSURE_AND_WAITING), grade
            questions[waiting.question] = None
    person.ask(list(questions))
    return [receipt for receipt, _ in searches], [grade for _, grade in searches], len(questions)


def _task(name: str, asked: Mapping[str, Asked]) -> Task:
    if name not in asked:
        raise InputError("these runs were saved without their prompts; run again from the store")
    prefill = "" if asked[name].form else asked[name].prefill
    is_numbered = asked[name].from_row and name.isdecimal()
    messages = as_messages(asked[name].turns)
    return Task(messages=messages, id=name, prefill=prefill, _is_numbered=is_numbered)


def _decided(
    person: Review, task: Task, receipt: Receipt, grade: Grade, gold: str | None
) -> tuple[Receipt, Grade]:
    """Raises `Waiting` at the first reply that has no verdict."""
    for place in _likeliest_first(receipt):
        event = receipt.events[place]
        verdict = person(receipt.form.bare(event.text) if receipt.form else event.text, task)
        check = Event(verdict.outcome, event.answer, event.text, drawn=False, repeat=True)
        check = check._replace(feedback=verdict.feedback, model=event.model, cut_off=event.cut_off)
        receipt = replace(receipt, events=(*receipt.events, check))
        if verdict:
            won = replace(receipt, answer=event.answer, reply=event.text, judged=False)
            is_right = place in grade.right or not grade.has_truths
            grade = grade._replace(solved=is_right, false_accepts=int(not is_right), ungraded=False)
            if receipt.form and gold and grade.fields is not None:
                grade = grade._replace(fields=receipt.form.fields_right(event.text, gold))
            return replace(won, stop_reason=stops.ACCEPTED), grade
    return replace(receipt, stop_reason=stops.ABSTAINED), grade


def _likeliest_first(receipt: Receipt) -> list[int]:
    """The place of a reply for each answer that no person has judged."""
    events = receipt.events
    places = sorted(range(len(events)), key=lambda place: -(events[place].chance or 0))
    judged = {event.answer for event in events if event.outcome == "refuted"}
    first: dict[str | None, int] = {}
    for place in [*(lead.place for lead in receipt.leads[-1:]), *places]:
        first.setdefault(events[place].answer, place)
    return [place for answer, place in first.items() if answer not in {None, *judged}]
