"""The core stands alone."""

import subprocess
import sys

HEAVY = {"pandas", "altair", "openai", "mlx"}
ABOVE_THE_CORE = {"display", "stats", "experiment", "comparing", "explorer", "build", "cli"}


def imported_by(program):
    script = f"import sys\nimport ratchet as rt\n{program}\nprint(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return {name.removeprefix("ratchet.").partition(".")[0] for name in done.stdout.split()}


def test_solving_imports_no_analysis_and_no_heavy_library():
    modules = imported_by(
        "for policy in ('tree', 'best-first', 'adaptive-vote'):\n"
        "    model, task = rt.TableModel({'1': 1}), rt.Task('Q', answer='1')\n"
        "    assert rt.solve(model, task, policy=policy).answer == '1'"
    )
    assert "sampler" in modules and not modules & (HEAVY | ABOVE_THE_CORE)


def test_a_study_imports_altair_only_to_draw():
    study = "found = rt.ab(rt.TableModel({'1': 1}), [rt.Task('Q', answer='1')], seeds=1)\n"
    assert "altair" not in imported_by(f"{study}found.headline, found.tables")
    assert "altair" in imported_by(f"{study}found.charts")
