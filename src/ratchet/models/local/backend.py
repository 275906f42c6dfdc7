"""Whether this machine can run a local model, and what to install if it cannot."""

import platform
import re
import shutil
import sys
from importlib import import_module, metadata
from importlib.util import find_spec

from ratchet.errors import InputError, warn_once

BACK_ENDS = {"mlx-cuda-13": "cuda13", "mlx-cuda-12": "cuda", "mlx-cpu": "cpu"}
"""mlx's libraries for Linux, each with the extra that installs it. All write the same files."""
DRIVERS = {"cuda": 550, "cuda13": 580}
OLDEST_GLIBC, OLDEST_MACOS = (2, 35), (14,)
NEWEST_PYTHON_ON_LINUX = (3, 14)
"""onnxruntime sets this one."""


def require_mlx(name: str) -> None:
    """Refuse a local model that cannot run here. Call it before mlx or weights are needed."""
    installed = [package for package in BACK_ENDS if _is_installed(package)]
    if fault := _fault():
        raise InputError(f"model {name} is a local model, and {fault}; {_hint(installed, fault)}")
    if len(installed) > 1:
        warn_once(_collision(installed))


def _is_installed(package: str) -> bool:
    try:
        metadata.distribution(package)
    except metadata.PackageNotFoundError:
        return False
    return True


def _fault() -> str | None:
    if not find_spec("mlx"):
        return "mlx is not installed"
    try:
        mx = import_module("mlx.core")
    except ImportError as error:
        return f"mlx cannot load its back end ({error})"
    on_linux_cpu = sys.platform == "linux" and mx.default_device() == mx.cpu
    needed = ["mlx_lm", "onnx", "onnxruntime", "threadpoolctl"] if on_linux_cpu else ["mlx_lm"]
    missing = next((module for module in needed if not find_spec(module)), None)
    return missing and f"{missing.replace('_', '-')} is not installed"


def _hint(installed: list[str], fault: str) -> str:
    if reason := _unsupported():
        return f"{reason}, so run the model on a server and give --server (server= in Python)"
    if len(installed) > 1:
        return _collision(installed)
    if platform.system() != "Linux":
        return "in ratchet's folder, run: pip install ."
    if not installed:
        hint = _install("cpu")
        if shutil.which("nvidia-smi"):
            hint = f"{_install('cuda')} for the GPU, or {hint} for the CPU"
    elif "libcuda.so" in fault:
        driver = DRIVERS.get(BACK_ENDS[installed[0]], min(DRIVERS.values()))
        needs = f"{installed[0]} needs NVIDIA's driver, {driver} or later"
        return f"{needs}; for the CPU, in ratchet's folder, run: {_reinstall(installed, 'cpu')}"
    elif "back end" in fault:  # as after the other of two that collided is removed
        hint = _reinstall(installed, BACK_ENDS[installed[0]])
    else:
        hint = _install(BACK_ENDS[installed[0]])
    newest = ".".join(map(str, NEWEST_PYTHON_ON_LINUX))
    too_new = sys.version_info[:2] > NEWEST_PYTHON_ON_LINUX
    python = f" (with Python {newest}, if onnxruntime has no wheel for this one)" if too_new else ""
    return f"in ratchet's folder{python}, run: {hint}"


def _unsupported() -> str | None:
    """Return why nothing that pip can install would help, if that is so."""
    system, machine = platform.system(), platform.machine()
    if system == "Darwin":
        if machine != "arm64":
            return "mlx needs Apple silicon, and a Python built for it"
        if _numbers(release := platform.mac_ver()[0]) < OLDEST_MACOS:
            return f"mlx needs macOS 14 or later, and this is {release}"
    elif system == "Linux":
        if machine not in ("x86_64", "aarch64"):
            return f"mlx has no wheel for {machine}"
        library, version = platform.libc_ver()
        if library != "glibc" or _numbers(version) < OLDEST_GLIBC:
            found = version if library == "glibc" else "another C library"
            return f"mlx needs glibc 2.35 or later, and this has {found}"
    else:
        return f"local models need Linux or macOS{' (or WSL 2)' if system == 'Windows' else ''}"
    return None


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)))


def _collision(installed: list[str]) -> str:
    return (
        f"{' and '.join(installed)} overwrite each other's files, so a model may run on the CPU or "
        f"not at all; in ratchet's folder, run: {_reinstall(installed, BACK_ENDS[installed[0]])}"
    )


def _install(extra: str) -> str:
    return f'pip install ".[{extra}]"'


def _reinstall(installed: list[str], extra: str) -> str:
    return f"pip uninstall -y {' '.join(installed)} && {_install(extra)}"
