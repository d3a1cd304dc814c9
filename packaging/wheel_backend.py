"""The build backend (PEP 517) that pip calls: it packs what `cargo xtask dist` builds.

The wheel has no Python in it, so it serves every interpreter. Its libraries and headers go to
folders of their own, because in the environment's `lib` and `include` they would replace or hide
a real UCX.
"""

from __future__ import annotations

import base64
import hashlib
import io
import json
import os
import platform
import re
import shutil
import subprocess
import tarfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

SOURCE = Path(__file__).resolve().parent.parent
LIBRARIES = "libexec/ferrywire"
HEADERS = "include/ferrywire"
# What a source package needs to build.
SOURCES = ".cargo Cargo.* LICENSE-* README.md crates examples packaging pyproject.toml xtask"


def build_wheel(
    wheel_directory: str,
    config_settings: dict[str, str] | None = None,
    metadata_directory: str | None = None,
) -> str:
    """The setting `tree=DIR` packs an install tree that is built already."""
    package, target = _describe()
    given = (config_settings or {}).get("tree")
    if given is None:
        _cargo("xtask", "dist")
    tree = Path(given) if given else target / "dist"
    if not (tree / "bin/ferrywire").is_file():
        raise SystemExit(f"{tree} is no install tree: it lacks bin/ferrywire")

    stem, tag = f"ferrywire-{package['version']}", f"py3-none-{_platform()}"
    info = f"{stem}.dist-info"
    files = {f"{stem}.data/{name}": content for name, content in _installed(tree)}
    files |= {f"{info}/licenses/{file.name}": file.read_bytes() for file in _licences()}
    files[f"{info}/METADATA"] = _metadata(package)
    files[f"{info}/WHEEL"] = (
        f"Wheel-Version: 1.0\nGenerator: ferrywire\nRoot-Is-Purelib: false\nTag: {tag}\n".encode()
    )
    rows = [f"{name},sha256={_digest(content)},{len(content)}\n" for name, content in files.items()]
    files[f"{info}/RECORD"] = "".join([*rows, f"{info}/RECORD,,\n"]).encode()

    wheel = Path(wheel_directory) / f"{stem}-{tag}.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, content in files.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = (0o100755 if content.startswith(b"\x7fELF") else 0o100644) << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return wheel.name


def build_sdist(sdist_directory: str, config_settings: dict[str, str] | None = None) -> str:
    package, _ = _describe()
    stem, metadata = f"ferrywire-{package['version']}", _metadata(package)
    sdist = Path(sdist_directory) / f"{stem}.tar.gz"
    with tarfile.open(sdist, "w:gz") as archive:
        for path in sorted(path for pattern in SOURCES.split() for path in SOURCE.glob(pattern)):
            archive.add(path, f"{stem}/{path.name}", filter=_without_caches)
        entry = tarfile.TarInfo(f"{stem}/PKG-INFO")
        entry.size = len(metadata)
        archive.addfile(entry, io.BytesIO(metadata))
    return sdist.name


def _installed(tree: Path) -> Iterator[tuple[str, bytes]]:
    """Each file by its place in the wheel's data. A wheel has no links, so those become copies."""
    yield "scripts/ferrywire", (tree / "bin/ferrywire").read_bytes()
    for file in sorted(tree.glob("lib/lib*")):
        yield f"data/{LIBRARIES}/{file.name}", file.read_bytes()
    for file in sorted([*tree.glob("lib/**/*.pc"), *tree.glob("lib/**/*.cmake")]):
        text = re.sub(r"(?<=prefix}/)lib\b", LIBRARIES, file.read_text())
        text = re.sub(r"(?<=prefix}/)include\b", HEADERS, text)
        yield f"data/{file.relative_to(tree)}", text.encode()
    yield "data/include/ferrywire.h", (tree / "include/ferrywire.h").read_bytes()
    for file in sorted(tree.glob("include/**/*.h")):
        yield f"data/{HEADERS}/{file.relative_to(tree / 'include')}", file.read_bytes()


def _describe() -> tuple[dict[str, Any], Path]:
    """Cargo's record of the `ferrywire` package, and the folder that builds go to."""
    workspace = json.loads(_cargo("metadata", "--no-deps", "--format-version", "1"))
    package = next(found for found in workspace["packages"] if found["name"] == "ferrywire")
    return package, SOURCE / os.environ.get("CARGO_TARGET_DIR", "target")


def _metadata(package: dict[str, Any]) -> bytes:
    fields = [
        "Metadata-Version: 2.4",
        "Name: ferrywire",
        f"Version: {package['version']}",
        f"Summary: {package['description']}",
        f"License-Expression: {package['license']}",
        *(f"License-File: {file.name}" for file in _licences()),
        "Description-Content-Type: text/markdown",
    ]
    return "\n".join([*fields, "", ""]).encode() + (SOURCE / "README.md").read_bytes()


def _licences() -> list[Path]:
    return sorted(SOURCE.glob("LICENSE-*"))


def _platform() -> str:
    """The binaries need the C library that they were built on, and libgcc, and nothing else."""
    library, version = platform.libc_ver()
    system = "_".join(["manylinux", *version.split(".")[:2]]) if library == "glibc" else "linux"
    return f"{system}_{platform.machine()}"


def _digest(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()


def _without_caches(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
    return None if entry.name.endswith("__pycache__") else entry


def _cargo(*arguments: str) -> bytes:
    if not shutil.which("cargo"):
        raise SystemExit("Building Ferrywire needs Rust and a C compiler, and cargo is not on PATH")
    done = subprocess.run(["cargo", *arguments], cwd=SOURCE, stdout=subprocess.PIPE)
    if done.returncode != 0:
        raise SystemExit(f"`cargo {' '.join(arguments)}` failed")
    return done.stdout
