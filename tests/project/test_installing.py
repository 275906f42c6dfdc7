"""What works without mlx, and what a local model says where it cannot run."""

import importlib
import logging
import os
import platform
import shutil
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement
from support.places import ROOT

import ratchet as rt
from ratchet.errors import _times_warned
from ratchet.models.local import backend
from ratchet.models.local import model as local
from ratchet.verifiers import Command, UnitTests

BARE = """
import os, signal, sys

hidden = "mlx mlx_lm onnx onnxruntime tokenizers transformers resource"
sys.modules.update(dict.fromkeys(hidden.split()))
del os.killpg, signal.SIGKILL

import ratchet as rt
from ratchet.cli import main

url, folder = sys.argv[1:]
for name in rt.__all__:
    getattr(rt, name)
task = rt.Task("1", answer="3")
for model in rt.load("m", server=url), rt.load(lambda prompt: "3"), rt.TableModel({"3": 1, "4": 1}):
    assert rt.solve(model, task, calls=6).answer == "3"
assert main(["replay", "log.csv", "--calls", "2", "--html", "log.html"]) == 0

stored = rt.load(folder, store="draws", max_tokens=2)
print(rt.solve(stored, task, calls=2).answer)
try:
    stored.unwrapped()
except rt.InputError as error:
    print(error, file=sys.stderr)
sys.exit(main(["solve", "--model", folder, "--tasks", "multiplication:2x1", "--limit", "1"]))
"""


def test_all_but_new_local_draws_work_without_mlx_or_posix(folder, mock_server, tmp_path, write):
    write("log.csv", "task,text,correct\na,4½,false\na,42,true\nb,7,true\nb,9,false\n")
    model = rt.load(folder, store=tmp_path / "draws", max_tokens=2)
    answer = rt.solve(model, rt.Task("1", answer="3"), calls=2).answer
    strict = ["-X", "warn_default_encoding", "-W", "always::EncodingWarning"]
    done = subprocess.run(
        [sys.executable, *strict, "-c", BARE, mock_server.url, str(folder)],
        capture_output=True,
        text=True,
        cwd=tmp_path,
    )
    assert done.returncode == 64, done.stderr
    assert done.stdout.splitlines()[-1] == str(answer)
    assert done.stderr.count("is a local model, and mlx is not installed") == 2
    assert f"{os.sep}src{os.sep}ratchet{os.sep}" not in done.stderr
    assert "<svg" in (tmp_path / "log.html").read_text("utf-8")


@pytest.fixture
def machine(monkeypatch):
    """Stands in for a platform, and for what is installed on it."""

    def be(system="Linux", chip="x86_64", version="2.36", packages=(), gpu=False, fails=None):
        def import_module(name):
            if fails:
                raise ImportError(f"{fails}: cannot open shared object file")
            return importlib.import_module(name)

        monkeypatch.setattr(platform, "system", lambda: system)
        monkeypatch.setattr(platform, "machine", lambda: chip)
        monkeypatch.setattr(platform, "libc_ver", lambda: ("glibc" if version else "", version))
        monkeypatch.setattr(platform, "mac_ver", lambda: (version, (), chip))
        monkeypatch.setattr(backend.shutil, "which", lambda _: gpu)
        monkeypatch.setattr(backend, "_is_installed", lambda package: package in packages)
        monkeypatch.setattr(backend, "find_spec", lambda _: packages or fails)
        monkeypatch.setattr(backend, "import_module", import_module)

    return be


@pytest.mark.parametrize(
    ("where", "said"),
    [
        ({}, 'run: pip install ".[cpu]"'),
        ({"gpu": True}, 'run: pip install ".[cuda]" for the GPU'),
        ({"fails": "libmlx.so"}, 'run: pip install ".[cpu]"'),
        (
            {"fails": "libmlx.so", "packages": ["mlx-cuda-13"]},
            'pip uninstall -y mlx-cuda-13 && pip install ".[cuda13]"',
        ),
        ({"fails": "libcuda.so.1", "packages": ["mlx-cuda-12"]}, "NVIDIA's driver, 550 or later"),
        (
            {"fails": "libcuda.so.1", "packages": ["mlx-cpu", "mlx-cuda-12"]},
            "pip uninstall -y mlx-cuda-12 mlx-cpu && ",
        ),
        ({"version": "2.34"}, "glibc 2.35 or later, and this has 2.34, so run the model on a"),
        ({"version": ""}, "another C library"),
        ({"chip": "ppc64le"}, "no wheel for ppc64le"),
        ({"system": "Darwin", "chip": "arm64", "version": "14.0"}, "run: pip install ."),
        ({"system": "Darwin", "chip": "arm64", "version": "13.7"}, "macOS 14 or later"),
        ({"system": "Darwin", "version": "15.1"}, "Apple silicon"),
        ({"system": "Windows", "chip": "AMD64"}, "WSL 2"),
    ],
)
def test_a_local_model_gives_the_cure_before_any_download(machine, monkeypatch, where, said):
    monkeypatch.setattr(local, "download", lambda *_: pytest.fail("it downloaded"))
    model = rt.load("some/model", revision="0" * 40)
    machine(**where)
    with pytest.raises(rt.InputError) as raised:
        rt.solve(model, rt.Task("1", answer="3"))
    assert said in str(raised.value)


def test_a_cpu_without_onnx_is_told_to_install_the_extra_again(machine, monkeypatch):
    mx = importlib.import_module("mlx.core")
    machine(packages=["mlx-cpu"])
    monkeypatch.setattr(backend.sys, "platform", "linux")
    monkeypatch.setattr(mx, "default_device", lambda: mx.cpu)
    monkeypatch.setattr(backend, "find_spec", lambda module: module != "onnx")
    with pytest.raises(rt.InputError, match=r'onnx is not installed.*run: pip install "\.\[cpu\]"'):
        backend.require_mlx("m")


def test_two_back_ends_that_load_get_a_warning(machine, caplog):
    machine(packages=["mlx-cpu", "mlx-cuda-12"])
    _times_warned.cache_clear()
    with caplog.at_level(logging.WARNING):
        backend.require_mlx("m")
    assert 'pip uninstall -y mlx-cuda-12 mlx-cpu && pip install ".[cuda]"' in caplog.text


def test_verifiers_that_start_processes_are_refused_on_windows(monkeypatch):
    monkeypatch.delattr(os, "killpg")
    for make in lambda: Command("true"), lambda: UnitTests("assert f()", run_code=True):
        with pytest.raises(rt.InputError, match="cannot run on Windows"):
            make()


@pytest.mark.parametrize(
    ("system", "chip", "kernel", "extra", "wanted"),
    [
        ("linux", "x86_64", "#1 SMP", None, []),
        ("linux", "x86_64", "#1 SMP", "cpu", ["cpu"]),
        ("linux", "x86_64", "#1 SMP", "cuda", ["cuda12"]),
        ("linux", "aarch64", "#1 SMP", "cuda13", ["cuda13"]),
        ("darwin", "arm64", "Darwin Kernel Version 23.0.0: Fri", "cpu", [""]),
        ("darwin", "arm64", "Darwin Kernel Version 22.6.0: Wed", None, []),
        ("darwin", "x86_64", "Darwin Kernel Version 24.1.0: Thu", None, []),
        ("win32", "AMD64", "10.0.26100", "cpu", []),
    ],
)
def test_an_install_asks_for_one_back_end_at_most(system, chip, kernel, extra, wanted):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    listed = project["dependencies"] + project["optional-dependencies"].get(extra, [])
    here = {"sys_platform": system, "platform_machine": chip, "platform_version": kernel}
    asked = [r for r in map(Requirement, listed) if not r.marker or r.marker.evaluate(here)]
    assert ["".join(r.extras) for r in asked if r.name == "mlx"] == wanted
    assert any(r.name == "mlx-lm" for r in asked) == bool(wanted)


def test_mypy_needs_no_package_that_only_linux_installs():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    (optional,) = (each["module"] for each in project["tool"]["mypy"]["overrides"])
    on_linux = {
        Requirement(line).name for line in project["project"]["optional-dependencies"]["cpu"]
    }
    assert on_linux - {"mlx", "mlx-lm"} <= {name.removesuffix(".*") for name in optional}


def test_make_names_the_pythons_that_it_takes_and_begins_afresh_with_another(tmp_path):
    for name in ("Makefile", "requirements.txt", "pyproject.toml"):
        shutil.copy(ROOT / name, tmp_path)
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.version_info = (3, 15, 0)")
    (tmp_path / ".venv").mkdir()
    (tmp_path / ".venv" / "left over").touch()

    def make(python):
        command = ["make", "-C", tmp_path, ".venv/.ready", f"PYTHON={python}", "PY=false"]
        return subprocess.run(command, capture_output=True, text=True).stderr

    assert "Python 3.11 to 3.14" in make(f"PYTHONPATH={tmp_path} {sys.executable}")
    make(sys.executable)
    assert not (tmp_path / ".venv" / "left over").exists()
