"""Environments with folders. An action is Python code, which runs with `self` and its `folder` at hand."""

import os
import shutil
import sqlite3
import subprocess
import tempfile
from pathlib import Path

import gymnasium
from gymnasium import spaces

TALLY = []


class Scripted(gymnasium.Env):
    gymwire_directories = ("workdir",)
    observation_space = spaces.Discrete(1000)
    action_space = spaces.Text(10_000, charset="".join(map(chr, range(1, 128))))

    @property
    def folder(self):
        held = self.workdir
        return Path(held.name if isinstance(held, tempfile.TemporaryDirectory) else held)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.prepare()
        self.steps = 0
        return 0, {}

    def prepare(self):
        pass

    def step(self, action):
        names = {"self": self, "folder": self.folder, "sh": self.shell, "os": os, "result": None}
        exec(action, names)
        self.steps += 1
        return self.steps, 0.0, False, False, {"result": names["result"]}

    def shell(self, command):
        return subprocess.run(command, shell=True, cwd=self.folder, check=True, capture_output=True).stdout

    def where(self):
        return str(self.folder)

    def count(self):
        TALLY.append(1)


class Text(Scripted):
    def __init__(self):
        self.workdir = tempfile.mkdtemp()

    def close(self):
        shutil.rmtree(self.workdir, ignore_errors=True)


class Owner(Scripted):
    def __init__(self):
        self.workdir = tempfile.TemporaryDirectory()


class NestedOwner(Scripted):
    def __init__(self):
        self.parts = {"owner": tempfile.TemporaryDirectory()}
        self.workdir = Path(self.parts["owner"].name)


class PathAtReset(Scripted):
    workdir = None

    def prepare(self):
        self.close()
        self.workdir = Path(tempfile.mkdtemp())

    def close(self):
        if self.workdir is not None:
            shutil.rmtree(self.workdir)


class OwnerAtReset(Scripted):
    def prepare(self):
        self.workdir = tempfile.TemporaryDirectory()


class Remade(Text):
    def prepare(self):
        shutil.rmtree(self.workdir)
        os.mkdir(self.workdir)


class Database(Scripted):
    gymwire_snapshot = True

    def __init__(self, journal="delete"):
        self.workdir, self.journal, self.db = None, journal, None

    def prepare(self):
        self.workdir = tempfile.TemporaryDirectory()
        self.file = self.folder / "rows.db"
        self.connect()
        self.db.execute("create table rows (value)")

    def connect(self):
        self.close()
        self.db = sqlite3.connect(self.file)
        self.db.execute(f"pragma journal_mode={self.journal}")

    def clone_state(self):
        self.db.commit()
        return {"steps": self.steps, "file": self.file}

    def restore_state(self, state):
        self.steps, self.file = state["steps"], state["file"]
        self.connect()

    def close(self):
        if self.db is not None:
            self.db.close()


class SavesNothing(Text):
    """Whatever it has open stays as it is."""

    gymwire_snapshot = True

    def clone_state(self):
        return self.steps

    def restore_state(self, state):
        self.steps = state


class Fixed(Scripted):
    """Every instance names the folder in the variable FIXED_FOLDER."""

    def __init__(self, wipes=""):
        self.workdir, self.wipes = os.environ["FIXED_FOLDER"], wipes
        self.notes = [Path(self.workdir, "notes")]
        if wipes == "in Python":
            shutil.rmtree(self.workdir, ignore_errors=True)
        elif wipes == "in a shell":
            self.shell("rm -f *")
        os.makedirs(self.workdir, exist_ok=True)

    def prepare(self):
        if self.wipes == "at a reset":
            shutil.rmtree(os.environ["FIXED_FOLDER"])
            os.mkdir(os.environ["FIXED_FOLDER"])


class FixedAndTidy(Fixed):
    def close(self):
        try:
            shutil.rmtree(self.workdir)
        finally:
            Path(os.environ["FIXED_FOLDER"]).with_name("closed").touch()


class Counting(Text):
    """Has actions that a verification can make up."""

    action_space = spaces.Discrete(3)

    def step(self, action):
        with open(self.folder / "log", "a") as log:
            log.write("x" * int(action))
        return len((self.folder / "log").read_text()) % 1000, 1.0, False, False, {}


class Tallying(Text):
    def prepare(self):
        self.count()


class WithDaemon(Text):
    def __init__(self):
        super().__init__()
        self.shell("sleep 100 >/dev/null 2>&1 &")


class Logging(gymnasium.Wrapper):
    gymwire_directories = ("logs",)

    def __init__(self, env):
        super().__init__(env)
        self.logs = tempfile.mkdtemp()


class NoTuple(Text):
    gymwire_directories = "workdir"


class Misspelt(Text):
    gymwire_directories = ("work_dir",)


class Replayed(Text):
    gymwire_snapshot = "replay"


class Nested(Text):
    gymwire_directories = ("inner",)

    def __init__(self):
        super().__init__()
        self.inner = os.path.join(self.workdir, "inner")


class Holding(Scripted):
    def __init__(self, kind):
        self.workdir = {"number": 3, "relative": "work", "shared": tempfile.gettempdir()}[kind]


for _class in list(globals().values()):
    if isinstance(_class, type) and issubclass(_class, Scripted):
        gymnasium.register(f"folders/{_class.__name__}-v0", _class, disable_env_checker=True)
gymnasium.register("folders/Logged-v0", lambda: Logging(Text()), disable_env_checker=True)
