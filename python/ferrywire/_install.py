"""Puts UCX's clients on Ferrywire, in a process that `ferrywire run` has not started."""

import ctypes
import os
import shlex
import subprocess
from importlib.util import find_spec
from pathlib import Path

LIBUCP = "libucp.so.0"
# By the names that RAPIDS asks for. Each is then known by its soname too.
COMPANIONS = ("libucm.so", "libucs.so", "libucs_signal.so", "libuct.so")


def install() -> None:
    """Puts NIXL, UCXX and mpi4py on Ferrywire, if they are imported after this.

    It makes the settings that `ferrywire env` prints, so child processes run on Ferrywire too.
    """
    settings = _settings()
    preloads = map(Path, settings["LD_PRELOAD"].replace(" ", ":").split(":"))
    libucp = [file for file in preloads if file.name == LIBUCP][-1]
    loaded = _loaded_libucps()
    if loaded and libucp.resolve() not in loaded:
        raise RuntimeError(
            f"UCX is loaded already, as {loaded[0]}: "
            "call ferrywire.install() before importing NIXL, UCXX or mpi4py.MPI"
        )
    os.environ.update(settings)
    # Libraries that are loaded later look for their symbols here first, as with a preload.
    ctypes.CDLL(str(libucp), ctypes.RTLD_GLOBAL)
    # The loader has read its search path already, but finds a loaded library by its name.
    if str(libucp.parent) in settings.get("LD_LIBRARY_PATH", "").split(":"):
        open_beside = ctypes.CDLL(str(libucp.with_name("libucs_signal.so.0"))).ferrywire_open_beside
        open_beside.restype = ctypes.c_char_p
        # In a wheel `libucp.so` is a second copy, which nothing but that loader needs.
        for name in (*COMPANIONS, "libucp.so") if find_spec("libucx") else COMPANIONS:
            if error := open_beside(name.encode()):
                raise RuntimeError(os.fsdecode(error))


def _settings() -> dict[str, str]:
    done = subprocess.run([_command(), "env"], capture_output=True)
    if done.returncode != 0:
        raise RuntimeError(os.fsdecode(done.stderr).strip())
    words = shlex.split(os.fsdecode(done.stdout))
    return dict(word.split("=", 1) for word in words if word != "export")


def _command() -> Path:
    """The one that was installed with this package, wherever the installer keeps programs."""
    for folder in Path(__file__).absolute().parents:
        if (command := folder / "bin/ferrywire").is_file():
            return command
    raise RuntimeError("the ferrywire command is missing from this installation: reinstall it")


def _loaded_libucps() -> list[Path]:
    """Wheels rename theirs, as in `libucp-1a2b3c.so.0`."""
    lines = Path("/proc/self/maps").read_bytes().splitlines()
    files = (Path(os.fsdecode(line.split(maxsplit=5)[-1])) for line in lines)
    return [file for file in files if file.name.startswith(("libucp.so", "libucp-"))]
