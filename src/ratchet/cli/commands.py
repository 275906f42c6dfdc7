"""One function for each command."""

from argparse import ArgumentTypeError, Namespace
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

import ratchet as rt
from ratchet.cli.flags import share
from ratchet.cli.inputs import (
    are_logs,
    log_of,
    logged_model,
    logs_in,
    model_of,
    models_in,
    other_model,
    reviews_the_unsure,
    side_checks_of,
    stakes_in,
    tasks_of,
    typed_text,
)
from ratchet.cli.solutions import solutions
from ratchet.display.result import Result
from ratchet.errors import InputError
from ratchet.experiment.compared import design
from ratchet.experiment.saved import is_saved
from ratchet.logs.model import Playback
from ratchet.models.function import as_model
from ratchet.plan import named_arms
from ratchet.policies.choosing import able_to_verify, default_policy, policy_of
from ratchet.replaying.playing import run_logs
from ratchet.runtime.jobs import run
from ratchet.runtime.user_code import load_object
from ratchet.sampler.ranking import can_rank
from ratchet.sampler.tree_model import TreeModel
from ratchet.search import limits
from ratchet.tasks import is_family

LIMITS = " ".join(limits.LIMITS)
SHARING = "total_calls stakes"
TOTALS = f"{SHARING} total_tokens total_seconds total_cost"
PILOT_DRAWS = 32

Command = Callable[[Namespace, Executor | None], Result]


def _pick(options: Namespace, names: str) -> dict[str, Any]:
    picked = {name: getattr(options, name) for name in names.split()}
    if "stakes" in picked:
        picked["stakes"] = stakes_in(options)
    if "sure" in picked:
        picked["sure"] = _sure(options)
    return picked


def _sure(options: Namespace) -> object:
    """A share, or a calibration's file."""
    try:
        return options.sure and share(options.sure)
    except ArgumentTypeError:
        return rt.read_calibration(options.sure)


def _live(study: Callable[..., Result], names: str) -> Command:
    """Tasks are read first, so that a bad file is reported before anything is downloaded."""

    def command(options: Namespace, executor: Executor | None) -> Result:
        tasks, settings = tasks_of(options), _pick(options, names)
        if executor:
            settings["executor"] = executor
        return study(model_of(options), tasks, **settings)

    return command


def _solve(options: Namespace, executor: Executor | None) -> Result:
    tasks, settings = tasks_of(options), _pick(options, f"{LIMITS} {TOTALS} policy queue seed")
    sheet = options.review if reviews_the_unsure(options) else None
    return solutions(model_of(options), tasks, executor=executor, review=sheet, **settings)


def _ab(options: Namespace, executor: Executor | None) -> Result:
    of_tasks = "key prefill verifier verifier_command judge run_code template task_columns"
    of_tasks += " reward step review schema tools"
    changed = any(_pick(options, of_tasks).values()) or options.refutes == "reply"
    listed = tasks_of(options)  # bad tasks are reported before anything is downloaded
    tasks = options.tasks if is_family(options.tasks) and not changed else listed
    settings = _pick(options, f"{LIMITS} {SHARING} seeds arms treatment seed limit")
    return rt.ab(model_of(options), tasks, executor=executor, **settings)


def _versus(options: Namespace, executor: Executor | None) -> Result:
    if all(value is None for name, value in vars(options).items() if name[:2] in ("a_", "b_")):
        raise InputError(
            "say how B differs from A, as with --b-model, --b-prompt or --b-temperature"
        )
    tasks, model = tasks_of(options), model_of(options)
    other = other_model(options, model)
    settings = _pick(options, f"{LIMITS} {TOTALS} seeds seed no_worse stop_early")
    simpler = other if other and isinstance(model, TreeModel) else model
    usual = default_policy(simpler, settings, tasks[0].verify, bool(options.total_calls))
    policy, suited = options.policy or usual, settings.get("sure") or settings.get("lead")
    has_verifier = not all(task.verifier_kind.startswith("oracle") for task in tasks)
    if not (
        has_verifier
        or suited
        or options.calls
        or options.total_calls
        or options.policy
        or options.b_policy
    ):
        # The gold answer would pick the right draw, which no user of either side could do.
        settings |= {"calls": 1, "generations": options.generations or 1}
    arms = {
        "A": rt.Arm(policy, prompt=typed_text(options.a_prompt)),
        "B": rt.Arm(
            options.b_policy or policy,
            model=other,
            prompt=typed_text(options.b_prompt),
            temperature=options.b_temperature,
        ),
    }
    runs = rt.run(model, tasks, arms, executor=executor, **settings)
    runs.setup |= design(treatment="A", baseline="B")
    return runs.compare("A", "B", no_worse=options.no_worse)


def _forecast(options: Namespace, executor: Executor | None) -> Result:
    tasks, model = tasks_of(options), model_of(options)
    settings = _pick(options, "calls arms pool")
    gradable = all(task.gradable for task in tasks)
    if gradable and not options.draws and run(can_rank(model)):
        found = rt.distribution(model, tasks, executor=executor)
        if isinstance(model, TreeModel) or found.frame["unexplored"].mean() < 0.5:
            return rt.forecast(found, **settings)
    draws = options.draws or PILOT_DRAWS
    pilot = rt.peakedness(model, tasks, draws=draws, seed=options.seed, executor=executor)
    return rt.forecast(pilot, **settings)


def _replay(options: Namespace, _: Executor | None) -> Result:
    checks = side_checks_of(options)
    settings = _pick(options, f"calls {SHARING} order arms treatment seed pool sure lead")
    replayed: Result = rt.replay(logged_model(options), **checks, **settings)
    return replayed


def _calibrate(options: Namespace, _: Executor | None) -> Result:
    wanted = _pick(options, "error arm")
    if options.log and is_saved(options.log):
        return rt.calibrate(rt.read_runs(options.log), **wanted)
    arm = rt.Arm(options.policy, **_pick(options, LIMITS))
    if options.log or are_logs(options.cascade, options):
        model = as_model(logged_model(options))
        arms = named_arms([replace(arm, policy=arm.policy or _unverified(options) or "surest")])
        return rt.calibrate(run_logs(model, arms, options.order, options.seed, 1), **wanted)
    if not options.tasks:
        raise InputError("give a log, saved runs, or labelled --tasks")
    options.task_columns = options.task_columns or options.columns
    tasks, model = tasks_of(options), model_of(options)
    named = arm.policy or _unverified(options) or default_policy(model, {}, tasks[0].verify)
    arms = named_arms([replace(arm, policy=policy_of(named))])
    return rt.calibrate(rt.run(model, tasks, arms, seed=options.seed), **wanted)


def _unverified(options: Namespace) -> str | None:
    """The vote to calibrate, unless a verifier is named."""
    if options.lead or not (options.verifier or options.verifier_command or options.judge):
        return "adaptive-vote" if options.lead or options.sure else "vote"
    return None


def _advise_on_models(options: Namespace) -> Any:
    if options.log or options.model:
        raise InputError("--among names all the models or logs, so give no other")
    settings = _pick(options, "draw_price worth margin calls seed")
    if are_logs(options.among, options):
        return rt.advise(logs_in(options.among, options), **settings)
    options.task_columns = options.task_columns or options.columns
    tasks = tasks_of(options)
    return rt.advise(models_in(options.among, options), tasks, **settings)


def _advise(options: Namespace, _: Executor | None) -> Any:
    if options.draw_price and len(options.draw_price) == 1:
        (options.draw_price,) = options.draw_price
    if options.among:
        return _advise_on_models(options)
    has_price = options.judge_prices or options.verifier_price or (options.judge and options.prices)
    if options.call_price is None and not (has_price or (options.log and is_saved(options.log))):
        raise InputError("give --call-price to choose a policy, or --among to choose a cascade")
    prices = _pick(options, "call_price draw_price reward_price step_price run_price worth")
    settings, checks = _pick(options, "calls pool seed"), side_checks_of(options)
    if options.log and is_saved(options.log):
        named = [name.strip() for name in (options.arms or "").split(",") if name.strip()]
        return rt.advise(rt.read_runs(options.log), arms=named or None, **prices)
    if options.draw_price is None and (options.log or not options.prices):
        raise InputError("give --draw-price" + ("" if options.log else ", or the model's --prices"))
    if options.log:
        log = log_of(options)
        given = [*checks, *["reward"] * log.has_rewards]
        arms = options.arms or [p for p in able_to_verify(Playback(), given) if not p.live]
        replayed = rt.replay(log, arms=arms, order=options.order, **checks, **settings)
        return rt.advise(replayed, **prices)
    if not options.tasks:
        raise InputError("give a log, or --tasks for a pilot")
    options.task_columns = options.task_columns or options.columns
    tasks, model = tasks_of(options), model_of(options)
    arms = options.arms or able_to_verify(model, checks, options.false_accept is not None)
    return rt.advise(rt.run(model, tasks, arms, **settings), **prices)


def _ablate(options: Namespace, _: Executor | None) -> Result:
    if ":" not in (options.conditions or ""):
        raise InputError(
            "give your parts as --conditions file.py:name; for ratchet's own parts, run "
            "`ratchet report ablation`"
        )
    found = load_object(options.conditions)
    found = found() if callable(found) else found
    return rt.scorecard(found if isinstance(found, Iterable) else [found])


COMMANDS: dict[str, Command] = {
    "solve": _solve,
    "versus": _versus,
    "check": _live(rt.check, "draws calls seeds labelled"),
    "peakedness": _live(rt.peakedness, "draws seed predict"),
    "distribution": _live(rt.distribution, "mass positions temperatures"),
    "forecast": _forecast,
    "ab": _ab,
    "replay": _replay,
    "advise": _advise,
    "calibrate": _calibrate,
    "compare": lambda o, _: rt.compare(o.a, o.b, arms=o.arms, no_worse=o.no_worse),
    "ablate": _ablate,
}
