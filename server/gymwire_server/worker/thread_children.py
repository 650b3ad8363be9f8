"""Lists a thread's child processes, for a constructor whose children turn out to matter only afterwards."""

from __future__ import annotations

import threading

from gymwire_server.concurrency.children import children_of_thread


def children_of_this_thread() -> set[int]:
    return children_of_thread(threading.get_native_id())
