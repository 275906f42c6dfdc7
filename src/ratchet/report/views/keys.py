"""What the arms' names stand for, each beside its colour."""

from collections.abc import Iterable, Mapping
from typing import Any

from markupsafe import Markup

from ratchet.display import html
from ratchet.display.palette import colours
from ratchet.experiment.runs import Runs
from ratchet.policies.lookup import BUILT_IN

_NAME = Markup('<span class="swatch" style="background:{}"></span>{}')


def of_arms(meanings: Mapping[str, str], arms: Iterable[str] = ()) -> Markup:
    """`arms` are those that the charts' colours were shared among, if not these."""
    painted = colours([*arms, *meanings])
    named = {_NAME.format(painted[arm], arm): meaning for arm, meaning in meanings.items()}
    return html.definitions(named)


def of_policies(names: Iterable[str]) -> Markup:
    """Those of these arms that are named after a built-in policy."""
    arms = list(names)
    return of_arms({name: _about(name) for name in arms if name in BUILT_IN}, arms)


def of_runs(runs: Runs, shown: Iterable[str] = ()) -> Markup:
    """Each arm's policy, and the settings in which it differs from the first arm."""
    arms = runs.setup["arms"]
    usual = arms[runs.arms[0]]
    shared = {name for name in usual if all(arm.get(name) == usual[name] for arm in arms.values())}

    def meaning(arm: Mapping[str, Any]) -> str:
        own = {name: x for name, x in arm.items() if name not in (*shared, "policy")}
        own = {name: x for name, x in own.items() if arm is usual or usual.get(name) != x}
        own |= {"model": arm["model"]["name"]} if "model" in own else {}
        settings = ", ".join(f"{name} {str(value)[:80]}" for name, value in own.items())
        return _about(arm["policy"]) + (f" With {settings}." if own else "")

    return of_arms({name: meaning(arms[name]) for name in shown or runs.arms}, runs.arms)


def _about(policy: str) -> str:
    return BUILT_IN[policy].about if policy in BUILT_IN else f"The custom policy {policy}."
