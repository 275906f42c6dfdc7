"""How few answers a task allows, since with as many calls a guesser solves it."""

import re
from string import ascii_uppercase

from ratchet import answers
from ratchet.tasks.task import Task

UNLISTED = 4
"""Options that a question is taken to have, where its prompt does not letter them."""
_LABEL = re.compile(r"(?:^|\s)\(?([A-Z])[.):]\s")


def options_in(task: Task) -> int | None:
    """Two for yes or no, as many as the prompt has letters, and otherwise None."""
    key, gold = answers.resolve(task.key), (task.answer or "").strip(" ().")
    if key is answers.boolean or gold.lower() in ("yes", "no", "true", "false"):
        return 2
    if key is not answers.choice and not (len(gold) == 1 and gold in ascii_uppercase):
        return None
    labels = set(_LABEL.findall(task.transcript))
    listed = next((n for n, letter in enumerate(ascii_uppercase) if letter not in labels), 26)
    if listed > 1:
        return listed
    return UNLISTED if key is answers.choice else None
