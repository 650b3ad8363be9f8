"""Removes terminal colour codes. It imports nothing slow, since every command uses it from its start."""

import re

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def without_colours(text: str) -> str:
    """Gymnasium colours its warnings, and many environments colour what they print."""
    return _COLOUR.sub("", text)
