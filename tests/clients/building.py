"""Builds C programs against an installed Ferrywire alone, with pkg-config and with CMake."""

import shutil
from pathlib import Path

from harness import ENVIRONMENT, PROGRAMS, ClientTest


def check_pkg_config(test: ClientTest, prefix: Path, libucp: Path) -> None:
    own, as_ucx = prefix / "lib/pkgconfig", prefix / "lib/ferrywire-ucx"
    source = shutil.copy(PROGRAMS / "linked.c", test.folder)
    for package, folder in (("ferrywire", own), ("ucx", as_ucx)):
        script = f"""cc {source} -o alone $(pkg-config --cflags --libs {package}) \\
            -Wl,-rpath,$(pkg-config --variable=libdir {package})"""
        test.execute("sh", "-c", script, PKG_CONFIG_LIBDIR=folder)
        check_program(test, test.folder / "alone", libucp)
    version = test.execute("pkg-config", "--modversion", "ucx", PKG_CONFIG_LIBDIR=as_ucx)
    test.assertEqual(version, "1.22.0\n")
    # Whoever has only the usual folder on the path must still find a real UCX.
    test.execute("pkg-config", "--exists", "ucx", status=1, PKG_CONFIG_LIBDIR=own)


def check_cmake(test: ClientTest, cmake: Path, prefix: Path, libucp: Path) -> None:
    project = shutil.copytree(PROGRAMS / "cmake", test.folder / "project")
    shutil.copy(PROGRAMS / "linked.c", project)
    path = f"{prefix}/bin:{ENVIRONMENT['PATH']}"
    test.execute(cmake, "-S", project, "-B", "build", f"-DTREE={prefix}", PATH=path)
    test.execute(cmake, "--build", "build")
    for name in ("as_ferrywire", "as_ucx"):
        check_program(test, test.folder / "build" / name, libucp)


def check_program(test: ClientTest, program: Path, libucp: Path) -> None:
    test.assertEqual(test.execute(program), "1.22.0\n")
    found = test.execute("ldd", program).split("libucp.so.0 => ")[1].split()[0]
    test.assertEqual(Path(found).resolve(), libucp)
