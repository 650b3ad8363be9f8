import os
import stat
from pathlib import Path
from unittest import mock

from tests.support.servers import ServerProcess


def start_server(home, **settings):
    """Its temporary folders lie in `home`/tmp, and `Fixed` has `home`/fixed."""
    (home / "tmp").mkdir(exist_ok=True)
    imports = "tests.directories.unprivileged,tests.directories.envs"
    with mock.patch.dict(os.environ, TMPDIR=str(home / "tmp"), FIXED_FOLDER=str(home / "fixed")):
        return ServerProcess(**{"workers": 2, "imports": imports, **settings})


def started(client, name, code=None, **arguments):
    env = client.make(f"folders/{name}-v0", **arguments)
    env.reset(seed=0)
    if code:
        run(env, code)
    return env


def run(env, code):
    """Gives what the code has assigned to `result`."""
    return env.step(code)[4]["result"]


def folder_of(env):
    return Path(env.call("where"))


def tree(folder):
    """All that a snapshot must keep of a folder, read independently of the server."""
    found, first_names = {}, {}
    for path in [folder, *sorted(folder.rglob("*"))]:
        status, name = path.lstat(), str(path.relative_to(folder))
        held = None
        if stat.S_ISLNK(status.st_mode):
            held = os.readlink(path).replace(str(folder), "<folder>")
        elif stat.S_ISREG(status.st_mode):
            held = os.access(path, os.R_OK) and path.read_bytes(), first_names.setdefault(status.st_ino, name)
        found[name] = status.st_mode, status.st_mtime_ns, held
    return found
