"""Hashes results, to prove that a replay gave what the original did."""

from __future__ import annotations

from typing import Any, Protocol

import numpy as np
import xxhash

from gymwire.wire.plain_data import is_record, record_data
from gymwire.wire.tensors import EncodeError
from gymwire.wire.values import encode

Hasher = xxhash.xxh3_64


class Sink(Protocol):
    def update(self, content: Any, /) -> None: ...


def feed(hasher: Sink, value: Any) -> None:
    """Snapshot files hold these hashes, so what is fed for a value can never change."""
    kind = type(value)
    # The parts of a step's result come first, by their exact types, which is quicker than `isinstance`.
    if kind is bool:
        hasher.update(b"True" if value else b"False")
    elif kind is tuple or kind is list:
        for item in value:
            feed(hasher, item)
    elif kind is str:
        hasher.update(value.encode("utf-8", "replace"))
    elif kind is dict:
        _feed_dict(hasher, value)
    elif kind is np.ndarray and value.dtype.kind in "biuf" and value.itemsize <= 8:
        hasher.update(value if value.flags.c_contiguous and value.size else value.tobytes())
    elif kind is float or kind is int or value is None:
        hasher.update(repr(value).encode())
    elif kind is np.float64 or kind is np.float32:
        hasher.update(value.tobytes())
    elif isinstance(value, (tuple, list)):
        for item in value:
            feed(hasher, item)
    elif isinstance(value, dict):
        for item in value.items():
            feed(hasher, item)
    elif isinstance(value, str):
        hasher.update(value.encode(errors="replace"))
    elif isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufc":
        # A long double has padding bytes with arbitrary content, so it is converted first.
        hasher.update(value.tobytes() if value.itemsize <= 8 else value.astype(np.complex128).tobytes())
    else:
        try:
            if is_record(value):
                # A restored slot holds its last observation as this data, and must give the same digest.
                feed(hasher, record_data(value))
            else:
                hasher.update(encode(value).SerializeToString())
        except EncodeError:
            hasher.update(kind.__name__.encode())


def _feed_dict(hasher: Sink, members: dict[Any, Any]) -> None:
    """Feeds each key and then its value. Text and integers, which most are, save a call of `feed`."""
    for key, item in members.items():
        if type(key) is not str:
            feed(hasher, (key, item))
        elif type(item) is str:
            hasher.update((key + item).encode("utf-8", "replace"))
        elif type(item) is int:
            hasher.update(f"{key}{item}".encode("utf-8", "replace"))
        else:
            hasher.update(key.encode("utf-8", "replace"))
            feed(hasher, item)
