"""Keeps a trial away from the files, services and processes that live environments use.

It guards against accidents in Python code, and is no defence against hostile or native code. A write to a
file that the trial did not make goes to a copy of it, so a user's log gets no lines from a trial.
"""

from __future__ import annotations

import builtins
import functools
import io
import os
import shutil
import sqlite3
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from gymwire_server.snapshot_methods import footprint
from gymwire_server.snapshot_methods.footprint import absolute_path, lies_in
from gymwire_server.snapshot_methods.running import is_inside

_MAX_COPY_BYTES = 64 << 20
# Functions of `os`, with the positions of the paths that each changes.
_CHANGING = {
    **dict.fromkeys(("mkdir", "rmdir", "remove", "unlink", "truncate", "chmod", "utime"), (0,)),
    **dict.fromkeys(("rename", "replace"), (0, 1)),
    **dict.fromkeys(("link", "symlink"), (1,)),
}
_READING = ("stat", "lstat", "access", "listdir", "scandir")
# These write only in folders that the trial has made, but by descriptors, which no audit event can follow.
_FOLDER_MODULES = ("gymwire_server.directories.folder", "gymwire_server.directories.claims")


class Sandbox:
    """There is one in a trial process, from before any environment is imported.

    Attributes:
        building: A constructor is running.
        plays_randomly: The operation is a random one, which no user has run.
        refusal: The kind ("service", "child" or "file") and the name of the first thing that was refused.
    """

    def __init__(self) -> None:
        self._folder = tempfile.mkdtemp(prefix="gymwire-trial-")
        self._copies = os.path.join(self._folder, "copies")
        # Experiments run in child processes, which may crash. So they list the paths that they create in a
        # file: "+path" when one is created, and "-path" when it is removed.
        self._made_list = os.open(os.path.join(self._folder, "made"), os.O_RDWR | os.O_CREAT | os.O_APPEND)
        self._own = {self._folder}
        self._diverted: set[str] = set()
        self._has_child = self._paused = False
        self.building = self.plays_randomly = False
        self.addresses: set[str] = set()
        self.refusal: tuple[str, str] | None = None
        self._install()

    def original(self, text: str) -> str:
        """`text` with the paths of copies turned back into the ones that the environment gave."""
        return text.replace(self._copies, "")

    def adopt_files(self) -> None:
        """Keeps what imports have made, such as a temporary folder, until `close`."""
        self._take_made_list()

    def has_made_files(self) -> bool:
        return bool(self._diverted or os.fstat(self._made_list).st_size)

    def clean(self) -> None:
        """Removes what an experiment made."""
        with self._pause():
            for path in (*self._take_made_list(), self._copies):
                _remove(path)
        self._diverted.clear()

    def close(self) -> None:
        self.clean()
        with self._pause():
            for path in self._own:
                _remove(path)

    def fork(self) -> int:
        """Starts the process of one experiment."""
        # An environment may call local services only if it has started a child process in this experiment.
        self._has_child = False
        with self._pause():
            return os.fork()

    @contextmanager
    def _pause(self) -> Iterator[None]:
        paused, self._paused = self._paused, True
        try:
            yield
        finally:
            self._paused = paused

    def _take_made_list(self) -> list[str]:
        listed = os.pread(self._made_list, 1 << 24, 0)
        with self._pause():
            os.ftruncate(self._made_list, 0)
        made: set[str] = set()
        for entry in map(os.fsdecode, filter(None, listed.split(b"\0"))):
            if entry[0] == "+":
                made.add(entry[1:])
            else:
                made.discard(entry[1:])
        return list(made)

    def _make_own(self, path: str) -> None:
        if not lies_in(path, self._own) and not os.path.lexists(path):
            self._own.add(path)
            os.write(self._made_list, os.fsencode(f"+{path}\0"))

    def _disown(self, path: str) -> None:
        """The trial has removed it, so whatever is there later is somebody else's."""
        if path in self._own:
            self._own.remove(path)
            os.write(self._made_list, os.fsencode(f"-{path}\0"))

    def _divert(self, given: Any, changes: bool, creates: bool = True) -> Any:
        """The path to use in place of `given`, in a call that may change it, and may create it."""
        path = None if self._paused else absolute_path(given)
        if path is None or lies_in(path, self._own) or is_inside(*_FOLDER_MODULES):
            return given
        if not lies_in(path, self._diverted):
            if not changes or not self._needs_copy(path, creates):
                return given
            self._copy(path)
        return self._copies + path

    def _needs_copy(self, path: str, creates: bool) -> bool:
        with self._pause():
            if os.path.isdir(path):
                return False
            # Native code may be about to read a constructor's new file, so it must be where it is meant to be.
            if creates and self.building and not os.path.lexists(path):
                self._make_own(path)
                return False
        return True

    def _copy(self, path: str) -> None:
        self._diverted.add(path)
        with self._pause(), footprint.unobserved():
            if os.path.isdir(os.path.dirname(path)):
                os.makedirs(os.path.dirname(self._copies + path), exist_ok=True)
            if os.path.isfile(path) and os.path.getsize(path) <= _MAX_COPY_BYTES:
                shutil.copyfile(path, self._copies + path)

    def _install(self) -> None:
        def open_changes(mode: str = "r", *_: Any, **__: Any) -> bool:
            return not set(mode).isdisjoint("wax+")

        def os_open_changes(flags: int, *_: Any, **__: Any) -> bool:
            return bool(flags & footprint.WRITING_FLAGS)

        vars(builtins)["open"] = vars(io)["open"] = self._diverting(builtins.open, (0,), open_changes)
        vars(os)["open"] = self._diverting(os.open, (0,), os_open_changes)
        for name, positions in _CHANGING.items():
            vars(os)[name] = self._diverting(vars(os)[name], positions, lambda *_, **__: True)
        for name in _READING:
            vars(os)[name] = self._diverting(vars(os)[name], (0,), lambda *_, **__: False)
        vars(sqlite3)["connect"] = vars(sqlite3.dbapi2)["connect"] = self._diverting_connect(sqlite3.connect)
        sys.addaudithook(self._on_event)

    def _diverting(self, function: Any, positions: tuple[int, ...], changes: Callable[..., bool]) -> Any:
        def diverted(*arguments: Any, **keywords: Any) -> Any:
            listed = list(arguments)
            if not any(keywords.get(name) is not None for name in ("dir_fd", "src_dir_fd", "dst_dir_fd")):
                for position in positions:
                    if position < len(listed):
                        creates = position == 1 or function.__name__ in ("open", "mkdir")
                        listed[position] = self._divert(
                            listed[position], changes(*listed[1:], **keywords), creates
                        )
            return function(*listed, **keywords)

        # A partial, since a plain function would become a method if a class kept it as an attribute.
        replacement = functools.update_wrapper(functools.partial(diverted), function)
        for supporting in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
            if function in supporting:
                supporting.add(replacement)
        return replacement

    def _diverting_connect(self, connect: Any) -> Any:
        def diverted(database: Any, *arguments: Any, **keywords: Any) -> Any:
            path = footprint.database_path(database)
            if path is None or lies_in(path, self._own):
                return connect(database, *arguments, **keywords)
            if os.path.isfile(path) and os.path.getsize(path) > _MAX_COPY_BYTES:
                return connect(f"file:{path}?mode=ro", *arguments, **keywords | {"uri": True})
            if os.path.isfile(f"{path}-wal"):
                self._divert(f"{path}-wal", changes=True)
            target = os.fspath(self._divert(path, changes=True))
            for suffix in ("-wal", "-shm", "-journal"):
                with self._pause():
                    self._make_own(target + suffix)
            return connect(target, *arguments, **keywords)

        return diverted

    def _on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if self._paused:
            return
        if event in footprint.TEMPFILE_EVENTS:
            self._make_own(os.path.abspath(os.fsdecode(arguments[0])))
        elif event in footprint.SPAWNING_EVENTS:
            if self.plays_randomly:
                self._refuse("child", event)
            if not is_inside("importlib"):
                self._has_child = True
        elif event in footprint.CONNECTING_EVENTS and arguments[1] is not None:
            self._check_connection(footprint.address_text(arguments[1]))
        elif event in ("os.kill", "os.killpg"):
            if arguments[1] and _session_of(arguments[0]) not in (None, os.getsid(0)):
                self._refuse("child", event)
        elif event in footprint.CHANGING_EVENTS:
            paths = footprint.changed_paths(event, arguments)
            self._check_paths(paths)
            if paths and event in ("os.remove", "os.rename"):
                self._disown(paths[0])
        elif event == "open" and arguments[2] & footprint.WRITING_FLAGS:
            path = absolute_path(arguments[0])
            if path and not os.path.isdir(path):
                self._check_paths([path])

    def _check_connection(self, address: str) -> None:
        # A constructor may connect, for example to download assets: every new instance would do the same.
        allowed = self.building or (self._has_child and footprint.is_local(address))
        if address in self.addresses or not (allowed or lies_in(address, self._own)):
            self._refuse("service", address)

    def _check_paths(self, paths: list[str]) -> None:
        for path in paths:
            if not lies_in(path, self._own) and not is_inside("importlib", *_FOLDER_MODULES):
                self._refuse("file", path)

    def _refuse(self, kind: str, name: str) -> None:
        if self.refusal is None and not is_inside("logging"):
            self.refusal = kind, name
        raise PermissionError(f"a trial of this environment's snapshots may not use {name}")


def _session_of(pid: int) -> int | None:
    try:
        return os.getsid(abs(pid))
    except OSError:
        return None


def _remove(path: str) -> None:
    if os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path, ignore_errors=True)
    else:
        with suppress(OSError):
            os.unlink(path)
