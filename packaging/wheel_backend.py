"""The build backend (PEP 517) that pip calls: maturin, with the install tree as the wheel's data.

The libraries and headers go to folders of their own, because in the environment's `lib` and
`include` they would replace or hide a real UCX.
"""

import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import maturin  # type: ignore[import-not-found, import-untyped, unused-ignore]

SOURCE = Path(__file__).resolve().parent.parent
DATA = SOURCE / maturin.get_config()["data"]
LIBRARIES = "libexec/ferrywire"
HEADERS = "include/ferrywire"
# The oldest glibc that the wheel runs on.
GLIBC = (2, 28)

Settings = Mapping[str, Any] | None


def get_requires_for_build_wheel(config_settings: Settings = None) -> list[str]:
    return ["ziglang>=0.17,<0.18"] if _is_portable(config_settings) else []


def build_wheel(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> str:
    """The setting `tree=DIR` packs an install tree that is built already."""
    _require_cargo()
    arguments = maturin.get_maturin_pep517_args(config_settings)
    target = SOURCE / os.environ.get("CARGO_TARGET_DIR", "target")
    if _is_portable(config_settings):
        # Cargo compiles all again for another linker, so these builds have a folder to themselves.
        target /= "wheel"
        os.environ.update(_zig_settings(target), CARGO_TARGET_DIR=str(target))
        arguments += ["--compatibility", "manylinux_{}_{}".format(*GLIBC)]
    given = (config_settings or {}).get("tree")
    if given is None and subprocess.call(["cargo", "xtask", "dist"], cwd=SOURCE) != 0:
        raise SystemExit("`cargo xtask dist` failed")
    _stage(target / "dist" if given is None else Path(given))
    return str(maturin.build_wheel(wheel_directory, {"build-args": arguments}, metadata_directory))


def build_sdist(sdist_directory: str, config_settings: Settings = None) -> str:
    _require_cargo()
    # Maturin will not start without it.
    DATA.mkdir(parents=True, exist_ok=True)
    return str(maturin.build_sdist(sdist_directory, config_settings))


def _require_cargo() -> None:
    if not shutil.which("cargo"):
        raise SystemExit("Building Ferrywire needs Rust and a C compiler, and cargo is not on PATH")


def _is_portable(settings: Settings) -> bool:
    """Nothing is known of a given tree, and the builder has to run the build scripts it links."""
    library, version = platform.libc_ver()
    can_run = library == "glibc" and tuple(map(int, version.split(".")[:2])) >= GLIBC
    return can_run and "tree" not in (settings or {})


def _zig_settings(folder: Path) -> dict[str, str]:
    """Makes Zig the C compiler and the linker, as it links for any glibc.

    Maturin's own `--zig` would cover the module alone.
    """
    machine = platform.machine()
    target = "{}-linux-gnu.{}.{}".format(machine, *GLIBC)
    command = shlex.join(["maturin", "zig", "cc", "--", "-target", target])
    folder.mkdir(parents=True, exist_ok=True)
    compiler = folder / "zig-cc"
    compiler.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    compiler.chmod(0o755)
    return {
        # By name, since $CC is split at spaces.
        "PATH": f"{folder}:{os.environ['PATH']}",
        "CC": compiler.name,
        f"CARGO_TARGET_{machine.upper()}_UNKNOWN_LINUX_GNU_LINKER": compiler.name,
        "CARGO_ZIGBUILD_PYTHON_PATH": sys.executable,
    }


def _stage(tree: Path) -> None:
    """Lays the tree out as the wheel's data. A wheel has no links, so those become copies."""
    if not (tree / "bin/ferrywire").is_file():
        raise SystemExit(f"{tree} is no install tree: it lacks bin/ferrywire")
    if DATA.exists():
        shutil.rmtree(DATA)
    prefix = DATA / "data"
    shutil.copy(tree / "bin/ferrywire", _place(DATA / "scripts/ferrywire"))
    for file in tree.glob("lib/lib*"):
        shutil.copy(file, _place(prefix / LIBRARIES / file.name))
    shutil.copytree(tree / "include", prefix / HEADERS)
    shutil.copy(tree / "include/ferrywire.h", prefix / "include")
    for file in [*tree.glob("lib/**/*.pc"), *tree.glob("lib/**/*.cmake")]:
        text = re.sub(r"(?<=prefix}/)lib\b", LIBRARIES, file.read_text())
        text = re.sub(r"(?<=prefix}/)include\b", HEADERS, text)
        _place(prefix / file.relative_to(tree)).write_text(text)


def _place(file: Path) -> Path:
    file.parent.mkdir(parents=True, exist_ok=True)
    return file
