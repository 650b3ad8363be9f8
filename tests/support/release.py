"""The source of the last release, taken from git, to run beside today's."""

import io
import os
import subprocess
import tarfile
from pathlib import Path

RELEASE = "696d2e6"
_ROOT = Path(__file__).parents[2]
# That release's server needs this function, which conda's Python lacks.
_MEMFD_CREATE = """
import ctypes, os
if not hasattr(os, "memfd_create"):
    os.memfd_create = lambda name: ctypes.CDLL(None).memfd_create(name.encode(), 1)
"""


def unpack_release(folder):
    """Gives the PYTHONPATH under which Python finds that release's packages first."""
    command = ["git", "archive", RELEASE, "client", "server"]
    archive = subprocess.run(command, cwd=_ROOT, capture_output=True, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    Path(folder, "server/sitecustomize.py").write_text(_MEMFD_CREATE)
    return os.pathsep.join(str(Path(folder, part)) for part in ("client", "server"))
