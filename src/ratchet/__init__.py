"""Sample a language model many times, and never check a refuted answer twice.

The names listed here are the public interface. They load on first use, so that importing the
package, and `ratchet --help`, take no time.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from ratchet import answers, charts, constraints, policies, stats, tasks, verifiers
    from ratchet.constraints.ratchet import Ratchet
    from ratchet.errors import InputError, RunError
    from ratchet.experiment.arm import Arm
    from ratchet.experiment.loop import run
    from ratchet.experiment.runs import Runs, read_runs
    from ratchet.logs.log import read_log
    from ratchet.models.loading import load
    from ratchet.models.table import TableModel
    from ratchet.parts.controller import Controller
    from ratchet.parts.governor import Governor
    from ratchet.parts.memory import Memory
    from ratchet.parts.solver import Solver
    from ratchet.parts.solving import best_of, episode, repair, solve
    from ratchet.report.explorer import explore
    from ratchet.report.layout import figure
    from ratchet.search.receipt import Receipt
    from ratchet.search.search import Search
    from ratchet.search.telemetry import telemetry
    from ratchet.studies.ab import ab
    from ratchet.studies.capability import capability
    from ratchet.studies.check import check
    from ratchet.studies.commitment import commitment
    from ratchet.studies.compare import compare
    from ratchet.studies.distribution import distribution
    from ratchet.studies.forecast import forecast
    from ratchet.studies.lesions import ablate
    from ratchet.studies.peakedness import peakedness
    from ratchet.studies.recurrence import recurrence
    from ratchet.studies.replay import replay
    from ratchet.studies.scorecard import Lesion, scorecard
    from ratchet.studies.theorem import theorem
    from ratchet.tasks.task import Task
    from ratchet.verifiers.verdict import Verdict

_HOMES = {
    "errors": ["InputError", "RunError"],
    "constraints.ratchet": ["Ratchet"],
    "verifiers.verdict": ["Verdict"],
    "tasks.task": ["Task"],
    "models.loading": ["load"],
    "logs.log": ["read_log"],
    "models.table": ["TableModel"],
    "parts.controller": ["Controller"],
    "parts.governor": ["Governor"],
    "parts.memory": ["Memory"],
    "search.receipt": ["Receipt"],
    "parts.solver": ["Solver"],
    "parts.solving": ["best_of", "episode", "repair", "solve"],
    "search.telemetry": ["telemetry"],
    "search.search": ["Search"],
    "experiment.arm": ["Arm"],
    "experiment.loop": ["run"],
    "experiment.runs": ["Runs", "read_runs"],
    "studies.ab": ["ab"],
    "studies.capability": ["capability"],
    "studies.check": ["check"],
    "studies.commitment": ["commitment"],
    "studies.compare": ["compare"],
    "studies.distribution": ["distribution"],
    "studies.forecast": ["forecast"],
    "studies.lesions": ["ablate"],
    "studies.peakedness": ["peakedness"],
    "studies.recurrence": ["recurrence"],
    "studies.replay": ["replay"],
    "studies.scorecard": ["Lesion", "scorecard"],
    "studies.theorem": ["theorem"],
    "report.explorer": ["explore"],
    "report.layout": ["figure"],
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names}
_PACKAGES = ["answers", "charts", "constraints", "policies", "stats", "tasks", "verifiers"]
__all__ = [
    "Arm",
    "Controller",
    "Governor",
    "InputError",
    "Lesion",
    "Memory",
    "Ratchet",
    "Receipt",
    "RunError",
    "Runs",
    "Search",
    "Solver",
    "TableModel",
    "Task",
    "Verdict",
    "ab",
    "ablate",
    "answers",
    "best_of",
    "capability",
    "charts",
    "check",
    "commitment",
    "compare",
    "constraints",
    "distribution",
    "episode",
    "explore",
    "figure",
    "forecast",
    "load",
    "peakedness",
    "policies",
    "read_log",
    "read_runs",
    "recurrence",
    "repair",
    "replay",
    "run",
    "scorecard",
    "solve",
    "stats",
    "tasks",
    "telemetry",
    "theorem",
    "verifiers",
]


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return import_module(f"ratchet.{name}")
    if name not in _HOME_OF:
        raise AttributeError(f"module 'ratchet' has no attribute {name!r}")
    return getattr(import_module(f"ratchet.{_HOME_OF[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
