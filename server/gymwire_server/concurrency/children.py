"""Keeps track of the processes that one slot has started, so that they can be ended without its neighbours'.

Each child gets a process group of its own. Its descendants stay in that group even after it has exited,
as those of `sh -c "server &"` do. The threads that a slot starts, and the work that it gives to an executor,
start processes on its behalf.
"""

from __future__ import annotations

import functools
import os
import signal
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from gymwire_server.snapshot_methods.running import running, running_in_lane

# For whose slot each thread is working.
_owners: weakref.WeakKeyDictionary[threading.Thread, Children | None] = weakref.WeakKeyDictionary()


class Children:
    def __init__(self) -> None:
        _watch_popen()
        _watch_threads()
        self._leaders: dict[int, psutil.Process] = {}
        """By their ids, which are also those of their groups."""

    def add(self, pid: int) -> None:
        self._forget_ended()
        with suppress(psutil.Error):
            self._leaders[pid] = psutil.Process(pid)

    def _forget_ended(self) -> None:
        for pid, leader in list(self._leaders.items()):
            if not leader.is_running() and (psutil.pid_exists(pid) or not _has_members(pid)):
                # If the id is in use, that is by another process, which could have it only once the group was empty.
                self._leaders.pop(pid, None)

    def alive(self, threads: Iterable[int] = ()) -> list[psutil.Process]:
        """With their descendants, and with all children of these threads, however those were started."""
        self._forget_ended()
        pids = {pid for thread in threads for pid in children_of_thread(thread)}
        if groups := set(self._leaders):
            pids |= groups | {pid for pid in psutil.pids() if _group_of(pid) in groups}
        found: set[psutil.Process] = set()
        for pid in pids:
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                found |= {process, *process.children(recursive=True)}
        return [process for process in found if _is_alive(process)]

    def end(self, threads: Iterable[int] = ()) -> None:
        processes = self.alive(threads)
        # A whole group ends at once, so that none of its members can start another process meanwhile.
        for group in list(self._leaders):
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(group, signal.SIGKILL)
        for process in processes:
            with suppress(psutil.Error):
                process.kill()


def _has_members(group: int) -> bool:
    try:
        os.killpg(group, 0)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def _group_of(pid: int) -> int | None:
    try:
        return os.getpgid(pid)
    except OSError:
        return None


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def children_of_thread(native_id: int) -> set[int]:
    """Only Linux says which thread started a process."""
    try:
        return set(map(int, Path(f"/proc/self/task/{native_id}/children").read_text().split()))
    except OSError:
        return set()


def _children_of_caller() -> Children | None:
    if (in_lane := running_in_lane.get()) is not None:
        return in_lane.children
    return _owners.get(threading.current_thread(), running.children)


def _run_for(
    owner: Children | None, function: Callable[..., Any], /, *arguments: Any, **keywords: Any
) -> Any:
    _owners[threading.current_thread()] = owner
    return function(*arguments, **keywords)


@functools.cache
def _watch_threads() -> None:
    """Slots may share an executor, as all async ones share their loop's. So each piece of work has its own owner."""
    start = threading.Thread.start
    submit: Callable[..., Any] = ThreadPoolExecutor.submit

    @functools.wraps(start)
    def start_for_caller(self: threading.Thread) -> None:
        if (owner := _children_of_caller()) is not None:
            _owners[self] = owner
        start(self)

    @functools.wraps(submit)
    def submit_for_caller(
        self: ThreadPoolExecutor, function: Any, /, *arguments: Any, **keywords: Any
    ) -> Any:
        return submit(self, _run_for, _children_of_caller(), function, *arguments, **keywords)

    threading.Thread.start = start_for_caller  # type: ignore[method-assign]
    ThreadPoolExecutor.submit = submit_for_caller  # type: ignore[method-assign,assignment]


@functools.cache
def _watch_popen() -> None:
    """`subprocess.run`, `os.popen` and asyncio's subprocesses all go through `Popen`."""
    start = subprocess.Popen.__init__

    @functools.wraps(start)
    def start_in_own_group(self: Any, *arguments: Any, **keywords: Any) -> None:
        children = _children_of_caller()
        if children is None:
            return start(self, *arguments, **keywords)
        has_chosen = keywords.get("start_new_session") or keywords.get("preexec_fn")
        if not has_chosen and keywords.get("process_group") is None:
            keywords |= {"process_group": 0} if sys.version_info >= (3, 11) else {"preexec_fn": os.setpgrp}
        start(self, *arguments, **keywords)
        children.add(self.pid)

    subprocess.Popen.__init__ = start_in_own_group  # type: ignore[method-assign]
