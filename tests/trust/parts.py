"""Counters that each keep their state somewhere else, and environments that are made of them.

`environment` defines its classes anew each time, so each test has variables of its own.
"""

import ctypes
import functools
import itertools
import os
import random
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import threading
import uuid
from contextlib import closing
from pathlib import Path

import gymnasium
import numpy as np


class Part:
    """Counts the calls of `advance` in an episode. Only every `period`th step uses it."""

    def __init__(self, folder):
        self.count = 0

    def start(self):
        self.count = 0

    def advance(self):
        self.count += 1
        return self.count

    def close(self):
        pass


class Attribute(Part):
    pass


class Locked(Part):
    def __init__(self, folder):
        self.lock = threading.Lock()


class Finalized(Part):
    def __init__(self, folder):
        self.pipe = os.pipe()

    def advance(self):
        os.write(self.pipe[1], b"x")
        return super().advance() * len(os.read(self.pipe[0], 1))

    def __del__(self):
        for end in self.pipe:
            os.close(end)


def memory_file():
    """Conda's Python has no `os.memfd_create`."""
    return ctypes.CDLL(None).memfd_create(b"engine", 1)


class Number(Part):
    def __init__(self, folder):
        self.engine = memory_file()

    def start(self):
        os.ftruncate(self.engine, 0)

    def advance(self):
        os.pwrite(self.engine, b"x", os.fstat(self.engine).st_size)
        return os.fstat(self.engine).st_size

    def close(self):
        os.close(self.engine)


class Pointer(Part):
    def __init__(self, folder):
        calloc = ctypes.CDLL(None).calloc
        calloc.restype = ctypes.c_void_p
        self.address = calloc(1, 8)

    def start(self):
        ctypes.c_long.from_address(self.address).value = 0

    def advance(self):
        cell = ctypes.c_long.from_address(self.address)
        cell.value += 1
        return cell.value


class TemporaryFile(Part):
    def __init__(self, folder):
        self.folder = tempfile.mkdtemp(dir=folder)
        self.path = os.path.join(self.folder, "count")

    def start(self):
        Path(self.path).write_text("")

    def advance(self):
        with open(self.path, "a") as file:
            file.write("x")
        return os.path.getsize(self.path)

    def close(self):
        shutil.rmtree(self.folder)


class UniqueFile(Part):
    def __init__(self, folder):
        self.path = Path(folder, uuid.uuid4().hex)

    def start(self):
        self.path.write_text("0")

    def advance(self):
        self.path.write_text(str(int(self.path.read_text()) + 1))
        return int(self.path.read_text())


class FixedFile(UniqueFile):
    def __init__(self, folder):
        self.path = Path(folder, "fixed")


class FixedFileSize(TemporaryFile):
    """It never opens the file to read."""

    def __init__(self, folder):
        self.path = os.path.join(folder, "size")

    close = Part.close


class Database(Part):
    def __init__(self, folder):
        self.path = os.path.join(tempfile.mkdtemp(dir=folder), "rows.db")

    def _run(self, script):
        with closing(sqlite3.connect(self.path)) as database:
            database.executescript(f"pragma synchronous = off; create table if not exists rows (x); {script}")
            return database.execute("select count(*) from rows").fetchone()[0]

    def start(self):
        self._run("delete from rows")

    def advance(self):
        return self._run("insert into rows values (1)")


class FixedDatabase(Database):
    def __init__(self, folder):
        self.path = os.path.join(folder, "rows.db")


CHILD = (
    "import sys\nn = 0\nfor line in sys.stdin:\n n = n + 1 if line == '+\\n' else 0\n print(n, flush=True)"
)


class Child(Part):
    def __init__(self, folder):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.child = subprocess.Popen([sys.executable, "-S", "-c", CHILD], text=True, **pipes)

    def _ask(self, line):
        print(line, file=self.child.stdin, flush=True)
        return int(self.child.stdout.readline())

    def start(self):
        self._ask("0")

    def advance(self):
        return self._ask("+")

    def close(self):
        self.child.communicate()


class ChildWithFixedFile(FixedFileSize):
    def start(self):
        subprocess.run(["sh", "-c", f": > {self.path}"], check=True)

    def advance(self):
        return int(subprocess.check_output(["sh", "-c", f"printf x >> {self.path}; wc -c < {self.path}"]))


class Canvas(Part):
    def __init__(self, folder):
        import pygame

        self.canvas = pygame.Surface((1, 1))

    def start(self):
        self.canvas.fill((0, 0, 0))

    def advance(self):
        return self._render_frame()

    def _render_frame(self):
        self.canvas.set_at((0, 0), ((self.canvas.get_at((0, 0)).r + 1) % 256, 0, 0))
        return self.canvas.get_at((0, 0)).r


class GlobalDraw(Part):
    def advance(self):
        return random.gauss(0, 1) + np.random.normal()


class LazySpace(Part):
    """Gymnasium seeds a space from the system's entropy at its first sample."""

    def __init__(self, folder):
        self.space = gymnasium.spaces.Discrete(10**9)

    def advance(self):
        return int(self.space.sample())


class CachedMethod(Part):
    @functools.cache  # noqa: B019
    def _hundreds(self):
        return self.count // 100

    def start(self):
        self.count = 0
        self._hundreds.cache_clear()

    def advance(self):
        if super().advance() % 100 == 0:
            self._hundreds.cache_clear()
        return self._hundreds()


class Log(Part):
    def __init__(self, folder):
        self.path = os.path.join(folder, "log")

    def advance(self):
        with open(self.path, "a") as file:
            file.write("step\n")
        return super().advance()


def _with_variables():
    """Kinds whose state is in a class, or in the globals of their functions."""
    namespace = {"__name__": "__main__", "Part": Part, "itertools": itertools, "np": np}
    exec(_VARIABLES, namespace)
    return {name: namespace[name] for name in (*SHARED_VARIABLES, *HARMLESS_VARIABLES)}


_VARIABLES = """
total, squares, calls, seen = 0, {}, [], set()
generator, counter = np.random.default_rng(0), itertools.count()

class ClassVariable(Part):
    total = 0
    def advance(self):
        ClassVariable.total += 1
        return ClassVariable.total

class NewClassVariable(Part):
    def advance(self):
        type(self).made_later = getattr(type(self), "made_later", 0) + 1
        return self.made_later

class ModuleVariable(Part):
    def advance(self):
        global total
        total += 1
        return total

class Threshold(Part):
    steps = 0
    def advance(self):
        Threshold.steps += 1
        return Threshold.steps > 250

class ModuleGenerator(Part):
    def advance(self):
        return generator.random()

class ModuleIterator(Part):
    def advance(self):
        return next(counter)

class DefaultArgument(Part):
    def advance(self, memory=[]):
        memory.append(1)
        return len(memory)

class Novelty(Part):
    def advance(self):
        self.count += 1
        is_new = self.count not in seen
        seen.add(self.count)
        return is_new

class Cache(Part):
    def advance(self):
        self.count += 1
        if self.count not in squares:
            squares[self.count] = self.count**2
        return squares[self.count]

class Statistics(Part):
    steps = 0
    def advance(self):
        Statistics.steps += 1
        calls.append("advance")
        return super().advance()
"""
SHARED_VARIABLES = (
    *("ClassVariable", "NewClassVariable", "ModuleVariable", "Threshold"),
    *("ModuleGenerator", "ModuleIterator", "DefaultArgument", "Novelty"),
)
HARMLESS_VARIABLES = ("Cache", "Statistics")
COPIED = ("Attribute", "Canvas", "GlobalDraw", "LazySpace", "Log", *HARMLESS_VARIABLES)
REPLAYED = (
    "Locked",
    "CachedMethod",
    "Finalized",
    "Number",
    "Pointer",
    "TemporaryFile",
    "UniqueFile",
    "Database",
    "Child",
)
SHARED_OUTSIDE = ("FixedFile", "FixedFileSize", "FixedDatabase", "ChildWithFixedFile")


def environment(kinds, folder, period=1, length=20, **class_attributes):
    """A class whose observation has one number from each kind of part, on every `period`th step."""
    known = globals() | _with_variables()
    classes, folder = [known[kind] for kind in kinds], str(folder)

    class Mixed(gymnasium.Env):
        observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (len(kinds) + 1,), np.float64)
        action_space = gymnasium.spaces.Discrete(3)
        part_classes = classes

        def __init__(self):
            self.parts = [kind(folder) for kind in self.part_classes]

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.time = 0
            for part in self.parts:
                part.start()
            return np.zeros(len(self.parts) + 1), {}

        def step(self, action):
            self.time += 1
            values = [part.advance() if self.time % period == 0 else 0 for part in self.parts]
            observation = np.array([*values, action + self.np_random.random()], float)
            return observation, 0.0, self.time >= length, False, {}

        def close(self):
            while self.parts:
                self.parts.pop().close()

    for name, value in class_attributes.items():
        setattr(Mixed, name, value)
    return Mixed
