"""Adapts recording wrappers, so that each pool and slot has its own output and a replay writes nothing.

Their classes are changed in place. A subclass would look to snapshots like a wrapper that nobody has tested.
"""

from __future__ import annotations

import threading
from typing import Any

from gymwire_server.recorders import datasets, videos
from gymwire_server.snapshot_methods.classes import full_name
from gymwire_server.snapshot_methods.layers import all_layers

_ADAPTATIONS = {
    "gymnasium.wrappers.rendering.RecordVideo": videos.adapt,
    "gymnasium.wrappers.vector.rendering.RecordVideo": videos.adapt,
    "pettingzoo.utils.wrappers.record_video.RecordVideo": videos.adapt,
    "pettingzoo.utils.wrappers.record_video_parallel.RecordVideoParallel": videos.adapt,
    "minari.data_collector.data_collector.DataCollector": datasets.adapt,
}
_adapted: set[type] = set()
_lock = threading.Lock()


def adapt_recorders(env: Any) -> None:
    """Call it on each new instance, before its first reset."""
    for layer in all_layers(env):
        for cls in type(layer).__mro__:
            if adapt := _ADAPTATIONS.get(full_name(cls)):
                # Slots with threads are built at the same time.
                with _lock:
                    if cls not in _adapted:
                        adapt(cls)
                        _adapted.add(cls)
