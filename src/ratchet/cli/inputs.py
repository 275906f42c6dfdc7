"""Turns flags into what a command needs: models, logs, tasks, verifiers and stakes."""

import os
import re
import shlex
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ratchet import tasks
from ratchet.cli import flags
from ratchet.cli.parser import Parser
from ratchet.draws.model import Model
from ratchet.errors import InputError, RunError
from ratchet.logs.model import Log
from ratchet.logs.reading import read_log
from ratchet.models.cascade import Cascade
from ratchet.models.loading import load
from ratchet.models.server.endpoint import key_in
from ratchet.models.server.model import ServerModel
from ratchet.records import read_rows
from ratchet.records.reading import NoHeader
from ratchet.records.row import LIKE_THOUSANDS, Row
from ratchet.runtime.user_code import load_function
from ratchet.tasks.files import ROLES
from ratchet.tasks.task import Task
from ratchet.verifiers import Command, Costly, Fallible, Judge, Parallel, Review, Sandbox, UnitTests
from ratchet.verifiers.verdict import AboutReply, Verifier

# Turns flags into models and cascades.

_UNSET = object()
_OF_AN_ENDPOINT = {"api_key_env", "header", "request_timeout", "concurrency"}
_OF_A_SERVER = ("api_key_env", "header", "extra_body", "continue_prefill", "prices")


def model_of(options: Namespace) -> Model:
    if not getattr(options, "cascade", None):
        if getattr(options, "cycle", False):
            raise InputError("--cycle needs --cascade")
        return _one_model(options)
    if options.model:
        raise InputError("give --model or --cascade, and not both")
    return Cascade(models_in(options.cascade, options), cycle=options.cycle)


def entries_in(
    typed: Sequence[str], options: Namespace, add_flags: Callable[[Parser], None]
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each entry's name, and the flags that were typed after it."""
    for text in typed:
        parser = Parser(prog=f"ratchet {options.command}", add_help=False)
        parser.add_argument("names", nargs="+")
        add_flags(parser)
        unset = dict.fromkeys(vars(parser.parse_args(["name"])), _UNSET)
        appended = {name: None for name in ("stop", "header", "log_model") if name in unset}
        try:
            words = shlex.split(text) if re.search(r"\s--\w", text) else [text]
        except ValueError as error:
            raise InputError(f"cannot read the entry {text.split()[0]!r}: {error}") from None
        given = vars(parser.parse_args(words, Namespace(**unset | appended)))
        own = {n: x for n, x in given.items() if x is not _UNSET and (x or n not in appended)}
        names = " ".join(own.pop("names")).split(",")
        yield from ((name.strip(), own) for name in names if name.strip())


def models_in(typed: Sequence[str], options: Namespace) -> list[Model]:
    """An entry has the command's settings but for its own. The same entry twice is one model."""
    entries = [{"model": name} | own for name, own in entries_in(typed, options, flags.add_model)]
    loaded: dict[str, Model] = {}
    sharing: list[Model] = []
    for own in entries:
        if repr(own) not in loaded:
            loaded[repr(own)] = _varied(options, own, sharing)
            if not own.keys() & _OF_AN_ENDPOINT:
                sharing.append(loaded[repr(own)])
    return [loaded[repr(own)] for own in entries]


def _one_model(options: Namespace) -> Model:
    if options.server and not options.model:
        raise InputError("--server needs --model, the name that the server knows the model by")
    template: bool | str = options.chat_template is None
    if options.chat_template not in (None, "none"):
        try:
            template = Path(options.chat_template).read_text("utf-8-sig")
        except (OSError, UnicodeDecodeError) as error:
            raise InputError(
                f"{options.chat_template}: cannot read the chat template: {error}"
            ) from None
    names = "revision system temperature top_p top_k min_p max_tokens thinking prices store"
    names += " server concurrency extra_body continue_prefill"
    return load(
        options.model or flags.MODEL,
        chat_template=template,
        timeout=options.request_timeout,
        **credentials(options),
        stop=options.stop and [stop.replace("\\n", "\n") for stop in options.stop],
        **{name: getattr(options, name) for name in names.split()},
    )


def credentials(options: Namespace) -> dict[str, Any]:
    headers = {}
    for header in getattr(options, "header", None) or ():
        name, colon, value = header.partition(":")
        if not colon:
            raise InputError("--header takes 'NAME: VALUE'")
        headers[name.strip()] = os.path.expandvars(value.strip())
    return {"api_key": key_in(getattr(options, "api_key_env", None)), "headers": headers}


def other_model(options: Namespace, model: Model) -> Model | None:
    """B's model, if it is not A's."""
    names = ("model", "server", "api_key_env", "extra_body", "prices", "system")
    own = {name: x for name in names if (x := getattr(options, f"b_{name}")) is not None}
    if own and options.cascade and "model" not in own:
        raise InputError("A is a cascade, so B's settings need a --b-model")
    if own.get("model", options.model) != options.model:
        own = {"revision": None, "prices": None} | own
    return _varied(options, own, [model]) if own else None


def _varied(options: Namespace, own: dict[str, Any], others: Sequence[Model]) -> Model:
    """The command's model with some flags changed. A key and headers stay with their server."""
    settings = dict(vars(options))
    if own.get("server", options.server) != options.server:
        settings |= dict.fromkeys(_OF_A_SERVER)
    settings |= own
    if own.get("server") == "none":
        settings["server"] = None
    model = _one_model(Namespace(**settings))
    if isinstance(model, ServerModel) and not own.keys() & _OF_AN_ENDPOINT:
        for other in others:
            if isinstance(other, ServerModel) and other.url == model.url:
                model.endpoint = other.endpoint  # and so one limit on concurrency
    return model


# Turns flags into tasks, their verifiers and executors.


def _limits(options: Namespace) -> dict[str, Any]:
    if options.timeout is not None and not options.timeout > 0:
        raise InputError(f"--timeout must be above 0, not {options.timeout:g}")
    return {name: value for name in ("timeout", "workers") if (value := getattr(options, name))}


def _judge(options: Namespace) -> Judge:
    """The model's key and headers go to a judge on the model's server, and to no other."""
    models_server = getattr(options, "server", None)
    server = options.judge_server or models_server
    settings: dict[str, Any] = _limits(options)
    if settings and not server:
        raise InputError(f"--{min(settings)} applies to a judge on a --server, not to a local one")
    if server:
        settings["concurrency"] = settings.pop("workers", getattr(options, "concurrency", 8))
        if server == models_server:
            settings |= credentials(options)
    if options.judge_api_key_env:
        settings["api_key"] = key_in(options.judge_api_key_env)
    is_same = options.judge == getattr(options, "model", None) and not options.judge_server
    settings["prices"] = options.judge_prices or (options.prices if is_same else None)
    model = load(options.judge, server=server, store=getattr(options, "store", None), **settings)
    return Judge(model.with_defaults(temperature=0))


def typed_text(typed: str | None) -> str | None:
    """A typed \\n is a line end, unless it starts a command of LaTeX."""
    return typed and re.sub(r"\\n(?!(?:eq?|u|ot|eg|abla|ewline)\b)", "\n", typed)


def _sandbox(options: Namespace, by_default: bool) -> bool | Sandbox:
    """To allow a folder is to ask for a sandbox."""
    if options.sandbox is False:
        return False
    if options.allow_read or options.allow_write:
        return Sandbox(options.allow_read, options.allow_write)
    return options.sandbox or by_default


def reviews_the_unsure(options: Namespace) -> bool:
    return bool(options.review and options.command == "solve" and options.sure)


def _verifier(options: Namespace) -> Verifier | None:
    check = _kept_verifier(options)
    rates = {"false_refute": options.false_refute, "false_accept": options.false_accept}
    if options.steady is None and set(rates.values()) == {None}:
        return check
    if None in rates.values():
        raise InputError(
            "give both --false-refute and --false-accept; `ratchet check` measures them"
        )
    if check is None:
        raise InputError(
            "error rates need a --verifier, a --verifier-command, a --judge or --review"
        )
    return Fallible(check, **rates, steady=options.steady)


def _kept_verifier(options: Namespace) -> Verifier | None:
    is_person = options.review and not reviews_the_unsure(options)
    if is_person and (options.verifier or options.verifier_command or options.judge):
        raise InputError("--review replaces the verifier, unless solve has --sure; give only one")
    check = Review(options.review) if is_person else _automatic_verifier(options)
    price = options.verifier_price
    if not options.costly:
        if price is not None or options.same_verifier:
            raise InputError("--verifier-price and --same-verifier need --costly NAME")
        return check
    if check is None or is_person:
        raise InputError("--costly needs a --verifier, a --verifier-command or a --judge")
    if not hasattr(options, "store"):
        raise InputError(
            f"--costly keeps verdicts in a model's store, and {options.command} has none"
        )
    return Costly(check, name=options.costly, price=price or 0, same_verifier=options.same_verifier)


def _automatic_verifier(options: Namespace) -> Verifier | None:
    of_judge = options.judge_server, options.judge_api_key_env, options.judge_prices
    if any(of_judge) and not options.judge:
        raise InputError("--judge-server and the judge's other flags need --judge, its name")
    if options.verifier_command:
        sandbox = _sandbox(options, by_default=False)
        return Command(options.verifier_command, sandbox=sandbox, **_limits(options))
    if options.sandbox and not options.run_code:
        raise InputError("--sandbox confines a --verifier-command or tasks' tests, and no other")
    if options.judge:
        return _judge(options)
    if not options.verifier:
        return None
    if ":" not in options.verifier or (" " in options.verifier.rpartition(":")[2]):
        raise InputError(
            "--verifier takes module:function or file.py:function; for a command, use "
            "--verifier-command"
        )
    if options.timeout is not None:
        cure = "give it a limit of its own, or use --verifier-command"
        raise InputError(f"--timeout cannot stop a Python function; {cure}")
    function = load_function(options.verifier)
    return Parallel(function, options.workers) if options.workers else function


def side_checks_of(options: Namespace) -> dict[str, Any]:
    """The reward and the step checker, of those that are given."""
    names = "reward", "step"
    return {name: load_function(given) for name in names if (given := getattr(options, name))}


def tasks_of(options: Namespace) -> list[Task]:
    verify = _verifier(options)
    form = {"schema": options.schema, "tools": options.tools}
    if options.prompt is not None and (options.template or options.task_columns):
        raise InputError("--template and --columns apply to a file of --tasks, not to one prompt")
    if options.prompt is not None:
        found = [Task(options.prompt, verify=verify, key=options.key, **form)]
    else:
        is_few = tasks.is_family(options.tasks) and not getattr(options, "total_calls", None)
        limit = options.limit or (options.family_limit if is_few else None)
        found = tasks.load(
            options.tasks,
            limit,
            key=options.key,
            verify=verify,
            run_code=options.run_code,
            sandbox=_sandbox(options, by_default=True),
            template=typed_text(options.template),
            columns=options.task_columns,
            decimal=options.decimal,
            **form,
        )

    def limited(check: Verifier | None) -> Verifier | None:
        if isinstance(check, UnitTests) and (limits := _limits(options)):
            return replace(check, **limits)
        return check  # a copy would rehearse its tests again

    more = side_checks_of(options)
    if options.prefill is not None:
        more["prefill"] = options.prefill
    found = [replace(t, verify=limited(t.verify), grade=limited(t.grade), **more) for t in found]
    if options.refutes == "answer":
        return found
    if not all(task.verify for task in found):
        raise InputError("--refutes reply needs a verifier, since a gold answer judges answers")
    return [replace(task, verify=AboutReply(task.verify)) for task in found if task.verify]


@contextmanager
def executor_of(options: Namespace) -> Iterator[Executor | None]:
    if not getattr(options, "scheduler", None):
        yield None
        return
    try:
        from distributed import Client
    except ImportError:
        raise InputError('--scheduler needs an extra: pip install ".[dask]"') from None
    try:
        client = Client(options.scheduler, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise RunError(f"no Dask scheduler at {options.scheduler}: {error}") from None
    with client:
        yield client.get_executor(pure=False)


# Reads --stakes: pairs as they are typed, or a file of them.

TASKS, STAKES = ("task", *ROLES["id"]), ("stake", "stakes")
_GROUPED = re.compile(r"[1-9]\d{0,2}(,\d{3})+(\.\d+)?")


def stakes_in(options: Namespace) -> dict[str, float] | None:
    """Return the stakes by task id, without those of the tasks that --limit leaves out."""
    if options.stakes is None:
        return None
    path, ids = os.path.expanduser(options.stakes), []
    is_task_file = options.tasks and os.path.realpath(options.tasks) == os.path.realpath(path)
    if options.tasks and (is_task_file or options.limit):
        ids = [task.id for task in tasks_of(Namespace(**vars(options) | {"limit": None}))]
    stakes = _of_file(path, ids if is_task_file else []) if os.path.isfile(path) else _typed(path)
    left_out = set(ids[options.limit :] if options.limit else ())
    return {task: stake for task, stake in stakes.items() if task not in left_out}


def _typed(given: str) -> dict[str, float]:
    stakes = {}
    for pair in filter(str.strip, given.split(",")):
        task, _, stake = pair.rpartition("=")
        if not (task.strip() and (number := _number(stake))):
            wanted = "ID=NUMBER,… with numbers above 0, or a file with the columns task and stake"
            raise InputError(f"--stakes takes {wanted}; {pair.strip()!r} is neither")
        stakes[task.strip()] = number
    return stakes


def _of_file(path: str, ids: list[str]) -> dict[str, float]:
    """The task file itself comes with the `ids` of its rows. An empty cell is the usual stake."""
    stakes = {}
    with suppress(NoHeader):
        for index, row in enumerate(read_rows(path, STAKES)):
            if (text := row.text(*STAKES)) is not None:
                if not (task := ids[index] if ids else row.text(*TASKS)):
                    raise row.error("this stake has no task; give its id in a column named task")
                stakes[task.strip()] = _in_cell(row, text)
    if not stakes:
        raise InputError(f"{path}: no row has a stake; it needs the columns task and stake")
    return stakes


def _in_cell(row: Row, text: str) -> float:
    digits = "".join(text.split())
    if row.decimal_comma and LIKE_THOUSANDS.fullmatch(digits.replace(",", ".")):
        raise row.error(f"the stake {text} can be read in two ways; write it as 1000, or as 1,0")
    if _GROUPED.fullmatch(digits) and not row.decimal_comma:
        digits = digits.replace(",", "")
    if not (number := _number(digits.replace(",", "."))):
        raise row.error(f"the stake {text!r:.60} is not a number above 0")
    return number


def _number(text: str) -> float | None:
    try:
        return float(text) if float(text) > 0 else None
    except ValueError:
        return None


# Turns flags into logs, and cascades of them.

OF_TASKS = ("verifier", "verifier_command", "judge", "review", "limit", "template", "task_columns")
OF_A_LOG = ("key", "group", "columns", "filter", "verdicts", "inputs", "decimal", "name", "prices")


def log_of(options: Namespace) -> Log:
    if not options.tasks and any(getattr(options, name) for name in OF_TASKS):
        what = "a verifier, a template or a limit applies to --tasks"
        raise InputError(f"{what}, so give the tasks behind the log")
    if options.refutes == "reply":
        raise InputError("in a replay, use --key exact for verdicts that are about whole replies")
    tasks = tasks_of(options) if options.tasks else ()
    settings = {name: getattr(options, name) for name in OF_A_LOG}
    return read_log(options.log, tasks=tasks, model=options.log_model, **settings)


def logged_model(options: Namespace) -> Log | Cascade:
    if bool(options.log) == bool(options.cascade):
        raise InputError("give one log, or several with --cascade")
    if options.log:
        return log_of(options)
    return Cascade(logs_in(options.cascade, options), cycle=options.cycle)


def are_logs(typed: Sequence[str] | None, options: Namespace) -> bool:
    """Entries are logs if one is a file, or if there are no tasks to give a model."""
    if not typed or not options.tasks:
        return bool(typed)
    return any(Path(name).is_file() for name in names_in(typed, options))


def names_in(typed: Sequence[str], options: Namespace) -> list[str]:
    return [name for name, _ in entries_in(typed, options, _add_any_flags)]


def _add_any_flags(parser: Parser) -> None:
    flags.add_log(parser)
    flags.add_model(parser)


def logs_in(typed: Sequence[str], options: Namespace) -> list[Log]:
    """The same entry twice is one log."""
    entries = [{"log": name} | own for name, own in entries_in(typed, options, _add_log_flags)]
    distinct = {repr(own): own for own in entries}
    read = {name: log_of(Namespace(**vars(options) | own)) for name, own in distinct.items()}
    return [read[repr(own)] for own in entries]


def _add_log_flags(parser: Parser) -> None:
    flags.add_log(parser)
    parser.add_argument("--prices")
