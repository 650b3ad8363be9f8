"""Notes the files, child processes and connections that an environment uses, from Python's audit events."""

import contextlib
import functools
import ipaddress
import itertools
import os
import re
import sys
import tempfile
import threading
import urllib.parse
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from gymwire_server.snapshot_methods.running import is_inside, now_running, running, running_in_lane

_MAX_PATHS = 4096
_MAX_WATCHED_PATHS = 64
_MAX_FOLDER_ENTRIES = 100
_MAX_CALLS_TO_WATCH_HELD_PATHS = 256
_DEVICES = re.compile(r"/(dev(?!/shm/)|proc|sys)/")
_PATH_IN_COMMAND = re.compile(r"(?<![\w:/.])/[^\s'\";|&<>()]+")
WRITING_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
# For each event that changes a path: the positions of its paths, and of the folders that they are relative to.
CHANGING_EVENTS: dict[str, list[tuple[int, int | None]]] = {
    "os.remove": [(0, 1)],
    "os.rmdir": [(0, 1)],
    "os.mkdir": [(0, 2)],
    "os.rename": [(0, 2), (1, 3)],
    "os.link": [(1, 3)],
    "os.symlink": [(1, 2)],
    "os.truncate": [(0, None)],
}
SPAWNING_EVENTS = frozenset({"subprocess.Popen", "os.system", "os.posix_spawn", "os.fork", "os.forkpty"})
CONNECTING_EVENTS = frozenset({"socket.connect", "socket.sendto", "socket.sendmsg"})
TEMPFILE_EVENTS = frozenset({"tempfile.mkdtemp", "tempfile.mkstemp"})
_EVENTS = frozenset(
    {"open", "os.listdir", "os.scandir", "sqlite3.connect", "ctypes.dlsym"}.union(
        CHANGING_EVENTS, SPAWNING_EVENTS, CONNECTING_EVENTS, TEMPFILE_EVENTS
    )
)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _EVENTS:
        return
    in_lane = running_in_lane.get()
    footprint = (in_lane or running).footprint
    if footprint is None:
        return
    # Another thread could belong to any environment, and the files of imports and logging are not state.
    is_other_thread = in_lane is None and threading.current_thread() is not threading.main_thread()
    if is_other_thread or is_inside("importlib", "logging"):
        return
    with unobserved():
        if footprint.guard is not None:
            footprint.guard(footprint._foreign_paths_changed_by(event, arguments))
        # An exception from a hook would abort the environment's own call.
        with contextlib.suppress(Exception):
            footprint._note(event, arguments)


@contextlib.contextmanager
def unobserved() -> Iterator[None]:
    """Do not attribute what the block does to the environment that is running."""
    current = now_running()
    footprint, current.footprint = current.footprint, None
    try:
        yield
    finally:
        current.footprint = footprint


@functools.cache
def _install_hook() -> None:
    """Install the audit hook only on first need, because it can never be removed."""
    sys.addaudithook(_on_event)


class Footprint:
    """What one environment has used outside its own memory, while it was `running.footprint`.

    A file is *state* once the environment has both changed it and read it. One that it only writes is a log.
    """

    def __init__(self) -> None:
        _install_hook()
        self.state_files: set[str] = set()
        """The files that are state, other than the environment's own temporary files."""
        self.addresses: set[str] = set()
        self.has_child = self.has_written = self._calls_c = False
        self.has_unseen_writes = False
        """Native code or a child process changed a state file. A trial cannot redirect such writes."""
        self.needs_review = False
        """Set when it first writes, keeps state in a file or connects. Clear it once that is dealt with."""
        self.guard: Callable[[list[str]], None] | None = None
        """Is told the paths outside its own that the environment may be about to change, and can raise."""
        self.has_live_child: Callable[[], bool] | None = None
        """Set for an environment with folders, whose child processes are tracked."""
        self._folders: set[str] = set()
        self._folders_so_far: set[str] = set()
        """With the temporary ones that earlier episodes have left behind, which are no longer state."""
        self._building = True
        self._temporary: set[str] = set()
        self._built: set[str] = set()
        self._written: set[str] = set()
        self._read: set[str] = set()
        self._sockets: list[tuple[weakref.ref[Any], str]] = []
        # Native code and child processes raise no audit events. So the files that they may change are
        # watched by comparing modification times and sizes before and after each call.
        self.stamps: dict[str, Any] = {}
        self._held_paths: set[str] = set()
        self._calls = 0

    def before_call(self) -> None:
        """Record the watched files' stamps. This and `after_call` can be skipped while `stamps` is empty."""
        self.stamps = {path: _stamp(path) for path in self.stamps}

    def finish_building(self) -> None:
        """Mark the end of the constructor. Connections it has closed, as for a download, are ignored."""
        self._building = False
        for reference, address in self._sockets:
            connection = reference()
            if connection is not None and connection.fileno() != -1:
                self._note_address(address)
        self._sockets.clear()

    def watch_held_paths(self, texts: Iterable[str]) -> None:
        """Watches the files that these texts may name, during the first calls, for changes by native code."""
        for text in texts:
            path = absolute_path(text) if re.fullmatch(r"\S{0,300}[./]\S{0,300}", text) else None
            if path and not os.path.isdir(path) and path not in self.stamps and not self._is_temporary(path):
                self._held_paths.add(path)
                self.stamps[path] = None

    def set_folders(self, folders: set[str]) -> None:
        """What happens in these folders is saved with them, and so is forgotten here."""
        if folders == self._folders:
            return
        self._folders = folders
        for paths in (self._built, self._written, self._read, self.state_files):
            paths -= {path for path in paths if lies_in(path, folders)}
        self.stamps = {path: stamp for path, stamp in self.stamps.items() if not lies_in(path, folders)}
        self._folders_so_far = folders | set(filter(os.path.lexists, self._folders_so_far & self._temporary))

    def has_made(self, path: str) -> bool:
        """Whether the environment has made this very path with `tempfile`."""
        return path in self._temporary

    def temporary_paths_outside_folders(self) -> list[str]:
        return [path for path in self.temporary_paths() if not lies_in(path, self._folders_so_far)]

    def doubt(self) -> str:
        """Return why a copy of the attributes would miss some state, or an empty string."""
        if self.has_child:
            return "it starts child processes"
        if self._calls_c:
            return "it calls a C library through ctypes"
        if self.state_files:
            return f"it keeps state in the file {min(self.state_files)}"
        if self.temporary_paths():
            return "it keeps temporary files of its own"
        return ""

    @property
    def has_fixed_files(self) -> bool:
        """Whether it has changed any path but its own temporary ones."""
        return bool(self._built or self._written or self.state_files)

    def service(self) -> str:
        """Return the address of a service that the environment uses and did not start, or an empty string."""
        if self.has_live_child is not None:
            return min(self.addresses, default="")
        foreign = [address for address in self.addresses if not (self.has_child and is_local(address))]
        return min(foreign, default="")

    def temporary_paths(self) -> list[str]:
        """Return the environment's temporary files and folders that still exist, and forget the others."""
        self._temporary = set(filter(os.path.lexists, self._temporary))
        return sorted(self._temporary)

    def _foreign_paths_changed_by(self, event: str, arguments: tuple[Any, ...]) -> list[str]:
        paths: Iterable[str | None] = ()
        with contextlib.suppress(Exception):
            if event in CHANGING_EVENTS:
                paths = changed_paths(event, arguments)
            elif event in SPAWNING_EVENTS:
                paths = _paths_in_command(event, arguments)
            elif event == "sqlite3.connect":
                paths = [database_path(arguments[0])]
            elif event == "open" and arguments[2] & WRITING_FLAGS:
                paths = [absolute_path(arguments[0])]
        return [path for path in paths if path and not self._is_temporary(path)]

    def _note(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in TEMPFILE_EVENTS:
            if len(self._temporary) >= _MAX_PATHS:
                self.temporary_paths()
            self._temporary.add(os.path.abspath(os.fsdecode(arguments[0])))
        elif event in SPAWNING_EVENTS:
            self.has_child = True
            for path in _paths_in_command(event, arguments):
                self._watch(path)
        elif event in CONNECTING_EVENTS:
            self._note_connection(*arguments)
        elif event in CHANGING_EVENTS:
            for changed in changed_paths(event, arguments):
                self._note_write(changed)
        elif event == "ctypes.dlsym":
            self._calls_c = True
        elif event == "sqlite3.connect":
            if database := database_path(arguments[0]):
                self._watch(database)
                self._watch(f"{database}-wal")
        else:
            self._note_open_or_listing(event, arguments)

    def _note_open_or_listing(self, event: str, arguments: tuple[Any, ...]) -> None:
        path = absolute_path(arguments[0])
        if path is None:
            return
        if event != "open" or not arguments[2] & WRITING_FLAGS:
            self._note_read(path)
        elif not os.path.isdir(path):  # tempfile opens the folder in which it makes a file.
            self._note_write(path)
            if arguments[2] & os.O_RDWR:
                self._watch(path)

    def _note_write(self, path: str) -> None:
        if self._is_temporary(path):
            return
        _remember(self._built if self._building else self._written, path)
        if self._building:
            return
        if not self.has_written:
            self.has_written = self.needs_review = True
        if path in self._read or os.path.dirname(path) in self._read:
            self._note_state(path)

    def _note_read(self, path: str) -> None:
        if self._building or self._is_temporary(path):
            return
        _remember(self._read, path)
        if path in self._written:
            self._note_state(path)
        elif path in self._built:
            # The constructor may have kept it open, and go on writing.
            self._watch(path)

    def _note_state(self, path: str) -> None:
        if not self.state_files:
            self.needs_review = True
        _remember(self.state_files, path.removesuffix("-wal"))

    def _note_connection(self, connection: Any, address: Any) -> None:
        if address is None:
            return
        if self._building:
            self._sockets.append((weakref.ref(connection), address_text(address)))
        else:
            self._note_address(address_text(address))

    def _note_address(self, address: str) -> None:
        if self.has_live_child is not None and is_local(address) and self.has_live_child():
            return
        if not self._is_temporary(address):
            if not self.addresses:
                self.needs_review = True
            _remember(self.addresses, address)

    def _watch(self, path: str | None) -> None:
        if path and not self._is_temporary(path) and len(self.stamps) < _MAX_WATCHED_PATHS:
            self._held_paths.discard(path)
            if self.stamps.get(path) is None:
                self.stamps[path] = _stamp(path)

    def after_call(self) -> None:
        """Count the watched files that changed during the call as state."""
        if self._building:
            return
        for path, stamp in list(self.stamps.items()):
            is_log = path in self._held_paths and (path in self._written or path in self._built)
            if not is_log and _stamp(path) != stamp:
                self._note_state(path)
                if self.has_child or path in self._held_paths:
                    self.has_unseen_writes = True
                del self.stamps[path]
        self._calls += 1
        if self._calls == _MAX_CALLS_TO_WATCH_HELD_PATHS:
            self.stamps = {path: None for path in self.stamps if path not in self._held_paths}

    def _is_temporary(self, path: str) -> bool:
        return lies_in(path, self._temporary) or (bool(self._folders) and lies_in(path, self._folders))


def _paths_in_command(event: str, arguments: tuple[Any, ...]) -> list[str | None]:
    """The absolute paths in the command, and the working folder, of one of the `SPAWNING_EVENTS`."""
    command = arguments[:3] if event == "subprocess.Popen" else arguments[:2]
    words = [word for part in command for word in (part if isinstance(part, list | tuple) else [part])]
    texts = [os.fsdecode(word) for word in words if isinstance(word, str | bytes | os.PathLike)]
    found = [path for text in texts for path in _PATH_IN_COMMAND.findall(text)]
    return [absolute_path(path) for path in found if os.path.normpath(path) != tempfile.gettempdir()]


def lies_in(path: str, roots: set[str]) -> bool:
    """Whether `path` is one of `roots`, or is inside one."""
    while path not in roots:
        parent = os.path.dirname(path)
        if parent == path:
            return False
        path = parent
    return True


def absolute_path(path: Any, folder_descriptor: Any = None) -> str | None:
    """Resolve a path from an audit event. Return None for a file descriptor or a device."""
    if not isinstance(path, str | bytes | os.PathLike):
        return None
    text = os.fsdecode(path)
    if isinstance(folder_descriptor, int) and folder_descriptor >= 0:
        text = os.path.join(os.path.realpath(f"/proc/self/fd/{folder_descriptor}"), text)
    text = os.path.abspath(text)
    return None if _DEVICES.match(text) or "\0" in text else text


def changed_paths(event: str, arguments: tuple[Any, ...]) -> list[str]:
    """The absolute paths that one of the `CHANGING_EVENTS` is about to change."""
    found = (
        absolute_path(arguments[position], None if folder is None else arguments[folder])
        for position, folder in CHANGING_EVENTS[event]
    )
    return [path for path in found if path and not (event == "os.mkdir" and os.path.isdir(path))]


def database_path(name: Any) -> str | None:
    """The file behind an SQLite name or URI; None for a database in memory."""
    text = os.fsdecode(name)
    if text.startswith("file:"):
        parts = urllib.parse.urlsplit(text)
        text = "" if "mode=memory" in parts.query else urllib.parse.unquote(parts.path)
    return None if text in ("", ":memory:") else absolute_path(text)


def address_text(address: Any) -> str:
    return f"{address[0]}:{address[1]}" if isinstance(address, tuple) else os.fsdecode(address)


def is_local(address: str) -> bool:
    """Whether `address` is on this machine: a loopback address or a Unix socket."""
    host, _, port = address.rpartition(":")
    if not port.isdigit() or host in ("", "localhost"):
        return True
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _remember(paths: set[str], path: str) -> None:
    if len(paths) >= _MAX_PATHS and path not in paths:
        paths.clear()
    paths.add(path)


def _stamp(path: str) -> Any:
    """A value that changes when the file does, or a file directly in the folder."""
    try:
        if os.path.isdir(path):
            with os.scandir(path) as entries:
                first_entries = itertools.islice(entries, _MAX_FOLDER_ENTRIES)
                return {entry.name: entry.stat().st_mtime_ns for entry in first_entries}
        status = os.stat(path)
    except OSError:
        return ()
    # SQLite makes an empty write-ahead log even to read.
    if path.endswith("-wal") and not status.st_size:
        return ()
    return status.st_mtime_ns, status.st_size
