"""One function for each command."""

import sys
from argparse import Namespace
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import ratchet as rt
from ratchet.cli import output
from ratchet.cli.inputs import executor_of, model_of, tasks_of
from ratchet.errors import InputError
from ratchet.experiment.result import Result
from ratchet.models.tree_model import TreeModel
from ratchet.studies.lesions import PARTS
from ratchet.studies.scorecard import Lesion, Scorecard
from ratchet.studies.solutions import solutions
from ratchet.tasks import is_family
from ratchet.userland import load_object

STATUS = {"SUPPORTED": 0, "REFUTED": 1, "INCONCLUSIVE": 2}
JUDGED = ("ab", "commitment", "compare", "capability")
PILOT_DRAWS = 32


def _pick(options: Namespace, names: str) -> dict[str, Any]:
    return {name: getattr(options, name) for name in names.split()}


def _live(
    study: Callable[..., Result], names: str
) -> Callable[[Namespace, Executor | None], Result]:
    """Tasks are read first, so that a bad file is reported before anything is downloaded."""

    def command(options: Namespace, executor: Executor | None) -> Result:
        tasks = tasks_of(options)
        return study(
            model_of(options),
            tasks,
            **_pick(options, names),
            **({"executor": executor} if executor else {}),
        )

    return command


def _ab(options: Namespace, executor: Executor | None) -> Result:
    changed = any(_pick(options, "key prefill verifier verifier_command judge run_code").values())
    tasks = options.tasks if is_family(options.tasks) and not changed else tasks_of(options)
    settings = _pick(options, "calls seeds arms treatment generations confirm seed limit")
    return rt.ab(model_of(options), tasks, executor=executor, **settings)


def _forecast(options: Namespace, executor: Executor | None) -> Result:
    tasks, model = tasks_of(options), model_of(options)
    if (
        options.draws
        or not isinstance(model, TreeModel)
        or not all(task.gradable for task in tasks)
    ):
        pilot = rt.peakedness(
            model, tasks, draws=options.draws or PILOT_DRAWS, seed=options.seed, executor=executor
        )
        return rt.forecast(pilot, calls=options.calls)
    return rt.forecast(rt.distribution(model, tasks, executor=executor), calls=options.calls)


def _replay(options: Namespace, _: Executor | None) -> Result:
    if not options.tasks and any(_pick(options, "verifier verifier_command judge limit").values()):
        raise InputError(
            "a verifier or a limit applies to --tasks, so give the tasks behind the log"
        )
    log = rt.read_log(
        options.log,
        key=options.key,
        tasks=tasks_of(options) if options.tasks else (),
        group=options.group,
    )
    return rt.replay(log, **_pick(options, "calls order arms treatment seed"))


def _recurrence(options: Namespace, _: Executor | None) -> Result:
    tasks, layers = tasks_of(options), options.layers and (options.layers[0] - 1, options.layers[1])
    return rt.recurrence(model_of(options), tasks, passes=options.passes, layers=layers)


def _ablate(options: Namespace, _: Executor | None) -> Result:
    if ":" in (options.conditions or ""):
        found = load_object(options.conditions)
        found = found() if callable(found) else found
        return rt.scorecard(
            [found] if isinstance(found, Lesion) or not hasattr(found, "__iter__") else found
        )
    model = model_of(options) if options.model or options.server else None
    return rt.ablate(
        model, options.conditions or tuple(PARTS), **_pick(options, "limit seeds seed")
    )


COMMANDS: dict[str, Callable[[Namespace, Executor | None], Result]] = {
    "solve": _live(solutions, "calls policy generations confirm seed"),
    "check": _live(rt.check, "draws calls seeds"),
    "peakedness": _live(rt.peakedness, "draws seed predict"),
    "distribution": _live(rt.distribution, "mass positions temperatures"),
    "commitment": _live(rt.commitment, "draws arms channels seeds seed margin"),
    "forecast": _forecast,
    "ab": _ab,
    "theorem": lambda o, _: rt.theorem(o.correct, o.wrong, calls=o.calls, seed=o.seed),
    "replay": _replay,
    "compare": lambda o, _: rt.compare(o.a, o.b),
    "recurrence": _recurrence,
    "ablate": _ablate,
    "capability": lambda o, e: rt.capability(
        model_of(o), executor=e, **_pick(o, "history_turns window limit seeds seed")
    ),
}


def execute(options: Namespace, command_line: str) -> int:
    if getattr(options, "list", False):
        listed = [
            {"name": n, "part": p.what, "metric": p.metric, "needs_model": not p.wiring_metric}
            for n, p in PARTS.items()
        ]
        lines = (
            f"{c['name']:<20} {c['part']}: "
            f"{c['metric']}{' (needs a model)' * bool(c['needs_model'])}"
            for c in listed
        )
        print(output.as_json({"conditions": listed}) if options.json else "\n".join(lines))
        return 0
    files = {
        flag: Path(name)
        for flag in ("html", "csv", "out")
        if (name := getattr(options, flag, None))
    }
    inputs = {
        Path(name).resolve()
        for flag in ("tasks", "log", "a", "b")
        if (name := getattr(options, flag, None))
    }
    for flag, path in files.items():
        if path.is_dir() or path.resolve() in inputs:
            raise InputError(f"--{flag} {path}: that is a folder or an input; name another file")
        path.parent.mkdir(parents=True, exist_ok=True)

    with (
        redirect_stdout(sys.stderr),
        executor_of(options) as executor,
    ):  # a user's verifier may print
        result = COMMANDS[options.command](options, executor)
    if "html" in files:
        result.to_html(files["html"], command_line)
    if "csv" in files:
        output.write_csv(result.frame, files["csv"])
    if "out" in files:
        files["out"].write_text(output.as_json(result.to_dict()) + "\n", "utf-8")
    print(output.as_json(result.to_dict()) if options.json else output.as_text(result))
    if isinstance(result, Scorecard):
        return 0 if result.all_load_bearing else 1
    return STATUS[result.verdict] if options.command in JUDGED else 0  # type: ignore[attr-defined]
