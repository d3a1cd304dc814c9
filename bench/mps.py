"""NVIDIA's Multi-Process Service, under which two processes on one GPU take no turns."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

CONTROL = "nvidia-cuda-mps-control"


def is_installed() -> bool:
    return shutil.which(CONTROL) is not None


@contextmanager
def daemon() -> Iterator[dict[str, str]]:
    """Runs one of our own, and gives the settings with which a program finds it."""
    with tempfile.TemporaryDirectory() as folder:
        settings = {"CUDA_MPS_PIPE_DIRECTORY": folder, "CUDA_MPS_LOG_DIRECTORY": folder}
        subprocess.run([CONTROL, "-d"], env=os.environ | settings, check=True)
        try:
            yield settings
        finally:
            subprocess.run([CONTROL], input=b"quit\n", env=os.environ | settings, check=False)
