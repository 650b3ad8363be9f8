"""Protects values from an environment that changes its buffers in place."""

from __future__ import annotations

import copy
from typing import Any


def detached(value: Any) -> Any:
    """A deep copy, or the value itself if it cannot be copied."""
    try:
        return copy.deepcopy(value)
    except BaseException:
        return value
