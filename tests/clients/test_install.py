"""The wheel and the tarball, packed from the tests' own tree. `from_source` builds them afresh."""

import os
import tarfile
import zipfile
from pathlib import Path

from harness import DIST, slow
from installs import CHECKOUT, HEADERS, InstallTest


class Packed(InstallTest):
    def check_headers(self, names: list[str]) -> None:
        """UCX's are in the build folder, and only ours may come along."""
        headers = {Path(name).name for name in names if name.endswith(".h")}
        self.assertEqual(headers, {file.name for file in HEADERS.rglob("*.h")})

    @slow
    def test_wheel(self) -> None:
        """Maturin compiles the module again, as the tests' own has other features."""
        settings = [f"tree={DIST}", "build-args=--profile dev"]
        self.pip("wheel", *(f"--config-settings={it}" for it in settings), CHECKOUT, seconds=1800)
        [wheel] = self.folder.glob("ferrywire-*.whl")
        with zipfile.ZipFile(wheel) as archive:
            self.check_headers(archive.namelist())
        self.pip("install", wheel)
        self.check_wheel()

    def test_tarball(self) -> None:
        tarball = Path(os.environ["FERRYWIRE_TARBALL"])
        with tarfile.open(tarball) as archive:
            self.check_headers(archive.getnames())
        tree = self.unpack(tarball)
        self.check_whole(tree, "lib")
        self.assertIn("Ferrywire", self.execute(tree / "ucx-bin/ucx_info", "-v"))
