"""A shell command as a verifier."""

import json
import os
import tempfile
from dataclasses import dataclass
from typing import Any

from ratchet.verifiers.process import require_process_groups, run_limited
from ratchet.verifiers.verdict import CORES, Verdict, undecided


@dataclass(frozen=True)
class Command:
    """The reply goes to standard input. Status 0 accepts, 1 refutes, and all else is undecided.

    `$RATCHET_TASK_ID` holds the task's id, and `$RATCHET_TASK` names a JSON file with its id,
    prompt, answer, data and any messages. Its output is the verdict's feedback.
    """

    command: str
    timeout: float = 30.0
    workers: int = CORES
    kind = "command"

    def __post_init__(self) -> None:
        require_process_groups("a verifier command")

    def __call__(self, reply: str, task: Any) -> Verdict:
        with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
            fields = {"id": task.id, "prompt": task.prompt, "answer": task.answer}
            fields |= {"messages": task.messages} if task.messages else {}
            json.dump({**task.data, **fields}, file, default=str)
            file.flush()
            env = os.environ | {"RATCHET_TASK_ID": task.id[:4096], "RATCHET_TASK": file.name}
            status, output = run_limited(["/bin/sh", "-c", self.command], reply, self.timeout, env)
        if status in (0, 1):
            return Verdict("refuted" if status else "accepted", output)
        how = "reached a limit" if status is None else f"ended with status {status}"
        return undecided(f"the verifier command {how}", output)
