"""Keys, from a terminal as they are pressed, or from a pipe."""

from __future__ import annotations

import os
import re
import select
import sys
import termios
import tty
from typing import Any

from typing_extensions import Self

_STDIN = 0
_ARROWS = {"A": "up", "B": "down", "C": "right", "D": "left"}
_SEQUENCE = re.compile(rb"\x1b(\[[0-9;]*[ -~]|O[ -~])")
_UNFINISHED = re.compile(rb"\x1b(\[[0-9;]*|O)?")
_SEQUENCE_SECONDS = 0.1
_CTRL_D = "\x04"


class Keyboard:
    """Reads keys from standard input. Inside its `with` block, a terminal does not echo or wait for Enter."""

    def __init__(self) -> None:
        self._unread = b""
        self._saved: list[Any] | None = None

    def __enter__(self) -> Self:
        if os.isatty(_STDIN):
            self._saved = termios.tcgetattr(_STDIN)
            tty.setcbreak(_STDIN, termios.TCSANOW)
        return self

    def __exit__(self, *_: object) -> None:
        if self._saved is not None:
            termios.tcsetattr(_STDIN, termios.TCSAFLUSH, self._saved)

    def read(self, timeout: float | None = None) -> str | None:
        """Waits up to `timeout` seconds for a key.

        Returns:
            A character, or an arrow's name such as "up". An empty string for another key or a timeout.
            None at the end of the input.
        """
        if sys.stdin is None:
            # Standard input was closed at startup, so descriptor 0 may now belong to a socket.
            return None
        if not self._unread and not self._fill(timeout):
            return ""
        self._finish_escape_sequence()
        sequence = _SEQUENCE.match(self._unread)
        if sequence:
            self._unread = self._unread[sequence.end() :]
            return _ARROWS.get(chr(sequence[0][-1]), "")
        key, self._unread = self._unread[:1].decode("latin-1"), self._unread[1:]
        return None if key in ("", _CTRL_D) else key

    def _finish_escape_sequence(self) -> None:
        """Waits briefly for the rest of an escape sequence, whose bytes may arrive separately."""
        while _UNFINISHED.fullmatch(self._unread):
            before = self._unread
            self._fill(_SEQUENCE_SECONDS)
            if self._unread == before:  # The time ran out, or the input ended.
                return

    def _fill(self, timeout: float | None) -> bool:
        """Reads what input there is. Returns False if the time ran out."""
        if not select.select([_STDIN], [], [], timeout)[0]:
            return False
        self._unread += os.read(_STDIN, 4096)
        return True
