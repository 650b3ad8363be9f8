"""Reads what an environment's metadata says about being played by a person."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Integral
from typing import Any

from gymwire import InvalidRequest
from gymwire_server.cli.terminal import short


def play_keys(metadata: Mapping[str, Any]) -> dict[str, int]:
    """The action for each direction or character that it names."""
    keys = metadata.get("play_keys")
    if not isinstance(keys, Mapping):
        return {}
    return {str(key): int(action) for key, action in keys.items() if isinstance(action, Integral)}


def play_attributes(metadata: Mapping[str, Any]) -> list[str]:
    """The attributes to show."""
    names = metadata.get("play_attributes", [])
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise InvalidRequest(
            f'metadata["play_attributes"] must be a list of attribute names, but is {short(names)}'
        )
    return list(names)
